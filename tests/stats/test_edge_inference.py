from itertools import permutations

import numpy as np
import pytest
from scipy import signal, stats

from nilearn_glag import Scan
from nilearn_glag._utils.edge_vectors import build_edge_matrix, vectorize_edges
from nilearn_glag._utils.linalg import compute_partial_correlations
from nilearn_glag.datasets.simulation import build_precision, simulate_signals, simulate_sparse_precision
from nilearn_glag.stats.edge_inference import compute_edge_tests
from nilearn_glag.stats.nodewise import fit_nodewise, select_neighbors
from nilearn_glag.stats.prewhitening import estimate_sample_sizes, prewhiten_scan

BAND_PASS = signal.butter(5, (0.04, 0.4), "bandpass", output="sos")
CONDITIONS = ["autocorrelated", "spikes", "band_passed", "censored", "confounds"]


def simulate_scan(precision, volume_count, condition, rng):
    values = simulate_signals(precision, volume_count, rng, 0.8 if condition in ("autocorrelated", "censored") else 0)
    if condition == "spikes":
        values[::40] *= 10
    if condition == "band_passed":
        values = signal.sosfiltfilt(BAND_PASS, values, axis=0)
    if condition == "censored":
        values[rng.random(volume_count) < 0.25] = np.nan
    if condition == "confounds":
        confounds = rng.standard_normal((volume_count, volume_count // 3))
        return Scan(values - confounds @ np.linalg.lstsq(confounds, values)[0], n_confounds=confounds.shape[1])
    return Scan(values)


def test_fit_nodewise_matches_least_squares(rng):
    values = stats.zscore(rng.standard_normal((60, 7)) @ rng.standard_normal((7, 7)))
    neighbors = np.triu(rng.random((7, 7)) < 0.4, 1)
    neighbors |= neighbors.T
    fit = fit_nodewise(np.corrcoef(values.T), neighbors)
    for pair in permutations(range(7), 2):
        controls = values[:, neighbors[pair[0]] & (np.arange(7) != pair[1])]
        fitted = controls @ np.linalg.lstsq(controls, values[:, pair])[0]
        assert fit.partial_correlations[pair] == pytest.approx(np.corrcoef((values[:, pair] - fitted).T)[0, 1])
        assert fit.indirect_correlations[pair] == pytest.approx(np.mean(fitted.prod(axis=1)))
        assert fit.control_counts[pair] == controls.shape[1]


def test_select_neighbors_recovers_chain_across_batches():
    chain = np.eye(70, k=1)
    covariance = np.linalg.inv(build_precision(chain))
    correlations = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    np.testing.assert_array_equal(select_neighbors(correlations, 1000), chain + chain.T)


@pytest.mark.parametrize("condition", ["autocorrelated", "spikes", "band_passed", "censored"])
def test_estimate_sample_sizes_matches_null_variance(condition, rng):
    timelines = [simulate_scan(np.eye(40), 300, condition, rng).on_timeline for _ in range(5)]
    scores = [np.corrcoef(timeline.T) * np.sqrt(estimate_sample_sizes(timeline)) for timeline in timelines]
    assert np.std([vectorize_edges(matrix) for matrix in scores]) == pytest.approx(1, abs=0.07)


def test_prewhiten_scan_raises_sample_size_and_keeps_correlations(rng):
    timeline = simulate_scan(simulate_sparse_precision(10), 5000, "autocorrelated", rng).on_timeline
    whitened = prewhiten_scan(timeline)
    assert np.median(estimate_sample_sizes(whitened)) > 2 * np.median(estimate_sample_sizes(timeline))
    np.testing.assert_allclose(np.corrcoef(whitened.T), np.corrcoef(timeline.T), atol=0.08)


def test_prewhiten_scan_ignores_noise_in_stop_band(rng):
    timeline = simulate_scan(np.eye(20), 400, "band_passed", rng).on_timeline
    noisy = timeline + 1e-3 * rng.standard_normal(timeline.shape)
    np.testing.assert_allclose(prewhiten_scan(noisy), prewhiten_scan(timeline), atol=0.05)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_compute_edge_tests_holds_level_on_noise(condition, rng):
    results = [compute_edge_tests([simulate_scan(np.eye(12), 250, condition, rng)]) for _ in range(60)]
    assert 0.025 < np.mean([result.p_values < 0.05 for result in results]) < 0.062
    assert np.mean([result.is_significant.any() for result in results]) < 0.12


@pytest.mark.parametrize("condition", CONDITIONS)
def test_compute_edge_tests_recovers_planted_edges(condition, rng):
    precision = simulate_sparse_precision(60)
    truth = vectorize_edges(compute_partial_correlations(precision))
    result = compute_edge_tests([simulate_scan(precision, length, condition, rng) for length in (600, 900)])
    is_edge = truth != 0
    assert np.mean(~is_edge[result.is_significant]) < 0.07
    assert result.is_significant[is_edge].mean() > 0.7
    assert ((result.lower_limits <= truth) & (truth <= result.upper_limits))[is_edge].mean() > 0.92
    assert result.estimates @ truth / (truth @ truth) == pytest.approx(1, abs=0.06)
    np.testing.assert_array_equal(result.lower_limits * result.upper_limits > 0, result.p_values < 0.05)


def test_compute_edge_tests_matches_sample_partial_correlations_in_complete_graph(rng):
    values = simulate_signals(build_precision(np.ones((8, 8))), 5000, rng, 0)
    expected = vectorize_edges(compute_partial_correlations(np.linalg.inv(np.corrcoef(values.T))))
    result = compute_edge_tests([Scan(values)])
    np.testing.assert_allclose(result.estimates, expected, atol=0.01)
    fisher_widths = 2 * 1.96 * (1 - expected**2) / np.sqrt(5000 - 9)
    np.testing.assert_allclose(result.upper_limits - result.lower_limits, fisher_widths, rtol=0.15)


def test_compute_edge_tests_covers_dense_network(rng):
    weights = np.triu(rng.normal(0, 0.05, (30, 30)), 1)
    precision = np.eye(30) + weights + weights.T
    truth = vectorize_edges(compute_partial_correlations(precision))
    result = compute_edge_tests([Scan(simulate_signals(precision, 8000, rng))])
    assert ((result.lower_limits <= truth) & (truth <= result.upper_limits)).mean() > 0.93
    assert result.is_significant[np.abs(truth) > 0.07].mean() > 0.9


def test_compute_edge_tests_is_invariant_to_region_order_and_scale(rng):
    values, order = simulate_signals(simulate_sparse_precision(35), 150, rng), rng.permutation(35)
    original = build_edge_matrix(compute_edge_tests([Scan(values)]).q_values, 35)
    changed = compute_edge_tests([Scan(values[:, order] * rng.uniform(1, 1e4, 35) + 100)])
    np.testing.assert_allclose(changed.q_values, vectorize_edges(original[np.ix_(order, order)]), rtol=1e-5)


def test_compute_edge_tests_controls_for_region_missing_in_one_scan(rng):
    weights = np.zeros((8, 8))
    weights[0, 1:4] = weights[4, 5] = 1
    scans = [simulate_signals(build_precision(weights), 800, rng) for _ in range(2)]
    scans[1][:, 0] = scans[0][:, 7] = scans[1][:, 7] = np.nan
    result = compute_edge_tests([Scan(values) for values in scans])
    q_values, sizes = build_edge_matrix(result.q_values, 8), build_edge_matrix(result.sample_sizes, 8)
    np.testing.assert_array_equal(np.triu(q_values < 0.01), weights)
    assert np.isnan(q_values[7]).all()
    assert sizes[4, 5] > 1.5 * sizes[0, 1]


def test_compute_edge_tests_accepts_duplicate_regions(rng):
    values = rng.standard_normal((200, 10))
    values[:, 1] = values[:, 0]
    result = compute_edge_tests([Scan(values)])
    assert np.flatnonzero(result.q_values < 0.01).tolist() == [0]
    assert result.estimates[0] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("volume_count", "expected"), [(10, 1), (60, 1), (5000, 0)])
def test_is_inconclusive_depends_on_volume_count(volume_count, expected, rng):
    result = compute_edge_tests([Scan(rng.standard_normal((volume_count, 40)))])
    assert result.is_inconclusive.mean() == expected


def test_compute_edge_tests_skips_edges_without_dof(rng):
    result = compute_edge_tests([Scan(rng.standard_normal((40, 35)), n_confounds=36)])
    assert np.isnan(result.q_values).all()
    assert result.is_inconclusive.all()


def test_compute_edge_tests_separates_real_subjects(data):
    first, second = (np.load(path) for path in sorted((data / "hcp_dk68").glob("*REST1-LR.npy"))[:2])
    result = compute_edge_tests([Scan(np.hstack([first, second]).astype(float))])
    subjects = np.repeat([0, 1], first.shape[1])
    is_between_subjects = vectorize_edges(subjects[:, None] != subjects)
    assert result.is_significant.sum() > 100
    assert is_between_subjects[result.is_significant].mean() < 0.02
