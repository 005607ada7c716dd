"""One subject's fit: the scans, their alignment, the connectomes and the findings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from nilearn_glag._utils.linalg import compute_partial_correlations, get_diagonal_view
from nilearn_glag._utils.time_series import estimate_effective_volumes
from nilearn_glag.alignment.results import AlignmentResult
from nilearn_glag.connectome.template import CohortTemplate, InformedNetwork
from nilearn_glag.core.edge_support import EdgeSupport
from nilearn_glag.core.findings import Finding, format_list, format_series
from nilearn_glag.core.preprocessed_scan import PreprocessedScan
from nilearn_glag.core.results import SessionComparison, group_by_session
from nilearn_glag.core.scan import Scan
from nilearn_glag.covariance.fitting import ConnectomeFit, fit_connectomes, fit_pooled_scans
from nilearn_glag.covariance.settings import LassoSettings
from nilearn_glag.qc.denoising_steps import check_mixed_denoising
from nilearn_glag.qc.scan import find_duplicate_scans
from nilearn_glag.stats.edge_support import build_edge_support
from nilearn_glag.stats.session_comparison import compare_sessions

MAX_EXCLUDED_FRACTION = 0.1  # Of the regions. A few at the edge of the field of view are common.
NO_EDGES = Finding(
    "The shared connectome has no edges: the penalty is too large, or the signals are only noise.",
    code="edges.none",
    severity="warning",
)


@dataclass(frozen=True)
class SeparateFits:
    """Partial correlations and the solver's findings, by the name of the scan or session that was fitted alone."""

    connectomes: dict[str, np.ndarray]
    findings: list[tuple[str, Finding]]


@dataclass(frozen=True)
class SubjectFit:
    """The result of `fit_subject`. What only `Results` needs is computed on first use, and cached."""

    preprocessed: list[PreprocessedScan]
    alignment: AlignmentResult
    connectomes: ConnectomeFit
    informed: InformedNetwork | None
    effective_volumes: np.ndarray  # Shape (scans,).
    excluded_regions: pd.DataFrame  # The "scan", "region" and "reason" of each column that is not in the results.
    duplicate_scans: list[tuple[int, int]]
    findings: list[Finding]  # All but those of the alignment.

    @property
    def scans(self) -> list[Scan]:
        """The scans that were fitted, as labeled."""
        return [item.scan for item in self.preprocessed]

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The table `Results.permutation`."""
        pairs = self.alignment.to_frame(self.scans)
        return pairs.assign(reliable=self.alignment.reliable[pairs["scan"] - 1])

    @cached_property
    def separate_fits(self) -> SeparateFits:
        """Each scan fitted alone and as labeled."""
        return self.fit_scans_separately(aligned=False)

    @cached_property
    def session_fits(self) -> SeparateFits:
        """Each session that has several runs, fitted alone and as labeled."""
        scans = self.alignment.join_scans(self.scans)
        sessions = group_by_session([scan.session for scan in scans])
        return self._fit_alone({name: [scans[k] for k in runs] for name, runs in sessions.items() if len(runs) > 1})

    @property
    def separate_findings(self) -> list[Finding]:
        """The solver's findings for scans and sessions fitted alone: one for each code that ``findings`` lacks."""
        by_code: dict[str, dict[str, Finding]] = {}
        for name, finding in self.separate_fits.findings + self.session_fits.findings:
            if all(finding.code != reported.code for reported in self.findings):
                by_code.setdefault(finding.code, {})[name] = finding
        merged = []
        for findings in by_code.values():
            name, first = next(iter(findings.items()))
            others = f" The same holds for {format_series(list(findings)[1:])}." if len(findings) > 1 else ""
            text = f"Separate fit of {name}: {first.text}{others}"
            # Half a scan often gives no optimum, and the empirical default that replaces it is a sound penalty.
            is_benign = first.code == "solver.penalty_at_bound" and self.connectomes.settings.has_typical_penalty
            values = {**first.values, "separate_fits": list(findings)}
            merged.append(Finding(text, code=first.code, severity="info" if is_benign else "warning", values=values))
        return merged

    @cached_property
    def session_comparisons(self) -> list[SessionComparison]:
        """The test of each later session against the first."""
        ids = tuple(self.alignment.region_ids)
        scans, original = (
            [replace(scan, ids=ids) for scan in arrange(self.scans)]
            for arrange in (self.alignment.align_scans, self.alignment.join_scans)
        )
        is_screened = all(item.volumes_screened for item in self.preprocessed)
        return compare_sessions(scans, original, self.alignment.reliable.tolist(), self.pairs, is_screened)

    @cached_property
    def support(self) -> EdgeSupport:
        """The tests of the edges, from the scans of the shared connectome."""
        aligned = self.alignment.align_scans(self.scans)
        return build_edge_support(list(compress(aligned, self.alignment.pooled)), self.alignment.region_ids)

    def fit_scans_separately(self, aligned: bool) -> SeparateFits:
        """Fit each scan alone."""
        if len(self.scans) == 1 and (aligned or not self.alignment.swap_distances.any()):
            return SeparateFits({"scan 1": compute_partial_correlations(self.connectomes.shared_precision)}, [])
        scans = self.alignment.align_scans(self.scans) if aligned else self.alignment.join_scans(self.scans)
        return self._fit_alone({f"scan {number}": [scan] for number, scan in enumerate(scans, 1)})

    def _fit_alone(self, groups: dict[str, list[Scan]]) -> SeparateFits:
        fits = {name: fit_pooled_scans(scans, self.connectomes.settings) for name, scans in groups.items()}
        return SeparateFits(
            {name: compute_partial_correlations(precision) for name, (precision, _) in fits.items()},
            [(name, finding) for name, (_, findings) in fits.items() for finding in findings],
        )


def fit_subject(
    preprocessed: Sequence[PreprocessedScan],
    alignment: AlignmentResult,
    settings: LassoSettings,
    template: CohortTemplate | None = None,
    initial_precisions: np.ndarray | None = None,
) -> SubjectFit:
    """Fit the connectomes of screened scans under a given alignment."""
    scans = [item.scan for item in preprocessed]
    aligned = alignment.align_scans(scans)
    connectomes = fit_connectomes(aligned, alignment.pooled, settings, initial_precisions)
    informed = None if template is None else template.informed([aligned[k] for k in np.flatnonzero(alignment.pooled)])
    duplicates = find_duplicate_scans(aligned)
    excluded = _list_excluded_regions(scans, alignment, ~np.isnan(get_diagonal_view(connectomes.precisions)))
    findings = [
        # Images that share one registration check repeat its finding.
        *dict.fromkeys(finding for item in preprocessed for finding in item.findings),
        *check_mixed_denoising([scan.name for scan in scans], [item.denoising for item in preprocessed]),
        *report_duplicate_scans(duplicates),
        *_check_excluded_regions(excluded, connectomes.shared_precision),
        *connectomes.findings,
        *([] if np.triu(np.abs(connectomes.shared_precision) > 0, 1).any() else [NO_EDGES]),
        *(informed.findings if informed else []),
    ]
    effective_volumes = np.array([estimate_effective_volumes(scan.on_timeline) for scan in scans])
    return SubjectFit(
        list(preprocessed), alignment, connectomes, informed, effective_volumes, excluded, duplicates, findings
    )


def report_duplicate_scans(pairs: list[tuple[int, int]]) -> list[Finding]:
    """Return a QC warning for each pair of scan indices."""
    return [
        Finding(
            f"Scans {j + 1} and {k + 1} contain the same data, so their agreement is not evidence of reliability.",
            code="duplicates.scans",
            severity="warning",
            values={"scans": [j + 1, k + 1]},
        )
        for j, k in pairs
    ]


def _list_excluded_regions(scans: Sequence[Scan], alignment: AlignmentResult, is_fitted: np.ndarray) -> pd.DataFrame:
    """List the columns that are not in the results; ``is_fitted`` has shape (scans, regions)."""
    rows = []
    for k, (scan, columns) in enumerate(zip(scans, alignment.permutations, strict=True)):
        labels = scan.ids or alignment.join.ids
        for column in np.setdiff1d(np.arange(scan.n_regions), columns[is_fitted[k]]):
            reason = "no partner with a signal in another scan" if scan.present[column] else "no signal"
            rows.append((k + 1, labels[column], reason))
    return pd.DataFrame(rows, columns=["scan", "region", "reason"])


def _check_excluded_regions(excluded: pd.DataFrame, shared_precision: np.ndarray) -> list[Finding]:
    if excluded.empty:
        return []
    excluded_count, region_count = int(np.isnan(shared_precision.diagonal()).sum()), len(shared_precision)
    regions = excluded["region"].unique().tolist()
    if not excluded_count:
        text = f"Regions without a signal or a match were excluded from individual scans ({format_list(regions)})."
        return [Finding(text, code="regions.excluded_from_scan", values={"regions": regions})]
    return [
        Finding(
            f"{excluded_count} of {region_count} regions were excluded from the shared connectome, because they lack "
            f"a signal or a match in some scan ({format_list(regions)}). Partial correlations are not conditioned "
            "on them.",
            code="regions.excluded",
            severity="warning" if excluded_count >= MAX_EXCLUDED_FRACTION * region_count else "info",
            values={"regions": regions, "excluded_count": excluded_count, "region_count": region_count},
        )
    ]
