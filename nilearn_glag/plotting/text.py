"""Font sizes, escaping, and the spacing of labels."""

from bisect import bisect

import numpy as np
from scipy.optimize import isotonic_regression

# Sizes in points. They do not shrink with the figure, and journals ask for 6 to 10.
TICK_POINTS, LABEL_POINTS, TITLE_POINTS = 7, 8, 9
MIN_FONT_POINTS, POINTS_PER_INCH = 6, 72


def escape_mathtext(text: object) -> str:
    """Keep matplotlib from reading a name as a formula."""
    return str(text).replace("$", r"\$")


def spread_positions(positions: np.ndarray, gap: float, low: float, high: float) -> np.ndarray:
    """Shift ascending ``positions`` as little as possible, to lie ``gap`` apart between ``low`` and ``high``."""
    offsets = gap * np.arange(len(positions))
    return np.asarray(isotonic_regression(positions - offsets).x.clip(low, high - offsets[-1]) + offsets)


def select_spaced_positions(positions: np.ndarray, gap: float) -> list[int]:
    """Return the indices of ``positions`` that lie ``gap`` apart. Earlier ones have priority."""
    taken, indices = [-np.inf, np.inf], []
    for index, position in enumerate(positions.tolist()):
        rank = bisect(taken, position)
        if min(position - taken[rank - 1], taken[rank] - position) >= gap:
            taken.insert(rank, position)
            indices.append(index)
    return indices
