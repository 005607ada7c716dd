"""95% confidence intervals over subjects.

A bootstrap is not used: it draws a subject twice, and the copy would count as another subject with the same scans.
"""

import numpy as np
from scipy import special

TAIL_PROBABILITY = 0.025
MAX_JACKKNIFE_GROUPS = 30  # More would narrow an interval by under 4%: t is 2.05 here, and 1.96 at best.
N_DIRICHLET_DRAWS = 4000  # Determines a limit to about 2% of the interval's width.


def build_jackknife_groups(n_subjects: int) -> np.ndarray:
    """Return the groups of subjects that are left out in turn, as flags of shape (groups, subjects)."""
    n_groups = min(n_subjects, MAX_JACKKNIFE_GROUPS)
    return np.asarray(np.arange(n_subjects) % n_groups == np.arange(n_groups)[:, None])


def compute_jackknife_interval(estimate: float, replicates: np.ndarray) -> tuple[float, float]:
    """Return the limits of a correlation, from its ``replicates`` without each group. A NaN in them gives NaN."""
    n_groups = len(replicates)
    error = np.sqrt((n_groups - 1) * np.var(replicates))
    margin = -special.stdtrit(n_groups - 1, TAIL_PROBABILITY) * error
    low, high = np.clip([estimate - margin, estimate + margin], min(estimate, -1), 1)
    return float(low), float(high)


def compute_proportion_interval(proportions: np.ndarray, minimum: float = 0.0) -> tuple[float, float]:
    """Return the limits of the mean of the subjects' ``proportions``, by Gaffke's bound.

    The subjects get random weights, together with one unseen subject who scores ``minimum`` or 1. So a perfect score
    keeps a valid interval. For proportions that are all 0 or 1, this is the interval of Clopper and Pearson.
    """
    weights = np.random.default_rng(0).dirichlet(np.ones(len(proportions) + 1), N_DIRICHLET_DRAWS)
    low = np.quantile(weights @ np.append(proportions, min(minimum, proportions.min())), TAIL_PROBABILITY)
    high = np.quantile(weights @ np.append(proportions, 1), 1 - TAIL_PROBABILITY)
    return float(low), float(min(high, 1))
