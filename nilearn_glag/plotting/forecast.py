"""The forecast of reliability for other study designs."""

from typing import Unpack

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from nilearn_glag.core.group import MEASURES, STATISTICS
from nilearn_glag.exceptions import ParameterError
from nilearn_glag.plotting.canvas import Placement, create_canvas
from nilearn_glag.plotting.docstrings import fill_doc
from nilearn_glag.plotting.reliability import MEASURE_COLORS, ReliabilityLike, get_reliability_table
from nilearn_glag.plotting.text import TICK_POINTS


@fill_doc
def plot_forecast(reliability: ReliabilityLike, statistic: str = "i2c2", **placement: Unpack[Placement]) -> Figure:
    """Plot forecast reliability against session length, with a panel for each number of sessions.

    Bands are 95% intervals, and dashed lines are the ceilings for endless sessions.

    Parameters
    ----------
    %(reliability)s
    statistic : {"i2c2", "median_icc"}, default="i2c2"
        The statistic to plot.
    %(placement_and_returns)s

    Examples
    --------
    %(example_reliability)s
    >>> figure = plotting.plot_forecast(reliability, output_file="forecast.png")
    """
    table = get_reliability_table(reliability, "by_design", ["statistic", "sessions", "volumes", "minutes", "value"])
    if statistic not in set(table["statistic"]):
        raise ParameterError(
            f"statistic must be among {', '.join(table['statistic'].unique())}; got {statistic!r}.",
            parameter="statistic",
        )
    table = table[table["statistic"] == statistic]
    unit = "minutes" if table["minutes"].notna().all() else "volumes"
    canvas = create_canvas(table["sessions"].nunique(), (2.1, 2.3), 3, **placement)
    for panel, (count, design) in zip(canvas.panels, table.groupby("sessions"), strict=True):
        for measure, rows in design.groupby("measure", sort=False):
            curve, color = rows[np.isfinite(rows[unit])], MEASURE_COLORS[measure]
            panel.plot(curve[unit], curve["value"], lw=1, c=color, label=MEASURES[measure])
            panel.fill_between(curve[unit], curve["low"], curve["high"], color=color, alpha=0.13, lw=0)
            panel.axhline(rows["value"].iloc[-1], c=color, lw=0.7, linestyle="--")
        # Without a finite forecast, as for identical subjects, the curves give the log axis no limits.
        panel.update_datalim([(length, 0) for length in design[unit]])
        panel.set(xscale="log", xlabel=f"{unit.capitalize()} per session", ylabel=STATISTICS[statistic])
        panel.set(
            ylim=(min(0, table["value"].min()), 1.02), title=f"Mean of {count} sessions" if count > 1 else "One session"
        )
        panel.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter()
        )
    canvas.panels[-1].legend(fontsize=TICK_POINTS, frameon=False)
    return canvas.finalize()
