"""Detection of data or subjects that occur twice, from the similarity of their edges."""

import numpy as np
from scipy import stats

from nilearn_glag._utils.linalg import compute_partial_correlations, invert_spd, normalize_diagonal, zero_diagonal

MIN_EDGES = 40  # With fewer, unrelated subjects can be similar by chance.
MAX_EDGES = 50_000  # A sample of this many edges identifies subjects as well as all edges do.
MIN_GROUP_SIZE = 6  # Subjects needed to estimate the similarity of unrelated subjects.
MAX_DUPLICATE_DISTANCE = 0.01  # Relative to the median squared distance. Two runs of one subject are at 0.4 or more.
# Two sessions of a subject had a partial similarity of 0.03 to 0.35, and unrelated high-motion subjects up to 0.16.
# A weaker pair counts only if no third subject comes near, as others with the artifact do, or if pairs are common.
MIN_STRONG_SIMILARITY, MIN_STRONG_ZSCORE = 0.17, 4.7
MIN_EXCLUSIVE_ZSCORE, MAX_RUNNER_UP_RATIO = 7, 1 / 3
MIN_COMMON_ZSCORE, MIN_COMMON_PAIRS, MIN_COMMON_FRACTION = 4, 3, 0.15  # Mutual nearest neighbors, per subject.
SIMILARITY_RIDGE = 0.05  # Centering and duplicate data make the similarities singular.


def compute_centered_gram(edges: np.ndarray) -> np.ndarray:
    """Return the inner products of the rows of ``edges``, shape (scans, edges), after removing their mean."""
    deviations = _center_edges(edges)
    return np.asarray(deviations @ deviations.T, float)


def find_duplicate_rows(gram: np.ndarray, edge_count: int) -> np.ndarray:
    """Return the index pairs of the rows of a `compute_centered_gram` that hold the same data, shape (pairs, 2)."""
    distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    fraction = MAX_DUPLICATE_DISTANCE if edge_count >= MIN_EDGES else 0
    return np.argwhere(np.triu(distances <= fraction * np.median(distances), 1))


def find_repeated_subjects(gram: np.ndarray, edge_count: int) -> np.ndarray:
    """Return the index pairs of the subjects that are as similar as sessions of one subject, shape (pairs, 2).

    ``gram`` has the inner products of the subjects' centered fingerprints. Partial correlations between subjects
    discount what several of them share, such as a site's or head motion's artifacts.
    """
    count = len(gram)
    if count < MIN_GROUP_SIZE or edge_count < MIN_EDGES:
        return np.empty((0, 2), int)
    cosines = normalize_diagonal(gram + np.diag(gram.diagonal() <= 0))
    similarities = compute_partial_correlations(invert_spd(cosines + 1 / count + SIMILARITY_RIDGE * np.eye(count)))
    values = similarities[np.triu_indices(count, 1)]
    similarities = zero_diagonal(similarities - np.median(values))
    zscores = similarities / max(stats.median_abs_deviation(values, scale="normal"), edge_count**-0.5)
    nearest = zscores.argmax(axis=1)
    pair_count = np.sum((nearest[nearest] == np.arange(count)) & (zscores.max(axis=1) > MIN_COMMON_ZSCORE)) // 2
    if pair_count >= max(MIN_COMMON_PAIRS, MIN_COMMON_FRACTION * count):
        return np.argwhere(np.triu(zscores > MIN_COMMON_ZSCORE))
    cosines = zero_diagonal(cosines - np.median(cosines))
    runners_up = np.sort(cosines, axis=1)[:, -2]
    is_exclusive = np.maximum.outer(runners_up, runners_up) < MAX_RUNNER_UP_RATIO * cosines
    is_strong = (zscores > MIN_STRONG_ZSCORE) & (similarities > MIN_STRONG_SIMILARITY)
    return np.argwhere(np.triu(is_strong | (is_exclusive & (zscores > MIN_EXCLUSIVE_ZSCORE))))


def _center_edges(edges: np.ndarray) -> np.ndarray:
    """Subtract each column's mean, and replace NaN by zero."""
    missing = np.isnan(edges)
    deviations = np.where(missing, 0, edges)
    deviations -= deviations.sum(axis=0) / np.maximum((~missing).sum(axis=0), 1)
    deviations[missing] = 0
    return deviations
