"""Converting and validating the scans that users pass."""

from dataclasses import replace
from typing import TypeGuard, cast

import numpy as np
import pandas as pd
from scipy import sparse

from nilearn_glag._utils.limits import MIN_VOLUMES, check_byte_count, check_region_count, check_volume_count
from nilearn_glag._utils.orientation import has_regions_in_rows
from nilearn_glag.core.scan import Scan
from nilearn_glag.core.typing import ScanLike, SubjectLike
from nilearn_glag.exceptions import ParameterError, UnusableScanError

SYMMETRY_TOLERANCE = 1e-4  # Of the largest value; it allows for matrices that were saved as text.


def as_scan_list(scans: SubjectLike) -> list[ScanLike]:
    """Return a list of scans, whether one or several were passed."""
    if is_one_scan(scans):
        return [scans]
    if isinstance(scans, str | bytes) or not hasattr(scans, "__iter__"):
        raise TypeError(
            f"Expected time series, got {type(scans).__name__}. Pass a list of (volumes, regions) arrays or "
            "DataFrames, from a masker or from read_timeseries."
        )
    scans = list(scans)
    if not scans:
        raise ParameterError(
            "There are no scans. Pass a list of (volumes, regions) arrays or DataFrames.", code="too_few_scans"
        )
    is_nested_rows = not isinstance(scans[0], Scan) and np.ndim(scans[0]) == 1
    return [cast(ScanLike, scans)] if is_nested_rows else scans


def validate_scans(scans: SubjectLike) -> list[Scan]:
    """Validate one scan, or each of a list."""
    return [validate_scan(scan, f"Scan {number}") for number, scan in enumerate(as_scan_list(scans), 1)]


def validate_scan(data: ScanLike, name: str) -> Scan:
    """Return a scan from which a connectome can be estimated; ``name`` identifies it in errors."""
    if isinstance(data, Scan):
        scan = _convert_to_scan(data.values, name)
        ids = scan.ids if data.ids is None else tuple(map(str, data.ids))
        if ids is not None and not len(set(ids)) == len(ids) == scan.n_regions:
            raise UnusableScanError(
                f"{name} requires a unique ID for each of its {scan.n_regions} columns.", code="invalid_region_ids"
            )
        scan = replace(data, values=scan.values, ids=ids)
    else:
        scan = _convert_to_scan(data, name)
    _check_not_a_matrix(scan.values, name)
    _check_finite(scan, name)
    if not isinstance(data, Scan) and scan.ids is None and has_regions_in_rows(scan.values, use_shape=False):
        raise UnusableScanError(
            f"{name} of shape {scan.values.shape} seems to have its regions in rows: its values are autocorrelated "
            "along them. Pass its transpose or, if the rows are volumes, pass it as Scan(values).",
            code="transposed_scan",
        )
    n_volumes, n_present = scan.kept.sum(), scan.present.sum()
    if n_volumes < MIN_VOLUMES:
        raise UnusableScanError(
            f"{name} has {n_volumes} usable volumes (n_samples={n_volumes}), and at least {MIN_VOLUMES} are "
            "needed. Rows must be volumes, and columns regions.",
            code="too_few_volumes",
            volume_count=int(n_volumes),
        )
    if n_present < 2:
        raise UnusableScanError(
            f"{name} has {n_present} regions with a signal (n_features={n_present}), and a connectome needs at least "
            "2. Check the mask and the atlas.",
            code="too_few_regions",
            region_count=int(n_present),
        )
    return scan


def is_one_scan(data: object) -> TypeGuard[ScanLike]:
    holds_numbers = getattr(data, "ndim", None) in (1, 2) and getattr(data, "dtype", None) != np.dtype(object)
    return holds_numbers or isinstance(data, Scan)


def _convert_to_scan(table: np.ndarray | pd.DataFrame, name: str) -> Scan:
    # Some phrases in these messages are the ones that scikit-learn's checks look for.
    shape = np.shape(table)
    if len(shape) != 2:
        raise UnusableScanError(
            f"{name} must have shape (volumes, regions); got {type(table).__name__} of shape {shape}. "
            "Extract time series with a masker, or load them with read_timeseries.",
            code="invalid_array",
        )
    check_region_count(shape[1], name)
    check_volume_count(shape[0], name)
    check_byte_count(shape[0] * shape[1] * np.dtype(float).itemsize, name)
    if sparse.issparse(table):
        raise TypeError(f"{name} is a sparse matrix, but time series are dense. Use its toarray().")
    if shape[1] == 0:
        raise UnusableScanError(
            f"{name} has 0 feature(s) (shape={shape}) while a minimum of 2 is required. Pass regions as columns.",
            code="too_few_regions",
        )
    if np.iscomplexobj(table):
        raise UnusableScanError(f"{name}: Complex data not supported. Pass magnitudes.", code="invalid_array")
    try:
        scan = Scan.from_frame(table) if isinstance(table, pd.DataFrame) else Scan(np.asarray(table, float))
    except ValueError as error:
        raise UnusableScanError(
            f"{name} holds non-numeric values ({error}). Keep only the regions' columns.", code="invalid_array"
        ) from None
    check_volume_count(len(scan.values), name)  # The gaps in a DataFrame's index are volumes too.
    # A copy in one memory order: results then depend neither on the layout nor on later edits to the array.
    return replace(scan, values=np.array(scan.values, order="C"))


def _check_not_a_matrix(values: np.ndarray, name: str) -> None:
    """Reject a full or triangular connectivity matrix."""
    if values.shape[0] != values.shape[1] or len(values) < MIN_VOLUMES:
        return
    finite = np.nan_to_num(values, posinf=0, neginf=0)
    symmetric = np.abs(finite - finite.T).max() < SYMMETRY_TOLERANCE * np.abs(finite).max()
    triangular = np.tril(finite, -1).any() != np.triu(finite, 1).any()
    if symmetric or triangular:
        raise UnusableScanError(
            f"{name} is a square, symmetric or triangular matrix, so it holds connectivity and not time series. To "
            "pair the regions of two such matrices, use match_graphs or nilearn-glag match.",
            code="connectivity_matrix",
        )


def _check_finite(scan: Scan, name: str) -> None:
    """Reject non-finite values, except NaN in a whole volume or a whole region."""
    finite = np.isfinite(scan.values)
    if finite.all():
        return
    missing = np.isnan(scan.values)
    is_invalid = ~finite & scan.kept[:, None] & ~missing.all(axis=0)
    if is_invalid.any():
        volume, column = np.argwhere(is_invalid)[0]
        raise UnusableScanError(
            f"{name} has {'NaN' if missing[volume, column] else 'an infinity'} at volume {volume + 1} of region "
            f"{scan.labels[column]}. Remove that volume or that region.",
            code="non_finite_values",
        )
