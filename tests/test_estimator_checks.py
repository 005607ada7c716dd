"""scikit-learn's checks, on every public estimator.

The checks pass one 2-D array. An estimator of a list of scans, or of images, is checked through a subclass that
substitutes a valid input. Only checks of that array's validation, rows or columns are expected to fail.
"""

import pytest
from simulation import make_atlas, simulate_bold_image, simulate_scans
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted

import nilearn_glag as glag

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SUBJECTS = simulate_scans(6, (60,) * 4)
RUN = simulate_bold_image(simulate_scans(24, (20,))[0])
ROW_CHECKS = (
    *("check_n_features_in_after_fitting", "check_dtype_object", "check_fit2d_predict1d"),
    *("check_transformer_general", "check_transformer_data_not_an_array"),
    *("check_methods_sample_order_invariance", "check_methods_subset_invariance"),
)
VALIDATION_CHECKS = (
    *("check_complex_data", "check_estimators_empty_data_messages", "check_estimators_nan_inf", "check_fit1d"),
    *("check_estimator_sparse_tag", "check_n_features_in", "check_n_features_in_after_fitting", "check_dtype_object"),
)


class FixedInputTemplate(glag.CohortTemplate):
    def fit(self, X, y=None):
        return super().fit(SUBJECTS, y)


class FixedInputMixin:
    def fit(self, X, y=None):
        return super().fit(RUN, y)

    def transform(self, X):
        return super().transform(RUN)

    def fit_transform(self, X, y=None):
        return super().fit_transform(RUN, y)


class FixedInputMasker(FixedInputMixin, glag.StreamingLabelsMasker):
    pass


class FixedInputMultiMasker(FixedInputMixin, glag.MultiStreamingLabelsMasker):
    pass


ESTIMATORS = [
    glag.CollaborativeGraphicalLasso(0.1),
    glag.PermutedGraphicalLasso(0.1),
    glag.RegionAligner(),
    glag.AlignedConnectivity(),
    FixedInputTemplate(),
    FixedInputMasker("atlas.nii", reports=False),
    FixedInputMultiMasker("atlas.nii", reports=False),
]


def get_expected_failures(estimator):
    if isinstance(estimator, glag.AlignedConnectivity):
        return dict.fromkeys(ROW_CHECKS, "A sample is a subject's scans, not a row of X.")
    if isinstance(estimator, FixedInputTemplate):
        return dict.fromkeys(VALIDATION_CHECKS, "The input is a list of subjects, not the array X.")
    if isinstance(estimator, FixedInputMixin):
        return dict.fromkeys(ROW_CHECKS + VALIDATION_CHECKS, "The input is images, not the array X.")
    return {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_scikit_learn_checks(estimator, check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_atlas().to_filename("atlas.nii")
    check(estimator)


def test_every_estimator_is_checked():
    for name in glag.__all__:
        if isinstance(public := getattr(glag, name), type) and issubclass(public, BaseEstimator):
            assert any(isinstance(estimator, public) for estimator in ESTIMATORS), name


def test_check_is_fitted_template(tmp_path):
    template = glag.CohortTemplate()
    clone(template).fit(SUBJECTS)
    with pytest.raises(NotFittedError):
        check_is_fitted(template)
    template.fit(SUBJECTS).save(tmp_path / "template.npz")
    check_is_fitted(template)
    check_is_fitted(glag.CohortTemplate.load(tmp_path / "template.npz"))
    check_is_fitted(clone(glag.RegionAligner(template=template)).template)
