"""The table of a sample's characteristics by group."""

import re

import numpy as np
import pandas as pd
from scipy import stats

from nilearn_glag.stats.glm.design import Design
from nilearn_glag.stats.glm.factors import AGE_NAME

DESCRIBED_NAME = re.compile(rf"{AGE_NAME.pattern}|sex|gender|mean_fd", re.IGNORECASE)
GROUP_NAME = re.compile(r"group|diagnosis|dx(_group)?", re.IGNORECASE)


def tabulate_sample(table: pd.DataFrame, design: Design, volume_counts: np.ndarray) -> pd.DataFrame:
    """Return formatted means and counts of age, sex, motion and the model's columns, with a column for each group.

    A subject counts once in a group. ``p_value`` is from Welch's ANOVA or a chi-squared test, between subjects only.
    """
    variables = design.matrix.variables
    candidates = [*design.tested_variables, *(each for name, each in variables.items() if GROUP_NAME.fullmatch(name))]
    grouping = next((each for each in candidates if each.levels), None)
    levels, codes = (grouping.levels, grouping.values) if grouping else (("all",), np.zeros(len(table), int))
    skipped = (design.arguments["groups"], grouping and grouping.name)
    columns = [
        (str(name), column.to_numpy(), column.dtype)
        for name, column in table.items()
        if (str(name) in design.table or DESCRIBED_NAME.fullmatch(str(name))) and name not in skipped
    ]
    keys = [codes, design.subjects]
    sizes = pd.Series(design.subjects).groupby(codes).nunique()
    is_between = len(levels) > 1 and sizes.sum() == len(set(design.subjects))
    rows = [["subjects, n", *map(str, sizes), np.nan]]
    for name, values, dtype in [*columns, ("volumes", volume_counts, volume_counts.dtype)]:
        if pd.isna(values).all():
            continue
        is_quantity = pd.api.types.is_numeric_dtype(dtype) and not (name in variables and variables[name].levels)
        if is_quantity and name.casefold() not in ("sex", "gender"):
            means = pd.Series(values, dtype=float).groupby(keys).mean()
            samples = [means[code].dropna() for code in range(len(levels))]
            is_testable = is_between and all(sample.nunique() > 1 for sample in samples)
            p_value = stats.f_oneway(*samples, equal_var=False).pvalue if is_testable else np.nan
            rows.append([f"{name}, mean (SD)", *(f"{each.mean():.3g} ({each.std():.2g})" for each in samples), p_value])
            continue
        cells = pd.DataFrame({"code": codes, "subject": design.subjects, "value": values}).dropna().drop_duplicates()
        counts = pd.crosstab(cells["value"].astype(str), cells["code"])
        is_testable = is_between and min(counts.shape) > 1 and len(cells) <= sizes.sum()
        p_value = stats.chi2_contingency(counts).pvalue if is_testable else np.nan
        for value, own in counts.reindex(columns=sizes.index, fill_value=0).iterrows():
            texts = [f"{count} ({count / size:.0%})" for count, size in zip(own, sizes, strict=True)]
            rows.append([f"{name} = {value}, n (%)", *texts, p_value])
            p_value = np.nan
    headings = [f"{grouping.name} = {level}" for level in levels] if grouping else levels
    return pd.DataFrame(rows, columns=["characteristic", *headings, "p_value"])
