"""What an explorer shows, whatever the type of result. Vectors are in the order of `vectorize_edges`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nilearn_glag.core.findings import Finding
from nilearn_glag.core.subject_values import SubjectValues

COLUMN_LABELS = {
    "t": "t",
    "cohens_d": "Cohen's d",
    "family_wise_p_value": "p (FWE)",
    "p_fwe": "p (FWE)",
    "p_tfnbs": "p (TFNBS)",
    "q_value": "q",
}


@dataclass(frozen=True)
class EdgeMap:
    """A value for each edge, such as a session's connectome or a tested effect.

    Attributes
    ----------
    name : str
    values : ndarray
    is_condition : bool
        Whether it is a session or group, which can be subtracted from the measure's others and shares their scale.
    is_signed : bool
        False if only high values are strong, as for an ICC or an F statistic.
    statistics : dict of ndarray
        Further columns of the table.
    adjusted_p_values : dict of ndarray
        The columns that can be thresholded at a significance ``level``. The first is the default.
    """

    name: str
    values: np.ndarray
    is_condition: bool = False
    is_signed: bool = True
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    adjusted_p_values: dict[str, np.ndarray] = field(default_factory=dict)
    level: float = 0.05


@dataclass(frozen=True)
class Measure:
    """The maps of one connectivity measure. ``note`` defines it, and ``sample_label`` its ``subject_values``."""

    name: str
    maps: list[EdgeMap]
    note: str = ""
    subject_values: SubjectValues | None = None
    sample_label: str = "of each subject"


@dataclass(frozen=True)
class ExplorerData:
    """The content of a page. It shows the first of the ``findings``, and every QC warning."""

    title: str
    regions: pd.DataFrame
    measures: list[Measure]
    findings: Sequence[Finding] = ()


def select_columns(edges: pd.DataFrame, *columns: str) -> dict[str, np.ndarray]:
    """Return those of ``columns`` that a table of edges has, by their labels."""
    return {COLUMN_LABELS[column]: edges[column].to_numpy(float) for column in columns if column in edges}
