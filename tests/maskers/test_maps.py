import nibabel
import numpy as np
import pytest
from atlas_support import SIGNALS, extract_scan, make_maps, save_image
from nilearn.image import resample_img
from nilearn.maskers import NiftiMapsMasker
from simulation import AFFINE, make_atlas, simulate_bold_image
from support import raises_code

from nilearn_glag.maskers.parcellation import load_parcellation


@pytest.mark.parametrize("case", ["same grid", "other grid", "masked"])
def test_maps_extractor_equals_nilearn(tmp_path, case):
    image, mask = simulate_bold_image(SIGNALS * 30), None
    if case == "other grid":
        image = resample_img(
            image, nibabel.affines.from_matvec(np.diag([-5.0, 5, 5]), [21, -33, -33]), (12, 9, 9), "nearest"
        )
    if case == "masked":
        mask = save_image(
            nibabel.Nifti1Image((np.arange(640).reshape(10, 8, 8) % 8 != 2).astype("u1"), AFFINE), tmp_path / "m.nii"
        )
    result = extract_scan(save_image(image, tmp_path / "run.nii.gz"), load_parcellation(make_maps()), mask=mask)
    expected = NiftiMapsMasker(make_maps(), mask, standardize=None).fit_transform(image)
    np.testing.assert_allclose(result.scan.values, expected, rtol=1e-4)
    assert case != "same grid" or (result.coverage == 1).all()


def test_maps_extractor_outside_field_of_view():
    result = extract_scan(simulate_bold_image(SIGNALS).slicer[:7], load_parcellation(make_maps()))
    assert result.scan.present.tolist() == [True] * 18 + [False] * 6
    assert result.coverage[18:].max() < 0.2 < 0.8 < result.coverage[:18].min()


def test_maps_extractor_rejects_label_stack():
    with raises_code("invalid_atlas", "2 volumes"):
        load_parcellation(nibabel.concat_images([make_atlas(), make_atlas()]))
