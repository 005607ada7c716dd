"""The outline and anatomical contrast of a mean image, independent of its bias field and intensity scale."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from nilearn_glag.registration.affine import MIN_POINTS, RegistrationTarget, Volume, build_target

# Standard deviations of Gaussian kernels, in mm.
FINE_SIGMA_MM = 2.5  # Suppresses noise, and differences in interpolation blur.
ANATOMY_SIGMA_MM = 7.0  # Slower variation is attributed to the bias field.
OUTLINE_SIGMA_MM = 4.0
BIAS_FIELD_SIGMA_MM = 15.0
# Fractions of the local tissue intensity. Air and bone are below the first, and brain above the second.
MAX_AIR_INTENSITY, MIN_TISSUE_INTENSITY = 0.3, 0.6
FOREGROUND_THRESHOLD = 0.15  # Fraction of the 98th percentile that tissue exceeds even far from the coil.
SCALP_VOXELS = 3  # Structures that this many erosions remove are too thin to be brain.
INFERIOR_NORMAL_THRESHOLD = 0.5  # The sine of 30°. Normals that point further down mark the inferior surface.
MAX_MASKED_VOXEL_RATIO = 1.5  # An image with a lower ratio of nonzero to tissue voxels is brain-masked.
MIN_CONTRAST = 0.005  # Gyri and ventricles change the intensity by several times this fraction.
MAX_NEGATIVE_FRACTION = 0.2  # An image with a larger fraction of clearly negative voxels was demeaned.


def smooth_volume(volume: Volume, weights: np.ndarray, sigma_mm: float) -> np.ndarray:
    """Return the weighted mean around each voxel; NaN where all nearby weights are 0."""
    weights = weights.astype(np.float32)
    total, weight = (
        ndimage.gaussian_filter(values, sigma_mm / volume.affine[0, 0], mode="constant", truncate=3)
        for values in (np.nan_to_num(volume.values).astype(np.float32) * weights, weights)
    )
    return np.asarray(total / np.where(weight > 0, weight, np.nan))


def compute_outline(inside: Volume) -> Volume:
    """Return a blurred outline, from a volume that is 1 inside a brain and 0 outside."""
    in_view = np.isfinite(inside.values)
    return Volume(np.where(in_view, smooth_volume(inside, in_view, OUTLINE_SIGMA_MM), np.nan), inside.affine)


def build_outline_target(outline: Volume) -> RegistrationTarget:
    """Return the transition zone between the inside and the outside of an outline.

    The inferior surface is excluded, since signal dropout, the neck and the field of view shift it.
    """
    transition = build_target(outline, (outline.values > 0.02) & (outline.values < 0.98))
    kept = transition.gradients[:, 2] < INFERIOR_NORMAL_THRESHOLD * np.linalg.norm(transition.gradients, axis=1)
    return RegistrationTarget(*(part[kept] for part in transition))


class MeanImageFeatures:
    """A mean image on the working grid, and the features by which it is registered."""

    def __init__(self, mean: Volume) -> None:
        self.mean = mean
        values = np.nan_to_num(mean.values)
        level = np.quantile(np.abs(values[values != 0]), 0.98) if values.any() else 1
        self.foreground = values > FOREGROUND_THRESHOLD * level
        self.is_raw = (values < -FOREGROUND_THRESHOLD * level).sum() < MAX_NEGATIVE_FRACTION * self.foreground.sum()

    @property
    def has_outline(self) -> bool:
        """Whether the image shows the head's boundary. A demeaned image does not."""
        return bool(self.is_raw) and len(self.outline_target.points) >= MIN_POINTS

    @property
    def has_anatomy(self) -> bool:
        """Whether it shows gyri and ventricles. An image that was scaled voxelwise does not."""
        return len(self.anatomy_target.points) >= MIN_POINTS

    @cached_property
    def tissue(self) -> Volume:
        """1 in the brain, and 0 in air, bone and scalp."""
        local_mean = smooth_volume(self.mean, self.foreground, BIAS_FIELD_SIGMA_MM)
        ratio = self.mean.values / np.nan_to_num(local_mean, nan=1)
        tissue = np.clip((ratio - MAX_AIR_INTENSITY) / (MIN_TISSUE_INTENSITY - MAX_AIR_INTENSITY), 0, 1)
        opened = ndimage.binary_dilation(ndimage.binary_opening(tissue > 0.5, iterations=SCALP_VOXELS))
        return Volume(tissue * opened, self.mean.affine)

    @cached_property
    def outline(self) -> Volume:
        """The shape of the brain, which all subjects share in a template space."""
        tissue, nonzero = self.tissue.values, np.nan_to_num(self.mean.values) != 0
        # The edge of a brain mask is informative too, and unaffected by signal dropout.
        if nonzero.sum() < MAX_MASKED_VOXEL_RATIO * np.nansum(tissue):
            return compute_outline(Volume((tissue + nonzero) / 2, self.mean.affine))
        return compute_outline(Volume(np.where(nonzero, tissue, np.nan), self.mean.affine))  # Zeros were out of view.

    @cached_property
    def anatomy(self) -> Volume:
        """The gyri and ventricles, as relative intensity, which is specific to the subject. NaN outside the brain.

        The rim is excluded, since it may be the edge of a mask or of the field of view.
        """
        inside = ndimage.binary_erosion(self.tissue.values > 0.5)
        contrast = (
            smooth_volume(self.mean, inside, FINE_SIGMA_MM) / smooth_volume(self.mean, inside, ANATOMY_SIGMA_MM) - 1
        )
        has_contrast = inside.any() and contrast[inside].std() > MIN_CONTRAST
        return Volume(np.where(inside & has_contrast, contrast, np.nan), self.mean.affine)

    @cached_property
    def outline_target(self) -> RegistrationTarget:
        """The outline as a registration target."""
        return build_outline_target(self.outline)

    @cached_property
    def anatomy_target(self) -> RegistrationTarget:
        """The anatomy as a registration target."""
        return build_target(self.anatomy, np.isfinite(self.anatomy.values))
