"""Reading a 4-D image for an atlas: its blocks, its mean image and its overlap with the atlas."""

import math
from collections.abc import Callable, Iterator

import nibabel
import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.spatialimages import SpatialImage
from nilearn.image import resample_img, smooth_img
from nilearn.image.resampling import BoundingBoxError

from nilearn_glag._utils.interpolation import build_trilinear_weights
from nilearn_glag.exceptions import UnusableScanError
from nilearn_glag.io.images import (
    BlockStream,
    ImageLike,
    get_image_name,
    open_block_stream,
    open_image,
    read_first_volume,
)
from nilearn_glag.maskers.extraction import FractionCallback, Reducer, VoxelReduction, reduce_voxels
from nilearn_glag.maskers.label_images import Grid, resample_labels
from nilearn_glag.registration.affine import Volume, resample_to_working_grid, transform_points

MIN_FIELD_OF_VIEW_FRACTION = 0.2  # Of the atlas, which must be in an image's field of view.
MIN_OVERLAP = 0.6  # The fraction of the visible atlas that must lie in the brain.
MAX_BACKGROUND_INTENSITY_RATIO = 0.1  # The background of a raw image is below this fraction of the brain's intensity.
MIN_POSITIVE_FRACTION = 0.8  # In raw intensities at least this fraction of voxels is positive; in centered ones, half.
MEAN_IMAGE_VOLUME_COUNT = 64  # Evenly spaced volumes in the mean image. More cost time and add no detail.


class VolumeRun:
    """A 4-D image as blocks of volumes, optionally smoothed and resampled. A pass also accumulates its mean image."""

    def __init__(
        self,
        image: SpatialImage,
        progress: FractionCallback | None,
        grid: Grid | None = None,
        smoothing_fwhm: float | None = None,
    ) -> None:
        self.image = image
        self.grid = image if grid is None else grid
        self.progress = progress
        self.smoothing_fwhm = smoothing_fwhm
        self._mean = np.zeros(math.prod(image.shape[:3]))

    def read(self, voxels: np.ndarray, make_reducer: Callable[[np.ndarray], Reducer]) -> VoxelReduction:
        """Reduce some of the grid's voxels, as `reduce_voxels` does."""
        return reduce_voxels(self._open_blocks, voxels, make_reducer)

    def compute_field_of_view_mask(self) -> np.ndarray:
        """Return a Boolean mask of the grid's voxels, in Fortran order, that are in the image's field of view."""
        return np.ones(math.prod(self.grid.shape[:3]), bool)

    def _open_blocks(self) -> BlockStream:
        """Return blocks of shape (volumes, voxels of the grid), with their slope and intercept."""
        stored, slope, intercept = open_block_stream(self.image)
        tracked = self._track_blocks(stored, slope, intercept)
        if self.grid is self.image and not np.any(self.smoothing_fwhm):
            return tracked, slope, intercept
        return (self._resample_block(block * np.float64(slope) + intercept) for block in tracked), 1.0, 0.0

    def compute_mean_image(self, mask: ImageLike | None) -> Volume:
        """Return the mean image of the last pass, within a brain mask if there is one."""
        values = np.nan_to_num(self._mean, posinf=0, neginf=0) * VolumeRun(self.image, None).resample_mask(mask)
        values = values.reshape(self.image.shape[:3], order="F")
        return resample_to_working_grid(Volume(values, self.image.affine))

    def resample_mask(self, mask: ImageLike | None) -> np.ndarray:
        """Return a brain mask on the grid's voxels, in Fortran order."""
        if mask is None:
            return np.ones(math.prod(self.grid.shape[:3]), bool)
        image = open_image(mask)
        binary = self._build_mask_image(np.nan_to_num(read_first_volume(image)) != 0, image.affine)
        return resample_labels(binary, self.grid).ravel(order="F") > 0

    def check_overlap(
        self, reduction: VoxelReduction, visible_fraction: float, weights: np.ndarray | None = None
    ) -> None:
        """Reject an image whose brain does not overlap the atlas. ``weights`` has one value for each voxel."""
        in_brain = reduction.varies
        if in_brain.any() and np.mean(reduction.first_values[in_brain] > 0) > MIN_POSITIVE_FRACTION:
            brain_intensity = np.quantile(reduction.first_values[in_brain], 0.9)
            in_brain = in_brain & (reduction.first_values > MAX_BACKGROUND_INTENSITY_RATIO * brain_intensity)
        overlap = np.average(in_brain, weights=weights) if len(in_brain) else 0
        if visible_fraction < MIN_FIELD_OF_VIEW_FRACTION or overlap < MIN_OVERLAP:
            raise UnusableScanError(
                f"{get_image_name(self.image)} does not seem to be in the atlas's space: its overlap with the atlas is "
                f"only {visible_fraction * overlap:.0%}. Normalize it to that space, or use an atlas in its own space.",
                code="low_atlas_overlap",
            )

    def _build_mask_image(self, mask: np.ndarray, affine: np.ndarray) -> nibabel.Nifti1Image:
        """Return a mask in the run's space as an image in the atlas's space."""
        return nibabel.Nifti1Image(mask.astype(np.int32), affine)

    def _track_blocks(self, stored: Iterator[np.ndarray], slope: float, intercept: float) -> Iterator[np.ndarray]:
        volume_count = math.prod(self.image.shape[3:])
        step = math.ceil(volume_count / MEAN_IMAGE_VOLUME_COUNT)
        total, read_count = np.zeros(len(self._mean)), 0
        for block in stored:
            with np.errstate(invalid="ignore"):  # Infinities of both signs.
                for volume in block[-read_count % step :: step]:
                    total += volume
            yield block
            read_count += len(block)
            if self.progress:
                self.progress(read_count / volume_count)
        self._mean = total / math.ceil(volume_count / step) * slope + intercept

    def _resample_block(self, block: np.ndarray) -> np.ndarray:
        part = nibabel.Nifti1Image(block.reshape(-1, *self.image.shape[2::-1]).T, self.image.affine)
        if self.grid is not self.image:
            try:
                part = resample_img(part, self.grid.affine, self.grid.shape)
            except BoundingBoxError as error:
                raise UnusableScanError(
                    f"{get_image_name(self.image)} does not overlap the atlas. Normalize it to the atlas's space.",
                    code="low_atlas_overlap",
                ) from error
        return smooth_img(part, self.smoothing_fwhm).get_fdata().T.reshape(len(block), -1)


class TransformedRun(VolumeRun):
    """A misregistered run, resampled to the atlas. ``transform`` maps the atlas's coordinates in mm to the run's.

    Interpolation is linear: nearest neighbor leaves errors of half a voxel, which change the connectome.
    """

    def __init__(
        self, image: SpatialImage, progress: FractionCallback | None, support: Volume, transform: np.ndarray
    ) -> None:
        super().__init__(image, progress, build_bounding_grid(support, image))
        self.transform = transform

    def read(self, voxels: np.ndarray, make_reducer: Callable[[np.ndarray], Reducer]) -> VoxelReduction:
        """Reduce some of the grid's voxels, as `reduce_voxels` does."""
        indices = np.transpose(np.unravel_index(voxels, self.grid.shape, order="F"))
        to_image = np.linalg.inv(self.image.affine) @ self.transform @ self.grid.affine
        # A voxel is in view up to its edge, half a step beyond its center.
        positions = np.clip(transform_points(indices, to_image), 0, np.subtract(self.image.shape[:3], 1))
        weights = build_trilinear_weights(positions, self.image.shape[:3])
        needed = np.unique(weights.indices)
        weights = weights[:, needed]

        def open_blocks() -> BlockStream:
            stored, slope, intercept = open_block_stream(self.image)
            tracked = self._track_blocks(stored, slope, intercept)
            return ((weights @ block.take(needed, axis=1).T.astype(float)).T for block in tracked), slope, intercept

        return reduce_voxels(open_blocks, np.arange(len(voxels)), make_reducer)

    def compute_field_of_view_mask(self) -> np.ndarray:
        """Return a Boolean mask of the grid's voxels, in Fortran order, that are in the image's field of view."""
        voxels = np.indices(self.grid.shape).reshape(3, -1, order="F").T
        return ~is_outside_field_of_view(voxels, self.transform @ self.grid.affine, self.image)

    def _build_mask_image(self, mask: np.ndarray, affine: np.ndarray) -> nibabel.Nifti1Image:
        return super()._build_mask_image(mask, np.linalg.inv(self.transform) @ affine)


def build_bounding_grid(support: Volume, image: SpatialImage) -> Volume:
    """Return an empty volume on the image's voxel lattice that encloses the atlas."""
    voxels = transform_points(np.argwhere(support.values), np.linalg.inv(image.affine) @ support.affine)
    margin = np.ceil(voxel_sizes(support.affine).max() / voxel_sizes(image.affine))
    first, last = np.floor(voxels.min(axis=0)) - margin, np.ceil(voxels.max(axis=0)) + margin
    return Volume(np.zeros((last - first + 1).astype(int), bool), image.affine @ from_matvec(np.eye(3), first))


def is_outside_field_of_view(voxels: np.ndarray, affine: np.ndarray, grid: Grid) -> np.ndarray:
    """Return which of an atlas's voxels, of shape (voxels, 3), lie outside an image's field of view."""
    indices = transform_points(voxels, np.linalg.inv(grid.affine) @ affine)
    return np.asarray(((indices < -0.5) | (indices > np.array(grid.shape[:3]) - 0.5)).any(axis=1))


def compute_voxel_volume_ratio(affine: np.ndarray, grid: Grid) -> float:
    """Return the ratio of an atlas's voxel volume to a grid's."""
    return float(abs(np.linalg.det(affine) / np.linalg.det(grid.affine)))
