"""The result of testing one subject's edges."""

from dataclasses import dataclass

import pandas as pd

from nilearn_glag._utils.edge_vectors import build_edge_matrix
from nilearn_glag.core.findings import Finding


@dataclass(frozen=True, repr=False)
class EdgeSupport:
    """The evidence for each edge of one subject's connectome, which `infer_edges` returns.

    Parameters
    ----------
    edges : DataFrame
        A row for each pair ``region_1``, ``region_2``, in the order of ``np.triu_indices``: the unshrunk partial
        correlation (``estimate``), its 95% confidence interval (``low``, ``high``), ``p_value``, ``q_value``, and
        whether it is ``significant`` (q < 0.05). The numbers are NaN for an edge that could not be tested.
    region_ids : list of str
        The regions, in the order of the matrices.
    findings : list of Finding
        The number of significant edges, then the results of quality control.
    methods : str
        A methods paragraph.

    Examples
    --------
    >>> from nilearn_glag import infer_edges
    >>> from nilearn_glag.datasets.simulation import simulate_scans
    >>> support = infer_edges(simulate_scans())
    >>> support.q_values.shape, len(support.edges)
    ((20, 20), 190)
    """

    edges: pd.DataFrame
    region_ids: list[str]
    findings: list[Finding]
    methods: str

    def __repr__(self) -> str:
        return f"<EdgeSupport: {self.findings[0].text}>"

    @property
    def q_values(self) -> pd.DataFrame:
        """The q-values by region ID, shape (regions, regions), with NaN on the diagonal."""
        return self._build_matrix(self.edges["q_value"])

    @property
    def estimates(self) -> pd.DataFrame:
        """The unshrunk partial correlations, in the form of ``q_values``."""
        return self._build_matrix(self.edges["estimate"])

    @property
    def significant_estimates(self) -> pd.DataFrame:
        """The same as ``estimates``, with 0 for each edge that was tested and is not significant."""
        return self._build_matrix(self.edges["estimate"] * self.edges["significant"])

    def _build_matrix(self, column: pd.Series) -> pd.DataFrame:
        matrix = build_edge_matrix(column.to_numpy(float), len(self.region_ids))
        return pd.DataFrame(matrix, self.region_ids, self.region_ids)
