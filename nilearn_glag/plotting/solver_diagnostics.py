"""The choice of the penalty, and the solver's convergence."""

from typing import Unpack

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from nilearn_glag.core.results import Results
from nilearn_glag.exceptions import InputError
from nilearn_glag.plotting.canvas import BLUE, DARK_GRAY, ORANGE, Placement, create_canvas
from nilearn_glag.plotting.docstrings import fill_doc
from nilearn_glag.plotting.sessions import FittedEstimator, as_results

CRITERION_LABELS = {
    "mean_test_score": "Held-out log-likelihood per volume",
    "ebic": "Extended BIC",
    "density": "Edge density",
}
PANEL_INCHES = (2.7, 2.6)
LOG_AXIS_FLOOR = 1e-16  # Stands for zero on a logarithmic axis.


@fill_doc
def plot_selection(model: Results | FittedEstimator, **placement: Unpack[Placement]) -> Figure:
    """Plot the model selection criterion against the penalty, with each fold's curve for cross-validation.

    Parameters
    ----------
    %(model)s
    %(placement_and_returns)s

    Examples
    --------
    %(example_model)s
    >>> figure = plotting.plot_selection(model, output_file="selection.png")
    """
    summary = as_results(model).summary
    if not summary["selection"]:
        raise InputError(
            'There is no curve to plot: the penalty was fixed, or release 0.1.0 stored the fit. Fit with alpha="cv".',
            code="missing_result",
        )
    order = np.argsort(summary["selection"]["alphas"])
    curves = {name: np.array(values, float)[order] for name, values in summary["selection"].items()}
    criterion = next(name for name in CRITERION_LABELS if name in curves)
    canvas = create_canvas(1, PANEL_INCHES, 1, **placement)
    panel, alphas = canvas.panels[0], curves["alphas"]
    for name in (name for name in curves if name.startswith("split")):
        panel.plot(alphas, curves[name], color="0.8", linewidth=0.8)
    panel.plot(alphas, curves[criterion], "o-", color=BLUE, markersize=3)
    panel.axvline(summary["alpha"], color=ORANGE, label=f"alpha = {summary['alpha']:.3g}")
    panel.set(xscale="log", xlabel="Penalty (alpha)", ylabel=CRITERION_LABELS[criterion])
    ticks = sorted({float(f"{alpha:.2g}") for alpha in np.geomspace(*panel.get_xlim(), 9)[1::2]})
    panel.xaxis.set(ticks=ticks, major_formatter="{x:g}", minor_locator=NullLocator())
    canvas.add_legend()
    return canvas.finalize()


@fill_doc
def plot_convergence(model: Results | FittedEstimator, **placement: Unpack[Placement]) -> Figure:
    """Plot the solver's squared step at each iteration, with the final duality gap and the tolerance.

    Parameters
    ----------
    %(model)s
    %(placement_and_returns)s

    Examples
    --------
    %(example_model)s
    >>> figure = plotting.plot_convergence(model, output_file="convergence.png")
    """
    convergence = as_results(model).summary["convergence"]
    steps = np.maximum(convergence["changes"], LOG_AXIS_FLOOR)
    gap = max(convergence["duality_gap"], LOG_AXIS_FLOOR)
    canvas = create_canvas(1, PANEL_INCHES, 1, **placement)
    panel = canvas.panels[0]
    if len(steps):
        panel.plot(np.arange(1, len(steps) + 1), steps, "o-", color=BLUE, markersize=3, label="Squared step")
    panel.plot(len(steps) or convergence["n_iter"], gap, "D", color=ORANGE, markersize=4, label="Duality gap")
    panel.axhline(convergence["tol"], color=DARK_GRAY, linestyle=":", label="Tolerance")
    panel.set(yscale="log", xlabel="Iteration", ylabel="Value (objective units)")
    panel.yaxis.set(major_locator=LogLocator(numticks=6), major_formatter="{x:g}", minor_locator=NullLocator())
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    canvas.add_legend()
    return canvas.finalize()
