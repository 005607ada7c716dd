"""A band-stop filter that removes respiration from the motion parameters (Fair et al., 2020)."""

import numpy as np
import pandas as pd
from scipy import signal

from nilearn_glag.core.settings import Settings
from nilearn_glag.exceptions import FileFormatError, ParameterError, UnusableScanError
from nilearn_glag.io.confounds import MOTION_COLUMNS, compute_framewise_displacement

SECONDS_PER_MINUTE = 60
# In breaths per minute: 0.1 Hz, the lowest cut-off that XCP-D recommends. Slower motion overlaps the BOLD signal.
MIN_STOP_FREQUENCY = 6
LOW_PASS_ORDER = 2  # That of the notch filter. The forward and the backward pass double both.


def check_stop_band(settings: Settings) -> None:
    """Raise a ParameterError unless ``band_stop_min`` and ``band_stop_max`` are both None or form a valid band."""
    band_stop_min, band_stop_max = settings.band_stop_min, settings.band_stop_max
    if band_stop_min is None and band_stop_max is None:
        return
    if band_stop_min is None or band_stop_max is None:
        raise ParameterError(
            f"band_stop_min and band_stop_max must both be set; got {band_stop_min=}, {band_stop_max=}.",
            parameter="band_stop_min",
        )
    if not MIN_STOP_FREQUENCY <= band_stop_min < band_stop_max < np.inf:
        raise ParameterError(
            f"The stop band must satisfy {MIN_STOP_FREQUENCY} <= band_stop_min < band_stop_max, finite and in breaths "
            f"per minute, not Hz; got {band_stop_min=}, {band_stop_max=}.",
            parameter="band_stop_min",
        )


def compute_aliased_band(lower: float, upper: float, sampling_rate: float) -> tuple[float, float]:
    """Return the band in which frequencies from ``lower`` to ``upper`` appear when sampled. All share one unit."""
    nyquist = sampling_rate / 2
    # Aliasing is piecewise linear, so its extrema are at the edges or at the first two multiples of nyquist inside.
    multiples = nyquist * (np.ceil(lower / nyquist) + np.arange(2))
    frequencies = np.append([lower, upper], multiples[multiples < upper])
    aliases = np.abs(frequencies - sampling_rate * np.round(frequencies / sampling_rate))
    return float(aliases.min()), float(aliases.max())


def filter_motion(table: pd.DataFrame, lower: float, upper: float, t_r: float | None) -> tuple[pd.DataFrame, str]:
    """Return ``table`` with filtered motion parameters and their framewise displacement, and a methods sentence.

    ``table`` has a row for each consecutive volume. ``lower`` and ``upper`` are in breaths per minute, and ``t_r``
    is in seconds. The derivative and square columns are not updated; `select_preset_confounds` computes its own.
    """
    if t_r is None:
        raise UnusableScanError(
            "--band-stop-min needs the repetition time. Give --t-r, or a sidecar with RepetitionTime.",
            code="missing_repetition_time",
        )
    motion = table.reindex(columns=list(MOTION_COLUMNS))
    if incomplete := [name for name in MOTION_COLUMNS if motion[name].isna().any()]:
        raise FileFormatError(
            f"--band-stop-min needs a value of {', '.join(incomplete)} for every volume. Give the complete fMRIPrep "
            "confounds table, or omit the option.",
            code="missing_confounds",
        )
    sampling_rate = SECONDS_PER_MINUTE / t_r
    aliased_lower, aliased_upper = compute_aliased_band(lower, upper, sampling_rate)
    band = f"{lower:g} to {upper:g} breaths per minute"
    if upper > sampling_rate / 2:
        band += f" (aliased to {aliased_lower:.1f} to {aliased_upper:.1f} at a repetition time of {t_r:g} s)"
    if aliased_lower < MIN_STOP_FREQUENCY:
        raise ParameterError(
            f"The stop band of {band} extends below {MIN_STOP_FREQUENCY} breaths per minute, where the filter would "
            "remove real head motion. Narrow the band, or omit --band-stop-min and --band-stop-max.",
            code="invalid_filter",
        )
    if np.isclose(aliased_upper, sampling_rate / 2):  # A notch filter has unit gain at the Nyquist frequency.
        filter_name = "Butterworth low-pass"
        numerator, denominator = signal.butter(LOW_PASS_ORDER, aliased_lower, fs=sampling_rate)
    else:
        filter_name = "notch"
        center = (aliased_lower + aliased_upper) / 2
        numerator, denominator = signal.iirnotch(center, center / (aliased_upper - aliased_lower), fs=sampling_rate)

    filtered = table.copy()
    filtered[list(MOTION_COLUMNS)] = signal.filtfilt(
        numerator, denominator, motion.to_numpy(), axis=0, padtype="constant", padlen=len(motion) - 1
    )
    filtered["framewise_displacement"] = compute_framewise_displacement(filtered)
    sentence = (
        f"Respiration at {band} was removed from the motion parameters with a second-order {filter_name} filter, "
        "applied forward and backward (Fair et al., 2020). Framewise displacement and any motion regressors were "
        "computed from the filtered parameters."
    )
    return filtered, sentence
