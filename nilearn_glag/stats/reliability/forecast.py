"""Forecasts of reliability for other scan lengths and session counts, from variance components.

A measure's variance across subjects is divided into three fractions: ``subject`` repeats in another session,
``session`` repeats only between the halves of one session, and ``sampling`` does not repeat. Longer sessions reduce
only the last; more sessions reduce the last two.

``components`` is a table with the rows of `build_component_rows`: one for each measure, statistic and jackknife
sample, of which sample 0 has all subjects.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from nilearn_glag.exceptions import ParameterError
from nilearn_glag.stats.confidence_intervals import compute_jackknife_interval
from nilearn_glag.stats.reliability_metrics import compute_scan_gram

# Sampling variance falls as this power of a session's length. It is below 1 because connectivity drifts, and because
# shrinkage weakens as scans lengthen. Fitted to HCP, STAGES, NYU and NKI; see pipelines/benchmark_forecast.py.
LENGTH_EXPONENTS = {"partial": 0.65, "pearson": 0.75, "tangent": 0.8}
EXTRAPOLATION_MARGIN = 0.4  # The model's 95% margin of error, as a fraction of the change that it forecasts.
CURVE_LENGTH_RATIOS = (*2 ** np.arange(-1, 3.5, 0.5), np.inf)  # Relative to the sessions that were measured.
CURVE_SESSION_COUNTS = (1, 2, 4)
# The median ICC of the lasso depends on which edges it selects, and rank statistics follow no formula.
FORECAST_STATISTICS = {"partial": ("i2c2",), "pearson": ("i2c2", "median_icc"), "tangent": ("i2c2", "median_icc")}


def estimate_sampling_fractions(first_halves: np.ndarray, second_halves: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return the fraction of a whole session's variance that is sampling error, shape (samples,).

    The halves hold the edges of each half of each session, shape (subjects, sessions, edges), with NaN where
    missing. ``samples`` flags the subjects of each jackknife sample, shape (samples, subjects). The result is one
    less the split-half reliability, with the Spearman-Brown correction.
    """
    difference_squares = _sum_centered_squares(first_halves - second_halves, samples)
    total_squares = _sum_centered_squares(first_halves + second_halves, samples)
    return np.divide(difference_squares, total_squares, out=np.full(len(samples), np.nan), where=total_squares > 0)


def rescale_sampling_fractions(fractions: np.ndarray, measure: str, length_ratio: float) -> np.ndarray:
    """Return the sampling fractions of sessions that are ``length_ratio`` times as long."""
    sampling = fractions.clip(max=1) * length_ratio ** -LENGTH_EXPONENTS[measure]
    return np.asarray(sampling / (1 - fractions.clip(max=1) + sampling))


def build_component_rows(
    reliabilities: np.ndarray, sampling_fractions: np.ndarray, volume_count: float
) -> list[dict[str, float]]:
    """Return the variance fractions of sessions of ``volume_count`` volumes; both arrays have shape (samples,).

    The caller adds the columns ``measure``, ``statistic``, ``edges`` and ``subjects``.
    """
    sampling = np.minimum(sampling_fractions, 1 - np.maximum(reliabilities, 0))
    return [
        {
            "sample": index,
            "volumes": volume_count,
            "subject_variance": subject,
            "session_variance": 1 - subject - error,
            "sampling_variance": error,
        }
        for index, (subject, error) in enumerate(zip(reliabilities, sampling, strict=True))
    ]


def forecast_reliability(components: pd.DataFrame, n_volumes: float, n_sessions: int = 1) -> pd.DataFrame:
    """Return the reliability of the mean of ``n_sessions`` connectomes of ``n_volumes`` volumes each.

    ``n_volumes=np.inf`` gives the ceiling. The columns are those of `Reliability.table`. The 95% interval combines
    the jackknife over subjects with the error of the extrapolation.
    """
    if not n_volumes > 0:
        raise ParameterError(f"n_volumes must be positive; got {n_volumes=}.", parameter="n_volumes")
    if not (n_sessions >= 1 and float(n_sessions).is_integer()):
        raise ParameterError(f"n_sessions must be a positive integer; got {n_sessions=}.", parameter="n_sessions")
    return pd.DataFrame(
        [key | _forecast_design(samples, n_volumes, n_sessions) for key, samples in _iterate_statistics(components)]
    )


def build_forecast_curve(components: pd.DataFrame) -> pd.DataFrame:
    """Return the forecasts for a grid of ``sessions`` and ``volumes``, which ends with the ceiling."""
    lengths = (components["volumes"].iloc[0] * np.array(CURVE_LENGTH_RATIOS)).tolist()
    return pd.DataFrame(
        [
            {**key, "sessions": count, "volumes": length} | _forecast_design(samples, length, count)
            for key, samples in _iterate_statistics(components)
            for count in CURVE_SESSION_COUNTS
            for length in lengths
        ]
    )


def compute_required_volumes(
    components: pd.DataFrame, targets: Sequence[float] = (0.6, 0.8), session_counts: Sequence[int] = (1, 2, 3, 4)
) -> pd.DataFrame:
    """Return the ``volumes`` per session at which the forecast reaches each target; infinite if it never does."""
    if not all(0 < target < 1 for target in targets):
        raise ParameterError(f"targets must be in (0, 1); got {targets=}.", parameter="targets")
    rows = []
    for key, samples in _iterate_statistics(components):
        pilot = samples[0]
        for target in targets:
            for session_count in session_counts:
                allowed_sampling = (
                    session_count * pilot["subject_variance"] * (1 / target - 1) - pilot["session_variance"]
                )
                ratio = np.inf if allowed_sampling <= 0 else pilot["sampling_variance"] / allowed_sampling
                length_ratio = ratio ** (1 / LENGTH_EXPONENTS[pilot["measure"]])
                volumes = np.ceil(pilot["volumes"] * length_ratio)
                rows.append({**key, "target": target, "sessions": session_count, "volumes": volumes})
    return pd.DataFrame(rows)


def _iterate_statistics(components: pd.DataFrame) -> Iterator[tuple[dict[str, object], np.recarray]]:
    for (measure, statistic), samples in components.groupby(["measure", "statistic"], sort=False):
        yield {"measure": measure, "statistic": statistic}, samples.sort_values("sample").to_records()


def _forecast_design(samples: np.recarray, volume_count: float, session_count: int) -> dict[str, object]:
    pilot = samples[0]
    sampling_scale = (volume_count / pilot["volumes"]) ** -LENGTH_EXPONENTS[pilot["measure"]]
    values = _compute_reliabilities(samples, sampling_scale, session_count)
    change = values[0] - _compute_reliabilities(samples, 1, session_count)[0]
    distances = np.subtract(compute_jackknife_interval(values[0], values[1:]), values[0])
    low, high = (values[0] + np.hypot(distances, EXTRAPOLATION_MARGIN * change) * [-1, 1]).clip(min(values[0], -1), 1)
    return {"value": values[0], "low": low, "high": high, "edges": pilot["edges"], "subjects": pilot["subjects"]}


def _compute_reliabilities(samples: np.recarray, sampling_scale: float, session_count: int) -> np.ndarray:
    subject, session, sampling = samples["subject_variance"], samples["session_variance"], samples["sampling_variance"]
    total = subject + (session + sampling_scale * sampling) / session_count
    # A negative estimate of the subject variance is noise, which no design improves.
    return np.asarray(np.divide(subject, total, out=subject.copy(), where=subject > 0))


def _sum_centered_squares(measurements: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return each sample's sum of squares about the mean of each session, shape (samples,)."""
    gram = compute_scan_gram(measurements)
    sums = np.zeros(len(samples))
    for session in np.unique(gram.sessions):
        members = (samples[:, gram.subjects] & (gram.sessions == session)).astype(float)
        mean_squares = np.vecdot(members @ gram.products, members) / members.sum(axis=1).clip(1)
        sums += members @ gram.products.diagonal() - mean_squares
    return sums
