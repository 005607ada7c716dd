"""Registration QC, against known transforms of a simulated head and of real images."""

import json
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
from image_faults import (
    FLIP_AFFINE,
    crop_axial_range,
    load_mean_image,
    sample_rigid_transform,
    simulate_retest_image,
    transform_volume,
)
from nibabel.affines import from_matvec
from nilearn.maskers import NiftiLabelsMasker
from scipy import ndimage
from support import get_codes

from nilearn_glag import Settings, fit_scans
from nilearn_glag._utils.interpolation import build_trilinear_weights
from nilearn_glag.datasets.download import DownloadError
from nilearn_glag.io.sources import RemoteFile, Source
from nilearn_glag.maskers import volumes
from nilearn_glag.maskers.parcellation import load_parcellation
from nilearn_glag.registration.affine import (
    Volume,
    compute_mean_displacement,
    resample_to_working_grid,
    transform_points,
)
from nilearn_glag.registration.diagnosis import diagnose_registration
from nilearn_glag.reporting.registration import build_registration_parts
from nilearn_glag.workflows.extraction import extract_scans
from nilearn_glag.workflows.jobs import ignore_progress

IDENTITY = np.eye(4)
GRID = from_matvec(4 * np.eye(3), [-62, -70, -54])
SHAPE = (32, 36, 28)
POINTS = transform_points(np.indices(SHAPE).reshape(3, -1).T, GRID).reshape(*SHAPE, 3)
RADII = np.linalg.norm(POINTS / [42, 52, 36], axis=3)
LABELS = ((POINTS > 0) @ [1, 2, 4] + 1) * (RADII < 0.95)
ATLAS = nibabel.Nifti1Image(LABELS.astype("i2"), GRID)
SHIFT = from_matvec(np.eye(3), [0, 8, -4])


def simulate_run(seed, transform=IDENTITY, subject=0, volume_count=12):
    """Simulate a subject's head. ``transform`` is applied to the affine, so nothing is interpolated."""
    anatomy = ndimage.gaussian_filter(np.random.default_rng(subject).standard_normal(SHAPE), 1)
    signals = np.random.default_rng(seed).normal(0, 5, (9, volume_count))
    values = ((1000 + 100 * anatomy / anatomy.std())[..., None] + signals[LABELS]) * (RADII < 1)[..., None]
    return nibabel.Nifti1Image(values.astype("f4"), transform @ GRID)


def extract_images(images, parcellation=None):
    sources = [Source(Path(f"run{number}"), in_memory=image) for number, image in enumerate(images, 1)]
    return extract_scans(sources, parcellation or load_parcellation(ATLAS), Settings(), None, ignore_progress)


def assert_same_signals(result, seed):
    expected = load_parcellation(ATLAS).extract(simulate_run(seed)).values
    assert np.diag(np.corrcoef(result.scan.values.T, expected.T), 8).min() > 0.99


def test_build_trilinear_weights_matches_scipy(rng):
    values, positions = rng.random((4, 5, 6)), rng.uniform(-1, 6, (500, 3))
    expected = ndimage.map_coordinates(values, positions.T, order=1)
    np.testing.assert_allclose(
        build_trilinear_weights(positions, values.shape) @ values.ravel("F"), expected, atol=1e-5
    )


def test_extract_scans_reads_intact_pair_once(monkeypatch):
    reads, stored_blocks = [], volumes.open_block_stream
    monkeypatch.setattr(volumes, "open_block_stream", lambda image: reads.append(image) or stored_blocks(image))
    first, second = extract_images([simulate_run(1), simulate_run(2, from_matvec(np.eye(3), [0, 1, 0]))])
    assert len(reads) == 2 and first.registration["status"] == second.registration["status"] == "in place"
    [finding] = {*first.findings, *second.findings}
    assert (finding.code, finding.severity, finding.values["max_distance_mm"]) == ("registration.checked", "passed", 1)


@pytest.mark.parametrize("shifted_index", [0, 1])
@pytest.mark.parametrize("kind", ["labels", "maps", "masker"])
def test_extract_scans_corrects_shifted_image(shifted_index, kind):
    parcellation = {
        "labels": lambda: load_parcellation(ATLAS),
        "maps": lambda: load_parcellation(nibabel.Nifti1Image(np.eye(9, dtype="f4")[LABELS][..., 1:], GRID)),
        "masker": lambda: load_parcellation(masker=NiftiLabelsMasker(ATLAS, standardize=None)),
    }[kind]()
    results = extract_images(
        [simulate_run(seed, SHIFT if seed == shifted_index else IDENTITY) for seed in (0, 1)], parcellation
    )
    record = json.loads(json.dumps(results[shifted_index].registration))
    assert (record["status"], results[1 - shifted_index].registration["status"]) == ("repaired", "in place")
    np.testing.assert_allclose(record["shift_mm"], [0, 8, -4], atol=0.3)
    warning = results[shifted_index].findings[0]
    assert (warning.code, warning.severity) == ("registration.corrected", "warning")
    assert (warning.values["file"], round(warning.values["distance_mm"], 1)) == (f"run{shifted_index + 1}", 8.9)
    assert_same_signals(results[shifted_index], shifted_index)


def test_extract_scans_flip_majority():
    results = extract_images([simulate_run(0, FLIP_AFFINE), simulate_run(1), simulate_run(2)])
    assert [result.registration["flipped"] for result in results] == [True, False, False]
    assert results[0].findings[0].values["flipped"]
    assert_same_signals(results[0], 0)
    [_, figure] = build_registration_parts(SimpleNamespace(summary={"scans": [vars(result) for result in results]}))
    assert "scan 1" in figure.caption.lower() and "mirror image" in figure.caption and figure.png


@pytest.mark.parametrize("flipped_index", [0, 1])
def test_extract_scans_flip_tie_changes_neither(flipped_index):
    images = [simulate_run(seed, FLIP_AFFINE if seed == flipped_index else IDENTITY) for seed in (0, 1)]
    results = extract_images(images)
    for image, result in zip(images, results, strict=True):
        np.testing.assert_array_equal(result.scan.values, load_parcellation(ATLAS).extract(image).values)
        assert (result.registration["status"], result.registration["flipped"]) == ("doubtful", True)


@pytest.mark.parametrize(
    ("fault", "code"),
    [({"transform": FLIP_AFFINE}, "registration.flip_ambiguous"), ({"subject": 1}, "identity.different_anatomy")],
)
def test_fit_scans_does_not_pool_conflicting_images(tmp_path, fault, code):
    ATLAS.to_filename(tmp_path / "atlas.nii")
    images = [simulate_run(0, volume_count=60, **fault), simulate_run(1, volume_count=60)]
    results = fit_scans(images, tmp_path / "out", Settings(atlas=tmp_path / "atlas.nii", alpha=0.1))
    assert [scan["in_shared_network"] for scan in results.summary["scans"]] == [True, False]
    assert code in get_codes(results.findings, "warning")


def test_extract_scans_reports_unchecked_registration():
    run = simulate_run(0)
    demeaned = nibabel.Nifti1Image(run.get_fdata() - run.get_fdata().mean(axis=3, keepdims=True), GRID)
    for images in ([run], [demeaned, demeaned], [run, simulate_run(1, subject=1)]):
        for result in extract_images(images):
            assert result.registration["status"] == "unchecked" and "checked by" not in result.methods
            assert get_codes(result.findings) == get_codes(result.findings, "unchecked") == ["registration.unchecked"]


def test_extract_scans_downloads_once_for_correction_and_cache(tmp_path, monkeypatch):
    downloaded = []

    @contextmanager
    def download_simulated_run(remote, path, keep, progress):
        downloaded.append(path)
        simulate_run(remote.size, SHIFT if remote.size else IDENTITY).to_filename(path)
        yield path
        path.unlink()

    monkeypatch.setattr("nilearn_glag.workflows.extraction.download_temporarily", download_simulated_run)
    sources = [Source(tmp_path / f"{seed}.nii.gz", remote=RemoteFile("", seed, str(seed))) for seed in (0, 1)]
    fresh, cached = (
        extract_scans(sources, load_parcellation(ATLAS), Settings(), tmp_path / "cache", ignore_progress, 2)
        for _ in "ab"
    )
    assert len(downloaded) == 2 and not list(tmp_path.glob("*.nii.gz"))
    assert_same_signals(cached[1], 1)
    assert cached[1].registration == fresh[1].registration and cached[1].registration["status"] == "repaired"


def test_extract_scans_removes_downloads_after_failure(tmp_path, monkeypatch):
    def download_truncated_run(remote, path, progress):
        if remote.url == "absent":
            raise DownloadError("absent")
        (tmp_path / remote.url).write_bytes(simulate_run(0).to_bytes()[: remote.size])
        return tmp_path / remote.url

    monkeypatch.setattr("nilearn_glag.datasets.download._download_to_partial_file", download_truncated_run)
    sizes = {"absent": 0, "cut": 9999, "whole": 10**9}
    sources = [Source(tmp_path / f"{name}.nii", remote=RemoteFile(name, size, name)) for name, size in sizes.items()]
    with pytest.raises(DownloadError):
        extract_scans(sources, load_parcellation(ATLAS), Settings(), tmp_path / "cache", ignore_progress, 2)
    assert not list(tmp_path.glob("*.nii"))
    assert [path.name[:5] for path in (tmp_path / "cache").glob("*.npz")] == ["whole"]


@pytest.fixture(scope="module")
def real_images(data):
    names = {"a1": "A_run-1_mni", "a2": "A_run-2_mni", "b": "B_run-1_mni", "native": "A_run-2_native"}
    means = {key: load_mean_image(data / f"bold/person-{name}.nii.gz", slice(20)) for key, name in names.items()}
    parcellation = load_parcellation(data / "cc200_atlas/CC200.nii.gz")
    assert parcellation.in_mni

    def diagnose(*images):
        return list(
            diagnose_registration(
                dict(enumerate(map(resample_to_working_grid, images))), parcellation.support, True
            ).values()
        )

    return means, diagnose


def test_diagnose_registration_intact_real_images(real_images, rng):
    means, diagnose = real_images
    retest = simulate_retest_image(means["a2"], rng)
    for other in (retest, crop_axial_range(retest, -25, 60), means["b"], transform_volume(means["b"], FLIP_AFFINE)):
        assert [diagnosis.status for diagnosis in diagnose(means["a1"], other)] == ["in place"] * 2


def test_diagnose_registration_recovers_real_transforms(real_images, rng):
    means, diagnose = real_images
    points = rng.uniform(-50, 50, (100, 3))
    back_to_front = from_matvec(np.diag([1.0, -1, 1]), [0, -36, 0])
    for transform in (sample_rigid_transform(rng, 6), sample_rigid_transform(rng, 3, 10), back_to_front):
        misregistered, other = diagnose(transform_volume(means["a1"], transform), means["a2"])
        assert (misregistered.status, other.status) == ("repaired", "in place") and compute_mean_displacement(
            points, misregistered.affine, transform
        ) < 0.5
    transform = sample_rigid_transform(rng, 12)
    [alone] = diagnose(transform_volume(means["b"], transform))
    assert alone.status == "repaired" and compute_mean_displacement(points, alone.affine, transform) < 1.5


def test_diagnose_registration_rejects_native_space(real_images):
    means, diagnose = real_images
    shrunk = Volume(means["a2"].values, np.diag([0.9, 0.9, 0.9, 1]) @ means["a2"].affine)
    for image in (means["native"], shrunk):
        assert [diagnosis.status for diagnosis in diagnose(image, means["a1"])] == ["unusable", "in place"]
    assert diagnose(means["native"])[0].status == "unusable"
