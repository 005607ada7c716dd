"""Simulated hemispheres and assertions that the alignment tests share."""

import numpy as np

from nilearn_glag.datasets.simulation import simulate_sparse_precision

IDENTITY = np.arange(40)
HEMISPHERE_SWAP = np.roll(IDENTITY, 20)
TWO_SWAPS = np.r_[7, 1:7, 0, 8:12, 30, 13:30, 12, 31:40]


def simulate_bilateral_scans(scan_count, volumes=400, seed=0):
    """Simulate scans of two connected and slightly asymmetric hemispheres."""
    rng = np.random.default_rng(seed)
    common, links = simulate_sparse_precision(20), np.diag(np.linspace(0.6, 1.4, 20))
    left, right = (common + 0.4 * simulate_sparse_precision(20, side) + links for side in (1, 2))
    root = np.linalg.cholesky(np.linalg.inv(np.block([[left, -links], [-links, right]])))
    return list(rng.standard_normal((scan_count, volumes, 40)) @ root.T)


def get_finding(aligner, code):
    (finding,) = (finding for finding in aligner.verdict_ if finding.code == code)
    return finding


def has_no_warning(aligner):
    return not any(finding.needs_look for finding in aligner.verdict_)
