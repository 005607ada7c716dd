import pickle
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import ConnectivityMeasure, GroupSparseCovariance, GroupSparseCovarianceCV
from simulation import simulate_scans, to_labeled_frame
from sklearn.base import clone
from support import get_codes, raises_code

from nilearn_glag import CollaborativeGraphicalLasso, PermutedGraphicalLasso
from nilearn_glag.connectome import subject_fit
from nilearn_glag.datasets.simulation import simulate_sparse_precision

EDGES = np.triu_indices(24, 1)
ESTIMATORS = [CollaborativeGraphicalLasso, PermutedGraphicalLasso]


def test_memory_reuses_equal_fits(tmp_path, capsys):
    scans, model = simulate_scans(), CollaborativeGraphicalLasso(0.1, memory=tmp_path, verbose=1)
    with patch.object(subject_fit, "fit_connectomes", wraps=subject_fit.fit_connectomes) as fit_connectomes:
        expected = model.fit(scans).precisions_
        np.testing.assert_array_equal(clone(model).fit(scans).precisions_, expected)
        assert fit_connectomes.call_count == 1
        model.fit(scans[::-1]).set_params(alpha=0.2).fit(scans)
        assert fit_connectomes.call_count == 3
    assert "0.2" in capsys.readouterr().err


def test_cv_is_near_optimal_on_new_data():
    *training, new = simulate_scans(24, (150, 150, 5000))
    selected = CollaborativeGraphicalLasso().fit(training)
    best = max(CollaborativeGraphicalLasso(alpha).fit(training).score(new) for alpha in np.geomspace(0.01, 0.3, 12))
    assert selected.score(new) > best - 0.05
    assert selected.cv_results_["alphas"].min() < selected.alpha_ < selected.cv_results_["alphas"].max()


def test_ebic_recovers_planted_edges():
    estimate = (
        CollaborativeGraphicalLasso("ebic").fit(simulate_scans(24, (3000, 3000))).shared_partial_correlation_[EDGES]
    )
    truth = -simulate_sparse_precision(24)[EDGES]
    assert np.array_equal(np.sign(estimate[truth != 0]), np.sign(truth[truth != 0]))
    assert np.abs(estimate[truth == 0]).max() < 0.06


@pytest.mark.parametrize("density", [0.05, 0.3])
def test_density_sets_edge_fraction(density):
    model = CollaborativeGraphicalLasso(density=density).fit(simulate_scans())
    for matrix in (model.precisions_[..., 0], model.shared_precision_):
        assert np.mean(matrix[EDGES] != 0) == pytest.approx(density, abs=0.005)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_fit_is_invariant_to_scale_and_offset(estimator):
    first, second = simulate_scans()
    reference, scaled = estimator().fit([first, second]), estimator().fit([first * 1e-6, second * 1e6 + 1e7])
    np.testing.assert_allclose(scaled.precisions_, reference.precisions_, atol=1e-3)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_fit_joins_scans_on_ids(estimator, rng):
    first, second = map(to_labeled_frame, simulate_scans())
    reference = estimator(0.1).fit([first, second])
    reordered = second.iloc[:, rng.permutation(24)].rename(columns=str.upper)
    model = estimator(0.1).fit([first, reordered])
    np.testing.assert_array_equal(model.precisions_, reference.precisions_)
    if estimator is PermutedGraphicalLasso:
        assert list(reordered.columns[model.permutations_[1]].str.lower()) == list(first.columns)
        assert model.moved_regions_.empty
        assert model.swap_distance_[1] == 0


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("loss", ["dropped", "nan", "zero", "constant"])
def test_fit_excludes_missing_regions(estimator, loss):
    first, second = map(to_labeled_frame, simulate_scans())
    expected = estimator(0.1, tol=1e-8).fit([scan.drop(columns=["r3", "r7"]) for scan in (first, second)])
    fill = {"nan": np.nan, "zero": 0.0, "constant": 1234.5}.get(loss)
    damaged = [s.drop(columns=r) if fill is None else s.assign(**{r: fill}) for s, r in ((first, "r3"), (second, "r7"))]
    with pytest.warns(UserWarning, match="r7"):
        model = estimator(0.1, tol=1e-8).fit(damaged)
    shared = pd.DataFrame(model.shared_precision_, model.region_ids_, model.region_ids_)
    assert shared["r7"].isna().all()
    np.testing.assert_allclose(shared.dropna(how="all").dropna(axis=1), expected.shared_precision_, atol=1e-4)
    assert "regions.excluded" in get_codes(model.verdict_)
    assert set(model.left_out_["region"]) == {"r3", "r7"}


def test_fit_drops_censored_volumes():
    first, second = simulate_scans()
    censored = np.insert(first, [5, 5, 100], np.nan, axis=0)
    models = [CollaborativeGraphicalLasso(0.1).fit([scan, second]) for scan in (first, censored)]
    np.testing.assert_array_equal(models[0].precisions_, models[1].precisions_)


def test_fit_reports_duplicate_scans():
    scan = simulate_scans()[0]
    with pytest.warns(UserWarning, match="Scans 1 and 2"):
        model = PermutedGraphicalLasso(0.1).fit([scan, 3 * scan[:, ::-1]])
    results = model.results()
    [finding] = [finding for finding in results.findings if finding.code == "duplicates.scans"]
    assert finding.needs_look and finding.values == {"scans": [1, 2]}
    assert get_codes(results.session_comparisons[0].findings) == ["comparison.not_tested"]
    assert finding.text in results.generate_report().html


def test_warm_start_clone_and_pickle():
    model = PermutedGraphicalLasso(0.05, warm_start=True, tol=1e-6).fit(simulate_scans())
    cold_sweep_count = len(model.changes_)
    assert len(model.fit(simulate_scans()).changes_) < cold_sweep_count
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).precisions_, model.precisions_)
    assert clone(model).get_params() == model.get_params()


@pytest.mark.parametrize("peer", [GroupSparseCovariance(max_iter=50), GroupSparseCovarianceCV(verbose=1, n_jobs=2)])
def test_init_accepts_nilearn_parameters(peer):
    model = CollaborativeGraphicalLasso(**peer.get_params()).fit(simulate_scans())
    reference = CollaborativeGraphicalLasso(getattr(peer, "alpha", "cv")).fit(simulate_scans())
    np.testing.assert_array_equal(model.precisions_, reference.precisions_)
    assert len(model.cv_alphas_) == len(model.cv_scores_) == len(reference.cv_results_.get("alphas", []))


def test_cv_uses_given_alphas():
    best = CollaborativeGraphicalLasso().fit(simulate_scans()).alpha_
    model = CollaborativeGraphicalLasso(alphas=[best / 20, best * 10, best]).fit(simulate_scans())
    assert model.alpha_ == best == model.cv_alphas_[model.cv_scores_.argmax()]
    for alphas in ([], [0.1, -1], 0.1):
        with raises_code("invalid_parameter", "alphas"):
            CollaborativeGraphicalLasso(alphas=alphas).fit(simulate_scans())


def test_fit_as_nilearn_cov_estimator():
    signals = [scan * np.arange(1, 25) for scan in simulate_scans()]
    estimator = CollaborativeGraphicalLasso(0.1, tol=1e-10)
    partial = ConnectivityMeasure(estimator, kind="partial correlation").fit_transform(signals)
    np.testing.assert_allclose(partial[1], clone(estimator).fit(signals[1]).shared_partial_correlation_, atol=1e-8)
    covariance = ConnectivityMeasure(estimator, kind="covariance").fit_transform(signals)
    np.testing.assert_allclose(covariance[0].diagonal(), signals[0].var(axis=0), rtol=1e-4)


def simulate_scan_with_value(value):
    scan = simulate_scans()[0]
    scan[4, 2] = value
    return [scan]


@pytest.mark.parametrize(
    ("signals", "options", "expected"),
    [
        (simulate_scan_with_value(np.nan), {}, ("non_finite_values", "NaN", "volume 5", "region 3")),
        (simulate_scan_with_value(np.inf), {}, ("non_finite_values", "infinity")),
        (simulate_scans(24, (5, 300)), {}, ("too_few_volumes", 5)),
        ([np.zeros((50, 5))], {}, ("too_few_regions", "n_features=0")),
        ([np.broadcast_to(1.0, (100, 200_000))], {}, ("too_many_regions",)),
        ([simulate_scans(24)[0], simulate_scans(23)[0]], {}, ("no_common_regions", 23, 24)),
        ([to_labeled_frame(simulate_scans()[0]).assign(r1="x")], {}, ("invalid_array", "Scan 1")),
        (
            [
                to_labeled_frame(simulate_scans(3)[0], ["a", "a", "b"]),
                to_labeled_frame(simulate_scans(3)[1], ["a", "b", "a"]),
            ],
            {},
            ("duplicate_region_name",),
        ),
        (["scan.tsv"], {}, ("invalid_array", "read_timeseries")),
        ([], {}, ("too_few_scans",)),
        (simulate_scans(), {"alpha": "bic"}, ("invalid_parameter", "alpha", "bic")),
        (simulate_scans(), {"alpha": 0.1, "density": 0.2}, ("invalid_parameter", "density")),
        (simulate_scans(), {"cv": 1}, ("invalid_parameter", "cv")),
    ],
)
def test_fit_rejects_invalid_input(signals, options, expected):
    with raises_code(*expected):
        CollaborativeGraphicalLasso(**options).fit(signals)


def test_score_joins_on_ids():
    fitted, held_out = map(to_labeled_frame, simulate_scans())
    model = CollaborativeGraphicalLasso(0.1).fit(fitted)
    reordered = held_out.iloc[:, ::-1].rename(columns=str.upper).assign(extra=held_out["r1"] ** 2)
    assert model.score(reordered) == pytest.approx(model.score(held_out))
    with raises_code("no_common_regions"):
        model.score(held_out.add_prefix("other_"))


def test_results_ignore_later_set_params():
    model = PermutedGraphicalLasso(0.1).fit(simulate_scans())
    before = model.results()
    after = model.set_params(alpha="ebic", alignment="blind", standardize=False).results()
    assert after.summary == before.summary
    assert after.summary["settings"]["alpha"] == 0.1
    np.testing.assert_array_equal(after.separate, before.separate)


def test_permuted_fit_uses_given_alphas():
    assert PermutedGraphicalLasso(alphas=[0.05, 0.9]).fit(simulate_scans()).alpha_ == 0.05


@pytest.mark.parametrize("form", [np.asarray, np.triu, lambda m: np.where(np.eye(24), np.nan, m.round(5))])
def test_fit_rejects_connectivity_matrices(form):
    with raises_code("connectivity_matrix", "nilearn-glag match"):
        PermutedGraphicalLasso().fit([form(np.corrcoef(scan.T)) for scan in simulate_scans()])


def test_results_scan_as_labeled_and_aligned():
    first, second = simulate_scans()
    second[[0, 7]] = np.nan
    results = PermutedGraphicalLasso(0.1).fit([first, second[:, [1, 2, 0, *range(3, 24)]]]).results()
    np.testing.assert_array_equal(results.scan(1, aligned=True).values, second)
    np.testing.assert_array_equal(results.scan(1).values[:, 0], second[:, 1])


def test_fit_without_edges_is_warning():
    with pytest.warns(UserWarning):
        results = PermutedGraphicalLasso(5).fit(simulate_scans()).results()
    assert "edges.none" in get_codes(results.findings, "warning")
    assert results.summary["needs_look"]


def test_results_are_computed_once_and_on_demand():
    with (
        patch.object(subject_fit, "fit_pooled_scans", wraps=subject_fit.fit_pooled_scans) as fit_alone,
        patch.object(subject_fit, "compare_sessions", wraps=subject_fit.compare_sessions) as compare,
    ):
        model = PermutedGraphicalLasso(0.1).fit(simulate_scans())
        assert (fit_alone.call_count, compare.call_count) == (0, 0)
        model.results().separate[0].iloc[0, 1] = 99
        assert model.results(title="Other").separate[0].iloc[0, 1] < 1
        assert (fit_alone.call_count, compare.call_count) == (2, 1)
