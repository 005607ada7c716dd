"""Edgewise test statistics, and corrections for multiple comparisons."""

from dataclasses import dataclass

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class EdgeStatistics:
    """An estimate for each edge, with its standard error and degrees of freedom; NaN where it was not tested."""

    difference: np.ndarray
    standard_error: np.ndarray
    dof: np.ndarray

    @property
    def t(self) -> np.ndarray:
        """The differences in standard errors."""
        return self.difference / self.standard_error

    @property
    def p_values(self) -> np.ndarray:
        """Two-sided."""
        return 2 * stats.t.sf(np.abs(self.t), self.dof)

    def compute_margin_of_error(self, level: float) -> np.ndarray:
        """Return half the width of the interval that misses the truth with probability ``level``."""
        # The quantile is slow, and hardly changes with the degrees of freedom beyond their first decimal.
        distinct_dof, indices = np.unique(self.dof.round(1), return_inverse=True)
        return stats.t.isf(level / 2, distinct_dof)[indices] * self.standard_error

    def tabulate_tests(self, level: float, correction: str) -> dict[str, np.ndarray]:
        """Return the columns that describe the tests, with Holm's p-values if ``correction`` is "fwe"."""
        margin, p_values = self.compute_margin_of_error(level), self.p_values
        return {
            "difference": self.difference,
            "ci_low": self.difference - margin,
            "ci_high": self.difference + margin,
            "t": self.t,
            "df": self.dof,
            "p_value": p_values,
            "q_value": compute_q_values(p_values),
        } | ({"family_wise_p_value": compute_holm_p_values(p_values)} if correction == "fwe" else {})


def compute_q_values(p_values: np.ndarray) -> np.ndarray:
    """Return Benjamini and Hochberg's adjusted p-values, over the tests that were made."""
    adjusted, tested = p_values.copy(), ~np.isnan(p_values)
    adjusted[tested] = stats.false_discovery_control(p_values[tested])
    return adjusted


def compute_holm_p_values(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's family-wise p-values, over the tests that were made."""
    n_tests = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:n_tests]
    adjusted = p_values.copy()
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(n_tests, 0, -1)).clip(max=1)
    return adjusted
