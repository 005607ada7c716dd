"""MATLAB files. SciPy reads versions 4 to 7, and pymatreader reads version 7.3, which is HDF5."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
from scipy import io, sparse

from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.files import translate_decoding_errors

MATLAB_ERRORS = (io.matlab.MatReadError, IndexError, KeyError, TypeError)
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"  # At byte 0 of plain HDF5; version 7.3 puts a MATLAB header before it.
HDF5_MAJOR_VERSION = 2  # The major version that scipy.io.matlab.matfile_version returns for version 7.3.
RESAVE_ADVICE = "In MATLAB or Octave, load it and save it with save('new.mat', '-v7')"


def list_matlab_variables(path: Path) -> dict[str, tuple[tuple[int, ...], str]]:
    """Return the shape and the class of each variable in a MATLAB file of any version."""
    list_variables = _import_pymatreader(path).whosmat if _is_version_7_3(path) else io.whosmat
    with translate_decoding_errors(path, *MATLAB_ERRORS):
        return {name: (shape, kind) for name, shape, kind in list_variables(path)}


def read_matlab(path: Path, names: list[str]) -> dict[str, np.ndarray | sparse.sparray | list[np.ndarray]]:
    """Return these variables of a MATLAB file. Cell arrays become lists, and axes of length 1 are dropped."""
    if _is_version_7_3(path):
        pymatreader = _import_pymatreader(path)
        with translate_decoding_errors(path, *MATLAB_ERRORS):
            return dict(pymatreader.read_mat(path, variable_names=names))
    with translate_decoding_errors(path, *MATLAB_ERRORS):
        variables = io.loadmat(path, variable_names=names, squeeze_me=True, spmatrix=False)
    return {
        name: value.tolist() if isinstance(value, np.ndarray) and value.dtype == object else value
        for name, value in variables.items()
    }


def _is_version_7_3(path: Path) -> bool:
    """Return whether the header declares version 7.3. Reject HDF5 without a MATLAB header."""
    with path.open("rb") as stream:
        if stream.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE:
            raise FileFormatError(
                f"{path} is an HDF5 file without a MATLAB header. {RESAVE_ADVICE}, or save the matrix as .npy.",
                code="unknown_format",
            )
        with translate_decoding_errors(path, *MATLAB_ERRORS):
            major_version, _ = io.matlab.matfile_version(stream)
    return bool(major_version == HDF5_MAJOR_VERSION)


def _import_pymatreader(path: Path) -> ModuleType:
    """Import the reader of version 7.3, or raise an error naming ``path`` if it or h5py is not installed."""
    try:
        import_module("h5py")  # pymatreader would import it only while reading.
        return import_module("pymatreader")
    except ModuleNotFoundError as error:
        raise FileFormatError(
            f"{path} is a MATLAB 7.3 file, which requires h5py and pymatreader, and {error.name} is not installed. "
            f"{RESAVE_ADVICE}, or install nilearn_glag on Python 3.14, where it includes both.",
            code="missing_dependency",
        ) from error
