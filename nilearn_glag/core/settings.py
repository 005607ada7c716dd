"""The options of the workflows. No scientific library is imported, so that the command line's help is fast.

Each field with help text is also a command-line option.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from nibabel.spatialimages import SpatialImage
    from sklearn.base import BaseEstimator

# Typer cannot resolve the aliases of a `type` statement.
AlignmentMethod = Literal["auto", "blind", "identity", "glag"]
Denoising = Literal["scrubbing", "scrubbing-gsr", "simple", "compcor", "none"]
type AtlasLike = str | PathLike[str] | SpatialImage | Mapping[str, object]
type Masker = BaseEstimator
type TemplateLike = str | PathLike[str] | BaseEstimator
MODEL_SETTINGS = ("alpha", "density", "template")  # A fit uses these, and a comparison does not.


def _define_option[T](default: T, panel: str, text: str, *flags: str, cli_type: object = None) -> T:
    """Return a field with its help text; ``cli_type`` is its type on the command line, where that differs."""
    return field(default=default, metadata={"panel": panel, "help": text, "flags": flags, "cli_type": cli_type})


@dataclass(frozen=True)
class Settings:
    """The options of `fit_scans`, named as in ``nilearn-glag fit --help``.

    Parameters
    ----------
    atlas : str, path, image or Bunch, optional
        An atlas's name or file, or the result of a nilearn atlas fetcher. For volume images the default is CC200.
    masker : nilearn masker, optional
        Extracts the signals instead of ``atlas``.
    coords : path, optional
        A table of the regions' x, y and z in mm, which replaces the atlas's centroids.
    denoise : {"scrubbing", "scrubbing-gsr", "simple", "compcor", "none"}, default="scrubbing"
        The denoising strategy for scans with an fMRIPrep confounds table.
    detrend : bool, default=True
        Whether to remove linear trends.
    high_pass, low_pass : float, optional
        The cutoff frequencies of the temporal filter, in Hz.
    t_r : float, optional
        The repetition time in seconds, for scans without a JSON sidecar.
    min_coverage : float, default=0.5
        Regions in which a smaller fraction of the voxels has a signal are excluded.
    variable : str, optional
        The name of the matrix in .mat and .npz files.
    transpose : bool, optional
        Whether the rows of time series files are regions. By default this is inferred.
    alpha : float or {"cv", "ebic"}, default="cv"
        The penalty, or the method that selects it.
    density : float, optional
        Selects the penalty that gives this edge density.
    alignment : {"auto", "blind", "identity", "glag"}, default="auto"
        How regions are matched across scans; see `PermutedGraphicalLasso`.
    random_state : int, default=0
        The seed of the alignment search.
    labels : path, optional
        A lookup table of the regions' names and networks. By default, the one beside the atlas.
    template : CohortTemplate or path, optional
        The reference for each scan's QC, and the prior for the connectome.
    fd_threshold, dvars_threshold : float, optional
        Volumes above this framewise displacement in mm, or standardized DVARS, are censored. The scrubbing
        strategies default to 0.5 and 3.
    min_seconds : float, optional
        Runs with less data after scrubbing are excluded. By default 240 s, or two thirds of a run under 6 minutes.
    band_stop_min, band_stop_max : float, optional
        The band that is filtered out of the motion parameters, in breaths per minute.

    Examples
    --------
    >>> from nilearn_glag import Settings
    >>> settings = Settings(atlas="schaefer400", high_pass=0.01, t_r=2)
    >>> settings.denoise, settings.high_pass
    ('scrubbing', 0.01)
    """

    atlas: AtlasLike | None = _define_option(
        None,
        "Regions",
        "An atlas file, or a name such as schaefer400. For images the default is CC200, which is downloaded.",
        cli_type=str | None,
    )
    masker: Masker | None = None
    coords: Path | None = _define_option(
        None, "Regions", "A table of the regions' x, y and z in mm, which replaces the atlas's centroids."
    )
    denoise: Denoising = _define_option(
        "scrubbing", "Denoising", "The denoising strategy for scans with an fMRIPrep confounds table."
    )
    detrend: bool = _define_option(True, "Denoising", "Remove linear trends.")
    high_pass: float | None = _define_option(None, "Denoising", "The high-pass cutoff frequency, in Hz.")
    low_pass: float | None = _define_option(None, "Denoising", "The low-pass cutoff frequency, in Hz.")
    t_r: float | None = _define_option(
        None, "Denoising", "The repetition time in seconds, for scans without a JSON sidecar."
    )
    min_coverage: float = _define_option(
        0.5, "Regions", "Exclude regions in which a smaller fraction of the voxels has a signal."
    )
    variable: str | None = _define_option(None, "Regions", "The name of the matrix in .mat and .npz files.")
    transpose: bool | None = _define_option(None, "Regions", "Whether the rows of time series files are regions.")
    alpha: float | str = _define_option(
        "cv", "Model", "The sparsity penalty: a number, cv (cross-validation) or ebic (extended BIC).", cli_type=str
    )
    density: float | None = _define_option(None, "Model", "Select the penalty that gives this edge density.")
    alignment: AlignmentMethod = _define_option(
        "auto",
        "Model",
        "Region matching across scans: auto uses the given labels as a prior, blind ignores them, identity accepts "
        "them, and glag is the algorithm of Fiori et al. (2013).",
    )
    random_state: int = _define_option(0, "Model", "The seed of the alignment search.", "--random-state", "--seed")
    labels: Path | None = _define_option(
        None, "Regions", "A lookup table of the regions' names and networks. The default is the one beside the atlas."
    )
    template: TemplateLike | None = _define_option(
        None, "Model", "A cohort template: the reference for scan QC, and the connectome's prior.", cli_type=Path | None
    )
    fd_threshold: float | None = _define_option(
        None, "Denoising", "Censor volumes above this framewise displacement, in mm. The scrubbing strategies use 0.5."
    )
    dvars_threshold: float | None = _define_option(
        None, "Denoising", "Censor volumes above this standardized DVARS. The scrubbing strategies use 3."
    )
    min_seconds: float | None = _define_option(
        None,
        "Denoising",
        "Exclude runs with less data after scrubbing. The default is 240 s, or two thirds of a run under 6 minutes.",
    )
    band_stop_min: float | None = _define_option(
        None,
        "Denoising",
        "Filter respiration out of the motion parameters: the lower edge of the stop band, in breaths per minute.",
    )
    band_stop_max: float | None = _define_option(
        None, "Denoising", "The upper edge of that band, in breaths per minute."
    )
