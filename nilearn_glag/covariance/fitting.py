"""Estimation of the connectomes of aligned scans."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from nilearn_glag._utils.linalg import invert_spd, scale_rows_and_columns
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.results import Convergence
from nilearn_glag.core.scan import Scan
from nilearn_glag.covariance.functions import format_convergence_warning, solve_problem
from nilearn_glag.covariance.inputs import SolverInput, compute_signal_scales, prepare_solver_input
from nilearn_glag.covariance.methods import format_lasso_methods, format_lower_bound_warning
from nilearn_glag.covariance.missing_regions import expand_matrix
from nilearn_glag.covariance.model_selection import PenaltySelection, pool_problem, select_penalty_by_density
from nilearn_glag.covariance.penalties import select_penalty
from nilearn_glag.covariance.settings import LassoSettings
from nilearn_glag.covariance.solver import Solution


@dataclass(frozen=True)
class ConnectomeFit:
    """The fitted connectomes. An excluded region is NaN, and a scan that is not pooled was fitted separately."""

    precisions: np.ndarray  # (scans, regions, regions), of the standardised signals.
    covariances: np.ndarray  # (scans, regions, regions)
    shared_precision: np.ndarray  # (regions, regions)
    precision_in_units: np.ndarray  # The shared precision in the signals' own units.
    covariance_in_units: np.ndarray  # Its inverse.
    alpha: float
    shared_alpha: float
    selection: dict[str, np.ndarray]  # The penalties tried, and their scores.
    convergence: Convergence
    findings: list[Finding]
    methods: str
    settings: LassoSettings


@dataclass(frozen=True)
class _JointFit:
    signals: SolverInput
    selection: PenaltySelection
    solution: Solution


def fit_connectomes(
    scans: Sequence[Scan], pooled: np.ndarray, settings: LassoSettings, start: np.ndarray | None = None
) -> ConnectomeFit:
    """Fit the ``pooled`` scans jointly and the others separately; ``start`` has a previous fit's precisions."""
    n_regions = scans[0].n_regions
    shape = (len(scans), n_regions, n_regions)
    precisions, covariances = np.full(shape, np.nan), np.full(shape, np.nan)
    fits = []
    for group in [np.flatnonzero(pooled), *np.flatnonzero(~pooled)[:, None]]:
        warm_start = start[group] if start is not None and start.shape == shape else None
        fit = _fit_jointly([scans[k] for k in group.tolist()], settings, warm_start)
        block = np.ix_(group, fit.signals.regions, fit.signals.regions)
        precisions[block], covariances[block] = fit.solution.precisions, fit.signals.problem.covariances
        fits.append(fit)

    joint, regions = fits[0], fits[0].signals.regions
    shared = _fit_shared(joint, settings)
    units = compute_signal_scales([scans[k] for k in np.flatnonzero(pooled).tolist()], joint.signals, settings)
    with np.errstate(all="ignore"):  # The square of an extreme unit overflows.
        in_units = scale_rows_and_columns(shared.precisions[0], 1 / units)
        covariance = scale_rows_and_columns(invert_spd(shared.precisions[0]), units)
    solutions = [*(fit.solution for fit in fits), shared]
    convergence = Convergence(
        converged=all(solution.converged for solution in solutions),
        duality_gap=max(solution.duality_gap for solution in solutions),
        tol=settings.tol,
        n_iter=max(solution.n_iter for solution in solutions),
        changes=list(joint.solution.changes),
    )
    findings = _check_solutions(joint.selection, solutions, settings)
    if not settings.standardize and (unit := float(units[0])) != 1:
        text = f"To avoid overflow or underflow, alpha and the precisions refer to the signals divided by {unit:g}."
        findings.append(Finding(text, code="solver.rescaled", values={"unit": unit}))
    return ConnectomeFit(
        precisions,
        covariances,
        expand_matrix(shared.precisions[0], regions, n_regions),
        expand_matrix(in_units, regions, n_regions),
        expand_matrix(covariance, regions, n_regions),
        joint.selection.alpha,
        shared.alpha,
        joint.selection.results,
        convergence,
        findings,
        format_lasso_methods(
            settings, joint.selection, joint.signals.sessions, shared.alpha, convergence["duality_gap"], pooled
        ),
        settings,
    )


def fit_pooled_precision(scans: Sequence[Scan], settings: LassoSettings) -> np.ndarray:
    """Return the precision of `fit_pooled_scans`, and emit its findings as Python warnings."""
    precision, findings = fit_pooled_scans(scans, settings)
    for finding in findings:
        warnings.warn(finding.text, get_warning_category(finding), stacklevel=2)
    return precision


def get_warning_category(finding: Finding) -> type[Warning]:
    """Return the category of the Python warning for a finding of a fit."""
    return ConvergenceWarning if finding.code == "solver.not_converged" else UserWarning


def fit_pooled_scans(scans: Sequence[Scan], settings: LassoSettings) -> tuple[np.ndarray, list[Finding]]:
    """Return the precision of one scan or session, independently of any other, and the solver's findings."""
    signals = prepare_solver_input(scans, settings)
    problem = pool_problem(signals.problem)
    if settings.density is None:
        selection = select_penalty(signals, settings)
    else:
        selection = select_penalty_by_density(problem, settings.density, settings.tol)
    solution = solve_problem(problem, selection.alpha, settings.tol, settings.max_iter, selection.start)
    precision = expand_matrix(solution.precisions[0], signals.regions, scans[0].n_regions)
    return precision, _check_solutions(selection, [solution], settings)


def _check_solutions(
    selection: PenaltySelection, solutions: Sequence[Solution], settings: LassoSettings
) -> list[Finding]:
    findings = []
    if selection.at_lower_bound:
        text, values = format_lower_bound_warning(selection, settings), {"alpha": selection.alpha}
        findings.append(Finding(text, code="solver.penalty_at_bound", severity="warning", values=values))
    if failed := [solution for solution in solutions if not solution.converged]:
        worst = max(failed, key=lambda solution: solution.duality_gap)
        text = format_convergence_warning(worst.n_iter, worst.duality_gap, settings.tol)
        values = {"duality_gap": worst.duality_gap}
        findings.append(Finding(text, code="solver.not_converged", severity="warning", values=values))
    return findings


def _fit_jointly(scans: Sequence[Scan], settings: LassoSettings, warm_start: np.ndarray | None) -> _JointFit:
    signals = prepare_solver_input(scans, settings)
    selection = select_penalty(signals, settings)
    start = selection.start
    if start is None and warm_start is not None:
        warm_start = warm_start[:, signals.regions][:, :, signals.regions]
        start = warm_start if np.isfinite(warm_start).all() else None
    solution = solve_problem(signals.problem, selection.alpha, settings.tol, settings.max_iter, start)
    return _JointFit(signals, selection, solution)


def _fit_shared(joint: _JointFit, settings: LassoSettings) -> Solution:
    problem, solution = joint.signals.problem, joint.solution
    if len(problem.weights) == 1:
        return solution
    # Noise crosses the joint and the pooled threshold at the same alpha, so one penalty serves both.
    pooled = pool_problem(problem)
    selection = PenaltySelection(solution.alpha, {}, np.tensordot(problem.weights, solution.precisions, 1)[None])
    if settings.density is not None:
        selection = select_penalty_by_density(pooled, settings.density, settings.tol)
    return solve_problem(pooled, selection.alpha, settings.tol, settings.max_iter, selection.start)
