"""The whole-connectome test: the sum of the squared standardized effects of all edges."""

from collections.abc import Mapping

import numpy as np
from scipy import linalg

from nilearn_glag.stats.glm.least_squares import TOLERANCE, Solver
from nilearn_glag.stats.glm.permutation import NullResiduals, Permutations, compute_p_values, iterate_regressors

# Of the headline test. The tangent space detects most real effects; Pearson correlations add global shifts.
MEASURE_WEIGHTS = {"correlation": 0.15, "partial correlation": 0.05, "tangent": 0.7}
MAX_EDGE_WEIGHT = 0.1  # For an effect on a few edges, which a sum over all edges misses.


def compute_omnibus_statistics(solver: Solver, residuals: NullResiduals, permutations: Permutations) -> np.ndarray:
    """Return the studentized sum of squared effects in each permutation, which has mean 0 under the null hypothesis.

    The sum is a quadratic form in the rows' Gram matrix. Each row's own variance is removed from that matrix, so the
    form is unbiased however the variances differ between rows (Hartley, Rao and Kiefer, 1969).
    """
    gram = residuals.values @ residuals.values.T - residuals.expected_gram
    projection = np.eye(len(gram)) - solver.nuisance_basis @ solver.nuisance_basis.T
    excess_variances = linalg.pinvh(projection**2, rtol=TOLERANCE) @ gram.diagonal()
    gram = (gram - (projection * excess_variances) @ projection).astype(np.float32)
    squared_gram, statistics = gram**2, []
    for regressors in iterate_regressors(solver, permutations):
        products = (regressors.reshape(-1, len(gram)) @ gram).reshape(regressors.shape)
        leverages = (regressors**2).sum(axis=1)
        variances = 2 * np.vecdot(leverages @ squared_gram, leverages) / regressors.shape[1]
        statistics.append((products * regressors).sum(axis=(1, 2)) / np.sqrt(variances.clip(min=TOLERANCE)))
    return np.concatenate(statistics)


def combine_omnibus_tests(sums: Mapping[str, np.ndarray], edge_maxima: Mapping[str, np.ndarray]) -> float:
    """Return the permutation p-value of the weighted harmonic mean of the p-values of all measures.

    Both mappings give, for each measure, one statistic for each permutation. ``edge_maxima`` may be empty.
    """
    tests = [(MEASURE_WEIGHTS[kind], statistics) for kind, statistics in sums.items()]
    if edge_maxima:
        tests.append((MAX_EDGE_WEIGHT, np.max(list(edge_maxima.values()), axis=0)))
    combined = np.sum([weight / compute_p_values(statistics, statistics) for weight, statistics in tests], axis=0)
    return float(compute_p_values(combined[:1], combined)[0])
