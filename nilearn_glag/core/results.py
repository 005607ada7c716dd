"""The data of one subject's results, which plots, reports and writers take."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NotRequired, Self, TypedDict

import numpy as np
import pandas as pd

from nilearn_glag.core.edge_support import EdgeSupport
from nilearn_glag.core.findings import Finding, FindingRecord, parse_findings, serialize_findings
from nilearn_glag.core.regions import get_indexer
from nilearn_glag.core.registration import Registration
from nilearn_glag.core.scan import Scan

DEFAULT_TITLE = "Shared connectome"


class ScanSummary(TypedDict):
    """The metadata and quality metrics of one scan. Volumes are counted from 0, and None means unknown."""

    file: str
    session: str | None
    run: str | None
    labelled: bool  # Whether the time series had region IDs.
    repetition_time: float | None
    volumes: int  # After censoring.
    volumes_removed: int
    censored_volumes: list[int] | None
    effective_volumes: float
    confounds: int
    regions_with_signal: int
    alignment_reliable: bool
    in_shared_network: bool
    regions_moved: int
    swap_distance: int
    flipped_regions: list[str]  # Regions of the results whose signal was negated.
    mean_coverage: NotRequired[float | None]
    mean_fd_mm: NotRequired[float]
    max_fd_mm: NotRequired[float]
    preparation: NotRequired[str]  # The methods of extraction and denoising.
    denoising: NotRequired[dict[str, object]]  # The fields of `DenoisingRecord`.
    registration: NotRequired[Registration]


class Convergence(TypedDict):
    """The worst of the problems solved; ``changes`` is the squared norm of each sweep's step in the joint fit."""

    converged: bool
    duality_gap: float
    tol: float
    n_iter: int
    changes: list[float]


class Metadata(TypedDict):
    """The part of the summary that is stored as it is."""

    title: str
    methods: str
    estimator: str
    measure: str
    alignment: str  # The method that was run; "identity" means that the labels were not checked.
    settings: dict[str, object]
    versions: dict[str, str]
    alpha: float
    shared_alpha: float
    selection: dict[str, list[float]]  # The estimator's ``cv_results_``.
    convergence: Convergence
    scans: list[ScanSummary]
    repeated_scans: list[list[int]]
    left_out: list[dict[str, object]]
    parcellation: NotRequired[str | None]  # A fingerprint of the atlas.
    fingerprint: NotRequired[str]
    format_version: NotRequired[int]
    files: NotRequired[dict[str, str]]


class ComparisonRecord(TypedDict):
    """The stored form of a `SessionComparison`."""

    sessions: list[str]
    findings: list[FindingRecord]
    methods: str
    level: float
    edges: dict[str, list[object]] | None
    edges_as_labeled: dict[str, list[object]] | None


class SupportRecord(TypedDict):
    """What is stored of an `EdgeSupport`, beside its table."""

    findings: list[FindingRecord]
    methods: str


class Summary(Metadata):
    """The content of ``summary.json``."""

    verdict: list[str]  # The text of each finding.
    needs_look: list[str]  # The text of each QC warning.
    findings: list[FindingRecord]
    excluded: list[dict[str, str]]  # The "file", "code" and "reason" of each excluded run.
    session_comparisons: list[ComparisonRecord]
    support: SupportRecord | None


@dataclass(frozen=True)
class ExcludedRun:
    """A run that cannot be used, with the code and the message of its `InputError`."""

    file: str
    code: str
    message: str


@dataclass(frozen=True)
class SessionComparison:
    """The edgewise test between two sessions.

    ``edges`` holds the significant edges, or None if the test failed. If regions were relabeled before the test,
    ``edges_as_labeled`` holds those with the labels as given.
    """

    sessions: tuple[str, str]
    findings: list[Finding]
    methods: str
    level: float
    edges: pd.DataFrame | None
    edges_as_labeled: pd.DataFrame | None = None

    @classmethod
    def from_record(cls, record: ComparisonRecord) -> Self:
        """Invert `to_record`."""
        first, second = record["sessions"]
        edges = (None if each is None else pd.DataFrame(each) for each in (record["edges"], record["edges_as_labeled"]))
        return cls((first, second), parse_findings(record["findings"]), record["methods"], record["level"], *edges)

    def to_record(self) -> ComparisonRecord:
        """Return the stored form."""
        return ComparisonRecord(
            sessions=list(self.sessions),
            findings=serialize_findings(self.findings),
            methods=self.methods,
            level=self.level,
            edges=None if self.edges is None else self.edges.to_dict("list"),
            edges_as_labeled=None if self.edges_as_labeled is None else self.edges_as_labeled.to_dict("list"),
        )


@dataclass(frozen=True, repr=False)
class Results:
    """One subject's results. The public subclass `nilearn_glag.Results` documents the fields."""

    shared: pd.DataFrame
    scans: list[pd.DataFrame]
    separate: list[pd.DataFrame]
    permutation: pd.DataFrame
    regions: pd.DataFrame
    timeseries: list[pd.DataFrame]
    findings: list[Finding]
    metadata: Metadata
    informed: pd.DataFrame | None = None
    motion: list[np.ndarray | None] = field(default_factory=list)
    separate_sessions: dict[str, pd.DataFrame] = field(default_factory=dict)
    excluded_runs: list[ExcludedRun] = field(default_factory=list)
    session_comparisons: list[SessionComparison] = field(default_factory=list)
    support: EdgeSupport | None = None

    def __repr__(self) -> str:
        return f"<Results of {len(self.scans)} scans and {len(self.shared)} regions: {self.findings[0].text}>"

    @cached_property
    def summary(self) -> Summary:
        """The verdict, methods, settings, versions, data quality and convergence, as in ``summary.json``."""
        return {
            "verdict": [finding.text for finding in self.findings],
            "needs_look": [finding.text for finding in self.findings if finding.needs_look],
            "findings": serialize_findings(self.findings),
            **self.metadata,
            "excluded": [{"file": run.file, "code": run.code, "reason": run.message} for run in self.excluded_runs],
            "session_comparisons": [comparison.to_record() for comparison in self.session_comparisons],
            "support": SupportRecord(findings=serialize_findings(self.support.findings), methods=self.support.methods)
            if self.support
            else None,
        }

    @property
    def sessions(self) -> dict[str, list[int]]:
        """The indices of each session's scans, by a name such as "ses-1" or "scan 2"."""
        return group_by_session([scan["session"] for scan in self.metadata["scans"]])

    def scan(self, index: int, aligned: bool = False) -> Scan:
        """Return one of the scans that were fitted.

        Parameters
        ----------
        index : int
            The index of the scan, from 0.
        aligned : bool
            Whether to order the columns as the regions of the results, rather than as labeled.

        Returns
        -------
        Scan
            The denoised signals, with a row of NaN for each censored volume.

        Examples
        --------
        >>> from nilearn_glag import PermutedGraphicalLasso
        >>> from nilearn_glag.datasets.simulation import simulate_scans
        >>> results = PermutedGraphicalLasso(0.1).fit(simulate_scans()).results()
        >>> results.scan(1, aligned=True).values.shape
        (200, 20)
        """
        metadata, table = self.metadata["scans"][index], self.timeseries[index]
        censored = metadata["censored_volumes"] or []
        values = np.full((len(table) + len(censored), table.shape[1]), np.nan)
        values[np.setdiff1d(np.arange(len(values)), censored)] = table.to_numpy(float)
        scan = Scan(
            values,
            tuple(table.columns) if metadata["labelled"] else None,
            metadata["repetition_time"],
            metadata["session"],
            metadata["run"],
            metadata["confounds"],
            metadata["file"],
        )
        if not aligned:
            return scan
        scan = scan.reordered(get_indexer(self.matched_regions(index), table.columns), tuple(self.shared.index))
        scan.values[:, self.shared.index.isin(metadata["flipped_regions"])] *= -1
        return scan

    def matched_regions(self, index: int) -> list[str]:
        """Return the ID that each region of the results has in one scan.

        Parameters
        ----------
        index : int
            The index of the scan, from 0.

        Returns
        -------
        list of str
            One ID for each row of ``shared``, or "" where the scan has no matching region.

        Examples
        --------
        >>> from nilearn_glag import PermutedGraphicalLasso
        >>> from nilearn_glag.datasets.simulation import simulate_scans
        >>> first, second = simulate_scans()
        >>> results = PermutedGraphicalLasso(0.1).fit([first, second[:, ::-1]]).results()
        >>> results.matched_regions(1)[:3]
        ['20', '19', '18']
        """
        pairs = self.permutation[self.permutation["scan"] == index + 1]
        return list(pairs["matched_region"].fillna("") if len(pairs) else self.shared.index)


def group_by_session(labels: Sequence[str | None]) -> dict[str, list[int]]:
    """Group scan indices by session label, in order of appearance. A scan without a label is its own session."""
    sessions: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        sessions.setdefault(f"scan {index + 1}" if label is None else f"ses-{label}", []).append(index)
    return sessions


def group_comparable_scans(labels: Sequence[str | None], reliable: Sequence[bool]) -> dict[str, list[int]]:
    """Group the reliably aligned scans by session or, if there is only one session, by run."""
    sessions = group_by_session(labels)
    if len(sessions) == 1:
        sessions = group_by_session([None] * len(labels))
    groups = {name.replace("scan ", "Scan "): [k for k in runs if reliable[k]] for name, runs in sessions.items()}
    return {name: runs for name, runs in groups.items() if runs}
