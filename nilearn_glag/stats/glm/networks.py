"""Pairs of networks, and each subject's mean edge between them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nilearn_glag._utils.edge_vectors import get_edge_network_pairs
from nilearn_glag.core.region_tables import NO_NETWORK


@dataclass(frozen=True)
class NetworkPairs:
    """A ``table`` with the columns ``network_1`` and ``network_2``, and each edge's row in it."""

    table: pd.DataFrame
    edge_rows: np.ndarray

    def average_edges(self, edges: np.ndarray) -> np.ndarray:
        """Average a vector of edges within each pair, skipping NaN."""
        is_known = ~np.isnan(edges)
        counts = np.bincount(self.edge_rows, is_known)
        return np.bincount(self.edge_rows, np.where(is_known, edges, 0)) / np.where(counts > 0, counts, np.nan)


def find_network_pairs(networks: pd.Series) -> NetworkPairs:
    """Return the pairs that have edges, given each region's network."""
    codes, names = pd.factorize(networks.astype("string").fillna(NO_NETWORK).astype(str))
    first, second = get_edge_network_pairs(codes)
    pairs, edge_rows = np.unique(first * len(names) + second, return_inverse=True)
    table = pd.DataFrame({"network_1": names[pairs // len(names)], "network_2": names[pairs % len(names)]})
    return NetworkPairs(table, edge_rows)


def average_network_edges(values: np.ndarray, pairs: NetworkPairs, is_tested: np.ndarray) -> np.ndarray:
    """Average the tested edges of ``values``, (observations, edges); the result has shape (observations, pairs).

    Edges are centered before they are averaged, or a subject's mean would depend on which regions it lacks.
    """
    is_known = ~np.isnan(values)
    centers = values.sum(axis=0, where=is_known, dtype=float) / np.where(is_tested, is_known.sum(axis=0), np.nan)
    return np.array([pairs.average_edges(row - centers) for row in values]) + pairs.average_edges(centers)
