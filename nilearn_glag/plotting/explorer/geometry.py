"""Where the regions are in an explorer's matrix, circle and brain views."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from nilearn_glag.core.names import parse_hemisphere
from nilearn_glag.core.region_tables import NO_NETWORK
from nilearn_glag.plotting.circle_layout import compute_circle_layout
from nilearn_glag.plotting.explorer.encoding import encode_array
from nilearn_glag.plotting.glass_brain import VIEWS, project_points, trace_outline
from nilearn_glag.plotting.networks import assign_network_colors
from nilearn_glag.plotting.regions import (
    has_coordinates,
    resolve_region_names,
    resolve_region_networks,
)

NODE_GRAY = "#6b7480"
# The center and the magnification of each view: the axial one, beside the two hemispheres.
BRAIN_VIEWS = {"z": ((112, 0), 1.5), "l": ((325, 76), 1.0), "r": ((325, -76), 1.0)}


def describe_regions(regions: pd.DataFrame) -> dict[str, object]:
    """Return the regions' names and colors, their order in the matrix, and their positions in the other views."""
    networks = resolve_region_networks(regions)
    groups = np.full(len(regions), NO_NETWORK) if networks is None else networks
    colors = {NO_NETWORK: NODE_GRAY} if networks is None else assign_network_colors(networks)
    order = np.concatenate([np.flatnonzero(groups == network) for network in colors])
    names = resolve_region_names(regions)
    if "hemisphere" not in regions and (sides := list(map(parse_hemisphere, names))).count(None) < len(names) / 2:
        regions = regions.assign(hemisphere=sides)
    circle = compute_circle_layout(regions, groups, order)
    return {
        "ids": [str(region) for region in regions.index],
        "names": names,
        "networks": None if networks is None else networks.tolist(),
        "colors": [colors[network] for network in groups],
        "order": order.tolist(),
        "circle": asdict(circle) | {"angles": circle.angles.tolist()},
        "brain": [_project_view(regions, letter) for letter in BRAIN_VIEWS] if has_coordinates(regions) else [],
    }


def _project_view(regions: pd.DataFrame, letter: str) -> dict[str, object]:
    view, (center, scale) = VIEWS[letter], BRAIN_VIEWS[letter]
    coords = regions[list("xyz")].to_numpy(float)
    nodes = np.where(view.side * coords[:, :1] >= 0, coords[:, view.plane], np.nan)
    lines = [line for path in trace_outline(view.outline)[0] for line in path.to_polygons(closed_only=False)]
    outline = np.vstack([np.vstack([line, [np.nan, np.nan]]) for line in lines])
    return {
        name: [encode_array(axis) for axis in (project_points(points, view, 0) * scale + center).T]
        for name, points in (("nodes", nodes), ("outline", outline))
    }
