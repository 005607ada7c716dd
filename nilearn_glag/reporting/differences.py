"""The report on a comparison."""

from typing import cast

import pandas as pd

from nilearn_glag.core.differences import Differences
from nilearn_glag.core.region_tables import NO_NETWORK
from nilearn_glag.plotting import differences as plots
from nilearn_glag.plotting.canvas import use_offscreen_figures
from nilearn_glag.plotting.regions import has_coordinates, resolve_region_names
from nilearn_glag.reporting.glm import build_edge_parts, build_omnibus_parts, build_sample_sections, format_interval
from nilearn_glag.reporting.page import Part, Report, Section, Table, render_figure, render_report

MAX_ROWS = 500  # Of the table of edges that differ. The files have all.
MAX_INTERVALS, SUBTHRESHOLD_EDGE_COUNT = 15, 10  # Edges that are drawn, and non-significant edges that are listed.
OTHER_KINDS = ("correlation", "tangent")
PAGE_INCHES = 7.0
HEADINGS = {"cohens_d": "Cohen's d", "q_value": "q", "family_wise_p_value": "family-wise p"}


def build_difference_report(change: Differences) -> Report:
    """Report which edges differ, and between which networks."""
    first, second = change.names
    sections = [
        Section("Whole connectome", build_omnibus_parts(change.model) if change.model else []),
        Section(
            "Edges in partial correlation",
            [
                _describe_measure(change),
                *_render_figures(change),
                _build_edge_table(change),
                _build_subthreshold_table(change),
            ],
        ),
        Section("Networks in partial correlation", _build_network_parts(change)),
        Section("Pearson and tangent edges", build_edge_parts(change.model, OTHER_KINDS) if change.model else []),
        *(build_sample_sections(change.model) if change.model else []),
    ]
    return render_report(
        f"Differences between {first} and {second}", change.findings, sections, change.settings, change.methods
    )


def build_difference_parts(change: Differences) -> list[Part]:
    """Return a summary for another report: the verdict and, if any edge is significant, a figure and a table."""
    verdict = " ".join(change.verdict)
    return [verdict, _render_intervals(change), _build_edge_table(change)] if len(change.significant) else [verdict]


def _describe_measure(change: Differences) -> str:
    return (
        f"Differences are {change.names[1]} − {change.names[0]}, in Fisher's z of the residual correlation between two "
        "regions after regressing out the other regions. Positive values mean higher direct connectivity in "
        f"{change.names[1]}."
    )


def _render_figures(change: Differences) -> list[Part]:
    if not len(change.significant):
        return []
    with use_offscreen_figures():
        if has_coordinates(change.regions):
            overview = render_figure(plots.plot_differences_on_brain(change, width=PAGE_INCHES), "Significant edges.")
        else:
            overview = render_figure(plots.plot_differences(change), "Significant edges. Untested edges are gray.")
    return [overview, _render_intervals(change)]


def _render_intervals(change: Differences) -> Part:
    caption = (
        f"Edges with the smallest p-values, with {_format_confidence_level(change)} confidence intervals. "
        "Selection inflates these effect sizes."
    )
    with use_offscreen_figures():
        return render_figure(
            plots.plot_difference_intervals(change, n_edges=min(len(change.significant), MAX_INTERVALS)), caption
        )


def _build_edge_table(change: Differences) -> Table:
    significant = change.significant
    caption = "Significant edges" + (
        f": the first {MAX_ROWS} of {len(significant):,}" if len(significant) > MAX_ROWS else ""
    )
    return Table(_format_edge_rows(significant.head(MAX_ROWS), change), caption)


def _build_subthreshold_table(change: Differences) -> Table:
    others = change.edges[~change.edges["significant"]].head(SUBTHRESHOLD_EDGE_COUNT).dropna(subset="p_value")
    return Table(_format_edge_rows(others, change), "Non-significant edges with the smallest p-values", collapsed=True)


def _build_network_parts(change: Differences) -> list[Part]:
    table = change.networks
    if table.empty:
        return []
    caption = "Mean edge difference within and between networks"
    if "q_value" in table:
        caption += ". Stars mark significant means (FDR-corrected across network pairs)."
        table = table.sort_values("p_value")
    else:
        caption += ". These means are not tested."
    names = table[["network_1", "network_2", "edges", "higher", "lower"]]
    with use_offscreen_figures():
        figure = render_figure(plots.plot_network_differences(change), caption)
    return [figure, Table(names.join(_format_statistics(table, change)), "Network pairs", collapsed=True)]


def _format_edge_rows(edges: pd.DataFrame, change: Differences) -> pd.DataFrame:
    """Return the columns that a reader needs, with regions by name."""
    names = pd.Series(resolve_region_names(change.regions), change.regions.index)
    ends = {f"region {end}": list(names[edges[f"region_{end}"]]) for end in (1, 2)}
    if "network_1" in edges:
        networks = edges[["network_1", "network_2"]].astype(object).fillna(NO_NETWORK)
        ends["networks"] = [f"{first}, {second}" for first, second in networks.to_numpy()]
    return pd.DataFrame(ends, edges.index).join(_format_statistics(edges, change))


def _format_statistics(table: pd.DataFrame, change: Differences) -> pd.DataFrame:
    formatted = table[["difference"]].copy()
    if "ci_low" in table:
        limits = zip(table["ci_low"], table["ci_high"], strict=True)
        formatted[f"{_format_confidence_level(change)} CI"] = [format_interval(low, high) for low, high in limits]
    if "family_wise_p_value" in table:
        table = table.drop(columns="q_value")
    return formatted.join(table[[column for column in HEADINGS if column in table]].rename(columns=HEADINGS))


def _format_confidence_level(change: Differences) -> str:
    return f"{100 * (1 - cast(float, change.settings['level'])):g}%"
