"""The file of `SubjectValues`, in the results of a group or of a comparison between groups."""

import io
from pathlib import Path

import numpy as np

from nilearn_glag.core.subject_values import SubjectValues
from nilearn_glag.derivatives.files import SUMMARY, verify_file

FILE_NAME = "subject_values.npz"


def serialize_subject_values(values: SubjectValues | None) -> dict[str, bytes]:
    """Return the file by its name, or no file."""
    if values is None:
        return {}
    stream = io.BytesIO()
    np.savez_compressed(stream, allow_pickle=False, **vars(values))
    return {FILE_NAME: stream.getvalue()}


def load_subject_values(summary_path: Path, checksums: dict[str, str]) -> SubjectValues | None:
    """Read the file, if the results have one. Formats 1 and 2 have none."""
    if summary_path.name.removesuffix(SUMMARY) + FILE_NAME not in checksums:
        return None
    with np.load(verify_file(summary_path, checksums, FILE_NAME)) as archive:
        return SubjectValues(**archive)
