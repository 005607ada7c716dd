"""The numerics of the tests on edges, against scipy, closed forms and brute force."""

import numpy as np
import pingouin
import pytest
from scipy import signal

from nilearn_glag._utils.edge_vectors import vectorize_edges
from nilearn_glag._utils.time_series import scale_to_unit_variance
from nilearn_glag.stats.edge_statistics import compute_holm_p_values
from nilearn_glag.stats.residual_correlations import estimate_edge_effective_volumes


def test_compute_holm_p_values_matches_pingouin(rng):
    p_values = np.r_[rng.random(20) ** 4, np.nan]
    assert compute_holm_p_values(p_values) == pytest.approx(pingouin.multicomp(p_values, method="holm")[1], nan_ok=True)


@pytest.mark.parametrize("censored_share", [0, 0.4])
def test_estimate_edge_effective_volumes_filtered(rng, censored_share):
    band = signal.butter(4, [0.04, 0.3], "bandpass", output="sos")
    run = signal.sosfiltfilt(band, rng.standard_normal((600, 80)), axis=0)[100:500]
    kept = rng.random(400) >= censored_share
    run = scale_to_unit_variance((run - run[kept].mean(axis=0)) * kept[:, None])
    correlations = vectorize_edges(np.corrcoef(run[kept].T))
    assert np.mean(correlations**2 * estimate_edge_effective_volumes([run])) == pytest.approx(1, abs=0.1)
