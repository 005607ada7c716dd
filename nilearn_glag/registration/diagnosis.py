"""Detection of misregistered images among a subject's mean images, and estimation of their corrections."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nilearn_glag.core.registration import ImageIdentity, Status
from nilearn_glag.registration.affine import AffineFit, Volume, compute_similarity, register_volume
from nilearn_glag.registration.image_features import MeanImageFeatures
from nilearn_glag.registration.reference_space import (
    IDENTITY_AFFINE,
    MIN_OUTLINE_CORRELATION,
    OutlineFit,
    PairwiseRegistration,
    ReferenceSpace,
    is_flip,
    select_registration_inputs,
)

# Between images of one subject. Sessions differ by 1 to 2 mm, and 3 mm changes the connectome noticeably.
MIN_EXPLAINED_DISPLACEMENT_MM = 2.5  # Applies if the transform gives a substantial gain in correlation.
MIN_DISPLACEMENT_MM = 4.0
MIN_CORRELATION_GAIN = 0.1  # A transform with a smaller gain is ignored, whatever its displacement.
LARGE_CORRELATION_GAIN = 0.25
MAX_NONRIGID_DISPLACEMENT_MM = 4.0  # Above this, no rigid transform corrects the image.
# Against the reference outline, which locates a brain-masked image within 2 mm.
MIN_TEMPLATE_OFFSET_MM = 5.0
UNUSABLE_OFFSET_MM = 10.0
REFERENCE_MARGIN_MM = 2.0  # An image this much nearer to the outline is the reference. A majority counts as much.
NOISY_REFERENCE_MARGIN_MM = 8.0  # The same for a noisy outline.
MM_PER_OVERLAP_LOSS = 100.0  # A shift of 1 mm moves about 1% of a whole-brain atlas outside the brain.
MIN_OVERLAP_GAIN = 0.02
GRAY_MATTER_RADIUS_MM = 60.0  # The mean distance from the brain's center, which converts a scale into mm.
MIN_TYPICAL_SCALE = 0.96  # The minimum size of a normalized head, relative to the template.
MIN_NORMALIZED_SCALE = 0.92  # The MNI brain is about 10% longer than most, so a smaller one is not normalized.
MIN_TEMPLATE_CORRELATION = 0.5  # A worse fit to the reference outline is uninformative.
MAX_ANCHORS = 4  # Images of further subjects are not compared with each other.


@dataclass(frozen=True)
class RegistrationDiagnosis:
    """The registration check of one image, against the image ``reference`` or, if None, the reference outline.

    ``affine`` maps the atlas's coordinates to the image's, with a mean displacement of ``distance_mm`` apart from
    any flip. ``peer_count`` is the number of other images of the same subject. A shift is ambiguous if the
    reference could equally be the affected image.
    """

    status: Status = "unchecked"
    affine: np.ndarray = field(default_factory=IDENTITY_AFFINE.copy)
    distance_mm: float = 0.0
    reference: int | None = None
    correlation_before: float = 0.0
    correlation_after: float = 0.0
    peer_count: int = 0
    matches_template: bool = False
    is_handedness_known: bool = False
    is_shift_ambiguous: bool = False
    identity: ImageIdentity = field(default_factory=ImageIdentity)

    @property
    def is_flip_ambiguous(self) -> bool:
        """Whether the image mirrors others, without a majority that identifies the flipped ones."""
        return self.identity.handedness is not None


def diagnose_registration(
    mean_images: Mapping[int, Volume | None], support: Volume, in_mni: bool
) -> dict[int, RegistrationDiagnosis]:
    """Return the diagnosis of each mean image, by index. ``support`` is the mask of the atlas's regions."""
    images = {index: MeanImageFeatures(mean) for index, mean in mean_images.items() if mean is not None}
    images = {index: image for index, image in images.items() if image.has_outline}
    diagnoses = dict.fromkeys(mean_images, RegistrationDiagnosis())
    if images and (in_mni or len(images) > 1):
        space = ReferenceSpace(support, in_mni, list(images.values()))
        fits = {index: space.fit_outline(image) for index, image in images.items()}
        for pairs in _group_by_anatomy(space, images, fits):
            anchor = next(iter(pairs))
            for index, diagnosis in _ImageGroup(space, images, fits, pairs).diagnose_images().items():
                anatomy = anchor if images[anchor].has_anatomy and images[index].has_anatomy else None
                diagnoses[index] = replace(diagnosis, identity=diagnosis.identity._replace(anatomy=anatomy))
    return diagnoses


def _group_by_anatomy(
    space: ReferenceSpace, images: dict[int, MeanImageFeatures], fits: dict[int, OutlineFit]
) -> list[dict[int, PairwiseRegistration]]:
    """Group the images by subject. Each group starts with its anchor, which fits the reference outline best."""
    groups: list[dict[int, PairwiseRegistration]] = []
    for index in sorted(images, key=lambda index: -fits[index].rigid.similarity):
        for group in groups[:MAX_ANCHORS]:
            anchor = next(iter(group))
            estimate = fits[index].rigid.affine @ np.linalg.inv(fits[anchor].rigid.affine)
            if pair := space.register_pair(images[anchor], images[index], estimate):
                group[index] = pair
                break
        else:
            groups.append({index: PairwiseRegistration(AffineFit(IDENTITY_AFFINE, 1.0), 0.0)})
    return groups


class _ImageGroup:
    """The images of one subject, each registered to the first of them, the anchor."""

    def __init__(
        self,
        space: ReferenceSpace,
        images: dict[int, MeanImageFeatures],
        fits: dict[int, OutlineFit],
        pairs: dict[int, PairwiseRegistration],
    ) -> None:
        self.space, self.images, self.fits, self.pairs = space, images, fits, pairs
        self.anchor = next(iter(pairs))
        self.indices = sorted(pairs)
        self.from_anchor = {index: pairs[index].fit.affine for index in self.indices}
        # An outline unlike the reference, such as that of an unmasked head and neck, gives a less precise fit.
        self.has_clean_outline = fits[self.anchor].rigid.similarity >= MIN_OUTLINE_CORRELATION
        # The anchor's outline fit serves all images, since pairwise registration is far more precise.
        self.from_outline = {
            index: transform @ fits[self.anchor].rigid.affine for index, transform in self.from_anchor.items()
        }

    def diagnose_images(self) -> dict[int, RegistrationDiagnosis]:
        """Select the reference image, and measure the others against it."""
        unflipped = self._select_unflipped_images()
        if unflipped is None:
            return self._diagnose_by_handedness()
        reference = min(
            self.indices, key=lambda index: self._compute_misfit(index) - REFERENCE_MARGIN_MM * (index in unflipped)
        )
        template_diagnosis = self._compare_with_template(reference)
        keeps_reference = template_diagnosis.status not in ("repaired", "unusable")
        # From the atlas to the anchor, through the correctly positioned reference.
        base = np.linalg.inv(self.from_anchor[reference]) @ (
            IDENTITY_AFFINE if keeps_reference else template_diagnosis.affine
        )
        if reference not in unflipped:
            base = base @ self.space.flip_affine

        diagnoses = {}
        for index in self.indices:
            transform, peer_count = self.from_anchor[index] @ base, len(self.indices) - 1
            diagnosis = replace(
                template_diagnosis,
                affine=transform,
                distance_mm=self.space.compute_displacement(transform),
                peer_count=peer_count,
            )
            if keeps_reference and peer_count:
                is_flipped_reference = index == reference and index not in unflipped
                diagnosis = self._compare_with_reference(
                    index, unflipped[0] if is_flipped_reference else reference, diagnosis
                )
            if (
                keeps_reference
                and diagnosis.status in ("in place", "doubtful")
                and template_diagnosis.status == "doubtful"
            ):
                diagnosis = replace(template_diagnosis, peer_count=peer_count)
            diagnoses[index] = replace(
                diagnosis,
                is_handedness_known=peer_count > 0
                and all(pair.is_handedness_known for pair in self._get_pairwise_registrations(index)),
            )
        return diagnoses

    def _diagnose_by_handedness(self) -> dict[int, RegistrationDiagnosis]:
        """Diagnose the images of each handedness as a group of their own, so that no flip is applied."""
        diagnoses = {}
        sides = self._split_by_handedness(list(self.pairs))
        for handedness, side, opposite in zip((False, True), sides, sides[::-1], strict=True):
            to_anchor = np.linalg.inv(self.from_anchor[side[0]])
            pairs = {
                index: replace(pair, fit=AffineFit(pair.fit.affine @ to_anchor, pair.fit.similarity))
                for index, pair in self.pairs.items()
                if index in side
            }
            for index, diagnosis in _ImageGroup(self.space, self.images, self.fits, pairs).diagnose_images().items():
                if diagnosis.status in ("in place", "unchecked"):
                    diagnosis = self._compare_mirror_images(index, opposite[0])
                identity = ImageIdentity(handedness=handedness)
                diagnoses[index] = replace(diagnosis, identity=identity, is_handedness_known=True)
        return diagnoses

    def _compare_mirror_images(self, index: int, reference: int) -> RegistrationDiagnosis:
        relative, before, after = self._measure_pair(index, reference)
        distance_mm = self.space.compute_displacement(relative)
        return RegistrationDiagnosis("doubtful", relative, distance_mm, reference, before, after)

    def _measure_pair(self, index: int, reference: int) -> tuple[np.ndarray, float, float]:
        """Return the transform from ``reference`` to an image, and their correlation without and with it."""
        target, volume, _ = select_registration_inputs(self.images[reference], self.images[index])
        relative = self.from_anchor[index] @ np.linalg.inv(self.from_anchor[reference])
        before, after = (compute_similarity(target, volume, affine) for affine in (IDENTITY_AFFINE, relative))
        return relative, before, after

    def _split_by_handedness(self, indices: list[int]) -> list[list[int]]:
        return [[index for index in indices if is_flip(self.from_anchor[index]) == side] for side in (False, True)]

    def _get_pairwise_registrations(self, index: int) -> list[PairwiseRegistration]:
        return list(self.pairs.values()) if index == self.anchor else [self.pairs[index]]

    def _compute_misfit(self, index: int) -> float:
        """Return an image's misfit to the atlas in mm, minus a margin if it agrees with most images."""
        fit = self.fits[index]
        misfit = 0.0
        if self.space.in_mni:  # Otherwise the reference outline comes from one of these images.
            misfit += self.space.compute_displacement(self.from_outline[index]) + GRAY_MATTER_RADIUS_MM * max(
                0, MIN_TYPICAL_SCALE - fit.scale
            )
        if not (self.space.in_mni and self.has_clean_outline):
            misfit += MM_PER_OVERLAP_LOSS * (1 - fit.brain_overlap)
        agreeing_count = sum(
            self._compute_pair_displacement(index, other) < MIN_EXPLAINED_DISPLACEMENT_MM for other in self.indices
        )
        return misfit - REFERENCE_MARGIN_MM * (2 * agreeing_count > len(self.indices))

    def _compute_pair_displacement(self, index: int, other: int) -> float:
        return self.space.compute_displacement(self.from_anchor[index] @ np.linalg.inv(self.from_anchor[other]))

    def _select_unflipped_images(self) -> list[int] | None:
        """Return the images of the majority's handedness, or None in a tie: a mirrored brain is equally plausible."""
        upright = [
            index for index in self.indices if self.space.remove_flip(self.from_outline[index]).diagonal().min() > 0
        ]
        sides = self._split_by_handedness(upright or self.indices)
        return None if len(sides[0]) == len(sides[1]) else max(sides, key=len)

    def _compare_with_template(self, index: int) -> RegistrationDiagnosis:
        """Diagnose an image by its outline alone."""
        fit = self.fits[index]
        before, rigid, nonrigid = fit.initial.similarity, fit.rigid.similarity, fit.nonrigid.similarity
        offset = self.space.compute_displacement(fit.rigid.affine)
        diagnosis = RegistrationDiagnosis("unchecked", fit.rigid.affine, offset, None, before, rigid)
        if nonrigid < MIN_TEMPLATE_CORRELATION:
            return diagnosis
        overlap_gain = self.space.compute_brain_overlap(self.images[index], fit.nonrigid.affine) - fit.brain_overlap
        if (
            fit.scale < MIN_NORMALIZED_SCALE
            and _is_substantial_gain(rigid, nonrigid)
            and overlap_gain > MIN_OVERLAP_GAIN
        ):
            return replace(diagnosis, status="unusable")
        if (
            offset < MIN_TEMPLATE_OFFSET_MM
            or not _is_substantial_gain(before, rigid)
            or fit.registered_brain_overlap < fit.brain_overlap
        ):
            fits_template = self.space.in_mni and before >= MIN_TEMPLATE_CORRELATION
            return replace(diagnosis, status="in place", matches_template=True) if fits_template else diagnosis
        is_rigid = self.space.compute_displacement(fit.nonrigid.affine, fit.rigid.affine) < MAX_NONRIGID_DISPLACEMENT_MM
        upright = fit.rigid.affine.diagonal().min() > 0  # An outline cannot show whether an inverted head is flipped.
        if is_rigid and upright and rigid >= MIN_OUTLINE_CORRELATION:
            return replace(diagnosis, status="repaired")
        return replace(diagnosis, status="unusable" if offset >= UNUSABLE_OFFSET_MM else "doubtful")

    def _compare_with_reference(
        self, index: int, reference: int, diagnosis: RegistrationDiagnosis
    ) -> RegistrationDiagnosis:
        """Complete an image's diagnosis by comparing it with another image of the same subject."""
        if index == reference:
            return replace(
                diagnosis, status="in place", reference=reference, correlation_before=1.0, correlation_after=1.0
            )
        relative, before, after = self._measure_pair(index, reference)
        diagnosis = replace(diagnosis, reference=reference, correlation_before=before, correlation_after=after)

        threshold_mm = MIN_EXPLAINED_DISPLACEMENT_MM if _is_substantial_gain(before, after) else MIN_DISPLACEMENT_MM
        is_shifted = diagnosis.distance_mm >= threshold_mm and after - before >= MIN_CORRELATION_GAIN
        target, volume, _ = select_registration_inputs(self.images[reference], self.images[index])
        nonrigid = register_volume(target, volume, relative, rigid=False)
        nonrigid_mm = self.space.compute_displacement(nonrigid.affine, relative)
        if nonrigid_mm >= MAX_NONRIGID_DISPLACEMENT_MM and _is_substantial_gain(after, nonrigid.similarity):
            is_small = self.fits[index].scale < MIN_TYPICAL_SCALE * self.fits[reference].scale
            status: Status = "unusable" if is_shifted or is_small or is_flip(diagnosis.affine) else "doubtful"
            return replace(diagnosis, status=status, distance_mm=max(nonrigid_mm, diagnosis.distance_mm))
        if not (is_shifted or is_flip(diagnosis.affine)):
            return replace(diagnosis, status="in place")
        margin_mm = REFERENCE_MARGIN_MM if self.has_clean_outline else NOISY_REFERENCE_MARGIN_MM
        is_ambiguous = is_shifted and self._compute_misfit(index) - self._compute_misfit(reference) < margin_mm
        return replace(diagnosis, status="repaired", is_shift_ambiguous=is_ambiguous)


def _is_substantial_gain(before: float, after: float) -> bool:
    """Return whether a correlation rises by LARGE_CORRELATION_GAIN, or by half of its distance from 1."""
    return after - before >= min(LARGE_CORRELATION_GAIN, max(MIN_CORRELATION_GAIN, (1 - before) / 2))
