"""Validation of the input graphs."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from nilearn_glag._utils.limits import check_node_count
from nilearn_glag.exceptions import InputError
from nilearn_glag.matching.edge_list import EdgeList


@runtime_checkable
class NetworkxGraph(Protocol):
    """The members that identify a networkx graph without importing networkx."""

    @property
    def adj(self) -> Mapping[Hashable, object]: ...

    def is_directed(self) -> bool: ...


type LayerLike = ArrayLike | sparse.sparray | sparse.spmatrix | pd.DataFrame | NetworkxGraph
type GraphLike = LayerLike | Sequence[LayerLike]


@dataclass(frozen=True)
class Graph:
    """The edges of each layer, and the nodes' names."""

    layers: list[EdgeList]
    names: list[Hashable]


def validate_graph(graph: GraphLike, name: str) -> Graph:
    """Accept an array, sparse matrix, DataFrame or networkx graph, or a list of them as layers."""
    layers = [_validate_layer(layer, name) for layer in _split_layers(graph)]
    size = layers[0][0].size
    names: list[Hashable] = next(
        (layer_names for _, layer_names in layers if layer_names is not None), list(range(size))
    )
    node_indices = {node: i for i, node in enumerate(names)}
    aligned = []
    for edges, layer_names in layers:
        if edges.size != size or (layer_names is not None and set(layer_names) != set(names)):
            raise InputError(
                f"The layers of {name} have different nodes. Give every layer the same ones.", code="node_mismatch"
            )
        if layer_names is not None and layer_names != names:
            indices = np.array([node_indices[node] for node in layer_names])
            edges = edges.replace_indices(indices[edges.rows], indices[edges.columns])
        aligned.append(edges)
    return Graph(aligned, names)


def _split_layers(graph: GraphLike) -> list[LayerLike]:
    if isinstance(graph, list | tuple):
        is_stack = len(graph) > 0 and (isinstance(graph[0], NetworkxGraph) or np.ndim(graph[0]) == 2)
    else:
        is_stack = getattr(graph, "ndim", 0) == 3
    return list(graph) if is_stack and np.iterable(graph) else [graph]


def _validate_layer(layer: LayerLike, name: str) -> tuple[EdgeList, list[Hashable] | None]:
    shape = (len(layer.adj),) * 2 if isinstance(layer, NetworkxGraph) else np.shape(layer)
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise InputError(
            f"{name} must be a square adjacency matrix with at least one node; got shape {shape}. "
            "For a file or an edge list, use read_graph.",
            code="not_square_matrix",
        )
    check_node_count(shape[0], name)
    if isinstance(layer, NetworkxGraph):
        import networkx

        return _validate_edges(networkx.to_scipy_sparse_array(layer, dtype=float), name), list(layer.adj)
    if isinstance(layer, pd.DataFrame):
        return _convert_frame(layer, name)
    return _validate_edges(layer, name), None


def _validate_edges(matrix: ArrayLike, name: str) -> EdgeList:
    if np.iscomplexobj(matrix):
        raise InputError(f"{name} has complex weights. Pass their magnitudes.", code="invalid_weights")
    if sparse.issparse(matrix):
        entries = sparse.coo_array(matrix, dtype=float, copy=True)
        entries.sum_duplicates()
        rows, columns = entries.row.astype(np.intp), entries.col.astype(np.intp)
        edges = EdgeList(entries.shape[0], rows, columns, entries.data).replace_indices(rows, columns)
        edges = edges.select(edges.weights != 0)
    else:
        try:
            edges = EdgeList.from_matrix(np.asarray(matrix, float))
        except ValueError as error:
            raise InputError(
                f"{name} has non-numeric entries ({error}). Put node names in the index.", code="invalid_weights"
            ) from None
    nonfinite = edges.select(~np.isfinite(edges.weights))
    if len(nonfinite):
        raise InputError(
            f"{name} has NaN or infinity at row {nonfinite.rows[0]}, column {nonfinite.columns[0]}. "
            "Write 0 where there is no edge.",
            code="invalid_weights",
        )
    return edges


def _convert_frame(table: pd.DataFrame, name: str) -> tuple[EdgeList, list[Hashable] | None]:
    """Return the edges with the columns in the order of the rows. Names on one axis serve for both."""
    default_index = pd.RangeIndex(len(table))
    rows, columns = table.index, table.columns
    if rows.equals(default_index) and set(columns) != set(default_index):
        rows = columns
    elif columns.equals(default_index) and set(rows) != set(default_index):
        columns = rows
    row_names, column_names = rows.map(str), columns.map(str)
    if not (row_names.is_unique and set(row_names) == set(column_names)):
        raise InputError(f"The rows and columns of {name} must name the same nodes, each once.", code="node_mismatch")
    edges = _validate_edges(table, name)
    indices = row_names.get_indexer(column_names)
    return edges.replace_indices(edges.rows, indices[edges.columns]), None if rows.equals(default_index) else list(rows)
