"""The tables and the headline of a comparison."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nilearn_glag._utils.edge_vectors import build_edge_matrix
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.region_tables import tabulate_edge_regions
from nilearn_glag.exceptions import ParameterError
from nilearn_glag.stats.glm.config import Criterion
from nilearn_glag.stats.glm.networks import find_network_pairs
from nilearn_glag.stats.results import Differences

KIND = "partial correlation"  # The measure of a comparison's matrices and tables.
HUB_EDGES = 5  # A region in this many significant edges, and in half of them, is reported.


@dataclass(frozen=True)
class ComparisonConfig(Criterion):
    """The names of the two conditions, and the significance criterion."""

    names: tuple[str, str]
    is_screened: bool = False  # Whether the caller has screened the scans, and reports the findings.

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.names, str) or len(self.names) != 2:
            raise ParameterError(
                f'names must hold two names, such as ("controls", "patients"); got {self.names!r}.', parameter="names"
            )


@dataclass(frozen=True)
class TestResult:
    """The output of a test. Arrays have shape (edges,).

    ``tests`` has the columns from ``difference`` to the adjusted p-values, and ``columns`` those after ``significant``.
    ``network_columns`` are the tests of the pairs of networks.
    """

    tests: dict[str, np.ndarray]
    columns: dict[str, np.ndarray]
    network_columns: dict[str, np.ndarray]
    findings: list[Finding]
    methods: str
    settings: dict[str, object]


def build_differences(result: TestResult, config: ComparisonConfig, regions: pd.DataFrame) -> Differences:
    """Assemble the public result."""
    columns = dict(result.tests)
    columns["significant"] = columns.get("family_wise_p_value", columns["q_value"]) <= config.level
    edges = tabulate_edge_regions(regions).assign(**columns, **result.columns)

    results = [finding for finding in result.findings if finding.check == "model"]
    checks = [finding for finding in result.findings if finding.check != "model"]

    def build_matrix(column: str) -> pd.DataFrame:
        return pd.DataFrame(build_edge_matrix(columns[column], len(regions)), regions.index, regions.index)

    return Differences(
        difference=build_matrix("difference"),
        p_values=build_matrix("p_value"),
        q_values=build_matrix("q_value"),
        family_wise_p_values=build_matrix("family_wise_p_value") if "family_wise_p_value" in columns else None,
        edges=edges.sort_values("p_value", kind="stable", ignore_index=True),
        networks=_build_network_table(edges, regions, result.network_columns),
        regions=regions,
        names=config.names,
        findings=[*results, *_summarize_differences(edges, config, has_headline=bool(results)), *checks],
        methods=result.methods,
        settings={"correction": config.correction, "level": config.level, "alignment": config.alignment}
        | result.settings,
    )


def _build_network_table(edges: pd.DataFrame, regions: pd.DataFrame, tests: dict[str, np.ndarray]) -> pd.DataFrame:
    if "network" not in regions or regions["network"].isna().all():
        return pd.DataFrame(columns=["network_1", "network_2", "edges", "higher", "lower", "difference"])
    pairs = find_network_pairs(regions["network"])
    counted = {
        "edges": edges["p_value"].notna(),
        "higher": edges["significant"] & (edges["difference"] > 0),
        "lower": edges["significant"] & (edges["difference"] < 0),
    }
    counts = {name: np.bincount(pairs.edge_rows, flags).astype(int) for name, flags in counted.items()}
    return pairs.table.assign(**(counts | {"difference": pairs.average_edges(edges["difference"].to_numpy())} | tests))


def _summarize_differences(edges: pd.DataFrame, config: ComparisonConfig, has_headline: bool) -> list[Finding]:
    """Return the result of the table of edges. After the headline of a model, it says what the tables hold."""
    first, second = config.names
    tested_count, differences = edges["p_value"].count(), edges.loc[edges["significant"], "difference"]
    values = {"tested_count": int(tested_count), "significant_count": len(differences)}
    measure = f"The comparison's tables and figures are of {KIND}, in which" if has_headline else f"In {KIND},"
    criterion = "" if has_headline else f" between {first} and {second} at {config.threshold}"
    if not len(differences):
        margin = float((edges["ci_high"] - edges["difference"]).median())
        text = f"{measure} none of {tested_count:,} edges differs significantly{criterion}."
        caveat = f"This does not establish equivalence: the median margin of error of an edge is ±{margin:.2f}."
        return [
            Finding(text, code="comparison.no_significant_edges", values=values),
            Finding(caveat, code="comparison.margin_of_error", values={"margin": margin}),
        ]
    text = f"{measure} {len(differences):,} of {tested_count:,} edges differ{'s' * (len(differences) == 1)}{criterion}"
    if not has_headline:
        text += f": {(differences > 0).sum():,} higher and {(differences < 0).sum():,} lower in {second}"
    findings = [Finding(f"{text}.", code="comparison.significant_edges", values=values)]
    degrees = edges.loc[edges["significant"], ["region_1", "region_2"]].stack().value_counts()
    if degrees.iloc[0] >= max(HUB_EDGES, len(differences) / 2):
        text = f"Region {degrees.index[0]} is in {degrees.iloc[0]} of them, which signal dropout could also cause."
        findings.append(Finding(text, code="comparison.hub_region", values={"region": str(degrees.index[0])}))
    return findings
