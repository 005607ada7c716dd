"""Memory, time and accuracy of matching two large sparse graphs, through the function and through the command.

Usage: python pipelines/benchmark_large_match.py [NODES ...]
"""

import sys
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from timing import CLI_COMMAND, measure_command, print_table

EDGES_PER_NODE = 3
SPURIOUS_PER_NODE = 0.1
SEED = 500  # The matcher was tuned on low seeds.
MATCH_GRAPHS_SCRIPT = """
import sys
from scipy.sparse import load_npz
from nilearn_glag import match_graphs
match_graphs(load_npz(sys.argv[1]), load_npz(sys.argv[2])).pairs.to_csv(sys.argv[3], sep="\\t", index=False)
"""


def write_problem(directory: Path, n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Save a simulated graph twice, each with spurious edges, the second shuffled; return its edges in each."""
    rng = np.random.default_rng(SEED)
    edges = np.array(nx.gnm_random_graph(n_nodes, EDGES_PER_NODE * n_nodes, seed=SEED).edges)
    weights = np.abs(rng.normal(1, 0.4, len(edges)))
    shuffle = rng.permutation(n_nodes)
    for name, labels in (("a", np.arange(n_nodes)), ("b", shuffle)):
        spurious = rng.integers(n_nodes, size=(round(SPURIOUS_PER_NODE * n_nodes), 2))
        ends = np.sort(labels[np.r_[edges, spurious]], axis=1)
        table = pd.DataFrame(ends, columns=["source", "target"])
        table["weight"] = np.r_[weights, rng.choice(weights, len(spurious))]
        table = table.drop_duplicates(["source", "target"]).query("source != target").sample(frac=1, random_state=rng)
        table.to_csv(directory / f"{name}.csv", index=False)
        half = sparse.coo_array((table["weight"], (table["source"], table["target"])), shape=(n_nodes, n_nodes))
        sparse.save_npz(directory / f"{name}.npz", half + half.T)
    return edges, shuffle[edges]


def compute_preserved_edge_fraction(pairs_file: Path, own_result: np.ndarray, peer_result: np.ndarray) -> float:
    """Return the share of the true edges that the matching maps onto true edges."""
    pairs = pd.read_csv(pairs_file, sep="\t").dropna().astype(int)
    partner = dict(pairs.to_numpy())
    true_edges = set(map(frozenset, peer_result))
    return float(np.mean([frozenset(map(partner.get, edge)) in true_edges for edge in own_result]))


if __name__ == "__main__":
    rows = []
    for n_nodes in [int(word) for word in sys.argv[1:]] or [10_000]:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            truth = write_problem(directory, n_nodes)
            commands = {
                "function": [sys.executable, "-c", MATCH_GRAPHS_SCRIPT, directory / "a.npz", directory / "b.npz"],
                "command": [*CLI_COMMAND, "match", directory / "a.csv", directory / "b.csv", "-o"],
            }
            for interface, command in commands.items():
                out = directory / f"{interface}.tsv"
                cost = measure_command(*command, out)
                kept = f"{compute_preserved_edge_fraction(out, *truth):.2%}"
                rows.append({"nodes": n_nodes, "interface": interface, **cost, "true edges kept": kept})
    print_table("Matching simulated sparse graphs", rows)
