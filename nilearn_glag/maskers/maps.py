"""Probabilistic atlases, in which each region is a map of weights."""

import nibabel
import numpy as np
import pandas as pd
from scipy import linalg, sparse

from nilearn_glag._utils.interpolation import build_trilinear_weights
from nilearn_glag._utils.limits import check_region_count
from nilearn_glag.core.scan import make_default_labels
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.images import ImageLike, get_image_name, open_block_stream, open_image
from nilearn_glag.maskers.extraction import FractionCallback, RawSignals, Reducer, hash_contents
from nilearn_glag.maskers.label_images import Grid
from nilearn_glag.maskers.volumes import TransformedRun, VolumeRun, compute_voxel_volume_ratio, is_outside_field_of_view
from nilearn_glag.registration.affine import Volume

MIN_PEAK_FRACTION = 0.5  # A map's position is that of its voxels above this fraction of its peak.
MIDLINE_TOLERANCE_MM = 6.0  # A map that comes this close to the midline is not bilateral.
MIN_LABEL_VALUE = 0.99  # Labels start at 1, less rounding, where a map's weights fade towards 0.
COVERAGE_DIGITS = 6  # The weights are single precision, and full coverage must be exactly 1.


class MapsExtractor:
    """Fits the maps to each volume by least squares, as ``NiftiMapsMasker`` does. The maps are held sparsely."""

    method = "Regional time series were estimated by least-squares regression on the maps of"

    def __init__(self, atlas: ImageLike) -> None:
        image = open_image(atlas)
        check_region_count(image.shape[3], get_image_name(image))
        blocks, slope, intercept = open_block_stream(image)
        rows = [
            sparse.csr_array(np.nan_to_num(block * np.float32(slope) + np.float32(intercept), posinf=0, neginf=0))
            for block in blocks
        ]
        self.maps = sparse.vstack(rows, format="csr")  # (regions, voxels in Fortran order)
        self.shape, self.affine = image.shape[:3], image.affine
        self.ids = tuple(make_default_labels(image.shape[3]))
        self.fingerprint = hash_contents(
            self.maps.data, self.maps.indices, self.maps.indptr, self.affine, repr(self.shape)
        )
        _check_probabilistic_maps(self.maps, get_image_name(image))

    def get_regions(self) -> pd.DataFrame:
        """Return the centroid of each map's peak region; for a bilateral map, in the stronger hemisphere."""
        centroids = np.full((len(self.ids), 3), np.nan)
        for region in np.flatnonzero(np.diff(self.maps.indptr)):
            row = self.maps[[region]]
            weights = np.abs(row.data)
            core = weights >= MIN_PEAK_FRACTION * weights.max()
            positions = nibabel.affines.apply_affine(self.affine, self._to_voxel_indices(row.indices[core]))
            weights, x = weights[core], positions[:, 0]
            if np.abs(x).min() > MIDLINE_TOLERANCE_MM:  # A bilateral map's centroid would lie outside it.
                weights = weights * (x * x[weights.argmax()] > 0)
            centroids[region] = np.average(positions, axis=0, weights=weights)
        return pd.DataFrame(centroids, list(self.ids), list("xyz"))

    def get_support(self) -> Volume:
        """Return the voxels with a nonzero weight in any map."""
        return Volume((abs(self.maps).sum(axis=0) > 0).reshape(self.shape, order="F"), self.affine)

    def extract(
        self,
        image: ImageLike,
        mask: ImageLike | None = None,
        transform: np.ndarray | None = None,
        progress: FractionCallback | None = None,
    ) -> RawSignals:
        """See `Extractor.extract`."""
        image = open_image(image)
        run = (
            VolumeRun(image, progress)
            if transform is None
            else TransformedRun(image, progress, self.get_support(), transform)
        )
        maps = self._resample_maps(run.grid)
        on_grid = abs(maps).sum(axis=1, dtype=float)  # (regions,)
        weights = abs(maps).sum(axis=0) * run.compute_field_of_view_mask()  # (voxels,)
        voxels = np.flatnonzero((weights > 0) & run.resample_mask(mask))
        maps = maps[:, voxels].astype(float)
        reduction = run.read(voxels, lambda used: _make_least_squares_reducer(maps[:, used]))

        weighted = np.unique(self.maps.indices)
        outside = weighted[is_outside_field_of_view(self._to_voxel_indices(weighted), self.affine, run.grid)]
        off_grid = abs(self.maps[:, outside]).sum(axis=1, dtype=float)
        expected = on_grid + compute_voxel_volume_ratio(self.affine, run.grid) * off_grid
        run.check_overlap(reduction, weights.sum() / expected.sum(), weights[voxels])
        coverage = np.divide(abs(maps) @ reduction.varies, expected, np.zeros(len(expected)), where=expected > 0)
        return RawSignals(reduction.signals, self.ids, coverage.round(COVERAGE_DIGITS), run.compute_mean_image(mask))

    def _to_voxel_indices(self, flat: np.ndarray) -> np.ndarray:
        return np.transpose(np.unravel_index(flat, self.shape, order="F"))

    def _resample_maps(self, grid: Grid) -> sparse.csr_array:
        """Return the maps at an image's voxels, interpolated linearly as nilearn does."""
        if grid.shape[:3] == self.shape and np.allclose(grid.affine, self.affine):
            return self.maps
        voxels = np.indices(grid.shape[:3]).reshape(3, -1, order="F").T
        positions = nibabel.affines.apply_affine(np.linalg.inv(self.affine) @ grid.affine, voxels)
        return sparse.csr_array(self.maps @ build_trilinear_weights(positions, self.shape).T)


def _make_least_squares_reducer(maps: sparse.csr_array) -> Reducer:
    """Return the reducer for maps of shape (regions, voxels). A map without voxels gets NaN."""
    gram = (maps @ maps.T).toarray()
    nonempty = gram.diagonal() > 0
    # Maps of very different strength would otherwise look dependent.
    norms = np.sqrt(np.where(nonempty, gram.diagonal(), 1))
    inverse = linalg.pinvh(gram / np.outer(norms, norms)) / np.outer(norms, norms)
    return lambda values: np.where(nonempty, (inverse @ (maps @ values.T)).T, np.nan)


def _check_probabilistic_maps(maps: sparse.csr_array, name: str) -> None:
    """Reject a run, or a stack of label images such as Craddock's 43. Their volumes all have the same support."""
    if not maps.nnz:
        raise FileFormatError(f"{name} contains only zeros. Pass an atlas.", code="invalid_atlas")
    first, last = maps[[0]], maps[[maps.shape[0] - 1]]
    same_support = np.array_equal(first.indices, last.indices) and first.nnz > 0
    if same_support and min(first.data.min(), last.data.min()) > MIN_LABEL_VALUE and np.ptp(first.data) > 0:
        raise FileFormatError(
            f"{name} contains {maps.shape[0]} volumes with the same support, so they are label images or a run, "
            "not probabilistic maps. Pick one label image.",
            code="invalid_atlas",
        )
