"""Denoising of one scan: scrubbing, detrending, filtering and confound regression."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from nilearn_glag._utils.limits import MIN_VOLUMES
from nilearn_glag.core.denoising_record import DenoisingRecord
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.preprocessed_scan import PreprocessedScan
from nilearn_glag.core.scan import Scan
from nilearn_glag.core.settings import Settings
from nilearn_glag.denoising.cleaning import build_confound_matrix, clean_signals
from nilearn_glag.denoising.motion_filter import check_stop_band, filter_motion
from nilearn_glag.denoising.presets import PRESETS, select_preset_confounds
from nilearn_glag.denoising.raw_signals import has_scanner_intensities
from nilearn_glag.denoising.scrubbing import check_remaining_duration, find_scrubbed_volumes
from nilearn_glag.exceptions import FileFormatError, ParameterError, UnusableScanError, add_error_context
from nilearn_glag.io.bids import (
    MAX_TR_SECONDS,
    find_dataset_description,
    get_run_entities,
    get_sidecar_path,
    parse_entities,
    read_repetition_time,
)
from nilearn_glag.io.confounds import read_confounds, to_fmriprep_table
from nilearn_glag.io.conn import find_conn_project, read_conn_denoising
from nilearn_glag.io.prior_denoising import read_prior_denoising
from nilearn_glag.io.sources import Source
from nilearn_glag.io.xcpd import XcpdRun, find_xcpd_files, mask_outlier_volumes, read_xcpd_run

# How fMRIPrep, fMRIPost-AROMA and ICA-AROMA itself name a cleaned image.
AROMA_IMAGE = re.compile(r"(?i)(desc|variant)-[a-z0-9]*(aroma|aggrdenoised)|denoised_func_data_(non)?aggr")
# A region that is itself a confound leaves only rounding error, below this fraction of its range.
MIN_RESIDUAL_FRACTION = 1e-4
CITATIONS = {"XCP-D": " (Mehta et al., 2024)"}
MAX_NAMED_REGRESSORS = 12  # Of more, the methods give only the number.


@dataclass(frozen=True)
class Nuisance:
    """The contents of a confounds table. Each table and array has a row for every acquired volume."""

    fmriprep_table: pd.DataFrame | None = None
    regressors: pd.DataFrame | None = None
    non_steady: np.ndarray | None = None
    sentences: list[str] = field(default_factory=list)
    motion_filter_sentences: list[str] = field(default_factory=list)


def check_denoising(settings: Settings, confounds_given: bool = False) -> None:
    """Raise a ParameterError for denoising settings that are invalid for any scan."""
    if settings.denoise not in (*PRESETS, "none"):
        raise ParameterError(
            f"denoise must be one of {', '.join(PRESETS)} or none; got {settings.denoise!r}.", parameter="denoise"
        )
    if confounds_given and settings.denoise == "none":
        raise ParameterError(
            "--denoise none disables confound regression, but --confounds was given. Omit one of them.",
            parameter="denoise",
        )
    units = {
        "high_pass": "Hz",
        "low_pass": "Hz",
        "t_r": "seconds",
        "fd_threshold": "mm",
        "dvars_threshold": "standardized units",
    }
    for name, unit in units.items():
        value = getattr(settings, name)
        if value is not None and not 0 < value < np.inf:
            raise ParameterError(f"{name} must be positive and finite, in {unit}; got {value}.", parameter=name)
    check_stop_band(settings)
    if not 0 <= (settings.min_seconds or 0) < np.inf:
        raise ParameterError(f"min_seconds must be 0 or more; got {settings.min_seconds}.", parameter="min_seconds")
    if (settings.t_r or 0) >= MAX_TR_SECONDS:
        raise ParameterError(f"t_r must be in seconds, not milliseconds; got {settings.t_r}.", parameter="t_r")
    if settings.high_pass and settings.low_pass and settings.high_pass >= settings.low_pass:
        raise ParameterError(
            f"high_pass ({settings.high_pass:g}) must be below low_pass ({settings.low_pass:g}), since the band "
            "between them is kept. Both are in Hz.",
            parameter="high_pass",
        )


def list_denoising_files(source: Source) -> list[Path]:
    """Return every file that `denoise` may read, whether or not it exists."""
    table = [source.confounds, get_sidecar_path(source.confounds)] if source.confounds else []
    metadata = filter(None, [find_conn_project(source.path), find_dataset_description(source.path)])
    return [get_sidecar_path(source.path), *table, *find_xcpd_files(source.path).values(), *metadata]


def denoise(scan: Scan, source: Source, settings: Settings) -> PreprocessedScan:
    """Scrub, detrend, filter and regress. An InputError names the scan's file."""
    with add_error_context(str(source.path)):
        return _denoise_scan(scan, source, settings)


def _denoise_scan(scan: Scan, source: Source, settings: Settings) -> PreprocessedScan:
    xcpd = read_xcpd_run(source.path)
    if xcpd and source.is_image:
        scan = replace(scan, values=mask_outlier_volumes(scan.values, source.path))
    scan = replace(scan, t_r=_read_repetition_time(source) or settings.t_r or scan.t_r)
    if scan.kept.sum() < MIN_VOLUMES:
        raise UnusableScanError(
            f"{scan.kept.sum()} volumes are usable, but at least {MIN_VOLUMES} are required.",
            code="too_few_volumes",
        )

    nuisance = _load_nuisance(scan, source, settings, xcpd)
    if settings.band_stop_min is not None and not nuisance.motion_filter_sentences:
        raise UnusableScanError(
            "--band-stop-min cannot be applied, because this run has no fMRIPrep confounds table with a row for "
            "every volume. Give that table, or omit the option. For XCP-D's outputs, set the filter in XCP-D.",
            code="missing_confounds",
        )
    if nuisance.non_steady is not None:
        scan = scan.censored(nuisance.non_steady)
    motion = _get_motion(scan, nuisance, xcpd)
    uses_preset = nuisance.fmriprep_table is not None and settings.denoise != "none"
    scrubbed, scrubbing = find_scrubbed_volumes(motion, source.confounds or source.path, settings, uses_preset)
    outlier_count = xcpd.n_outliers if xcpd else 0
    check_remaining_duration(
        scan.kept.sum() + outlier_count, (scan.kept & ~scrubbed).sum(), scan.t_r, settings.min_seconds
    )
    is_raw = source.is_image or has_scanner_intensities(scan)
    scan, regressor_count = _clean_scan(scan.censored(scrubbed), nuisance.regressors, settings)

    prior = read_prior_denoising(source.path, xcpd)
    if prior == DenoisingRecord() and source.is_image and nuisance.fmriprep_table is not None:
        prior = DenoisingRecord(is_complete=not AROMA_IMAGE.search(source.path.name))  # fMRIPrep removes no confounds.
    regression = [*_describe_prior_denoising(prior, outlier_count), *nuisance.sentences]
    if not (prior.is_denoised or nuisance.sentences):
        unknown = "Whether confounds had been regressed out of the input is unknown."
        regression.append("No confounds were regressed out." if prior.is_complete else unknown)
    sentences = [*nuisance.motion_filter_sentences, *regression, *scrubbing, *_describe_filters(scan, settings)]
    findings = _check_denoising_result(scan, source, settings, nuisance, regressor_count, prior, is_raw)
    displacement = motion["framewise_displacement"].to_numpy() if "framewise_displacement" in motion else None
    record = replace(
        prior,
        regressors=[*prior.regressors, *map(str, [] if nuisance.regressors is None else nuisance.regressors)],
        regressor_count=prior.regressor_count + regressor_count,
        preset=settings.denoise if uses_preset else None,
        high_pass=max(filter(None, [prior.high_pass, settings.high_pass]), default=None),
        low_pass=min(filter(None, [prior.low_pass, settings.low_pass]), default=None),
    )
    scan = replace(scan, n_confounds=scan.n_confounds + record.regressor_count)
    return PreprocessedScan(scan, findings, " ".join(sentences), displacement, denoising=record)


def _read_repetition_time(source: Source) -> float | None:
    """Read the scan's sidecar, CONN's project, or the sidecar of the image from which XCP-D extracted the series."""
    denoised_image = find_xcpd_files(source.path).get("sidecar")
    if conn := read_conn_denoising(source.path):
        return read_repetition_time(source.path) or conn[1]
    return read_repetition_time(source.path) or (read_repetition_time(denoised_image) if denoised_image else None)


def _load_nuisance(scan: Scan, source: Source, settings: Settings, xcpd: XcpdRun | None) -> Nuisance:
    """Apply the preset to an fMRIPrep table. Of any other table, every column is a confound."""
    path = source.confounds
    if path is None:
        if source.expects_confounds and settings.denoise != "none":
            raise UnusableScanError(
                "The confounds table (*_desc-confounds_timeseries.tsv) is missing. Put it beside the image, or "
                "choose --denoise none for every run.",
                code="missing_confounds",
            )
        return Nuisance()
    _check_same_run(source.path, path)
    confounds = read_confounds(path) if source.confounds_table is None else source.confounds_table
    rows = _map_volumes_to_rows(len(confounds), scan, path, xcpd)

    def reindex_by_volume(table: pd.DataFrame) -> pd.DataFrame:
        return table.reindex(rows).reset_index(drop=True)

    table = to_fmriprep_table(confounds, path)
    filter_sentences = []
    if table is not None and settings.band_stop_min and settings.band_stop_max and (rows >= 0).all():
        table, sentence = filter_motion(table, settings.band_stop_min, settings.band_stop_max, scan.t_r)
        filter_sentences.append(sentence)
    if settings.denoise == "none":
        return Nuisance(None if table is None else reindex_by_volume(table), motion_filter_sentences=filter_sentences)
    if table is None:
        sentence = f"Nuisance regression included {confounds.shape[1]} user-supplied confounds."
        return Nuisance(regressors=reindex_by_volume(confounds), sentences=[sentence])
    after_aroma = bool(AROMA_IMAGE.search(source.path.name))
    regressors, sentence = select_preset_confounds(table, path, settings.denoise, scan.t_r, after_aroma)
    table = reindex_by_volume(table)
    non_steady = (table.filter(regex="^non_steady_state") > 0).any(axis=1).to_numpy()
    sentences = [sentence, "Non-steady-state volumes were discarded."] if non_steady.any() else [sentence]
    return Nuisance(table, reindex_by_volume(regressors), non_steady, sentences, filter_sentences)


def _check_same_run(scan: Path, confounds: Path) -> None:
    """Compare the BIDS entities, since the row count cannot distinguish the runs of one protocol."""
    scan_entities, confounds_entities = get_run_entities(scan), get_run_entities(confounds)
    for entity in ("sub", "ses", "task", "dir", "run"):
        if (
            entity in scan_entities
            and entity in confounds_entities
            and scan_entities[entity] != confounds_entities[entity]
        ):
            raise FileFormatError(
                f"{confounds.name} belongs to another run ({entity}-{parse_entities(confounds)[entity]}). Give one "
                "confounds table for each scan, in the order of the scans.",
                code="confounds_mismatch",
            )


def _map_volumes_to_rows(row_count: int, scan: Scan, path: Path, xcpd: XcpdRun | None) -> np.ndarray:
    """Return each volume's row in a confounds table, or -1 for a censored volume that has none."""
    volume_count = len(scan.values)
    if row_count == volume_count or (xcpd and row_count == volume_count + xcpd.n_dummy_volumes):
        return np.arange(row_count - volume_count, row_count)
    if xcpd and xcpd.outliers is not None and row_count == np.count_nonzero(~xcpd.outliers):
        return np.where(xcpd.outliers, -1, np.cumsum(~xcpd.outliers) - 1)
    raise FileFormatError(
        f"{path} has {row_count} rows, but the scan has {volume_count} volumes. Use the confounds of this run.",
        code="confounds_mismatch",
    )


def _get_motion(scan: Scan, nuisance: Nuisance, xcpd: XcpdRun | None) -> pd.DataFrame:
    """Return the available motion measures of each volume, under fMRIPrep's column names."""
    if nuisance.fmriprep_table is not None:
        return nuisance.fmriprep_table
    if xcpd is None or xcpd.displacement is None:
        return pd.DataFrame(index=range(len(scan.values)))
    if len(xcpd.displacement) != len(scan.values):
        raise FileFormatError(
            f"The scan has {len(scan.values)} volumes, but its *_motion.tsv has {len(xcpd.displacement)} rows. Keep "
            "XCP-D's *_outliers.tsv beside it, which identifies the censored volumes.",
            code="confounds_mismatch",
        )
    return pd.DataFrame({"framewise_displacement": xcpd.displacement})


def _clean_scan(scan: Scan, regressors: pd.DataFrame | None, settings: Settings) -> tuple[Scan, int]:
    """Return the denoised scan and the number of confounds that were regressed out."""
    volume_count, kept = len(scan.values), np.flatnonzero(scan.kept)
    regressor_count = build_confound_matrix(regressors, volume_count, kept).shape[1]
    tables = [] if regressors is None else [regressors]
    # Unless it filters, nilearn closes the gaps before it detrends, which turns a drift into steps.
    detrends_by_regression = settings.detrend and _has_gaps(scan) and not (settings.high_pass or settings.low_pass)
    if detrends_by_regression:
        tables.append(np.arange(volume_count))
    values = np.full(scan.values.shape, np.nan)
    values[kept] = clean_signals(
        scan.values,
        tables,
        None if scan.kept.all() else kept,
        detrend=settings.detrend and not detrends_by_regression,
        high_pass=settings.high_pass,
        low_pass=settings.low_pass,
        t_r=scan.t_r,
    )
    if detrends_by_regression:
        values -= values[kept].mean(axis=0)
    if not scan.present.any():
        raise UnusableScanError("Every region's signal is constant or missing. Check the file.", code="no_signal")
    values[:, np.ptp(values[kept], axis=0) < MIN_RESIDUAL_FRACTION * np.ptp(scan.values[kept], axis=0)] = np.nan
    if np.isnan(values).all():
        raise UnusableScanError(
            "Denoising removed all variance from every region. Check that the confounds are not the signals "
            "themselves, and widen any filter's passband.",
            code="no_signal",
        )
    return replace(scan, values=values), regressor_count


def _has_gaps(scan: Scan) -> bool:
    return bool((np.diff(np.flatnonzero(scan.kept)) > 1).any())


def _describe_prior_denoising(prior: DenoisingRecord, outlier_count: int) -> list[str]:
    steps = []
    if prior.is_denoised:
        count = f"{prior.regressor_count} " if prior.regressor_count else ""
        names = prior.strategy or (", ".join(prior.regressors) if len(prior.regressors) <= MAX_NAMED_REGRESSORS else "")
        steps.append(f"regressed out {count}confounds" + (f" ({names})" if names else ""))
    steps += _list_filters(prior.high_pass, prior.low_pass)
    if prior.discarded_count:
        steps.append(f"scrubbed {prior.discarded_count} volumes")
    if not (prior.software or steps):
        return []
    software = prior.software + CITATIONS.get(prior.software, "") if prior.software else "another pipeline"
    sentences = [f"The run had been processed with {software}" + (f", which {' and '.join(steps)}." if steps else ".")]
    if outlier_count:
        sentences.append("Volumes that XCP-D flagged as high-motion outliers were censored.")
    return sentences


def _list_filters(high_pass: float | None, low_pass: float | None) -> list[str]:
    cutoffs = {"high": high_pass, "low": low_pass}
    return [f"{kind}-pass filtered at {cutoff:g} Hz" for kind, cutoff in cutoffs.items() if cutoff]


def _describe_filters(scan: Scan, settings: Settings) -> list[str]:
    filters = _list_filters(settings.high_pass, settings.low_pass)
    steps = ["detrended", *filters] if settings.detrend else filters
    sentences = [f"Signals were {' and '.join(steps)} with nilearn (Abraham et al., 2014)."] if steps else []
    if filters and _has_gaps(scan):
        sentences.append("Censored volumes were linearly interpolated before filtering and discarded afterwards.")
    return sentences


def _check_denoising_result(
    scan: Scan,
    source: Source,
    settings: Settings,
    nuisance: Nuisance,
    regressor_count: int,
    prior: DenoisingRecord,
    is_raw: bool,
) -> list[Finding]:
    name = source.path.name
    findings = []
    if settings.denoise not in (Settings.denoise, "none") and nuisance.fmriprep_table is None:
        text = f"The preset {settings.denoise} was not applied to {name}, which has no fMRIPrep confounds table."
        values: dict[str, object] = {"file": name, "preset": settings.denoise}
        findings.append(Finding(text, code="denoising.preset_not_applied", severity="warning", values=values))
    values = {"file": name, "confound_count": regressor_count}
    if (is_raw or prior.is_complete) and not regressor_count and not prior.is_denoised:
        is_intended = settings.denoise == "none"
        text = (
            f"No confounds were regressed out of {name}. Unless it was denoised before, head motion and physiological "
            "noise bias the connectome."
        ) + ("" if is_intended else " Give its confounds table or, if this is intended, --denoise none.")
        findings.append(Finding(text, not is_intended, "denoising.no_confounds", values=values))
    if prior.is_denoised and regressor_count:
        text = (
            f"Confounds were regressed out of {name}, which {prior.software or 'another pipeline'} had already "
            "denoised. Sequential regression can reintroduce artifacts."
        )
        findings.append(Finding(text, code="denoising.repeated_regression", values=values))
    if scan.t_r and (settings.high_pass or settings.low_pass):
        # A band of B Hz has 2B degrees of freedom per second, and each confound uses one.
        band_hz = (settings.low_pass or 0.5 / scan.t_r) - (settings.high_pass or 0)
        dof = float(min(2 * band_hz * scan.t_r * len(scan.values), scan.kept.sum()))
        if dof - regressor_count < MIN_VOLUMES:
            text = (
                f"After filtering, {name} has only about {dof:.0f} temporal degrees of freedom, of which confound "
                f"regression used {regressor_count}. Widen the passband, or regress out fewer confounds."
            )
            findings.append(Finding(text, code="denoising.low_dof", severity="warning", values=values | {"dof": dof}))
    return findings
