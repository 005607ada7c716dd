import numpy as np
import pandas as pd
import pytest

from nilearn_glag._utils.edge_vectors import vectorize_edges
from nilearn_glag.exceptions import ParameterError
from nilearn_glag.stats.reliability.forecast import (
    build_component_rows,
    compute_required_volumes,
    estimate_sampling_fractions,
    forecast_reliability,
)
from nilearn_glag.stats.reliability.tables import compute_agreement

SUBJECT, SESSION, SAMPLING = 0.3, 0.2, 0.5
VOLUME_COUNT = 200


def simulate_halves(rng, subject_count=40, edge_count=500):
    """Return edges with the planted variances, shape (2 halves, subjects, 2 sessions, edges)."""
    shape = 2, subject_count, 2, edge_count
    means = rng.normal(0, 3, (2, 1, 2, edge_count))
    subjects = rng.normal(0, SUBJECT**0.5, (subject_count, 1, edge_count))
    return means + subjects + rng.normal(0, SESSION**0.5, shape[1:]) + rng.normal(0, (2 * SAMPLING) ** 0.5, shape)


def build_table(reliabilities, fractions):
    rows = build_component_rows(np.array(reliabilities), np.array(fractions), VOLUME_COUNT)
    return pd.DataFrame(rows).assign(measure="pearson", statistic="i2c2", edges=500, subjects=40)


def compute_i2c2_replicates(edges):
    agreement = compute_agreement(edges, np.ones(len(edges), bool))
    return [agreement.products.compute_i2c2(sample) for sample in agreement.samples], agreement.samples


@pytest.fixture
def components(rng):
    halves = simulate_halves(rng)
    reliabilities, samples = compute_i2c2_replicates(halves.mean(axis=0))
    return build_table(reliabilities, estimate_sampling_fractions(*halves, samples))


def test_build_component_rows_recovers_planted_variances(components):
    actual = components.loc[0, ["subject_variance", "session_variance", "sampling_variance"]].to_numpy(float)
    np.testing.assert_allclose(actual, [SUBJECT, SESSION, SAMPLING], atol=0.02)


def test_estimate_sampling_fractions_allows_missing_values(rng):
    halves = simulate_halves(rng)
    halves[:, 0, 1] = halves[:, 1, 0, :50] = np.nan
    assert estimate_sampling_fractions(*halves, np.ones((1, 40), bool)) == pytest.approx([SAMPLING], abs=0.01)


def test_estimate_sampling_fractions_matches_subset(rng):
    halves, is_included = simulate_halves(rng), np.arange(40) % 3 > 0
    expected = estimate_sampling_fractions(*halves[:, is_included], np.ones((1, is_included.sum()), bool))
    assert estimate_sampling_fractions(*halves, is_included[None]) == pytest.approx(expected)


def test_forecast_reliability_predicts_real_sessions_from_a_third(data):
    paths = sorted((data / "cohorts" / "hcp_dk68").glob("*.npz"))
    runs = np.array([[scan for key, scan in np.load(path).items() if key.startswith("scan")] for path in paths])

    def compute_edges(start, stop):
        return np.array([[vectorize_edges(np.corrcoef(run[start:stop].T)) for run in own[1::2]] for own in runs])

    reliabilities, samples = compute_i2c2_replicates(compute_edges(0, 400))
    fractions = estimate_sampling_fractions(compute_edges(0, 200), compute_edges(200, 400), samples)
    forecast = forecast_reliability(build_table(reliabilities, fractions).assign(volumes=400), 1200)
    observed = compute_i2c2_replicates(compute_edges(0, 1200))[0][0]
    assert observed - reliabilities[0] > 0.08
    assert forecast["value"].item() == pytest.approx(observed, abs=0.03)


@pytest.mark.parametrize(
    ("n_volumes", "n_sessions", "expected"), [(VOLUME_COUNT, 1, 0.3), (VOLUME_COUNT, 3, 0.5625), (np.inf, 1, 0.6)]
)
def test_forecast_reliability_matches_planted_values(components, n_volumes, n_sessions, expected):
    row = forecast_reliability(components, n_volumes, n_sessions).iloc[0]
    assert row["value"] == pytest.approx(expected, abs=0.025)
    assert row["low"] < row["value"] < row["high"] <= 1


def test_forecast_reliability_rises_and_widens_with_length(components):
    table = pd.concat(forecast_reliability(components, count) for count in (200, 400, 2000, np.inf))
    assert (np.diff(table["value"]) > 0).all()
    assert (np.diff(table["high"] - table["low"]) > 0).all()


def test_forecast_reliability_does_not_improve_negative_estimate():
    components = build_table([-0.02, -0.03, 0.01], [1.1, 0.9, 1.0])
    assert forecast_reliability(components, np.inf, 4)["value"].item() == -0.02
    assert np.isinf(compute_required_volumes(components)["volumes"]).all()


def test_compute_required_volumes_inverts_forecast(components):
    table = compute_required_volumes(components, targets=(0.25, 0.5, 0.8))
    assert 0 < np.isinf(table["volumes"]).sum() < len(table)
    for row in table.itertuples():
        shorter, enough = (
            forecast_reliability(components, count, row.sessions)["value"].item()
            for count in (row.volumes - 1, row.volumes)
        )
        assert shorter < row.target
        assert (enough >= row.target) == np.isfinite(row.volumes)


@pytest.mark.parametrize(
    ("name", "value"), [("n_volumes", 0), ("n_volumes", np.nan), ("n_sessions", 0), ("n_sessions", 1.5)]
)
def test_forecast_reliability_rejects_invalid_design(components, name, value):
    with pytest.raises(ParameterError) as error:
        forecast_reliability(components, **{"n_volumes": 100, name: value})
    assert error.value.values["parameter"] == name
