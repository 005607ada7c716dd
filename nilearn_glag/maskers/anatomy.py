"""Names for the regions of atlases that have none: CC200's from a table, and others' from MNI coordinates."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nilearn_glag.core.region_tables import CENTROID_TOLERANCE_MM
from nilearn_glag.registration.affine import Volume, transform_points

CC200_TABLE = Path(__file__).with_name("cc200_regions.tsv")  # Written by datasets/name_cc200.py.
MNI_BOUNDS_MM = (-70, -105, 70, 70, 80)  # Left, back, right, front and top. Not every atlas has a cerebellum.
BOUNDS_TOLERANCE_MM = 7
MIN_HEMISPHERE_FRACTION = 0.75  # A region with this fraction of its voxels on one side belongs to that hemisphere.
MIN_LATERAL_OFFSET_MM = 10  # From the midline. A center that is nearer may belong to a region on both sides.
MIN_BILATERAL_FRACTION = 0.1  # Of a bilateral region's voxels, on its smaller side.


def find_bilateral_regions(regions: np.ndarray, positions: np.ndarray, in_mni: bool) -> list[int]:
    """Return the regions that have a lateral part on each side, unlike those that merely cross the midline.

    Outside MNI space x = 0 may lie anywhere, so the parts must also be separate. See `assign_hemispheres` for shapes.
    """
    x = pd.Series(positions[:, 0], regions)
    side_fractions = pd.DataFrame({"left": x < 0, "right": x > 0}).groupby(level=0).mean()
    offsets = x.abs().groupby(level=0).agg("median" if in_mni else "min")
    is_bilateral = (side_fractions.min(axis=1) >= MIN_BILATERAL_FRACTION) & (offsets > MIN_LATERAL_OFFSET_MM)
    return list(offsets.index[is_bilateral])


def load_cc200_regions() -> pd.DataFrame:
    """Return the region table of the CC200 atlas, without a download.

    Returns
    -------
    DataFrame
        A row for each region ID: ``name``, ``hemisphere``, the Yeo ``network``, the Harvard-Oxford ``area``, the
        fractions of the region in them (``network_overlap``, ``area_overlap``), and the centroid ``x``, ``y``, ``z``
        in mm. Pass it as ``regions`` with CC200 time series.

    Examples
    --------
    >>> from nilearn_glag import load_cc200_regions
    >>> load_cc200_regions().loc["18", ["name", "network"]].to_list()
    ['R thalamus 18', 'Subcortex']
    """
    return pd.read_table(CC200_TABLE, index_col="index", dtype={"index": str}).rename_axis(None)


def match_cc200_regions(regions: pd.DataFrame) -> pd.DataFrame | None:
    """Return CC200's names for ``regions`` that have its IDs and centroids, as any copy of it has; otherwise None."""
    table = load_cc200_regions()
    if not regions.index.equals(table.index):
        return None
    shifts = regions.reindex(columns=list("xyz")) - table[list("xyz")]
    return table.drop(columns=list("xyz")) if (shifts.abs() <= CENTROID_TOLERANCE_MM).all(axis=None) else None


def assign_hemispheres(regions: np.ndarray, positions: np.ndarray) -> pd.Series:
    """Return "left" or "right" by region, or None for one on the midline.

    ``regions`` (voxels,) has each voxel's region, and ``positions`` (voxels, 3) its coordinates in mm.
    """
    on_right = pd.Series((np.sign(positions[:, 0]) + 1) / 2).groupby(regions).mean()
    return on_right.map(_classify_hemisphere)


def _classify_hemisphere(right_fraction: float) -> str | None:
    if right_fraction >= MIN_HEMISPHERE_FRACTION:
        return "right"
    return "left" if 1 - right_fraction >= MIN_HEMISPHERE_FRACTION else None


def assign_lobes(positions: np.ndarray) -> np.ndarray:
    """Return the rough lobe of each position in MNI space, of shape (voxels, 3).

    The borders are planes through the large sulci, and boxes around the deep structures. All numbers are in mm.
    """
    lateral, y, z = np.abs(positions[:, 0]), positions[:, 1], positions[:, 2]

    def is_between(values: np.ndarray, lower: float, upper: float | np.ndarray) -> np.ndarray:
        return (values >= lower) & (values <= upper)

    # The tentorium bounds the cerebellum from above, and is highest on the midline.
    ridge = np.interp(lateral, [0, 35], [1, 0]) * np.interp(y, [-90, -52, -30], [5, 27, 15])
    tentorium = np.interp(y, [-70, -30], [-19, -29]) + ridge
    sylvian_fissure = np.interp(y, [-45, -30, -10, 25], [23, 19, 8, -17])
    central_sulcus = np.where(lateral < 12, -39, np.interp(z, [20, 45, 75], [0, -13, -32]))
    occipital_border = np.where(
        lateral < 30, np.interp(z, [10, 25, 50], [-45, -65, -85]), np.interp(z, [25, 50], [-68, -85])
    )
    lobe_masks = {  # The first that holds a position is its lobe.
        "brain stem": (lateral < 13) & is_between(y, -38, -12) & (z < -8),
        "cerebellum": (y < -28) & (z < tentorium),
        "subcortex": (lateral < np.interp(y, [-25, -15, 12, 26], [23, 32, 30, 20]))
        & is_between(y, -34, 26)
        & is_between(z, -10, np.where(lateral < 6, 15, 25)),
        "insula": is_between(lateral, 28, 45) & is_between(y, -24, 26) & is_between(z, -12, 16),
        "occipital": y < occipital_border,
        "temporal": (y < 25) & (z < sylvian_fissure) & ((lateral > 25) | (y < 8) & (z < 0)),
        "frontal": y > central_sulcus,
    }
    return np.select(list(lobe_masks.values()), list(lobe_masks), "parietal")


def name_regions_by_position(atlas: Volume, ids: Sequence[str]) -> pd.DataFrame:
    """Return a region table with names such as "L frontal 57". Each region's lobe is used as its network.

    ``atlas`` is in MNI space, and its voxels hold 0 or the number of their region among ``ids``, from 1.
    """
    regions, positions = atlas.values[atlas.values > 0], transform_points(np.argwhere(atlas.values), atlas.affine)
    lobe = pd.crosstab(regions, assign_lobes(positions)).idxmax(axis=1).to_list()
    sides = assign_hemispheres(regions, positions).to_list()
    initials = [{"left": "L", "right": "R"}.get(side, "Mid") for side in sides]
    names = [" ".join(words) for words in zip(initials, lobe, ids, strict=True)]
    return pd.DataFrame({"name": names, "network": lobe, "hemisphere": sides}, list(ids))


def has_mni_extent(support: Volume) -> bool:
    """Return whether an atlas's bounding box is that of the MNI brain, as few native brains' are."""
    positions = transform_points(np.argwhere(support.values), support.affine)
    edges = np.r_[positions.min(axis=0)[:2], positions.max(axis=0)]
    return bool(np.abs(edges - MNI_BOUNDS_MM).max() <= BOUNDS_TOLERANCE_MM)
