"""Finding the signals and the region IDs in a table of time series."""

import re
from itertools import compress

import numpy as np
import pandas as pd

from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.number_parsing import coerce_numbers, is_missing, is_number, normalize_id
from nilearn_glag.io.tables import AUTO_GENERATED_HEADING, HeaderAndCells, Table, has_second_header

VOLUME_AXIS_HEADING = re.compile(
    r"(?i)index|idx|row|id|t|tr|x|run|ses(sion)?|subject|sec(ond)?s?(\W.*)?|(time|vol|frame|scan|sample).*"
)
REGION_AXIS_HEADING = re.compile(r"(?i)(region|roi|label|parcel|name|node)s?([ _]?(id|name))?")
# How AFNI's 3dROIstats heads a column: a statistic, and the region's number or name.
ROI_STATISTIC = re.compile(
    r"(?i)#?(w?(?:nz)?(?:mean|sigma|count|voxels|volume|min|max|med|mode?|sum|key|pc\d[xyz]|eig\d|(?-i:FA|MD|C[lps])))_(.+)"
)
MALFORMED_NUMBER = r"[-+]?\d+[.,]\d+ |(#.+[!?]|None|-+)$"  # Such as "0.72 s" and "#DIV/0!", which are not names.
TIME_STEP_RTOL = 0.02  # The relative variation in the steps of rounded acquisition times.
MIN_REGULAR_STEP_FRACTION = 0.9  # At its other steps, a counter skips censored volumes or restarts with a run.


def read_series_table(
    table: Table, transpose: bool | None, n_regions: int | None
) -> tuple[np.ndarray, list[str] | None]:
    """Return the signals, shape (volumes, regions), and the IDs if there are any. ``n_regions`` is the atlas's."""
    header, cells = table.split_header(numeric=True)
    if transpose is None:
        transpose = _has_region_labels_in_rows(table, header, cells.iloc[:, 0])
    if transpose:
        header, cells = _split_row_labels(table, header, cells)
    elif table.ambiguous_empty_column:
        _check_empty_column(table, header, cells, n_regions)
    if header is not None and has_second_header(header, cells):
        if _parse_region_ids(list(filter(None, header))) is None:  # The first only counts the columns.
            header = [heading and label for heading, label in zip(header, cells.iloc[0], strict=True)]
        cells = cells.iloc[1:]
    header, cells = _drop_index_columns(header, cells)
    if cells.empty:
        raise FileFormatError(
            f"{table.path} contains no signals. Export it again, with a column for each region.", code="empty_file"
        )
    if header is not None:
        header, cells = _select_mean_columns(table, header, cells)

    values = table.to_numeric(cells, header)
    if header is not None and "" in header:
        unnamed = f"{cells.columns.name} {cells.columns[header.index('')]}"
        raise FileFormatError(f"{table.path}: {unnamed} has no name. Name it, or remove it.", code="ambiguous_column")
    missing = np.isnan(values)
    scattered = missing & ~missing.all(axis=0) & ~missing.all(axis=1, keepdims=True)
    table.reject_invalid_cells(scattered, cells, header, "is a missing value")
    return values, None if header is None else _parse_region_ids(header)


def has_common_stem(names: list[str]) -> bool:
    """Return whether the names differ only in their digits."""
    return len({re.sub(r"[\d.,]", "", name) for name in names}) == 1


def _check_empty_column(table: Table, header: list[str] | None, cells: pd.DataFrame, n_regions: int | None) -> None:
    """Reject an empty column that may be a region: dropping it would shift the other regions by one."""
    counts_volumes = _is_counter_column(cells.iloc[:, 0])
    if table.ambiguous_empty_column == "first":
        is_unambiguous = header is not None or counts_volumes or n_regions in cells.shape
    else:  # R leaves out the heading of its row numbers, so that the first name may belong to the second column.
        heading = header[0] if header else ""
        is_unambiguous = not counts_volumes or bool(
            VOLUME_AXIS_HEADING.fullmatch(heading) or AUTO_GENERATED_HEADING.fullmatch(heading)
        )
    if not is_unambiguous:
        raise FileFormatError(
            f"{table.path}: the {table.ambiguous_empty_column} column is empty and has no name, so it may be "
            "padding or a region without a signal. Remove it, or fill it with n/a.",
            code="ambiguous_column",
        )


def _parse_region_ids(header: list[str]) -> list[str] | None:
    """Return the IDs that a header stands for, or None if it only counts the columns, as pandas and R do."""
    ids = [normalize_id(name) for name in header]
    if all(re.fullmatch(r"X\d+", name) for name in ids):  # R puts an X before a name that starts with a digit.
        ids = [name[1:] for name in ids]
    positions = range(len(ids))
    counters = [str(position) for position in positions], [f"V{position + 1}" for position in positions]
    return None if ids in counters else ids


def _is_name_column(column: pd.Series) -> bool:
    text = column.to_numpy()
    are_words = not is_number(text).any() and not is_missing(text).all()
    return bool(are_words and not column.str.match(MALFORMED_NUMBER).any())


def _has_region_labels_in_rows(table: Table, header: list[str] | None, first_column: pd.Series) -> bool:
    if header is not None and ROI_STATISTIC.fullmatch(header[-1]):  # 3dROIstats may head its volumes "name".
        return False
    named_rows = _is_name_column(first_column)
    if (
        header is not None
        and REGION_AXIS_HEADING.fullmatch(header[0])
        and (named_rows or first_column.str.isdigit().all())
    ):
        return True
    named_columns = header is not None and (bool(header[0]) or not has_common_stem(header[1:]))
    if named_columns or not (named_rows and first_column.is_unique):
        return False
    if has_common_stem(list(first_column)):
        raise FileFormatError(
            f"{table.path}: the rows ({first_column.iloc[0]}, ...) may be volumes or regions. "
            "Specify which with transpose= or --transpose/--no-transpose.",
            code="ambiguous_orientation",
        )
    return True


def _split_row_labels(table: Table, header: list[str] | None, cells: pd.DataFrame) -> HeaderAndCells:
    """Return the labels of the rows, if there are any, and the transposed cells beside them."""
    headed = header is not None and (not header[0] or bool(REGION_AXIS_HEADING.fullmatch(header[0])))
    if headed or _is_name_column(cells.iloc[:, 0]):
        return list(cells.iloc[:, 0]), cells.iloc[:, 1:].T
    return Table(table.path, cells.T).split_header(numeric=True)


def _drop_index_columns(header: list[str] | None, cells: pd.DataFrame) -> HeaderAndCells:
    """Drop the columns that name, count or time the volumes: those headed as such, and perhaps the first."""
    kept = np.ones(cells.shape[1], bool)
    for index, heading in enumerate(header or []):
        if AUTO_GENERATED_HEADING.fullmatch(heading):
            kept[index] = not _is_index_column(cells.iloc[:, index])
        elif VOLUME_AXIS_HEADING.fullmatch(heading):
            kept[index] = not _is_time_column(cells.iloc[:, index])
    if not cells.empty and (_is_name_column(cells.iloc[:, 0]) or _is_counter_column(cells.iloc[:, 0])):
        kept[0] = False
    return header and list(compress(header, kept)), cells.loc[:, kept]


def _is_index_column(column: pd.Series) -> bool:
    """Return whether an unnamed column is an index, in any order, rather than a signal."""
    is_whole_and_distinct = column.str.isdigit().all() and column.is_unique
    return bool(is_whole_and_distinct or is_missing(column.to_numpy()).all() or _is_time_column(column))


def _is_time_column(column: pd.Series) -> bool:
    """Return whether a column is text or almost never decreases, unlike a signal."""
    text = column.to_numpy()
    if not is_number(text).any():
        return not is_missing(text).all()
    steps = np.diff(coerce_numbers(text[~is_missing(text)]))
    return bool(len(steps) > 1 and not np.isnan(steps).any() and np.mean(steps >= 0) >= MIN_REGULAR_STEP_FRACTION)


def _is_counter_column(column: pd.Series) -> bool:
    """Return whether a column increases in even steps, or always and by integers."""
    steps = np.diff(coerce_numbers(column.to_numpy()))
    if len(steps) < 2 or not np.isfinite(steps).all():
        return False
    median_step = np.median(steps)
    is_even = (
        median_step > 0
        and np.isclose(steps, median_step, rtol=TIME_STEP_RTOL, atol=0).mean() >= MIN_REGULAR_STEP_FRACTION
    )
    return bool(is_even or ((steps > 0) & (steps % 1 == 0)).all())


def _select_mean_columns(table: Table, header: list[str], cells: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
    """Of the statistics that 3dROIstats gives for each region, keep the mean, under the region's own ID."""
    parts = [match for match in map(ROI_STATISTIC.fullmatch, header) if match]
    if len(parts) == len(header):
        for statistic in ("mean", "nzmean"):
            kept = [match[1].lower() == statistic for match in parts]
            if any(kept):
                return [match[2] for match in compress(parts, kept)], cells.loc[:, kept]
        if len({match[2] for match in parts}) < len(set(header)):
            raise FileFormatError(
                f"{table.path} has several statistics of each region, but no mean. Run 3dROIstats without -nomeanout.",
                code="missing_column",
            )
    return header, cells
