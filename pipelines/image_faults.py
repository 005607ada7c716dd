"""Real images, given the differences of another visit and the faults of a failed registration. Both are simulated."""

from pathlib import Path

import nibabel
import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from nilearn_glag.registration.affine import Volume, transform_points

HEAD_CENTER_MM = np.array([0.0, -18, 18])
FLIP_AFFINE = np.diag([-1.0, 1, 1, 1])


def load_mean_image(path: Path, volumes: slice = slice(None)) -> Volume:
    """Return the mean of some of a run's volumes."""
    image = nibabel.load(path)
    return Volume(np.asarray(image.dataobj)[..., volumes].mean(axis=3), image.affine)


def sample_rigid_transform(rng: np.random.Generator, mm: float = 0, degrees: float = 0) -> np.ndarray:
    """Return a shift in a random direction, and a tilt about a random axis."""
    direction, axis = (vector / np.linalg.norm(vector) for vector in rng.standard_normal((2, 3)))
    turn = Rotation.from_rotvec(degrees * axis, degrees=True).as_matrix()
    return from_matvec(turn, HEAD_CENTER_MM - turn @ HEAD_CENTER_MM + mm * direction)


def transform_volume(volume: Volume, move: np.ndarray, grid: Volume | None = None) -> Volume:
    """Return a volume whose head was taken by ``move``, on its own grid or another."""
    grid = grid or volume
    to_source = (np.linalg.inv(move @ volume.affine) @ grid.affine)[:3]
    return Volume(ndimage.affine_transform(volume.values, to_source, output_shape=grid.shape, order=1), grid.affine)


def simulate_retest_image(volume: Volume, rng: np.random.Generator, strength: float = 1) -> Volume:
    """Add a coil's shading of 20%, noise of 3%, local warps of 1.5 mm, and 3 mm of distortion from back to front.

    These are standard deviations, and ``strength`` multiplies them.
    """

    def field(width_mm: float) -> np.ndarray:
        spectrum = ndimage.fourier_gaussian(np.fft.fftn(rng.standard_normal(volume.shape)), width_mm / voxel_mm)
        values = np.fft.ifftn(spectrum).real
        return strength * (values - values.mean()) / values.std()

    voxel_mm = nibabel.affines.voxel_sizes(volume.affine)[0]
    warp_mm = np.array([field(12) for _ in range(3)]) * 1.5 / np.sqrt(3)
    warp_mm[1] += 3 * field(20)
    values = ndimage.map_coordinates(volume.values, np.indices(volume.shape) + warp_mm / voxel_mm, order=1)
    return Volume(values * np.exp(0.2 * field(30)) * (1 + 0.03 * field(2.5)), volume.affine)


def crop_axial_range(volume: Volume, lowest_mm: float, highest_mm: float) -> Volume:
    """Return a volume with zeros where a short stack of slices would not have reached."""
    heights = transform_points(np.indices(volume.shape).reshape(3, -1).T, volume.affine)[:, 2].reshape(volume.shape)
    return Volume(volume.values * ((heights >= lowest_mm) & (heights <= highest_mm)), volume.affine)
