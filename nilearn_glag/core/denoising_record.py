"""What is known of a scan's denoising, by this package and by earlier pipelines."""

from dataclasses import dataclass, field

NOT_APPLIED = " (not applied)"  # Follows the stored setting "denoise" if no scan had an fMRIPrep confounds table.


@dataclass(frozen=True)
class DenoisingRecord:
    """The confounds and the filter of one scan. The default record says that nothing is known.

    Attributes
    ----------
    software, strategy : str or None
        The earlier pipeline, and its name for its confounds, such as "36P".
    regressors : list of str
        The confounds that are known to have been removed, under the names that each pipeline gives them.
    is_complete : bool
        Whether ``regressors`` lists all of them. Only then does an empty list mean that there were none.
    regressor_count : int
        The number of columns that were regressed out, as far as it is known. One name may stand for several.
    high_pass, low_pass : float or None
        The cutoffs in Hz of the filters that are known.
    discarded_count : int
        The volumes that the earlier pipeline scrubbed without recording their positions.
    mean_fd_mm : float or None
        The mean framewise displacement that the earlier pipeline reports.
    preset : str or None
        This package's denoising preset, if it was applied.
    max_retained_fd_mm, min_scrubbed_fd_mm : float or None
        The limits of the earlier pipeline's scrubbing threshold, if its censored volumes are those above one.
    """

    software: str | None = None
    strategy: str | None = None
    regressors: list[str] = field(default_factory=list)
    is_complete: bool = False
    regressor_count: int = 0
    high_pass: float | None = None
    low_pass: float | None = None
    discarded_count: int = 0
    mean_fd_mm: float | None = None
    preset: str | None = None
    max_retained_fd_mm: float | None = None
    min_scrubbed_fd_mm: float | None = None

    @property
    def is_denoised(self) -> bool:
        """Whether any confound is known to have been removed."""
        return bool(self.regressors or self.strategy)
