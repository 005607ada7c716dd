"""Euclidean projection onto the doubly stochastic matrices."""

import numpy as np
from scipy.linalg import lapack

MAX_NEWTON_STEPS = 500
MAX_STEP_HALVINGS = 60  # Of one step, which is then below double precision.
SUFFICIENT_DECREASE = 1e-4  # Armijo's usual fraction of the predicted decrease.
OBJECTIVE_TOLERANCE = 1e-13  # A relative rise of the dual objective that counts as none.
# The Hessian is singular, since only sums of shifts are determined. It is damped in proportion to the error.
DAMPING_PER_ERROR, MIN_DAMPING = 1e-2, 1e-9


def project_doubly_stochastic(matrix: np.ndarray, shifts: np.ndarray, tol: float = 1e-9) -> np.ndarray:
    """Return the nearest doubly stochastic matrix, max(matrix + row shifts + column shifts, 0).

    ``shifts``, shape (2, nodes), is the dual variable. It is found by Newton's method and updated in place, so a
    sequence of similar matrices takes one or two steps each.
    """

    def evaluate_dual(trial: np.ndarray) -> tuple[np.ndarray, float]:
        candidate = np.maximum(matrix + trial[0][:, None] + trial[1], 0)
        return candidate, np.vdot(candidate, candidate) / 2 - trial.sum()

    plan, value = evaluate_dual(shifts)
    for _ in range(MAX_NEWTON_STEPS):
        excess = np.array([plan.sum(axis=1), plan.sum(axis=0)]) - 1
        error = np.abs(excess).max()
        if error < tol:
            break
        step = _compute_newton_step(plan, excess, DAMPING_PER_ERROR * min(error, 1) + MIN_DAMPING)
        for _ in range(MAX_STEP_HALVINGS):
            plan, trial_value = evaluate_dual(shifts + step)
            if trial_value <= value + SUFFICIENT_DECREASE * np.vdot(excess, step) + OBJECTIVE_TOLERANCE * (
                1 + abs(value)
            ):
                break
            step /= 2
        shifts += step
        value = trial_value
    return plan


def _compute_newton_step(plan: np.ndarray, excess: np.ndarray, damping: float) -> np.ndarray:
    """Solve for the columns' shifts by the Schur complement, and then for the rows'; shape (2, nodes)."""
    support = (plan > 0).astype(float)
    row_counts = support.sum(axis=1) + damping
    scaled = support / row_counts[:, None]
    schur = np.diag(support.sum(axis=0) + damping) - support.T @ scaled
    columns = lapack.dposv(schur, excess[0] @ scaled - excess[1])[1]
    return np.array([-excess[0] / row_counts - scaled @ columns, columns])
