"""Tests of whether a real change could explain an apparent labeling error.

A task adds a common signal to some regions, and a lesion or dropout replaces their signal with noise. Either can make
a permutation fit better than the given labels, but neither gives a region the connections of another.
"""

from enum import Enum, auto

import numpy as np

from nilearn_glag._utils.assignment import permute_matrix
from nilearn_glag._utils.linalg import scale_rows_and_columns, zero_diagonal
from nilearn_glag.alignment.posterior import Posterior

TASK_COMPONENT_COUNT = 4  # A task on opposite sides in two scans gives their asymmetries a rank of 2. Tuned.
BALANCING_STEPS = 3  # Of equalizing the row norms, which a task lowers by diluting its regions' signals.
# Without those components, real swaps gave a z-score of at least 1.8, and gained in 62% of the regions. Measured.
MIN_RESIDUAL_SWAP_ZSCORE, MAX_INTACT_SWAP_ZSCORE = 1.5, -1.0
MIN_RESIDUAL_GAIN_FRACTION = 0.3  # Of a swap's gain, that must remain without them. Tuned.
MIN_SIDE_RATIO = 0.45  # The weaker homotope's agreement over the stronger one's: 0.65 for swaps, 0.36 for lesions.
MIN_UNCHANGED_REGIONS, MIN_UNCHANGED_FRACTION = 8, 0.25  # With fewer, only a labeling error explains the rest.
# Of relabeled regions' edges to the unchanged ones: the z-score of their gain (at least 3.1 for planted errors, and at
# most 2.7 for planted tasks), or in small atlases the mean gain in correlation. Measured.
MIN_RELABELING_ZSCORE, MIN_MEAN_GAIN = 3.0, 0.35
MIN_RELATIVE_AGREEMENT = 0.55  # Of the median relabeled region with its new label. A lost signal matches none. Tuned.


class Evidence(Enum):
    """What remains of the evidence for a relabeling once real changes are accounted for."""

    MISLABELED = auto()
    INCONCLUSIVE = auto()
    CORRECTLY_LABELED = auto()


def assess_hemisphere_swap(posterior: Posterior, swap: np.ndarray) -> Evidence:
    """Test whether regions throughout both hemispheres fit their homotopes' labels better than their own."""
    present = posterior.first.present & posterior.second.present
    paired = present & present[swap] & (swap != np.arange(posterior.size))
    if not paired.any():
        return Evidence.INCONCLUSIVE
    edges = np.array([posterior.first.edges, posterior.second.edges], float) * np.outer(paired, paired)
    asymmetries = edges - permute_matrix(edges, swap)
    # The components are selected by magnitude alone, so their removal favors neither hypothesis.
    components = np.linalg.eigh((asymmetries @ asymmetries.mT).sum(axis=0))[1][:, -TASK_COMPONENT_COUNT:]
    projection = np.eye(posterior.size) - components @ components.T
    _, total_gains = _compute_swap_gains(edges, swap)
    agreements, gains = _compute_swap_gains(projection @ edges @ projection, swap)
    gains = (gains + gains[swap])[paired] / 2  # Two homotopes are one observation.
    zscore = gains.sum() / np.sqrt(2 * (gains**2).sum() + 1e-20)
    weaker, stronger = np.median(np.sort([agreements, agreements[swap]], axis=0)[:, paired], axis=1)
    if zscore <= MAX_INTACT_SWAP_ZSCORE:
        return Evidence.CORRECTLY_LABELED
    is_distributed = zscore >= MIN_RESIDUAL_SWAP_ZSCORE and np.median(gains) > 0
    is_distributed &= gains.sum() >= MIN_RESIDUAL_GAIN_FRACTION * total_gains[paired].sum()
    return Evidence.MISLABELED if is_distributed and weaker >= MIN_SIDE_RATIO * stronger else Evidence.INCONCLUSIVE


def assess_relabeling(posterior: Posterior, permutation: np.ndarray) -> Evidence:
    """Test the regions that ``permutation`` relabels by their edges to those that it leaves unchanged."""
    first, second = posterior.first, posterior.second
    has_signal = first.present & second.present[permutation]
    is_fixed = permutation == np.arange(posterior.size)
    relabeled, unchanged = np.flatnonzero(has_signal & ~is_fixed), np.flatnonzero(has_signal & is_fixed)
    has_user_prior = posterior.log_prior[np.ix_(first.present, second.present)].any()
    min_unchanged = max(MIN_UNCHANGED_REGIONS, MIN_UNCHANGED_FRACTION * has_signal.sum())
    if has_user_prior or not len(relabeled) or len(unchanged) < min_unchanged:
        return Evidence.MISLABELED
    profiles = np.array([first.edges[:, unchanged], second.edges[:, unchanged]])
    profiles = _normalize_rows(profiles - profiles.mean(axis=2, keepdims=True))
    given, matched = np.vecdot(*profiles), np.vecdot(profiles[0], profiles[1, permutation])
    gains, typical = (matched - given)[relabeled], np.median(given[unchanged])
    zscore = gains.mean() * np.sqrt(len(relabeled) * len(unchanged) / 2)
    if zscore <= 0:
        return Evidence.CORRECTLY_LABELED
    is_better = zscore >= MIN_RELABELING_ZSCORE or gains.mean() >= MIN_MEAN_GAIN
    is_typical = np.median(matched[relabeled]) >= MIN_RELATIVE_AGREEMENT * typical
    return Evidence.MISLABELED if is_better and is_typical else Evidence.INCONCLUSIVE


def _compute_swap_gains(edges: np.ndarray, swap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each region's agreement under ``swap``, and its gain. ``edges`` has shape (2, regions, regions)."""
    profiles = []
    for matrix in map(zero_diagonal, edges):
        matrix[np.arange(len(swap)), swap] = 0  # The edge between homotopes agrees under both hypotheses.
        balanced = matrix
        for _ in range(BALANCING_STEPS):
            balanced = scale_rows_and_columns(balanced, 1 / np.sqrt(np.linalg.norm(balanced, axis=1) + 1e-6))
        profiles.append(_normalize_rows(balanced))
    agreements = np.vecdot(profiles[0], permute_matrix(profiles[1], swap))
    return agreements, agreements - np.vecdot(*profiles)


def _normalize_rows(values: np.ndarray) -> np.ndarray:
    return np.asarray(values / (np.linalg.norm(values, axis=-1, keepdims=True) + 1e-9))
