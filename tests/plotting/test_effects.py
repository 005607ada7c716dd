import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import raises_code

from nilearn_glag import compare_groups, compare_scans, fit_connectome_glm, plotting
from nilearn_glag.datasets.simulation import simulate_scans

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REGIONS = pd.DataFrame({"name": list("abcdefghij"), "network": ["Default"] * 5 + ["Visual"] * 5})
ORDER = np.r_[5:10, 0:5]
DESIGN = pd.DataFrame(
    {
        "subject": np.tile(np.arange(12), 2).astype(str),
        "session": ["before"] * 12 + ["later"] * 12,
        "arm": ["drug", "placebo"] * 12,
        "age": np.linspace(20, 60, 24),
    }
)


@pytest.fixture(scope="module")
def scans():
    """Return 12 first sessions and then 12 second ones, in which regions b and h are coupled."""
    first, second = zip(
        *(simulate_scans(volume_count=150, region_count=10, seed=seed) for seed in range(12)), strict=True
    )
    for scan in second:
        scan[:, 1] += scan[:, 7]
    return [*first, *second]


def fit_model(scans, formula, term, **keywords):
    return fit_connectome_glm(
        scans, DESIGN, formula, term, n_permutations=99, regions=REGIONS, alignment="identity", **keywords
    )


@pytest.fixture(scope="module")
def result(scans):
    return fit_model(scans, "session", "session", groups="subject")


@pytest.fixture(scope="module")
def fisher_z(scans):
    return np.arctanh([np.corrcoef(scan.T) - np.eye(10) for scan in scans])


def test_plot_group_means_values(result, fisher_z):
    panels = plotting.plot_group_means(result).axes[:4]
    assert [panel.get_title() for panel in panels[:3]] == ["before", "later", "later − before"]
    before, later, difference, t = (panel.images[0].get_array() for panel in panels)
    expected = fisher_z.reshape(2, 12, 10, 10).mean(axis=1)[:, ORDER][..., ORDER]
    np.testing.assert_allclose([before, later], expected, atol=1e-4)
    np.testing.assert_allclose(difference, later - before, atol=0.03)  # The model weights the subjects.
    assert t[6, 2] == t.max() == result.edges.query("kind == 'correlation'")["t"].max()


def test_plot_group_means_f_test(scans):
    [image] = [
        image
        for panel in plotting.plot_group_means(fit_model(scans, "arm + age", "arm + age")).axes
        for image in panel.images
    ]
    assert image.get_clim()[0] == 0


def test_plot_edge_values_paired(result, fisher_z):
    panel = plotting.plot_edge_values(result, "h", 2).axes[0]
    values = fisher_z[:, 1, 7].reshape(2, 12)
    np.testing.assert_allclose(panel.collections[0].get_offsets()[:, 1], values.ravel(), atol=1e-4)
    joined = sorted(line.get_ydata().tolist() for line in panel.lines[:12])
    np.testing.assert_allclose(joined, sorted(values.T.tolist()), atol=1e-4)
    interval = panel.collections[1].get_segments()[0][:, 1]
    np.testing.assert_allclose(interval, stats.ttest_1samp(values[0], 0).confidence_interval(), atol=1e-4)


def test_plot_edge_values_continuous(scans, fisher_z):
    panel = plotting.plot_edge_values(fit_model(scans, "age", "age"), 2, 8).axes[0]
    expected = np.polyval(np.polyfit(DESIGN["age"], fisher_z[:, 1, 7], 1), [20, 60])
    np.testing.assert_allclose(panel.lines[0].get_data(), [[20, 60], expected], atol=1e-4)


def test_plot_edge_values_interaction(scans):
    figure = plotting.plot_edge_values(fit_model(scans, "arm * session", "arm:session", groups="subject"))
    assert figure.axes[0].get_xlabel() == "session"
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["drug", "placebo"]


def test_plot_network_values(result, fisher_z):
    dots = plotting.plot_network_values(result, "Visual", "Default").axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(dots[:, 1], fisher_z[:, :5, 5:].mean(axis=(1, 2)), atol=1e-4)


def test_plot_edge_values_differences(scans):
    change = compare_groups(scans[:12], scans[12:], paired=True, regions=REGIONS, alignment="identity")
    panel = plotting.plot_edge_values(change).axes[0]
    means = panel.collections[0].get_offsets()[:, 1].reshape(2, 12).mean(axis=1)
    assert panel.get_title().startswith("b – h")
    assert means[1] - means[0] == pytest.approx(change.difference.iat[1, 7], abs=0.05)
    first, second, difference = (panel.images[0].get_array() for panel in plotting.plot_group_means(change).axes[:3])
    np.testing.assert_allclose(difference, second - first, atol=0.03)
    assert len(plotting.plot_network_values(change, "Default", "Visual").axes[0].collections[0].get_offsets()) == 24
    assert len(plotting.plot_circle(change).axes[0].collections[0].get_segments()) == len(change.significant) > 0


def test_plot_edge_values_invalid_input(result, scans):
    with raises_code("values_not_stored"):
        plotting.plot_edge_values(compare_scans(scans[0], scans[12], alignment="identity"))
    for arguments, keywords, name in (((2, 2), {}, "region_2"), ((2,), {}, "region_2"), ((), {"kind": "r"}, "kind")):
        with raises_code("invalid_parameter", name):
            plotting.plot_edge_values(result, *arguments, **keywords)
