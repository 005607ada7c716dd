import numpy as np
import pandas as pd
import pytest
from support import get_codes

from nilearn_glag import PermutedGraphicalLasso, Settings, fit_scans, infer_edges, plotting
from nilearn_glag._utils.edge_vectors import vectorize_edges
from nilearn_glag.datasets.simulation import simulate_signals, simulate_sparse_precision


@pytest.fixture
def precision():
    return simulate_sparse_precision(20)


@pytest.fixture
def scans(precision, rng):
    return [simulate_signals(precision, 600, rng) for _ in range(2)]


def test_infer_edges_recovers_planted_edges_of_mislabeled_scans(precision, scans):
    support = infer_edges([scans[0], scans[1][:, ::-1]])
    is_true, is_significant = vectorize_edges(precision) != 0, vectorize_edges(support.q_values.to_numpy()) < 0.05
    assert is_significant[is_true].mean() > 0.7 and is_true[is_significant].mean() > 0.85
    pd.testing.assert_frame_equal(support.edges, infer_edges(scans).edges)
    assert support.findings[0].code == "edges.significant"
    assert support.findings[0].values["significant"] == is_significant.sum()


def test_infer_edges_counts_duplicate_scan_once(scans):
    with pytest.warns(UserWarning):
        support = infer_edges([scans[0][:400], scans[0]])
    assert "duplicates.scans" in get_codes(support.findings, "warning")
    pd.testing.assert_frame_equal(support.edges, infer_edges(scans[0]).edges)


def test_infer_edges_reports_too_few_data(scans):
    assert get_codes(infer_edges(scans[0][:24]).findings)[0] == "edges.too_few_data"


def test_fit_scans_stores_and_reports_support(scans, tmp_path):
    paths = [tmp_path / f"{name}.tsv" for name in "ab"]
    for scan, path in zip(scans, paths, strict=True):
        pd.DataFrame(scan, columns=["=a", *(f"r{k}" for k in range(19))]).to_csv(path, sep="\t", index=False)
    results = fit_scans(paths, tmp_path / "out", Settings(alpha=0.05))
    expected = infer_edges([results.scan(k) for k in range(2)])
    pd.testing.assert_frame_equal(results.support.edges, expected.edges, atol=1e-5)
    assert results.support.findings == expected.findings[:1]
    assert expected.findings[0] in results.findings
    assert f"{expected.edges.loc[expected.edges['estimate'].abs().idxmax(), 'estimate']:+.3f}" in (
        tmp_path / "out" / "report.html"
    ).read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:The shared connectome has no edges")
@pytest.mark.parametrize(("volume_count", "suffix"), [(24, "; too few data to tell"), (600, "")])
def test_plot_connectomes_counts_edges_that_the_penalty_removed(scans, rng, volume_count, suffix):
    results = PermutedGraphicalLasso(5).fit(scans[0][:volume_count]).results()
    [note] = [
        text.get_text()
        for text in plotting.plot_connectomes(results, rng.uniform(-40, 40, (20, 3))).axes[0].texts
        if "edges" in text.get_text()
    ]
    assert note == f"{results.support.edges['significant'].sum()} significant edges{suffix}"


def test_plot_connectomes_shows_significant_edges(scans, rng):
    results, coords = PermutedGraphicalLasso(0.01).fit(scans).results(), rng.uniform(-40, 40, (20, 3))
    note = f"{results.support.edges['significant'].sum()} significant edges"
    for significant_only in (True, False):
        figure = plotting.plot_connectomes(results, coords, significant_only=significant_only)
        assert (note in [text.get_text() for axes in figure.axes for text in axes.texts]) == significant_only
    assert np.count_nonzero(vectorize_edges(results.shared.to_numpy())) > 2 * results.support.edges["significant"].sum()
