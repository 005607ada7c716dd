import tracemalloc

import nibabel
import numpy as np
import pandas as pd
import pytest
from atlas_support import extract_scan
from nibabel import cifti2, gifti
from nilearn.datasets import fetch_atlas_surf_destrieux, load_fsaverage
from nilearn.maskers import SurfaceLabelsMasker
from nilearn.surface import SurfaceImage
from simulation import make_atlas, simulate_bold_image
from support import raises_code

from nilearn_glag.core.scan import Scan
from nilearn_glag.core.settings import Settings
from nilearn_glag.io.cifti import open_cifti
from nilearn_glag.io.sources import Source
from nilearn_glag.io.surfaces import is_redundant_right_hemisphere
from nilearn_glag.maskers.parcellation import load_parcellation
from nilearn_glag.workflows.bids import BidsQuery, find_jobs
from nilearn_glag.workflows.extraction import compute_image_fingerprint

VERTICES = 10242
KEYS = np.arange(VERTICES) % 4
NAMES = ["unknown", "cuneus", "insula", "precentral"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("nilearn_glag.io.images.BLOCK_BYTES", 200_000)
    monkeypatch.setattr("nilearn_glag.io.surfaces.SURFACE_CHUNK_BYTES", 200_000)


def write_dtseries(path, values, models):
    cifti2.Cifti2Image(values, (cifti2.SeriesAxis(0, 0.72, len(values)), models)).to_filename(path)
    return path


def write_hemisphere(path, values):
    if path.suffix == ".mgz":
        nibabel.MGHImage(values.T[:, None, None], np.eye(4)).to_filename(path)
    else:
        arrays = [gifti.GiftiDataArray(volume, "NIFTI_INTENT_TIME_SERIES") for volume in values]
        gifti.GiftiImage(darrays=arrays).to_filename(path)


def write_labels(path, names=NAMES):
    if path.suffix == ".annot":
        nibabel.freesurfer.write_annot(path, KEYS, np.arange(1, 17).reshape(4, 4) * [1, 1, 1, 0], names)
        return
    table = gifti.GiftiLabelTable()
    for key, name in enumerate(names):
        table.labels.append(gifti.GiftiLabel(key, 0, 0, 0, 1))
        table.labels[-1].label = name
    arrays = [gifti.GiftiDataArray(KEYS.astype("i4"), "NIFTI_INTENT_LABEL")]
    gifti.GiftiImage(labeltable=table, darrays=arrays).to_filename(path)


@pytest.fixture
def write_pair(tmp_path, rng):
    def write(run="sub-1_hemi-{}_space-fsaverage5_bold.func.gii", sides="LR", labels="{}.aparc.annot"):
        values = rng.normal(100, 5, (2, 12, VERTICES)).astype("f4")
        for side, word, hemisphere in zip(sides, ("lh", "rh"), values, strict=True):
            write_hemisphere(tmp_path / run.format(side), hemisphere)
            write_labels(tmp_path / labels.format(word))
        return (
            [tmp_path / run.format(side) for side in sides],
            load_parcellation(tmp_path / labels.format("lh")),
            values,
        )

    return write


@pytest.mark.parametrize("names", [(), ("rest.fsa5.{}.mgz", ("lh", "rh"), "atlas.fsa5.{}.label.gii")])
def test_surface_extractor_equals_nilearn(write_pair, names):
    (left, right), parcellation, values = write_pair(*names)
    mesh = load_fsaverage().pial
    labels = SurfaceImage(mesh, {"left": KEYS, "right": np.where(KEYS, KEYS + 3, 0)})
    run = SurfaceImage(mesh, {"left": values[0].T, "right": values[1].T})
    expected = SurfaceLabelsMasker(labels, standardize=None).fit_transform(run)
    for path, atlas_used in ((left, parcellation), (right, parcellation), (left, load_parcellation(labels))):
        np.testing.assert_allclose(extract_scan(path, atlas_used).scan.values, expected, rtol=1e-5)
    assert parcellation.run_patterns == ("_bold.func.gii",)
    regions = parcellation.regions
    assert list(regions.index) == ["L1", "L2", "L3", "R1", "R2", "R3"]
    assert list(regions["name"][2:4]) == ["L_precentral", "R_cuneus"]
    np.testing.assert_allclose(
        regions.loc["R2", list("xyz")].astype(float), mesh.parts["right"].coordinates[KEYS == 2].mean(axis=0), atol=1e-2
    )
    assert [is_redundant_right_hemisphere(path, [left, right]) for path in (left, right)] == [False, True]


@pytest.mark.parametrize("labels", ["{}.aparc.annot", "tpl-fsaverage_den-10k_desc-a_dseg.{}.label.gii"])
def test_find_jobs_selects_atlas_mesh(write_pair, tmp_path, labels):
    (tmp_path / "in/sub-1/func").mkdir(parents=True)
    runs = {}
    for space in ("fsaverage", "fsaverage5", "fsnative"):
        name = f"in/sub-1/func/sub-1_task-rest_hemi-{{}}_space-{space}_bold.func.gii"
        runs[space] = write_pair(name, labels=labels)[0][0]
    jobs, outcomes = find_jobs(tmp_path / "in", tmp_path / "out", BidsQuery(), Settings(tmp_path / labels.format("lh")))
    assert not outcomes
    assert [source.path for source in jobs[0].sources] == [runs["fsaverage5"]]


@pytest.mark.parametrize("wall", ["FreeSurfer_Defined_Medial_Wall", "MEDIAL.WALL", "ctx-lh-unknown", "Unknown_L"])
def test_load_parcellation_excludes_medial_wall(tmp_path, wall):
    for side in ("lh", "rh"):
        write_labels(tmp_path / f"{side}.networks.annot", [wall, *NAMES[1:]])
    assert list(load_parcellation(tmp_path / "lh.networks.annot").regions.index) == ["L1", "L2", "L3", "R1", "R2", "R3"]


def test_load_parcellation_surface_destrieux(tmp_path):
    (tmp_path / "destrieux_surface").mkdir()
    for side in ("left", "right"):
        write_labels(
            tmp_path / f"destrieux_surface/{side}.aparc.a2009s.annot", ["Unknown", "G_a", "Medial_wall", "S_b"]
        )
    regions = load_parcellation(fetch_atlas_surf_destrieux(tmp_path, verbose=0)).regions
    assert regions["name"].to_dict() == {"L1": "L_G_a", "L3": "L_S_b", "R1": "R_G_a", "R3": "R_S_b"}
    assert list(regions["x"] > 0) == [False, False, True, True]


def test_check_hemispheres_swapped_table(data, tmp_path):
    table = pd.read_table(data / "atlases/atlas-Glasser_dseg.tsv")
    exchanged = pd.DataFrame({"index": table["index"], "name": np.roll(table["label"] + " area", 180)})
    exchanged.to_csv(tmp_path / "names.csv", index=False)
    with raises_code("hemisphere_mismatch", "360 regions"):
        load_parcellation(next(data.glob("atlases/*Glasser*.dlabel.nii")), tmp_path / "names.csv")


def test_fit_command_rejects_atlas_as_scan(cli, write_pair, tmp_path):
    (left, _), _, _ = write_pair()
    arguments = "fit", left, "-o", tmp_path / "out", "--atlas", tmp_path / "lh.aparc.annot", tmp_path / "rh.aparc.annot"
    assert "rh.aparc.annot is an atlas, and not a scan" in cli(*arguments, code=1)


def test_surface_extractor_all_nan_run(write_pair):
    paths, parcellation, values = write_pair()
    for path in paths:
        write_hemisphere(path, values[0] * np.nan)
    with raises_code("no_signal"):
        extract_scan(paths[0], parcellation)


def test_surface_extractor_invalid_pair(write_pair, tmp_path):
    (left, right), parcellation, values = write_pair()
    before = compute_image_fingerprint(Source(left))
    cases = [(values[1, 1:], "volume_count_mismatch", "12 and 11"), (values[1, :, :642], "grid_mismatch", 642)]
    for mismatched, *expected in cases:
        write_hemisphere(right, mismatched)
        with raises_code(*expected):
            extract_scan(left, parcellation)
    assert compute_image_fingerprint(Source(left)) != before
    right.write_bytes(right.read_bytes()[:999])
    with raises_code("unreadable_file", right.name):
        extract_scan(left, parcellation)
    right.unlink()
    faults = {
        ("missing_structure", "cortex_right"): (left, parcellation),
        ("space_mismatch", ".dlabel.nii"): (left, load_parcellation(make_atlas())),
        ("space_mismatch", "surface"): (simulate_bold_image(np.eye(24)), parcellation),
    }
    for expected, arguments in faults.items():
        with raises_code(*expected):
            extract_scan(*arguments)
    with raises_code("space_mismatch", "fsaverage5 space", "fsLR space"):
        write_labels(tmp_path / "atlas-A_space-fsLR_hemi-L_dseg.label.gii")
        extract_scan(left, load_parcellation(tmp_path / "atlas-A_space-fsLR_hemi-L_dseg.label.gii"))


def test_surface_extractor_cifti_joins_on_indices(tmp_path, rng):
    def make_cortex_axis(side, vertices):
        return cifti2.BrainModelAxis.from_surface(vertices, 60, f"cortex_{side}")

    thalamus = cifti2.BrainModelAxis.from_mask(np.ones((2, 2, 2)), "thalamus_left", np.diag([2, 2, 2, 1]))
    keys = np.r_[np.repeat([1, 2, 3, 4], 30), [5] * 8]
    table = {key: (f"region {key}", (0, 0, 0, 1)) for key in range(6)}
    axes = (
        cifti2.LabelAxis(["atlas"], [table]),
        make_cortex_axis("left", np.arange(60)) + make_cortex_axis("right", np.arange(60)) + thalamus,
    )
    cifti2.Cifti2Image(keys[None].astype("f4"), axes).to_filename(tmp_path / "a.dlabel.nii")

    values = rng.normal(100, 5, (20, 8 + 60 + 40)).astype("f4")
    values[7, 8] = np.nan
    models = thalamus + make_cortex_axis("right", np.arange(60)) + make_cortex_axis("left", np.arange(20, 60))
    parcellation = load_parcellation(tmp_path / "a.dlabel.nii")
    result = extract_scan(write_dtseries(tmp_path / "run.dtseries.nii", values, models), parcellation)
    expected = [values[:, columns].mean(axis=1) for columns in (np.s_[78:], np.s_[9:38], np.s_[38:68], np.s_[:8])]
    np.testing.assert_allclose(result.scan.values[:, 1:].T, expected, rtol=1e-6)
    np.testing.assert_allclose(result.coverage, [1 / 3, 1, 29 / 30, 1, 1])
    assert not result.scan.present[0] and list(parcellation.regions["hemisphere"][:4]) == ["left"] * 2 + ["right"] * 2


def test_surface_extractor_real_cifti_atlases(data, tmp_path, rng):
    files = {name: data / f"atlases/atlas-{name}_space-fsLR_den-32k_dseg.dlabel.nii" for name in ("Glasser", "Tian")}
    models = open_cifti(files["Tian"])[1]  # The 91,282 standard grayordinates; Glasser has the cortex, which is first.
    values = rng.random((12, len(models)), "f4")
    run = write_dtseries(tmp_path / "run.dtseries.nii", values, models)
    parcellations = {name: load_parcellation(file) for name, file in files.items()}
    for name, parcellation in parcellations.items():
        keys = open_cifti(files[name])[2][0]
        expected = [values[:, np.flatnonzero(keys == key)].mean(axis=1) for key in np.unique(keys[keys > 0])]
        np.testing.assert_allclose(extract_scan(run, parcellation).scan.values.T, expected, rtol=1e-5)

    glasser, tian = (parcellation.regions for parcellation in parcellations.values())
    assert glasser.loc["1"].to_dict() == {"name": "Right_V1", "network": "visual", "hemisphere": "right"}
    assert ((tian["x"] < 0) == (tian["hemisphere"] == "left")).all()
    parcels = Scan(values[:, :2], ("L_V1_ROI", "R_MST_ROI"))
    assert list(parcellations["Glasser"].match_scan_regions(parcels)[1]["name"]) == ["Left_V1", "Right_MST"]


def test_surface_extractor_bounded_memory(tmp_path, rng):
    models = cifti2.BrainModelAxis.from_surface(np.arange(4000), 4000, "cortex_left")
    write_dtseries(tmp_path / "run.dtseries.nii", rng.random((2000, 4000), "f4"), models)
    keys = (np.arange(4000)[None] % 9).astype("f4")
    cifti2.Cifti2Image(keys, (cifti2.ScalarAxis(["keys"]), models)).to_filename(tmp_path / "a.dscalar.nii")
    parcellation = load_parcellation(tmp_path / "a.dscalar.nii")
    tracemalloc.start()
    parcellation.extract(tmp_path / "run.dtseries.nii")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * 2000 * 4000 * 4
