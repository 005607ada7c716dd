"""The real scans of the benchmarks. datasets/README.md describes the directories."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.signal import detrend

from nilearn_glag import read_timeseries

STUDIES = ("abide_cc200", "kirby21", "hcp_dk68", "hcp_glasser360")
REPETITION_TIMES = {"hcp_dk68": 0.72, "stages332": 2.0}  # In seconds, of the cohorts with repeated visits.
RUNS_PER_SESSION = {"hcp_dk68": 2, "stages332": 1, "abide_cc200": 1, "nki_desikan70": 1, "corr_shen268": 1}
# The repetition time in seconds of each CoRR site. NKI's is inferred from its 900 volumes.
SITE_REPETITION_TIMES = {"NKI": 0.645, "NYU": 2.0, "UPSM": 1.5}
NKI_WHITE_MATTER_COLUMNS = (0, 4, 35, 39)


@dataclass(frozen=True)
class Subject:
    """One member of a cohort: the runs, each of shape (volumes, regions), and any other arrays, such as "group"."""

    name: str
    runs: list[np.ndarray]
    runs_per_session: int
    extras: dict[str, np.ndarray]

    @property
    def sessions(self) -> list[list[np.ndarray]]:
        """Each session's runs."""
        size = self.runs_per_session
        return [self.runs[first : first + size] for first in range(0, len(self.runs), size)]


def get_data_directory() -> Path:
    """Return the directory that NILEARN_GLAG_TEST_DATA names."""
    if "NILEARN_GLAG_TEST_DATA" not in os.environ:
        raise SystemExit("Set NILEARN_GLAG_TEST_DATA to the directory that datasets/README.md describes.")
    return Path(os.environ["NILEARN_GLAG_TEST_DATA"])


def load_cohort(root: Path, name: str) -> list[Subject]:
    """Return the subjects of a directory in cohorts/, in order of name."""
    subjects = []
    for path in sorted((root / "cohorts" / name).glob("*.npz")):
        with np.load(path) as archive:
            arrays = dict(archive)
        runs = [arrays.pop(key).astype(float) for key in sorted(arrays) if key.startswith("scan")]
        subjects.append(Subject(path.stem, runs, RUNS_PER_SESSION[name], arrays))
    return subjects


def load_site_pairs(root: Path, site: str) -> list[list[np.ndarray]]:
    """Return the two sessions of each subject of a CoRR site, each of shape (volumes, regions).

    NKI's raw intensities are restricted to the 66 cortical regions and linearly detrended. The other sites are
    returned as published, including their constant columns.
    """
    if site == "NKI":
        return [
            [detrend(np.delete(run, NKI_WHITE_MATTER_COLUMNS, axis=1), axis=0) for run in subject.runs]
            for subject in load_cohort(root, "nki_desikan70")
        ]
    return [subject.runs for subject in load_cohort(root, "corr_shen268") if subject.name.startswith(site)]


def load_scan_pairs(root: Path, study: str) -> list[list[np.ndarray]]:
    """Return two scans for each subject: two visits, or the two ends of one run, with corresponding columns."""

    def runs(pattern: str) -> list[np.ndarray]:
        return [read_timeseries(path).to_numpy() for path in sorted((root / study).glob(pattern))]

    if study == "kirby21":  # The first 96 regions are grey matter.
        visits = zip(runs("*ses-1_timeseries.tsv"), runs("*ses-2_timeseries.tsv"), strict=True)
        return [
            [detrend(scan, axis=0) for scan in select_common_regions([session[:, :96] for session in pair])]
            for pair in visits
        ]
    if study == "hcp_dk68":
        visits = zip(runs("*REST1-LR.npy"), runs("*REST2-LR.npy"), strict=True)
        return [select_common_regions([session[:550] for session in pair]) for pair in visits]
    pattern, length = {"abide_cc200": ("UM_*.1D", 143), "hcp_glasser360": ("*.npy", 550)}[study]
    return [select_common_regions([run[:length], run[-length:]]) for run in runs(pattern)]


def permute_regions(scan: np.ndarray, share: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Move a share of the columns round one cycle; return the new scan and the permutation that undoes it."""
    answer = np.arange(scan.shape[1])
    cycle = rng.permutation(answer)[: round(share * len(answer))]
    answer[cycle] = np.roll(cycle, -1)
    return scan[:, np.argsort(answer)], answer


def select_common_regions(scans: list[np.ndarray]) -> list[np.ndarray]:
    """Centre the scans, and keep the regions that have a signal in all."""
    live = np.all([np.ptp(scan, axis=0) > 0 for scan in scans], axis=0)
    return [(scan - scan.mean(axis=0))[:, live] for scan in scans]
