"""Registration QC of a subject's images: corrections, errors, findings and the stored record."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from nilearn_glag.core.findings import Finding, Severity, format_list
from nilearn_glag.core.registration import SLICE_PIXELS, ImageIdentity, Registration, pack_slices
from nilearn_glag.exceptions import UnusableScanError
from nilearn_glag.registration.affine import Volume, transform_points
from nilearn_glag.registration.diagnosis import (
    MIN_EXPLAINED_DISPLACEMENT_MM,
    RegistrationDiagnosis,
    diagnose_registration,
)
from nilearn_glag.registration.reference_space import IDENTITY_AFFINE, is_flip

SLICE_WIDTH_FACTOR = 1.3  # The width of a slice, relative to the atlas's largest extent.
SAGITTAL_OFFSET_FRACTION = 0.04  # Of that width. It keeps the sagittal slice out of the longitudinal fissure.
LEFT_RIGHT_FLIP = np.diag([-1.0, 1, 1])


class RegistrationQC:
    """The registration check of a subject's images. ``mean_images``, ``names`` and all results are by image index."""

    def __init__(
        self, mean_images: Mapping[int, Volume | None], names: Sequence[str], support: Volume | None, in_mni: bool
    ) -> None:
        self.mean_images, self.names, self.support, self.in_mni = mean_images, names, support, in_mni
        self.diagnoses = {} if support is None else diagnose_registration(mean_images, support, in_mni)

    @property
    def corrections(self) -> dict[int, np.ndarray]:
        """The transform of the atlas for each image that needs one."""
        return {index: self.diagnoses[index].affine for index in self._select_by_status("repaired")}

    def get_identity(self, index: int) -> ImageIdentity:
        """Return the labels of the image's anatomy and handedness."""
        return self.diagnoses.get(index, RegistrationDiagnosis()).identity

    def check_usable(self, index: int) -> None:
        """Raise an UnusableScanError if the image is misregistered and no rigid transform corrects it."""
        if index in self._select_by_status("unusable"):
            distance_mm = self.diagnoses[index].distance_mm
            raise UnusableScanError(
                f"{self.names[index]} does not seem to be in the atlas's space: it differs from "
                f"{self._get_reference_name(index)} in position or size by {distance_mm:.0f} mm, and no rigid "
                "transform corrects that. It may be in native space. Normalize it to the atlas's space, or use an "
                "atlas in its own space.",
                code="misregistered_image",
                distance_mm=distance_mm,
            )

    def describe_methods(self, index: int) -> str:
        """Return the methods sentences, each with a leading space, to follow the sentence on extraction."""
        if index not in self.diagnoses or self.diagnoses[index].status == "unchecked":
            return ""
        check = " Spatial normalization was checked by rigid-body registration of the mean functional image."
        correction = (
            " The image was misregistered, so the estimated rigid-body transform was applied to the atlas and signals "
            "were extracted with trilinear interpolation."
        )
        return check + (correction if index in self.corrections else "")

    def list_findings(self, index: int) -> tuple[Finding, ...]:
        """Return the image's QC warning, if it has one, and then the summary that all images share."""
        if index not in self.diagnoses:
            text = "Registration was not checked, which requires volume images and an atlas with voxel coordinates."
            return (Finding(text, code="registration.unchecked", severity="unchecked"),)
        diagnosis = self.diagnoses[index]
        if diagnosis.status == "repaired":
            code, text = "registration.corrected", self._describe_correction(index)
        elif diagnosis.status == "doubtful" and not (diagnosis.is_flip_ambiguous and is_flip(diagnosis.affine)):
            code = "registration.doubtful"
            text = (
                f"{self.names[index]} differs from {self._get_reference_name(index)} by about "
                f"{diagnosis.distance_mm:.0f} mm, which no rigid transform clearly corrects. It was used uncorrected: "
                "check its registration."
            )
        else:
            return (self._summarize_checks(),)
        values = {
            "file": self.names[index],
            "distance_mm": round(diagnosis.distance_mm, 2),
            "flipped": is_flip(diagnosis.affine),
            "shift_ambiguous": bool(diagnosis.is_shift_ambiguous),
        }
        return Finding(text, code=code, severity="warning", values=values), self._summarize_checks()

    def build_record(self, index: int) -> Registration | None:
        """Return an image's measurements, with slices of its mean for plotting."""
        if self.support is None:
            return None
        diagnosis, points = self.diagnoses[index], self.support.sample_positions(self.support.values)
        center, reference = points.mean(axis=0), diagnosis.reference
        record = Registration(
            status=diagnosis.status,
            reference=None if reference is None else self.names[reference],
            distance_mm=round(diagnosis.distance_mm, 2),
            shift_mm=(transform_points(center, diagnosis.affine) - center).round(2).tolist(),
            tilt_degrees=round(_compute_rotation_degrees(diagnosis.affine), 2),
            flipped=is_flip(diagnosis.affine),
            correlation_before=round(diagnosis.correlation_before, 3),
            correlation_after=round(diagnosis.correlation_after, 3),
            move=diagnosis.affine.round(5).tolist(),
        )
        if self.mean_images[index] is not None:
            views = {"atlas": (self.support, IDENTITY_AFFINE), "found": (self.mean_images[index], IDENTITY_AFFINE)}
            if diagnosis.status == "repaired":
                views["repaired"] = self.mean_images[index], diagnosis.affine
            if reference is not None and diagnosis.status in ("repaired", "doubtful"):
                views["reference"] = self.mean_images[reference], self.corrections.get(reference, IDENTITY_AFFINE)
            planes = _build_slice_coordinates(points)
            record["slices"] = {
                key: _encode_slices(volume, transform, planes) for key, (volume, transform) in views.items() if volume
            }
        return record

    def _select_by_status(self, *statuses: str) -> list[int]:
        return [index for index, diagnosis in self.diagnoses.items() if diagnosis.status in statuses]

    def _get_reference_name(self, index: int) -> str:
        reference = self.diagnoses[index].reference
        if reference is not None:
            return self.names[reference]
        return "the MNI template" if self.in_mni else "the image that fits the atlas best"

    def _format_names(self, indices: list[int]) -> str:
        if len(indices) == len(self.names):
            return "the images" if len(indices) > 1 else "the image"
        return format_list(self.names[index] for index in indices)

    def _describe_correction(self, index: int) -> str:
        diagnosis = self.diagnoses[index]
        sentences = [
            f"Relative to {self._get_reference_name(index)}, {self.names[index]} was "
            f"{_describe_misregistration(diagnosis)}. The atlas was transformed to match it, which raised their "
            f"correlation from {diagnosis.correlation_before:.2f} to {diagnosis.correlation_after:.2f}."
        ]
        if diagnosis.is_shift_ambiguous:
            sentences.append("Both images fit the atlas about equally well, so the other may be the misregistered one.")
        return " ".join([*sentences, "Check the registration figure and the preprocessing."])

    def _summarize_checks(self) -> Finding:
        aligned, unchecked = self._select_by_status("in place"), self._select_by_status("unchecked")
        checked = self._select_by_status("in place", "repaired", "doubtful")
        compared = [index for index in aligned if self.diagnoses[index].peer_count]
        on_template = [index for index in aligned if self.diagnoses[index].matches_template]
        flip_unchecked = [index for index in checked if not self.diagnoses[index].is_handedness_known]
        values: dict[str, object] = {
            "unchecked": [self.names[index] for index in unchecked],
            "flip_unchecked": [self.names[index] for index in flip_unchecked],
        }
        sentences = []
        if len({self.diagnoses[index].reference for index in compared}) == 1 < len(compared):
            max_distance_mm = max(0.1, *(self.diagnoses[index].distance_mm for index in compared))
            values["max_distance_mm"] = round(max_distance_mm, 1)
            sentences.append(f"Head position in {self._format_names(compared)} agrees within {max_distance_mm:.1f} mm.")
        if on_template:
            sentences.append(
                f"The brain outline in {self._format_names(on_template)} shows no clear shift from the MNI template."
            )
        if unchecked:
            sentences.append(
                f"Registration could not be checked for {self._format_names(unchecked)}: that requires a mean image "
                "that shows the head, and either another image of the same subject or an atlas in MNI space."
            )
        if flip_unchecked:
            sentences.append(
                f"A left-right flip could not be checked for {self._format_names(flip_unchecked)}: that requires two "
                "images that show the same anatomy."
            )
        if len(flip_unchecked) < len(checked):
            sentences.append("Left-right flips between images were checked; a flip of all images is undetectable.")
        if checked:
            sentences.append("Local distortions were not checked.")
        text = " ".join(sentences)
        if unchecked:
            return Finding(text, code="registration.unchecked", severity="unchecked", values=values)
        severity: Severity = "passed" if len(aligned) == len(self.names) else "info"
        return Finding(text, code="registration.checked", severity=severity, values=values)


def _compute_rotation_degrees(transform: np.ndarray) -> float:
    rotation = transform[:3, :3] @ LEFT_RIGHT_FLIP if is_flip(transform) else transform[:3, :3]
    return float(np.degrees(Rotation.from_matrix(rotation).magnitude()))


def _describe_misregistration(diagnosis: RegistrationDiagnosis) -> str:
    if diagnosis.affine.diagonal()[1:].min() < 0:
        return f"reversed along the {'anterior-posterior' if diagnosis.affine[1, 1] < 0 else 'superior-inferior'} axis"
    shift = f"misregistered by {diagnosis.distance_mm:.1f} mm"
    if (degrees := _compute_rotation_degrees(diagnosis.affine)) >= 1:
        shift += f", with a rotation of {degrees:.0f}°"
    if not is_flip(diagnosis.affine):
        return shift
    return "left-right flipped" + (f" and {shift}" if diagnosis.distance_mm >= MIN_EXPLAINED_DISPLACEMENT_MM else "")


def _build_slice_coordinates(points: np.ndarray) -> np.ndarray:
    """Return the positions of the pixels of three slices through the atlas; shape (3, rows, columns, 3)."""
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    width = SLICE_WIDTH_FACTOR * np.ptp(points, axis=0).max()
    vertical, horizontal = np.meshgrid(*[np.linspace(-0.5, 0.5, SLICE_PIXELS)] * 2, indexing="ij")
    flat = np.zeros_like(vertical)
    planes = np.array(
        [
            (flat + SAGITTAL_OFFSET_FRACTION, horizontal, vertical),
            (horizontal, flat, vertical),
            (horizontal, vertical, flat),
        ]
    )
    return np.asarray(center + width * np.moveaxis(planes, 1, -1))


def _encode_slices(volume: Volume, transform: np.ndarray, planes: np.ndarray) -> str:
    values = np.nan_to_num(volume.interpolate(transform_points(planes.reshape(-1, 3), transform))).reshape(
        planes.shape[:-1]
    )
    return pack_slices(values / (np.quantile(values, 0.995) or 1))
