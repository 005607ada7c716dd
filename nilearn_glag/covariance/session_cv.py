"""Cross-validation over sessions, for the penalty that best predicts a subject's next session.

Scans are centred, with shape (volumes, regions), and have a row of zeros for each censored volume. ``sessions`` has a
label for each scan. The constants were fitted to test-retest data, which docs/benchmarks/networks.md lists.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from nilearn_glag._utils.linalg import scale_rows_and_columns
from nilearn_glag._utils.time_series import (
    compute_column_stds,
    compute_correlation,
    compute_covariance,
    drop_censored_volumes,
    estimate_effective_volumes,
    get_sample_mask,
)
from nilearn_glag.covariance.model_selection import (
    FoldSearch,
    PenaltySelection,
    interpolate_best_penalty,
    is_loss_decreasing,
    split_contiguous_folds,
)
from nilearn_glag.covariance.solver import LassoProblem

SESSION_EQUIVALENT_VOLUMES = 400  # The between-session variance equals the sampling variance of this many volumes.
NOISE_EXPONENT = 0.7  # The best penalty grows as this power of the noise,
REGION_COUNT_EXPONENT = 0.35  # as this power of the number of regions,
PENALTY_FACTOR = 0.355  # and is typically their product times this.
PENALTY_STEP_RATIO = 0.7  # The ratio of neighbouring penalties in the search.
MAX_STEPS_DOWN = 6  # From the typical penalty, to about a tenth of it.
MIN_RATIO_TO_TYPICAL = 0.6  # No cohort's best penalty was further below the typical one.
MIN_RATIO_TO_SEARCHED = 0.7  # Weakly structured signals need a larger penalty, which the search detects.


@dataclass(frozen=True)
class PooledSample:
    """The pooled volumes of one or more runs."""

    covariance: np.ndarray
    noise_variance: float  # Of a weak correlation, around the value that it should predict.
    runs: list[np.ndarray]

    def build_problem(self, penalize_diagonal: bool = False) -> LassoProblem:
        """Return the graphical lasso of these volumes."""
        return LassoProblem(self.covariance[None], np.ones(1), penalize_diagonal)

    @property
    def typical_penalty(self) -> float:
        """The penalty that usually predicts best, for fMRI with this much noise."""
        variance = float(np.median(self.covariance.diagonal()))
        return compute_typical_penalty(len(self.covariance), self.noise_variance) * variance


@dataclass(frozen=True)
class Fold:
    """Volumes to fit, and the covariance of others to predict."""

    training: PooledSample
    held_out: np.ndarray


@dataclass(frozen=True)
class SessionFolds:
    """All of a subject's volumes, with the between-session variance in their noise, and their folds."""

    full_sample: PooledSample
    folds: list[Fold]

    @property
    def penalty_scales(self) -> np.ndarray:
        """The ratio of each fold's penalty to that of the full sample, shape (folds,)."""
        variances = np.array([fold.training.noise_variance for fold in self.folds])
        return (variances / self.full_sample.noise_variance) ** NOISE_EXPONENT


@dataclass(frozen=True)
class _RunStatistics:
    scan: np.ndarray
    covariance: np.ndarray
    effective_volumes: float
    session: Hashable


def compute_typical_penalty(n_regions: int, noise_variance: float) -> float:
    """Return the penalty that usually predicts best, for z-scored fMRI whose correlations have this variance."""
    return float(PENALTY_FACTOR * n_regions**REGION_COUNT_EXPONENT * noise_variance**NOISE_EXPONENT)


def compute_pooled_noise_variance(
    weights: np.ndarray, effective_volumes: Sequence[float], sessions: Sequence[Hashable], across_sessions: bool = True
) -> float:
    """Return the `PooledSample.noise_variance` of runs that are pooled with ``weights``.

    Sampling noise averages out over the runs, and session effects over the sessions.
    """
    noise_variance = float((weights**2 / effective_volumes).sum())
    if across_sessions:
        session_weights = (
            weights[[session == label for session in sessions]].sum() for label in dict.fromkeys(sessions)
        )
        noise_variance += sum(weight**2 for weight in session_weights) / SESSION_EQUIVALENT_VOLUMES
    return float(noise_variance)


def build_session_folds(scans: Sequence[np.ndarray], sessions: Sequence[Hashable], max_folds: int = 5) -> SessionFolds:
    """Divide scans so as to hold out whole sessions; failing that, whole runs; failing that, halves of the run."""
    runs = [
        _RunStatistics(scan, compute_covariance(drop_censored_volumes(scan)), estimate_effective_volumes(scan), session)
        for scan, session in zip(scans, sessions, strict=True)
    ]
    full_sample = _pool_runs(runs, across_sessions=True)
    if len(scans) == 1:
        return SessionFolds(full_sample, _build_split_half_folds(scans[0], runs[0].effective_volumes))

    labels = list(dict.fromkeys(sessions))
    across_sessions = len(labels) > 1
    units = np.array([labels.index(session) for session in sessions]) if across_sessions else np.arange(len(scans))
    folds = []
    for fold in np.unique(units % max_folds):
        training = [runs[k] for k in np.flatnonzero(units % max_folds != fold)]
        held_out = [runs[k] for k in np.flatnonzero(units % max_folds == fold)]
        folds.append(Fold(_pool_runs(training, across_sessions), _pool_runs(held_out, across_sessions).covariance))
    return SessionFolds(full_sample, folds)


def select_penalty_by_session_cv(
    split: SessionFolds,
    penalize_diagonal: bool = False,
    candidates: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> PenaltySelection:
    """Choose the penalty of the pooled scans' graphical lasso, among the ``candidates`` if there are any.

    A few folds are a noisy guide, so the answer lies between their best penalty and the typical one.
    """
    search = FoldSearch(
        [fold.training.build_problem(penalize_diagonal) for fold in split.folds],
        [fold.held_out[None] for fold in split.folds],
        np.ones(1),
        split.penalty_scales,
        n_jobs,
    )
    if candidates is not None:
        return search.select_best(candidates)

    typical = split.full_sample.typical_penalty
    alphas = [typical / PENALTY_STEP_RATIO, typical]
    # Both loops end: the first because larger penalties than the one that leaves no edge score alike.
    while (
        search.compute_loss(alphas[0]) < search.compute_loss(alphas[1])
        and alphas[0] < split.full_sample.build_problem().alpha_max
    ):
        alphas.insert(0, alphas[0] / PENALTY_STEP_RATIO)
    lower_bound = typical * PENALTY_STEP_RATIO ** (MAX_STEPS_DOWN - 0.5)
    while search.compute_loss(alphas[-1]) < search.compute_loss(alphas[-2]) and alphas[-1] > lower_bound:
        alphas.append(alphas[-1] * PENALTY_STEP_RATIO)

    losses = np.array([search.compute_loss(alpha) for alpha in alphas])
    if is_loss_decreasing(losses):
        return PenaltySelection(typical, search.get_cv_results(), at_lower_bound=True)
    searched = interpolate_best_penalty(np.array(alphas), losses)
    alpha = max(np.sqrt(searched * typical), MIN_RATIO_TO_SEARCHED * searched, MIN_RATIO_TO_TYPICAL * typical)
    return PenaltySelection(float(alpha), search.get_cv_results())


def _pool_runs(runs: Sequence[_RunStatistics], across_sessions: bool) -> PooledSample:
    """Pool runs, weighted by their numbers of volumes."""
    lengths = np.array([get_sample_mask(run.scan).sum() for run in runs])
    weights = lengths / lengths.sum()
    pooled = np.asarray(sum(weight * run.covariance for run, weight in zip(runs, weights, strict=True)))
    effective_volumes, sessions = [run.effective_volumes for run in runs], [run.session for run in runs]
    return PooledSample(
        pooled,
        compute_pooled_noise_variance(weights, effective_volumes, sessions, across_sessions),
        [run.scan for run in runs],
    )


def _build_split_half_folds(scan: np.ndarray, effective_volumes: float) -> list[Fold]:
    """Let each half of a run predict the other. Both are standardised like the run, as two sessions would be."""
    stds = compute_column_stds(scan)

    def compute_half_covariance(volumes: np.ndarray) -> np.ndarray:
        return scale_rows_and_columns(compute_correlation((scan[volumes] - scan[volumes].mean(axis=0)) / stds), stds)

    # The noise variance ignores the few volumes in the gap between the halves.
    return [
        Fold(
            PooledSample(
                compute_half_covariance(training), 2 / effective_volumes, [scan[training[0] : training[-1] + 1]]
            ),
            compute_half_covariance(held_out),
        )
        for training, held_out in split_contiguous_folds(scan, 2)
    ]
