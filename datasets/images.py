"""From a scanner's DICOM files to runs in MNI space, for the card "bold". It needs antspyx and dcm2niix."""

import tempfile
from pathlib import Path

import ants
import dcm2niix
import nibabel
import numpy as np
from nibabel.affines import from_matvec
from nilearn.datasets import load_mni152_brain_mask, load_mni152_template
from nilearn.image import mean_img, resample_img
from scipy.ndimage import binary_dilation

GRID_SHAPE, GRID_AFFINE = (63, 75, 61), from_matvec(np.diag([-3.0, 3, 3]), [93, -129, -72])  # CC200's.
TARGET_MEAN_INTENSITY = 400  # Scanners' units differ. At this level whole numbers lose little, and compress well.


def load_dicom_run(directory: Path, n_volumes: int) -> nibabel.Nifti1Image:
    """Return the first volumes of the run in a directory."""
    with tempfile.TemporaryDirectory() as scratch:
        dcm2niix.main(["-z", "n", "-f", "run", "-o", scratch, str(directory)], check=True, capture_output=True)
        return nibabel.load(Path(scratch, "run.nii"), mmap=False).slicer[..., :n_volumes]


def normalize_to_mni(runs: list[nibabel.Nifti1Image]) -> list[nibabel.Nifti1Image]:
    """Realign one session's runs, warp them to the MNI template, and blank what is outside its brain."""
    ants.config.set_ants_deterministic(True)
    template = resample_img(load_mni152_template(resolution=2), GRID_AFFINE, GRID_SHAPE, "linear")
    mask = resample_img(load_mni152_brain_mask(resolution=2), GRID_AFFINE, GRID_SHAPE, "nearest")
    in_brain = binary_dilation(mask.get_fdata() > 0)
    target, head = _to_ants_image(template), _to_ants_image(mean_img(runs[0]))
    # The template has no scalp. With the scalp left on, the warp makes the brain too small.
    brain = head * ants.get_mask(ants.n4_bias_field_correction(head))
    to_template = ants.registration(target, brain, "SyN")["fwdtransforms"]

    images = []
    for run in runs:
        volumes = []
        for volume in map(_to_ants_image, nibabel.four_to_three(run)):
            to_head = ants.registration(head, volume, "BOLDRigid")["fwdtransforms"]
            volumes.append(ants.apply_transforms(target, volume, to_template + to_head).numpy() * in_brain)
        values = np.stack(volumes, axis=3)
        image = nibabel.Nifti1Image(
            np.rint(values * TARGET_MEAN_INTENSITY / values[in_brain].mean()).astype("i2"), GRID_AFFINE
        )
        image.header["pixdim"][4] = run.header["pixdim"][4]  # The repetition time.
        images.append(image)
    return images


def _to_ants_image(volume: nibabel.Nifti1Image) -> ants.ANTsImage:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "volume.nii")
        volume.to_filename(path)
        return ants.image_read(str(path))
