"""Regional time series, in the formats that preprocessing pipelines write."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nilearn_glag._utils.limits import check_region_count, check_volume_count
from nilearn_glag._utils.orientation import has_regions_in_rows
from nilearn_glag.core.names import deduplicate_names, is_region_name
from nilearn_glag.core.scan import Scan
from nilearn_glag.exceptions import FileFormatError, RegionMismatchError
from nilearn_glag.io.arrays import ARRAY_SUFFIXES, read_array
from nilearn_glag.io.bids import read_repetition_time
from nilearn_glag.io.cifti import read_parcel_series
from nilearn_glag.io.conn import is_conn_export, read_conn
from nilearn_glag.io.files import (
    TEXT_SUFFIXES,
    StrPath,
    check_array_size,
    get_format_suffix,
    report_unknown_format,
    require_file,
)
from nilearn_glag.io.images import GIFT_TIME_COURSES, is_image, read_time_courses
from nilearn_glag.io.tables import read_table
from nilearn_glag.io.timeseries_tables import has_common_stem, read_series_table
from nilearn_glag.io.xcpd import apply_outlier_mask, mask_outlier_volumes, read_outlier_mask

TIMESERIES_FORMATS = (
    "delimited text (.tsv, .csv, .txt, .1D), AFNI .netts, .npy, .npz, MATLAB or CONN .mat, CIFTI .ptseries.nii"
)

type ColumnLabeler = Callable[[Scan], Scan]  # Gives a scan IDs if its columns are indexed by an atlas's labels.


def read_timeseries(
    path: StrPath, *, variable: str | None = None, transpose: bool | None = None, n_regions: int | None = None
) -> pd.DataFrame:
    """Read one scan's regional time series.

    Parameters
    ----------
    path : str or path-like
        Delimited text (``.tsv``, ``.csv``, ``.1D``, ``.txt``), AFNI's ``.netts``, ``.npy``, ``.npz``, ``.mat``
        (CONN's too), ``.ptseries.nii`` or GIFT's time courses.
    variable : str, optional
        The matrix to take from a file that holds several or, from CONN's, the atlas.
    transpose : bool, optional
        Whether the rows are regions. By default they are volumes, unless labels or ``n_regions`` say otherwise;
        a file whose values show that time runs along the rows is rejected.
    n_regions : int, optional
        The size of the atlas, which a file without IDs must have.

    Returns
    -------
    DataFrame of shape (volumes, regions)
        The columns are region IDs, as text. Without IDs in the file they are "1", "2", ..., and
        ``attrs["labelled"]`` is False. A repeated name gets the suffix ".1". Regions without a signal keep their
        NaN or zeros. Volumes that an XCP-D ``*_outliers.tsv`` beside the file lists are left out.

    Examples
    --------
    >>> import pandas as pd
    >>> from nilearn_glag import read_timeseries
    >>> pd.DataFrame({"V1": [0.5, 0.75, 0.25], "M1": [1.25, -1.0, 0.5]}).to_csv("scan.csv", sep=";", decimal=",")
    >>> read_timeseries("scan.csv").to_dict("list")
    {'V1': [0.5, 0.75, 0.25], 'M1': [1.25, -1.0, 0.5]}
    """
    file = require_file(path)
    scan = _read_oriented_scan(file, variable, transpose, n_regions)
    outliers = read_outlier_mask(file)
    frame = pd.DataFrame(apply_outlier_mask(scan.values, outliers, file), columns=scan.labels)
    if outliers is not None and outliers.any():
        frame = frame[~outliers]
    frame.attrs["labelled"] = scan.ids is not None
    return frame


def read_scan(
    path: StrPath,
    *,
    variable: str | None = None,
    transpose: bool | None = None,
    n_regions: int | None = None,
    label_columns: ColumnLabeler | None = None,
) -> Scan:
    """Read a file as `read_timeseries` does, with its sidecars' repetition time and XCP-D's outliers as NaN rows."""
    file = require_file(path)
    scan = _read_oriented_scan(file, variable, transpose, n_regions, label_columns)
    return replace(scan, values=mask_outlier_volumes(scan.values, file), t_r=read_repetition_time(file))


def _read_oriented_scan(
    file: Path,
    variable: str | None,
    transpose: bool | None,
    n_regions: int | None,
    label_columns: ColumnLabeler | None = None,
) -> Scan:
    values, ids = _read_values_and_ids(file, variable, transpose, n_regions)
    if ids is None and label_columns and (labeled := label_columns(Scan(values))).ids:
        values, ids = labeled.values, labeled.labels
        transpose = False
    if ids is None and n_regions is not None and values.shape[1] != n_regions:
        if len(values) != n_regions or transpose is not None:
            raise RegionMismatchError(
                f"{file} has {values.shape[1]} columns and no region IDs, but the atlas has {n_regions} regions. "
                "Add a header with the IDs, or use the atlas from which the time series came.",
                code="region_count_mismatch",
            )
        values, ids = _read_values_and_ids(file, variable, transpose=True, n_regions=n_regions)
    elif transpose is None and (ids is None or has_common_stem(ids)):
        matches_atlas = n_regions == values.shape[1] != len(values)
        if not matches_atlas and has_regions_in_rows(values):
            raise FileFormatError(
                f"{file} seems to have its {len(values)} regions in rows: each row is autocorrelated, "
                "as BOLD is in time. Read it with --transpose (transpose=True) or, if its rows are volumes after "
                "all, with --no-transpose.",
                code="ambiguous_orientation",
            )
    if ids and not all(map(is_region_name, ids)):
        values, ids = values[:, list(map(is_region_name, ids))], list(filter(is_region_name, ids))
    check_region_count(values.shape[1], str(file))
    check_volume_count(len(values), str(file))
    return Scan(values, tuple(deduplicate_names(ids)) if ids else None, name=file.name)


def _read_values_and_ids(
    file: Path, variable: str | None, transpose: bool | None, n_regions: int | None
) -> tuple[np.ndarray, list[str] | None]:
    """Return the values, shape (volumes, regions), and the IDs if the file has any."""
    if is_image(file):
        raise FileFormatError(
            f"{file} is an image. Extract its time series with a masker, or pass it to fit with an atlas.",
            code="wrong_file_type",
        )
    if GIFT_TIME_COURSES.search(file.name):
        time_courses = read_time_courses(file)
        return time_courses.T if transpose else time_courses, None
    if get_format_suffix(file) == ".nii":
        return read_parcel_series(file)
    if is_conn_export(file):
        return read_conn(file, variable)
    if file.suffix.lower() in ARRAY_SUFFIXES:
        values = read_array(file, variable)
        if not isinstance(values, np.ndarray):
            check_array_size(values.shape, file)
            values = values.toarray()
        return values.T if transpose else values, None
    if get_format_suffix(file) == ".netts" and transpose is None:
        transpose = True  # 3dNetCorr writes a row for each region.
    with report_unknown_format(file, TIMESERIES_FORMATS, (*TEXT_SUFFIXES, ".netts")):
        return read_series_table(read_table(file), transpose, n_regions)
