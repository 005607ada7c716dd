"""The paper's baselines, which minimize the squared Frobenius distance: QCP, PATH and FAQ."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import quadratic_assignment

from nilearn_glag._utils.assignment import build_permutation_matrix, solve_assignment
from nilearn_glag.matching.birkhoff import project_doubly_stochastic
from nilearn_glag.matching.objective import MatchSolution, compute_assignment_cost, compute_squared_cost

type Operator = Callable[[np.ndarray], np.ndarray]
MAX_FRANK_WOLFE_STEPS = 30  # For each point of the path.
PATH_CONCAVE_WEIGHTS = np.geomspace(
    1e-4, 1, 100
)  # Weights of the concave relaxation. The minimum moves fastest near 0.
VERTEX_THRESHOLD = 1 - 1e-6  # A plan with so much of each row in one pair is a permutation.
SLOPE_TOLERANCE = 1e-9  # Relative to the curvature.
MIN_LIPSCHITZ = 1e-6  # For graphs without edges.
FAQ_ITERATIONS = 30  # scipy's default.


def match_by_qcp(
    a: np.ndarray, b: np.ndarray, costs: np.ndarray, tol: float = 1e-4, max_iter: int = 5000
) -> MatchSolution:
    """Minimize ‖A P - P B‖² + <costs, P> over doubly stochastic P by accelerated projected gradient, then round."""
    size = a.shape[-1]
    hessian = _build_convex_hessian(a, b)
    lipschitz = 2 * sum((np.linalg.norm(x, 2) + np.linalg.norm(y, 2)) ** 2 for x, y in zip(a, b, strict=True))
    plan = extrapolated = np.full((size, size), 1 / size)
    shifts = np.zeros((2, size))
    for n_iter in range(1, max_iter + 1):
        previous, plan = (
            plan,
            project_doubly_stochastic(
                extrapolated - (hessian(extrapolated) + costs) / max(lipschitz, MIN_LIPSCHITZ), shifts
            ),
        )
        converged = bool(np.linalg.norm(plan - previous) <= tol * np.linalg.norm(plan))
        if converged:
            break
        extrapolated = plan + (n_iter - 1) / (n_iter + 2) * (plan - previous)
    return _round_to_match(a, b, costs, plan, n_iter, converged)


def match_by_path(
    a: np.ndarray, b: np.ndarray, costs: np.ndarray, tol: float = 1e-4, max_iter: int = 5000
) -> MatchSolution:
    """Follow the minimum from the convex relaxation to the concave one (Zaslavskiy et al., 2009).

    The concave relaxation is defined on Laplacians, so it sees directed graphs as undirected.
    """
    start = match_by_qcp(a, b, costs, tol, max_iter)
    undirected = [(graph + graph.transpose(0, 2, 1)) / 2 for graph in (a, b)]
    degrees = [graph.sum(axis=2) for graph in undirected]
    laplacian_a, laplacian_b = (
        d[:, :, None] * np.eye(a.shape[-1]) - g for d, g in zip(degrees, undirected, strict=True)
    )
    degree_gaps = ((degrees[0][:, :, None] - degrees[1][:, None, :]) ** 2).sum(axis=0)
    convex = _build_convex_hessian(a, b)

    plan, n_iter = start.plan, start.n_iter
    for concave_weight in PATH_CONCAVE_WEIGHTS:

        def apply_hessian(x: np.ndarray, concave_weight: float = concave_weight) -> np.ndarray:
            return (1 - concave_weight) * convex(x) - 4 * concave_weight * (laplacian_a @ x @ laplacian_b).sum(axis=0)

        plan, steps = _run_frank_wolfe(apply_hessian, costs - concave_weight * degree_gaps, plan)
        n_iter += steps
        at_vertex = bool(plan.max(axis=1).min() > VERTEX_THRESHOLD)
        if at_vertex:
            break
    return _round_to_match(a, b, costs, plan, n_iter, at_vertex)


def match_by_faq(a: np.ndarray, b: np.ndarray, seeds: np.ndarray, rng: np.random.Generator | None) -> MatchSolution:
    """Run scipy's FAQ on one layer, from the barycenter or, given ``rng``, from a random start."""
    options = {
        "maximize": True,
        "partial_match": seeds,
        "maxiter": FAQ_ITERATIONS,
        "rng": rng or np.random.default_rng(0),
        "P0": "randomized" if rng else "barycenter",
    }
    result = quadratic_assignment(a[0], b[0], options=options)
    permutation, converged = result.col_ind, result.nit < FAQ_ITERATIONS
    return MatchSolution(
        permutation,
        build_permutation_matrix(permutation),
        compute_squared_cost(a, b, permutation),
        result.nit,
        converged,
    )


def _build_convex_hessian(a: np.ndarray, b: np.ndarray) -> Operator:
    def apply_hessian(plan: np.ndarray) -> np.ndarray:
        residual = a @ plan - plan @ b
        return 2 * (a.transpose(0, 2, 1) @ residual - residual @ b.transpose(0, 2, 1)).sum(axis=0)

    return apply_hessian


def _run_frank_wolfe(hessian: Operator, linear: np.ndarray, plan: np.ndarray) -> tuple[np.ndarray, int]:
    gradient = hessian(plan) + linear
    for step in range(MAX_FRANK_WOLFE_STEPS):
        direction = build_permutation_matrix(solve_assignment(-gradient)) - plan
        change = hessian(direction)
        slope, curvature = np.vdot(gradient, direction), np.vdot(change, direction)
        if slope > -SLOPE_TOLERANCE * abs(curvature):
            return plan, step
        length = 1 if curvature <= 0 else min(1, -slope / curvature)
        plan, gradient = plan + length * direction, gradient + length * change
    return plan, MAX_FRANK_WOLFE_STEPS


def _round_to_match(
    a: np.ndarray, b: np.ndarray, costs: np.ndarray, plan: np.ndarray, n_iter: int, converged: bool
) -> MatchSolution:
    permutation = solve_assignment(plan)
    return MatchSolution(
        permutation,
        plan,
        compute_squared_cost(a, b, permutation) + compute_assignment_cost(costs, permutation),
        n_iter,
        converged,
    )
