"""The stored record of an image's registration check."""

import base64
import zlib
from typing import Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

type Status = Literal["in place", "repaired", "doubtful", "unusable", "unchecked"]
SLICE_PIXELS = 72
MAX_GRAY_LEVEL = 63
PLANES = ("sagittal", "coronal", "axial")


class Registration(TypedDict):
    """An image's position relative to the file ``reference`` or, if that is None, the reference outline.

    ``move`` is the 4 x 4 affine from the atlas's coordinates to the image's. Its mean displacement, apart from any
    flip, is ``distance_mm``. ``slices`` holds packed images: "atlas", "found", and optionally "repaired" and
    "reference".
    """

    status: Status
    reference: str | None
    distance_mm: float
    shift_mm: list[float]
    tilt_degrees: float
    flipped: bool
    correlation_before: float
    correlation_after: float
    move: list[list[float]]
    slices: NotRequired[dict[str, str]]


class ImageIdentity(NamedTuple):
    """What a mean image shows. The values are arbitrary labels that compare images that were checked together."""

    anatomy: int | None = None  # Equal for images of one subject; None for an image without anatomical contrast.
    handedness: bool | None = None  # Differs between mirror images of which either may be the flipped one.


def pack_slices(slices: np.ndarray) -> str:
    """Encode as compressed text three slices with values from 0 to 1, of shape (planes, SLICE_PIXELS, SLICE_PIXELS)."""
    levels = (np.clip(np.nan_to_num(slices), 0, 1) * MAX_GRAY_LEVEL).round().astype(np.uint8)
    return base64.b64encode(zlib.compress(levels.tobytes())).decode()


def unpack_slices(text: str) -> np.ndarray:
    """Invert `pack_slices`."""
    levels = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return levels.reshape(len(PLANES), SLICE_PIXELS, SLICE_PIXELS) / MAX_GRAY_LEVEL
