"""Speed of the general linear model's permutation tests on simulated connectomes, beside tfnbs, on one thread.

Both compute Welch's t, both tails, and the same thresholds; the scores of the observed data are compared.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from tfnbs.nbs_score import get_nbs_score
from tfnbs.pairwise_stats import compute_p_val, compute_t_stat
from tfnbs.tfnbs_score import get_tfnbs_score
from threadpoolctl import threadpool_limits
from timing import measure_command, print_table, time_call

from nilearn_glag.stats.glm.components import (
    EXTENT_EXPONENT,
    HEIGHT_EXPONENT,
    THRESHOLD_COUNT,
    compute_tfnbs_scores,
    label_components,
)
from nilearn_glag.stats.glm.design import build_design
from nilearn_glag.stats.glm.estimation import estimate_effects
from nilearn_glag.stats.glm.fitting import fit_glm
from nilearn_glag.stats.glm.least_squares import build_solver
from nilearn_glag.stats.glm.measures import compute_measures
from nilearn_glag.stats.glm.permutation import (
    compute_null_residuals,
    compute_p_values,
    draw_permutations,
    iterate_statistics,
)

REGION_COUNT, SUBJECT_COUNT, VOLUME_COUNT, SITE_COUNT, NETWORK_COUNT = 200, 80, 150, 8, 7
LARGE_SUBJECT_COUNT = 1000
PERMUTATION_COUNT = 5000
PEER_PERMUTATION_COUNT = 100  # Its cost is linear in the permutations, so fewer are timed.
NBS_THRESHOLD, START_THRESHOLD = 3.1, 1.65
ENDPOINTS = np.array(np.triu_indices(REGION_COUNT, 1))


def simulate_subjects(subject_count: int) -> tuple[list[list[np.ndarray]], pd.DataFrame]:
    """Return centered scans with network structure, and a table of random covariates."""
    rng = np.random.default_rng(0)
    loadings, subjects = rng.normal(size=(NETWORK_COUNT, REGION_COUNT)) / 2, []
    for _ in range(subject_count):
        scan = rng.normal(size=(VOLUME_COUNT, NETWORK_COUNT)) @ loadings + rng.normal(size=(VOLUME_COUNT, REGION_COUNT))
        subjects.append([scan - scan.mean(axis=0)])
    columns = {
        "group": np.repeat(["a", "b"], subject_count // 2),
        "age": rng.uniform(8, 40, subject_count),
        "site": np.arange(subject_count) % SITE_COUNT,
    }
    return subjects, pd.DataFrame(columns)


def run_permutation_test(
    values: np.ndarray, table: pd.DataFrame, score_edges: Callable[[np.ndarray], np.ndarray], permutation_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges' scores and family-wise p-values, without weights or moderated variances."""
    design = build_design(table, "group", "group")
    residuals = compute_null_residuals(design.model, values, estimate_effects(design.model, values))
    permutations = draw_permutations(design, permutation_count, np.random.default_rng(0))
    batches = iterate_statistics(build_solver(design.model), residuals, permutations)
    scores = (score_edges(statistics) for batch in batches for statistics in batch)
    observed = next(scores)
    return observed, compute_p_values(observed, np.array([observed.max(), *map(np.max, scores)]))


def compare_with_tfnbs() -> list[dict[str, object]]:
    """Return the time of one permutation in both packages, and the largest relative difference of their scores."""
    subjects, table = simulate_subjects(SUBJECT_COUNT)
    values = compute_measures(subjects, ["correlation"]).values["correlation"]
    groups = np.split(np.array([squareform(row) for row in values], float), 2)
    tails = compute_t_stat(*groups, test_type="two-sample").values()
    tfnbs_options = {"e": EXTENT_EXPONENT, "h": HEIGHT_EXPONENT, "n": THRESHOLD_COUNT, "start_thres": START_THRESHOLD}
    methods = {
        "nbs": (
            lambda t: label_components(t, ENDPOINTS, NBS_THRESHOLD)[1],
            get_nbs_score,
            {"threshold": NBS_THRESHOLD},
        ),
        "tfnbs": (lambda t: compute_tfnbs_scores(t, ENDPOINTS, START_THRESHOLD), get_tfnbs_score, tfnbs_options),
    }
    rows = []
    for method, (score_edges, score_peer, options) in methods.items():
        run_own = partial(run_permutation_test, values, table, score_edges)
        run_peer = partial(compute_p_val, *groups, test_type="two-sample", method=method, use_mp=False, **options)
        actual, expected = run_own(1)[0], squareform(sum(score_peer(tail, **options) for tail in tails))
        own = time_call(partial(run_own, PERMUTATION_COUNT)) / PERMUTATION_COUNT
        peer = time_call(partial(run_peer, n_permutations=PEER_PERMUTATION_COUNT)) / PEER_PERMUTATION_COUNT
        rows.append(
            {
                "method": method,
                "nilearn_glag, ms": 1000 * own,
                "tfnbs, ms": 1000 * peer,
                "speedup": peer / own,
                "largest difference": np.abs(actual - expected).max() / expected.max(),
            }
        )
    return rows


def fit_all_levels(subject_count: int) -> None:
    """Run every level and measure, from time series to tables."""
    subjects, table = simulate_subjects(subject_count)
    design = build_design(table, "group + age + C(site)", "group")
    networks = pd.Series(np.arange(REGION_COUNT) % NETWORK_COUNT)
    fit_glm(compute_measures(subjects), design, networks=networks, n_permutations=PERMUTATION_COUNT)


def main() -> None:
    """Print the comparison with tfnbs, then the time and memory of whole fits, each in a process of its own."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", type=int, metavar="SUBJECTS", help="only fit a study of this size")
    options = parser.parse_args()
    with threadpool_limits(1):
        if options.fit:
            fit_all_levels(options.fit)
            return
        print_table(f"One permutation of {SUBJECT_COUNT} subjects and {REGION_COUNT} regions", compare_with_tfnbs())
    rows = [
        {"subjects": count} | measure_command(sys.executable, __file__, "--fit", count)
        for count in (SUBJECT_COUNT, LARGE_SUBJECT_COUNT)
    ]
    print_table(f"All levels and measures, {PERMUTATION_COUNT} permutations", rows)


if __name__ == "__main__":
    main()
