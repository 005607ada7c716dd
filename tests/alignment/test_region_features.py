import numpy as np
import pytest
from scipy import signal
from simulation import simulate_scans

from nilearn_glag.alignment.cohort_reference import build_cohort_reference
from nilearn_glag.alignment.region_features import compute_region_features
from nilearn_glag.alignment.spectra import whiten_scan


def compute_features(scan, **options):
    return compute_region_features(scan - scan.mean(axis=0), **options)


def test_compute_region_features_equivariance(rng):
    scan, order = simulate_scans(20)[0], rng.permutation(20)
    scan[:, 3] = 0
    expected, actual = compute_features(scan).reorder(order), compute_features(1e150 * scan[:, order])
    np.testing.assert_allclose(actual.edges, expected.edges, atol=0.04)  # The sparse part is only a rough fit.
    np.testing.assert_allclose(actual.signatures, expected.signatures, atol=1e-3)
    np.testing.assert_array_equal(actual.present, order != 3)


def test_whiten_scan_censored_volumes(rng):
    wave = np.cos(np.pi * 100 * (np.arange(400) + 0.5) / 400)
    scan = wave[:, None] * rng.uniform(1, 2, 5) + 0.1 * rng.standard_normal((400, 5))
    censored = np.arange(400) % 4 == 1
    scan[censored] = 0
    signals, power = whiten_scan(scan)
    assert np.argmax(power) + 1 == pytest.approx(100, abs=1)
    np.testing.assert_array_equal(signals.any(axis=1), ~censored)


def test_compute_region_features_dof(rng):
    noise = rng.standard_normal((300, 20))
    assert compute_features(noise).dof == 299
    assert compute_features(noise, n_confounds=36).dof == 263
    assert compute_region_features(np.where(np.arange(300)[:, None] < 100, 0, noise)).dof == pytest.approx(200, abs=3)
    filtered = signal.sosfiltfilt(signal.butter(8, 0.2, output="sos"), noise, axis=0)
    assert 60 <= compute_features(filtered).dof <= 80

    wide, confounds = rng.standard_normal((60, 100)), np.c_[np.ones(60), rng.standard_normal((60, 24))]
    assert compute_features(wide - confounds @ np.linalg.lstsq(confounds, wide)[0]).dof == 35


def test_build_cohort_reference_equal_subject_weights():
    first, second = map(compute_features, simulate_scans(20))
    once, repeated = build_cohort_reference([[first], [second]]), build_cohort_reference([[first] * 3, [second]])
    np.testing.assert_allclose(once.edges, repeated.edges, atol=1e-5)
