"""A template's file: a NumPy archive of plain arrays, which runs no code when it is read."""

import io
import zipfile
import zlib
from dataclasses import dataclass, fields
from pathlib import Path
from tokenize import TokenError

import numpy as np

from nilearn_glag._utils.files import write_atomically
from nilearn_glag._utils.limits import check_byte_count
from nilearn_glag._utils.linalg import compute_log_determinants
from nilearn_glag.alignment.cohort_reference import CohortReference
from nilearn_glag.covariance.cohort_prior import CohortPrior
from nilearn_glag.exceptions import FileFormatError

FORMAT = 1
FORMAT_KEY = "nilearn_glag_template_format"
ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    MemoryError,
    NotImplementedError,
    TokenError,
    TypeError,
)


@dataclass(frozen=True)
class TemplateContent:
    """The fitted state of a `CohortTemplate`."""

    region_ids: list[str]
    labelled: bool
    n_subjects: int
    left_out: list[tuple[int, int]]
    network: CohortPrior
    reference: CohortReference


def write_template(content: TemplateContent, path: Path) -> None:
    """Write the file atomically, without adding an extension."""
    arrays: dict[str, np.ndarray] = {
        FORMAT_KEY: np.array(FORMAT),
        "region_ids": np.array(content.region_ids),
        "labelled": np.array(content.labelled),
        "n_subjects": np.array(content.n_subjects),
        "left_out": np.array(content.left_out, int).reshape(-1, 2),
    }
    for prefix, part in (("network", content.network), ("reference", content.reference)):
        arrays |= {f"{prefix}_{field.name}": getattr(part, field.name) for field in fields(part)}
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    write_atomically(path, archive.getvalue())


def read_template(path: Path) -> TemplateContent:
    """Read the file, and raise unless it is a complete template."""
    with path.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                check_byte_count(sum(member.file_size for member in archive.infolist()), "it")
            stream.seek(0)
            with np.load(stream, allow_pickle=False) as arrays:
                version = int(arrays[FORMAT_KEY])
                if version <= FORMAT:
                    return _validate_content(_parse_content(dict(arrays)))
        except (*ARCHIVE_ERRORS, OSError, ValueError) as error:
            raise FileFormatError(
                f"{path} is not a cohort template, or is damaged ({error}). Use a file that CohortTemplate.save or "
                "the group level wrote.",
                code="invalid_template",
            ) from error
    raise FileFormatError(
        f"{path} has template format {version}, and this release reads {FORMAT}. Upgrade nilearn_glag.",
        code="unsupported_format_version",
    )


def _parse_content(arrays: dict[str, np.ndarray]) -> TemplateContent:
    def get_fields(kind: type, prefix: str) -> dict[str, np.ndarray]:
        values = {field.name: arrays[f"{prefix}_{field.name}"] for field in fields(kind)}
        if not all(np.isfinite(array).all() for array in values.values()):
            raise FileFormatError(f"its {prefix} has values that are not finite", code="invalid_template")
        return values

    return TemplateContent(
        [str(name) for name in arrays["region_ids"]],
        bool(arrays["labelled"]),
        int(arrays["n_subjects"]),
        [(int(subject), int(scan)) for subject, scan in arrays["left_out"]],
        CohortPrior(**get_fields(CohortPrior, "network")),
        CohortReference(**get_fields(CohortReference, "reference")),
    )


def _validate_content(content: TemplateContent) -> TemplateContent:
    prior, n_regions = content.network, len(set(content.region_ids))
    square = prior.covariance.shape == prior.variability.shape == (n_regions, n_regions)
    if not (square and prior.counts.shape == (n_regions,) and len(content.region_ids) == n_regions):
        raise FileFormatError("its arrays do not match its regions", code="invalid_template")
    if not (np.isfinite(compute_log_determinants(prior.covariance[None])[0]) and prior.variability.min() > 0):
        raise FileFormatError("its variances are not positive", code="invalid_template")
    return content
