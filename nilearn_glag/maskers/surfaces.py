"""Atlases of labels on the cortical surface, with CIFTI's subcortical voxels where they have them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from nilearn.datasets import load_fsaverage
from scipy import ndimage

from nilearn_glag._utils.limits import check_region_count
from nilearn_glag.core.names import is_region_name
from nilearn_glag.exceptions import FileFormatError, UnusableScanError
from nilearn_glag.io.images import ImageLike
from nilearn_glag.io.surfaces import (
    CORTEX_LEFT,
    CORTEX_RIGHT,
    VOXEL_STRUCTURE,
    LabeledStructure,
    SurfaceChunk,
    is_surface_run,
    iter_surface_chunks,
)
from nilearn_glag.maskers.anatomy import assign_hemispheres, find_bilateral_regions
from nilearn_glag.maskers.extraction import (
    FractionCallback,
    RawSignals,
    VoxelReduction,
    hash_contents,
    make_label_reducer,
    reduce_voxels,
)

HEMISPHERE_BY_STRUCTURE = {CORTEX_LEFT: "left", CORTEX_RIGHT: "right"}
FSAVERAGE_SIZES = (642, 2562, 10242, 40962, 163842)  # Each of these meshes starts with the vertices of the one before.
MESH_SPACES = {2562: "fsaverage4", 10242: "fsaverage5", 40962: "fsaverage6", 163842: "fsaverage", 32492: "fsLR"}


class SurfaceExtractor:
    """Averages the vertices of each label, as ``SurfaceLabelsMasker`` and ``wb_command -cifti-parcellate`` do.

    Where a pair of files numbers each hemisphere on its own, the IDs are "L1", "L2", ..., "R1", ...
    """

    method = "Vertex time series were averaged within the regions of"

    def __init__(self, structures: dict[str, LabeledStructure], name: str, paired: bool, fsaverage: bool) -> None:
        keys = {structure: _list_region_keys(labels) for structure, labels in structures.items()}
        all_keys = np.concatenate(list(keys.values()))
        needs_prefix = paired and len(set(all_keys)) < len(all_keys)
        prefixes = {
            structure: HEMISPHERE_BY_STRUCTURE[structure][0].upper() if needs_prefix else "" for structure in structures
        }
        names: dict[tuple[str, int], str | None] = {}
        for structure, labels in structures.items():
            prefix = prefixes[structure]
            names |= {(prefix, key): labels.names.get(key) for key in keys[structure].tolist()}
        if not names:
            raise FileFormatError(f"{name} has no label but the background. Pass an atlas.", code="invalid_atlas")
        check_region_count(len(names), name)
        column_by_region = {region: column for column, region in enumerate(sorted(names))}

        self.ids = tuple(f"{prefix}{key}" for prefix, key in column_by_region)
        self.names = [names[region] for region in column_by_region]
        self.columns = {}  # For each structure, the column of each vertex's region, or -1.
        for structure, labels in structures.items():
            columns = np.full(labels.keys.shape, -1, np.int16)
            region_columns = np.array([column_by_region[prefixes[structure], key] for key in keys[structure]], int)
            inside = np.isin(labels.keys, keys[structure])
            columns[inside] = region_columns[np.searchsorted(keys[structure], labels.keys[inside])]
            if inside.any():
                self.columns[structure] = columns
        self.affine = np.asarray(structures[VOXEL_STRUCTURE].affine) if VOXEL_STRUCTURE in self.columns else np.eye(4)
        self.paired, self.fsaverage = paired, fsaverage
        self.fingerprint = hash_contents(*self.columns.values(), self.affine, repr([self.ids, list(self.columns)]))

    @property
    def mesh_space(self) -> str | None:
        """The standard space whose hemispheres have as many vertices as the atlas's, if there is one."""
        return next(
            (MESH_SPACES.get(len(self.columns[side])) for side in HEMISPHERE_BY_STRUCTURE if side in self.columns), None
        )

    def get_regions(self) -> pd.DataFrame:
        """Return the names and hemispheres, and positions if all are known: on fsaverage, and for voxels."""
        table = pd.DataFrame({"name": self.names, "hemisphere": None}, list(self.ids))
        if VOXEL_STRUCTURE in self.columns:
            sides = assign_hemispheres(*self._get_vertex_coordinates(VOXEL_STRUCTURE))
            table.loc[table.index[sides.index], "hemisphere"] = sides.to_numpy()
        sizes = self._compute_region_sizes()
        for structure, side in HEMISPHERE_BY_STRUCTURE.items():
            if structure in self.columns:
                table.loc[self._count_region_vertices(self.columns[structure]) == sizes, "hemisphere"] = side
        coordinates = [self._get_vertex_coordinates(structure) for structure in self.columns]
        columns, positions = (np.concatenate(parts) for parts in zip(*coordinates, strict=True))
        centroids = pd.DataFrame(positions, columns=list("xyz")).groupby(columns).mean()
        if len(centroids) == len(table):
            table[list("xyz")] = centroids.to_numpy()
        return table

    def find_bilateral_columns(self) -> list[int]:
        """Return the regions that are on both cortices, or whose voxels lie on both sides."""
        left, right = (set(np.unique(self.columns.get(side, -1)).tolist()) for side in HEMISPHERE_BY_STRUCTURE)
        bilateral = (left & right) - {-1}
        if VOXEL_STRUCTURE in self.columns:
            bilateral.update(find_bilateral_regions(*self._get_vertex_coordinates(VOXEL_STRUCTURE), in_mni=True))
        return sorted(bilateral)

    def get_support(self) -> None:
        """Return None, since a surface atlas has no support in a volume."""

    def extract(
        self,
        image: ImageLike,
        mask: ImageLike | None = None,
        transform: np.ndarray | None = None,
        progress: FractionCallback | None = None,
    ) -> RawSignals:
        """Read a run: a CIFTI file, either file of a pair, or a ``SurfaceImage``."""
        if not is_surface_run(image):
            name = image if isinstance(image, Path) else "The image"
            raise UnusableScanError(
                f"{name} is a volume, but the atlas is on a surface. Use a volume atlas, or surface runs.",
                code="space_mismatch",
            )
        sizes = self._compute_region_sizes()
        sums = None  # (volumes, regions), once the first chunk has shown the run's length.
        used, varying = np.zeros(len(sizes)), np.zeros(len(sizes))  # Vertex counts by region.
        read_count, run_structures = 0, set()
        for chunk in iter_surface_chunks(image):
            run_structures.add(chunk.structure)
            if chunk.structure not in self.columns:
                continue
            columns, reduction = self._sum_chunk(chunk, image)
            if sums is not None and len(sums) != len(reduction.signals):
                raise FileFormatError(
                    f"The hemispheres of {image} have {len(sums)} and {len(reduction.signals)} volumes.",
                    code="volume_count_mismatch",
                )
            sums = np.nan_to_num(reduction.signals) + (0 if sums is None else sums)
            used += self._count_region_vertices(columns[reduction.used])
            varying += self._count_region_vertices(columns[reduction.varies])
            read_count += len(columns)
            if progress:
                progress(min(read_count / sizes.sum(), 1))
            del chunk  # A GIFTI hemisphere is in memory: free it before the other is read.
        missing = [
            name.removeprefix("CIFTI_STRUCTURE_").lower()
            for name in HEMISPHERE_BY_STRUCTURE
            if name in set(self.columns) - run_structures
        ]
        if missing or sums is None:
            raise UnusableScanError(
                f"{image} lacks {' and '.join(missing) or 'the voxels'}, where the atlas has regions. Keep both "
                "hemispheres' files in one directory, named alike, or use an atlas of what the run covers.",
                code="missing_structure",
            )
        means = sums / np.where(used > 0, used, np.nan)
        return RawSignals(means, self.ids, np.minimum(varying / sizes, 1))

    def _sum_chunk(self, chunk: SurfaceChunk, path: Path) -> tuple[np.ndarray, VoxelReduction]:
        """Return the column of each labeled vertex of a chunk, and their regional sums."""
        atlas = self.columns[chunk.structure]
        if chunk.structure == VOXEL_STRUCTURE:
            voxels = nibabel.affines.apply_affine(np.linalg.inv(self.affine), chunk.indices)
            columns = ndimage.map_coordinates(atlas, voxels.T.round(), order=0, cval=-1)
        elif chunk.vertex_count == len(atlas):
            columns = atlas[chunk.indices]
        else:
            raise UnusableScanError(
                f"{path} has {chunk.vertex_count:,} vertices in a hemisphere, and the atlas {len(atlas):,}. "
                "Use the atlas on the run's mesh.",
                code="grid_mismatch",
            )
        vertices = np.flatnonzero(columns >= 0)
        vertices = vertices[np.argsort(columns[vertices], kind="stable")]
        columns = columns[vertices]
        reduction = reduce_voxels(
            chunk.open_blocks, vertices, lambda used: make_label_reducer(columns[used], len(self.ids), "sum")
        )
        return columns, reduction

    def _count_region_vertices(self, columns: np.ndarray) -> np.ndarray:
        return np.bincount(columns[columns >= 0], minlength=len(self.ids))

    def _compute_region_sizes(self) -> np.ndarray:
        return np.sum([self._count_region_vertices(columns) for columns in self.columns.values()], axis=0)

    def _get_vertex_coordinates(self, structure: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns of the labeled vertices whose positions are known, and those positions in mm."""
        columns = self.columns[structure]
        if structure == VOXEL_STRUCTURE:
            return columns[columns >= 0], nibabel.affines.apply_affine(self.affine, np.argwhere(columns >= 0))
        if not (self.fsaverage and structure in HEMISPHERE_BY_STRUCTURE and len(columns) in FSAVERAGE_SIZES):
            return np.zeros(0, int), np.zeros((0, 3))
        mesh = load_fsaverage("fsaverage5").pial.parts[HEMISPHERE_BY_STRUCTURE[structure]]  # Part of nilearn.
        vertices = np.flatnonzero(columns[: mesh.n_vertices] >= 0)
        return columns[vertices], mesh.coordinates[vertices]


def build_labeled_structures(keys: Mapping[str, np.ndarray], names: Sequence[str] = ()) -> dict[str, LabeledStructure]:
    """Return an atlas in memory by structure, from the keys of its "left" and "right" vertices and each key's name."""
    return {
        structure: LabeledStructure(
            np.where(keys[side] > 0, keys[side], -1).astype(int).ravel(), dict(enumerate(names))
        )
        for structure, side in HEMISPHERE_BY_STRUCTURE.items()
        if side in keys
    }


def _list_region_keys(labels: LabeledStructure) -> np.ndarray:
    keys = np.unique(labels.keys[labels.keys >= 0]).tolist()
    return np.array([key for key in keys if is_region_name(labels.names.get(key) or "")], int)
