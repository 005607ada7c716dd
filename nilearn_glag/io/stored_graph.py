"""A graph as its file holds it, before its direction is resolved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from nilearn_glag._utils.limits import check_node_count
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.number_parsing import normalize_id

WEIGHT_NAMES = ("weight", "weights", "w", "value")  # In order of precedence.
SYMMETRY_RTOL = 1e-6  # Of the largest weight. Computed correlations are symmetric only to their precision.
IDENTIFIER_ATTRIBUTES = ("id", "key", "label", "networkx_key")  # Attributes that may be numbers, and are no weights.


@dataclass(frozen=True)
class StoredGraph:
    """``matrix[i, j]`` is the weight of the edge from i to j. Nodes without ``names`` are numbered from 0.

    ``form`` is "matrix", "edge list" or, for a format that states its direction, "declared".
    """

    matrix: sparse.csr_array
    names: list[str] | None
    form: Literal["matrix", "edge list", "declared"]

    @classmethod
    def from_edges(cls, endpoints: np.ndarray, weights: np.ndarray, file: Path, nodes: Sequence[str] = ()) -> Self:
        """Sum repeated edges; ``endpoints`` has shape (edges, 2). ``nodes`` come first, even if isolated."""
        codes, names = pd.factorize(np.concatenate([np.array(nodes, object), endpoints.ravel()]))
        merged_codes, merged = pd.factorize(np.array([normalize_id(name) for name in names], object))
        if len(merged) < len(names) and all(map(str.isdigit, merged)):  # One column has 7 where the other has 7.0.
            codes, names = merged_codes[codes], merged
        check_node_count(len(names), str(file))
        sources, targets = codes[len(nodes) :].reshape(-1, 2).T
        matrix = sparse.csr_array((weights, (sources, targets)), shape=(len(names), len(names)), dtype=float)
        return cls(matrix, list(names), "edge list")

    @property
    def is_symmetric(self) -> bool:
        """Whether each edge has its reverse, with the same weight but for rounding."""
        largest = np.abs(self.matrix.data).max(initial=0)
        return bool((np.abs((self.matrix - self.matrix.T).data) <= SYMMETRY_RTOL * largest).all())

    @property
    def has_each_edge_once(self) -> bool:
        """Whether this looks like an undirected graph, stored as one triangle or as a list without reverses."""
        above, below = sparse.triu(self.matrix, 1) != 0, sparse.tril(self.matrix, -1) != 0
        if self.form == "edge list":
            return bool(above.multiply(below.T).nnz == 0)
        return self.form == "matrix" and (above.nnz == 0) != (below.nnz == 0)

    def to_undirected(self) -> Self:
        """Give each edge its reverse. Where both are stored, they get their mean."""
        linked = (self.matrix != 0).astype(float)
        total, count = self.matrix + self.matrix.T, linked + linked.T
        count.data = 1 / count.data
        return replace(self, matrix=sparse.csr_array(total.multiply(count)))


def select_weight_attribute(has_numbers: Mapping[str, bool], variable: str | None, file: Path) -> str | None:
    """Return which of the edges' attributes is their weight, or None if they have none."""
    # An unparsable weight is still selected, so that it raises an error.
    numeric = [name for name in has_numbers if has_numbers[name] or name == variable or name.lower() == "weight"]
    if variable in numeric:
        return variable
    if len(numeric) < 2:
        return next(iter(numeric), None)
    standard_names = [name for candidate in WEIGHT_NAMES for name in numeric if name.lower() == candidate]
    if variable or not standard_names:
        raise FileFormatError(
            f"{file}: the edges have several numeric attributes ({', '.join(numeric)}). "
            "Name their weight with variable= or --variable.",
            code="ambiguous_variable",
        )
    return standard_names[0]
