import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from atlas_support import IDS, NAMES, SIGNALS, extract_scan, make_maps, save_image, write_lookup_table
from nilearn import datasets
from simulation import AFFINE, make_atlas, simulate_bold_image
from support import raises_code

from nilearn_glag import Settings, region_centroids
from nilearn_glag.core.scan import Scan
from nilearn_glag.datasets.atlases import resolve_atlas
from nilearn_glag.io.images import is_image
from nilearn_glag.io.sources import Source
from nilearn_glag.maskers.parcellation import load_parcellation
from nilearn_glag.workflows.extraction import compute_image_fingerprint, extract_scans
from nilearn_glag.workflows.jobs import ignore_progress
from nilearn_glag.workflows.parcellations import resolve_parcellation


def test_match_scan_regions_by_id_or_name(tmp_path):
    table = write_lookup_table(tmp_path / "names.tsv", [*IDS, "99"], [*NAMES, "lost in resampling"])
    parcellation, centroids = load_parcellation(make_atlas(), table), region_centroids(make_atlas()).to_numpy()
    for ids in (IDS, [name.upper() for name in NAMES]):
        scan, regions = parcellation.match_scan_regions(Scan(SIGNALS, tuple(ids[::-1])))
        assert list(regions.index) == list(scan.ids) == ids[::-1]
        assert list(regions["name"]) == NAMES[::-1]
        np.testing.assert_allclose(regions[list("xyz")], centroids[::-1])
    assert list(parcellation.match_scan_regions(Scan(SIGNALS))[0].ids) == IDS
    with_lost = Scan(SIGNALS[:, :2], (NAMES[0], "lost in resampling"))
    assert parcellation.match_scan_regions(with_lost)[1]["x"].isna().tolist() == [False, True]
    mismatched = {"region_count_mismatch": Scan(SIGNALS[:, :23]), "missing_regions": Scan(SIGNALS[:, :2], ("1", "V9"))}
    for code, scan in mismatched.items():
        with raises_code(code):
            parcellation.match_scan_regions(scan)


def test_resolve_parcellation_xcpd_atlas(tmp_path):
    save_image(make_atlas(), tmp_path / "atlases/atlas-A/atlas-A_space-MNI152NLin6Asym_dseg.nii.gz")
    write_lookup_table(tmp_path / "atlases/atlas-A/atlas-A_dseg.tsv")
    (tmp_path / "atlases/atlas-A/._atlas-A_dseg.tsv").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X")
    write_lookup_table(tmp_path / "atlases/atlas-B/atlas-B_dseg.tsv", names=NAMES[::-1])
    found = {
        seg: resolve_parcellation(
            Settings(), [Source(tmp_path / f"sub-1/ses-1/func/sub-1_seg-{seg}_timeseries.tsv")]
        ).regions
        for seg in "ABC"
    }
    assert list(found["A"]["name"]) == NAMES and "x" in found["A"]
    assert list(found["B"]["name"]) == NAMES[::-1] and "x" not in found["B"]
    assert found["C"].empty


def test_load_parcellation_real_schaefer(data):
    regions = load_parcellation(next((data / "atlases").glob("*Schaefer*.nii.gz"))).regions
    assert len(regions) == 400 and regions["network"].nunique() == 17
    assert ((regions["x"] < 0) == (regions["hemisphere"] == "left")).all()


def write_nilearn_cache(root):
    """Small atlases where nilearn's fetchers keep theirs, with tables in the publishers' forms."""
    labels = nibabel.Nifti1Image((np.asarray(make_atlas().dataobj) + 1) // 2, AFFINE)
    aal = "".join(
        f"<label><index>{i}</index><name>Gyrus{k // 2}_{'LR'[k % 2]}</name></label>" for k, i in enumerate(IDS)
    )
    fsl = "".join(
        f'<label index="{k}" x="1" y="1" z="1">{("Left", "Right")[k % 2]} Gyrus {k // 2}</label>' for k in range(24)
    )
    files = {
        "schaefer_2018/Schaefer2018_100Parcels_7Networks_order_FSLMNI152_1mm.nii.gz": labels,
        "schaefer_2018/Schaefer2018_100Parcels_7Networks_order.txt": "".join(
            f"{k}\t{name}\t120\t18\t{k}\t0\n" for k, name in enumerate(NAMES, 1)
        ),
        "aal_3v2/AAL3/AAL3v1.nii": make_atlas(),
        "aal_3v2/AAL3/AAL3v1.xml": f"<atlas><data>{aal}</data></atlas>",
        "fsl/data/atlases/HarvardOxford/HarvardOxford-cortl-maxprob-thr25-2mm.nii.gz": labels,
        "fsl/data/atlases/HarvardOxford/HarvardOxford-cortl-prob-2mm.nii.gz": make_maps(),
        "fsl/data/atlases/HarvardOxford-Cortical-Lateralized.xml": f"<atlas><data>{fsl}</data></atlas>",
        "msdl_atlas/MSDL_rois/msdl_rois.nii": make_maps(),
        "msdl_atlas/MSDL_rois/msdl_rois_labels.csv": "x,y,z,name,net name\n"
        + "".join(f"{k},0,0, {'LR'[k % 2]} Aud{k // 2}, Aud\n" for k in range(24)),
        "difumo_atlases/64/2mm/maps.nii.gz": make_maps(),
        "difumo_atlases/64/labels_64_dictionary.csv": "Component,Difumo_names,Yeo_networks7,Yeo_networks17,GM,WM,CSF\n"
        + "".join(f"{k + 1},Sulcus {k // 2} {('LH', 'RH')[k % 2]},VisCent,VisPeri,0.7,0.2,0.1\n" for k in range(24)),
        "difumo_atlases/README.md": "",
    }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content) if isinstance(content, str) else content.to_filename(root / name)


@pytest.mark.parametrize(
    ("name", "last", "network"),
    [
        ("Schaefer100", NAMES[-1], "Cont"),
        ("aal", "Gyrus11_R", None),
        ("harvard_oxford", "Right Gyrus 11", None),
        ("harvard-oxford-cortl-prob-2mm", "Right Gyrus 11", None),
        ("msdl", "R Aud11", "Aud"),
        ("difumo64", "Sulcus 11 RH", "VisCent"),
    ],
)
def test_resolve_atlas_from_nilearn_cache(tmp_path, name, last, network):
    write_nilearn_cache(tmp_path / "nilearn_data")
    parcellation = load_parcellation(resolve_atlas(name))
    region = parcellation.regions.iloc[-1]
    assert (len(parcellation.regions), region["name"], region["hemisphere"]) == (24, last, "right")
    assert region.get("network") == network and "et al." in parcellation.name
    signals = extract_scan(simulate_bold_image(SIGNALS), parcellation).scan.values
    assert signals.shape == SIGNALS.shape and np.corrcoef(signals[:, -1], SIGNALS[:, -1])[0, 1] > 0.8


def test_resolve_parcellation_fetched_bunch(tmp_path):
    write_nilearn_cache(tmp_path / "nilearn_data")
    bunch = datasets.fetch_atlas_schaefer_2018(100, verbose=0)
    assert list(resolve_parcellation(Settings(atlas=bunch), []).regions["name"]) == NAMES
    with raises_code("invalid_parameter", "cc200, schaefer100"):
        resolve_atlas("shaefer")
    with pytest.raises(FileNotFoundError, match=r"absent\.nii"):
        resolve_atlas("absent.nii")


@pytest.mark.parametrize(
    ("run", "atlas_name", "is_rejected"),
    [
        ("sub-1_task-a_desc-preproc_bold.nii", "atlas-A_space-MNI152NLin6Asym_dseg.nii", True),
        ("sub-1_space-T1w_desc-preproc_bold.nii", "tpl-MNI152NLin6Asym_atlas-A_dseg.nii", True),
        ("sub-1_space-MNIInfant_bold.nii", "atlas-A_space-MNI152NLin6Asym_dseg.nii", True),
        ("sub-1_space-MNI152NLin6Asym_bold.nii", "sub-1_desc-aseg_dseg.nii", True),
        ("sub-1_space-T1w_desc-preproc_bold.nii", "sub-2_desc-aseg_dseg.nii", True),
        ("sub-1_space-T1w_desc-preproc_bold.nii", "on_another_grid.nii", True),
        ("sub-1_space-T1w_desc-preproc_bold.nii", "sub-1_desc-aseg_dseg.nii", False),
        ("sub-1_space-T1w_desc-preproc_bold.nii", "on_its_grid.nii", False),
        ("sub-1_space-template_desc-preproc_bold.nii", "atlas-A_space-MNI152NLin6Asym_dseg.nii", False),
        ("sub-1_space-IXI549Space_bold.nii", "atlas-A_space-mni152_dseg.nii", False),
        ("sub-1_space-MNI152NLin2009cAsym_bold.nii", "atlas-A_space-MNI152NLin6Asym_dseg.nii", False),
    ],
)
def test_check_space_file_names(tmp_path, run, atlas_name, is_rejected):
    labels = make_atlas().slicer[1:] if "another" in atlas_name else make_atlas()
    image, parcellation = (
        save_image(simulate_bold_image(SIGNALS), tmp_path / run),
        load_parcellation(save_image(labels, tmp_path / atlas_name)),
    )
    if is_rejected:
        with raises_code("space_mismatch", run):
            extract_scan(image, parcellation)
    else:
        assert extract_scan(image, parcellation).scan.present.all()


def write_brik(stem, image):
    """Write AFNI's pair of files, with a scale factor for each volume. AFNI's x and y run opposite to NIfTI's."""
    values, count = image.get_fdata(), image.shape[3]
    factors = values.max(axis=(0, 1, 2)) / 32000
    attributes = {
        "DATASET_RANK": [3, count],
        "DATASET_DIMENSIONS": list(image.shape[:3]),
        "SCENE_DATA": [2, 2, 0],
        "BRICK_TYPES": [1] * count,
        "DELTA": [-6.0, -6.0, 6.0],
        "IJK_TO_DICOM_REAL": (image.affine[:3] * [[-1], [-1], [1]]).ravel().tolist(),
        "BRICK_FLOAT_FACS": factors.tolist(),
    }
    blocks = [
        f"type = {'integer' if isinstance(v[0], int) else 'float'}-attribute\nname = {name}\ncount = {len(v)}\n "
        + " ".join(map(str, v))
        for name, v in attributes.items()
    ]
    blocks.append("type = string-attribute\nname = BYTEORDER_STRING\ncount = 10\n'LSB_FIRST~")
    Path(f"{stem}.HEAD").write_text("\n" + "\n\n".join(blocks) + "\n")
    Path(f"{stem}.BRIK").write_bytes((values / factors).round().astype("<i2").tobytes("F"))


@pytest.mark.parametrize("name", ["run+tlrc.HEAD", "run+tlrc.BRIK", "run.hdr", "run.img", "run.mgz"])
def test_extract_other_image_formats(tmp_path, name):
    fingerprints = set()
    for signals in (SIGNALS * 30, SIGNALS[::-1] * 30):
        image = simulate_bold_image(signals)
        write_brik(tmp_path / "run+tlrc", image) if "tlrc" in name else nibabel.save(image, tmp_path / name)
        assert is_image(tmp_path / name)
        values = extract_scan(tmp_path / name, load_parcellation(make_atlas()), tmp_path / "cache").scan.values
        np.testing.assert_allclose(values, 1000 + signals, atol=0.2)
        fingerprints.add(compute_image_fingerprint(Source(tmp_path / name)))
    assert len(fingerprints) == 2


def test_fingerprint_depends_only_on_content(tmp_path):
    first = save_image(make_atlas(), tmp_path / "a" / "atlas.nii")
    other = save_image(
        nibabel.Nifti1Image(np.asarray(make_atlas().dataobj)[::-1], AFFINE), tmp_path / "b" / "atlas.nii"
    )
    copy = shutil.copy(first, tmp_path / "copy.nii")
    assert (
        load_parcellation(first).fingerprint
        == load_parcellation(copy).fingerprint
        != load_parcellation(other).fingerprint
    )


def test_extract_scans_isolates_invalid_images(tmp_path):
    (tmp_path / "cut.nii").write_bytes(simulate_bold_image(SIGNALS).to_bytes()[:-99])
    paths = (
        tmp_path / "cut.nii",
        save_image(simulate_bold_image(SIGNALS), tmp_path / "whole.nii"),
        save_image(make_atlas(), tmp_path / "3d.nii"),
    )
    truncated, intact, single = extract_scans(
        [Source(path) for path in paths], load_parcellation(make_atlas()), Settings(), None, ignore_progress, 2
    )
    assert truncated.code == "unreadable_file" and "cut.nii" in truncated.message
    assert single.code == "invalid_image" and "3d.nii" in single.message
    assert intact.scan.present.all()
