"""Graphs in delimited text: a square matrix, or a list of edges."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from nilearn_glag.core.names import deduplicate_names
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.number_parsing import coerce_numbers, is_number
from nilearn_glag.io.stored_graph import IDENTIFIER_ATTRIBUTES, WEIGHT_NAMES, StoredGraph, select_weight_attribute
from nilearn_glag.io.tables import AUTO_GENERATED_HEADING, SAMPLE_ROW_COUNT, HeaderAndCells, Table, normalize_heading

# Headings as `normalize_heading` spells them.
NODE_NOUNS = ("", "id", "node", "nodeid", "neuron", "roi", "region", "gene")
SOURCE_HEADINGS = {word + noun for word in ("source", "from", "src", "pre") for noun in NODE_NOUNS}
TARGET_HEADINGS = {word + noun for word in ("target", "to", "dst", "post") for noun in NODE_NOUNS}
ENDPOINT_HEADING = re.compile(rf"[uv]|({'|'.join(filter(None, NODE_NOUNS))})[12ab]")
EDGE_LIST_COLUMN_COUNT = 3  # Source, target and weight: a table that is no wider is a matrix only if it clearly is one.


def read_graph_table(table: Table, variable: str | None) -> StoredGraph:
    """Read a table as a matrix if it is square apart from its labels, and otherwise as an edge list."""
    header, cells = table.split_known_header(SOURCE_HEADINGS | TARGET_HEADINGS)
    if _find_endpoint_columns(header):
        return _parse_edge_list(table, header, cells, variable)
    layout = _detect_matrix_layout(table)
    if layout is None:
        return _parse_edge_list(table, *_split_edge_list_header(table), variable)
    names, cells = layout
    values = table.to_numeric(cells, names, allow_infinite=True)
    table.reject_invalid_cells(
        fill_undefined_entries(values), cells, names, "is missing or infinite (write 0 where there is no edge)"
    )
    return StoredGraph(sparse.csr_array(values), names and deduplicate_names(names), "matrix")


def fill_undefined_entries(matrix: np.ndarray) -> np.ndarray:
    """Set to 0 the entries that pipelines leave undefined, and return where any others are not finite.

    Those are the diagonal (infinite after Fisher's transform), uncovered regions, and one of the two triangles.
    """
    invalid = ~np.isfinite(matrix)
    if not invalid.any():
        return invalid
    diagonal = np.eye(len(matrix), dtype=bool)
    missing = np.isnan(matrix) | diagonal
    for triangle in (np.triu(~diagonal), np.tril(~diagonal)):
        if missing[triangle].all():
            matrix[triangle] = matrix.T[triangle]
            missing = np.isnan(matrix) | diagonal
    uncovered = missing.all(axis=0) & missing.all(axis=1)
    if not uncovered.all():
        matrix[np.isnan(matrix) & (uncovered | uncovered[:, None])] = 0
    matrix[diagonal & invalid] = 0
    return ~np.isfinite(matrix)


def _detect_matrix_layout(table: Table) -> HeaderAndCells | None:
    """Return the nodes' names, if there are any, and the square block of weights; None if there is no such block."""
    cells = table.cells
    row_count, column_count = cells.shape
    first_row, first_column = list(cells.iloc[0]), list(cells.iloc[:, 0])
    header, below = table.split_header()

    if row_count == column_count > 2 and (header or not first_row[0]):
        for normalize in (str, normalize_heading):  # Programs respell headings: R turns "SFG L" into "SFG.L".
            column_names, row_names = (
                pd.Index(deduplicate_names(list(map(normalize, names[1:])))) for names in (first_row, first_column)
            )
            columns = column_names.get_indexer(row_names)
            if (columns >= 0).all():  # Labels on both.
                return first_column[1:], cells.iloc[1:, 1 + columns]
        is_in_other_order = ((columns >= 0) & (columns != np.arange(len(columns)))).any()
        if is_in_other_order and not first_row[0] and not is_number(np.array(first_column[1:], object)).all():
            raise FileFormatError(
                f"{table.path} has a row {first_column[1 + columns.argmin()]!r}, but no column of that name. "
                "Use the same labels for rows and columns.",
                code="invalid_graph",
            )
    if row_count - 1 == column_count and _is_label_sequence(header or first_row):  # Labels above.
        is_matrix = column_count > EDGE_LIST_COLUMN_COUNT or _is_symmetric(cells.iloc[1:])
        return (header or first_row, cells.iloc[1:]) if is_matrix else None
    if header and len(below) == column_count > EDGE_LIST_COLUMN_COUNT:  # Labels in a comment.
        return header, below
    if (
        header and not header[0] and len(below) == column_count - 1 > EDGE_LIST_COLUMN_COUNT
    ):  # Labels above, row numbers.
        return header[1:], below.iloc[:, 1:]
    if row_count == column_count - 1 > EDGE_LIST_COLUMN_COUNT and _is_label_sequence(
        first_column
    ):  # Labels at the side.
        return first_column, cells.iloc[:, 1:]
    if row_count == column_count and header is None:
        has_zero_diagonal = not coerce_numbers(cells.to_numpy().diagonal()).any()
        return (None, cells) if column_count > EDGE_LIST_COLUMN_COUNT or has_zero_diagonal else None
    return None


def _is_label_sequence(cells: list[str]) -> bool:
    """Distinguish labels from the weights of a matrix that lacks a row or a column."""
    values = coerce_numbers(np.array(cells, object))
    numbers = values[np.isfinite(values)]
    return all(cells) and len(set(numbers)) == len(numbers) and not (numbers % 1).any()


def _is_symmetric(cells: pd.DataFrame) -> bool:
    values = coerce_numbers(cells.to_numpy())
    return len(values) == EDGE_LIST_COLUMN_COUNT and np.array_equal(values, values.T)


def _split_edge_list_header(table: Table) -> HeaderAndCells:
    """Distinguish a header without source and target headings from the first edge."""
    if table.comment_header:  # It may be a sentence whose word count matches by chance.
        return None, table.cells
    header, cells = table.split_header()
    first_row, below = list(table.cells.iloc[0]), table.cells.iloc[1:]
    keys = [normalize_heading(name) for name in first_row]
    nodes = set(below.iloc[:, :2].to_numpy().ravel())
    has_endpoint_headings = all(map(ENDPOINT_HEADING.fullmatch, keys[:2]))
    if header is None:
        # Without weights, "roi1, roi2" is a header unless other nodes have names of that form.
        is_header = (
            has_endpoint_headings
            and len(first_row) == 2
            and nodes
            and _strip_trailing_digits(first_row).isdisjoint(_strip_trailing_digits(nodes))
        )
        return (first_row, below) if is_header else (None, cells)
    if has_endpoint_headings or not set(keys).isdisjoint(WEIGHT_NAMES) or nodes.isdisjoint(first_row[:2]):
        return header, cells
    return None, table.cells  # An edge whose weight is mistyped.


def _strip_trailing_digits(names: Iterable[str]) -> set[str]:
    return {name.rstrip("0123456789") for name in names}


def _find_endpoint_columns(header: list[str] | None) -> list[int]:
    """Return the positions of the columns of sources and of targets, if the header names both."""
    keys = [normalize_heading(name) for name in header or []]
    found = [
        [position for position, key in enumerate(keys) if key in known] for known in (SOURCE_HEADINGS, TARGET_HEADINGS)
    ]
    return [positions[0] for positions in found] if all(found) else []


def _parse_edge_list(table: Table, header: list[str] | None, cells: pd.DataFrame, variable: str | None) -> StoredGraph:
    headings = header or [f"column {number}" for number in cells.columns]
    keys = [normalize_heading(heading) for heading in headings]
    used = [j for j, heading in enumerate(headings) if not AUTO_GENERATED_HEADING.fullmatch(heading)]
    endpoint_columns = _find_endpoint_columns(header) or [j for j in used if keys[j] != "weight"][:2]
    others = [j for j in used if j not in endpoint_columns and keys[j] not in IDENTIFIER_ATTRIBUTES]
    if len(endpoint_columns) < 2 or cells.empty or (len(others) > 1 and not _find_endpoint_columns(header)):
        raise FileFormatError(
            f"{table.path} has {len(cells)} rows of data and {cells.shape[1]} columns, so it is neither a "
            "square matrix nor an edge list. Give an edge list the columns source, target and weight.",
            code="invalid_graph",
        )
    if len(others) > 1:
        sample = is_number(cells.head(SAMPLE_ROW_COUNT).to_numpy())
        name = select_weight_attribute({headings[j]: bool(sample[:, j].any()) for j in others}, variable, table.path)
        others = [] if name is None else [headings.index(name)]

    endpoints = cells.iloc[:, endpoint_columns]
    table.reject_invalid_cells(endpoints.to_numpy() == "", endpoints, None, "is not a node name")
    weights = table.to_numeric(cells.iloc[:, others]) if others else np.ones((len(cells), 1))
    table.reject_invalid_cells(np.isnan(weights), cells.iloc[:, others], None, "is a missing weight")
    return StoredGraph.from_edges(endpoints.to_numpy(), weights[:, 0], table.path)
