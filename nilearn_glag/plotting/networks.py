"""The order and colors of networks: those of Yeo et al. (2011), however an atlas spells them."""

import re
from collections.abc import Iterable

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgba_array
from scipy.spatial.distance import cdist

from nilearn_glag.core.region_tables import NO_NETWORK

MIN_COLOR_DISTANCE = 0.2  # In the unit RGB cube, between another network's color and those of Yeo's in the figure.
NO_NETWORK_GRAY = "#c8c8c8"
# Patterns for a name in lower case without separators, in display order. Each of the 7 networks precedes its
# subdivisions among the 17, which have Schaefer's names and Yeo's numbers. The colors are those of Yeo's lookup tables.
NETWORK_COLORS = {
    r"vis(ual)?|7networks1": "#781286",
    r"vis(ual)?(cent(ral)?|a)|centralvisual|17networks1": "#781286",
    r"vis(ual)?(peri(pheral)?|b)|peripheralvisual|17networks2": "#ff0000",
    r"sommot|somato(motor|sensory)|sensorimotor|smn|7networks2": "#4682b4",
    r"(sommot|somatomotor)a|17networks3": "#4682b4",
    r"(sommot|somatomotor)b|17networks4": "#2acca4",
    r"dors(al)?att(n|ention)|dan|7networks3": "#00760e",
    r"dors(al)?att(n|ention)a|17networks5": "#4a9b3c",
    r"dors(al)?att(n|ention)b|17networks6": "#00760e",
    r"(sal(ience)?(and)?)?vent(ral)?att(n|ention)|salience|van|7networks4": "#c43afa",
    r"(sal(ience)?(and)?)?vent(ral)?att(n|ention)a|17networks7": "#c43afa",
    r"(sal(ience)?(and)?)?vent(ral)?att(n|ention)b|17networks8": "#ff98d5",
    r"limbic|7networks5": "#dcf8a4",
    r"limbica|17networks9": "#dcf8a4",
    r"limbicb|17networks10": "#7a8732",
    r"cont(rol)?|frontoparietal(control)?|fpn|7networks6": "#e69422",
    r"cont(rol)?a|17networks12": "#e69422",
    r"cont(rol)?b|17networks13": "#87324a",
    r"cont(rol)?c|17networks11": "#778cb0",
    r"default(mode)?|dmn|7networks7": "#cd3e4e",
    r"default(mode)?a|17networks16": "#ffff00",
    r"default(mode)?b|17networks17": "#cd3e4e",
    r"default(mode)?c|17networks15": "#000082",
    r"temppar|tempor(o|al)parietal|17networks14": "#0c30ff",
}
# Structures outside Yeo's cortical networks. They follow all networks.
STRUCTURE_COLORS = {r"subcort(ex|ical)": "#404040", r"cerebell(um|ar)": "#8c6d46", r"brainstem": "#8a8a8a"}
# For other networks: Okabe and Ito's palette for color-blind readers, then matplotlib's.
OTHER_COLORS = ["#e69f00", "#56b4e9", "#009e73", "#d8c800", "#0072b2", "#d55e00", "#cc79a7", "#000000"]


def sort_networks(networks: Iterable[str]) -> list[str]:
    """Return the distinct networks: Yeo's in their order, others by number or name, subcortex, then `NO_NETWORK`."""

    def get_sort_key(name: str) -> tuple[int, int, list[str | int]]:
        for section, patterns in ((0, NETWORK_COLORS), (2, STRUCTURE_COLORS)):
            if pattern := _match_pattern(name, patterns):
                return section, list(patterns).index(pattern), [name]
        parts = re.split(r"(\d+)", name)
        return 3 if name == NO_NETWORK else 1, 0, [int(part) if part.isdecimal() else part for part in parts]

    return sorted(dict.fromkeys(map(str, networks)), key=get_sort_key)


def assign_network_colors(networks: Iterable[str]) -> dict[str, str]:
    """Return a distinct hexadecimal color for each network, in the order of `sort_networks`."""
    names, standard = sort_networks(networks), NETWORK_COLORS | STRUCTURE_COLORS
    colors = {NO_NETWORK: NO_NETWORK_GRAY}
    for name in names:
        if (pattern := _match_pattern(name, standard)) and standard[pattern] not in colors.values():
            colors[name] = standard[pattern]
    others = [name for name in names if name not in colors]
    taken = to_rgba_array([color for name, color in colors.items() if name != NO_NETWORK])
    for palette in (to_rgba_array(OTHER_COLORS), colormaps["tab20"](range(20))):
        distinct = palette[(cdist(palette, taken) > MIN_COLOR_DISTANCE).all(axis=1)]
        if len(distinct) >= len(others):
            break
    else:
        distinct = colormaps["turbo"](np.linspace(0, 1, len(others)))
    colors |= dict(zip(others, map(to_hex, distinct), strict=False))
    return {name: colors[name] for name in names}


def _match_pattern(name: str, patterns: Iterable[str]) -> str | None:
    key = re.sub(r"[\W_]", "", name.lower()).removesuffix("network")
    return next((pattern for pattern in patterns if re.fullmatch(pattern, key)), None)
