import pandas as pd
import pytest
from support import raises_code

from nilearn_glag.core.region_tables import join_region_table, merge_region_tables

TABLE = pd.DataFrame({"name": list("cab"), "x": [3.0, 1.0, 2.0]})


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize(
    ("table", "regions", "expected"),
    [
        (TABLE, list("abc"), [1, 2, 3]),
        (TABLE, list("pqr"), [3, 1, 2]),
        (TABLE, list("120"), [1, 2, 3]),
        (TABLE.set_axis([3, 1, 2]), 3, [1, 2, 3]),
        (TABLE.set_axis([7, 1, 2]), 3, [3, 1, 2]),
        (TABLE.set_axis(list("RPQ")), list("pq"), [1, 2]),
    ],
    ids=["names", "position", "ids from 0", "default ids", "labels with gaps", "subset in another case"],
)
def test_join_region_table_keys(table, regions, expected, complete):
    assert join_region_table(table, regions, complete=complete)["x"].tolist() == expected


def test_join_region_table_missing_region():
    table = TABLE.set_index("name")
    assert join_region_table(table, list("az"))["x"].isna().tolist() == [False, True]
    with raises_code("missing_regions", "coords") as caught:
        join_region_table(table, list("az"), "coords", complete=True)
    assert caught.value.values["regions"] == ["z"]


@pytest.mark.parametrize(
    ("table", "code"),
    [
        (TABLE.sort_values("name"), "ambiguous_index"),
        (TABLE[:2], "region_count_mismatch"),
        (TABLE.set_index("name"), "missing_regions"),
        ([1, 2, 3], "invalid_parameter"),
    ],
)
def test_join_region_table_invalid(table, code):
    with raises_code(code, "regions"):
        join_region_table(table, list("123"))


def test_merge_region_tables_union_and_mismatch():
    table = pd.DataFrame({"x": [1.0, 2, 3, 4]}, list("abcd"))
    pd.testing.assert_frame_equal(merge_region_tables({"sub-1": table[:3], "sub-2": table, "sub-3": table}), table)
    with raises_code("atlas_mismatch", "sub-1", "sub-2"):
        merge_region_tables({"sub-1": table, "sub-2": table + 5})
