"""The default solver of equation 2: anneal on neighborhoods, then on swaps.

Only the annealing holds arrays of shape (nodes, nodes), in single precision, and it frees them after each run.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nilearn_glag._utils.assignment import solve_assignment
from nilearn_glag.matching.color_refinement import find_isomorphism
from nilearn_glag.matching.edge_list import EdgeList, Layers
from nilearn_glag.matching.neighborhoods import anneal_neighborhoods, build_edge_sets
from nilearn_glag.matching.objective import (
    MatchSolution,
    compute_assignment_cost,
    compute_group_cost,
    compute_total_overlap,
    sum_absolute_weights,
)
from nilearn_glag.matching.swap_search import SwapSearch, compute_pair_frequencies


class AnnealingConfig(NamedTuple):
    """One annealing: which fractions of the strongest edges to compare, how to cool, and how much noise to add."""

    edge_fractions: tuple[float, ...]
    inverse_temperature_range: tuple[float, float]
    steps: int
    noise: float


# These constants were tuned on the low seeds of pipelines/graph_problems.py, and are benchmarked on other seeds.
ANNEALING_CONFIGS = (
    AnnealingConfig((1.0,), (0.6, 1.3), 25, 0.02),
    AnnealingConfig((1.0, 0.5, 0.2), (0.4, 1.0), 25, 0.05),
    AnnealingConfig((1.0,), (1.2, 2.0), 60, 0.002),
    AnnealingConfig((1.0, 0.5, 0.2), (0.7, 1.5), 40, 0.1),
    AnnealingConfig((1.0,), (0.8, 1.2), 80, 0.2),
    AnnealingConfig((0.6, 0.3, 0.15), (0.3, 1.5), 60, 0.1),
)
STOP_OVERLAP_FRACTION = 0.85  # The fraction of the greatest possible overlap at which the search stops.
STOP_AGREEMENT_FRACTION = 0.9  # Or the fraction of pairs that two runs have in common.
WEIGHT_EXPONENT = 0.6  # The power of the weights. A few very heavy edges would otherwise decide the search.
SWAP_INVERSE_TEMPERATURE_RANGE = (3, 10)  # Inverse temperatures, for edges of weight 1.
SWEEP_LIMITS = (10, 60)  # The minimum and the maximum.
SWAP_TRIALS = 3e6  # Sets the number of sweeps within those limits; a sweep tries every pair of nodes.
PLAN_WEIGHT, PLAN_FLOOR = 0.1, 0.01  # A pair gains PLAN_WEIGHT × log(its weight in the plan + PLAN_FLOOR).


def normalize_layers(a: Layers, b: Layers) -> tuple[list[EdgeList], list[EdgeList]]:
    """Scale each layer to unit mean weight, and make negative weights a layer of their own."""
    signed = [(layer_a.weights < 0).any() or (layer_b.weights < 0).any() for layer_a, layer_b in zip(a, b, strict=True)]

    def normalize_graph(graph: Layers) -> list[EdgeList]:
        scaled = [_scale_to_unit_mean(layer) for layer in graph]
        negated = [replace(layer, weights=-layer.weights) for layer, used in zip(scaled, signed, strict=True) if used]
        return [layer.select(layer.weights > 0) for layer in scaled + negated]

    return normalize_graph(a), normalize_graph(b)


def match_by_glag(a: Layers, b: Layers, costs: np.ndarray | None, norm: str, rng: np.random.Generator) -> MatchSolution:
    """Search for a low value of equation 2 plus the pairs' costs, on normalized layers."""
    a, b = normalize_layers(a, b)
    match = _search_match(_compress_weights(a), _compress_weights(b), costs, norm, rng)
    objective = compute_group_cost(a, b, match.permutation, norm) + compute_assignment_cost(costs, match.permutation)
    return replace(match, objective=objective)


def _scale_to_unit_mean(layer: EdgeList) -> EdgeList:
    mean = np.abs(layer.weights).mean() if len(layer) else 1
    return replace(layer, weights=(layer.weights / mean).astype(np.float32))


def _compress_weights(graph: Layers) -> list[EdgeList]:
    return [_scale_to_unit_mean(replace(layer, weights=layer.weights**WEIGHT_EXPONENT)) for layer in graph]


def _search_match(a: Layers, b: Layers, costs: np.ndarray | None, norm: str, rng: np.random.Generator) -> MatchSolution:
    """Anneal until one run's overlap is high enough, or two runs agree. The objective omits its constant."""
    swaps = SwapSearch(a, b, costs, norm)
    isomorphism = find_isomorphism(*swaps.views, rng) if costs is None else None
    if isomorphism is not None:
        return MatchSolution(
            isomorphism,
            compute_pair_frequencies(isomorphism[None]),
            -compute_total_overlap(a, b, isomorphism, norm),
            0,
            True,
        )

    overlap_per_weight = 2 - np.sqrt(2) if norm == "l2" else 1  # Of two edges that have the same weight.
    max_overlap = min(sum_absolute_weights(a), sum_absolute_weights(b)) * overlap_per_weight
    matches: list[MatchSolution] = []
    for count, config in enumerate(ANNEALING_CONFIGS, 1):
        visited, converged = _run_annealing(config, swaps, rng)
        permutation = visited[-1]
        objective = compute_assignment_cost(costs, permutation) - compute_total_overlap(a, b, permutation, norm)
        matches.append(MatchSolution(permutation, compute_pair_frequencies(visited), objective, count, converged))
        best, *others = sorted(matches, key=lambda match: match.objective)
        agreed = any(np.mean(other.permutation == best.permutation) > STOP_AGREEMENT_FRACTION for other in others)
        if (
            agreed
            or compute_assignment_cost(costs, best.permutation) - best.objective >= STOP_OVERLAP_FRACTION * max_overlap
        ):
            break
    return replace(best, n_iter=count)


def _run_annealing(config: AnnealingConfig, swaps: SwapSearch, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    """Return the permutation after each sweep, shape (sweeps, nodes), and whether the last is a local minimum."""
    plan = _anneal_plan(config, swaps, rng)
    start = solve_assignment(plan)
    # The plan also reflects the similarity of two nodes' degrees, which breaks ties in the overlap.
    plan += PLAN_FLOOR
    bonus = np.log(plan, out=plan)
    bonus *= PLAN_WEIGHT
    n_sweeps = int(np.clip(SWAP_TRIALS / plan.size, *SWEEP_LIMITS))
    return swaps.run(start, np.geomspace(*SWAP_INVERSE_TEMPERATURE_RANGE, n_sweeps), rng, bonus)


def _anneal_plan(config: AnnealingConfig, swaps: SwapSearch, rng: np.random.Generator) -> np.ndarray:
    # Without noise, structurally equivalent nodes would never separate.
    node_scores = rng.standard_normal((swaps.size, swaps.size), np.float32)
    node_scores *= config.noise
    swaps.add_node_gains(node_scores)
    edge_sets = build_edge_sets(*swaps.views, config.edge_fractions)
    return anneal_neighborhoods(
        edge_sets,
        node_scores,
        np.geomspace(*config.inverse_temperature_range, config.steps),
        1 / len(config.edge_fractions),
    )
