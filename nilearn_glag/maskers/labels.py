"""Atlases that give each voxel one label."""

import nibabel
import numpy as np
import pandas as pd
from nibabel.spatialimages import SpatialImage

from nilearn_glag.exceptions import FileFormatError, UnusableScanError
from nilearn_glag.io.images import ImageLike, get_image_name, open_image
from nilearn_glag.maskers.anatomy import find_bilateral_regions
from nilearn_glag.maskers.extraction import FractionCallback, RawSignals, hash_contents, make_label_reducer
from nilearn_glag.maskers.label_images import is_same_grid, load_atlas, region_centroids, resample_labels
from nilearn_glag.maskers.volumes import TransformedRun, VolumeRun, compute_voxel_volume_ratio, is_outside_field_of_view
from nilearn_glag.registration.affine import Volume


class LabelExtractor:
    """Reduces the voxels of each label to one signal. The options are those of ``NiftiLabelsMasker``."""

    method = "Voxel time series were averaged within the regions of"

    def __init__(
        self,
        atlas: ImageLike,
        background_label: int = 0,
        strategy: str = "mean",
        smoothing_fwhm: float | None = None,
        resampling_target: str | None = "data",
    ) -> None:
        self.atlas = load_atlas(atlas)
        self.labels = np.setdiff1d(self.atlas.dataobj, background_label)
        self.ids = tuple(self.labels.astype(str).tolist())
        self.strategy, self.smoothing_fwhm, self.resampling_target = strategy, smoothing_fwhm, resampling_target
        if not self.ids:
            raise FileFormatError(
                f"{get_image_name(open_image(atlas))} has no label but the background. Pass an atlas.",
                code="invalid_atlas",
            )
        # Regions are numbered from 1 in the order of their columns, so that 0 is free for what lies outside.
        values = np.asarray(self.atlas.dataobj)
        self.numbers = np.where(values == background_label, 0, np.searchsorted(self.labels, values) + 1).astype("i2")
        options = repr([self.ids, strategy, smoothing_fwhm, resampling_target])
        self.fingerprint = hash_contents(self.numbers, self.atlas.affine, options)

    def get_regions(self) -> pd.DataFrame:
        """Return each region's centroid."""
        return region_centroids(nibabel.Nifti1Image(self.numbers, self.atlas.affine)).set_axis(self.ids)

    def find_bilateral_columns(self, in_mni: bool) -> list[int]:
        """Return the regions that have a part in each hemisphere."""
        positions = nibabel.affines.apply_affine(self.atlas.affine, np.argwhere(self.numbers))
        return find_bilateral_regions(self.numbers[self.numbers > 0] - 1, positions, in_mni)

    def get_support(self) -> Volume:
        """Return the labeled voxels."""
        return Volume(self.numbers > 0, self.atlas.affine)

    def extract(
        self,
        image: ImageLike,
        mask: ImageLike | None = None,
        transform: np.ndarray | None = None,
        progress: FractionCallback | None = None,
    ) -> RawSignals:
        """See `Extractor.extract`."""
        image = open_image(image)
        atlas = nibabel.Nifti1Image(self.numbers, self.atlas.affine)
        run = (
            self._open_run(image, progress)
            if transform is None
            else TransformedRun(image, progress, self.get_support(), transform)
        )
        numbers = resample_labels(atlas, run.grid).ravel(order="F")
        visible = (numbers > 0) & run.compute_field_of_view_mask()
        voxels = np.flatnonzero(visible & run.resample_mask(mask))
        voxels = voxels[np.argsort(numbers[voxels], kind="stable")]
        columns = numbers[voxels] - 1
        reduction = run.read(voxels, lambda used: make_label_reducer(columns[used], len(self.ids), self.strategy))

        labeled = np.argwhere(self.numbers)
        off_grid = self.numbers[tuple(labeled[is_outside_field_of_view(labeled, atlas.affine, run.grid)].T)]
        volume_ratio = compute_voxel_volume_ratio(atlas.affine, run.grid)
        expected = self._count_region_voxels(numbers) + volume_ratio * self._count_region_voxels(off_grid)
        run.check_overlap(reduction, visible.sum() / max(expected.sum(), 1))
        coverage = np.bincount(columns, reduction.varies, len(self.ids)) / np.maximum(expected, 1)
        return RawSignals(reduction.signals, self.ids, coverage, run.compute_mean_image(mask))

    def _open_run(self, image: SpatialImage, progress: FractionCallback | None) -> VolumeRun:
        resampled = not is_same_grid(self.atlas, image)
        if resampled and self.resampling_target is None:
            raise UnusableScanError(
                f'{get_image_name(image)} is not on the atlas\'s grid. Use resampling_target="data".',
                code="grid_mismatch",
            )
        grid = self.atlas if resampled and self.resampling_target == "labels" else image
        return VolumeRun(image, progress, grid, self.smoothing_fwhm)

    def _count_region_voxels(self, numbers: np.ndarray) -> np.ndarray:
        return np.bincount(numbers, minlength=len(self.ids) + 1)[1:]
