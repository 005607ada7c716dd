"""Validating and serializing settings, and building their estimator."""

from collections.abc import Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path

import pandas as pd

from nilearn_glag.connectome.permuted import PermutedGraphicalLasso
from nilearn_glag.connectome.template import CohortTemplate
from nilearn_glag.core.denoising_record import NOT_APPLIED
from nilearn_glag.core.preprocessed_scan import PreprocessedScan
from nilearn_glag.core.settings import Settings
from nilearn_glag.denoising.pipeline import check_denoising
from nilearn_glag.exceptions import ParameterError
from nilearn_glag.io.files import require_file


def resolve_settings(settings: Settings) -> Settings:
    """Return validated settings with absolute paths."""
    check_denoising(settings)
    if not 0 <= settings.min_coverage <= 1:
        raise ParameterError(
            f"min_coverage must be between 0 and 1; got {settings.min_coverage}.", parameter="min_coverage"
        )
    if isinstance(settings.random_state, int) and not 0 <= settings.random_state < 2**32:
        raise ParameterError(
            f"The seed must be between 0 and 2**32 - 1; got {settings.random_state}.", parameter="random_state"
        )
    for name in ("coords", "labels"):
        value = getattr(settings, name)
        if not isinstance(value, str | PathLike | None):
            raise ParameterError(
                f"{name} must be the path of a table; got {type(value).__name__}. Save it as a TSV file.",
                parameter=name,
            )
    for name in ("atlas", "coords", "labels", "template"):
        value = getattr(settings, name)
        is_path = isinstance(value, str | PathLike) and (name != "atlas" or Path(value).expanduser().is_file())
        if is_path:
            settings = replace(settings, **{name: require_file(value).absolute()})  # type: ignore[arg-type]
    build_estimator(settings).check_settings()
    return settings


def build_estimator(settings: Settings, regions: pd.DataFrame | None = None) -> PermutedGraphicalLasso:
    """Return the estimator, with every setting that is one of its parameters."""
    parameters = {
        name: getattr(settings, name) for name in PermutedGraphicalLasso().get_params() if hasattr(settings, name)
    }
    if isinstance(settings.template, PathLike):
        parameters["template"] = CohortTemplate.load(settings.template)
    parameters["coords"] = regions
    return PermutedGraphicalLasso(**parameters)


def serialize_settings(settings: Settings) -> dict[str, object]:
    """Return the settings for the summary, with file names only, so that shared results reveal no directories."""
    return {field.name: _serialize_value(getattr(settings, field.name)) for field in fields(settings)}


def serialize_applied_settings(settings: Settings, scans: Sequence[PreprocessedScan]) -> dict[str, object]:
    """Return `serialize_settings`, with a denoising preset marked if it was applied to none of the ``scans``."""
    is_applied = settings.denoise == "none" or any(item.denoising and item.denoising.preset for item in scans)
    return serialize_settings(settings) | {"denoise": settings.denoise + ("" if is_applied else NOT_APPLIED)}


def _serialize_value(value: object) -> object:
    if isinstance(value, str | PathLike):
        return Path(value).name
    return value if value is None or pd.api.types.is_scalar(value) else type(value).__name__
