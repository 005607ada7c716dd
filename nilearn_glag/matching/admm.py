"""Algorithm 1 of Fiori et al. (2013): linearized ADMM on the convex relaxation, then rounding."""

import numpy as np

from nilearn_glag._utils.assignment import solve_assignment
from nilearn_glag.matching.birkhoff import project_doubly_stochastic
from nilearn_glag.matching.edge_list import convert_to_layers
from nilearn_glag.matching.objective import MatchSolution, compute_assignment_cost, compute_group_cost

STEP_MARGIN = 0.99  # The step τ must stay below the inverse of the graphs' squared spectral norms.
MIN_SQUARED_NORM = 1e-12  # For graphs without edges.
PROJECTION_TOL = 1e-7


def match_by_admm(
    a: np.ndarray, b: np.ndarray, costs: np.ndarray, tol: float = 1e-3, max_iter: int = 20_000
) -> MatchSolution:
    """Minimize Σ_ij ‖((A P)_ij, (P B)_ij)‖₂ + <costs, P> over doubly stochastic P.

    The graphs have shape (layers, nodes, nodes), and the letters are the paper's. It stops when the constraints
    α = A P and β = P B hold to ``tol``, and the last step of P is within a tenth of that, both relatively.
    """
    size = a.shape[-1]
    a_transposed, b_transposed = a.transpose(0, 2, 1), b.transpose(0, 2, 1)
    weights = np.abs(np.r_[a[a != 0], b[b != 0]])
    # The paper leaves c open. This value follows the size of the entries of A P, and so ignores the weights' unit.
    c = np.sqrt(size) / (weights.mean() if weights.size else 1)
    squared_norms = [sum(np.linalg.norm(layer, 2) ** 2 for layer in graph) for graph in (a, b)]
    tau = STEP_MARGIN / max(*squared_norms, MIN_SQUARED_NORM)

    plan, shifts = np.full((size, size), 1 / size), np.zeros((2, size))
    ap, pb = a @ plan, plan @ b
    u, v = np.zeros_like(ap), np.zeros_like(pb)
    for n_iter in range(1, max_iter + 1):  # noqa: B007
        alpha, beta = ap - u, pb - v
        shrink = 1 - 1 / np.maximum(c * np.sqrt(alpha * alpha + beta * beta), 1)
        alpha *= shrink
        beta *= shrink
        descent = (a_transposed @ (alpha + u - ap) + (beta + v - pb) @ b_transposed).sum(axis=0) - costs / c
        previous, plan = plan, project_doubly_stochastic(plan + tau / 2 * descent, shifts, tol=PROJECTION_TOL)
        ap, pb = a @ plan, plan @ b
        alpha -= ap
        beta -= pb
        u += alpha
        v += beta
        feasible = np.vdot(alpha, alpha) + np.vdot(beta, beta) <= tol**2 * (np.vdot(ap, ap) + np.vdot(pb, pb))
        converged = bool(feasible and np.linalg.norm(plan - previous) <= tol / 10 * np.linalg.norm(plan))
        if converged:
            break
    permutation = solve_assignment(plan)
    objective = compute_group_cost(convert_to_layers(a), convert_to_layers(b), permutation) + compute_assignment_cost(
        costs, permutation
    )
    return MatchSolution(permutation, plan, objective, n_iter, converged)
