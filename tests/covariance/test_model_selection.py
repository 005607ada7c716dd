import numpy as np
import pytest
from simulation import simulate_scans

from nilearn_glag._utils.time_series import estimate_effective_volumes, zscore_columns
from nilearn_glag.covariance.model_selection import build_problem, select_penalty_by_cv, split_contiguous_folds
from nilearn_glag.covariance.session_cv import build_session_folds, select_penalty_by_session_cv


def censor_volumes(scan, kept):
    timeline = np.zeros(scan.shape)
    timeline[kept] = zscore_columns(scan[kept])
    return timeline


def test_split_contiguous_folds_censored():
    kept = np.r_[np.ones(50), np.zeros(150), np.ones(100)].astype(bool)
    scan = censor_volumes(simulate_scans(memory=0.7)[0], kept)
    for training, held_out in split_contiguous_folds(scan, 5):
        assert len(held_out) == 30 and kept[training].all() and kept[held_out].all()
        assert np.abs(training[:, None] - held_out).min() > 3
    assert np.allclose(build_problem([scan]).covariances[0], np.corrcoef(scan[kept].T))


def test_split_contiguous_folds_autocorrelated():
    white, slow = (simulate_scans(24, (2000,), memory=memory)[0] for memory in (0, 0.8))
    assert estimate_effective_volumes(white) == pytest.approx(2000, rel=0.05)
    assert estimate_effective_volumes(slow) == pytest.approx(2000 * (1 - 0.64) / (1 + 0.64), rel=0.15)
    folds = split_contiguous_folds(slow, 5)
    assert np.array_equal(np.concatenate([held_out for _, held_out in folds]), np.arange(2000))
    assert all(np.abs(training[:, None] - held_out).min() > 8 for training, held_out in folds)


def test_select_penalty_at_lower_bound():
    scan = zscore_columns(simulate_scans(regions=6)[0])
    for signals, is_collinear in ((scan, False), (np.c_[scan, scan[:, 0]], True)):
        assert select_penalty_by_cv([signals], build_problem([signals]), 5, None, None).at_lower_bound == is_collinear
        split = build_session_folds([signals], [0])
        selection = select_penalty_by_session_cv(split)
        assert selection.at_lower_bound == is_collinear
        assert selection.alpha >= 0.6 * split.full_sample.typical_penalty
