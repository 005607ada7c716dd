"""Building `Results` from a fit and its provenance."""

import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import version

import numpy as np
import pandas as pd

from nilearn_glag import __version__
from nilearn_glag._utils.linalg import compute_partial_correlations
from nilearn_glag.connectome.subject_fit import SubjectFit
from nilearn_glag.core.findings import Finding, format_scan_numbers, format_series
from nilearn_glag.core.methods import merge_scan_methods
from nilearn_glag.core.results import ExcludedRun, Metadata, ScanSummary
from nilearn_glag.derivatives.results import Results

LIBRARIES = ("nilearn", "nibabel", "numba", "numpy", "pandas", "scikit-learn", "scipy")
SEPARATE_METHODS = "To assess their similarity, the scans were also fitted separately by the same procedure."


@dataclass(frozen=True)
class Provenance:
    """The context of a fit. ``findings`` and ``methods`` concern the data set, such as its publisher's QC."""

    title: str
    estimator: str
    settings: dict[str, object]
    regions: pd.DataFrame
    parcellation: str | None = None
    excluded_runs: Sequence[ExcludedRun] = ()
    findings: Sequence[Finding] = ()
    methods: Sequence[str] = ()


def build_results(fit: SubjectFit, provenance: Provenance) -> Results:
    """Return a fit as labeled tables, with its findings and metadata."""
    alignment, connectomes = fit.alignment, fit.connectomes
    ids = pd.Index(alignment.region_ids)

    def to_frame(matrix: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(matrix, ids, ids, copy=True)

    exclusions = [
        Finding(
            f"A run was excluded. {run.message}",
            code="runs.excluded",
            severity="warning",
            values={"file": run.file, "error": run.code},
        )
        for run in provenance.excluded_runs
    ]
    methods = [
        *provenance.methods,
        merge_scan_methods([item.methods for item in fit.preprocessed]),
        _describe_data(fit),
        alignment.methods,
        *_describe_alignment_outcome(fit),
        connectomes.methods,
        SEPARATE_METHODS if len(fit.scans) > 1 else "",
    ]
    metadata = Metadata(
        title=provenance.title,
        methods=" ".join(filter(None, [*methods, fit.informed.methods if fit.informed else ""])),
        estimator=provenance.estimator,
        measure="partial correlation",
        alignment=alignment.method,
        settings=provenance.settings,
        versions=dict(_get_versions()),
        alpha=connectomes.alpha,
        shared_alpha=connectomes.shared_alpha,
        selection={name: values.tolist() for name, values in connectomes.selection.items()},
        convergence=connectomes.convergence,
        scans=[_summarize_scan(fit, index) for index in range(len(fit.scans))],
        repeated_scans=[[j + 1, k + 1] for j, k in fit.duplicate_scans],
        left_out=fit.excluded_regions.to_dict("records"),
        parcellation=provenance.parcellation,
    )
    return Results(
        shared=to_frame(compute_partial_correlations(connectomes.shared_precision)),
        scans=[to_frame(matrix) for matrix in compute_partial_correlations(connectomes.precisions)],
        separate=[to_frame(matrix) for matrix in fit.separate_fits.connectomes.values()],
        permutation=fit.pairs.copy(),
        regions=provenance.regions,
        timeseries=[
            scan.to_frame().set_axis(scan.ids or alignment.join.ids[: scan.n_regions], axis=1) for scan in fit.scans
        ],
        findings=[
            *alignment.findings,
            *(
                replace(finding, text=f"{item.findings[0].text} {finding.text}")
                for item in fit.session_comparisons
                for finding in item.findings
                if finding.code == "comparison.as_labeled"
            ),
            *exclusions,
            *fit.findings,
            *fit.separate_findings,
            *provenance.findings,
            *fit.support.findings,
        ],
        metadata=metadata,
        informed=to_frame(compute_partial_correlations(fit.informed.precision)) if fit.informed else None,
        motion=[item.displacement for item in fit.preprocessed],
        separate_sessions={name: to_frame(matrix) for name, matrix in fit.session_fits.connectomes.items()},
        excluded_runs=list(provenance.excluded_runs),
        session_comparisons=list(fit.session_comparisons),
        support=fit.support,
    )


def _describe_data(fit: SubjectFit) -> str:
    """Return the methods sentence on the numbers of regions, scans and volumes."""
    region_count = np.count_nonzero(~np.isnan(fit.connectomes.shared_precision.diagonal()))
    counts = [f"{scan.kept.sum()}" + ("" if scan.kept.all() else f" of {len(scan.kept)}") for scan in fit.scans]
    volumes = f"{counts[0]} volumes each" if len(set(counts)) == 1 < len(counts) else f"{format_series(counts)} volumes"
    scans = "one scan" if len(counts) == 1 else f"{len(counts)} scans"
    times = [f"{t_r:g}" for t_r in dict.fromkeys(scan.t_r for scan in fit.scans) if t_r]
    timing = f" (repetition time {format_series(times)} s)" if all(scan.t_r for scan in fit.scans) else ""
    return f"The analysis included {region_count} regions and {scans}{timing}, with {volumes}."


def _describe_alignment_outcome(fit: SubjectFit) -> list[str]:
    """Return the methods sentences on relabeled regions and on scans that were not pooled."""
    alignment = fit.alignment
    counts = fit.pairs[fit.pairs["reliable"]].groupby("scan")["moved"].sum()
    sentences = [
        f"In scan {number}, {count} of {alignment.n_regions} regions were relabeled."
        for number, count in counts[counts > 0].items()
    ]
    if unpooled := np.flatnonzero(~alignment.pooled).tolist():
        sentences.append(f"After quality control, {format_scan_numbers(unpooled)} could only be fitted separately.")
    return sentences or ([] if alignment.method == "identity" else ["No region was relabeled."])


def _summarize_scan(fit: SubjectFit, index: int) -> ScanSummary:
    item, scan, alignment = fit.preprocessed[index], fit.scans[index], fit.alignment
    summary = ScanSummary(
        file=scan.name or f"scan{index + 1}",
        session=scan.session,
        run=scan.run,
        labelled=scan.ids is not None,
        repetition_time=scan.t_r,
        volumes=int(scan.kept.sum()),
        volumes_removed=int((~scan.kept).sum()),
        censored_volumes=np.flatnonzero(~scan.kept).tolist(),
        effective_volumes=float(fit.effective_volumes[index]),
        confounds=scan.n_confounds,
        regions_with_signal=int(scan.present.sum()),
        alignment_reliable=bool(alignment.reliable[index]),
        in_shared_network=bool(alignment.pooled[index]),
        regions_moved=int(fit.pairs.loc[fit.pairs["scan"] == index + 1, "moved"].sum()),
        swap_distance=int(alignment.swap_distances[index]),
        flipped_regions=[alignment.region_ids[region] for region in np.flatnonzero(alignment.signs[index] < 0)],
        preparation=item.methods,
        mean_coverage=None if item.coverage is None else float(item.coverage.mean()),
    )
    if item.denoising is not None:
        summary["denoising"] = asdict(item.denoising)
        if item.denoising.mean_fd_mm is not None:
            summary["mean_fd_mm"] = item.denoising.mean_fd_mm
    if item.displacement is not None and np.isfinite(item.displacement).any():
        summary["mean_fd_mm"] = float(np.nanmean(item.displacement))
        summary["max_fd_mm"] = float(np.nanmax(item.displacement))
    if item.registration is not None:
        summary["registration"] = item.registration
    return summary


@cache
def _get_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in LIBRARIES}
    return {"nilearn_glag": __version__, "python": platform.python_version()} | libraries
