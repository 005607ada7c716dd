from unittest.mock import patch

import numpy as np
import pytest
from nilearn.image import iter_img
from nilearn.maskers import MultiNiftiLabelsMasker
from simulation import make_atlas, simulate_bold_image, simulate_scans
from sklearn.base import clone
from support import raises_code

from nilearn_glag import MultiStreamingLabelsMasker, StreamingLabelsMasker
from nilearn_glag.maskers.labels import LabelExtractor

RUNS = [simulate_bold_image(scan) for scan in simulate_scans(24, (30, 40))]


def test_transform_rejects_multiple_runs():
    masker = StreamingLabelsMasker(make_atlas()).fit()
    for method in (masker.fit, masker.transform, masker.fit_transform, masker.extract):
        with raises_code("multiple_runs", "MultiStreamingLabelsMasker"):
            method(RUNS)
    np.testing.assert_allclose(masker.transform(list(iter_img(RUNS[0]))), masker.transform(RUNS[0]), rtol=1e-6)


def test_multi_fit_transform_equals_nilearn(rng):
    options = {"standardize": "zscore_sample", "detrend": True}
    arguments = {"confounds": [rng.normal(size=(30, 2)), None], "sample_mask": [None, np.arange(5, 40)]}
    masker = clone(MultiStreamingLabelsMasker(make_atlas(), n_jobs=2, **options))
    expected = MultiNiftiLabelsMasker(make_atlas(), **options).fit_transform(RUNS, **arguments)
    for signals, reference in zip(masker.fit_transform(RUNS, **arguments), expected, strict=True):
        np.testing.assert_allclose(signals, reference, atol=1e-3)
    np.testing.assert_array_equal(masker.coverage_, np.ones((2, 24)))
    assert masker.transform(RUNS[0]).shape == (30, 24)


@pytest.mark.parametrize("parameter", ["confounds", "sample_mask"])
def test_multi_transform_requires_one_item_per_run(parameter):
    with raises_code("invalid_parameter", parameter):
        MultiStreamingLabelsMasker(make_atlas()).fit_transform(RUNS, **{parameter: [np.arange(30)]})


def test_memory_reads_each_run_once(tmp_path, capsys):
    path = tmp_path / "run.nii"
    RUNS[0].to_filename(path)
    masker = MultiStreamingLabelsMasker(make_atlas(), memory=tmp_path / "cache", verbose=1)
    with patch.object(LabelExtractor, "extract", autospec=True, side_effect=LabelExtractor.extract) as extract:
        expected = masker.fit_transform([path, RUNS[1]])
        assert "2/2" in capsys.readouterr().err
        np.testing.assert_equal(clone(masker).fit_transform([path, RUNS[1]]), expected)
        assert extract.call_count == 2
        RUNS[1].to_filename(path)
        np.testing.assert_allclose(masker.transform(path), expected[1], rtol=1e-6)
        assert not np.allclose(masker.set_params(strategy="sum").fit_transform(path), expected[1])
