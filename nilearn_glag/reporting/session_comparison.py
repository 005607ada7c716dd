"""The section of a subject's report on the stored tests between sessions."""

import pandas as pd

from nilearn_glag.core.differences import Differences
from nilearn_glag.core.results import Results, SessionComparison
from nilearn_glag.reporting.differences import build_difference_parts
from nilearn_glag.reporting.page import Part, Section, Table

TITLE = "Differences between sessions"


def build_comparison_section(results: Results) -> tuple[Section, str]:
    """Return the section and its methods. Only the comparison with the most significant edges is shown in full."""
    comparisons = results.session_comparisons
    parts: list[Part] = [item.findings[0].text for item in comparisons if item.edges is None]
    tested = [(item, item.edges) for item in comparisons if item.edges is not None]
    if not tested:
        return Section(TITLE, parts), ""
    largest, edges = max(tested, key=lambda pair: len(pair[1]))
    first, second = largest.sessions
    if len(comparisons) > 1:
        parts += [
            f"{item.sessions[1]} against {first}: {finding.text}"
            for item, _ in tested
            for finding in item.findings
            if finding.needs_look
        ]
    if len(tested) > 1:
        counts = pd.DataFrame(
            [(item.sessions[1], sum(table["difference"] > 0), sum(table["difference"] < 0)) for item, table in tested],
            columns=[f"against {first}", "higher", "lower"],
        )
        caption = (
            "The number of significant edges. The false discovery rate is controlled within each row, and not "
            f"across the {len(tested)} comparisons."
        )
        parts.append(Table(counts, caption))
        if edges.empty:
            return Section(TITLE, [f"No edge differs significantly from {first}.", *parts]), largest.methods
        parts.append(f"The most edges differ in {second}; compare_scans gives any other pair in full.")
    details = build_difference_parts(_to_differences(largest, edges, results.regions.reindex(results.shared.index)))
    return Section(TITLE, [*parts, *details]), largest.methods


def _to_differences(comparison: SessionComparison, edges: pd.DataFrame, regions: pd.DataFrame) -> Differences:
    """Return the significant ``edges`` as the comparison plots take them. The full matrices are not stored."""
    if "network" in regions:
        edges = edges.assign(**{f"network_{end}": edges[f"region_{end}"].map(regions["network"]) for end in (1, 2)})
    empty = pd.DataFrame()
    return Differences(
        difference=empty,
        p_values=empty,
        q_values=empty,
        family_wise_p_values=None,
        edges=edges.astype({"significant": bool}),
        networks=empty,
        regions=regions,
        names=comparison.sessions,
        findings=comparison.findings,
        methods=comparison.methods,
        settings={"correction": "fdr", "level": comparison.level},
    )
