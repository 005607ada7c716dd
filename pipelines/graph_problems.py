"""Pairs of graphs with a known answer, after sections 5.1 to 5.3 of Fiori et al. (2013)."""

from dataclasses import dataclass
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

WEIGHT_SAMPLERS = {
    "unit": lambda rng, size: np.abs(rng.normal(1, 0.4, size)),
    "large": lambda rng, size: rng.normal(4, 1, size),
    "uniform": lambda rng, size: rng.uniform(1, 2, size),
}


@dataclass(frozen=True)
class GraphPair:
    """Two noisy graphs, the graph from which both came, and the true partner in ``b`` of each node of ``a``."""

    a: np.ndarray
    b: np.ndarray
    clean: np.ndarray
    true_permutation: np.ndarray

    def compute_error(self, permutation: np.ndarray) -> float:
        """Return the Frobenius distance of the noise-free graphs under a matching."""
        originals = np.argsort(self.true_permutation)[permutation]
        return float(np.linalg.norm(self.clean - self.clean[np.ix_(originals, originals)]))


def simulate_graph_pair(model: str, nodes: int, noise: int, seed: int, second_weights: str | None = None) -> GraphPair:
    """Return an "erdos_renyi", "scale_free" or "bter" pair; one with ``second_weights`` is scored on its support."""
    rng = np.random.default_rng(seed)
    if model == "bter":
        support = _generate_bter_graph(nodes, rng)
    else:
        make, size = {"erdos_renyi": (nx.gnm_random_graph, 3 * nodes), "scale_free": (nx.barabasi_albert_graph, 2)}[
            model
        ]
        support = nx.to_numpy_array(make(nodes, size, seed=seed))
    graphs, pools = [], []
    for kind in ("unit", second_weights or "unit"):
        upper = np.triu(support * WEIGHT_SAMPLERS[kind](rng, support.shape))
        graphs.append(upper + upper.T)
        pools.append(WEIGHT_SAMPLERS[kind](rng, 10_000))
    if not second_weights:
        graphs[1] = graphs[0]
    return _add_noise_and_permute(graphs, pools, support if second_weights else graphs[0], noise, rng)


def load_celegans_pair(root: Path, kind: str, noise: int, seed: int) -> GraphPair:
    """Return the "chemical" or "electrical" connectome against itself."""
    graph = np.load(root / "celegans" / "varshney2011.npz")[kind].astype(float)
    return _add_noise_and_permute([graph] * 2, [graph[graph > 0]] * 2, graph, noise, np.random.default_rng(seed))


def load_bilateral_pair(root: Path, seed: int) -> GraphPair:
    """Return the left and the right side of C. elegans, with the edges within each side."""
    neurons = pd.read_csv(root / "bilateral" / "herm_chem_nodes.csv").sort_values("pair")
    edges = pd.read_csv(root / "bilateral" / "herm_chem_edgelist.csv", names=["source", "target", "weight"])
    graph = nx.from_pandas_edgelist(edges, edge_attr="weight", create_using=nx.DiGraph)
    sides = [nx.to_numpy_array(graph, list(side["node_id"])) for _, side in neurons.groupby("hemisphere")]
    return _add_noise_and_permute(sides, [np.ones(1)] * 2, sides[0], 0, np.random.default_rng(seed))


def _add_noise_and_permute(
    graphs: list[np.ndarray], pools: list[np.ndarray], clean: np.ndarray, noise: int, rng: np.random.Generator
) -> GraphPair:
    """Add spurious edges to each graph, with weights from its pool, and shuffle the second."""
    noisy = []
    for graph, pool in zip(graphs, pools, strict=True):
        symmetric = (graph == graph.T).all()
        gaps = np.argwhere(graph == 0)
        gaps = gaps[gaps[:, 0] < gaps[:, 1] if symmetric else gaps[:, 0] != gaps[:, 1]]
        extra = np.zeros_like(graph)
        extra[tuple(rng.permutation(gaps)[:noise].T)] = rng.choice(pool, noise)
        noisy.append(graph + extra + symmetric * extra.T)
    order = rng.permutation(len(clean))
    return GraphPair(noisy[0], noisy[1][np.ix_(order, order)], clean, np.argsort(order))


def _generate_bter_graph(nodes: int, rng: np.random.Generator) -> np.ndarray:
    """Dense blocks of like degree, joined by a Chung-Lu graph on what is left of geometric degrees."""
    degrees = np.sort(rng.geometric(0.2, nodes))
    chance_levels = np.zeros((nodes, nodes))
    start = int(np.searchsorted(degrees, 2))
    while start < nodes:
        block = slice(start, start + degrees[start] + 1)
        chance_levels[block, block] = 0.7 * (1 - 0.5 * (np.log(degrees[start] + 1) / np.log(degrees[-1] + 1)) ** 2)
        start = block.stop
    np.fill_diagonal(chance_levels, 0)
    left = np.maximum(degrees - chance_levels.sum(axis=1), 0)
    upper = np.triu(rng.random(chance_levels.shape) < chance_levels + np.outer(left, left) / left.sum(), 1)
    return (upper | upper.T).astype(float)
