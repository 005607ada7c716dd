"""Runs and atlases on the cortical surface: CIFTI files, and GIFTI or FreeSurfer pairs."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeGuard
from xml.parsers.expat import ExpatError

import nibabel
import numpy as np
from nibabel.cifti2 import BrainModelAxis, LabelAxis, SeriesAxis
from nilearn.surface import SurfaceImage

from nilearn_glag._utils.limits import check_volume_count
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io import images
from nilearn_glag.io.cifti import open_cifti
from nilearn_glag.io.files import translate_decoding_errors

CORTEX_LEFT, CORTEX_RIGHT = "CIFTI_STRUCTURE_CORTEX_LEFT", "CIFTI_STRUCTURE_CORTEX_RIGHT"
VOXEL_STRUCTURE = "voxels"  # The structure that represents all of a CIFTI file's voxels.
SURFACE_CHUNK_BYTES = 2**22  # A few copies of a chunk exist at once, for each run that is being read.
HEMISPHERE_TOKENS = (("hemi-L", "hemi-R"), ("lh", "rh"), ("LH", "RH"), ("left", "right"), ("Left", "Right"), ("L", "R"))
CIFTI_NAME = re.compile(r"(?i)\.d(tseries|label|scalar)\.nii(\.gz)?$")
HEMISPHERE_FILE_NAME = re.compile(r"(?i)\.(gii(\.gz)?|annot)$")


@dataclass(frozen=True)
class SurfaceChunk:
    """The time series of some of one structure's vertices.

    ``indices`` are vertex numbers or, for `VOXEL_STRUCTURE`, coordinates in mm of shape (voxels, 3).
    """

    structure: str
    vertex_count: int
    indices: np.ndarray
    open_blocks: Callable[[], images.BlockStream]


@dataclass(frozen=True)
class LabeledStructure:
    """A key for every vertex of a structure, -1 where there is none, and the keys' names.

    For `VOXEL_STRUCTURE` the keys are a 3-D array, with the given ``affine``.
    """

    keys: np.ndarray
    names: dict[int, str]
    affine: np.ndarray | None = None


def is_surface(path: Path) -> bool:
    """Return whether a file is a surface. FreeSurfer uses one format for volumes too, so there the shape decides."""
    if path.suffix.lower() in (".mgh", ".mgz") and path.is_file():
        return tuple(images.open_image(path).shape[1:3]) == (1, 1)
    return bool(CIFTI_NAME.search(path.name) or HEMISPHERE_FILE_NAME.search(path.name))


def is_surface_run(image: object) -> TypeGuard[Path | SurfaceImage]:
    """Return whether a run, in a file or in memory, is on a surface."""
    return isinstance(image, SurfaceImage) or (isinstance(image, Path) and is_surface(image))


def find_hemisphere_files(path: Path) -> dict[str, Path]:
    """Return the files of a GIFTI or FreeSurfer pair that exist, by structure, given either of them."""
    for tokens in HEMISPHERE_TOKENS:
        side = re.compile(rf"(?<![A-Za-z0-9])({'|'.join(tokens)})(?![A-Za-z0-9])")
        if side.search(path.name):
            left, right = (path.with_name(side.sub(token, path.name)) for token in tokens)
            return {
                structure: file for structure, file in ((CORTEX_LEFT, left), (CORTEX_RIGHT, right)) if file.is_file()
            }
    raise FileFormatError(
        f"The name of {path} does not say which hemisphere it holds. Name the pair alike, with hemi-L and hemi-R, "
        "or lh and rh.",
        code="unknown_hemisphere",
    )


def list_surface_files(path: Path) -> list[Path]:
    """Return the files of a surface run or atlas, the left hemisphere first."""
    return [path] if CIFTI_NAME.search(path.name) else list(find_hemisphere_files(path).values())


def is_redundant_right_hemisphere(path: Path, paths: Sequence[Path]) -> bool:
    """Return whether a file is the right hemisphere of a pair whose left hemisphere is in ``paths``."""
    first = list_surface_files(path)[0] if is_surface(path) else path
    return first != path and first in paths


def iter_surface_chunks(path: Path | SurfaceImage) -> Iterator[SurfaceChunk]:
    """Yield a run in chunks of bounded size."""
    if isinstance(path, SurfaceImage):
        for side, values in path.data.parts.items():
            yield _build_in_memory_chunk(CORTEX_LEFT if side == "left" else CORTEX_RIGHT, np.atleast_2d(values.T))
        return
    if CIFTI_NAME.search(path.name):
        yield from _iter_cifti_chunks(path)
        return
    for structure, file in find_hemisphere_files(path).items():
        if HEMISPHERE_FILE_NAME.search(file.name):
            yield _build_in_memory_chunk(structure, _read_gifti_series(file, structure))
        else:
            image = images.open_image(file)
            yield SurfaceChunk(
                structure, image.shape[0], np.arange(image.shape[0]), partial(images.open_block_stream, image)
            )


def read_surface_labels(path: Path) -> dict[str, LabeledStructure]:
    """Read a ``.dlabel.nii``, or a pair of ``.label.gii`` or ``.annot`` files, by structure."""
    if CIFTI_NAME.search(path.name):
        return _read_cifti_labels(path)
    return {
        structure: _read_hemisphere_labels(file, structure) for structure, file in find_hemisphere_files(path).items()
    }


def _iter_cifti_chunks(path: Path) -> Iterator[SurfaceChunk]:
    """Yield ranges of vertices, since CIFTI stores each vertex's time series contiguously."""
    series, models, matrix = open_cifti(path)
    if not (isinstance(series, SeriesAxis) and isinstance(models, BrainModelAxis)):
        raise FileFormatError(
            f"{path} is not a dense time series. Pass the run's .dtseries.nii; pass an atlas with --atlas.",
            code="wrong_file_type",
        )
    check_volume_count(len(series), str(path))
    step = max(1, SURFACE_CHUNK_BYTES // (len(series) * matrix.dtype.itemsize))
    for structure, columns, model in models.iter_structures():
        on_surface = structure in model.nvertices
        indices = model.vertex if on_surface else nibabel.affines.apply_affine(model.affine, model.voxel)
        for start in range(0, len(model), step):
            stop = min(start + step, len(model))
            with translate_decoding_errors(path):
                values = np.asarray(matrix[:, columns.start + start : columns.start + stop])
            size = model.nvertices.get(structure, 0)
            yield SurfaceChunk(
                structure if on_surface else VOXEL_STRUCTURE,
                size,
                indices[start:stop],
                partial(_split_into_blocks, values),
            )


def _build_in_memory_chunk(structure: str, volumes: np.ndarray | list[np.ndarray]) -> SurfaceChunk:
    size = len(volumes[0])
    return SurfaceChunk(structure, size, np.arange(size), partial(_split_into_blocks, volumes))


def _split_into_blocks(volumes: np.ndarray | list[np.ndarray]) -> images.BlockStream:
    step = max(1, images.BLOCK_BYTES // volumes[0].nbytes)
    return (np.asarray(volumes[start : start + step]) for start in range(0, len(volumes), step)), 1.0, 0.0


def _open_gifti(file: Path, structure: str) -> nibabel.GiftiImage:
    with translate_decoding_errors(file, ExpatError):
        image = nibabel.GiftiImage.from_filename(file)
        arrays = image.darrays
    if not arrays:
        raise FileFormatError(f"{file} contains no data. Export it again.", code="empty_file")
    declared = image.meta.get("AnatomicalStructurePrimary") or arrays[0].meta.get("AnatomicalStructurePrimary")
    if declared == ("CortexRight" if structure == CORTEX_LEFT else "CortexLeft"):
        raise FileFormatError(
            f"{file} contains {declared}, but its name says the other hemisphere. Correct its name.",
            code="hemisphere_mismatch",
        )
    return image


def _read_gifti_series(file: Path, structure: str) -> np.ndarray | list[np.ndarray]:
    """Return the volumes. GIFTI has an array for each, or one array of shape (vertices, volumes)."""
    if file.suffix.lower() == ".annot":
        raise FileFormatError(f"{file} is an atlas, not a run. Pass it with --atlas.", code="wrong_file_type")
    arrays = [array.data for array in _open_gifti(file, structure).darrays]
    if len(arrays) == 1 and arrays[0].ndim == 2:
        return arrays[0].T
    if any(array.size != len(arrays[0]) for array in arrays):
        raise FileFormatError(
            f"{file} contains no time series; it may be a mesh. Pass the run's .func.gii.", code="wrong_file_type"
        )
    return [array.ravel() for array in arrays]


def _read_hemisphere_labels(file: Path, structure: str) -> LabeledStructure:
    if file.suffix.lower() == ".annot":
        with translate_decoding_errors(file, IndexError):
            keys, _, names = nibabel.freesurfer.read_annot(file)
            return LabeledStructure(keys.astype(int), {key: name.decode() for key, name in enumerate(names)})
    if not HEMISPHERE_FILE_NAME.search(file.name):
        return LabeledStructure(_to_label_keys(images.read_first_volume(images.open_image(file)), file, 1), {})
    image = _open_gifti(file, structure)
    first = image.darrays[0].data
    keys = _to_label_keys(first, file, len(image.darrays) * first.size // len(first))
    return LabeledStructure(keys, {label.key: label.label for label in image.labeltable.labels if label.key})


def _read_cifti_labels(path: Path) -> dict[str, LabeledStructure]:
    maps, models, matrix = open_cifti(path)
    if not isinstance(models, BrainModelAxis):
        raise FileFormatError(
            f"{path} is not a dense label file. Pass the atlas's .dlabel.nii.", code="wrong_file_type"
        )
    with translate_decoding_errors(path):
        keys = _to_label_keys(matrix[0], path, len(maps))
    names = {key: name for key, (name, _) in maps.label[0].items()} if isinstance(maps, LabelAxis) else {}
    structures = {}
    for structure, size in models.nvertices.items():
        in_structure = (models.name == structure) & models.surface_mask
        structures[structure] = LabeledStructure(np.full(size, -1), names)
        structures[structure].keys[models.vertex[in_structure]] = keys[in_structure]
    if models.volume_mask.any():
        structures[VOXEL_STRUCTURE] = LabeledStructure(np.full(models.volume_shape, -1), names, models.affine)
        structures[VOXEL_STRUCTURE].keys[tuple(models.voxel[models.volume_mask].T)] = keys[models.volume_mask]
    return structures


def _to_label_keys(values: np.ndarray, file: Path, map_count: int) -> np.ndarray:
    """Return integer labels, with -1 for the background, which these formats store as 0."""
    if map_count != 1:
        raise FileFormatError(
            f"{file} contains {map_count} maps, but an atlas on a surface is one map of labels. Pick one.",
            code="invalid_atlas",
        )
    values = np.nan_to_num(np.ravel(values))
    if not np.allclose(values, values.round()):
        raise FileFormatError(
            f"{file} contains fractions, so it is not a map of labels. Pass the atlas's label file.",
            code="invalid_atlas",
        )
    return np.where(values > 0, values.round(), -1).astype(int)
