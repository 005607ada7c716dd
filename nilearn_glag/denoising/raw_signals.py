"""Recognizing time series that have not been denoised."""

import numpy as np

from nilearn_glag.core.scan import Scan

MIN_RAW_TSNR = 20  # A region's mean over its SD. Scanner intensities have about 100 or more, and residuals about 0.
MIN_RAW_REGION_FRACTION = 0.75


def has_scanner_intensities(scan: Scan) -> bool:
    """Return whether the signals still have the scanner's baseline, which most denoising removes."""
    signals = scan.values[scan.kept][:, scan.present]
    signals /= np.abs(signals).max(initial=np.finfo(float).tiny)
    is_raw = signals.mean(axis=0) > MIN_RAW_TSNR * signals.std(axis=0)
    return bool(is_raw.sum() > MIN_RAW_REGION_FRACTION * len(is_raw))
