"""The design of one test: its tested and nuisance columns, its independent units, and how they are exchanged."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from nilearn_glag.exceptions import CohortError
from nilearn_glag.stats.glm.factors import SITE_NAME, Variable, format_items, read_categories
from nilearn_glag.stats.glm.formula import ModelMatrix, build_model_matrix, format_term, list_formula_columns
from nilearn_glag.stats.glm.least_squares import (
    MIN_LEVEL_SIZE,
    TOLERANCE,
    LinearModel,
    build_solver,
    compute_basis,
    project_out,
)

LOADING_TOLERANCE = 1e-6  # Below this, a unit-norm column takes no part in a linear dependence.


@dataclass(frozen=True)
class Design:
    """A checked design. An observation is a row of the user's table; a row is a row of ``model``.

    Attributes
    ----------
    model : LinearModel
    transform : sparse array of shape (rows, observations)
        The identity without repeated measures. With them, each subject's mean for a between-subject term, or its
        orthonormal contrasts for a within-subject term.
    stratum : {"between", "within"}
        Rows are permuted within ``blocks`` between subjects, and each subject's signs are flipped within subjects.
    blocks : ndarray of shape (rows,)
        Exchangeability blocks: the sites, if the formula adjusts for them.
    sites : ndarray of shape (rows,) or None
    matrix : ModelMatrix
    effect_units : ndarray of shape (tested columns,)
        What an estimate is multiplied by before it is divided by the residual standard deviation.
    confounded_fraction : float
        The largest fraction of the tested columns' variance that the nuisance columns explain.
    table : DataFrame
        The columns that were read, with a row for each observation.
    subjects : ndarray of shape (observations,)
    arguments : dict
        Those with which `build_design` rebuilds the design from ``table``.
    """

    model: LinearModel
    transform: sparse.csr_array
    stratum: Literal["between", "within"]
    blocks: np.ndarray
    sites: np.ndarray | None
    matrix: ModelMatrix
    effect_units: np.ndarray
    confounded_fraction: float
    table: pd.DataFrame
    subjects: np.ndarray
    arguments: dict[str, str | None]

    @property
    def tested_variables(self) -> list[Variable]:
        """The variables of the tested term."""
        terms = [self.matrix.terms[index] for index in np.flatnonzero(self.matrix.is_tested)]
        return [self.matrix.variables[name] for name in dict.fromkeys(name for term in terms for name in term)]

    @property
    def grouping(self) -> Variable | None:
        """The tested variable, if the term is a single categorical variable."""
        first, *others = self.tested_variables
        return first if first.levels and not others else None

    @property
    def nuisance_terms(self) -> list[str]:
        """The terms that the test is adjusted for."""
        terms = [self.matrix.terms[index] for index in np.flatnonzero(~self.matrix.is_tested)]
        return [format_term(term) for term in dict.fromkeys(terms) if term]

    @property
    def labels(self) -> list[str]:
        """The names of the tested columns."""
        return [self.matrix.labels[index] for index in np.flatnonzero(self.matrix.is_tested)]


def build_design(
    table: pd.DataFrame, formula: str, term: str, *, groups: str | None = None, site: str | None = "auto"
) -> Design:
    """Build and check the design of a type II test of ``term``.

    Parameters
    ----------
    table : DataFrame
        One row for each observation.
    formula : str
        The right-hand side of a model, such as ``"age + sex + C(site)"``.
    term : str
        A term of ``formula``, or a sum of terms.
    groups : str, optional
        The column that identifies the subject, for repeated measures.
    site : str or None, default="auto"
        The column of acquisition sites. "auto" takes a column with a name such as ``site`` or ``scanner_id``.
    """
    matrix = build_model_matrix(table, formula, term)
    if site == "auto":
        candidates = [*matrix.variables, *map(str, table.columns[table.notna().all()])]
        site = next((name for name in candidates if SITE_NAME.fullmatch(name)), None)
    is_site_tested = any(site in matrix.terms[index] for index in np.flatnonzero(matrix.is_tested))
    site_variable = None if site is None else read_categories(table, site)
    if site_variable and not is_site_tested:
        _check_site_confounding(matrix, site_variable.values, site_variable.name, term)
    _check_rank(matrix)

    subjects = np.arange(len(table)) if groups is None else read_categories(table, groups).values
    transform, clusters, stratum = _select_stratum(matrix, subjects)
    columns = transform @ matrix.values
    columns[:, linalg.norm(columns, axis=0) < TOLERANCE * linalg.norm(matrix.values, axis=0)] = 0  # Rounding errors.
    model = LinearModel(columns[:, matrix.is_tested], columns[:, ~matrix.is_tested], clusters, np.ones(len(columns)))
    if build_solver(model) is None:
        nuisance_terms = _list_terms(matrix, ~matrix.is_tested)
        raise CohortError(
            f"term={term!r} cannot be tested {stratum} the {subjects.max() + 1} subjects, beside {nuisance_terms}. It "
            f"needs at least {MIN_LEVEL_SIZE} subjects at each level beyond those that the other terms use, and must "
            "vary either between subjects or within them. Remove terms, merge rare levels, or add subjects.",
            "untestable_term",
            term=term,
        )

    sites, blocks = None, np.zeros(len(columns), int)
    if site_variable and len(site_variable.levels) > 1:
        # A subject who was scanned at several sites counts towards the first.
        codes = site_variable.values[np.unique(subjects, return_index=True)[1]][clusters]
        sites = np.array(site_variable.levels)[codes]
        if site in matrix.variables and not is_site_tested:
            blocks = codes
    tested = model.tested if stratum == "within" else model.tested - model.tested.mean(axis=0)
    unexplained = project_out(compute_basis(model.nuisance), compute_basis(tested))
    confounded_fraction = float(1 - linalg.svdvals(unexplained).min() ** 2)
    # A contrast of two sessions is their difference over √2, so this gives Cohen's d_z.
    units = _compute_effect_units(matrix) / (np.sqrt(2) if stratum == "within" else 1)
    used = table.rename(columns=str)[list(dict.fromkeys(filter(None, [groups, *list_formula_columns(formula), site])))]
    arguments = {"formula": formula, "term": term, "groups": groups, "site": site}
    return Design(
        model, transform, stratum, blocks, sites, matrix, units, confounded_fraction, used, subjects, arguments
    )


def _select_stratum(
    matrix: ModelMatrix, subjects: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray, Literal["between", "within"]]:
    """Return the transform, the rows' subjects and the name of the stratum with more of the tested variance."""
    sizes = np.bincount(subjects)
    means = sparse.csr_array((1 / sizes[subjects], (subjects, np.arange(len(subjects)))))
    tested = compute_basis(
        project_out(compute_basis(matrix.values[:, ~matrix.is_tested]), matrix.values[:, matrix.is_tested])
    )
    if ((tested - (means @ tested)[subjects]) ** 2).sum() <= tested.shape[1] / 2:
        return means, np.arange(len(sizes)), "between"
    contrasts = sparse.block_diag([sparse.coo_array(-linalg.helmert(size)) for size in sizes], format="csr")
    original_order = np.argsort(np.argsort(subjects, stable=True))
    return contrasts[:, original_order], np.repeat(np.arange(len(sizes)), sizes - 1), "within"


def _compute_effect_units(matrix: ModelMatrix) -> np.ndarray:
    """Return, for each tested column, the product of the standard deviations of its term's continuous variables."""
    deviations = {
        name: variable.values.std(ddof=1) if len(np.unique(variable.values)) > 2 else np.ptp(variable.values)
        for name, variable in matrix.variables.items()
        if not variable.levels and variable.template == "{}"
    }
    return np.array([np.prod([deviations.get(name, 1.0) for name in term]) for term in matrix.terms], dtype=float)[
        matrix.is_tested
    ]


def _list_terms(matrix: ModelMatrix, is_selected: np.ndarray) -> str:
    return format_items(list(dict.fromkeys(format_term(matrix.terms[index]) for index in np.flatnonzero(is_selected))))


def _check_site_confounding(matrix: ModelMatrix, site_codes: np.ndarray, site: str, term: str) -> None:
    tested = matrix.values[:, matrix.is_tested]
    indicators = np.eye(site_codes.max() + 1)[site_codes]
    # A tested column that is constant overall is a rank deficiency, and not a confound.
    expected_rank = indicators.shape[1] + compute_basis(np.column_stack([np.ones(len(tested)), tested])).shape[1] - 1
    if compute_basis(np.hstack([indicators, tested])).shape[1] < expected_rank:
        raise CohortError(
            f"term={term!r} is confounded with column {site!r}: the site determines "
            f"{_list_terms(matrix, matrix.is_tested)}, or one of its contrasts, so their effects cannot be separated. "
            "Add sites at which the term varies, or test the site itself.",
            "site_confounding",
            term=term,
            column=site,
        )


def _check_rank(matrix: ModelMatrix) -> None:
    row_count, column_count = matrix.values.shape
    if column_count >= row_count:
        widest = pd.Series([format_term(term) for term in matrix.terms]).value_counts()
        raise CohortError(
            f"formula has {column_count} columns for {row_count} rows of design; {widest.index[0]!r} takes "
            f"{widest.iloc[0]}. Remove terms. For subject IDs, use groups.",
            "rank_deficient_design",
        )
    norms = linalg.norm(matrix.values, axis=0)
    dependencies = linalg.null_space(matrix.values / np.where(norms > 0, norms, 1), TOLERANCE)
    if dependencies.size:
        is_dependent = linalg.norm(dependencies, axis=1) > LOADING_TOLERANCE
        labels = format_items([matrix.labels[index] for index in np.flatnonzero(is_dependent)])
        raise CohortError(
            f"The design is rank deficient in {_list_terms(matrix, is_dependent)}: the columns {labels} are linearly "
            "dependent. Remove a term that is constant or that the others determine, or merge levels with empty cells.",
            "rank_deficient_design",
        )
