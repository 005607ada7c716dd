"""Each subject's value of the leading edges of a group's result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_VALUE_COUNT = 1_500_000  # About as many as fit in an explorer's page.


@dataclass(frozen=True, eq=False)
class SubjectValues:
    """The values of some edges in each observation, which is a subject or one of its sessions.

    Attributes
    ----------
    edges : ndarray of shape (kept edges,)
        Indices in the order of ``np.triu_indices``, the strongest or most significant first.
    values : ndarray of shape (observations, kept edges)
    subjects : ndarray of shape (observations,)
        The IDs, as strings.
    predictor : ndarray of shape (observations,)
        The name of each observation's group or condition, or its value of a continuous variable.
    """

    edges: np.ndarray
    values: np.ndarray
    subjects: np.ndarray
    predictor: np.ndarray

    @classmethod
    def from_leading_edges(
        cls, values: np.ndarray, sort_keys: np.ndarray, subjects: Sequence[str], predictor: Sequence[str] | np.ndarray
    ) -> Self:
        """Keep the columns of ``values``, shape (observations, edges), that have the lowest ``sort_keys``."""
        edges = select_leading_edges(sort_keys, len(values))
        return cls(edges, values[:, edges].astype(np.float32), np.array(subjects, str), np.array(predictor))


def select_leading_edges(sort_keys: np.ndarray, observation_count: int) -> np.ndarray:
    """Return the indices of the lowest ``sort_keys``, as many as `MAX_VALUE_COUNT` allows. NaN is last."""
    return np.argsort(sort_keys, kind="stable")[: MAX_VALUE_COUNT // observation_count]
