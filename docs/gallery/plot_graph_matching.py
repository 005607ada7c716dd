import networkx as nx
import numpy as np

from nilearn_glag import match_graphs, plotting

rng = np.random.default_rng(0)
a = nx.to_numpy_array(nx.watts_strogatz_graph(60, 8, 0.2, seed=0))
order = rng.permutation(60)
weights = rng.uniform(0.2, 0.5, a.shape)
b = (a * (weights + weights.T))[np.ix_(order, order)]  # The same edges, with other weights and shuffled nodes.

permutation = match_graphs(a, b).permutation
print(f"Correctly matched nodes: {(order[permutation] == np.arange(60)).sum()} of 60")

graphs = {"a": a, "b": b, "b, matched to a": b[np.ix_(permutation, permutation)]}
plotting.plot_matrices(graphs, labels=False, vmax=1, output_file="matching.png")
