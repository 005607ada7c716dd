"""The color scales of several connectomes: one for all, or one each for measures of different scale."""

from collections.abc import Callable

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap

from nilearn_glag.plotting.canvas import Canvas, build_symmetric_mappable, compute_color_limit
from nilearn_glag.plotting.connectomes import Connectomes


def build_color_scales(
    data: Connectomes,
    difference: bool,
    cmap: str | Colormap | None,
    vmax: float | None,
    select_values: Callable[[np.ndarray], np.ndarray] = np.ravel,
) -> tuple[Connectomes, dict[str, ScalarMappable]]:
    """Return the matrices to draw, with their ``difference`` if asked, and the scale of each.

    A scale ends at ``vmax``, or else suits the drawn values, which ``select_values`` takes from a matrix.
    """
    if vmax is None:
        values = {name: select_values(matrix) for name, matrix in data.matrices.items()}
        nonzero = [compute_color_limit(drawn) for drawn in values.values() if (np.abs(drawn) > 0).any()]
        if not data.same_scale:
            return data, {name: build_symmetric_mappable(compute_color_limit(values[name]), cmap) for name in values}
        vmax = max(nonzero, default=1.0)
    data = data.add_difference() if difference else data
    return data, dict.fromkeys(data.matrices, build_symmetric_mappable(vmax, cmap))


def add_colorbars(canvas: Canvas, data: Connectomes, scales: dict[str, ScalarMappable], below: bool = False) -> None:
    """Put each scale beside its panels, or ``below`` them."""
    panels = dict(zip(data.matrices, canvas.panels, strict=True))
    for scale in dict.fromkeys(scales.values()):
        names = [name for name in scales if scales[name] is scale]
        values = [data.matrices[name] for name in names]
        canvas.add_colorbar(scale, data.measure, values, [panels[name] for name in names], below)
