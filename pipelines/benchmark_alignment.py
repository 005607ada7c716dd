"""What a second scan adds to held-out likelihood, and what aligning it costs, on one thread.

Usage: python pipelines/benchmark_alignment.py [likelihood] [speed]
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from nilearn.connectome import GroupSparseCovariance, GroupSparseCovarianceCV
from real_data import get_data_directory, load_scan_pairs, permute_regions
from scipy.stats import zscore
from sklearn.covariance import GraphicalLassoCV, LedoitWolf
from threadpoolctl import threadpool_limits
from timing import compute_log_likelihood, print_table, time_call

from nilearn_glag import PermutedGraphicalLasso


def compute_held_out_scores(path: Path, seed: int) -> dict[str, float]:
    """Fit 300 volumes of each visit, and score on another run of the first."""
    first, second, held_out = (
        np.load(str(path).replace("REST1-LR", run)).astype(float) for run in ("REST1-LR", "REST2-LR", "REST1-RL")
    )
    first, second = zscore(first[:300]), zscore(second[:300])
    disordered = permute_regions(second, 1, np.random.default_rng(seed))[0]
    with warnings.catch_warnings(action="ignore"):
        joint = GroupSparseCovarianceCV().fit([first, second]).precisions_
        precisions = {
            "shared, second scan shuffled": PermutedGraphicalLasso().fit([first, disordered]).shared_precision_,
            "shared, in order": PermutedGraphicalLasso().fit([first, second]).shared_precision_,
            "LedoitWolf, first scan": LedoitWolf().fit(first).precision_,
            "GraphicalLassoCV, first scan": GraphicalLassoCV().fit(first).precision_,
            "GroupSparseCovarianceCV, first precision": joint[..., 0],
            "GroupSparseCovarianceCV, mean precision": joint.mean(axis=-1),
        }
    return {name: compute_log_likelihood(precision, held_out) for name, precision in precisions.items()}


def benchmark_likelihood() -> None:
    """Compare estimators on every HCP subject."""
    paths = sorted((get_data_directory() / "hcp_dk68").glob("*REST1-LR.npy"))
    scores = pd.DataFrame(Parallel(-1)(delayed(compute_held_out_scores)(path, k) for k, path in enumerate(paths)))
    wins = {f"beaten by {name}": scores.lt(scores[name], axis=0).sum() for name in scores.columns[:2]}
    print_table(
        f"Held-out log-likelihood of a volume, {len(paths)} subjects",
        {"mean": scores.mean().map("{:.2f}".format)} | wins,
    )


def benchmark_speed() -> None:
    """Time every other subject at 200 regions."""
    rows = []
    for k, pair in enumerate(load_scan_pairs(get_data_directory(), "abide_cc200")[1::2]):
        pair = [zscore(scan) for scan in pair]
        disordered = [pair[0], permute_regions(pair[1], 1, np.random.default_rng(k))[0]]
        chosen = PermutedGraphicalLasso().fit(pair).alpha_
        row = {"cv alpha": chosen}
        for name, alpha in (("cv alpha", chosen), ("0.1", 0.1)):
            plain, aligned = (
                time_call(partial(PermutedGraphicalLasso(alpha, alignment=how).fit, pair), 7)
                for how in ("identity", "auto")
            )
            row |= {"aligning, ms": 1000 * (aligned - plain), f"in fits at {name}": aligned / plain - 1}
        with warnings.catch_warnings(action="ignore"):
            row["shuffled, s"] = time_call(partial(PermutedGraphicalLasso().fit, disordered), 1)
            row["GroupSparseCovariance, s"] = time_call(partial(GroupSparseCovariance().fit, pair), 1)
        rows.append(row)
    print_table("The cost of aligning", rows)


if __name__ == "__main__":
    parts = {"likelihood": benchmark_likelihood, "speed": benchmark_speed}
    with threadpool_limits(1):
        for part in sys.argv[1:] or parts:
            parts[part]()
