"""Validating the priors of an alignment: coordinates, seeds and costs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from nilearn_glag.core.region_tables import join_region_table
from nilearn_glag.core.typing import RandomState
from nilearn_glag.exceptions import ParameterError


def validate_seeds(seeds: ArrayLike | None, sizes: tuple[int, int]) -> np.ndarray:
    """Return distinct known pairs of indices, shape (pairs, 2)."""
    pairs = np.asarray([] if seeds is None else seeds)
    if pairs.size == 0:
        return np.empty((0, 2), int)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iuf" or (pairs % 1 != 0).any():
        raise ParameterError(
            f"seeds must be integers of shape (pairs, 2); got {pairs.dtype} of shape {pairs.shape}.", parameter="seeds"
        )
    pairs = np.unique(pairs.astype(int), axis=0)
    for side, indices, size in zip(("first", "second"), pairs.T, sizes, strict=True):
        if indices.min() < 0 or indices.max() >= size:
            raise ParameterError(
                f"The {side} column of seeds must hold indices from 0 to {size - 1}.", parameter="seeds"
            )
        values, counts = np.unique(indices, return_counts=True)
        if counts.max() > 1:
            raise ParameterError(
                f"The seeds contradict each other: index {values[counts.argmax()]} of the {side} column has two "
                "matches. Keep one of them.",
                parameter="seeds",
            )
    return pairs


def validate_node_costs(node_cost: ArrayLike, sizes: tuple[int, int]) -> np.ndarray:
    """Return the cost of each pair, shape ``sizes``."""
    costs = np.asarray(node_cost, float)
    if costs.shape != sizes:
        raise ParameterError(
            f"node_cost must have shape {sizes}, one cost for each pair; got {costs.shape}.", parameter="node_cost"
        )
    if not np.isfinite(costs).all():
        raise ParameterError(
            "node_cost holds NaN or infinity. To rule a pair out, give it a large finite cost.", parameter="node_cost"
        )
    return costs


def validate_coords(coords: ArrayLike | pd.DataFrame, region_ids: Sequence[str]) -> np.ndarray:
    """Return coordinates in the order of ``region_ids``. A DataFrame with an index of its own is joined on it."""
    if isinstance(coords, pd.DataFrame):
        coords = coords[["x", "y", "z"]] if {"x", "y", "z"} <= set(coords.columns) else coords
        coords = join_region_table(coords, region_ids, "coords", complete=True)
    positions = np.asarray(coords, float)
    if positions.shape != (len(region_ids), 3) or not np.isfinite(positions).all():
        raise ParameterError(
            f"coords must be finite, with shape ({len(region_ids)}, 3); got shape {positions.shape}.",
            parameter="coords",
        )
    return positions


def make_generator(random_state: RandomState) -> np.random.Generator:
    """Convert scikit-learn's ``random_state`` to a generator."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
