"""Matrices in NumPy, SciPy and MATLAB files. Sizes are checked from the headers, and pickles are never loaded."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from scipy import sparse

from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.files import check_array_size, translate_decoding_errors
from nilearn_glag.io.matlab import list_matlab_variables, read_matlab

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")
SPARSE_ARCHIVE_KEYS = {"format", "shape", "data"}  # What scipy.sparse.save_npz always writes.
MATLAB_CONTAINER_CLASSES = ("cell", "struct", "char")

type Matrix = np.ndarray | sparse.sparray


def read_array(path: Path, variable: str | None) -> Matrix:
    """Return the file's only matrix, or the one called ``variable``, as floats. A sparse matrix stays sparse."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        matrix = _read_npy(path)
    else:
        matrix = _read_npz(path, variable) if suffix == ".npz" else _read_mat(path, variable)
    if matrix.dtype.kind not in "biuf":
        raise FileFormatError(
            f"{path} contains values of type {matrix.dtype}. Save a plain array of real numbers.", code="invalid_array"
        )
    if hasattr(matrix, "check_format"):  # SciPy does not validate a compressed matrix's indices on loading.
        with translate_decoding_errors(path):
            matrix.check_format()
    return matrix.astype(float, copy=False)


def select_matrix_name(names: list[str], variable: str | None, path: Path) -> str:
    """Return ``variable``, or the name of the file's only matrix."""
    if not names:
        raise FileFormatError(
            f"{path} contains no numeric matrix. Save one as a two-dimensional variable.",
            code="invalid_array",
        )
    if variable in names:
        return variable
    if variable or len(names) > 1:
        problem = f"no matrix called {variable!r}" if variable else "several matrices"
        raise FileFormatError(
            f"{path} contains {problem}. Name one of these with variable= or --variable: {', '.join(names)}.",
            code="ambiguous_variable",
        )
    return names[0]


def _read_npy(path: Path) -> np.ndarray:
    with translate_decoding_errors(path), path.open("rb") as stream:
        shape = _read_header_shape(stream, path)
    if not _is_matrix(shape):
        raise FileFormatError(
            f"{path} has shape {shape}. Save one two-dimensional array in each file.", code="invalid_array"
        )
    check_array_size(shape, path)
    with translate_decoding_errors(path):
        return np.asarray(np.load(path))


def _read_npz(path: Path, variable: str | None) -> Matrix:
    with translate_decoding_errors(path), zipfile.ZipFile(path) as archive:
        shapes = {
            name.removesuffix(".npy"): _read_header_shape(archive.open(name), path) for name in archive.namelist()
        }
    if shapes.keys() >= SPARSE_ARCHIVE_KEYS:
        check_array_size(max(shapes.values(), key=math.prod), path)
        with translate_decoding_errors(path, KeyError, NotImplementedError):
            return sparse.load_npz(path)
    name = _select_matrix_by_shape(shapes, variable, path)
    with translate_decoding_errors(path), np.load(path) as arrays:
        return arrays[name]


def _read_mat(path: Path, variable: str | None) -> Matrix:
    shapes = {
        name: shape
        for name, (shape, kind) in list_matlab_variables(path).items()
        if kind not in MATLAB_CONTAINER_CLASSES
    }
    name = _select_matrix_by_shape(shapes, variable, path)
    return read_matlab(path, [name])[name]


def _select_matrix_by_shape(shapes: dict[str, tuple[int, ...]], variable: str | None, path: Path) -> str:
    name = select_matrix_name([name for name, shape in shapes.items() if _is_matrix(shape)], variable, path)
    check_array_size(shapes[name], path)
    return name


def _is_matrix(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and min(shape) > 1


def _read_header_shape(stream: IO[bytes], path: Path) -> tuple[int, ...]:
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    if dtype.hasobject and len(shape) != 1:  # A list of names beside the matrix is never loaded.
        raise FileFormatError(
            f"{path} contains pickled objects, which could execute code. Save a numeric array.", code="pickled_data"
        )
    return shape
