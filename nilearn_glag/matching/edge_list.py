"""One layer of a graph as a list of edges, so that a large sparse graph never needs a dense matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike


@dataclass(frozen=True, eq=False)
class EdgeList:
    """The non-zero entries of an adjacency matrix of ``size`` nodes, row by row. Arrays have shape (edges,).

    scipy's sparse arrays would do, but their checks take as long as matching a graph of a hundred nodes.
    """

    size: int
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Self:
        """List the edges of a dense matrix."""
        rows, columns = np.nonzero(matrix)
        return cls(len(matrix), rows, columns, matrix[rows, columns])

    def __len__(self) -> int:
        return len(self.weights)

    def select(self, selection: np.ndarray) -> Self:
        """Return the edges that a mask or an array of indices selects."""
        return replace(
            self, rows=self.rows[selection], columns=self.columns[selection], weights=self.weights[selection]
        )

    def replace_indices(self, rows: np.ndarray, columns: np.ndarray) -> Self:
        """Return the same weights at new indices."""
        return replace(self, rows=rows, columns=columns).select(np.argsort(rows * self.size + columns, kind="stable"))

    def transpose(self) -> Self:
        """Reverse each edge."""
        return self.replace_indices(self.columns, self.rows)

    def drop_self_loops(self) -> Self:
        """Remove the self-loops."""
        return self.select(self.rows != self.columns)

    def is_equal(self, other: Self) -> bool:
        """Return whether two layers have the same edges and weights."""
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in ("rows", "columns", "weights"))

    def to_dense(self, dtype: DTypeLike = float) -> np.ndarray:
        """Return the adjacency matrix."""
        matrix = np.zeros((self.size, self.size), dtype)
        matrix[self.rows, self.columns] = self.weights
        return matrix

    @property
    def degrees(self) -> np.ndarray:
        """The number of edges in each row, shape (nodes,)."""
        return np.bincount(self.rows, minlength=self.size)


type Layers = Sequence[EdgeList]


def convert_to_layers(stack: np.ndarray) -> list[EdgeList]:
    """List the edges of each matrix in a stack of shape (layers, nodes, nodes)."""
    return [EdgeList.from_matrix(matrix) for matrix in stack]


def stack_layers(layers: Layers) -> np.ndarray:
    """Return the adjacency matrices, shape (layers, nodes, nodes)."""
    return np.array([layer.to_dense() for layer in layers])
