"""Carpet plots: every region's signal over time, under the scan's motion."""

from math import ceil

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from nilearn_glag.core.results import Results
from nilearn_glag.plotting.canvas import ORANGE, create_fixed_panels
from nilearn_glag.plotting.motion import plot_motion
from nilearn_glag.plotting.sessions import get_scan
from nilearn_glag.plotting.text import LABEL_POINTS, TICK_POINTS

FIGURE_INCHES = 7.4
LEFT_INCHES, RIGHT_INCHES = 0.5, 0.12
TITLE_INCHES, TRACE_INCHES, GAP_INCHES, CARPET_INCHES, AXIS_INCHES = 0.22, 0.45, 0.06, 1.0, 0.42
MAX_ZSCORE = 2


def draw_carpets(results: Results, order: np.ndarray) -> Figure:
    """Return each scan's motion trace above its z-scored signals, whose rows are the regions in ``order``."""
    count = len(results.summary["scans"])
    columns = min(count, 2)
    cell_width = FIGURE_INCHES / columns
    cell_height = TITLE_INCHES + TRACE_INCHES + GAP_INCHES + CARPET_INCHES + AXIS_INCHES
    size = FIGURE_INCHES, cell_height * ceil(count / columns)
    boxes = []
    for index in range(count):
        row, column = divmod(index, columns)
        left, width = column * cell_width + LEFT_INCHES, cell_width - LEFT_INCHES - RIGHT_INCHES
        bottom = size[1] - (row + 1) * cell_height + AXIS_INCHES
        boxes.append((left, bottom + CARPET_INCHES + GAP_INCHES, width, TRACE_INCHES))
        boxes.append((left, bottom, width, CARPET_INCHES))
    figure, panels = create_fixed_panels(size, boxes)
    traces, carpets = panels[::2], panels[1::2]
    plot_motion(results, axes=traces)
    colors = colormaps["gray"].with_extremes(bad=(ORANGE, 0.45))
    for index, (trace, carpet) in enumerate(zip(traces, carpets, strict=True)):
        scan, times = get_scan(results, index, aligned=True), np.asarray(trace.lines[0].get_xdata())
        signals = np.full(scan.values.shape, np.nan, np.float32)  # (volumes, regions)
        signals[scan.kept] = scan.zscores
        extent = (-times[1] / 2, (len(signals) - 0.5) * times[1], 1, 0)
        rows = order[scan.present[order]]
        carpet.imshow(
            signals.T[rows],
            colors,
            vmin=-MAX_ZSCORE,
            vmax=MAX_ZSCORE,
            aspect="auto",
            extent=extent,
            interpolation_stage="data",
        )
        carpet.set(xlim=trace.get_xlim(), yticks=[], frame_on=False)
        carpet.set_xlabel(trace.get_xlabel(), size=LABEL_POINTS, labelpad=1)
        carpet.set_ylabel(f"{len(rows)} regions", size=LABEL_POINTS)
        carpet.tick_params(labelsize=TICK_POINTS)
        trace.set(xticks=[], xlabel="")
    return figure
