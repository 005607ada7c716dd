"""CIFTI files, each of which is one matrix between two axes. Those of parcels are read whole."""

from pathlib import Path

import numpy as np
from nibabel import Nifti2Header
from nibabel.arrayproxy import ArrayProxy
from nibabel.cifti2 import Axis, Cifti2Extension, Cifti2HeaderError, ParcelsAxis, SeriesAxis
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from nilearn_glag.core.names import is_region_name
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.files import check_array_size, normalize_text, translate_decoding_errors

NIFTI_AXIS_COUNT = 4  # CIFTI leaves NIfTI's axes of space and time empty, and puts its own after them.


def open_cifti(path: Path) -> tuple[Axis, Axis, ArrayProxy]:
    """Return the axis of the rows, that of the columns, and the matrix, which is read when it is sliced.

    ``nibabel.load`` rejects files whose unused voxel sizes are zero, as in XCP-D's Glasser atlas.
    """
    with translate_decoding_errors(path, Cifti2HeaderError, KeyError), ImageOpener(str(path)) as stream:
        header = Nifti2Header.from_fileobj(stream, check=False)
        shape = header.get_data_shape()[NIFTI_AXIS_COUNT:]
        extensions = [extension for extension in header.extensions if isinstance(extension, Cifti2Extension)]
        if not extensions or len(shape) != 2:
            raise HeaderDataError("it holds no CIFTI-2 matrix")
        rows, columns = (extensions[0].get_content().get_axis(index) for index in (0, 1))
        if (len(rows), len(columns)) != shape:
            raise HeaderDataError("its two headers disagree on its size")
        slope, intercept = header.get_slope_inter()
    layout = shape, header.get_data_dtype(), header.get_data_offset(), slope or 1.0, intercept or 0.0
    return rows, columns, ArrayProxy(str(path), layout, mmap=False)


def read_parcel_series(path: Path) -> tuple[np.ndarray, list[str]]:
    """Return the signals, shape (volumes, parcels), and the parcels' names."""
    return _read_parcels(path, SeriesAxis, "time series of parcels (.ptseries.nii)")


def read_parcel_matrix(path: Path) -> tuple[np.ndarray, list[str]]:
    """Return the matrix, shape (parcels, parcels), and the parcels' names."""
    matrix, names = _read_parcels(path, ParcelsAxis, "a matrix between parcels (.pconn.nii)")
    is_region = list(map(is_region_name, names))
    return matrix[np.ix_(is_region, is_region)], list(filter(is_region_name, names))


def _read_parcels(path: Path, row_axis: type, expected: str) -> tuple[np.ndarray, list[str]]:
    rows, parcels, matrix = open_cifti(path)
    if not (isinstance(rows, row_axis) and isinstance(parcels, ParcelsAxis)):
        raise FileFormatError(
            f"{path} does not hold {expected}. If it is a dense file, parcellate it.",
            code="wrong_file_type",
        )
    check_array_size(matrix.shape, path)
    with translate_decoding_errors(path):
        return np.array(matrix[:], float), [normalize_text(name) for name in parcels.name]
