import numpy as np
import pandas as pd
import pytest
from support import raises_code
from table_support import VALUES, read_content

from nilearn_glag.io.confounds import read_confounds


@pytest.mark.parametrize("index", [True, False])
def test_read_confounds_default_pandas_header(tmp_path, index):
    np.testing.assert_array_equal(
        read_content(tmp_path, pd.DataFrame(VALUES).to_csv(index=index), read_confounds), VALUES
    )


@pytest.mark.parametrize("form", [{"sep": "\t"}, {"sep": "\t", "decimal": ","}, {"sep": ";"}])
def test_read_confounds_real_table_in_any_format(tmp_path, data, form):
    expected = pd.read_table(data / "fmriprep_confounds/desc-confounds_timeseries.tsv")
    table = read_content(tmp_path, expected.to_csv(index=False, na_rep="n/a", **form), read_confounds)
    pd.testing.assert_frame_equal(table, expected.astype(float), check_exact=True)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            "1\tinf",
            (
                "invalid_cell",
                "'inf'",
            ),
        ),
        (
            "1\tx",
            (
                "invalid_cell",
                "'x'",
            ),
        ),
        (
            "1",
            (
                "malformed_table",
                "1 values",
            ),
        ),
    ],
)
def test_read_confounds_invalid_row(tmp_path, row, expected):
    with raises_code(*expected, "file.txt, line 3"):
        read_content(tmp_path, f"csf\ttrans_x\n0.5\tn/a\n{row}\n1.5\t2.5\n", read_confounds)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Heart rate\n61,5\n62\n63,25\n", [[61.5], [62], [63.25]]),
        ("\npulse\r\nn/a\r\n1,5\r\n2,5e-1\r\n", [[np.nan], [1.5], [0.25]]),
        ("0,5\n-0,25\n1,5\n", [[0.5], [-0.25], [1.5]]),
        ("Breath (z, filtered)\n0,5\n1,05\n1,5\n", [[0.5], [1.05], [1.5]]),
        ("breath\n0,5\n\N{MINUS SIGN}1,25\n2,5\n# end\n", [[0.5], [-1.25], [2.5]]),
        ("pulse,breath\n61,5\n62,7\n63,25\n", [[61, 5], [62, 7], [63, 25]]),
        ("0,0\n1,0\n0,1\n", [[0, 0], [1, 0], [0, 1]]),
    ],
)
def test_read_confounds_single_column_with_decimal_commas(tmp_path, text, expected):
    np.testing.assert_array_equal(read_content(tmp_path, text, read_confounds), expected)


def test_read_confounds_ambiguous_comma(tmp_path):
    with raises_code("ambiguous_number", "61,5"):
        read_content(tmp_path, "61,5\n62,7\n63,25\n", read_confounds)
