"""The test between two scans of one subject."""

from collections.abc import Sequence

import numpy as np

from nilearn_glag._utils.time_series import NORMAL_MAD
from nilearn_glag.stats.edge_statistics import EdgeStatistics

FISHER_DOF_LOSS = 3  # Fisher's z of n independent volumes has the variance 1 / (n - 3).
MEDIAN_RELATIVE_ERROR = 1.17  # The relative standard error of the median of m absolute normal values is this over √m.


def estimate_scan_difference(
    z: Sequence[np.ndarray], effective_volumes: Sequence[np.ndarray]
) -> tuple[EdgeStatistics, float]:
    """Test the second condition's Fisher z against the first's, given each edge's effective volumes in each.

    Most edges are taken not to have changed. If they spread more than sampling noise explains, as they do between
    days or after regressing out confounds, the standard errors are inflated to match. That factor is returned too.
    """
    dofs = [np.maximum(volumes - FISHER_DOF_LOSS, 1) for volumes in effective_volumes]
    variances = [1 / dof for dof in dofs]
    total = variances[0] + variances[1]
    satterthwaite = total**2 / (variances[0] ** 2 / dofs[0] + variances[1] ** 2 / dofs[1])
    difference = z[1] - z[0]
    inflation_factor = _estimate_inflation_factor(difference / np.sqrt(total))
    return EdgeStatistics(difference, inflation_factor * np.sqrt(total), satterthwaite), inflation_factor


def _estimate_inflation_factor(scores: np.ndarray) -> float:
    """Return the robust spread of normal scores, minus its standard error, and at least one."""
    spread = np.median(np.abs(scores)) / NORMAL_MAD
    return float(max(1, spread * (1 - MEDIAN_RELATIVE_ERROR / np.sqrt(len(scores)))))
