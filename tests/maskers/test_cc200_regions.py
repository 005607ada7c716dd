import runpy
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.image import resample_to_img

from nilearn_glag import load_cc200_regions, read_lookup_table
from nilearn_glag.datasets.atlases import resolve_atlas
from nilearn_glag.maskers.parcellation import load_parcellation


@pytest.mark.parametrize(
    ("position", "name", "network"),
    [
        ((0, -53, 36), "Precuneus", "Default"),
        ((-46, -66, 38), "L lat. occipital", "Default"),
        ((-40, -22, 55), "L postcentral", "Somatomotor"),
        ((24, -14, 68), "R precentral", "Somatomotor"),
        ((36, 18, 4), "R insula", "Ventral attention"),
        ((8, -76, 6), "R intracalcarine", "Visual"),
        ((-10, -19, 8), "L thalamus", "Subcortex"),
        ((26, 2, 0), "R putamen", "Subcortex"),
        ((-36, -70, -34), "L cerebellum", "Cerebellum"),
    ],
)
def test_load_cc200_regions_landmarks(position, name, network):
    regions = load_cc200_regions()
    nearest = ((regions[list("xyz")] - list(position)) ** 2).sum(axis=1).idxmin()
    assert regions.loc[nearest, ["name", "network"]].to_list() == [f"{name} {nearest}", network]


def test_load_cc200_regions_as_lookup_table(tmp_path):
    regions = load_cc200_regions()
    assert list(regions.index) == [str(number) for number in range(1, 201)] and regions["name"].is_unique
    regions.to_csv(tmp_path / "cc200.tsv", sep="\t", index_label="index")
    stored = read_lookup_table(tmp_path / "cc200.tsv")
    for column in ("name", "network", "hemisphere", "x"):
        assert stored[column].dropna().to_dict() == regions[column].dropna().to_dict()


def test_load_cc200_regions_agrees_with_schaefer(data):
    """Schaefer's parcels are an independent map of Yeo's networks, which would expose a left-right flip."""
    atlas, regions = nibabel.load(data / "cc200_atlas/CC200.nii.gz"), load_cc200_regions()
    parcels = resample_to_img(next(data.glob("atlases/*Schaefer*.nii.gz")), atlas, "nearest").get_fdata().astype(int)
    names = pd.read_table(next(data.glob("atlases/*Schaefer*.tsv")))["label"]
    is_default = np.r_[False, names.str.contains("Default")]
    labels, members = atlas.get_fdata(), regions.index[regions["network"] == "Default"].astype(int)
    agreements = [is_default[grid[np.isin(labels, members) & (grid > 0)]].mean() for grid in (parcels, parcels[::-1])]
    assert agreements[0] > max(0.65, agreements[1])


def test_load_parcellation_names_any_copy_of_cc200(data):
    path = data / "cc200_atlas/CC200.nii.gz"
    for atlas in (resolve_atlas(path), nibabel.as_closest_canonical(nibabel.load(path))):
        assert load_parcellation(atlas).regions["name"].to_list() == load_cc200_regions()["name"].to_list()
    flipped = nibabel.Nifti1Image(nibabel.load(path).get_fdata()[::-1], nibabel.load(path).affine)
    assert load_parcellation(flipped).regions.loc["1", "name"] == "R occipital 1"


def test_build_regions_table_reproduces_shipped_table(data):
    script = runpy.run_path(Path(__file__).parents[2] / "datasets" / "name_cc200.py")
    table = script["build_regions_table"](data).rename(index=str).rename_axis(None)
    pd.testing.assert_frame_equal(table, load_cc200_regions(), check_dtype=False)
