import numpy as np
import pytest
from real_data import load_cohort
from simulation import simulate_scans

from nilearn_glag._utils.linalg import compute_gaussian_losses
from nilearn_glag._utils.time_series import zscore_columns
from nilearn_glag.covariance.session_cv import build_session_folds, select_penalty_by_session_cv


def test_build_session_folds_holds_out_sessions():
    runs = [zscore_columns(scan) for scan in simulate_scans(volumes=(100, 100, 100))]
    first, second = build_session_folds(runs, ["a", "b", "a"]).folds
    assert np.allclose(first.held_out, np.corrcoef(np.vstack([runs[0], runs[2]]).T))
    assert np.allclose(second.held_out, np.corrcoef(runs[1].T))
    assert np.array_equal(first.training.covariance, second.held_out)
    one_day, two_days, three_days = (
        build_session_folds(runs, days).full_sample.noise_variance for days in ("aaa", "aba", "abc")
    )
    assert one_day > two_days > three_days


def test_select_penalty_by_session_cv_noise(rng):
    split = build_session_folds([zscore_columns(rng.standard_normal((300, 40)))], [0])
    precision = split.full_sample.build_problem().solve(select_penalty_by_session_cv(split).alpha, 1e-4).precisions[0]
    assert np.mean(precision[np.triu_indices(40, 1)] != 0) < 0.1


@pytest.mark.parametrize(("n_scans", "allowed"), [(1, 0.01), (2, 0.003)])
def test_select_penalty_by_session_cv_real_sessions(data, n_scans, allowed):
    regrets = []
    for subject in load_cohort(data, "hcp_dk68")[-6:]:
        runs = [zscore_columns(run) for run in subject.runs]
        *scans, later = [runs[k] for k in (0, 2, 1)[: n_scans + 1]]
        split = build_session_folds(scans, range(n_scans))
        alphas = [select_penalty_by_session_cv(split).alpha, *0.08 * 0.7 ** np.arange(6)]
        fits = [split.full_sample.build_problem().solve(alpha, 1e-2).precisions for alpha in alphas]
        regrets.append([compute_gaussian_losses(np.corrcoef(later.T)[None], fit)[0] / 2 / 68 for fit in fits])
    chosen, *fixed = np.mean(regrets, axis=0)
    assert chosen - min(fixed) < allowed
