"""Compute nilearn_glag/maskers/cc200_regions.tsv: each CC200 region's Yeo network and Harvard-Oxford area.

    python datasets/name_cc200.py ../test-data

The directory must hold the cards ``cc200_atlas`` and ``atlases``.
"""

import sys
from itertools import product
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy.ndimage import map_coordinates

from nilearn_glag.maskers.anatomy import CC200_TABLE, assign_hemispheres, assign_lobes

ATLAS_SUFFIX = "_space-MNI152NLin6_res-2x2x2.nii.gz"
# Sample points within a 3 mm voxel. None lies on a border between 2 mm voxels, so the overlaps are exact.
OFFSETS_MM = np.arange(-1.25, 1.5, 0.5)
MIN_NETWORK_OVERLAP = 0.25  # A cortical region with less has no network.
MIN_AREA_OVERLAP = 0.1  # Harvard-Oxford has no hypothalamus, for example.
NETWORKS = ["Visual", "Somatomotor", "Dorsal attention", "Ventral attention", "Limbic", "Frontoparietal", "Default"]
# The source's tables are not read. The cortical one misnames label 7, and the subcortical one swaps left and right.
# Each entry is the short name, and the area's name at each of its consecutive labels.
CORTICAL_AREAS = {
    "frontal pole": ["Frontal pole"],
    "insula": ["Insular cortex"],
    "sup. frontal": ["Superior frontal gyrus"],
    "mid. frontal": ["Middle frontal gyrus"],
    "inf. frontal": ["Inferior frontal gyrus, pars triangularis", "Inferior frontal gyrus, pars opercularis"],
    "precentral": ["Precentral gyrus"],
    "temporal pole": ["Temporal pole"],
    "sup. temporal": [f"Superior temporal gyrus, {part}" for part in ("anterior", "posterior")],
    "mid. temporal": [f"Middle temporal gyrus, {part}" for part in ("anterior", "posterior", "temporo-occipital")],
    "inf. temporal": [f"Inferior temporal gyrus, {part}" for part in ("anterior", "posterior", "temporo-occipital")],
    "postcentral": ["Postcentral gyrus"],
    "sup. parietal": ["Superior parietal lobule"],
    "supramarginal": ["Supramarginal gyrus, anterior", "Supramarginal gyrus, posterior"],
    "angular": ["Angular gyrus"],
    "lat. occipital": ["Lateral occipital cortex, superior", "Lateral occipital cortex, inferior"],
    "intracalcarine": ["Intracalcarine cortex"],
    "medial frontal": ["Frontal medial cortex"],
    "suppl. motor": ["Juxtapositional lobule (supplementary motor cortex)"],
    "subcallosal": ["Subcallosal cortex"],
    "paracingulate": ["Paracingulate gyrus"],
    "ant. cingulate": ["Cingulate gyrus, anterior"],
    "post. cingulate": ["Cingulate gyrus, posterior"],
    "precuneus": ["Precuneus"],
    "cuneus": ["Cuneal cortex"],
    "orbitofrontal": ["Frontal orbital cortex"],
    "parahippocampal": ["Parahippocampal gyrus, anterior", "Parahippocampal gyrus, posterior"],
    "lingual": ["Lingual gyrus"],
    "fusiform": [
        "Temporal fusiform cortex, anterior",
        "Temporal fusiform cortex, posterior",
        "Temporal occipital fusiform cortex",
        "Occipital fusiform gyrus",
    ],
    "frontal operculum": ["Frontal operculum"],
    "central operculum": ["Central operculum"],
    "parietal operculum": ["Parietal operculum"],
    "planum polare": ["Planum polare"],
    "Heschl's gyrus": ["Heschl's gyrus"],
    "planum temporale": ["Planum temporale"],
    "supracalcarine": ["Supracalcarine cortex"],
    "occipital pole": ["Occipital pole"],
}
SUBCORTICAL_LABELS = {
    "Thalamus": [4, 15],
    "Caudate": [5, 16],
    "Putamen": [6, 17],
    "Pallidum": [7, 18],
    "Brain stem": [8],
    "Hippocampus": [9, 19],
    "Amygdala": [10, 20],
    "Accumbens": [11, 21],
}


def compute_overlaps(path: Path, regions: np.ndarray, positions: np.ndarray) -> pd.DataFrame:
    """Return the fraction of each voxel's ``regions`` (rows) that has each label (columns) of the atlas at ``path``."""
    image = nibabel.load(path)
    labels, to_indices = np.asarray(image.dataobj).astype(int), np.linalg.inv(image.affine)
    counts = np.zeros((regions.max() + 1, labels.max() + 1))
    for offset in product(OFFSETS_MM, repeat=3):
        np.add.at(
            counts, (regions, map_coordinates(labels, apply_affine(to_indices, positions + offset).T, order=0)), 1
        )
    return pd.DataFrame(counts / counts.sum(axis=1, keepdims=True).clip(1)).iloc[1:]


def build_regions_table(data: Path) -> pd.DataFrame:
    """Return the region table of CC200, from the atlases in the directory ``data``."""
    image = nibabel.load(data / "cc200_atlas" / "CC200.nii.gz")
    labels = np.asarray(image.dataobj).astype(int)
    regions, positions = labels[labels > 0], apply_affine(image.affine, np.argwhere(labels))
    yeo, cortex, subcortex = (
        compute_overlaps(data / "atlases" / f"{name}{ATLAS_SUFFIX}", regions, positions)
        for name in ("Yeo-7-liberal", "HarvardOxfordcort-maxprob-thr25", "HarvardOxfordsub-maxprob-thr25")
    )
    short_names = {area: short for short, areas in CORTICAL_AREAS.items() for area in areas}
    yeo, cortex = yeo.drop(columns=0).set_axis(NETWORKS, axis=1), cortex.drop(columns=0).set_axis(short_names, axis=1)
    deep = pd.DataFrame({area: subcortex[numbers].sum(axis=1) for area, numbers in SUBCORTICAL_LABELS.items()})
    # Neither atlas has the cerebellum. It is what Harvard-Oxford leaves unlabeled, below the tentorium.
    below_tentorium = pd.Series(assign_lobes(positions) == "cerebellum").groupby(regions).mean()
    deep["Cerebellum"] = np.minimum(subcortex[0], below_tentorium)
    structures = deep[["Cerebellum", "Brain stem"]].assign(Subcortex=lambda known: deep.sum(axis=1) - known.sum(axis=1))
    is_cortical = cortex.sum(axis=1) > structures.max(axis=1)

    table = pd.DataFrame({"hemisphere": assign_hemispheres(regions, positions)})
    for column, cortical, other in (("network", yeo, structures), ("area", cortex, deep)):
        table[column] = cortical.idxmax(axis=1).where(is_cortical, other.idxmax(axis=1))
        table[f"{column}_overlap"] = cortical.max(axis=1).where(is_cortical, other.max(axis=1))
    table.loc[is_cortical & (table["network_overlap"] < MIN_NETWORK_OVERLAP), ["network", "network_overlap"]] = np.nan
    table.loc[table["area_overlap"] < MIN_AREA_OVERLAP, ["area", "area_overlap"]] = np.nan
    areas = table["area"].map(short_names).fillna(table["area"].fillna(table["network"]).str.lower())
    sides = table["hemisphere"].map({"left": "L ", "right": "R "}).fillna("")
    names = sides + areas + " " + table.index.map(str)
    table.insert(0, "name", names.str[0].str.upper() + names.str[1:])
    centroids = pd.DataFrame(positions, columns=list("xyz")).groupby(regions).mean()
    return table.join(centroids).round(2).rename_axis("index")


if __name__ == "__main__":
    build_regions_table(Path(sys.argv[1])).to_csv(CC200_TABLE, sep="\t", na_rep="n/a", lineterminator="\n")
