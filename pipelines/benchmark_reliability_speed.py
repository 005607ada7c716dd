"""The time of `measure_reliability` on real subjects with two sessions of 268 regions.

Usage: python pipelines/benchmark_reliability_speed.py [SUBJECTS]

The default is 40 subjects. It uses only public names, so an earlier release on PYTHONPATH can be timed too.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

from nilearn_glag import measure_reliability

WARM_UP_SUBJECTS, WARM_UP_REGIONS = 4, 20


def load_sessions(path: Path) -> list[np.ndarray]:
    """Return a subject's scans, each of shape (volumes, regions)."""
    with np.load(path) as archive:
        return [archive[key].astype(float) for key in sorted(archive) if key.startswith("scan")]


if __name__ == "__main__":
    subject_count = int(sys.argv[1]) if sys.argv[1:] else 40
    paths = sorted(Path(os.environ["NILEARN_GLAG_TEST_DATA"], "cohorts", "corr_shen268").glob("*.npz"))
    subjects = [load_sessions(path) for path in paths[:subject_count]]
    # The first call imports modules and loads compiled functions.
    measure_reliability([[scan[:, :WARM_UP_REGIONS] for scan in scans] for scans in subjects[:WARM_UP_SUBJECTS]])
    start, cpu_start = time.perf_counter(), time.process_time()
    measure_reliability(subjects)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"measure_reliability, {len(subjects)} subjects: {seconds:.2f} s, and {cpu_seconds:.2f} s of CPU")
