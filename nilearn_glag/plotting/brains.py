"""Connectomes and permutations on glass brains."""

from functools import partial
from html import escape
from typing import TYPE_CHECKING, Unpack, cast

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, Normalize, is_color_like, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from nilearn_glag.core.results import Results
from nilearn_glag.exceptions import ParameterError
from nilearn_glag.plotting.canvas import Canvas, Placement, create_canvas
from nilearn_glag.plotting.color_scales import add_colorbars, build_color_scales
from nilearn_glag.plotting.connectomes import (
    DEFAULT_EDGE_COUNT,
    SHARED_LABEL,
    Connectomes,
    ConnectomesLike,
    as_connectomes,
    describe_edge_selection,
    get_regions_table,
    mask_nonsignificant_edges,
    select_strongest_edges,
)
from nilearn_glag.plotting.docstrings import fill_doc
from nilearn_glag.plotting.glass_brain import NODE_GRAY, NODE_SIZE, GlassBrain, compute_panel_size
from nilearn_glag.plotting.networks import assign_network_colors
from nilearn_glag.plotting.regions import (
    RegionValues,
    resolve_region_coordinates,
    resolve_region_networks,
    resolve_region_values,
)
from nilearn_glag.plotting.sessions import (
    FittedEstimator,
    as_results,
    flag_evaluated_pairs,
    get_original_label_indices,
    resolve_scan_index,
)
from nilearn_glag.plotting.ticks import truncate_labels

if TYPE_CHECKING:
    from nilearn.plotting.html_connectome import ConnectomeView

type NodeColors = ColorType | RegionValues

COLORED_NODE_SIZE = 9  # In points squared. A color needs a larger dot than a position does.
MAX_FULL_SIZE_NODES, UNCONNECTED_NODE_SCALE = 200, 0.35  # So that dots do not hide the edges.
SMALL_BRAIN_EDGE_COUNT, MIN_FULL_WIDTH_INCHES = 75, 5
ROW_WIDTH_INCHES = 6.4  # The width of a row of brains, which is that of a page of text.


@fill_doc
def plot_connectomes(
    connectomes: ConnectomesLike,
    coords: ArrayLike | None = None,
    *,
    n_edges: int | None = None,
    edge_threshold: float | str | None = None,
    significant_only: bool = True,
    difference: bool = True,
    joint: bool = False,
    cmap: str | Colormap | None = None,
    vmax: float | None = None,
    node_color: NodeColors = NODE_GRAY,
    node_size: float | RegionValues | None = None,
    display_mode: str = "ortho",
    **placement: Unpack[Placement],
) -> Figure:
    """Plot each connectome's strongest edges on a glass brain, with missing regions as crosses.

    Without ``vmax``, measures of different magnitude each get their own color scale. Small brains, which are
    those of four or more panels or of a ``width`` under 5 inches, show 75 edges by default.

    Parameters
    ----------
    %(connectomes)s
    %(coords)s
    %(n_edges)s
    %(significant_only)s
    %(difference)s
    %(joint)s
    %(cmap)s
    %(vmax)s
    %(node_color)s
    node_size : float, list, or dict or Series by region ID, optional
        The marker area in points squared.
    %(display_mode)s
    %(placement_and_returns)s

    Examples
    --------
    %(example_matrices)s
    >>> figure = plotting.plot_connectomes({"Test": test, "Retest": retest}, coords, output_file="connectomes.png")
    """
    data = as_connectomes(connectomes, joint=joint).symmetrize()
    data, findings = mask_nonsignificant_edges(data, connectomes) if significant_only else (data, {})
    positions = resolve_region_coordinates(data.regions, coords)
    colors, legend = resolve_node_colors(data, node_color)
    per_region = [node_size] * len(positions) if node_size is None or np.isscalar(node_size) else node_size
    sizes = resolve_region_values(per_region, data.ids, "node_size").astype(float)
    default_size = (COLORED_NODE_SIZE if legend else NODE_SIZE) * min(1, MAX_FULL_SIZE_NODES / len(positions))
    if n_edges is None and edge_threshold is None:
        n_edges = choose_edge_count(len((data.add_difference() if difference else data).matrices), placement)
    select_edges = partial(select_strongest_edges, count=n_edges, threshold=edge_threshold)
    data, scales = build_color_scales(data, difference, cmap, vmax, lambda matrix: matrix[*select_edges(matrix).T])
    edges = {name: select_edges(matrix) for name, matrix in data.matrices.items()}
    canvas = create_brain_canvas(len(edges), display_mode, placement)
    for panel, (name, matrix) in zip(canvas.panels, data.matrices.items(), strict=True):
        brain, missing = GlassBrain(panel, positions, name, display_mode), np.isnan(matrix.diagonal())
        brain.draw_weighted_edges(edges[name], matrix[*edges[name].T], scales[name])
        is_connected = np.isin(np.arange(len(positions)), edges[name])
        default_sizes = default_size * brain.zoom**2 * np.where(is_connected, 1, UNCONNECTED_NODE_SCALE)
        brain.draw_nodes(
            ~missing,
            c=colors[~missing],
            s=np.where(sizes.isna(), default_sizes, sizes)[~missing],
            edgecolors="0.2",
            linewidths=0.2 * bool(legend),
        )
        brain.draw_crosses(missing)
        brain.add_note(describe_edge_selection(matrix, len(edges[name]), findings.get(name)))
    add_colorbars(canvas, data, scales)
    if legend:
        add_network_legend(canvas, legend)
    return canvas.finalize()


@fill_doc
def plot_permutation(
    model: Results | FittedEstimator,
    coords: ArrayLike | None = None,
    scan: int | None = None,
    *,
    cmap: str | Colormap = "viridis_r",
    display_mode: str = "ortho",
    **placement: Unpack[Placement],
) -> Figure:
    """Plot an arrow from each relabeled region's original label to its new one, and the confidence of each match.

    Parameters
    ----------
    %(model)s
    %(coords)s
    %(scan)s
    %(cmap)s
    %(display_mode)s
    %(placement_and_returns)s

    Examples
    --------
    %(example_model)s
    >>> coords = [[x, 0, 0] for x in range(-50, 50, 5)]
    >>> figure = plotting.plot_permutation(model, coords, output_file="permutation.png")
    """
    results = as_results(model)
    scan = resolve_scan_index(results, scan)
    positions = resolve_region_coordinates(get_regions_table(results), coords)
    pairs = results.permutation[results.permutation["scan"] == scan + 1]
    original_indices, relabeled = get_original_label_indices(results, scan), pairs["moved"].to_numpy(bool)
    canvas = create_brain_canvas(2, display_mode, placement)
    title = f"Scan {scan + 1}: {relabeled.sum()} regions relabeled"
    brain = GlassBrain(canvas.panels[0], positions, title, display_mode)
    brain.draw_nodes()
    drawn = relabeled & (original_indices >= 0)
    if drawn.any():
        brain.draw_arrows(original_indices[drawn], np.flatnonzero(drawn))
    if drawn.sum() < relabeled.sum():
        brain.add_note(f"{relabeled.sum() - drawn.sum()} had original labels without coordinates")

    colors = ScalarMappable(Normalize(0, 1), cmap)
    confidence = pairs["confidence"].where(flag_evaluated_pairs(results)).to_numpy(float)
    evaluated = np.flatnonzero(~np.isnan(confidence))
    evaluated = evaluated[np.argsort(-confidence[evaluated])]  # Low-confidence regions are drawn last.
    brain = GlassBrain(canvas.panels[1], positions, "Confidence", display_mode)
    sizes = brain.zoom**2 * (10 + 30 * (1 - confidence[evaluated]))
    brain.draw_nodes(evaluated, c=colors.to_rgba(confidence[evaluated]), s=sizes, edgecolors="0.2", linewidths=0.3)
    brain.draw_crosses(np.isnan(confidence))
    if len(evaluated) < len(confidence):
        brain.add_note("Crosses: not evaluated")
    canvas.add_colorbar(colors, "Confidence", panels=canvas.panels[1:])
    return canvas.finalize()


@fill_doc
def view_connectome(
    connectome: ConnectomesLike,
    coords: ArrayLike | None = None,
    *,
    n_edges: int | None = None,
    edge_threshold: float | str | None = None,
    cmap: str | Colormap = "RdBu_r",
    node_color: NodeColors = "grey",
    title: str | None = None,
) -> "ConnectomeView":  # noqa: UP037 (inspect.signature would evaluate it)
    """Show one connectome in nilearn's interactive 3-D view.

    Parameters
    ----------
    connectome : matrix, Results, GroupResults or fitted estimator
        One matrix of shape (regions, regions), or results, of which the shared connectome is shown: for a subject,
        its significant edges.
    %(coords)s
    %(n_edges)s
    %(cmap)s
    %(node_color)s
    title : str, optional
        The title of the view.

    Returns
    -------
    ConnectomeView
        The view, which displays in Jupyter and has ``save_as_html`` and ``open_in_browser``.

    Examples
    --------
    %(example_matrices)s
    >>> plotting.view_connectome(test, coords).save_as_html("connectome.html")
    """
    from nilearn import plotting  # It is slow to import, and most plots do not need it.

    data = mask_nonsignificant_edges(as_connectomes(connectome).symmetrize(), connectome)[0]
    if isinstance(connectome, Results | FittedEstimator):
        matrix = data.matrices.get(SHARED_LABEL, next(iter(data.matrices.values())))
    elif len(data.matrices) == 1:
        [matrix] = data.matrices.values()
    else:
        raise ParameterError(
            f"connectome must be one matrix; got {len(data.matrices)}. Pass one at a time.", parameter="connectome"
        )
    positions, colors = resolve_region_coordinates(data.regions, coords), resolve_node_colors(data, node_color)[0]
    rows, columns = select_strongest_edges(matrix, n_edges, edge_threshold).T
    title = title and escape(title, quote=False)  # nilearn puts it into the page and its script as it is.
    if not len(rows):
        return plotting.view_markers(positions, marker_color=colors, title=title)
    adjacency = np.zeros(matrix.shape)
    adjacency[rows, columns] = matrix[rows, columns]
    return plotting.view_connectome(adjacency + adjacency.T, positions, edge_cmap=cmap, node_color=colors, title=title)


def create_brain_canvas(count: int, display_mode: str, placement: Placement) -> Canvas:
    """Return panels for glass brains. From four on they are half the size, two to a row."""
    width, height = compute_panel_size(display_mode)
    if count >= 4 and width > ROW_WIDTH_INCHES / 2:
        return create_canvas(count, (width / 2, height / 2 + 0.25), 2, **placement)
    return create_canvas(count, (width, height), max(1, int(ROW_WIDTH_INCHES // width)), **placement)


def choose_edge_count(panel_count: int, placement: Placement) -> int:
    """Return how many edges brains show by default: fewer where they are half the size."""
    is_small = panel_count >= 4 or (placement.get("width") or ROW_WIDTH_INCHES) < MIN_FULL_WIDTH_INCHES
    return SMALL_BRAIN_EDGE_COUNT if is_small else DEFAULT_EDGE_COUNT


def resolve_node_colors(data: Connectomes, node_color: NodeColors) -> tuple[np.ndarray, dict[str, str]]:
    """Return each region's color, shape (regions, 4), and the networks' colors if those are what it shows."""
    if isinstance(node_color, str) and node_color == "auto":
        networks = resolve_region_networks(data.regions)
        if networks is None:
            return resolve_node_colors(data, NODE_GRAY)
        legend = assign_network_colors(networks)
        return to_rgba_array([legend[network] for network in networks]), legend
    if is_color_like(node_color):
        return np.tile(to_rgba_array(cast(ColorType, node_color)), (len(data.ids), 1)), {}
    region_colors = resolve_region_values(node_color, data.ids, "node_color")
    return to_rgba_array(list(region_colors.where(region_colors.notna(), NODE_GRAY))), {}


def add_network_legend(canvas: Canvas, colors: dict[str, str], others: dict[str, Line2D] | None = None) -> None:
    """Name the networks' colors under the panels, after any ``others``."""
    handles = [Line2D([], [], color=color, marker="o", ms=4, mec="0.2", mew=0.3, ls="") for color in colors.values()]
    if colors or others:
        canvas.add_legend((others or {}) | dict(zip(truncate_labels(list(colors)), handles, strict=True)))
