"""The data of a comparison, which plots, reports and writers take."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from nilearn_glag.core.findings import Finding
from nilearn_glag.core.glm import GLMResult
from nilearn_glag.core.subject_values import SubjectValues


class ComparisonWarning(UserWarning):
    """A QC warning of a comparison or a model. It is also among the ``findings`` of the result.

    Examples
    --------
    >>> from nilearn_glag import ComparisonWarning
    >>> issubclass(ComparisonWarning, UserWarning)
    True
    """


@dataclass(frozen=True, repr=False)
class Differences:
    """The data of `nilearn_glag.Differences`, which documents the fields and adds the report."""

    difference: pd.DataFrame
    p_values: pd.DataFrame
    q_values: pd.DataFrame
    family_wise_p_values: pd.DataFrame | None
    edges: pd.DataFrame
    networks: pd.DataFrame
    regions: pd.DataFrame
    names: tuple[str, str]
    findings: list[Finding]
    methods: str
    settings: dict[str, object]
    subject_values: SubjectValues | None = None
    as_labeled: Self | None = None
    model: GLMResult | None = None

    def __repr__(self) -> str:
        return f"<Differences: {self.verdict[0]}>"

    @property
    def verdict(self) -> list[str]:
        """The text of each finding, starting with the headline."""
        return [finding.text for finding in self.findings]

    @property
    def omnibus_p_value(self) -> float | None:
        """Between groups, the p-value of the omnibus test over all measures."""
        return self.model.omnibus_p_value if self.model else None

    @property
    def significant(self) -> pd.DataFrame:
        """The rows of ``edges`` that are significant after the correction."""
        return self.edges[self.edges["significant"]]
