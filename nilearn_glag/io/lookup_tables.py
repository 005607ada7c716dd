"""Tables that describe regions: an atlas's lookup table, and coordinates.

Both give a region table: a DataFrame indexed by region ID, with any of name, network, hemisphere, x, y and z.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from nilearn_glag.core.names import deduplicate_names
from nilearn_glag.core.region_tables import check_regions_listed, find_best_rows, select_rows
from nilearn_glag.core.regions import Regions, get_indexer, get_labels
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.files import TEXT_SUFFIXES, StrPath, get_format_suffix, report_unknown_format, require_file
from nilearn_glag.io.label_lists import LOOKUP_FORMATS, read_label_list
from nilearn_glag.io.number_parsing import normalize_id
from nilearn_glag.io.region_columns import (
    COORDINATE_HEADINGS,
    HEMISPHERE_HEADINGS,
    ID_HEADINGS,
    NAME_HEADINGS,
    NETWORK_HEADINGS,
    RegionColumns,
)
from nilearn_glag.io.tables import Table, read_table

LOOKUP_FORMAT_NAMES = (
    "a table with columns such as index and name (.tsv, .csv), FSL's or AAL's .xml, "
    f"or a list ({'; '.join(LOOKUP_FORMATS)})"
)
COORDINATE_FORMATS = "a table with the columns x, y and z (.tsv, .csv, .txt), BrainNet Viewer's .node"
IDENTIFYING_HEADINGS = {*ID_HEADINGS, *NAME_HEADINGS}
BACKGROUND_NAME = re.compile(r"(?i)background|unknown|none|null|empty|clear label|unlabell?ed|\?+|.*medial.?wall.*|")


def read_lookup_table(path: StrPath) -> pd.DataFrame:
    """Read an atlas's lookup table as a region table.

    Parameters
    ----------
    path : str or path-like
        A delimited table with columns such as ``index`` and ``name``; a FreeSurfer, FSLeyes, MRtrix, ITK-SNAP, MRIcron
        or Connectome Workbench label list; a list of names; or an FSL or AAL ``.xml`` file.

    Returns
    -------
    DataFrame
        One row for each label except 0, the background, indexed by region ID as text, with whichever of the columns
        ``name``, ``network``, ``hemisphere``, ``x``, ``y``, ``z`` and XCP-D's ``cifti_label`` the file provides.
        If the file has no labels, its regions are numbered from 1.

    Examples
    --------
    >>> import pandas as pd
    >>> from nilearn_glag import read_lookup_table
    >>> pd.DataFrame({"index": [0, 1, 2], "name": ["Background", "V1_L", "V1_R"]}).to_csv("labels.csv", index=False)
    >>> read_lookup_table("labels.csv")["name"].to_dict()
    {'1': 'V1_L', '2': 'V1_R'}
    """
    return read_labels(path)[0].drop(index="0", errors="ignore")


def read_labels(path: StrPath) -> tuple[pd.DataFrame, bool]:
    """Return the table of `read_lookup_table`, and whether its IDs are row numbers because the file has none.

    Label 0 is kept unless its name says background, since a table of maps or of columns may count from 0.
    """
    file = require_file(path)
    with report_unknown_format(file, LOOKUP_FORMAT_NAMES, (*TEXT_SUFFIXES, ".xml", ".lut", ".ctab")):
        regions = read_label_list(file)
        if regions is None:
            regions = _parse_label_table(read_table(file))
        if regions.empty:
            raise FileFormatError(
                f"{file} describes no regions. It needs a column of names, headed name or label.", code="empty_file"
            )
    names = regions["name"].fillna("") if "name" in regions else [""] * len(regions)
    is_background = np.array([bool(BACKGROUND_NAME.fullmatch(name)) for name in names])
    has_positional_ids = isinstance(regions.index, pd.RangeIndex)
    if has_positional_ids:
        first_label = 0 if "name" in regions and is_background[0] else 1
        regions = regions.set_axis([str(first_label + row) for row in regions.index])
    regions = regions[~(is_background & (regions.index == "0"))]
    regions = regions[~regions.reset_index().duplicated().to_numpy()]
    if not regions.index.is_unique:
        repeated = regions.index[regions.index.duplicated()][0]
        raise FileFormatError(
            f"{file} describes the label {repeated} twice, in different ways. Keep one of its rows.",
            code="duplicate_entry",
        )
    return regions, has_positional_ids


def read_coordinates(path: StrPath, ids: Regions) -> pd.DataFrame:
    """Return the positions in mm of a scan's regions, given by their IDs or, without any, by their number.

    The table is joined on the column that holds the IDs. One without IDs is taken in the scan's order.
    """
    file = require_file(path)
    with report_unknown_format(file, COORDINATE_FORMATS, (*TEXT_SUFFIXES, ".node")):
        columns = _detect_coordinate_columns(read_table(file))
        regions = columns.to_regions_table(columns.find_column(NAME_HEADINGS, is_text=True))
    labels = get_labels(ids)
    rows = _match_region_rows(labels, columns, by_position=isinstance(ids, int))
    regions = select_rows(regions, rows, labels)
    missing = regions[["x", "y", "z"]].isna().to_numpy()
    columns.table.reject_invalid_cells(
        missing, columns.select_cells(columns.coordinate_keys).iloc[rows], None, "is a missing value"
    )
    return regions


def _parse_label_table(table: Table) -> pd.DataFrame:
    header, cells = table.split_known_header(IDENTIFYING_HEADINGS)
    columns = RegionColumns.from_header(header, cells, table)
    recognized = {*NETWORK_HEADINGS, *HEMISPHERE_HEADINGS, *columns.coordinate_keys, "color", "colour"}
    others = [key for key in columns.column_numbers if key not in recognized]
    if header is None and len(others) == 3 and [columns.is_text_column(key) for key in others] == [True, True, False]:
        others.reverse()  # SPM's AAL has an abbreviation, the name and the label.
    regions = columns.to_regions_table(columns.find_column([*NAME_HEADINGS, *others], is_text=True))

    # Labels under any other heading come first, where pandas also saves its index, or follow a bare list of names.
    unheaded = others[:2] if header is None and len(others) == 2 else others[:1]
    key = columns.find_column([*ID_HEADINGS, *unheaded], is_text=False)
    if key is None:
        return regions
    is_unheaded = header is not None and not header[0] and key == others[0]
    if is_unheaded and any(columns.is_row_counter(key, start) for start in (0, 1)):  # pandas' or R's row numbers.
        return regions
    labels = columns[key].map(normalize_id)
    is_label = labels.str.fullmatch(r"-?\d+").to_numpy(bool)
    table.reject_invalid_cells(~is_label[:, None], columns.select_cells([key]), None, "is not a label")
    return regions.set_axis([str(int(label)) for label in labels])


def _detect_coordinate_columns(table: Table) -> RegionColumns:
    header, cells = table.split_known_header({*COORDINATE_HEADINGS[0], *COORDINATE_HEADINGS[1]})
    columns = RegionColumns.from_header(header, cells, table)
    if columns.coordinate_keys:
        return columns
    if header is None or table.comment_header:
        columns = RegionColumns.from_header(None, cells, table)
        # Without a header, the layout says what the columns are. Here "n" is a column of numbers, and "w" of words.
        layout = "".join("w" if columns.is_text_column(key) else "n" for key in columns.column_numbers)
        numeric = [number for number, kind in zip(cells.columns, layout, strict=True) if kind == "n"]
        names = {"name": cells.columns[layout.index("w")]} if "w" in layout else {}
        is_brainnet = layout == "nnnnnw" or (get_format_suffix(table.path) == ".node" and layout.startswith("nnn"))
        if is_brainnet or len(numeric) == 3:  # BrainNet Viewer has x, y, z, color, size and name.
            return replace(columns, column_numbers=dict(zip("xyz", numeric, strict=False)) | names)
        if len(numeric) == 4 and cells[numeric[0]].map(normalize_id).str.isdigit().all():
            return replace(columns, column_numbers=dict(zip(("id", "x", "y", "z"), numeric, strict=True)) | names)
    raise FileFormatError(
        f"{table.path} needs columns named x, y and z, and may have one of region IDs.", code="missing_column"
    )


def _match_region_rows(labels: list[str], columns: RegionColumns, by_position: bool) -> np.ndarray:
    """Return the table's row for each region."""
    keys = [key for key in columns.column_numbers if key not in columns.coordinate_keys]
    if "0" not in labels:  # The index that pandas saves may hold the IDs too, shifted by one row.
        keys = [key for key in keys if not (key == "column 1" and columns.is_row_counter(key, 0))]
    rows_by_key = {
        key: get_indexer(labels, deduplicate_names([normalize_id(cell) for cell in columns[key]])) for key in keys
    }
    complete = [key for key in keys if (rows_by_key[key] >= 0).all()]
    # Of several columns that hold the IDs, one that is headed as such comes first, and R's row numbers last.
    headed = [key for key in complete if key in IDENTIFYING_HEADINGS]
    best = headed or [key for key in complete if not columns.is_row_counter(key, 1)] or complete
    if any(not np.array_equal(rows_by_key[key], rows_by_key[best[0]]) for key in best):
        raise FileFormatError(
            f"{columns.table.path}: the columns {' and '.join(best)} each contain the region IDs, in different "
            "orders. Remove all but the right one.",
            code="ambiguous_column",
        )
    if best:
        return rows_by_key[best[0]]
    if len(columns.cells) == len(labels) and (
        by_position or not any(_has_conflicting_ids(columns, key, labels) for key in keys)
    ):
        return np.arange(len(labels))
    rows = find_best_rows([np.full(len(labels), -1), *rows_by_key.values()])
    source = f"{columns.table.path}, with {len(columns.cells)} rows,"
    check_regions_listed(rows, labels, source, "Use the coordinates of the scans' parcellation, with a column of IDs.")
    return rows


def _has_conflicting_ids(columns: RegionColumns, key: str, labels: list[str]) -> bool:
    """Return whether a column has IDs other than ``labels``, which rules out a join by position."""
    if columns[key].nunique() == 1 or columns.is_row_counter(key, 0):
        return False
    if columns.is_text_column(key):  # Names do not contradict numeric IDs in ascending order.
        in_atlas_order = all(map(str.isdigit, labels)) and labels == sorted(labels, key=int)
        return not in_atlas_order and (key in IDENTIFYING_HEADINGS or columns[key].is_unique)
    return key in IDENTIFYING_HEADINGS
