"""The plots, the report and the files of a comparison."""

from dataclasses import replace

import numpy as np
import pytest
from cohort_support import REGIONS, coupled
from simulation import simulate_scans, to_labeled_frame
from support import raises_code

from nilearn_glag import compare_scans, plotting
from nilearn_glag.reporting.differences import build_difference_parts


@pytest.fixture(scope="module")
def change():
    before, after = simulate_scans(volumes=(600, 400))
    regions = REGIONS.assign(x=np.linspace(-50, 50, 24), y=0.0, z=10.0).replace("Area 2", "<b>$x^$</b>")
    return compare_scans(
        to_labeled_frame(before), to_labeled_frame(coupled(after)), regions=regions, alignment="identity"
    )


def test_plot_differences_edge_position(change):
    dots = plotting.plot_differences(change).axes[0].collections[0].get_offsets()
    assert [2, 9] in dots.tolist()  # In Yeo's order, Visual comes first and Default second.
    assert not plotting.plot_differences(change, labels=False).axes[0].get_yticklabels()
    label = plotting.plot_difference_intervals(change, n_edges=3).axes[0].get_yticklabels()[0]
    assert label.get_text().endswith("Area 17")
    means = plotting.plot_network_differences(change).axes[0].images[0].get_array()
    assert means[0, 1] == pytest.approx(change.difference.iloc[:8, 16:].mean(axis=None))


def test_difference_report_escapes_names_and_cites_methods(change):
    page = change.generate_report().html
    assert "&lt;b&gt;$x^$&lt;/b&gt;" in page and "<b>$" not in page
    assert page.count("<img") == 3 and "Bartlett, 1946. On the" in page


def test_difference_report_without_significant_edges():
    change = compare_scans(*simulate_scans(volumes=(300, 150)), alignment="identity")
    page = change.generate_report().html
    assert change.significant.empty and f'data-code="{change.findings[0].code}"' in page and "<img" not in page
    assert [type(part) for part in build_difference_parts(change)] == [str]
    with raises_code("missing_coordinates"):
        plotting.plot_differences_on_brain(change)
    with raises_code("missing_networks"):
        plotting.plot_network_differences(change)


def test_build_difference_parts_duplicate_region_names(change):
    duplicated = replace(change, regions=change.regions.assign(name="Insula"))
    first = change.significant.iloc[0]
    names = build_difference_parts(duplicated)[-1].rows.iloc[0, :2].tolist()
    assert names == [f"Insula ({first['region_1']})", f"Insula ({first['region_2']})"]
