"""Loading what a fit requires in the background, while images are read."""

from functools import cache

import numpy as np

from nilearn_glag.covariance.solver import LassoProblem
from nilearn_glag.registration.reference_space import load_mni_outline


@cache
def load_resources(in_mni: bool) -> None:
    """Load the MNI outline, the compiled solvers and the report resources."""
    from nilearn_glag.reporting.preload import load_report_resources

    if in_mni:
        load_mni_outline()
    for n_scans in (1, 2):
        LassoProblem(np.array([[[1, 0.5], [0.5, 1]]] * n_scans), np.full(n_scans, 1 / n_scans)).solve(
            alpha=0.1, tol=0.1
        )
    load_report_resources()
