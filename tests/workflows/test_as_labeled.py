"""A comparison on corrected labels also reports the result with the labels as given."""

import numpy as np
import pandas as pd
import pytest
from alignment_support import TWO_SWAPS, simulate_bilateral_scans
from support import get_codes

from nilearn_glag import ComparisonWarning, Settings, compare_scans, fit_scans
from nilearn_glag.workflows.compare import ComparisonRequest, run_comparison


@pytest.fixture(scope="module")
def scans():
    first, second = simulate_bilateral_scans(2)
    return first, second[:, TWO_SWAPS]


@pytest.fixture(scope="module")
def expected(scans):
    return compare_scans(*scans, alignment="identity")


def test_compare_scans_as_labeled(scans, expected):
    with pytest.warns(ComparisonWarning):
        actual = compare_scans(*scans)
    assert expected.as_labeled is None and len(expected.significant) > len(actual.significant)
    pd.testing.assert_frame_equal(actual.as_labeled.edges, expected.edges)
    finding = actual.findings[1]
    assert (finding.code, finding.values["significant_count"]) == ("comparison.as_labeled", len(expected.significant))


def test_stored_comparisons_as_labeled(scans, expected, tmp_path):
    paths = [tmp_path / "first.npy", tmp_path / "second.npy"]
    for path, scan in zip(paths, scans, strict=True):
        np.save(path, scan)
    results = fit_scans(paths, tmp_path / "fit", Settings(alpha=0.1))
    assert "comparison.as_labeled" in get_codes(results.findings)
    tables = [results.session_comparisons[0].edges_as_labeled]
    run_comparison(ComparisonRequest([tmp_path / "fit"]), tmp_path / "differences", Settings())
    tables.append(pd.read_csv(tmp_path / "differences/edges_as_labeled.tsv", sep="\t").query("significant"))
    for table in tables:
        np.testing.assert_allclose(table["difference"], expected.significant["difference"], atol=1e-3)
