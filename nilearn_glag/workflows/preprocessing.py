"""From a subject's files to denoised scans, for every command that reads scans."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from nilearn_glag.core.preprocessed_scan import PreprocessedScan
from nilearn_glag.core.results import ExcludedRun
from nilearn_glag.core.settings import Settings
from nilearn_glag.core.validation import validate_scan
from nilearn_glag.datasets.download import ProgressCallback
from nilearn_glag.denoising.pipeline import denoise
from nilearn_glag.io.bids import parse_entities
from nilearn_glag.io.lookup_tables import read_coordinates
from nilearn_glag.io.sources import Source
from nilearn_glag.io.timeseries import read_scan
from nilearn_glag.maskers.parcellation import Parcellation
from nilearn_glag.maskers.region_names import complete_regions_table
from nilearn_glag.qc.scan import screen_volumes
from nilearn_glag.workflows.extraction import call_or_exclude, extract_scans
from nilearn_glag.workflows.jobs import ignore_progress


def preprocess_scans(
    sources: Sequence[Source],
    parcellation: Parcellation,
    settings: Settings,
    cache: Path | None = None,
    progress: ProgressCallback = ignore_progress,
    threads: int = 1,
    strict: bool = True,
    prefetched: Sequence[PreprocessedScan | ExcludedRun] | None = None,
) -> tuple[list[PreprocessedScan], list[ExcludedRun]]:
    """Extract or read each scan, and denoise it. An unusable run raises its error if ``strict``, or is excluded.

    ``prefetched`` is the result of `extract_scans` for the images, if it has been called already.
    """
    images = [source for source in sources if source.is_image]
    extracted = iter(prefetched or extract_scans(images, parcellation, settings, cache, progress, threads, strict))
    # Sessions of different subjects are distinct, even if their labels are equal.
    use_sessions = len({parse_entities(source.path).get("sub") for source in sources}) == 1
    usable, excluded = [], []
    for source in sources:
        if source.is_image:
            item = next(extracted)
        else:
            item = call_or_exclude(partial(_read_time_series, source, parcellation, settings), source, strict)
        if isinstance(item, PreprocessedScan):
            clean = partial(_clean_scan, item, source, parcellation, settings, use_sessions)
            item = call_or_exclude(clean, source, strict)
        if isinstance(item, PreprocessedScan):
            usable.append(item)
        else:
            excluded.append(item)
    if usable:  # The atlas is reported once.
        usable[0] = replace(usable[0], findings=[*usable[0].findings, *parcellation.list_findings()])
    return usable, excluded


def build_regions_table(first: PreprocessedScan, settings: Settings) -> pd.DataFrame:
    """Return the regions of the first scan, with ``settings.coords`` replacing the atlas's coordinates."""
    assert first.regions is not None
    if settings.coords is None:
        return first.regions
    coords = read_coordinates(settings.coords, first.scan.ids or first.scan.n_regions).set_axis(first.regions.index)
    regions = first.regions.drop(columns=list("xyz"), errors="ignore")
    return complete_regions_table(regions.join(coords.drop(columns=regions.columns, errors="ignore")))


def _read_time_series(source: Source, parcellation: Parcellation, settings: Settings) -> PreprocessedScan:
    if (scan := source.time_series) is not None:
        scan = replace(scan if scan.ids else parcellation.label_columns(scan), name=scan.name or source.path.name)
        return PreprocessedScan(scan, methods="Regional time series were provided as input.")
    n_regions = parcellation.n_regions or None
    scan = read_scan(
        source.path,
        variable=settings.variable,
        transpose=settings.transpose,
        n_regions=n_regions,
        label_columns=parcellation.label_columns,
    )
    return PreprocessedScan(replace(scan, name=source.path.name), methods="Regional time series were read from files.")


def _clean_scan(
    raw: PreprocessedScan, source: Source, parcellation: Parcellation, settings: Settings, use_sessions: bool
) -> PreprocessedScan:
    entities = parse_entities(source.path)
    scan = raw.scan
    if source.time_series is None:
        scan = replace(scan, session=entities.get("ses") if use_sessions else None, run=entities.get("run"))
    scan, regions = parcellation.match_scan_regions(validate_scan(scan, str(source.path)))
    # Screening comes first, because a filter or a regression would spread an artifact to other volumes.
    screened = raw.append_step(screen_volumes(scan, source.path.name))
    denoised = screened.append_step(denoise(screened.scan, source, settings))
    return replace(
        denoised,
        scan=validate_scan(denoised.scan, str(source.path)),
        regions=regions,
        # Removing drift and confounds can expose spikes, so changed signals are screened again.
        volumes_screened=np.array_equal(denoised.scan.values, screened.scan.values, equal_nan=True),
    )
