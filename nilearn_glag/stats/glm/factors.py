"""The variables of a formula, read from a design table without executing the formula's text."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nilearn_glag.core.coded_values import find_missing_value_codes, has_category_codes
from nilearn_glag.core.findings import format_list
from nilearn_glag.exceptions import CohortError, ParameterError

MISSING_STRINGS = ("", "n/a", "na", "nan")
MAX_CODED_LEVELS = 10  # An integer column with no more distinct values may hold category codes.
MAX_BASIS_SIZE = 10  # Columns of a polynomial or a spline.
SITE_NAME = re.compile(r"(\w+_)?(site|scanner)(_?(id|code|name|number))?|cent(er|re)(_?id)?", re.IGNORECASE)
AGE_NAME = re.compile(r"age([\W_].*)?", re.IGNORECASE)
OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "I": np.positive,
    "abs": np.abs,
    "center": lambda values: values - np.mean(values),
    "exp": np.exp,
    "log": np.log,
    "scale": lambda values: (values - np.mean(values)) / np.std(values, ddof=1),
    "sqrt": np.sqrt,
}


@dataclass(frozen=True)
class Variable:
    """One factor of a formula.

    Attributes
    ----------
    name : str
        The column's name, for a column or ``C(column)``; otherwise the expression.
    values : ndarray of shape (observations,)
        Numbers, or indices into ``levels``.
    levels : tuple of str
        The categories, with the reference first; empty for a numeric variable.
    template : str
        The formulaic expression that expands the values, with ``{}`` for their column.
    may_be_coded : bool
        Whether a few distinct integers were read as a slope, without ``I()`` to say so.
    """

    name: str
    values: np.ndarray
    levels: tuple[str, ...] = ()
    template: str = "{}"
    may_be_coded: bool = False


def format_items(items: pd.Index | list[str]) -> str:
    """Return the first few items, quoted, for an error message."""
    return format_list(repr(str(item)) for item in items)


def get_column(table: pd.DataFrame, name: str) -> pd.Series:
    """Return the one column that is called ``name``, which must have a value in every row."""
    indices = np.flatnonzero(table.columns.map(str) == name)
    if len(indices) != 1:
        raise CohortError(
            f"design must have one column named {name!r}; it has {len(indices)}. Its columns are "
            f"{format_items(table.columns)}. In a formula, put backticks around a name with spaces or operators.",
            "unknown_column",
            column=name,
        )
    column = table.iloc[:, indices[0]]
    strings = column.astype(str).str.strip().str.lower()
    is_missing = column.isna() | strings.isin([*MISSING_STRINGS, "inf", "-inf"])
    if is_missing.any():
        raise CohortError(
            f"Column {name!r} has no value in rows {format_items(column.index[is_missing])}. Fill it in, or "
            "remove those subjects or that column.",
            "missing_design_value",
            column=name,
        )
    return column


def read_categories(table: pd.DataFrame, name: str, reference: str | None = None) -> Variable:
    """Read a column as categories: sorted, or in the order of a categorical dtype, after any ``reference``."""
    column = get_column(table, name)
    if not (isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_numeric_dtype(column)):
        column = column.astype(str).str.strip()
    codes, unique_values = pd.factorize(column, sort=True)
    levels = [str(value) for value in unique_values]
    if reference is not None and reference not in levels:
        raise ParameterError(
            f"The reference level of {name!r} must be one of {format_items(levels)}; got {reference!r}.",
            "invalid_formula",
            parameter="formula",
        )
    order = np.argsort([level != reference for level in levels], stable=True)
    return Variable(name, np.argsort(order)[codes], tuple(levels[index] for index in order))


def read_column(table: pd.DataFrame, name: str) -> Variable:
    """Read a column that the formula names without ``C()`` or ``I()``, as numbers or as categories."""
    column = get_column(table, name)
    if isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(column):
        return read_categories(table, name)
    # A typing error or a decimal comma must not turn ages into categories.
    if pd.to_numeric(column.astype(str).str.replace(",", "."), errors="coerce").notna().mean() <= 0.5:
        if pd.api.types.is_datetime64_any_dtype(column):
            raise CohortError(
                f"Column {name!r} holds dates. Convert it to a number of days, or write C({name}).",
                "ambiguous_column",
                column=name,
            )
        return read_categories(table, name)
    values = _read_numbers(table, name)
    level_count = len(np.unique(values))
    is_coded = level_count > 2 and bool((values == values.round()).all())
    if is_coded and has_category_codes(name, values):
        raise CohortError(
            f"Column {name!r} holds {level_count} distinct integers, which look like category codes. Write C({name}) "
            f"for categories, or I({name}) for a slope.",
            "ambiguous_column",
            column=name,
        )
    _check_missing_value_codes(values, name, column.index)
    may_be_coded = is_coded and level_count <= MAX_CODED_LEVELS and not AGE_NAME.fullmatch(name)
    return Variable(name, values, may_be_coded=may_be_coded)


def read_expression(table: pd.DataFrame, expression: str) -> Variable:
    """Read a factor such as ``C(site)`` or ``I(age**2)``. Only the syntax that is matched here has any effect."""
    node, columns = _parse_expression(expression)

    def evaluate_node(node: ast.expr) -> np.ndarray:
        match node:
            case ast.Name(name):
                values = _read_numbers(table, columns.get(name, name))
                _check_missing_value_codes(values, columns.get(name, name), table.index)
                return values
            case ast.Constant(int(number) | float(number)):
                return np.full(len(table), float(number))
            case ast.UnaryOp(ast.USub(), operand):
                return -evaluate_node(operand)
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return OPERATORS[type(operator)](evaluate_node(left), evaluate_node(right))
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [argument], []) if name in FUNCTIONS:
                return FUNCTIONS[name](evaluate_node(argument))
        raise ParameterError(
            f"formula does not support {expression!r}. Use columns, C(column), C(column, Treatment('level')), "
            f"poly(column, degree), bs(column, df=n), arithmetic inside I(), or the functions {', '.join(FUNCTIONS)}.",
            "invalid_formula",
            parameter="formula",
        )

    template = "{}"
    match node:
        case ast.Call(ast.Name("C"), [ast.Name(name)], []):
            return read_categories(table, columns.get(name, name))
        case ast.Call(
            ast.Name("C"),
            [
                ast.Name(name),
                ast.Call(ast.Name("Treatment"), [ast.Constant(reference)], [])
                | ast.Call(ast.Name("Treatment"), [], [ast.keyword("reference", ast.Constant(reference))]),
            ],
            [],
        ):
            return read_categories(table, columns.get(name, name), str(reference))
        case ast.Call(ast.Name("poly"), [argument, ast.Constant(int(size))], []) if 1 <= size <= MAX_BASIS_SIZE:
            node, template = argument, f"poly({{}}, {size})"
        case ast.Call(ast.Name("bs"), [argument], [ast.keyword("df", ast.Constant(int(size)))]) if (
            3 <= size <= MAX_BASIS_SIZE
        ):
            node, template = argument, f"bs({{}}, df={size})"
    with np.errstate(all="ignore"):
        variable = Variable(expression, evaluate_node(node), template=template)
    if (is_undefined := ~np.isfinite(variable.values)).any():
        raise CohortError(
            f"{expression!r} is not finite in rows {format_items(table.index[is_undefined])} of design. Change the "
            "expression, or remove those subjects.",
            "missing_design_value",
            column=expression,
        )
    return variable


def list_expression_columns(expression: str) -> list[str]:
    """Return the names of the columns that a factor uses."""
    tree, quoted = _parse_expression(expression)
    functions = {part for node in ast.walk(tree) if isinstance(node, ast.Call) for part in ast.walk(node.func)}
    names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions]
    return [quoted.get(name, name) for name in names]


def _parse_expression(expression: str) -> tuple[ast.expr, dict[str, str]]:
    """Return the syntax tree, and the column of each placeholder for a name in backticks."""
    columns: dict[str, str] = {}

    def replace_quoted_name(match: re.Match[str]) -> str:
        placeholder = f"_quoted_column_{len(columns)}"
        columns[placeholder] = match[1]
        return placeholder

    return ast.parse(re.sub(r"`([^`]*)`", replace_quoted_name, expression), mode="eval").body, columns


def _read_numbers(table: pd.DataFrame, name: str) -> np.ndarray:
    column = get_column(table, name)
    numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
    if numbers.isna().any():
        raise CohortError(
            f"Column {name!r} is used as a number, but holds {format_items(list(column[numbers.isna()].unique()))}. "
            f"Correct those values, or for categories write C({name}) or make the column categorical.",
            "ambiguous_column",
            column=name,
        )
    return numbers.to_numpy()


def _check_missing_value_codes(values: np.ndarray, name: str, index: pd.Index) -> None:
    if (is_code := find_missing_value_codes(values)).any():
        raise CohortError(
            f"Column {name!r} is {values[is_code][0]:g} in rows {format_items(index[is_code])}, which looks like a "
            "code for a missing value. Fill it in, or remove those subjects. If it is a measurement, rescale the "
            "column.",
            "missing_value_code",
            column=name,
        )
