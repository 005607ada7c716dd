import numpy as np
import pytest
from alignment_support import HEMISPHERE_SWAP, IDENTITY, get_finding, has_no_warning, simulate_bilateral_scans
from support import get_codes

from nilearn_glag import CohortTemplate, RegionAligner, Scan
from nilearn_glag.alignment.aligner import AlignmentSettings
from nilearn_glag.core.registration import ImageIdentity
from nilearn_glag.qc.identity import align_subject_scans

MIRROR_IMAGES = [ImageIdentity(0, False), ImageIdentity(0, True)]


@pytest.fixture(scope="module")
def cohort(data):
    """Return a template of 10 HCP subjects, and the two days of 4 others."""
    archives = [np.load(path) for path in sorted((data / "cohorts/hcp_dk68").glob("*.npz"))[:14]]
    subjects = [[archive[key].astype(float)[:600] for key in ("scan1", "scan3")] for archive in archives]
    return CohortTemplate().fit([first for first, _ in subjects[4:]]), subjects[:4]


def test_fit_identity_with_stored_template(cohort, tmp_path):
    template, subjects = cohort
    template.save(tmp_path / "template.npz")
    aligner = RegionAligner(template=CohortTemplate.load(tmp_path / "template.npz"))
    for index, (first, second) in enumerate(subjects):
        assert get_finding(aligner.fit([first, second]), "identity.similar_connectomes").severity == "passed"
        assert get_finding(aligner.fit([first, subjects[index - 1][1]]), "identity.different_connectomes").needs_look
    aligner.fit([subjects[0][0], subjects[1][0], subjects[0][1]])
    assert get_finding(aligner, "identity.different_connectomes").values["groups"] == [[1, 3], [2]]


def test_fit_identity_of_short_scans_is_unchecked(cohort):
    template, subjects = cohort
    aligner = RegionAligner("identity", template=template).fit([subjects[0][0][:60], subjects[1][1][:60]])
    assert get_finding(aligner, "identity.unchecked").values["reason"] == "insufficient_data"


def test_fit_identity_without_template_is_unchecked():
    aligner = RegionAligner().fit(simulate_bilateral_scans(2))
    assert get_finding(aligner, "identity.unchecked").severity == "unchecked" and has_no_warning(aligner)


@pytest.mark.parametrize("method", ["auto", "identity"])
def test_align_subject_scans_excludes_minority_anatomy(method):
    scans = list(map(Scan, simulate_bilateral_scans(3)))
    result = align_subject_scans(scans, AlignmentSettings(method), images=list(map(ImageIdentity, (0, 1, 1))))
    assert result.pooled.tolist() == result.reliable.tolist() == [False, True, True]
    assert "identity.different_anatomy" in get_codes(result.findings, "warning")


def test_align_subject_scans_keeps_mirror_images_unchanged():
    first, second = simulate_bilateral_scans(2)
    result = align_subject_scans(
        [Scan(first[:, HEMISPHERE_SWAP]), Scan(second)], AlignmentSettings(), images=MIRROR_IMAGES
    )
    np.testing.assert_array_equal(result.permutations, [IDENTITY, IDENTITY])
    assert result.pooled.sum() == 1 and not result.reliable.any()


@pytest.mark.parametrize("flipped_index", [0, 1])
def test_align_subject_scans_template_selects_unflipped_image(cohort, flipped_index):
    template, subjects = cohort
    scans = [Scan(np.roll(scan, 34 * (k == flipped_index), axis=1)) for k, scan in enumerate(subjects[0])]
    result = align_subject_scans(scans, AlignmentSettings(template=template.reference_), images=MIRROR_IMAGES)
    assert result.pooled.tolist() == result.reliable.tolist() == [flipped_index != 0, flipped_index != 1]
    assert not result.swap_distances.any()
