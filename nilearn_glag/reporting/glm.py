"""The report on a general linear model."""

from collections.abc import Collection
from typing import cast

import pandas as pd

from nilearn_glag.core.glm import MEASURE_NAMES, GLMResult
from nilearn_glag.plotting.canvas import use_offscreen_figures
from nilearn_glag.plotting.effects import plot_group_means
from nilearn_glag.plotting.regions import resolve_region_names
from nilearn_glag.plotting.subject_values import plot_edge_values, plot_network_values
from nilearn_glag.reporting.page import Part, Report, Section, Table, render_figure, render_report

MAX_ROWS = 10  # Of each measure in a table. The result and its files have all.
HEADINGS = {
    "kind": "measure",
    "n_edges": "edges",
    "n_regions": "regions",
    "n_subjects": "n",
    "mean_F": "mean F",
    "effect_size": "standardized effect",
    "p_value": "p",
    "q_value": "q (FDR)",
    "p_fwe": "p (FWE)",
    "p_tfnbs": "p (TFNBS)",
}
ADJUSTED_COLUMNS = ["q_value", "p_fwe", "p_tfnbs"]
TEST_COLUMNS = ["estimate", "CI", "effect_size", "t", "F", "p_value", *ADJUSTED_COLUMNS, "significant"]


def build_glm_report(result: GLMResult) -> Report:
    """Report the tests from the whole connectome down to edges, and then the sample."""
    with use_offscreen_figures():
        sections = [
            Section("Whole connectome", [*build_omnibus_parts(result), *_render_matrices(result)]),
            Section("Networks", _build_network_parts(result)),
            Section("Regions and components", _build_region_parts(result)),
            Section("Edges", [*build_edge_parts(result), *_render_top_edge(result)]),
            *build_sample_sections(result),
        ]
    title = f"Connectivity and {result.settings['term']}"
    return render_report(title, result.findings, sections, result.settings, result.methods)


def build_omnibus_parts(result: GLMResult) -> list[Part]:
    """Return each measure's whole-connectome test, with its numbers of significant tests."""
    table = _format_table(result.omnibus, result, ["n_edges", "statistic", "p_value", "p_fwe"])
    for level in ("networks", "regions", "components", "edges"):
        if len(rows := getattr(result, level)):
            counts = rows.groupby("kind")["significant"].sum().reindex(result.omnibus["kind"], fill_value=0)
            table[f"significant {'network pairs' if level == 'networks' else level}"] = counts.to_numpy()
    return [Table(table, "The standardized sum of squared effects over all edges, in each measure")]


def build_sample_sections(result: GLMResult) -> list[Section]:
    """Return the sections on the sites, the sample and its power."""
    caption = "The effect at each site, for each measure's most significant tests. Selection inflates these effects."
    sites = _format_table(
        result.site_effects, result, ["level", "first", "second", "site", "n_subjects", *TEST_COLUMNS]
    )
    power = _format_table(result.detectable_effects, result, ["level", "contrast", "estimate", "effect_size"])
    return [
        Section("Sites", [Table(sites, caption, collapsed=True)]),
        Section(
            "Sample",
            [
                Table(
                    result.sample.rename(columns=HEADINGS).dropna(axis=1, how="all").astype(object).fillna(""),
                    "Characteristics",
                ),
                Table(result.excluded, "Excluded subjects", collapsed=True),
                Table(power, "Effects that are detected with 80% power, after Bonferroni's correction", collapsed=True),
            ],
        ),
    ]


def _render_matrices(result: GLMResult) -> list[Part]:
    """Draw Pearson correlations, which readers know, and the measure with the strongest evidence."""
    kinds = dict.fromkeys(["correlation", result.omnibus.loc[result.omnibus["statistic"].idxmax(), "kind"]])
    return [
        render_figure(plot_group_means(result, kind=kind), f"All edges in {MEASURE_NAMES[kind]}, unthresholded.")
        for kind in kinds
    ]


def _render_top_edge(result: GLMResult) -> list[Part]:
    edge = result.edges.loc[result.edges["p_value"].idxmin()]
    if not (edge["significant"] and result.edge_values):
        return []
    figure = plot_edge_values(result, edge["region_1"], edge["region_2"], kind=edge["kind"])
    return [render_figure(figure, "The subjects' values of the edge with the smallest p-value.")]


def _build_network_parts(result: GLMResult) -> list[Part]:
    if result.networks.empty:
        return ["Pairs of networks were not tested, because the regions table has no column network."]
    if (table_rows := _select_top_rows(result.networks)).empty:
        return []
    table = _format_table(table_rows, result, ["network_1", "network_2", *TEST_COLUMNS])
    pair = table_rows.loc[table_rows["p_value"].idxmin()]
    parts: list[Part] = [Table(table, "The network pairs with the smallest p-values", not pair["significant"])]
    if pair["significant"]:
        figure = plot_network_values(result, pair["network_1"], pair["network_2"], kind=pair["kind"])
        parts.append(render_figure(figure, "The subjects' mean edge in the network pair with the smallest p-value."))
    return parts


def _build_region_parts(result: GLMResult) -> list[Part]:
    if result.regions.empty:
        return []
    regions = _name_regions(_select_top_rows(result.regions, ["p_fwe", "p_value"]), result)
    components = _select_top_rows(result.components, ["p_fwe"])
    return [
        Table(
            _format_table(regions, result, ["region", "network", "mean_F", *TEST_COLUMNS]),
            "The regions with the smallest p-values",
            collapsed=True,
        ),
        Table(
            _format_table(components, result, ["component", "sign", "n_edges", "n_regions", *TEST_COLUMNS]),
            "The largest components of the network-based statistic",
            collapsed=True,
        ),
    ]


def build_edge_parts(result: GLMResult, kinds: Collection[str] = MEASURE_NAMES) -> list[Part]:
    """Return the most significant edges of some measures."""
    edges = _name_regions(_select_top_rows(result.edges[result.edges["kind"].isin(list(kinds))]), result)
    return [
        "Estimates are in Fisher's z for Pearson and partial correlation, and in tangent coordinates otherwise. The "
        "standardized effect is Cohen's d, or the change for one standard deviation of a continuous variable. "
        "Selection inflates the effects of the edges that are listed.",
        Table(
            _format_table(edges, result, ["region_1", "region_2", *TEST_COLUMNS]),
            "The edges with the smallest p-values",
            collapsed=not edges["significant"].any(),
        ),
    ]


def _select_top_rows(table: pd.DataFrame, columns: list[str] | None = None) -> pd.DataFrame:
    columns = columns or ["p_value"]
    return table.dropna(subset=columns).sort_values(columns, kind="stable").groupby("kind").head(MAX_ROWS)


def _name_regions(table: pd.DataFrame, result: GLMResult) -> pd.DataFrame:
    names = pd.Series(resolve_region_names(result.region_table), result.region_table.index)
    return table.assign(**{key: table[key].map(names) for key in ("region", "region_1", "region_2") if key in table})


def _format_table(table: pd.DataFrame, result: GLMResult, columns: list[str]) -> pd.DataFrame:
    """Return those of ``columns`` that the table has, after the measure's name, under readable headings."""
    if table.empty:
        return table
    table = table.assign(kind=table["kind"].map(MEASURE_NAMES))
    if result.settings["family"] == "each measure" and "q_value_within_kind" in table:
        table = table.assign(**{name: table[f"{name}_within_kind"] for name in ADJUSTED_COLUMNS if name in table})
    if "ci_low" in table:
        limits = zip(table["ci_low"], table["ci_high"], strict=True)
        table["CI"] = [format_interval(low, high) for low, high in limits]
    headings = HEADINGS | {"CI": f"{100 * (1 - cast(float, result.settings['level'])):g}% CI"}
    selected = table[["kind", *(column for column in columns if column in table)]]
    return selected.rename(columns=lambda name: headings.get(name, name.replace("_", " ")))


def format_interval(low: float, high: float) -> str | None:
    """Return a confidence interval that does not wrap."""
    return None if pd.isna(low) else f"{low:.2g}\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}{high:.2g}"
