"""How often a real scan is refused for having its regions in rows, saved the right way round and transposed.

Usage: python pipelines/benchmark_orientation.py
"""

import numpy as np
from real_data import RUNS_PER_SESSION, get_data_directory, load_cohort
from timing import print_table

from nilearn_glag import read_timeseries
from nilearn_glag._utils.orientation import has_regions_in_rows

if __name__ == "__main__":
    root, rng = get_data_directory(), np.random.default_rng(0)
    files = [*root.glob("kirby21/*_timeseries.tsv"), *root.glob("hcp_glasser360/*.npy"), *root.glob("two_*/*.1D")]
    scans = [read_timeseries(path, transpose=False).to_numpy() for path in sorted(files)]
    scans += [run for name in sorted(RUNS_PER_SESSION) for subject in load_cohort(root, name) for run in subject.runs]
    changes = {
        "whole": lambda scan: scan,
        "first 100 volumes": lambda scan: scan[:100],
        "half of the volumes removed at random": lambda scan: scan[rng.random(len(scan)) < 0.5],
        "40 volumes in random order": lambda scan: rng.permutation(scan)[:40],
    }
    rows = []
    for name, change in changes.items():
        changed = [change(scan) for scan in scans]
        wrongly = sum(has_regions_in_rows(scan) for scan in changed)
        rightly = sum(has_regions_in_rows(scan.T) for scan in changed)
        rows.append({"scan": name, "volumes in rows": wrongly, "regions in rows": rightly})
    print_table(f"Refused, of {len(scans)} scans", rows)
