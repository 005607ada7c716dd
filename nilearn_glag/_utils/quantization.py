"""Lossy pickling of large floating-point arrays as 16-bit integers, for scratch files."""

import io
import pickle
from collections.abc import Callable
from types import NotImplementedType

import numpy as np

MIN_QUANTIZED_SIZE = 2048  # Smaller arrays are stored exactly.
MAX_CODE, NAN_CODE = 2**15 - 1, -(2**15)


def serialize_quantized(value: object) -> bytes:
    """Pickle ``value``. Each entry of its large arrays changes by at most 5e-5 of that array's largest magnitude.

    Zeros and NaN are preserved, and only one triangle of a symmetric matrix is stored.
    """
    stream = io.BytesIO()
    _QuantizingPickler(stream).dump(value)
    return stream.getvalue()


class _QuantizingPickler(pickle.Pickler):
    def reducer_override(
        self, array: object
    ) -> tuple[Callable[..., np.ndarray], tuple[object, ...]] | NotImplementedType:
        if type(array) is not np.ndarray or array.dtype.kind != "f" or array.size < MIN_QUANTIZED_SIZE:
            return NotImplemented
        step = np.fmax.reduce(np.abs(array), axis=None) / MAX_CODE
        if not 0 < step < np.inf:
            return NotImplemented
        scaled = np.rint(array / step)
        codes = np.where(np.isnan(scaled), NAN_CODE, scaled).astype(np.int16)
        is_square = array.ndim > 1 and array.shape[-1] == array.shape[-2]
        # Rounding errors can put the two entries of a pair on adjacent codes.
        if is_square and np.abs(codes.astype(np.int32) - codes.mT).max() <= 1:
            codes = codes[..., np.tri(array.shape[-1], dtype=bool)]
        return _restore_array, (codes, step, array.shape)


def _restore_array(codes: np.ndarray, step: np.floating, shape: tuple[int, ...]) -> np.ndarray:
    """Return the array in the dtype of ``step``. ``codes`` has its ``shape``, or holds its lower triangles."""
    if codes.shape != shape:
        triangles, codes, lower = codes, np.empty(shape, np.int16), np.tri(shape[-1], dtype=bool)
        for matrix, triangle in zip(
            codes.reshape(-1, *lower.shape), triangles.reshape(-1, triangles.shape[-1]), strict=True
        ):
            matrix[lower] = matrix.T[lower] = triangle
    array = np.multiply(codes, step, dtype=step.dtype)
    array[codes == NAN_CODE] = np.nan
    return np.asarray(array)
