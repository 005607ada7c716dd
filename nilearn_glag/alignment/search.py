"""The search for the most probable permutation: annealing from several starts, then recombination of the best.

A plan is a soft assignment of shape (regions, regions). A schedule is relative to the posterior's inverse temperature.
"""

from typing import NamedTuple

import numpy as np

from nilearn_glag._utils.assignment import anneal_assignment, build_permutation_matrix, run_sinkhorn, solve_assignment
from nilearn_glag.alignment.posterior import Posterior

# All of these were tuned.
BETA_START, BETA_MAX_RESTART, BETA_END = 0.35, 0.75, 1.5  # Around the phase transition of the plan.
START_STEPS, OFFSPRING_STEPS, REFINEMENT_STEPS = 36, 24, 5  # Of annealing; twice as many gain little.
INITIAL_SINKHORN_SWEEPS = 10  # For a plan without a warm start.
REFINEMENT_STEP_SIZE = 0.6  # Damping; a full step would oscillate.
SIGNATURE_WEIGHT_RANGE = 1.0, 2.5  # Of the signatures in a start.
NETWORK_DISCOUNT_RANGE = 0.5, 1.0  # The fraction of the network-level signature that a start removes.
REGIONS_PER_NETWORK = 24  # A start discounts up to MIN_NETWORKS networks, plus one per this many regions.
MIN_NETWORKS = 4
RESET_FRACTION_RANGE = 0.1, 0.6  # The fraction of regions that an offspring reassigns.
EXCLUDED_PAIR_PENALTY = 30  # Nats that a competitor loses for each pair of an excluded permutation.
ELITE_SIZE, MAX_PARENTS = 6, 3  # The optima eligible as parents, and the parents of one offspring.
DUPLICATE_OVERLAP = 0.85  # Permutations with more overlap are duplicates.
MIN_CONFIRMING_OVERLAP = 0.7  # An independent start with this overlap confirms the best optimum.
MIN_IMPROVEMENT = 2  # Nats.
LARGE_IMPROVEMENT_PER_REGION = 0.08  # Nats: the gain of correcting a whole network.
MAX_FIXED_POINT_FRACTION = 0.9  # Caps the order prior during refinement, so that relabeling can begin.


class RunBudget(NamedTuple):
    """A number of annealing runs. It falls with the square of the regions, since the cost of a run rises faster."""

    at_200_regions: float
    min_runs: int
    max_runs: int


SEARCH_BUDGET = RunBudget(130, 12, 160)
STAGNATION_BUDGET = RunBudget(8, 5, 60)  # Runs without a gain, after which a confirmed optimum is accepted.
REFINEMENT_BUDGET = RunBudget(1, 0, 30)
RUNS_PER_START = 4  # After the first few, one run in so many is a new start, and the others are offspring.
MAX_BUDGET_FACTOR = 3  # The maximum run count, as a multiple of the budget.


class Candidate(NamedTuple):
    """A local optimum."""

    score: float
    permutation: np.ndarray

    def compute_overlap(self, other: Candidate) -> float:
        """Return the fraction of regions on which the two permutations agree."""
        return float(np.mean(self.permutation == other.permutation))


def search_from_identity(posterior: Posterior) -> Candidate:
    """Correct the given order as far as the evidence requires.

    The first steps use a higher inverse temperature than the posterior, so that long cycles of errors are proposed.
    """
    given = np.arange(posterior.size)
    corrected = _refine_plan(
        posterior, build_permutation_matrix(given), np.geomspace(2 * BETA_END, BETA_END, REFINEMENT_STEPS + 1)
    )
    return max(Candidate(posterior.score(given), given), corrected, key=lambda candidate: candidate.score)


def refine_candidate(posterior: Posterior, corrected: Candidate, rng: np.random.Generator) -> Candidate:
    """Improve a corrected order. With few regions, one pass cannot reassign all the mislabeled ones."""
    if np.array_equal(corrected.permutation, np.arange(posterior.size)):
        return corrected
    for _ in range(_compute_run_count(REFINEMENT_BUDGET, posterior.size)):
        corrected = max(
            corrected, _recombine_candidates(posterior, [corrected], rng), key=lambda candidate: candidate.score
        )
    return corrected


def search_from_signatures(posterior: Posterior, rng: np.random.Generator) -> Candidate:
    """Anneal from the signatures, with their network-level components removed.

    Whole networks change between sessions, so the raw signatures would bias every run in the same way.
    """
    n_networks = int(rng.integers(MIN_NETWORKS + posterior.size // REGIONS_PER_NETWORK))
    evidence = posterior.compute_local_evidence(n_networks, rng.uniform(*NETWORK_DISCOUNT_RANGE))
    unary_scores = rng.uniform(*SIGNATURE_WEIGHT_RANGE) * evidence + posterior.log_prior
    return _refine_plan(posterior, _anneal_from_unary_scores(posterior, unary_scores))


def find_competitor(posterior: Posterior, excluded: list[Candidate], rng: np.random.Generator) -> Candidate:
    """Return a local optimum that shares almost no pair with the ``excluded`` candidates."""
    unary_scores = posterior.unary_scores + rng.standard_normal(posterior.unary_scores.shape, np.float32)
    for candidate in excluded:
        unary_scores -= EXCLUDED_PAIR_PENALTY * build_permutation_matrix(candidate.permutation)
    return _round_to_candidate(posterior, _anneal_from_unary_scores(posterior, unary_scores))


def run_evolutionary_search(
    posterior: Posterior, initial: list[Candidate], swap: np.ndarray, rng: np.random.Generator
) -> list[Candidate]:
    """Return local optima, best first. The best one composed with ``swap`` is always tried.

    The search stops early if independent starts agree on the best, and exceeds its budget while the gains are large.
    """
    budget = _compute_run_count(SEARCH_BUDGET, posterior.size)
    max_stagnant_runs = max(_compute_run_count(STAGNATION_BUDGET, posterior.size), budget // 5)
    population, last_gain, last_large_gain = _deduplicate_candidates(initial), 0, 0
    starts: list[Candidate] = []
    for run in range(min(MAX_BUDGET_FACTOR * budget, SEARCH_BUDGET.max_runs)):
        if run % RUNS_PER_START == 0 or len(starts) <= max_stagnant_runs // 2 + 1:
            candidate = search_from_signatures(posterior, rng)
            starts.append(candidate)
        else:
            candidate = _recombine_candidates(posterior, population[:ELITE_SIZE], rng)
        gain = candidate.score - population[0].score if population else np.inf
        last_gain = run if gain > MIN_IMPROVEMENT else last_gain
        last_large_gain = run if gain > LARGE_IMPROVEMENT_PER_REGION * posterior.size else last_large_gain
        population = _deduplicate_candidates([*population, candidate])

        confirmed = sum(population[0].compute_overlap(start) > MIN_CONFIRMING_OVERLAP for start in starts) >= 2
        if (confirmed and run - last_gain >= max_stagnant_runs) or (
            run >= budget and run - last_large_gain >= budget // 2
        ):
            break
    swapped = _refine_plan(posterior, build_permutation_matrix(population[0].permutation[swap]))
    return _deduplicate_candidates([*population, swapped])


def _compute_run_count(budget: RunBudget, size: int) -> int:
    return int(np.clip(budget.at_200_regions * (200 / size) ** 2, budget.min_runs, budget.max_runs))


def _deduplicate_candidates(candidates: list[Candidate]) -> list[Candidate]:
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        if all(candidate.compute_overlap(better) < DUPLICATE_OVERLAP for better in kept):
            kept.append(candidate)
    return kept


def _recombine_candidates(posterior: Posterior, elite: list[Candidate], rng: np.random.Generator) -> Candidate:
    """Average elite permutations, reset one network, and anneal again, because errors affect whole networks."""
    n_parents = min(len(elite), int(rng.integers(MAX_PARENTS)) + 1)
    parents = rng.choice(len(elite), n_parents, replace=False)
    plan = np.mean([build_permutation_matrix(elite[parent].permutation) for parent in parents], axis=0)
    network = _sample_network(posterior, rng)
    plan[network] = plan[network].mean(axis=0)
    schedule = np.geomspace(rng.uniform(BETA_START, BETA_MAX_RESTART), BETA_END, OFFSPRING_STEPS)
    return _refine_plan(posterior, _anneal_with_unary_scores(posterior, posterior.unary_scores, plan, schedule))


def _sample_network(posterior: Posterior, rng: np.random.Generator) -> np.ndarray:
    """Return the regions whose edges are most like those of a random one."""
    edges = posterior.first.edges
    similarity = edges @ edges[rng.integers(posterior.size)]
    return np.argsort(-similarity)[: 1 + int(posterior.size * rng.uniform(*RESET_FRACTION_RANGE))]


def _anneal_from_unary_scores(posterior: Posterior, unary_scores: np.ndarray) -> np.ndarray:
    plan = run_sinkhorn(unary_scores, INITIAL_SINKHORN_SWEEPS)
    return _anneal_with_unary_scores(posterior, unary_scores, plan, np.geomspace(BETA_START, BETA_END, START_STEPS))


def _anneal_with_unary_scores(
    posterior: Posterior, unary_scores: np.ndarray, plan: np.ndarray, schedule: np.ndarray
) -> np.ndarray:
    def compute_scores(plan: np.ndarray, inverse_temperature: float) -> np.ndarray:
        gains = posterior.compute_edge_gradient(plan)
        gains *= inverse_temperature
        gains += unary_scores
        return gains

    return anneal_assignment(compute_scores, plan, schedule)


def _refine_plan(posterior: Posterior, plan: np.ndarray, schedule: np.ndarray | None = None) -> Candidate:
    """Anneal on the full posterior, with the order prior evaluated at the plan's expected number of fixed points."""
    diagonal = np.diag_indices(posterior.size)
    fixed_point_gains = np.diff(posterior.order_scores)

    def compute_scores(plan: np.ndarray, inverse_temperature: float) -> np.ndarray:
        gains = inverse_temperature * posterior.compute_edge_gradient(plan) + posterior.unary_scores
        gains[diagonal] += fixed_point_gains[int(min(plan[diagonal].sum(), MAX_FIXED_POINT_FRACTION * posterior.size))]
        return gains

    schedule = np.full(REFINEMENT_STEPS, BETA_END) if schedule is None else schedule
    return _round_to_candidate(posterior, anneal_assignment(compute_scores, plan, schedule, step=REFINEMENT_STEP_SIZE))


def _round_to_candidate(posterior: Posterior, plan: np.ndarray) -> Candidate:
    permutation = solve_assignment(plan)
    return Candidate(posterior.score(permutation), permutation)
