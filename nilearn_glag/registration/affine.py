"""Rigid and affine registration of two volumes by their correlation.

A transform is a 4 x 4 affine that maps the target's coordinates in mm to those of the other volume.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage

WORKING_VOXEL_MM = 3.0  # Sufficient for displacements of a few mm; finer voxels only add time.
MAX_WORKING_VOXELS = 100  # Along an axis; a larger field of view gets larger voxels.
MAX_TARGET_POINTS = 5000  # Sufficient for a precision of 0.1 mm.
MIN_POINTS = 300  # With fewer points in both fields of view, a correlation could arise by chance.
MAX_STEPS = 30
MAX_STEP_MM = 6.0  # The smoothness of the volumes, beyond which their gradients are uninformative.
STEP_TOLERANCE_MM = 0.03
CAUCHY_SCALE = 2.4  # Cauchy weights at 95% efficiency, which downweight signal dropout and cropped edges.
MAD_TO_SD = 1.4826


class Volume(NamedTuple):
    """A 3-D array, NaN outside the field of view, and its affine from voxel indices to mm."""

    values: np.ndarray
    affine: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape."""
        return self.values.shape

    def interpolate(self, points: np.ndarray) -> np.ndarray:
        """Interpolate at positions in mm, of shape (points, 3)."""
        voxels = transform_points(points, np.linalg.inv(self.affine))
        return np.asarray(ndimage.map_coordinates(self.values, voxels.T, float, order=1, cval=np.nan))

    def sample_positions(self, mask: np.ndarray) -> np.ndarray:
        """Return the coordinates in mm of evenly spaced voxels of ``mask``; shape (points, 3)."""
        voxels = np.argwhere(mask)
        indices = np.linspace(0, len(voxels), min(len(voxels), MAX_TARGET_POINTS), endpoint=False).astype(int)
        return transform_points(voxels[indices], self.affine)


class RegistrationTarget(NamedTuple):
    """A volume at some ``points`` (points, 3): its ``values`` (points,), and its ``gradients`` per mm (points, 3)."""

    points: np.ndarray
    values: np.ndarray
    gradients: np.ndarray


class AffineFit(NamedTuple):
    """A transform, and the correlation that it achieves."""

    affine: np.ndarray
    similarity: float


def transform_points(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Apply ``transform`` to coordinates of shape (points, 3)."""
    return np.asarray(points @ transform[:3, :3].T + transform[:3, 3])


def compute_mean_displacement(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean distance in mm between the points under two transforms."""
    return float(np.linalg.norm(transform_points(points, first - second), axis=1).mean())


def resample_to_working_grid(volume: Volume) -> Volume:
    """Return a volume on an axis-aligned grid of about 3 mm, scaled to a peak of 1."""
    corners = transform_points(np.indices((2, 2, 2)).reshape(3, -1).T * np.subtract(volume.shape, 1), volume.affine)
    extent = np.ptp(corners, axis=0)
    step = max(WORKING_VOXEL_MM, extent.max() / MAX_WORKING_VOXELS)
    affine = np.diag([step, step, step, 1])
    affine[:3, 3] = corners.min(axis=0)
    shape = tuple(((extent / step).round(6) + 1).astype(int))
    to_voxels = (np.linalg.inv(volume.affine) @ affine).round(9)
    values = ndimage.affine_transform(volume.values, to_voxels, 0, shape, float, order=1, cval=np.nan)
    peak = np.abs(np.nan_to_num(values)).max() or 1
    return Volume((values / peak).astype(np.float32), affine)


def build_target(volume: Volume, mask: np.ndarray) -> RegistrationTarget:
    """Sample the values and gradients of a volume on the working grid, inside ``mask``."""
    points = volume.sample_positions(mask)
    steps = np.eye(3) * volume.affine[0, 0] / 2
    gradients = (
        np.transpose([volume.interpolate(points + step) - volume.interpolate(points - step) for step in steps])
        / volume.affine[0, 0]
    )
    values = volume.interpolate(points)
    is_finite = np.isfinite(gradients).all(axis=1) & np.isfinite(values)
    return RegistrationTarget(points[is_finite], values[is_finite], gradients[is_finite])


def compute_similarity(target: RegistrationTarget, volume: Volume, transform: np.ndarray) -> float:
    """Return the correlation of a target with a transformed volume, or 0 if they overlap too little."""
    values = volume.interpolate(transform_points(target.points, transform))
    in_view = np.isfinite(values)
    if in_view.sum() < max(MIN_POINTS, len(in_view) / 3) or not np.ptp(values[in_view]) * np.ptp(
        target.values[in_view]
    ):
        return 0.0
    return float(np.corrcoef(target.values[in_view], values[in_view])[0, 1])


def register_volume(target: RegistrationTarget, volume: Volume, start: np.ndarray, rigid: bool = True) -> AffineFit:
    """Refine the transform ``start`` by Gauss-Newton steps. Unless ``rigid``, it may also scale and shear.

    Each step regresses the volume's values on the target's, and on their derivatives with respect to each parameter.
    """
    if len(target.points) < MIN_POINTS:
        return AffineFit(start, 0.0)
    generators = _build_motion_generators(target.points.mean(axis=0), rigid)
    derivatives = [
        (transform_points(target.points, generator) * target.gradients).sum(axis=1) for generator in generators
    ]
    design = np.column_stack([target.values, np.ones(len(target.values)), *derivatives])
    transform = start
    for _ in range(MAX_STEPS):
        values = volume.interpolate(transform_points(target.points, transform))
        in_view = np.isfinite(values)
        if in_view.sum() < MIN_POINTS:
            break
        gain, _, *coefficients = _fit_robust_regression(design[in_view], values[in_view])
        if gain <= 0:
            break
        step = -np.tensordot(coefficients, generators, 1) / gain
        length = compute_mean_displacement(target.points, step, np.zeros((4, 4)))
        transform = transform @ linalg.expm(step * MAX_STEP_MM / max(length, MAX_STEP_MM))
        if length < STEP_TOLERANCE_MM:
            break
    return AffineFit(transform, compute_similarity(target, volume, transform))


def _build_motion_generators(center: np.ndarray, rigid: bool) -> np.ndarray:
    """Return the generators of 3 translations, and of 3 rotations or 9 linear maps; (parameters, 4, 4)."""
    linear = np.cross(np.eye(3)[:, None], np.eye(3)) if rigid else np.eye(9).reshape(9, 3, 3)
    generators = np.zeros((3 + len(linear), 4, 4))
    generators[:3, :3, 3] = np.eye(3)
    generators[3:, :3, :3] = linear
    generators[3:, :3, 3] = -linear @ center
    return generators


def _fit_robust_regression(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return least-squares coefficients, after one iteration of reweighting."""

    def solve_weighted(weights: np.ndarray) -> np.ndarray:
        weighted = design.T * weights
        return np.linalg.lstsq(weighted @ design, weighted @ values, rcond=None)[0]

    residuals = values - design @ solve_weighted(np.ones(len(values)))
    scale = CAUCHY_SCALE * MAD_TO_SD * np.median(np.abs(residuals))
    return solve_weighted(1 / (1 + (residuals / scale) ** 2) if scale > 0 else np.ones(len(values)))
