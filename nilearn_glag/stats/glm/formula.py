"""From a formula and a table to a model matrix.

formulaic parses the formula and codes the terms. It is given generated column names and integer levels only, so that
no text from a formula or a table reaches its ``eval``.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor

from nilearn_glag.exceptions import CohortError, ParameterError
from nilearn_glag.stats.glm.factors import Variable, format_items, list_expression_columns, read_column, read_expression

type Term = tuple[str, ...]  # The names of the variables that are multiplied; empty for the intercept.


@dataclass(frozen=True)
class ModelMatrix:
    """The coded terms of a formula.

    Attributes
    ----------
    values : ndarray of shape (observations, columns)
    labels, terms : list of length columns
        Each column's name, such as ``group[patient - control]``, and its term.
    is_tested : ndarray of shape (columns,)
    variables : dict
        The variables in the matrix, by name.
    omitted_terms : list of str
        The interactions that contain a tested term. A type II test leaves them out, so that it does not depend on the
        reference levels.
    """

    values: np.ndarray
    labels: list[str]
    terms: list[Term]
    is_tested: np.ndarray
    variables: dict[str, Variable]
    omitted_terms: list[str]


def format_term(term: Term) -> str:
    """Return a term as it is written in a formula."""
    return ":".join(term) or "Intercept"


def build_model_matrix(table: pd.DataFrame, formula: str, term: str) -> ModelMatrix:
    """Code ``formula``, and flag the columns of ``term``, which may be a sum of terms for a joint test."""
    variables: dict[str, Variable] = {}
    terms = _read_terms(table, formula, "formula", variables)
    if () not in terms:
        raise ParameterError(
            f"formula must keep its intercept; got {formula!r}. Remove the '0 +' or '- 1'.",
            "invalid_formula",
            parameter="formula",
        )
    if isinstance(term, str) and term in variables:
        tested = [{term}]
    else:
        tested = [set(names) for names in _read_terms(table, term, "term", dict(variables)) if names]
    if not tested or any(names not in map(set, terms) for names in tested):
        choices = format_items([format_term(names) for names in terms if names])
        raise ParameterError(
            f"term must be among the terms of formula ({choices}); got {term!r}.", "invalid_formula", parameter="term"
        )
    omitted = [names for names in terms if set(names) not in tested and any(part < set(names) for part in tested)]
    terms = [names for names in terms if names not in omitted]
    variables = {name: variables[name] for names in terms for name in names}
    for name in set().union(*tested):
        if np.ptp(variables[name].values) == 0:
            raise CohortError(
                f"term={term!r} cannot be tested: {name!r} has the same value in every row of design.",
                "untestable_term",
                term=term,
            )

    values, labels, column_terms = _code_terms(terms, variables)
    is_tested = np.array([set(names) in tested for names in column_terms])
    return ModelMatrix(values, labels, column_terms, is_tested, variables, [format_term(names) for names in omitted])


def list_formula_columns(formula: str) -> list[str]:
    """Return the names of the columns that ``formula`` uses."""
    names = []
    for factor in (factor for term in _parse_terms(formula, "formula") for factor in term.factors):
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            names.append(factor.expr)
        elif factor.eval_method is Factor.EvalMethod.PYTHON:
            names += list_expression_columns(factor.expr)
    return list(dict.fromkeys(names))


def _parse_terms(text: str, parameter: str) -> SimpleFormula:
    if not isinstance(text, str):
        raise ParameterError(
            f"{parameter} must be a string such as 'age'; got {text!r}.", "invalid_formula", parameter=parameter
        )
    try:
        parsed = Formula(text)
    except (FormulaicError, SyntaxError) as error:
        raise ParameterError(
            f"{parameter}={text!r} cannot be parsed: {str(error).splitlines()[0]}",
            "invalid_formula",
            parameter=parameter,
        ) from error
    if not isinstance(parsed, SimpleFormula):
        raise ParameterError(
            f"{parameter} must be a sum of terms, without a response or '|'; got {text!r}. For repeated measures, "
            "use groups.",
            "invalid_formula",
            parameter=parameter,
        )
    return parsed


def _read_terms(table: pd.DataFrame, text: str, parameter: str, variables: dict[str, Variable]) -> list[Term]:
    """Parse ``text`` and add its variables to ``variables``."""
    terms = []
    for parsed_term in _parse_terms(text, parameter):
        names = []
        for factor in parsed_term.factors:
            if factor.eval_method is Factor.EvalMethod.LITERAL:
                if len(parsed_term.factors) > 1:
                    raise ParameterError(
                        f"{parameter} multiplies a term by {factor.expr}. Put arithmetic inside I().",
                        "invalid_formula",
                        parameter=parameter,
                    )
            elif parameter == "term" and factor.expr in variables:  # So that "site" stands for "C(site)".
                names.append(factor.expr)
            else:
                is_column = factor.eval_method is Factor.EvalMethod.LOOKUP
                variable = (read_column if is_column else read_expression)(table, factor.expr)
                if variables.setdefault(variable.name, variable).levels != variable.levels and parameter == "formula":
                    raise ParameterError(
                        f"formula codes {variable.name!r} in two ways. Write it the same in each term.",
                        "invalid_formula",
                        parameter="formula",
                    )
                names.append(variable.name)
        terms.append(tuple(names))
    return terms


def _code_terms(terms: list[Term], variables: dict[str, Variable]) -> tuple[np.ndarray, list[str], list[Term]]:
    """Return the matrix of shape (observations, columns), and each column's label and term."""
    ordered = list(variables.values())
    expressions = {variable.name: variable.template.format(f"v{index}") for index, variable in enumerate(ordered)}
    frame = pd.DataFrame(
        {
            f"v{index}": pd.Categorical(variable.values) if variable.levels else variable.values
            for index, variable in enumerate(ordered)
        }
    )
    safe_formula = Formula(" + ".join(":".join(expressions[name] for name in names) or "1" for names in terms))
    matrix = safe_formula.get_model_matrix(frame, output="numpy", context={})
    names_by_expression = {expression: name for name, expression in expressions.items()}

    def restore_label(match: re.Match[str]) -> str:
        variable, is_contrast, index = ordered[int(match[1])], match[2], match[3]
        if index is None:
            return variable.name
        if not variable.levels:
            return f"{variable.name}[{index}]"
        return f"{variable.name}[{variable.levels[int(index)]}{f' - {variable.levels[0]}' if is_contrast else ''}]"

    pattern = r"(?:\w+\()?v(\d+)(?:,[^)]*\))?(?:\[(T\.)?(\d+)\])?"
    labels = [re.sub(pattern, restore_label, name) for name in matrix.model_spec.column_names]
    column_terms = [
        tuple(names_by_expression[factor.expr] for factor in term.factors if factor.expr != "1")
        for term, indices in matrix.model_spec.term_indices.items()
        for _ in indices
    ]
    return np.asarray(matrix, float), labels, column_terms
