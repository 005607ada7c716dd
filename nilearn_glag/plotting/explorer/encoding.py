"""Arrays as compressed decimal numbers. ``assets/decode.js`` reads them."""

import base64
import zlib

import numpy as np

SIGNIFICANT_DIGITS = 4
MISSING_MANTISSA = -32768
EXPONENT_LIMITS = (-128, 127)


def encode_array(values: np.ndarray, round_up: bool = False) -> str:
    """Return int16 mantissas and int8 exponents, deflated, in base64. Values that are not finite become NaN.

    With ``round_up``, a p-value passes a threshold of `SIGNIFICANT_DIGITS` or fewer exactly when it did before.
    """
    is_finite = np.isfinite(values).ravel()
    numbers = np.where(is_finite, values.ravel(), 0).astype(float)
    magnitudes = np.floor(np.log10(np.where(numbers == 0, 1, np.abs(numbers))))
    exponents = np.clip(magnitudes + 1 - SIGNIFICANT_DIGITS, *EXPONENT_LIMITS)
    scaled = (numbers / 10**exponents).round(9)  # Without the division's error, 0.05 is not rounded up.
    mantissas = np.where(is_finite, np.ceil(scaled) if round_up else scaled.round(), MISSING_MANTISSA).astype("<i2")
    # Low and high bytes have different distributions, so they compress better apart.
    planes = mantissas.view(np.uint8).reshape(-1, 2).T.tobytes() + exponents.astype(np.int8).tobytes()
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    return base64.b64encode(compressor.compress(planes) + compressor.flush()).decode()
