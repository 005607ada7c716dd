"""An adapter that makes a user's nilearn masker an `Extractor`."""

import threading

import joblib
import nibabel
import numpy as np
import pandas as pd
from nibabel.spatialimages import SpatialImage
from nilearn.image import resample_img
from nilearn.maskers import (
    BaseMasker,
    NiftiLabelsMasker,
    NiftiMapsMasker,
    NiftiSpheresMasker,
    SurfaceLabelsMasker,
    SurfaceMapsMasker,
    SurfaceMasker,
)
from scipy.spatial import KDTree
from sklearn.base import clone

from nilearn_glag.core.regions import get_indexer
from nilearn_glag.core.scan import make_default_labels
from nilearn_glag.exceptions import InputError, ParameterError, RegionMismatchError, UnusableScanError
from nilearn_glag.io.files import translate_decoding_errors
from nilearn_glag.io.images import ImageLike, get_image_name, open_image, read_first_volume
from nilearn_glag.maskers.extraction import Extractor, FractionCallback, RawSignals, hash_contents
from nilearn_glag.maskers.labels import LabelExtractor
from nilearn_glag.maskers.maps import MapsExtractor
from nilearn_glag.maskers.streaming import StreamingLabelsMasker
from nilearn_glag.maskers.volumes import build_bounding_grid
from nilearn_glag.registration.affine import Volume

SPHERE_GRID_MM = 2.0
_NILEARN_LOCK = threading.Lock()  # nilearn changes the warning filters, which threads share, and holds a whole run.


class MaskerExtractor:
    """Takes the signals from the masker, and the coverage and the mean image from the masker's atlas."""

    def __init__(self, masker: BaseMasker) -> None:
        if isinstance(masker, SurfaceLabelsMasker | SurfaceMapsMasker | SurfaceMasker):
            raise ParameterError(
                "masker must be a volume masker. For surfaces, pass the labels as Settings(atlas=...).",
                parameter="masker",
            )
        self.masker = clone(masker)
        self.method = f"Regional time series were extracted with {type(masker).__name__}, from"
        self.atlas = _make_atlas_extractor(masker)
        self.mask = getattr(masker, "mask_img", None)
        options = masker.get_params()
        if self.atlas is not None:  # Its own fingerprint follows the file's content, and not its name.
            options |= {"labels_img": None, "maps_img": None}
        if self.mask is not None:
            mask = open_image(self.mask)
            options["mask_img"] = hash_contents(read_first_volume(mask), mask.affine)
        self.fingerprint = hash_contents(
            joblib.hash([type(masker).__name__, options]), getattr(self.atlas, "fingerprint", "")
        )

    def get_regions(self) -> pd.DataFrame:
        """Return the regions of the masker's atlas; none for a masker that defines them only when it is fitted."""
        if isinstance(self.masker, NiftiSpheresMasker):
            seeds = np.asarray(self.masker.seeds, float)
            return pd.DataFrame(seeds, make_default_labels(len(seeds)), list("xyz"))
        return pd.DataFrame() if self.atlas is None else self.atlas.get_regions()

    def get_support(self) -> Volume | None:
        """Return where the masker's atlas has regions."""
        return None if self.atlas is None else self.atlas.get_support()

    def extract(
        self,
        image: ImageLike,
        mask: ImageLike | None = None,
        transform: np.ndarray | None = None,
        progress: FractionCallback | None = None,
    ) -> RawSignals:
        """See `Extractor.extract`. The masker's own mask is used instead of ``mask``."""
        image = open_image(image)
        with _NILEARN_LOCK:
            if transform is not None or not isinstance(self.masker, StreamingLabelsMasker):
                image = self._load_run(image, transform)
            atlas_signals = None if self.atlas is None else self.atlas.extract(image, self.mask, progress=progress)
            fitted = clone(self.masker)  # Each scan is masked on its own, so that one view does not limit another.
            try:
                signals = np.asarray(fitted.fit_transform(image), float)
            except InputError:
                raise
            except ValueError as error:  # Such as a sphere or a mask without voxels in this run.
                raise UnusableScanError(
                    f"{type(fitted).__name__} failed on {get_image_name(image)}: {error}", code="masker_failed"
                ) from error
        if atlas_signals is None:
            return RawSignals(signals, tuple(make_default_labels(signals.shape[1])), None)
        ids = list(self.get_regions().index)
        # A sphere that its neighbors occlude in the label image counts as covered.
        coverage = pd.Series(atlas_signals.coverage, atlas_signals.ids).reindex(ids, fill_value=1.0).to_numpy()
        values = np.full((len(signals), len(ids)), np.nan)
        values[:, _map_signals_to_regions(fitted, signals.shape[1], ids, atlas_signals)] = signals
        return RawSignals(values, tuple(ids), coverage, atlas_signals.mean_image)

    def _load_run(self, image: SpatialImage, transform: np.ndarray | None) -> nibabel.Nifti1Image:
        """Load a run once, for both the masker and the coverage, and realign it by ``transform``."""
        with translate_decoding_errors(get_image_name(image)):
            values = np.asarray(image.dataobj)
        loaded = nibabel.Nifti1Image(values, image.affine, dtype=values.dtype)
        if transform is not None and (support := self.get_support()):
            grid = build_bounding_grid(support, image)
            realigned = nibabel.Nifti1Image(values.astype(np.float32), np.linalg.inv(transform) @ image.affine)
            loaded = resample_img(realigned, grid.affine, grid.shape, interpolation="linear")
        loaded.file_map["image"].filename = image.get_filename()  # For messages.
        return loaded


def get_masker_atlas(masker: BaseMasker) -> ImageLike | None:
    """Return the image that a masker takes its regions from, or None."""
    return getattr(masker, "labels_img", None) or getattr(masker, "maps_img", None)


def _make_atlas_extractor(masker: BaseMasker) -> Extractor | None:
    if isinstance(masker, NiftiLabelsMasker):
        return LabelExtractor(masker.labels_img, masker.background_label)
    if isinstance(masker, NiftiMapsMasker):
        maps = masker.maps_img
        return MapsExtractor(nibabel.concat_images(maps) if isinstance(maps, list | tuple) else maps)
    if isinstance(masker, NiftiSpheresMasker):
        return LabelExtractor(_build_sphere_labels(np.asarray(masker.seeds, float), masker.radius))
    return None


def _build_sphere_labels(seeds: np.ndarray, radius: float | None) -> nibabel.Nifti1Image:
    """Return a label image of spheres. They are made large enough to hold a voxel of any usual image."""
    radius = max(radius or 0, 2 * SPHERE_GRID_MM)
    corner = seeds.min(axis=0) - radius
    shape = ((np.ptp(seeds, axis=0) + 2 * radius) / SPHERE_GRID_MM + 2).astype(int)
    positions = corner + SPHERE_GRID_MM * np.moveaxis(np.indices(shape.tolist()), 0, -1)
    distances, nearest = KDTree(seeds).query(positions, distance_upper_bound=radius)
    labels = np.where(np.isfinite(distances), nearest + 1, 0).astype(np.int16)
    return nibabel.Nifti1Image(labels, nibabel.affines.from_matvec(SPHERE_GRID_MM * np.eye(3), corner))


def _map_signals_to_regions(
    fitted: BaseMasker, signal_count: int, ids: list[str], atlas_signals: RawSignals
) -> np.ndarray:
    """Return the region of each of a masker's signals. nilearn drops the regions that it cannot see."""
    if signal_count == len(ids):
        return np.arange(len(ids))
    if isinstance(fitted, NiftiLabelsMasker):
        return get_indexer([str(round(fitted.region_ids_[column])) for column in range(signal_count)], ids)
    visible = np.flatnonzero(np.isfinite(atlas_signals.values).all(axis=0))
    if len(visible) != signal_count:
        raise RegionMismatchError(
            f"{type(fitted).__name__} returned {signal_count} of its {len(ids)} regions, and does not say which. "
            "Pass its atlas as Settings(atlas=...) instead.",
            code="region_count_mismatch",
        )
    return visible
