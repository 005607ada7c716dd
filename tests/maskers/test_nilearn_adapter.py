import numpy as np
import pytest
from atlas_support import IDS, NAMES, SIGNALS, extract_scan, make_maps, save_image
from nilearn.maskers import NiftiLabelsMasker, NiftiMapsMasker, NiftiSpheresMasker
from simulation import make_atlas, simulate_bold_image

from nilearn_glag import StreamingLabelsMasker, region_centroids
from nilearn_glag.maskers.parcellation import Parcellation, load_parcellation


@pytest.mark.filterwarnings("ignore:After resampling")
@pytest.mark.parametrize("kind", [NiftiLabelsMasker, StreamingLabelsMasker])
def test_masker_extractor_labels(tmp_path, monkeypatch, kind):
    image = save_image(simulate_bold_image(SIGNALS).slicer[3:], tmp_path / "run.nii")
    parcellation = load_parcellation(masker=kind(make_atlas(), ["Background", *NAMES], standardize=None))
    from_masker, from_atlas = (
        extract_scan(image, parcellation, tmp_path),
        extract_scan(image, load_parcellation(make_atlas())),
    )
    assert list(from_masker.scan.ids) == IDS and list(parcellation.regions["name"]) == NAMES
    np.testing.assert_allclose(from_masker.scan.values, from_atlas.scan.values, rtol=1e-6)
    assert from_masker.coverage.tolist() == [0] * 6 + [1] * 18
    np.testing.assert_allclose(parcellation.regions[list("xyz")], region_centroids(make_atlas()))
    monkeypatch.delattr(Parcellation, "extract")
    np.testing.assert_array_equal(extract_scan(image, parcellation, tmp_path).scan.values, from_masker.scan.values)


def test_masker_extractor_spheres_and_maps():
    image, centroids = simulate_bold_image(SIGNALS), region_centroids(make_atlas()).to_numpy()
    for masker in (
        NiftiSpheresMasker(centroids, 6, allow_overlap=True, standardize=None),
        NiftiMapsMasker(make_maps(), standardize=None),
    ):
        parcellation = load_parcellation(masker=masker)
        np.testing.assert_allclose(
            extract_scan(image, parcellation).scan.values, masker.fit_transform(image), rtol=1e-5
        )
        np.testing.assert_allclose(parcellation.regions[list("xyz")], centroids, atol=2)
