"""Simulated subjects for the gallery. Only the regions' names, networks and coordinates are real."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from nilearn_glag import load_cc200_regions
from nilearn_glag.datasets.simulation import build_precision, simulate_signals

rng = np.random.default_rng(0)
cc200 = load_cc200_regions()
regions = cc200[cc200["network"].isin(["Visual", "Somatomotor", "Default"]) & (cc200["network_overlap"] > 0.6)]
coords = regions[["x", "y", "z"]]

# Each region is coupled to the three nearest in its network, with the hemispheres folded onto each other.
folded = coords.assign(x=coords["x"].abs())
distances = cdist(folded, folded) + 1000 * np.not_equal.outer(*[regions["network"].to_numpy()] * 2)
adjacency = distances.argsort().argsort() <= 3
typical_weights = (adjacency | adjacency.T) * rng.uniform(0.3, 1, adjacency.shape)


def simulate_subject(session_count: int = 1, volume_count: int = 300) -> list[pd.DataFrame]:
    """Return a new subject's sessions, each of shape (volumes, regions), with region IDs as columns."""
    individual_edges = 0.4 * (rng.random(adjacency.shape) < 0.015)
    weights = typical_weights * rng.lognormal(0, 0.4, adjacency.shape) + individual_edges
    precisions = [build_precision(weights * rng.lognormal(0, 0.25, adjacency.shape)) for _ in range(session_count)]
    return [
        pd.DataFrame(simulate_signals(precision, volume_count, rng), columns=regions.index) for precision in precisions
    ]


def couple_networks(scan: pd.DataFrame, strength: float) -> pd.DataFrame:
    """Add a common signal to the visual and somatomotor regions, with a standard deviation of ``strength``."""
    return scan + strength * np.outer(rng.standard_normal(len(scan)), regions["network"] != "Default")
