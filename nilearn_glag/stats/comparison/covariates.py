"""From the covariates of `compare_groups` to a design table and a formula."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nilearn_glag.core.coded_values import has_category_codes
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.names import deduplicate_names
from nilearn_glag.exceptions import ParameterError
from nilearn_glag.stats.glm.factors import read_column
from nilearn_glag.stats.glm.observations import PARTICIPANT_ID, find_id_column, select_subject_rows

type CovariatesLike = pd.DataFrame | ArrayLike | tuple[pd.DataFrame, ...]


@dataclass(frozen=True)
class ComparisonDesign:
    """A table with the first condition's rows and then the second's, its model, and how the covariates were read."""

    table: pd.DataFrame
    formula: str
    term: str
    groups: str | None
    covariates: list[str]
    findings: list[Finding]


def build_comparison_design(
    covariates: CovariatesLike | None, ids: Sequence[Sequence[str]], names: Sequence[str], by_id: bool, paired: bool
) -> ComparisonDesign:
    """Build the design. ``ids`` has both conditions' subjects; tables are joined on them if ``by_id``."""
    if names[0] == names[1]:
        raise ParameterError(f"names must hold two different names; got {names!r}.", parameter="names")
    index = [name for own in ids for name in own]
    given = pd.DataFrame(index=index) if covariates is None else _select_covariates(covariates, ids, by_id, paired)
    is_per_pair, sides = len(given) < len(index), np.repeat([0, 1], list(map(len, ids)))
    # A backtick cannot be quoted in a formula.
    own_names = [str(name).replace("`", "'") for name in given.columns]
    *own_names, term, groups = deduplicate_names([*own_names, "session" if paired else "group", PARTICIPANT_ID])
    given = pd.concat([given] * (1 + is_per_pair)).set_axis(own_names, axis=1).set_axis(index)
    table = pd.DataFrame({term: pd.Categorical.from_codes(sides, list(names))}, index)
    described, findings = [], []
    for name in own_names:
        numbers = pd.to_numeric(given[name], errors="coerce").to_numpy(float, na_value=np.nan)
        is_coded = np.isfinite(numbers).all() and has_category_codes(name, numbers) and len(set(numbers)) > 2
        column = given[[name]].astype("category") if is_coded else given[[name]]
        variable = read_column(column, name)
        varies_within = paired and not is_per_pair
        if not (np.any(np.subtract(*np.split(variable.values, 2))) if varies_within else np.ptp(variable.values)):
            text = f"The covariate {name} was omitted, because it does not {'change' if varies_within else 'vary'}."
            findings.append(Finding(text, code="design.constant_covariate", values={"covariate": name}))
            continue
        kind = f"{len(variable.levels)} categories" if variable.levels else "numeric"
        described.append(f"{name} ({kind}{', as its change within each pair' * varies_within})")
        if not is_per_pair:
            table[name] = column[name].array
            continue
        # A subject's covariate can only moderate the change. Centering keeps the estimate at the mean change.
        coded = np.eye(len(variable.levels))[variable.values, 1:] if variable.levels else variable.values[:, None]
        labels = [f"{name} {level}".replace("`", "'") for level in variable.levels[1:]] or [name]
        for label, values in zip(labels, coded.T, strict=True):
            table[f"{label} × {term}"] = (values - values.mean()) / np.ptp(values) * (sides - 0.5)
    formula = " + ".join(name if name == term else f"`{name}`" for name in table)
    if paired:
        table[groups] = pd.Categorical([*ids[0]] * 2, ids[0])
    return ComparisonDesign(table, formula, term, groups if paired else None, described, findings)


def _select_covariates(
    covariates: CovariatesLike, ids: Sequence[Sequence[str]], by_id: bool, paired: bool
) -> pd.DataFrame:
    """Return rows for the first condition and then the second, or one for each pair."""
    if isinstance(covariates, tuple) and [type(part) for part in covariates] == [pd.DataFrame] * 2:
        if set(covariates[0].columns) != set(covariates[1].columns):
            raise ParameterError(
                "The two tables of covariates have different columns. Give both groups the same ones.",
                parameter="covariates",
            )
        table = pd.concat(
            [select_subject_rows(part, [own], by_id, "covariates") for part, own in zip(covariates, ids, strict=True)]
        )
    else:
        table = pd.DataFrame(covariates)
        if not isinstance(covariates, pd.DataFrame | dict) and table.columns.equals(pd.RangeIndex(table.shape[1])):
            table.columns = [f"column {number + 1}" for number in table.columns]
        has_ids = by_id and find_id_column(table, ids[0]) is not None
        is_per_pair = paired and (has_ids or len(table) != 2 * len(ids[0]))
        table = select_subject_rows(table, ids[:1] if is_per_pair else ids, by_id, "covariates")
    return table.drop(columns=PARTICIPANT_ID, errors="ignore") if by_id else table
