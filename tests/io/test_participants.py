import json

import numpy as np
import pandas as pd
import pytest
from support import raises_code
from table_support import write_file

from nilearn_glag.io.participants import read_participants


@pytest.mark.parametrize(
    "text",
    [
        "participant_id\tgroup\tage\nsub-01\tpatient\t30.5\nsub-02\tpatient\tn/a\n",
        "\ufeffStudy 1;;\r\nParticipant ID;Group;AGE\r\n01;patient;30,5\r\n;;\r\n02; Patient ;\r\n",
        ',age,subject,group,notes\n0,30.5,SUB-01,patient,"one\ntwo; three"\n1,NA,sub-02,patient,\n',
        "participant_id,session,group,age\n01,1,patient,30.5\n01,2,patient,\n02,1,patient,\n",
    ],
)
def test_read_participants_formats(tmp_path, text):
    table = read_participants(write_file(tmp_path, text), ["group", "age"])
    assert table["group"].to_dict() == {"sub-01": "patient", "sub-02": "patient"}
    np.testing.assert_array_equal(table["age"], [30.5, np.nan])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "participant_id,age\n1,30\n2,3O\n3,32\n",
            (
                "invalid_cell",
                "line 3, column 2 (age): '3O'",
            ),
        ),
        (
            "participant_id,age\n1,30\n1,31\n",
            (
                "duplicate_entry",
                "sub-1",
                "age",
            ),
        ),
        (
            "participant_id,sex\n1,F\n",
            (
                "missing_column",
                "'age'",
                "sex",
            ),
        ),
        (
            "name,age\nx,30\n",
            (
                "missing_column",
                "participant_id",
            ),
        ),
    ],
)
def test_read_participants_invalid_file(tmp_path, text, expected):
    with raises_code(*expected):
        read_participants(write_file(tmp_path, text), ["age"])


def test_read_participants_real_file(data):
    path = data / "nki/study-NKI_desc-participants.tsv"
    table = read_participants(path)
    assert set(table.index) == set("sub-" + pd.read_csv(path, sep="\t")["participant_id"])
    assert "study" in table and "session_id" not in table


def read_column(directory, name, values, description=None):
    rows = "".join(f"sub-{number}\t{value}\n" for number, value in enumerate(values))
    if description:
        write_file(directory, json.dumps({name: description}), "participants.json")
    return read_participants(write_file(directory, f"participant_id\t{name}\n{rows}", "participants.tsv"), [name])[name]


@pytest.mark.parametrize(
    ("code", "values"),
    [
        *((code, [82, 99, 104, 131]) for code in (-9999, -999, "-9999.0", -99, -9, -1, 999, 9999, 888)),
        (-999, [-1.2, 0.3, 2.5]),
        (-1, [0.08, 0.11, 0.35]),
        (99, [0, 1, 2, 3]),
        (999, [1.2e6, 1.4e6, 1.7e6]),
        (-9999, ["R", "L", "Ambi"]),
    ],
)
def test_read_participants_missing_value_code(tmp_path, code, values):
    with raises_code("missing_value_code", "FIQ", code, "line 2"):
        read_column(tmp_path, "FIQ", [code, *values])
    assert read_participants(tmp_path / "participants.tsv")["FIQ"].isna().tolist() == [True] + [False] * len(values)


@pytest.mark.parametrize(
    "values",
    [[99, 120, 125], [-1, 1, 1], [-1, 0, 1, 2], [-99, -80, 40, 100], [65, 72, 88, 99], [640, 999, 1200], [-9, -4, 6]],
)
def test_read_participants_measurements_equal_to_codes(tmp_path, values):
    assert read_column(tmp_path, "score", values).tolist() == values


def test_read_participants_declared_missing_value(tmp_path):
    column = read_column(tmp_path, "FIQ", [-9999, 104, 98], {"Levels": {"-9999": "Missing"}})
    np.testing.assert_array_equal(column, [np.nan, 104, 98])


@pytest.mark.parametrize(
    ("name", "description"),
    [
        *((name, None) for name in ("Site", "SITE_ID", "ScanSite", "siteid", "scanner_model", "DX_GROUP", "race")),
        ("hand", {"Levels": {"1": "right", "3": "left", "5": {"Description": "both"}}}),
    ],
)
def test_read_participants_category_codes(tmp_path, name, description):
    column = read_column(tmp_path, name, [1, 3, "5.0", "n/a"], description)
    assert column.cat.categories.tolist() == ["1", "3", "5"]
    assert column.cat.codes.tolist() == [0, 1, 2, -1]


@pytest.mark.parametrize(
    ("name", "description"),
    [
        *((name, None) for name in ("age", "composite", "days_since_diagnosis", "group_size", "n_sites")),
        ("cohort", {"Units": "year"}),
        ("pain", {"Levels": {"1": "none", "10": "worst"}}),
    ],
)
def test_read_participants_integer_measurements(tmp_path, name, description):
    assert read_column(tmp_path, name, [1, 3, 5], description).tolist() == [1.0, 3.0, 5.0]
