"""People who were scanned on several days, for the benchmarks of alignment."""

import numpy as np
from real_data import REPETITION_TIMES, get_data_directory, load_cohort, load_scan_pairs
from scipy import signal

# Each region's counterpart: one atlas lists the left hemisphere first, and the other left and right in turn.
HEMISPHERE_SWAPS = {"hcp_dk68": np.roll(np.arange(68), 34), "kirby21": np.arange(96) ^ 1}
PASS_BAND_HZ = 0.01, 0.08  # Hz.


def load_retest_scans(study: str) -> list[list[np.ndarray]]:
    """Return each subject's scans, such that the first two are from different days."""
    if study == "kirby21":
        return load_scan_pairs(get_data_directory(), study)
    subjects = [subject.sessions for subject in load_cohort(get_data_directory(), study)]
    return [[run for runs in zip(*sessions, strict=True) for run in runs] for sessions in subjects if len(sessions) > 1]


def apply_band_pass(scan: np.ndarray) -> np.ndarray:
    """Filter a STAGES scan as many pipelines would, which leaves about a third of its degrees of freedom."""
    sections = signal.butter(5, PASS_BAND_HZ, "bandpass", fs=1 / REPETITION_TIMES["stages332"], output="sos")
    return signal.sosfiltfilt(sections, scan, axis=0)
