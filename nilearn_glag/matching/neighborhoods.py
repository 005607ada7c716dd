"""A soft assignment from neighborhoods: i is j if each neighbor of either is likely a neighbor of the other.

Like equation 3 of the paper, this compares A P with P B and ignores the size of the weights. It does so by a
log-likelihood, which one unexplained edge cannot spoil and which many edges to a hub cannot inflate.
"""

import numpy as np
from scipy import sparse

from nilearn_glag._utils.assignment import anneal_assignment
from nilearn_glag.matching.edge_list import EdgeList, Layers

UNMATCHED_EDGE_ODDS = 0.1  # The odds that an edge has no counterpart.
MAX_DENSITY = 0.25  # The maximum fraction of node pairs that a set of edges is to link.
MIN_DENSITY = 1e-9  # Keeps the logarithms finite for a set without edges.
ANNEALING_STEP_SIZE = 0.7  # How far the plan moves towards its target at each temperature.
SPARSE_ABOVE_NODES, SPARSE_BELOW_DENSITY = 160, 0.05  # Where sparse products become faster than dense ones.
SPARSE_BLOCK_ROWS = 128  # scipy transposes the dense factor of a product: a block does that within the cache.
BLOCKS_ABOVE_NODES = 4 * SPARSE_BLOCK_ROWS


def build_edge_sets(a: Layers, b: Layers, fractions: tuple[float, ...]) -> list[tuple[EdgeList, EdgeList]]:
    """Return pairs of graphs whose weights are to be ignored: for each layer, the strongest edges at each fraction."""
    edge_sets = []
    for layer_a, layer_b in zip(a, b, strict=True):
        layer_a, layer_b = layer_a.drop_self_loops(), layer_b.drop_self_loops()
        n_pairs, n_edges = layer_a.size * (layer_a.size - 1), min(len(layer_a), len(layer_b))
        if n_edges == 0:
            continue
        # In a nearly complete graph, having an edge says little, and having one of the weakest says as much as
        # having one of the strongest.
        thinning = min(1, MAX_DENSITY * n_pairs / n_edges)
        for fraction in fractions:
            strong = (
                _select_strongest_edges(layer_a, fraction * thinning),
                _select_strongest_edges(layer_b, fraction * thinning),
            )
            if _compute_density(strong[0]) < 2 * MAX_DENSITY:
                edge_sets.append(strong)
            if n_edges > 2 * MAX_DENSITY * n_pairs:
                edge_sets.append(
                    (
                        _select_weakest_pairs(layer_a, fraction * MAX_DENSITY),
                        _select_weakest_pairs(layer_b, fraction * MAX_DENSITY),
                    )
                )
    return edge_sets


def anneal_neighborhoods(
    edge_sets: list[tuple[EdgeList, EdgeList]], node_scores: np.ndarray, schedule: np.ndarray, weight: float
) -> np.ndarray:
    """Return a plan for these pairs of graphs, each counted with ``weight``, and ``node_scores``.

    For each pair (A, B), the score of plan P is A log(P Bᵀ + floor) + log(A P + floor) Bᵀ.
    """
    terms = []
    for first, second in edge_sets:
        floor = np.float32(UNMATCHED_EDGE_ODDS * max(_compute_density(first), _compute_density(second), MIN_DENSITY))
        terms.append((_split_row_blocks(_build_binary_matrix(first)), _build_binary_matrix(second).T, floor))

    def compute_scores(plan: np.ndarray, inverse_temperature: float) -> np.ndarray:
        total, log_support = np.zeros_like(plan), np.empty_like(plan)
        for blocks, second_transposed, floor in terms:
            for rows, _ in blocks:
                np.log(plan[rows] @ second_transposed + floor, out=log_support[rows])
            for rows, first_rows in blocks:
                total[rows] += first_rows @ log_support
                total[rows] += np.log(first_rows @ plan + floor) @ second_transposed
        total *= inverse_temperature * weight / 2
        total += node_scores
        return total

    return anneal_assignment(
        compute_scores, np.broadcast_to(1 / len(node_scores), node_scores.shape), schedule, step=ANNEALING_STEP_SIZE
    )


def _compute_density(layer: EdgeList) -> float:
    return len(layer) / layer.size**2


def _select_strongest_edges(layer: EdgeList, fraction: float) -> EdgeList:
    return layer.select(layer.weights >= np.quantile(layer.weights, 1 - fraction))


def _select_weakest_pairs(layer: EdgeList, fraction: float) -> EdgeList:
    """Link the pairs of nodes with the lowest weights, of which an absent edge is the lowest."""
    matrix = layer.to_dense(np.float32)
    return EdgeList.from_matrix(matrix <= np.quantile(matrix, fraction)).drop_self_loops()


def _build_binary_matrix(layer: EdgeList) -> np.ndarray | sparse.csr_array:
    """Return the adjacency matrix without its weights, in the form that multiplies faster."""
    if layer.size > SPARSE_ABOVE_NODES and _compute_density(layer) < SPARSE_BELOW_DENSITY:
        ones = np.ones(len(layer), np.float32)
        return sparse.csr_array((ones, (layer.rows, layer.columns)), shape=(layer.size, layer.size))
    return layer.to_dense(bool).astype(np.float32)


def _split_row_blocks(matrix: np.ndarray | sparse.csr_array) -> list[tuple[slice, np.ndarray | sparse.csr_array]]:
    """Split a large sparse matrix into blocks of rows, so that no product needs a full array of its own."""
    size = matrix.shape[0]
    if not sparse.issparse(matrix) or size <= BLOCKS_ABOVE_NODES:
        return [(slice(None), matrix)]
    blocks = (slice(start, start + SPARSE_BLOCK_ROWS) for start in range(0, size, SPARSE_BLOCK_ROWS))
    return [(rows, matrix[rows]) for rows in blocks]
