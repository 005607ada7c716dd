"""The signs of components, which ICA leaves arbitrary."""

import numpy as np

from nilearn_glag._utils.linalg import zero_diagonal
from nilearn_glag._utils.time_series import compute_correlation


def estimate_relative_signs(reference: np.ndarray, scan: np.ndarray) -> np.ndarray:
    """Return the sign for each region of an aligned scan under which its correlations best match the reference's."""
    products = zero_diagonal(compute_correlation(reference) * compute_correlation(scan))
    signs = np.where(np.linalg.eigh(products)[1][:, -1] < 0, -1, 1)
    signs = np.where(products @ signs < 0, -1, 1)  # The eigenvector is imprecise for weakly connected regions.
    return signs if signs.sum() >= 0 else -signs
