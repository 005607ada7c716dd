"""Comparing two groups, or two sessions of one group, with the general linear model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nilearn_glag.core.findings import format_list
from nilearn_glag.core.subject_values import SubjectValues
from nilearn_glag.core.typing import RandomState
from nilearn_glag.exceptions import CohortError
from nilearn_glag.stats.comparison.covariates import ComparisonDesign
from nilearn_glag.stats.comparison.tables import KIND, ComparisonConfig, TestResult, build_differences
from nilearn_glag.stats.glm.config import GLMConfig
from nilearn_glag.stats.glm.least_squares import MIN_LEVEL_SIZE
from nilearn_glag.stats.glm.observations import GroupLike, SubjectList, list_subjects
from nilearn_glag.stats.glm.result import GLMResult
from nilearn_glag.stats.results import Differences

DEFAULT_PERMUTATIONS = 2000
COLUMN_NAMES = {
    "estimate": "difference",
    "ci_low": "ci_low",
    "ci_high": "ci_high",
    "t": "t",
    "dof": "df",
    "p_value": "p_value",
    "q_value_within_kind": "q_value",
    "p_fwe_within_kind": "family_wise_p_value",
}


def validate_groups(first: GroupLike, second: GroupLike, names: tuple[str, str], paired: bool) -> list[SubjectList]:
    """Check the two groups without loading a subject. Pairs that have IDs are put in one order."""
    groups = [list_subjects(first, "first", f" of {names[0]}"), list_subjects(second, "second", f" of {names[1]}")]
    for name, group in zip(names, groups, strict=True):
        check_group_size(name, len(group.keys))
    by_id = all(group.by_id for group in groups)
    shared_keys = [key for key in groups[0].keys if key in groups[1].keys] if by_id else []
    if not paired:
        if shared_keys:
            raise CohortError(
                f"Both groups hold {format_list(shared_keys)}. If these are the same people, use paired=True; if not, "
                "give each an ID of their own.",
                code="duplicate_subject",
            )
        return groups
    if by_id:
        if unpaired := [key for group in groups for key in group.keys if key not in shared_keys]:
            raise CohortError(
                f"paired=True needs each subject on both sides, but {format_list(unpaired)} is on one only.",
                code="unpaired_subjects",
            )
        return [groups[0], replace(groups[1], keys=shared_keys)]
    if len(groups[0].keys) != len(groups[1].keys):
        raise CohortError(
            f"paired=True needs the same subjects on both sides, in the same order; got {len(groups[0].keys)} and "
            f"{len(groups[1].keys)}.",
            code="unpaired_subjects",
        )
    return groups


def check_group_size(name: str, subject_count: int) -> None:
    """Raise if a group is too small to test."""
    if subject_count < MIN_LEVEL_SIZE:
        raise CohortError(
            f"The group “{name}” has {subject_count} subjects, and at least {MIN_LEVEL_SIZE} are needed. For the runs "
            "of one subject, use compare_scans.",
            code="too_few_subjects",
        )


def configure_model(
    design: ComparisonDesign, config: ComparisonConfig, n_permutations: int, random_state: RandomState
) -> GLMConfig:
    """Return the options of a comparison's model, and raise if its covariates leave nothing to test."""
    model = GLMConfig(
        design.formula,
        design.term,
        design.groups,
        n_permutations=n_permutations,
        random_state=random_state,
        is_comparison=True,
        correction=config.correction,
        level=config.level,
        alignment=config.alignment,
    )
    try:
        model.build_design(design.table)
    except CohortError as error:
        if error.code not in ("rank_deficient_design", "site_confounding", "untestable_term"):
            raise
        raise CohortError(
            f"The difference cannot be separated from the covariates: {', '.join(design.covariates)}. Remove any that "
            f"determines the group, or that the others determine. {error}",
            code="collinear_design",
        ) from error
    return model


def convert_to_differences(model: GLMResult, design: ComparisonDesign, config: ComparisonConfig) -> Differences:
    """Return the partial correlations' tables, with the verdict of all measures."""
    edges, networks = (table[table["kind"] == KIND] for table in (model.edges, model.networks))
    is_second = (model.design[design.term] == config.names[1]).to_numpy()
    correlations = [np.tanh(model.edge_values["correlation"][rows]) for rows in (~is_second, is_second)]
    counts = [edges["n_subjects"] if design.groups else (~np.isnan(side)).sum(axis=0) for side in correlations]
    means = [pd.DataFrame(side).mean().astype(float) for side in correlations]
    columns = {"cohens_d": edges["effect_size"], "pearson_first": means[0], "pearson_second": means[1]}
    columns |= {"n_first": counts[0], "n_second": counts[1]}
    settings: dict[str, object] = {
        "paired": bool(design.groups),
        "subjects_first": len(correlations[0]),
        "subjects_second": len(correlations[1]),
        "covariates": ", ".join(design.covariates) or "none",
        "n_permutations": model.settings["n_permutations"],
    }
    result = TestResult(
        _select_tests(edges),
        {name: np.asarray(column) for name, column in columns.items()},
        _select_tests(networks.drop(columns="p_fwe_within_kind") if config.correction == "fdr" else networks),
        model.findings,
        model.methods,
        settings,
    )
    differences = build_differences(result, config, model.region_table)
    subjects = model.design[design.groups] if design.groups else model.design.index
    values = SubjectValues.from_leading_edges(
        model.edge_values[KIND], edges["p_value"].to_numpy(), list(subjects), list(model.design[design.term])
    )
    return replace(differences, findings=[*differences.findings, *design.findings], subject_values=values, model=model)


def _select_tests(table: pd.DataFrame) -> dict[str, np.ndarray]:
    return {new: table[old].to_numpy(float) for old, new in COLUMN_NAMES.items() if old in table and len(table)}
