from dataclasses import replace

import pytest
from simulation import simulate_scans
from sklearn.exceptions import ConvergenceWarning
from support import get_codes

from nilearn_glag import PermutedGraphicalLasso


def test_fit_reports_nonconvergence_once(recwarn):
    results = PermutedGraphicalLasso(0.01, tol=1e-12, max_iter=1).fit(simulate_scans()).results()
    assert [warning.category for warning in recwarn] == [ConvergenceWarning]
    assert get_codes(results.findings, "warning") == ["solver.not_converged"]


def test_results_report_nonconvergence_of_separate_fits():
    model = PermutedGraphicalLasso(0.01).fit(simulate_scans())
    connectomes = model.fit_.connectomes
    settings = replace(connectomes.settings, tol=1e-12, max_iter=1)
    model.fit_ = replace(model.fit_, connectomes=replace(connectomes, settings=settings))
    [finding] = [finding for finding in model.results().findings if finding.needs_look]
    assert (finding.code, finding.values["separate_fits"]) == ("solver.not_converged", ["scan 1", "scan 2"])
    with pytest.warns(ConvergenceWarning):
        model.separate_partial_correlations()


def test_results_methods_state_relabeled_count():
    first, second = simulate_scans()
    results = PermutedGraphicalLasso(0.1).fit([first, second[:, [1, 2, 0, *range(3, 24)]]]).results()
    assert "3 of 24" in results.summary["methods"]
