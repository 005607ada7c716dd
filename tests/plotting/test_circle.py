from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

from nilearn_glag import load_cc200_regions, plotting


def test_plot_circle_mirrors_hemispheres_from_names():
    names = [f"7Networks_{side}H_{network}_1" for side in "LR" for network in ("Default", "Vis", "Cont")]
    matrix = pd.DataFrame(np.eye(6, k=3) * [0, 0, 0, 0.3, 0.2, 0.1], names, names)
    panel = plotting.plot_circle(matrix).axes[0]
    ends = np.array([chord[[0, -1]] for chord in panel.collections[0].get_segments()])  # Cont, Vis, Default.
    np.testing.assert_allclose(ends[:, 0] * (-1, 1), ends[:, 1], atol=1e-9)
    assert (ends[:, 0, 0] < 0).all() and list(np.argsort(-ends[:, 0, 1])) == [1, 0, 2]
    colors = [to_hex(arc.get_facecolor()) for arc in panel.patches]
    assert list(dict.fromkeys(colors)) == ["#781286", "#e69422", "#cd3e4e"]


def test_plot_circle_labels_every_network_inside_figure(rng):
    regions = load_cc200_regions()
    figure = plotting.plot_circle(np.corrcoef(rng.normal(size=(200, 50))), regions=regions, width=3.5)
    figure.draw_without_rendering()
    labels = [text for text in figure.axes[0].texts if not text.get_in_layout()]
    assert {text.get_text().replace("\n", " ") for text in labels} == set(regions["network"].fillna("other"))
    assert all(figure.bbox.count_contains(text.get_window_extent().corners()) == 4 for text in labels)
    assert min(np.hypot(*np.subtract(a.get_position(), b.get_position())) for a, b in combinations(labels, 2)) > 0.1


@pytest.mark.parametrize("size", [20, 400])
def test_plot_circle_counts_omitted_labels(size):
    matrix = np.zeros((size, size))
    matrix[4, 15] = 1
    texts = [text.get_text() for text in plotting.plot_circle(matrix).axes[0].texts]
    count = sum(map(str.isdigit, texts))
    assert "5" in texts and (count == size or any(f"{count} of {size}" in text for text in texts))


def test_plot_region_connections_values():
    first = np.array([[0, 0.4, -0.2, 0.01], [0, 0, 0.9, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    regions = pd.DataFrame({"name": list("abcd"), "x": [0, 10, 20, 30], "y": 0, "z": 0})
    figure = plotting.plot_region_connections({"A": first, "B": 2 * first}, "a", regions=regions, n_edges=2)
    brain, bars = figure.axes
    assert [label.get_text() for label in bars.get_yticklabels()] == ["c", "b"]
    np.testing.assert_allclose(bars.containers[0].datavalues, [-0.3, 0.6])
    np.testing.assert_allclose(bars.lines[1].get_xdata(), [-0.4, 0.8])
    assert [np.ptp(line[:, 0]) for line in brain.collections[1].get_segments()] == [20, 10]
