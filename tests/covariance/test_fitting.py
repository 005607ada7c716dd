import warnings

import numpy as np
import pytest
from simulation import simulate_scans
from support import get_codes, raises_code

from nilearn_glag import (
    CollaborativeGraphicalLasso,
    PermutedGraphicalLasso,
    Scan,
)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("estimator", "copies"), [(CollaborativeGraphicalLasso, 1), (PermutedGraphicalLasso, 2)])
def test_fit_reports_lower_bound(estimator, copies):
    scan = simulate_scans(regions=6)[0]
    with pytest.warns(UserWarning, match="alpha"):
        results = estimator().fit([np.c_[scan, scan[:, :3].sum(axis=1)]] * copies).results()
    assert "solver.penalty_at_bound" in get_codes(results.findings, "warning")
    assert "found no optimum" in results.summary["methods"] and "selected" not in results.summary["methods"]


@pytest.mark.parametrize("scale", [1e-200, 1e-13, 1e200])
def test_fit_unstandardized_extreme_scales(scale):
    scans = simulate_scans(regions=8)
    expected = CollaborativeGraphicalLasso(standardize=False).fit(scans).shared_partial_correlation_
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        actual = CollaborativeGraphicalLasso(standardize=False).fit([scale * scan for scan in scans])
    np.testing.assert_allclose(actual.shared_partial_correlation_, expected, atol=1e-5)
    with raises_code("incompatible_scales"):
        CollaborativeGraphicalLasso(standardize=False).fit([scans[0], scale * scans[1]])


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.1}, {"alpha": "ebic"}, {"density": 0.2}])
def test_fit_separate_independent_of_other_scans(settings):
    scan, partner = simulate_scans(regions=12, volumes=(200, 60))
    model = PermutedGraphicalLasso(alignment="identity", **settings)
    expected = model.fit([scan]).shared_partial_correlation_
    with pytest.warns(UserWarning):
        model.fit([scan, partner * (np.arange(12) != 3)])
    np.testing.assert_array_equal(model.separate_partial_correlations()[0], expected)


def test_format_lasso_methods_held_out_unit():
    runs = simulate_scans(regions=8, volumes=(100, 100))
    for sessions, held_out in (((None, None), "whole sessions"), ("aa", "whole runs"), ("a", "halves")):
        scans = [Scan(run, session=session) for run, session in zip(runs, sessions, strict=False)]
        assert held_out in PermutedGraphicalLasso().fit(scans).results().summary["methods"]
