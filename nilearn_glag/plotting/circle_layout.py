"""The positions of regions on a circle, with mirrored hemispheres and each network together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

GAP_FRACTION = 0.1  # Of the circle, shared by the gaps between networks.


@dataclass(frozen=True)
class Arc:
    """The regions of one network in one hemisphere, between two angles; ``start`` is less than ``stop``."""

    network: str
    start: float
    stop: float


@dataclass(frozen=True)
class CircleLayout:
    """Angles in radians, counterclockwise from the right. The left hemisphere is on the left.

    Attributes
    ----------
    angles : ndarray of shape (regions,)
    step : float
        The angular width of a region.
    arcs : list of Arc
    is_mirrored : bool
        Whether the hemispheres are known.
    """

    angles: np.ndarray
    step: float
    arcs: list[Arc]
    is_mirrored: bool


def compute_circle_layout(regions: pd.DataFrame, networks: np.ndarray, order: np.ndarray) -> CircleLayout:
    """Lay each hemisphere out from top to bottom in ``order``, which has each of ``networks`` together.

    A network starts at the same height on both sides. Without hemispheres, the regions run clockwise from the top.
    """
    table = regions.reindex(columns=["hemisphere", "x"])
    initials = table["hemisphere"].astype("string").str[:1].str.upper().fillna("")
    is_left = np.where(initials.isin(["L", "R"]), initials == "L", table["x"].astype(float) < 0)
    is_mirrored = bool(is_left.any() and not is_left.all())
    sides = {-1: order[~is_left[order]], 1: order[is_left[order]]} if is_mirrored else {-1: order}
    blocks = {
        network: {direction: members[networks[members] == network] for direction, members in sides.items()}
        for network in dict.fromkeys(networks[order])
    }
    sizes = [max(map(len, block.values())) for block in blocks.values()]
    span = 2 * np.pi / len(sides)
    gap = span * GAP_FRACTION / (len(blocks) + 2)
    step = (span - gap * (len(blocks) + 1)) / sum(sizes)
    angles, arcs, offset = np.empty(len(order)), [], gap
    for (network, block), size in zip(blocks.items(), sizes, strict=True):
        for direction, members in block.items():
            if len(members):
                centers = np.arange(len(members)) + (size - len(members) + 1) / 2
                angles[members] = np.pi / 2 + direction * (offset + step * centers)
                arcs.append(Arc(str(network), angles[members].min() - step / 2, angles[members].max() + step / 2))
        offset += size * step + gap
    return CircleLayout(angles, step, arcs, is_mirrored)
