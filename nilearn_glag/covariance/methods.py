"""The methods sentences and warnings of the graphical lasso."""

from collections.abc import Hashable

import numpy as np

from nilearn_glag import __version__
from nilearn_glag.core.findings import format_scan_numbers
from nilearn_glag.covariance.model_selection import PenaltySelection
from nilearn_glag.covariance.settings import LassoSettings

TYPICAL_PENALTY = "an empirical default for the number of regions and effective volumes"


def format_lower_bound_warning(selection: PenaltySelection, settings: LassoSettings) -> str:
    """Return the warning for a penalty search that ended at its lower bound."""
    return (
        "The penalty search found no optimum: the score was still improving at the lower bound. The penalty (alpha = "
        f"{selection.alpha:.3g}) was set to {_describe_fallback_penalty(settings)}. This happens when regions are "
        "nearly collinear or scans are duplicated. Check the time series, or set alpha."
    )


def format_lasso_methods(
    settings: LassoSettings,
    selection: PenaltySelection,
    sessions: list[Hashable],
    shared_alpha: float,
    duality_gap: float,
    pooled: np.ndarray,
) -> str:
    """Return the methods sentences for a fit of the ``pooled`` scans, which belong to ``sessions``."""
    sentences = ["Regional time series were z-scored."] if settings.standardize else []
    estimation = (
        "Sparse precision matrices were estimated jointly with the collaborative graphical lasso (Varoquaux et al., "
        "2010; Fiori et al., 2013)"
        if pooled.sum() > 1
        else "The sparse precision matrix of each scan was estimated with the graphical lasso (Friedman et al., 2008)"
    )
    sentences.append(
        f"{estimation}, as implemented in nilearn_glag {__version__}, with the diagonal "
        f"{'penalized' if settings.penalize_diagonal else 'unpenalized'} (final duality gap {duality_gap:.2g}). The "
        f"penalty (alpha = {selection.alpha:.3g}) was {_describe_penalty_selection(settings, selection, sessions)}."
    )
    if pooled.sum() == 1 < len(pooled):
        sentences.append(f"The shared connectome is that of {format_scan_numbers(np.flatnonzero(pooled))} alone.")
    elif len(pooled) > 1:
        sentences.append(
            f"The shared connectome was estimated by applying the graphical lasso (alpha = {shared_alpha:.3g}) to the "
            f"pooled covariance of {format_scan_numbers(np.flatnonzero(pooled))}."
        )
    return " ".join([*sentences, "Functional connectivity was quantified as partial correlation."])


def _describe_fallback_penalty(settings: LassoSettings) -> str:
    return TYPICAL_PENALTY if settings.has_typical_penalty else "the smallest value evaluated"


def _describe_penalty_selection(settings: LassoSettings, selection: PenaltySelection, sessions: list[Hashable]) -> str:
    if selection.at_lower_bound:
        return f"set to {_describe_fallback_penalty(settings)}, because the search found no optimum"
    if settings.density is not None:
        return f"selected to yield an edge density of {100 * settings.density:g}%"
    if settings.alpha == "ebic":
        return (
            f"selected by the extended Bayesian information criterion (γ = {settings.ebic_gamma:g}; Foygel and Drton, "
            "2010), using the effective number of volumes as the sample size"
        )
    if settings.alpha != "cv":
        return "fixed in advance"
    if not settings.next_session:
        return (
            f"selected by {settings.n_folds}-fold cross-validation of the log-likelihood, on contiguous blocks of "
            "volumes separated by gaps to limit temporal dependence"
        )
    held_out = "whole sessions" if len(set(sessions)) > 1 else "whole runs" if sessions[1:] else "halves of the scan"
    shrinkage = "" if settings.candidates is not None else f", and shrunk toward {TYPICAL_PENALTY}"
    return f"selected to predict a new session, by cross-validation of the log-likelihood on {held_out}{shrinkage}"
