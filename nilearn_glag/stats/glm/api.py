"""The general linear model for connectomes."""

from dataclasses import replace
from typing import Literal

import pandas as pd

from nilearn_glag._utils.progress import add_step_messages
from nilearn_glag.core.cohort import open_scan_store
from nilearn_glag.core.differences import ComparisonWarning
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.typing import RandomState
from nilearn_glag.exceptions import ParameterError
from nilearn_glag.qc.cohort import warn_findings
from nilearn_glag.stats.glm.cohort import fit_cohort_glm
from nilearn_glag.stats.glm.config import Correction, GLMConfig
from nilearn_glag.stats.glm.observations import GroupLike, find_id_column, list_subjects, select_subject_rows
from nilearn_glag.stats.glm.result import GLMResult


def fit_connectome_glm(
    subjects: GroupLike,
    design: pd.DataFrame,
    formula: str,
    term: str,
    *,
    groups: str | None = None,
    n_permutations: int = 5000,
    regions: pd.DataFrame | None = None,
    correction: Correction = "fdr",
    level: float = 0.05,
    site: str | None = "auto",
    component_threshold: float = 0.001,
    alignment: Literal["auto", "identity"] = "auto",
    random_state: RandomState = 0,
    verbose: int = 0,
) -> GLMResult:
    """Test whether the connectome is related to one term of a linear model.

    The term is tested in Pearson, partial and tangent-space connectivity, for the whole connectome, pairs of networks,
    regions, connected components and edges. Scan lengths and variances may differ, and regions may be missing.

    Parameters
    ----------
    subjects : list of subjects, or dict from IDs to subjects
        A subject is one scan of shape (volumes, regions), or a list of runs, which are pooled. With ``groups``, each
        item is one session. Each is accessed once, so it may be loaded on demand.
    design : DataFrame
        With a list, a row for each item, in order. With a dict, its index or its column ``participant_id`` has the
        IDs, in any order, and further rows are ignored.
    formula : str
        The right-hand side of the model, such as ``"age + sex + C(site)"``. Text columns are categorical.
    term : str
        The tested term of ``formula``, such as ``"age"`` or ``"group:session"``, or a sum of terms. Several columns
        get an F test. Interactions that contain the term are omitted (a type II test).
    groups : str, optional
        For repeated measures, the column of ``design`` that identifies the subject.
    n_permutations : int
        The number of permutations.
    regions : DataFrame, optional
        By region ID, any of the columns name, network, x, y and z. Pairs of networks need the column network.
    correction : {"fdr", "fwe"}
        Whether the column ``significant`` controls the false discovery rate or the family-wise error rate.
    level : float
        That rate. Intervals have the confidence ``1 - level``.
    site : str or None
        The column of acquisition sites. "auto" takes a column with a name such as ``site`` or ``scanner``.
    component_threshold : float
        The p-value below which an edge joins a component of the network-based statistic.
    alignment : {"auto", "identity"}
        "auto" refuses levels of the term whose regions are in different orders. "identity" accepts the labels.
    random_state : int, RandomState or None
        Seeds the permutations and that check.
    verbose : int
        Above 0, report progress on the standard error stream.

    Returns
    -------
    GLMResult
        ``omnibus_p_value`` is the headline. Each QC warning is also emitted as a `ComparisonWarning`.

    Examples
    --------
    >>> import pandas as pd
    >>> from nilearn_glag import fit_connectome_glm
    >>> from nilearn_glag.datasets.simulation import simulate_scans
    >>> scans, design = simulate_scans(16), pd.DataFrame({"age": range(20, 36)})
    >>> for scan, age in zip(scans, design["age"]):
    ...     scan[:, 1] += 0.1 * (age - 20) * scan[:, 10]
    >>> fit_connectome_glm(scans, design, "age", "age", n_permutations=199).omnibus_p_value < 0.05
    True
    """
    config = GLMConfig(
        formula,
        term,
        groups,
        site,
        n_permutations,
        component_threshold,
        random_state,
        correction=correction,
        level=level,
        alignment=alignment,
    )
    if not isinstance(design, pd.DataFrame):
        raise ParameterError(f"design must be a DataFrame; got {type(design).__name__}.", parameter="design")
    listed = list_subjects(subjects, "subjects")
    if not listed.keys:
        raise ParameterError("subjects is empty. Pass a list or a dict of subjects.", parameter="subjects")
    table = select_subject_rows(design, [listed.ids], listed.by_id, "design")
    if not listed.by_id and design.index.is_unique:
        table = table.set_axis(design.index)
    if groups is not None and groups not in design and groups in design.index.names:
        table[groups] = select_subject_rows(design.index.to_frame(), [listed.ids], listed.by_id, "design")[
            groups
        ].to_numpy()
    config.build_design(table)  # Raises before any subject is loaded.
    with open_scan_store() as store:
        scans = listed.load_scans(store, verbose)
        result = fit_cohort_glm(scans, table, listed.ids, config, regions, add_step_messages(None, verbose))
    if listed.by_id and find_id_column(design, listed.ids) is None:
        text = "design has no subject IDs, so its rows were taken in the order of the dict. Index it by ID."
        result = replace(result, findings=[*result.findings, Finding(text, True, "design.joined_by_position")])
    warn_findings(result.findings, ComparisonWarning)
    return result
