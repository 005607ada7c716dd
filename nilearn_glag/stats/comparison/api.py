"""Which edges differ: between two scans of one subject, and between groups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import pandas as pd

from nilearn_glag.core.cohort import open_scan_store
from nilearn_glag.core.differences import ComparisonWarning
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.region_tables import join_region_table
from nilearn_glag.core.typing import RandomState, SubjectLike
from nilearn_glag.exceptions import RegionMismatchError
from nilearn_glag.qc.cohort import warn_findings
from nilearn_glag.stats.comparison.covariates import CovariatesLike, build_comparison_design
from nilearn_glag.stats.comparison.tables import ComparisonConfig, build_differences
from nilearn_glag.stats.comparison.two_groups import (
    DEFAULT_PERMUTATIONS,
    configure_model,
    convert_to_differences,
    validate_groups,
)
from nilearn_glag.stats.comparison.two_scans import run_scan_comparison
from nilearn_glag.stats.glm.cohort import fit_cohort_glm
from nilearn_glag.stats.glm.config import Correction
from nilearn_glag.stats.glm.observations import GroupLike
from nilearn_glag.stats.results import Differences


def compare_scans(
    before: SubjectLike,
    after: SubjectLike,
    *,
    names: tuple[str, str] = ("before", "after"),
    regions: pd.DataFrame | None = None,
    correction: Correction = "fdr",
    level: float = 0.05,
    alignment: Literal["auto", "identity"] = "auto",
    random_state: RandomState = 0,
) -> Differences:
    """Test which edges differ between two scans, or two sessions, of one subject.

    The test allows for autocorrelation, filtering, censoring and unequal lengths. It assumes that most edges are
    unchanged.

    Parameters
    ----------
    before, after : scan, or list of scans
        Arrays, DataFrames or `Scan` objects of shape (volumes, regions). The runs of a list are pooled. A censored
        volume is a row of NaN.
    names : tuple of two str
        The names of the two conditions.
    regions : DataFrame, optional
        By region ID, any of the columns name, network, x, y and z, as `read_lookup_table` returns them.
    correction : {"fdr", "fwe"}
        Control the false discovery rate, or the family-wise error rate by Holm's method.
    level : float
        That rate. Intervals have the confidence ``1 - level``.
    alignment : {"auto", "identity"}
        "auto" checks the regions' labels with `RegionAligner`, and repairs them. "identity" accepts them.
    random_state : int, RandomState or None
        Seeds that check.

    Returns
    -------
    Differences
        ``after`` − ``before``. Each QC warning is also emitted as a `ComparisonWarning`.

    Examples
    --------
    >>> from nilearn_glag import compare_scans
    >>> from nilearn_glag.datasets.simulation import simulate_scans
    >>> before, after = simulate_scans(2)
    >>> after[:, 1] += 2 * after[:, 10]
    >>> compare_scans(before, after, alignment="identity").edges.loc[0, ["region_1", "region_2"]].tolist()
    ['2', '11']
    """
    config = ComparisonConfig(names, correction=correction, level=level, alignment=alignment)
    differences = compute_scan_differences(before, after, config, regions, random_state)
    warn_findings(differences.findings, ComparisonWarning)
    return differences


def compute_scan_differences(
    before: SubjectLike,
    after: SubjectLike,
    config: ComparisonConfig,
    regions: pd.DataFrame | None = None,
    random_state: RandomState = 0,
    original: Sequence[SubjectLike] | None = None,
) -> Differences:
    """Do what `compare_scans` does, without emitting the findings as warnings.

    If the caller has relabeled the scans, ``original`` holds the two conditions as labeled.
    """
    result, ids = run_scan_comparison(before, after, config, random_state)
    differences = build_differences(result, config, join_region_table(regions, ids))
    if any(finding.code == "labels.relabeled" for finding in result.findings):
        original = before, after
    if original is None:
        return differences
    try:
        as_labeled = compute_scan_differences(original[0], original[1], replace(config, alignment="identity"), regions)
    except RegionMismatchError:  # Scans without common labels have no result as labeled.
        return differences
    headline, *findings = differences.findings
    text = f"That result is for the corrected labels. With the labels as given: {as_labeled.findings[0].text}"
    finding = Finding(text, code="comparison.as_labeled", values={"significant_count": len(as_labeled.significant)})
    return replace(differences, findings=[headline, finding, *findings], as_labeled=as_labeled)


def compare_groups(
    first: GroupLike,
    second: GroupLike,
    paired: bool = False,
    covariates: CovariatesLike | None = None,
    *,
    names: tuple[str, str] = ("group 1", "group 2"),
    regions: pd.DataFrame | None = None,
    correction: Correction = "fdr",
    level: float = 0.05,
    n_permutations: int = DEFAULT_PERMUTATIONS,
    alignment: Literal["auto", "identity"] = "auto",
    random_state: RandomState = 0,
) -> Differences:
    """Test which edges differ between two groups, or between two sessions of one group.

    This is `fit_connectome_glm` with two levels. The verdict leads with its omnibus test and covers three measures,
    while the matrices and tables are of partial correlations. Unequal scan lengths create no difference, and the
    groups need not be equally noisy. An edge is tested on the subjects who have both its regions.

    Parameters
    ----------
    first, second : list of subjects, or dict from IDs to subjects
        A subject is one scan, or a list of runs, which are pooled. Each is accessed once, and large cohorts are kept
        in a temporary directory, so a sequence or mapping that loads subjects on demand needs little memory.
    paired : bool
        Whether both sides hold the same people: in the same order or, in dicts, under the same IDs.
    covariates : DataFrame, array, or tuple of two DataFrames, optional
        With dicts, a table indexed by ID. With lists, a row for each subject of ``first`` and then of ``second``.
        Text and categorical columns are categories. If ``paired``, give a row for each person or, for what changes
        between the sessions, a table for each side.
    names : tuple of two str
        The names of the two conditions.
    regions : DataFrame, optional
        By region ID, any of the columns name, network, x, y and z, as `read_lookup_table` returns them.
    correction : {"fdr", "fwe"}
        Control the false discovery rate, or the family-wise error rate by permutation.
    level : float
        That rate. Intervals have the confidence ``1 - level``.
    n_permutations : int
        For the omnibus test, and for "fwe".
    alignment : {"auto", "identity"}
        "auto" refuses groups whose regions are in different orders. "identity" accepts the labels.
    random_state : int, RandomState or None
        Seeds the permutations and that check.

    Returns
    -------
    Differences
        ``second`` − ``first``. Each QC warning is also emitted as a `ComparisonWarning`.

    Examples
    --------
    >>> from nilearn_glag import compare_groups
    >>> from nilearn_glag.datasets.simulation import simulate_scans
    >>> subjects = simulate_scans(16)
    >>> len(compare_groups(subjects[:8], subjects[8:], alignment="identity").edges)
    190
    """
    config = ComparisonConfig(names, correction=correction, level=level, alignment=alignment)
    groups = validate_groups(first, second, names, paired)
    by_id = all(group.by_id for group in groups)
    design = build_comparison_design(covariates, [group.ids for group in groups], names, by_id, paired)
    model = configure_model(design, config, n_permutations, random_state)
    with open_scan_store() as store:
        scans = [runs for group in groups for runs in group.load_scans(store)]
        result = fit_cohort_glm(scans, design.table, list(design.table.index), model, regions)
    differences = convert_to_differences(result, design, config)
    warn_findings(differences.findings, ComparisonWarning)
    return differences
