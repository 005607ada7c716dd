"""Simulated cohorts and planted effects that tests share."""

import numpy as np
import pandas as pd
from simulation import to_labeled_frame

from nilearn_glag import Settings
from nilearn_glag.datasets.simulation import simulate_sparse_precision
from nilearn_glag.workflows.bids import BidsQuery, run_participants
from nilearn_glag.workflows.jobs import ignore_progress

REGION_COUNT, VOLUME_COUNT = 16, 240
REGIONS = pd.DataFrame(
    {"name": [f"Area {j}" for j in range(24)], "network": np.repeat(["Visual", "Motor", "Default"], 8)},
    index=[f"r{j}" for j in range(24)],
)


def coupled(scan, strength=0.6):
    """Link regions 2 and 17."""
    changed = scan.copy()
    changed[:, 17] += strength * scan[:, 2] * scan[:, 17].std() / scan[:, 2].std()
    return changed


def simulate_signals(subject, seed, coupling=0.0, own_edges=0.6):
    """A common connectome with subject-specific weights; ``coupling`` adds an edge from r0 to r9."""
    own = np.random.default_rng(subject).uniform(0.7, 1.3, (REGION_COUNT, REGION_COUNT))
    weights = simulate_sparse_precision(REGION_COUNT) * (own + own.T) / 2 + own_edges * simulate_sparse_precision(
        REGION_COUNT, subject + 1
    )
    np.fill_diagonal(weights, 0)
    weights[0, 9] = weights[9, 0] = -coupling
    root = np.linalg.cholesky(np.linalg.inv(weights + np.diag(np.abs(weights).sum(axis=1) + 0.1)))
    return np.random.default_rng([subject, seed]).standard_normal((VOLUME_COUNT, REGION_COUNT)) @ root.T


def write_run(root, subject, session, values, run=""):
    directory = root / f"sub-{subject}" / f"ses-{session}" / "func"
    directory.mkdir(parents=True, exist_ok=True)
    name = f"sub-{subject}_ses-{session}_task-rest{run}_space-fsLR_seg-Test_stat-mean_timeseries.tsv"
    to_labeled_frame(values).to_csv(directory / name, sep="\t", index=False)
    return directory / name


def write_cohort(root, sessions, runs=("",)):
    for subject, labels in enumerate(sessions, 1):
        for session_index, label in enumerate(labels):
            for k, run in enumerate(runs):
                write_run(root, subject, label, simulate_signals(subject, 10 * session_index + k), run)


def fit(root, participants=(), **settings):
    settings = Settings(**{"alpha": 0.1, "alignment": "identity"} | settings)
    run_participants(root, root / "out", BidsQuery(participants), settings, 1, None, ignore_progress)
    return root / "out"
