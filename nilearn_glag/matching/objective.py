"""The objectives and the solution type of the matching methods."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nilearn_glag._utils.assignment import permute_matrix
from nilearn_glag.matching.edge_list import Layers


@dataclass(frozen=True)
class MatchSolution:
    """Node i of the first graph is node ``permutation[i]`` of the second.

    ``plan`` is the soft assignment, shape (nodes, nodes), dense or sparse.
    """

    permutation: np.ndarray
    plan: np.ndarray | sparse.coo_array
    objective: float
    n_iter: int
    converged: bool


def compute_assignment_cost(costs: np.ndarray | None, permutation: np.ndarray) -> float:
    """Return the total cost of the pairs."""
    return 0.0 if costs is None else float(costs[np.arange(len(permutation)), permutation].sum(dtype=float))


def compute_edge_overlap(x: np.ndarray, y: np.ndarray, norm: str) -> np.ndarray:
    """Return what equation 2 saves when edges of these positive weights coincide: x + y - ‖(x, y)‖."""
    return x + y - np.hypot(x, y) if norm == "l2" else np.minimum(x, y)


def sum_absolute_weights(layers: Layers) -> float:
    """Return the sum of the absolute weights."""
    return float(sum(np.abs(layer.weights).sum(dtype=float) for layer in layers))


def compute_total_overlap(a: Layers, b: Layers, permutation: np.ndarray, norm: str) -> float:
    """Return the overlap of all the edges that coincide under a permutation."""
    total = 0.0
    for layer_a, layer_b in zip(a, b, strict=True):
        flat_indices_a = permutation[layer_a.rows] * layer_a.size + permutation[layer_a.columns]
        flat_indices_b = layer_b.rows * layer_b.size + layer_b.columns
        _, i, j = np.intersect1d(flat_indices_a, flat_indices_b, assume_unique=True, return_indices=True)
        total += compute_edge_overlap(
            np.abs(layer_a.weights[i], dtype=float), np.abs(layer_b.weights[j], dtype=float), norm
        ).sum()
    return float(total)


def compute_group_cost(a: Layers, b: Layers, permutation: np.ndarray, norm: str = "l2") -> float:
    """Return equation 2 of the paper: the sum over node pairs of the norm of their two weights."""
    return sum_absolute_weights(a) + sum_absolute_weights(b) - compute_total_overlap(a, b, permutation, norm)


def compute_squared_cost(a: np.ndarray, b: np.ndarray, permutation: np.ndarray) -> float:
    """Return equation 1 of the paper, the squared Frobenius distance, of stacks of shape (layers, nodes, nodes)."""
    return float(((a - permute_matrix(b, permutation)) ** 2).sum())
