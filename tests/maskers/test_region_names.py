import nibabel
import numpy as np
import pytest
from atlas_support import IDS, NAMES, SIGNALS, make_maps, save_image, write_lookup_table
from simulation import AFFINE, make_atlas
from support import raises_code

from nilearn_glag.core.scan import Scan
from nilearn_glag.maskers.anatomy import assign_lobes
from nilearn_glag.maskers.parcellation import Parcellation, load_parcellation


@pytest.mark.parametrize(
    ("image", "table"),
    [
        ("atlas-A_space-MNI152NLin6Asym_res-2_dseg.nii.gz", "atlas-A_dseg.tsv"),
        ("tpl-MNI/tpl-MNI_atlas-A_res-02_desc-24_dseg.nii.gz", "atlas-A_desc-24_dseg.tsv"),
        ("sub-1/anat/sub-1_desc-aseg_dseg.nii.gz", "desc-aseg_dseg.tsv"),
    ],
)
def test_find_lookup_table_bids_layouts(tmp_path, image, table):
    write_lookup_table(tmp_path / table, IDS[::-1], NAMES[::-1])
    write_lookup_table(tmp_path / "atlas-A_desc-100_dseg.tsv", names=IDS)
    parcellation = load_parcellation(save_image(make_atlas(), tmp_path / image))
    assert parcellation.files == (tmp_path / image, tmp_path / table)
    assert parcellation.regions["name"].to_dict() == dict(zip(IDS, NAMES, strict=True))
    assert list(parcellation.regions["hemisphere"]) == ["left"] * 12 + ["right"] * 12
    assert list(parcellation.regions["network"][5:7]) == ["Vis", "Cont"]


@pytest.mark.parametrize("suffix", ["dseg", "probseg"])
def test_find_lookup_table_prefers_same_suffix(tmp_path, suffix):
    for kind in ("dseg", "probseg"):
        write_lookup_table(tmp_path / f"atlas-A_{kind}.tsv")
        (tmp_path / f"._atlas-A_{kind}.tsv").write_bytes(b"\0\5\x16\7\xff")  # As macOS leaves on other disks.
    image = save_image(make_maps() if suffix == "probseg" else make_atlas(), tmp_path / f"atlas-A_res-2_{suffix}.nii")
    assert load_parcellation(image).files[1].name == f"atlas-A_{suffix}.tsv"


def test_load_parcellation_lookup_table_off_by_one(tmp_path):
    labels = nibabel.Nifti1Image((np.asarray(make_atlas().dataobj) + 1) // 2, AFFINE)
    with raises_code("missing_regions", "1 of 24", "(24)"):
        load_parcellation(labels, write_lookup_table(tmp_path / "names.tsv", range(24)))


@pytest.mark.parametrize("first_line", ["My atlas", "Outside", "Bezeichnung", "My atlas\nBackground"])
def test_load_parcellation_name_list_with_title(tmp_path, first_line):
    labels, names = nibabel.Nifti1Image((np.asarray(make_atlas().dataobj) + 1) // 2, AFFINE), tmp_path / "names.txt"
    numbered = Scan(SIGNALS, tuple(map(str, range(1, 25))))
    names.write_text("\n".join([first_line, *NAMES]))
    for image in (labels, make_maps(), None):
        with raises_code("region_count_mismatch", "names.txt", 24):
            load_parcellation(image, names).match_scan_regions(numbered)
    assert list(load_parcellation(None, names).match_scan_regions(Scan(SIGNALS, tuple(NAMES)))[1]["name"]) == NAMES
    names.write_text("\n".join(NAMES))
    for image in (labels, make_maps(), None):
        assert list(load_parcellation(image, names).match_scan_regions(numbered)[1]["name"]) == NAMES


def test_complete_regions_table_hemispheres():
    sides = {"Precentral_L": "L", "Right_V1": "R", "ctx-lh-insula": "L", "HIP-head-l-rh": "R", "R Aud": "R"}
    sides |= {"Vermis_3": "", "Thal_L_x": "", "Left of right": "", "Brightest": ""}
    regions = Parcellation().match_scan_regions(Scan(SIGNALS[:, : len(sides)], tuple(sides)))[1]
    assert regions["hemisphere"].str[0].str.upper().fillna("").to_dict() == sides


def test_complete_regions_table_yeo_networks():
    networks = {"LH_Vis_1": "Vis", "RH_DefaultB_PFCd_2": "DefaultB", "17networks_LH_Aud_1": "Aud", "LH_Amygdala": ""}
    regions = Parcellation().match_scan_regions(Scan(SIGNALS[:, : len(networks)], tuple(networks)))[1]
    assert regions["network"].fillna("").to_dict() == networks


def test_check_hemispheres_table_of_finer_atlas(data, tmp_path):
    fine, table = (next(data.glob(f"atlases/*Schaefer*.{suffix}")) for suffix in ("nii.gz", "tsv"))
    image = nibabel.load(fine)
    coarse = nibabel.Nifti1Image((np.asarray(image.dataobj).astype("i2") + 1) // 2, image.affine)
    with raises_code("hemisphere_mismatch", table.name):
        load_parcellation(save_image(coarse, tmp_path / "tpl-MNI152NLin6Asym_atlas-Coarse_dseg.nii"), table)
    left_half = nibabel.Nifti1Image(np.asarray(image.dataobj) * (np.asarray(image.dataobj) <= 200), image.affine)
    assert load_parcellation(save_image(left_half, tmp_path / "tpl-MNI152NLin6Asym_half.nii"), table).n_regions == 200


def test_assign_lobes_landmarks():
    landmarks = {
        "frontal": [(-38, -12, 58), (0, 45, 10), (-48, 25, 12)],
        "parietal": [(0, -60, 40), (45, -55, 40), (-50, -28, 50)],
        "temporal": [(-55, -20, 0), (25, -20, -15), (40, -50, -18)],
        "occipital": [(0, -85, 5), (-40, -80, 0)],
        "insula": [(38, 5, 0)],
        "subcortex": [(10, -18, 8), (-25, 0, 0), (12, 12, 10)],
        "cerebellum": [(25, -65, -35), (0, -55, -15)],
        "brain stem": [(0, -25, -30)],
    }
    for lobe, points in landmarks.items():
        assert set(assign_lobes(np.array(points))) == {lobe}


def test_name_regions_by_position_cc200(data):
    atlas = nibabel.load(data / "cc200_atlas" / "CC200.nii.gz")
    regions = load_parcellation(nibabel.Nifti1Image(atlas.get_fdata() * 2, atlas.affine)).regions  # Other IDs.
    assert regions["name"].is_unique and regions.loc["2", "name"] == "L occipital 2"
    assert regions["network"].nunique() == 8
    sides = regions.groupby(regions["hemisphere"].fillna("midline"))["x"]
    assert sides.max()["left"] < 0 < sides.min()["right"] and sides.get_group("midline").abs().max() < 6
    assert "name" not in load_parcellation(make_atlas()).regions  # Its space is unknown.
