"""The solver's input: scans restricted to their common regions, and standardised or rescaled."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from nilearn_glag._utils.time_series import compute_column_stds
from nilearn_glag.core.scan import Scan
from nilearn_glag.covariance.model_selection import build_problem
from nilearn_glag.covariance.pooling import find_common_regions, get_session_labels
from nilearn_glag.covariance.settings import LassoSettings
from nilearn_glag.covariance.solver import LassoProblem
from nilearn_glag.exceptions import UnusableScanError

UNIT_DECADES = 100  # Unstandardised signals are fitted in a unit of 1e±100, 1e±200, ... if that is nearer than 1.
MAX_STD_RATIO = 1e8  # Beyond this ratio of standard deviations, the smaller is lost in rounding error.


@dataclass(frozen=True)
class SolverInput:
    """Scans as they are fitted: on the ``regions`` that all of them have, with zeros in censored volumes."""

    regions: np.ndarray
    timelines: list[np.ndarray]
    sessions: list[Hashable]
    problem: LassoProblem


def prepare_solver_input(scans: Sequence[Scan], settings: LassoSettings) -> SolverInput:
    """Prepare one subject's scans, and reject scales too different for one penalty."""
    regions = find_common_regions(scans)
    timelines = [scan.on_timeline[:, regions] for scan in scans]
    if not settings.standardize:
        stds = np.array([compute_column_stds(timeline) for timeline in timelines])
        if stds.max() / MAX_STD_RATIO > stds.min() or len(set(map(_choose_scale, timelines))) > 1:
            raise UnusableScanError(
                f"The signals' standard deviations range from {stds.min():.1g} to {stds.max():.1g}, which is too "
                "wide for one penalty. Use standardize=True, or convert the signals to one unit.",
                code="incompatible_scales",
            )
    timelines = [scale_signals(timeline, settings) for timeline in timelines]
    return SolverInput(
        regions, timelines, get_session_labels(scans), build_problem(timelines, settings.penalize_diagonal)
    )


def scale_signals(signals: np.ndarray, settings: LassoSettings) -> np.ndarray:
    """Z-score centred signals if the settings ask for it, and otherwise bring extreme units within range."""
    return signals / (compute_column_stds(signals) if settings.standardize else _choose_scale(signals))


def compute_signal_scales(scans: Sequence[Scan], signals: SolverInput, settings: LassoSettings) -> np.ndarray:
    """Return the factor that converts each region's fitted signal back to its own units."""
    raw = [scan.signals[:, signals.regions] for scan in scans]
    if not settings.standardize:
        return np.full(len(signals.regions), _choose_scale(raw[0]))
    stds = np.array([compute_column_stds(values) for values in raw])
    largest = stds.max(axis=0)
    return largest * np.sqrt(signals.problem.weights @ (stds / largest) ** 2)


def _choose_scale(signals: np.ndarray) -> float:
    return float(10.0 ** (UNIT_DECADES * np.round(np.log10(np.abs(signals).max()) / UNIT_DECADES)))
