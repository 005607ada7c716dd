"""The data of a general linear model, which plots, reports and writers take."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nilearn_glag.core.findings import Finding
from nilearn_glag.exceptions import InputError, ParameterError

MEASURE_NAMES = {
    "correlation": "Pearson correlation",
    "partial correlation": "partial correlation",
    "tangent": "tangent-space connectivity",
}
MEASURE_UNITS = {"correlation": "Fisher's z", "partial correlation": "Fisher's z", "tangent": "tangent coordinate"}
EXCLUSION_COLUMNS = ["participant_id", "reason", "code"]


@dataclass(frozen=True, repr=False, eq=False)
class GLMResult:
    """The data of `nilearn_glag.GLMResult`, which documents the fields and adds the report."""

    omnibus_p_value: float
    omnibus: pd.DataFrame
    networks: pd.DataFrame
    regions: pd.DataFrame
    components: pd.DataFrame
    edges: pd.DataFrame
    detectable_effects: pd.DataFrame
    design: pd.DataFrame
    region_table: pd.DataFrame
    edge_values: dict[str, np.ndarray]
    network_values: dict[str, np.ndarray]
    row_scales: dict[str, np.ndarray]
    settings: dict[str, object]
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)
    site_effects: pd.DataFrame = field(default_factory=pd.DataFrame)
    excluded: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=EXCLUSION_COLUMNS))
    findings: list[Finding] = field(default_factory=list)
    methods: str = ""

    def __repr__(self) -> str:
        return f"<GLMResult: {self.verdict[0] if self.findings else self.settings['term']}>"

    @property
    def verdict(self) -> list[str]:
        """The text of each finding, starting with the omnibus test."""
        return [finding.text for finding in self.findings]

    def get_edge_values(self, region_1: Hashable, region_2: Hashable, kind: str = "correlation") -> pd.Series:
        """Return each observation's value of an edge.

        Parameters
        ----------
        region_1, region_2 : str or int
            Region IDs, as in the table ``edges``.
        kind : {"correlation", "partial correlation", "tangent"}
            The measure.

        Returns
        -------
        Series
            Indexed like ``design``, in the units of the estimates: Fisher's z for both correlations.

        Examples
        --------
        >>> from nilearn_glag import GLMResult
        >>> def average_by_group(result: GLMResult):
        ...     return result.get_edge_values("1", "2").groupby(result.design["group"]).mean()
        """
        self._check_kind(kind)
        if kind not in self.edge_values:
            raise InputError(
                "The subjects' edges were too large to store. Use get_network_values, or fit_connectome_glm.",
                code="values_not_stored",
            )
        labels = self.region_table.index.map(str)
        first, second = sorted(labels.get_indexer([str(region_1), str(region_2)]))
        if first < 0 or first == second:
            raise ParameterError(
                f"region_1 and region_2 must be two different IDs of the table regions; got {region_1!r} and "
                f"{region_2!r}.",
                parameter="region_1",
            )
        edge = first * (2 * len(labels) - first - 1) // 2 + second - first - 1
        return pd.Series(self.edge_values[kind][:, edge], self.design.index, dtype=float, name=kind)

    def get_network_values(self, network_1: str, network_2: str, kind: str = "correlation") -> pd.Series:
        """Return each observation's mean edge between two networks, or within one.

        Parameters
        ----------
        network_1, network_2 : str
            Names of networks, as in the table ``networks``.
        kind : {"correlation", "partial correlation", "tangent"}
            The measure.

        Returns
        -------
        Series
            Indexed like ``design``, in the units of the estimates.

        Examples
        --------
        >>> from nilearn_glag import GLMResult
        >>> def correlate_with_age(result: GLMResult):
        ...     return result.get_network_values("Default", "Default").corr(result.design["age"])
        """
        self._check_kind(kind)
        table = self.networks[self.networks["kind"] == kind]
        pairs = [set(pair) for pair in zip(table["network_1"], table["network_2"], strict=True)]
        if (pair := {str(network_1), str(network_2)}) not in pairs:
            raise ParameterError(
                f"network_1 and network_2 must be a pair in the table networks; got {network_1!r} and {network_2!r}.",
                parameter="network_1",
            )
        return pd.Series(self.network_values[kind][:, pairs.index(pair)], self.design.index, name=kind)

    def _check_kind(self, kind: str) -> None:
        if kind not in (kinds := list(self.omnibus["kind"])):
            raise ParameterError(f"kind must be one of {kinds}; got {kind!r}.", parameter="kind")


def format_p_value(p_value: float) -> str:
    """Return a p-value to two significant digits, or to three where two would round it to 0.05."""
    return f"{p_value:.3g}" if f"{p_value:.2g}" == "0.05" else f"{p_value:.2g}"
