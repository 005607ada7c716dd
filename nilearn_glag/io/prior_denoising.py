"""The denoising that another pipeline's metadata report for a scan."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from nilearn_glag.core.denoising_record import DenoisingRecord
from nilearn_glag.io.bids import JsonValue, find_dataset_description, parse_entities, read_json, read_metadata
from nilearn_glag.io.confounds import MOTION_COLUMNS
from nilearn_glag.io.conn import read_conn_denoising
from nilearn_glag.io.xcpd import XcpdRun, find_xcpd_files

type Metadata = dict[str, JsonValue]

# The columns of fMRIPrep's table that HALFpipe selects with regular expressions.
FMRIPREP_REGRESSORS = (
    *(
        signal + expansion
        for signal in (*MOTION_COLUMNS, "white_matter", "csf", "global_signal")
        for expansion in ("", "_derivative1", "_power2", "_derivative1_power2")
    ),
    *(f"{mask}_comp_cor_{number:02}" for mask in "actw" for number in range(10)),
)


def has_denoised_name(path: Path) -> bool:
    """Return whether a file is named as a denoised image of XCP-D, C-PAC or HALFpipe."""
    entities = parse_entities(path)
    return entities.get("desc", "").startswith("denoised") or "reg" in entities or "setting" in entities


def is_denoised_image(path: Path) -> bool:
    """Return `has_denoised_name`, unless only the description says so: tedana uses it without removing confounds."""
    is_confirmed = {"reg", "setting"} & parse_entities(path).keys() or find_xcpd_files(path).keys() - {"sidecar"}
    return has_denoised_name(path) and bool(is_confirmed)


def read_prior_denoising(path: Path, xcpd: XcpdRun | None) -> DenoisingRecord:
    """Return what the metadata of XCP-D, CONN, HALFpipe, giga_connectome or C-PAC say; else an empty record."""
    if xcpd:
        return _convert_xcpd_run(xcpd)
    if conn := read_conn_denoising(path):
        return conn[0]
    metadata = read_metadata(path)
    if isinstance(metadata.get("Setting"), dict):
        return _convert_halfpipe_sidecar(metadata)
    if isinstance(metadata.get("ConfoundRegressors"), list):
        return _convert_regressor_sidecar(metadata, _read_generator_name(path))
    strategy = parse_entities(path).get("reg")
    return DenoisingRecord("C-PAC", strategy) if strategy else DenoisingRecord()


def _convert_xcpd_run(run: XcpdRun) -> DenoisingRecord:
    strategy = run.metadata.get("NuisanceParameters")
    regressors = [] if strategy == "none" else run.regressors or []
    high_pass, low_pass = _parse_software_filters(run.metadata)
    max_retained, min_scrubbed = _find_threshold_limits(run)
    return DenoisingRecord(
        "XCP-D",
        strategy if isinstance(strategy, str) and strategy != "none" else None,
        regressors,
        is_complete=strategy == "none" or run.regressors is not None,
        regressor_count=len(regressors),
        high_pass=high_pass,
        low_pass=low_pass,
        max_retained_fd_mm=max_retained,
        min_scrubbed_fd_mm=min_scrubbed,
    )


def _find_threshold_limits(run: XcpdRun) -> tuple[float | None, float | None]:
    """Return the largest retained and the smallest censored displacement, unless no threshold separates them."""
    if run.displacement is None or (run.outliers is not None and len(run.outliers) != len(run.displacement)):
        return None, None
    displacement = np.nan_to_num(run.displacement)
    is_scrubbed = np.zeros(len(displacement), bool) if run.outliers is None else run.outliers
    lower = float(displacement[~is_scrubbed].max(initial=0))
    upper = float(displacement[is_scrubbed].min()) if is_scrubbed.any() else None
    return (lower, upper) if upper is None or lower < upper else (None, None)


def _convert_halfpipe_sidecar(metadata: Metadata) -> DenoisingRecord:
    setting = _get_object(metadata, "Setting")
    patterns = _get_names(setting, "ConfoundsRemoval")
    regressors = _get_names(metadata, "ConfoundRegressors") or [
        name for pattern in patterns for name in _expand_pattern(pattern)
    ]
    # A Gaussian filter has periods in seconds, and a frequency-based one has the edges of its passband in Hz.
    band = _get_object(setting, "BandpassFilter")
    high_period, low_period = _get_number(band, "HighPassWidth"), _get_number(band, "LowPassWidth")
    return DenoisingRecord(
        "HALFpipe",
        regressors=[*regressors, *(["ICA-AROMA"] if setting.get("ICAAROMA") else [])],
        is_complete=True,
        regressor_count=len(regressors),
        high_pass=1 / high_period if high_period else _get_number(band, "Low"),
        low_pass=1 / low_period if low_period else _get_number(band, "High"),
        mean_fd_mm=_get_number(metadata, "FDMean"),
    )


def _convert_regressor_sidecar(metadata: Metadata, software: str | None) -> DenoisingRecord:
    """Convert the keys that giga_connectome introduced."""
    regressors = _get_names(metadata, "ConfoundRegressors") + _get_names(metadata, "ICAAROMANoiseComponents")
    high_pass, low_pass = _parse_software_filters(metadata)
    return DenoisingRecord(
        software,
        regressors=regressors,
        is_complete=True,
        regressor_count=len(regressors),
        high_pass=high_pass,
        low_pass=low_pass,
        discarded_count=int(_get_number(metadata, "NumberOfVolumesDiscardedByMotionScrubbing") or 0),
        mean_fd_mm=_get_number(metadata, "MeanFramewiseDisplacement"),
    )


def _parse_software_filters(metadata: Metadata) -> tuple[float | None, float | None]:
    filters = _get_object(metadata, "SoftwareFilters")
    high_pass, low_pass = (
        _get_number(_get_object(filters, "Bandpass filter"), f"{kind} cutoff (Hz)")
        or _get_number(_get_object(filters, f"{kind} filter"), "cutoff (Hz)")
        for kind in ("High-pass", "Low-pass")
    )
    return high_pass, low_pass


def _expand_pattern(pattern: str) -> list[str]:
    with suppress(re.error):
        return [name for name in FMRIPREP_REGRESSORS if re.fullmatch(pattern, name)] or [pattern]
    return [pattern]


def _read_generator_name(path: Path) -> str | None:
    description = find_dataset_description(path)
    match read_json(description) if description else {}:
        case {"GeneratedBy": [{"Name": str(name)}, *_]}:
            return name
    return None


def _get_object(metadata: Metadata, key: str) -> Metadata:
    return value if isinstance(value := metadata.get(key), dict) else {}


def _get_names(metadata: Metadata, key: str) -> list[str]:
    return list(map(str, value)) if isinstance(value := metadata.get(key), list) else []


def _get_number(metadata: Metadata, key: str) -> float | None:
    return value if isinstance(value := metadata.get(key), int | float) and value > 0 else None
