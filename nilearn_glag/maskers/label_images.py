"""Label images."""

import nibabel
import numpy as np
import pandas as pd
from nibabel.spatialimages import SpatialImage
from nilearn.image import resample_img
from nilearn.image.resampling import BoundingBoxError

from nilearn_glag._utils.limits import check_region_count
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.images import ImageLike, get_image_name, open_image, read_first_volume
from nilearn_glag.registration.affine import Volume

type Grid = SpatialImage | Volume  # Only its shape and affine are used.


def load_atlas(atlas: ImageLike) -> nibabel.Nifti1Image:
    """Return a 3-D image of integer labels."""
    image = open_image(atlas)
    name = get_image_name(image)
    if image.ndim == 4 and image.shape[3] > 1:
        raise FileFormatError(
            f"{name} contains {image.shape[3]} volumes, but an atlas is one 3-D label image. Pick one of them.",
            code="invalid_atlas",
        )
    values = np.nan_to_num(read_first_volume(image).astype(float), posinf=0.5, neginf=0.5)
    labels = values.round()
    fractions = values[np.abs(values - labels) > 1e-2]
    if fractions.size:
        raise FileFormatError(
            f"{name} contains fractions such as {fractions[0]:.3g}, so it is not a label image. "
            "If it was resampled, do that again with nearest-neighbor interpolation.",
            code="invalid_atlas",
        )
    check_region_count(len(np.unique(labels)) - 1, name)
    return nibabel.Nifti1Image(labels.astype(np.int32), image.affine)


def is_same_grid(first: Grid, second: Grid) -> bool:
    """Return whether two images have the same spatial shape and affine."""
    return first.shape[:3] == second.shape[:3] and np.allclose(first.affine, second.affine)


def resample_labels(labels: SpatialImage, image: Grid) -> np.ndarray:
    """Return a 3-D image's values at another image's voxels, by nearest neighbor."""
    if is_same_grid(labels, image):
        return np.asarray(labels.dataobj)
    try:
        resampled = resample_img(labels, image.affine, image.shape[:3], interpolation="nearest")
    except BoundingBoxError:  # The fields of view do not overlap.
        return np.zeros(image.shape[:3], np.int32)
    return np.asarray(resampled.dataobj)


def region_centroids(atlas: ImageLike) -> pd.DataFrame:
    """Compute the center of mass of each region of a label image.

    Parameters
    ----------
    atlas : str, path-like or nibabel image
        A 3-D image of integer labels, in which 0 is the background.

    Returns
    -------
    DataFrame of shape (regions, 3)
        The columns ``x``, ``y`` and ``z`` in mm, indexed by region ID as text.

    Examples
    --------
    >>> import nibabel
    >>> import numpy as np
    >>> from nilearn_glag import region_centroids
    >>> labels = np.array([1, 1, 0, 5], "int16").reshape(4, 1, 1)
    >>> region_centroids(nibabel.Nifti1Image(labels, np.diag([2, 2, 2, 1])))["x"].to_dict()
    {'1': 1.0, '5': 6.0}
    """
    image = load_atlas(atlas)
    labels = np.asarray(image.dataobj)
    positions = nibabel.affines.apply_affine(image.affine, np.argwhere(labels))
    centroids = pd.DataFrame(positions, columns=list("xyz")).groupby(labels[labels != 0]).mean()
    return centroids.set_axis(centroids.index.astype(str))
