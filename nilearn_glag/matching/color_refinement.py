"""Finding an isomorphism by color refinement. Annealing alone is weak on trees, lattices and regular graphs.

The two graphs are colored together: nodes 0 to size - 1 are the first's, and the rest the second's.
"""

import numpy as np
from scipy import sparse

from nilearn_glag.matching.edge_list import Layers


def find_isomorphism(a: Layers, b: Layers, rng: np.random.Generator) -> np.ndarray | None:
    """Return a permutation under which the edges and the ranks of their weights coincide, or None if none is found."""
    size = a[0].size
    for layer_a, layer_b in zip(a, b, strict=True):
        if not np.array_equal(np.sort(layer_a.degrees), np.sort(layer_b.degrees)):
            return None
    adjacency = _encode_edges(a, b, rng)
    neighbor_codes, own_codes = _draw_random_codes((2, 2 * size + 1), rng)

    def refine_colors(colors: np.ndarray) -> np.ndarray | None:
        """Split colors by their neighbors' until none splits; None if the graphs then differ."""
        while True:
            count = len(np.unique(colors))
            _, colors = np.unique(adjacency @ neighbor_codes[colors] + own_codes[colors], return_inverse=True)
            if not np.array_equal(np.sort(colors[:size]), np.sort(colors[size:])):
                return None
            if colors.max() + 1 == count:
                return colors

    def individualize_pair(colors: np.ndarray) -> np.ndarray | None:
        """Give a new color to one ambiguous node and to a partner for which the refinement stays consistent."""
        node = np.argmax(np.bincount(colors)[colors[:size]] > 2)
        for partner in size + np.flatnonzero(colors[size:] == colors[node]):
            trial = colors.copy()
            trial[[node, partner]] = 2 * size  # A color that no other node has.
            if (result := refine_colors(trial)) is not None:
                return result
        return None

    colors = refine_colors(np.zeros(2 * size, int))
    while colors is not None and colors.max() + 1 < size:
        colors = individualize_pair(colors)
    return None if colors is None else np.argsort(colors[size:])[colors[:size]]


def _encode_edges(a: Layers, b: Layers, rng: np.random.Generator) -> sparse.csr_array:
    """Give each layer and rank of weight a random code, so that a sum of products hashes a neighborhood."""
    size = a[0].size
    codes = _draw_random_codes((len(a), sum(map(len, a)) + 2), rng)
    values, rows, columns = [], [], []
    for first_node, graph in ((0, a), (size, b)):
        for layer_codes, layer in zip(codes, graph, strict=True):
            _, ranks = np.unique(layer.weights, return_inverse=True)
            values.append(layer_codes[ranks])
            rows.append(first_node + layer.rows)
            columns.append(first_node + layer.columns)
    indices = np.concatenate(rows), np.concatenate(columns)
    return sparse.csr_array((np.concatenate(values), indices), shape=(2 * size, 2 * size))


def _draw_random_codes(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    return rng.integers(1, 2**63, shape, np.uint64)
