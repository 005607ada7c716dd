"""Slices of mean images under the atlas outline."""

from collections.abc import Mapping
from math import ceil
from typing import Unpack

import numpy as np
from matplotlib.figure import Figure

from nilearn_glag.core.registration import PLANES, SLICE_PIXELS, Registration, unpack_slices
from nilearn_glag.exceptions import InputError
from nilearn_glag.plotting.canvas import ORANGE, Placement, create_canvas
from nilearn_glag.plotting.docstrings import fill_doc
from nilearn_glag.plotting.text import TICK_POINTS

MONTAGE_INCHES = 7.4
ROW_NAMES = {"reference": "Reference", "found": "Original", "repaired": "Corrected"}
ORIENTATION_LABELS = {"sagittal": ("P", "A"), "coronal": ("L", "R"), "axial": ("L", "R")}


@fill_doc
def plot_registration(registration: Registration, **placement: Unpack[Placement]) -> Figure:
    """Plot an image's mean under the atlas outline; if misregistered, also its correction and its reference.

    Parameters
    ----------
    registration : dict
        ``results.summary["scans"][k]["registration"]``, for a volume image.
    %(placement_and_returns)s

    Examples
    --------
    >>> import numpy as np
    >>> from nilearn_glag import plotting
    >>> from nilearn_glag.core.registration import pack_slices
    >>> head = np.pad(np.ones((3, 40, 40)), [(0, 0), (16, 16), (16, 16)])
    >>> slices = {"atlas": pack_slices(head), "found": pack_slices(np.roll(head, 8, axis=2))}
    >>> figure = plotting.plot_registration({"slices": slices}, output_file="registration.png")
    """
    if not registration or "slices" not in registration:
        raise InputError(
            "registration has no slices, which are stored only for a volume image. Fit again if it is one.",
            code="missing_result",
        )
    slices = {key: unpack_slices(text) for key, text in registration["slices"].items()}
    rows = [key for key in ROW_NAMES if key in slices]
    canvas = create_canvas(len(rows) * len(PLANES), (1.6, 1.7), len(PLANES), rearrange=False, **placement)
    for index, panel in enumerate(canvas.panels):
        row, plane = divmod(index, len(PLANES))
        panel.imshow(slices[rows[row]][plane], "gray", vmin=0, vmax=1, origin="lower", interpolation="bilinear")
        panel.contour(slices["atlas"][plane], [0.5], colors=ORANGE, linewidths=0.7)
        panel.set(xticks=[], yticks=[])
        for side, x in zip(ORIENTATION_LABELS[PLANES[plane]], (0.05, 0.95), strict=True):
            panel.text(x, 0.03, side, color="white", size=TICK_POINTS, ha="center", transform=panel.transAxes)
        if plane == 0:
            panel.set_ylabel(ROW_NAMES[rows[row]])
    return canvas.finalize()


def draw_mean_images(records: Mapping[str, Registration]) -> Figure:
    """Return a montage of mean images by name, two to a row, as their signals were extracted."""
    columns = min(len(records), 2)
    rows, width = ceil(len(records) / columns), len(PLANES) * SLICE_PIXELS
    figure = Figure((MONTAGE_INCHES * columns / 2, MONTAGE_INCHES * rows / (2 * len(PLANES))))
    panel = figure.add_axes((0, 0, 1, 1), frame_on=False, xticks=[], yticks=[])
    images, outlines = np.zeros((2, rows * SLICE_PIXELS, columns * width))
    for index, (name, record) in enumerate(records.items()):
        top, left = index // columns * SLICE_PIXELS, index % columns * width
        cell, slices = np.s_[top : top + SLICE_PIXELS, left : left + width], record["slices"]
        images[cell] = np.hstack(list(unpack_slices(slices.get("repaired", slices["found"]))))[::-1]
        outlines[cell] = np.hstack(list(unpack_slices(slices["atlas"])))[::-1]
        panel.text(left + 2, top + 1, name, color="white", size=TICK_POINTS, va="top")
        panel.text(left + width - SLICE_PIXELS, top + SLICE_PIXELS - 3, "L", color="white", size=TICK_POINTS)
    panel.imshow(images, "gray", vmin=0, vmax=1, interpolation="bilinear")
    panel.contour(outlines, [0.5], colors=ORANGE, linewidths=0.6)
    return figure
