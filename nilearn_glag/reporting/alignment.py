"""The section of a subject's report on region alignment."""

import pandas as pd

from nilearn_glag import plotting
from nilearn_glag.core.regions import get_indexer
from nilearn_glag.core.results import Results
from nilearn_glag.plotting.connectomes import get_regions_table
from nilearn_glag.plotting.regions import has_coordinates
from nilearn_glag.plotting.sessions import find_most_remapped_scan, flag_evaluated_pairs
from nilearn_glag.reporting.page import MAX_EXPANDED_ROWS, Part, Table, render_figure

MIN_CONFIDENCE = 0.9
HEADINGS = {"matched_region": "original label", "distance_mm": "distance (mm)", "reliable": "reliable alignment"}


def build_alignment_parts(results: Results) -> list[Part]:
    """Return the relabeled and the low-confidence regions, with figures if any was relabeled."""
    pairs = results.permutation
    if results.summary["alignment"] == "identity" or not len(pairs):
        return []
    evaluated = pairs[flag_evaluated_pairs(results)]
    relabeled = evaluated["moved"].astype(bool)
    # A scan of another atlas has labels of its own, so its regions count as neither relabeled nor unchanged.
    other_atlas = ~relabeled & (get_indexer(list(evaluated["matched_region"]), list(results.shared.index)) < 0)
    uncertain = ~relabeled & ~other_atlas & (evaluated["confidence"] < MIN_CONFIDENCE)
    if not (relabeled | other_atlas | uncertain).any() and pairs["reliable"].all():
        return []

    rows = add_region_names(evaluated.drop(columns="moved"), results).dropna(axis=1, how="all").rename(columns=HEADINGS)
    unchanged = rows[uncertain].drop(columns=["original label", "distance (mm)"], errors="ignore")
    return [
        *(_render_figures(results) if relabeled.any() else []),
        Table(rows[relabeled], f"Relabeled regions ({relabeled.sum()})"),
        Table(rows[other_atlas], f"Regions matched across different label sets ({other_atlas.sum()})"),
        Table(
            unchanged,
            f"Unchanged labels with confidence below {MIN_CONFIDENCE} ({len(unchanged)})",
            collapsed=len(unchanged) > MAX_EXPANDED_ROWS,
        ),
    ]


def add_region_names(table: pd.DataFrame, results: Results) -> pd.DataFrame:
    """Follow each region's ID by its name, where it has another."""
    names = results.regions.get("name", pd.Series()).dropna()
    display_names = {region: f"{region} ({name})" for region, name in names.items() if name != region}
    columns = [column for column in ("region", "matched_region") if column in table]
    return table.assign(
        **{column: [display_names.get(region, region) for region in table[column]] for column in columns}
    )


def _render_figures(results: Results) -> list[Part]:
    scan = find_most_remapped_scan(results)
    parts: list[Part] = []
    if results.permutation["scan"].nunique() > 1:
        parts.append(f"Figures show scan {scan + 1}, which has the most relabeled regions. Tables cover all scans.")
    if results.timeseries:
        caption = (
            "Correlation matrices before and after alignment. Alignment increases the similarity of any two scans, so "
            "only the QC verdict indicates whether it is reliable."
        )
        parts.append(render_figure(plotting.plot_alignment(results, scan, labels=False), caption))
    if has_coordinates(get_regions_table(results)):
        caption = "Arrows point from each original label to the matched region. Larger dots have lower confidence."
        parts.append(render_figure(plotting.plot_permutation(results, scan=scan), caption))
    return parts
