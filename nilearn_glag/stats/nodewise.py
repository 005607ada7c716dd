"""Nodewise regression: each region on its selected neighbors, and on one more region at a time.

``correlations`` has shape (regions, regions) and is positive definite. ``neighbors`` is a symmetric Boolean matrix of
the same shape with a false diagonal.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import gen_batches

SAMPLES_PER_NEIGHBOR = 4  # Forward selection uses at most a quarter of the degrees of freedom.
TARGET_BATCH_SIZE = 64  # Bounds the memory of forward selection, at (steps, batch, regions) values.
MIN_VARIANCE = 1e-12  # Replaces residual variances that rounding leaves at or below zero.


@dataclass(frozen=True)
class NodewiseFit:
    """Entry (i, j) of each array is from the regression of region i on region j and on the other neighbors of i.

    Attributes
    ----------
    partial_correlations : ndarray of shape (regions, regions)
        The correlation of i and j, given those other neighbors.
    indirect_correlations : ndarray of shape (regions, regions)
        The part of the marginal correlation that those neighbors explain.
    scales : ndarray of shape (regions, regions)
        Converts the t statistic, divided by the root of its degrees of freedom, to the partial correlation given all
        regions. It is below 1 where the neighbors of j explain more of j than those of i do.
    control_counts : ndarray of shape (regions, regions)
        The number of those other neighbors.
    residual_weights : ndarray of shape (regions, regions)
        Signals times this matrix are the residuals of each region, given its neighbors.
    """

    partial_correlations: np.ndarray
    indirect_correlations: np.ndarray
    scales: np.ndarray
    control_counts: np.ndarray
    residual_weights: np.ndarray


def select_neighbors(correlations: np.ndarray, sample_size: float) -> np.ndarray:
    """Return the pairs that forward selection chooses for either region, from ``sample_size`` independent volumes."""
    neighbors = np.zeros(correlations.shape, bool)
    for batch in gen_batches(len(correlations), TARGET_BATCH_SIZE):
        neighbors[batch] = _select_forward(correlations, np.arange(batch.start, batch.stop), sample_size)
    return neighbors | neighbors.T


def fit_nodewise(correlations: np.ndarray, neighbors: np.ndarray) -> NodewiseFit:
    """Fit every ordered pair of regions by least squares, with one matrix inverse for each region."""
    # Entry (i, j) of these is conditional on the neighbors of i other than j.
    covariances, target_variances, predictor_variances = np.empty((3, *correlations.shape))
    residual_weights = np.eye(len(correlations))
    for target, is_neighbor in enumerate(neighbors):
        rows = correlations[is_neighbor]
        precision = np.linalg.inv(rows[:, is_neighbor])
        slopes = precision @ rows  # (neighbors, regions)
        variances = 1 - np.einsum("kj,kj->j", slopes, rows)
        covariances[target] = correlations[target] - rows[:, target] @ slopes
        target_variances[target], predictor_variances[target] = variances[target], variances
        residual_weights[is_neighbor, target] = -slopes[:, target]

        # A neighbor is removed from the controls for its own entry.
        predictor_variances[target, is_neighbor] = 1 / precision.diagonal()
        covariances[target, is_neighbor] = slopes[:, target] / precision.diagonal()
        target_variances[target, is_neighbor] += slopes[:, target] ** 2 / precision.diagonal()

    np.fill_diagonal(covariances, 0)
    predictor_variances = np.maximum(predictor_variances, MIN_VARIANCE)
    residual_variances = np.maximum(target_variances - covariances**2 / predictor_variances, MIN_VARIANCE)
    explained_variances = covariances**2 / predictor_variances
    return NodewiseFit(
        partial_correlations=np.sign(covariances)
        * np.sqrt(explained_variances / (explained_variances + residual_variances)),
        indirect_correlations=correlations - covariances,
        scales=np.sqrt(residual_variances.T / predictor_variances),
        control_counts=neighbors.sum(axis=1, keepdims=True) - neighbors,
        residual_weights=residual_weights,
    )


def _select_forward(correlations: np.ndarray, targets: np.ndarray, sample_size: float) -> np.ndarray:
    """Add each target's best predictor while its t² exceeds 2 log(regions); shape (targets, regions)."""
    region_count, rows = len(correlations), np.arange(len(targets))
    threshold = 2 * np.log(region_count)  # About the largest t² among that many irrelevant predictors.
    step_count = min(int(sample_size / SAMPLES_PER_NEIGHBOR), region_count - 1)
    is_selected = np.zeros((len(targets), region_count), bool)
    is_active = np.ones(len(targets), bool)
    # Conditional on each target's selection so far, for which `factors` is a partial Cholesky factor.
    covariances, variances = correlations[targets], np.ones(is_selected.shape)
    factors = np.empty((len(targets), step_count, region_count))
    for step in range(step_count):
        gains = np.where(is_selected, 0, covariances**2 / variances)
        gains[rows, targets] = 0
        best = gains.argmax(axis=1)
        gain = gains[rows, best]
        is_active &= gain * (sample_size - step - 2) > threshold * (variances[rows, targets] - gain)
        if not is_active.any():
            break
        is_selected[rows, best] |= is_active
        factor = correlations[best] - np.vecmat(factors[rows, :step, best], factors[:, :step])
        factor *= (is_active / np.sqrt(variances[rows, best]))[:, None]
        factors[:, step] = factor
        covariances -= factor * factor[rows, targets, None]
        variances = np.maximum(variances - factor**2, MIN_VARIANCE)
    return is_selected
