"""Reading files, with errors that name the file and a remedy."""

import gzip
import math
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import cast
from xml.etree.ElementTree import ParseError

import numpy as np
from isal import isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from nilearn_glag._utils.limits import MAX_FILE_BYTES, check_byte_count
from nilearn_glag.exceptions import FileFormatError, InputError

type StrPath = str | PathLike[str]
TEXT_SUFFIXES = (".tsv", ".csv", ".txt", ".1d")
DECODING_ERRORS: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    ValueError,
    zlib.error,
    cast("type[Exception]", isal_zlib.error),  # Its stub declares an instance.
    zipfile.BadZipFile,
    ImageFileError,
    HeaderDataError,
    WrapStructError,
    ParseError,
)


def require_file(path: StrPath) -> Path:
    """Return the path of a file that exists."""
    file = Path(path).expanduser()
    if file.is_symlink() and not file.exists():
        raise FileNotFoundError(f"{file} is a link to a file that does not exist. In a DataLad dataset, get it first.")
    if not file.is_file():
        raise FileNotFoundError(f"{file} is not a file. Check the path.")
    return file


@contextmanager
def translate_decoding_errors(path: StrPath, *errors: type[Exception]) -> Iterator[None]:
    """Convert a library's `DECODING_ERRORS` and ``errors`` to a FileFormatError that names ``path``."""
    caught_types = DECODING_ERRORS + errors
    try:
        yield
    except PermissionError, InputError:
        raise
    except caught_types as error:
        raise FileFormatError(
            f"{path} cannot be read: it is truncated, corrupt or in another format ({error}). Copy or export it again.",
            code="unreadable_file",
        ) from error


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix that identifies a file's format, ignoring ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def report_unknown_format(path: Path, formats: str, suffixes: Collection[str] = TEXT_SUFFIXES) -> Iterator[None]:
    """If parsing fails and the file's suffix is not in ``suffixes``, raise an error that lists ``formats``."""
    try:
        yield
    except ValueError as error:
        if get_format_suffix(path) in (*suffixes, ""):
            raise
        raise FileFormatError(
            f"{path} is not in a known format. Save it as one of these: {formats}.", code="unknown_format"
        ) from error


def check_array_size(shape: tuple[int, ...], path: Path) -> None:
    """Reject an array that exceeds the size limit as float64, before it is read."""
    check_byte_count(np.dtype(float).itemsize * math.prod(shape), str(path))


def read_bytes(path: Path) -> bytes:
    """Return a file's content, decompressed if its name ends in ".gz"."""
    check_byte_count(path.stat().st_size, str(path))
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with translate_decoding_errors(path), gzip.open(path) as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    check_byte_count(len(content), str(path))
    return content


def read_text(path: Path) -> str:
    """Return the normalized text of a UTF-8 file."""
    try:
        return normalize_text(read_bytes(path).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise FileFormatError(
            f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8 CSV or TSV.", code="invalid_encoding"
        ) from None


def normalize_text(name: object) -> str:
    """Return text in Unicode form NFC, with no-break spaces replaced by spaces."""
    return unicodedata.normalize("NFC", str(name)).replace("\N{NO-BREAK SPACE}", " ")
