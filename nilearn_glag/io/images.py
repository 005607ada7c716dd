"""Opening images, and reading a 4-D one a few volumes at a time."""

import math
import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import nibabel
import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy
from nibabel.brikhead import AFNIHeaderError, AFNIImage
from nibabel.filename_parser import splitext_addext
from nibabel.spatialimages import SpatialImage

from nilearn_glag._utils.limits import MAX_VOXELS, check_volume_count
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.files import StrPath, check_array_size, require_file, translate_decoding_errors

BLOCK_BYTES = 2**22  # Small enough to be reduced while it is still in the processor's cache.
IMAGE_NAME = re.compile(r"(?i)(?<!\.ptseries)(?<!\.pconn)\.(nii|hdr|img|head|brik|gii|mgh|mgz)(\.gz|\.bz2)?$")
GIFT_TIME_COURSES = re.compile(r"(?i)_timecourses_ica_.*\.(nii|hdr|img)(\.gz)?$")  # Shape (volumes, components).
# Formats that keep an image in several files. SPM puts an Analyze image's position in a .mat file.
MULTI_FILE_EXTENSIONS = ((".hdr", ".img", ".mat"), (".head", ".brik"))

type ImageLike = StrPath | SpatialImage
type BlockStream = tuple[Iterator[np.ndarray], float, float]  # Blocks (volumes, voxels), slope and intercept.


def is_image(path: Path) -> bool:
    """Return whether a file name is that of a volume or a surface, rather than of regional time series."""
    return bool(IMAGE_NAME.search(path.name)) and not GIFT_TIME_COURSES.search(path.name)


def read_time_courses(path: Path) -> np.ndarray:
    """Return the matrix that GIFT stores as a two-dimensional image."""
    with translate_decoding_errors(path):
        image = nibabel.load(path)
        if not isinstance(image, SpatialImage) or image.ndim < 2 or math.prod(image.shape[2:]) > 1:
            raise FileFormatError(
                f"{path} is named as GIFT's time courses, but is not two-dimensional. Rename it.", code="invalid_image"
            )
        check_array_size(image.shape, path)
        return np.asarray(image.dataobj, float).reshape(image.shape[:2])


def list_image_files(path: Path) -> list[Path]:
    """Return the file, and those that hold the rest of its image."""
    stem, extension, _ = splitext_addext(path.name)
    extensions = next((members for members in MULTI_FILE_EXTENSIONS if extension.lower() in members), ())
    match_case = str.upper if extension.isupper() else str.lower
    others = [
        path.with_name(stem + match_case(member) + compression)
        for member in extensions
        for compression in ("", ".gz", ".bz2")
    ]
    return [path, *(other for other in others if other != path and other.is_file())]


def open_image(image: ImageLike) -> SpatialImage:
    """Return an image whose header has been checked, without reading its data."""
    if isinstance(image, str | PathLike):
        file = require_file(image)
        with translate_decoding_errors(file, AFNIHeaderError, KeyError):
            loaded = nibabel.load(file)
            if isinstance(loaded, AFNIImage):  # Otherwise nibabel decompresses it again for every block.
                loaded = nibabel.load(file, keep_file_open=True)
        if not isinstance(loaded, SpatialImage):
            raise FileFormatError(
                f"{file} contains values on a surface, but a volume is needed here.", code="wrong_file_type"
            )
        image = loaded
    if not isinstance(image, SpatialImage):
        raise TypeError(f"Expected a volume image or its path, got {type(image).__name__}.")
    if image.ndim == 2:
        raise FileFormatError(
            f"{get_image_name(image)} has shape {image.shape}, so it may hold time series rather than voxels. Keep "
            "GIFT's file name (*_timecourses_ica_*.nii), or save the matrix as .npy.",
            code="invalid_image",
        )
    if not 3 <= image.ndim <= 4 or min(image.shape) < 1 or math.prod(image.shape[:3]) > MAX_VOXELS:
        raise FileFormatError(
            f"{get_image_name(image)} has shape {image.shape}. An image must have 3 or 4 dimensions, and at most "
            f"{MAX_VOXELS:,} voxels in a volume. Export it again.",
            code="invalid_image",
        )
    if image.get_data_dtype().kind not in "biuf":
        raise FileFormatError(
            f"{get_image_name(image)} contains values of type {image.get_data_dtype()}. Pass a magnitude image.",
            code="invalid_image",
        )
    if image.affine is None or not np.isfinite(image.affine).all() or np.linalg.det(image.affine) == 0:
        raise FileFormatError(
            f"{get_image_name(image)} has no usable affine. Export it again, with its position in space.",
            code="invalid_image",
        )
    check_volume_count(math.prod(image.shape[3:]), get_image_name(image))
    return image


def get_image_name(image: SpatialImage) -> str:
    """Return an image's name for error messages."""
    return str(image.get_filename() or "The image")


def read_first_volume(image: SpatialImage) -> np.ndarray:
    """Return the first volume, without caching it in the image."""
    with translate_decoding_errors(get_image_name(image)):
        return np.asarray(image.dataobj[..., 0] if image.ndim == 4 else image.dataobj)


def open_block_stream(image: SpatialImage) -> BlockStream:
    """Return blocks of shape (volumes, voxels in Fortran order), with the slope and intercept that scale them."""
    voxel_count, volume_count = math.prod(image.shape[:3]), math.prod(image.shape[3:])
    step = max(1, BLOCK_BYTES // (voxel_count * image.get_data_dtype().itemsize))
    counts = [min(step, volume_count - start) for start in range(0, volume_count, step)]
    source = image.dataobj
    if type(source) is ArrayProxy and not image.in_memory and str(source.file_like).lower().endswith((".gz", ".mgz")):
        return (
            _iter_decompressed_blocks(Path(source.file_like), source, voxel_count, counts),
            source.slope,
            source.inter,
        )
    return _iter_sliced_blocks(image, voxel_count, step, volume_count), 1.0, 0.0


def _iter_sliced_blocks(image: SpatialImage, voxel_count: int, step: int, volume_count: int) -> Iterator[np.ndarray]:
    with translate_decoding_errors(get_image_name(image)):
        for start in range(0, volume_count, step):
            block = image.dataobj[..., start : start + step] if image.ndim == 4 else image.dataobj
            yield np.asarray(block).T.reshape(-1, voxel_count)


def _iter_decompressed_blocks(
    file: Path, proxy: ArrayProxy, voxel_count: int, counts: list[int]
) -> Iterator[np.ndarray]:
    """Decompress each block into one reused buffer."""
    buffer = np.empty((counts[0], voxel_count), proxy.dtype)
    with translate_decoding_errors(file), igzip.open(file) as stream:
        stream.read(proxy.offset)
        for count in counts:
            if stream.readinto(buffer[:count].view(np.uint8).reshape(-1)) < buffer[:count].nbytes:
                raise EOFError("it ends before its last volume")
            yield buffer[:count]
        stream.read(BLOCK_BYTES)  # Reaching the end verifies the checksum.
