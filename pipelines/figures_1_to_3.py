"""Figures 1 to 3 of Fiori et al. (2013), with this package's default and GOAT added, and how far the default holds.

Usage: python pipelines/figures_1_to_3.py DIRECTORY [SEEDS]
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from graph_problems import GraphPair, load_celegans_pair, simulate_graph_pair
from joblib import Parallel, delayed
from matchers import compute_matching_error
from matplotlib import pyplot
from real_data import get_data_directory

STYLES = {
    "glag": ("#D55E00", "o-"),
    "glag-admm": ("#000000", "s-"),
    "path": ("#0072B2", "--"),
    "faq": ("#CC79A7", "-."),
    "qcp": ("#777777", ":"),
    "GOAT": ("#009E73", "^-"),
}
MODELS = {"erdos_renyi": "Erdős-Rényi", "scale_free": "Barabási-Albert", "bter": "BTER"}
SECOND_WEIGHTS = {"large": "N(4, 1)", "uniform": "U(1, 2)"}
Panels = dict[str, Callable[[int, int], GraphPair]]


def plot_error_curves(
    path: Path, panels: Panels, noises: Sequence[int], methods: Sequence[str], seeds: int, columns: int
) -> None:
    """Plot each method's mean error against the number of spurious edges."""
    rows = len(panels) // columns
    figure, axes = pyplot.subplots(rows, columns, figsize=(4 * columns, 3 * rows + 0.5), layout="constrained")
    for panel, (title, make) in zip(axes.flat, panels.items(), strict=True):
        problems = [make(noise, seed) for noise in noises for seed in range(seeds)]
        for method in methods:
            errors = np.reshape(
                Parallel(-1)(delayed(compute_matching_error)(method, pair) for pair in problems), (-1, seeds)
            )
            color, line = STYLES[method]
            panel.plot(noises, errors.mean(axis=1), line, color=color, markersize=4, label=method)
            print(path.stem, title, method, dict(zip(noises, errors.mean(axis=1).round(1).tolist(), strict=True)))
        panel.set(title=title, xlabel="Spurious edges in each graph", ylabel="Error")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    directory, seeds = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 4
    directory.mkdir(parents=True, exist_ok=True)
    one_modality: Panels = {
        f"{name}, {nodes} nodes": partial(simulate_graph_pair, model, nodes)
        for nodes in (100, 150)
        for model, name in MODELS.items()
    }
    celegans: Panels = {
        f"C. elegans, {k}": partial(load_celegans_pair, get_data_directory(), k) for k in ("electrical", "chemical")
    }
    two_modalities: Panels = {
        f"{MODELS[model]}, N(1, 0.4) and {name}": partial(simulate_graph_pair, model, 100, second_weights=kind)
        for kind, name in SECOND_WEIGHTS.items()
        for model in ("erdos_renyi", "scale_free")
    }
    plot_error_curves(directory / "figure_1.png", one_modality, (0, 10, 25, 45), list(STYLES), seeds, 3)
    plot_error_curves(directory / "figure_2.png", celegans, (0, 25, 50), list(STYLES), seeds, 2)
    plot_error_curves(directory / "figure_3.png", two_modalities, (0, 10, 25, 45), list(STYLES), seeds, 2)
    hardest = dict([*one_modality.items()][:2] + [*two_modalities.items()][:2])
    plot_error_curves(
        directory / "breaking_point.png", hardest, (25, 50, 75, 100, 150, 200, 300), ("glag", "GOAT", "faq"), 8, 2
    )
