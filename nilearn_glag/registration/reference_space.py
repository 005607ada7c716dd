"""Registration of a mean image to the reference outline, and to another image of the same subject."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from nibabel.affines import from_matvec
from nilearn.datasets import load_mni152_brain_mask

from nilearn_glag.registration.affine import (
    AffineFit,
    RegistrationTarget,
    Volume,
    compute_mean_displacement,
    compute_similarity,
    register_volume,
    resample_to_working_grid,
    transform_points,
)
from nilearn_glag.registration.image_features import MeanImageFeatures, build_outline_target, compute_outline

IDENTITY_AFFINE = np.eye(4)
# For two images of one subject. Two subjects give 0.3, and simulated sessions of one subject 0.65 or more.
MIN_ANATOMY_CORRELATION = 0.55
MIN_OUTLINE_CORRELATION = 0.9  # For images without anatomy. Also the threshold for matching the reference outline.
FLIP_MARGIN = 0.06  # Correlation gain that decides the handedness: 0.01 between subjects, 0.2 within one.
MIN_UPRIGHT_CORRELATION = 0.8  # Below this fit to the reference outline, 180° rotations are tried.


@dataclass(frozen=True)
class OutlineFit:
    """An image's fits to the reference outline, and the fraction of the atlas in its brain before and after."""

    initial: AffineFit
    rigid: AffineFit
    nonrigid: AffineFit
    brain_overlap: float
    registered_brain_overlap: float

    @property
    def scale(self) -> float:
        """The head's size relative to the reference, along x and y. Along z it depends on the field of view."""
        return float(np.linalg.norm(self.nonrigid.affine[:3, :2], axis=0).mean())


@dataclass(frozen=True)
class PairwiseRegistration:
    """The fit between two images of one subject, and the best correlation with the opposite handedness."""

    fit: AffineFit
    mirrored_similarity: float

    @property
    def is_handedness_known(self) -> bool:
        """Whether a left-right flip between the two images is detectable."""
        return self.fit.similarity - self.mirrored_similarity >= FLIP_MARGIN


class ReferenceSpace:
    """The atlas's sample points, its midsagittal plane, and the reference outline.

    In MNI space the outline is the template's. Otherwise it is that of the image that overlaps the atlas most.
    """

    def __init__(self, support: Volume, in_mni: bool, images: list[MeanImageFeatures]) -> None:
        self.points = support.sample_positions(support.values)
        self.in_mni = in_mni
        self.reference_outline = (
            load_mni_outline() if in_mni else max(images, key=self.compute_brain_overlap).outline_target
        )
        self.center = self.points.mean(axis=0) * [not in_mni, 1, 1]
        self.flip_affine = self._build_reflection((-1, 1, 1))

    def compute_displacement(self, transform: np.ndarray, other: np.ndarray = IDENTITY_AFFINE) -> float:
        """Return the mean displacement of the atlas in mm between two transforms, ignoring left-right flips."""
        return compute_mean_displacement(self.points, self.remove_flip(transform), self.remove_flip(other))

    def remove_flip(self, transform: np.ndarray) -> np.ndarray:
        """Return ``transform`` without any left-right flip."""
        return transform @ self.flip_affine if is_flip(transform) else transform

    def compute_brain_overlap(self, image: MeanImageFeatures, transform: np.ndarray = IDENTITY_AFFINE) -> float:
        """Return the fraction of the atlas that is inside the image's brain."""
        return float(np.nan_to_num(image.outline.interpolate(transform_points(self.points, transform))).mean())

    def fit_outline(self, image: MeanImageFeatures) -> OutlineFit:
        """Register an image to the reference outline."""
        initial = AffineFit(IDENTITY_AFFINE, compute_similarity(self.reference_outline, image.outline, IDENTITY_AFFINE))
        rigid = register_volume(self.reference_outline, image.outline, IDENTITY_AFFINE)
        if rigid.similarity < MIN_UPRIGHT_CORRELATION:
            for start in self._list_half_turns():
                rotated = register_volume(self.reference_outline, image.outline, start)
                if rotated.similarity > max(rigid.similarity, MIN_UPRIGHT_CORRELATION):
                    rigid = rotated
        nonrigid = register_volume(self.reference_outline, image.outline, rigid.affine, rigid=False)
        return OutlineFit(
            initial, rigid, nonrigid, self.compute_brain_overlap(image), self.compute_brain_overlap(image, rigid.affine)
        )

    def register_pair(
        self, anchor: MeanImageFeatures, image: MeanImageFeatures, estimate: np.ndarray
    ) -> PairwiseRegistration | None:
        """Register ``image`` to ``anchor``, from the identity and from ``estimate``; None if the subjects differ."""
        target, volume, min_correlation = select_registration_inputs(anchor, image)

        def register_from_starts(starts: list[np.ndarray]) -> AffineFit:
            return max((register_volume(target, volume, start) for start in starts), key=lambda fit: fit.similarity)

        coarse = register_volume(anchor.outline_target, image.outline, estimate).affine
        direct = register_from_starts([IDENTITY_AFFINE, coarse])
        opposite = register_volume(anchor.outline_target, image.outline, direct.affine @ self.flip_affine).affine
        mirrored = register_from_starts([direct.affine @ self.flip_affine, opposite])
        if mirrored.similarity - direct.similarity >= FLIP_MARGIN:
            direct, mirrored = mirrored, direct
        return PairwiseRegistration(direct, mirrored.similarity) if direct.similarity >= min_correlation else None

    def _list_half_turns(self) -> list[np.ndarray]:
        """Return the 180° rotations that reverse the y axis, the z axis, or both."""
        return [self._build_reflection((y * z, y, z)) for y, z in product((1, -1), repeat=2) if min(y, z) < 0]

    def _build_reflection(self, signs: tuple[int, int, int]) -> np.ndarray:
        return np.asarray(from_matvec(np.diag(signs).astype(float), self.center - np.multiply(signs, self.center)))


def is_flip(transform: np.ndarray) -> bool:
    """Return whether ``transform`` includes a reflection."""
    return bool(np.linalg.det(transform) < 0)


def select_registration_inputs(
    anchor: MeanImageFeatures, image: MeanImageFeatures
) -> tuple[RegistrationTarget, Volume, float]:
    """Return the features by which two images are compared, and the minimum correlation within a subject."""
    if anchor.has_anatomy and image.has_anatomy:
        return anchor.anatomy_target, image.anatomy, MIN_ANATOMY_CORRELATION
    return anchor.outline_target, image.outline, MIN_OUTLINE_CORRELATION


@cache
def load_mni_outline() -> RegistrationTarget:
    """Return the outline of the MNI152 brain that comes with nilearn."""
    mask = load_mni152_brain_mask()
    margin = 10  # In 1 mm voxels. The brain stem touches the edge of the array.
    inside = Volume(np.pad(np.asarray(mask.dataobj), margin), mask.affine @ from_matvec(np.eye(3), [-margin] * 3))
    return build_outline_target(compute_outline(resample_to_working_grid(inside)))
