"""Graphs and connectivity matrices, in the formats of pipelines, scipy and networkx."""

import io
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import mminfo, mmread

from nilearn_glag._utils.limits import check_node_count
from nilearn_glag.core.names import deduplicate_names
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.arrays import ARRAY_SUFFIXES, Matrix, read_array, select_matrix_name
from nilearn_glag.io.cifti import read_parcel_matrix
from nilearn_glag.io.files import (
    TEXT_SUFFIXES,
    StrPath,
    check_array_size,
    get_format_suffix,
    read_bytes,
    read_text,
    report_unknown_format,
    require_file,
    translate_decoding_errors,
)
from nilearn_glag.io.graph_tables import fill_undefined_entries, read_graph_table
from nilearn_glag.io.networkx_formats import NETWORKX_READERS, read_networkx_graph, read_networkx_list
from nilearn_glag.io.stored_graph import StoredGraph
from nilearn_glag.io.tables import read_table

GRAPH_FORMATS = (
    "a square matrix or an edge list as text (.tsv, .csv, .txt), .npy, .npz, .mat, Matrix Market .mtx, CIFTI "
    ".pconn.nii, AFNI .netcc or .grid, .graphml, .gexf, .gml, Pajek .net, node-link .json, .adjlist"
)
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".edge", ".edges", ".edgelist")
FORMAT_DETECTION_BYTES = 4096  # Enough to see a banner, or networkx's attributes in braces.


def read_graph(path: StrPath, *, directed: bool | None = None, variable: str | None = None) -> pd.DataFrame:
    """Read a graph as an adjacency matrix whose rows and columns are the nodes' names.

    Parameters
    ----------
    path : str or path-like
        A square matrix as text, ``.npy``, ``.npz``, ``.mat``, ``.mtx``, ``.pconn.nii``, ``.netcc`` or ``.grid``; an
        edge list as text, with source, target and optionally weight in each row; or ``.graphml``, ``.gexf``, ``.gml``,
        ``.net``, ``.json`` or ``.adjlist``. Nodes without names are numbered from 0. A region that is missing
        throughout a matrix has no edges.
    directed : bool, optional
        False gives every edge its reverse, which completes a matrix that is stored as a triangle. By default an edge
        list is directed if some edge is listed in both directions, and any other graph is read as it is.
    variable : str, optional
        The matrix to take from a file that holds several, or the attribute that is the edges' weight.

    Returns
    -------
    DataFrame of shape (nodes, nodes)
        The weight of the edge from each row's node to each column's node, or 0.

    Examples
    --------
    >>> import pandas as pd
    >>> from nilearn_glag import read_graph
    >>> edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "weight": [2.0, 0.5]})
    >>> edges.to_csv("edges.csv", index=False)
    >>> read_graph("edges.csv").loc["b"].to_dict()
    {'a': 2.0, 'b': 0.0, 'c': 0.5}
    """
    graph = read_stored_graph(path, variable)
    if directed is None and graph.has_each_edge_once:
        if graph.form == "edge list":
            directed = False
        else:
            message = f"{path} is one triangle of a matrix. If its graph is undirected, read it with directed=False."
            warnings.warn(message, stacklevel=2)
    if directed is not None and not directed:
        graph = graph.to_undirected()
    return pd.DataFrame(graph.matrix.toarray(), graph.names, graph.names, copy=False)


def read_stored_graph(path: StrPath, variable: str | None) -> StoredGraph:
    """Read a graph as a sparse matrix, without resolving its direction."""
    file = require_file(path)
    suffix = get_format_suffix(file)
    if file.suffix.lower() in ARRAY_SUFFIXES:
        return _build_graph_from_matrix(read_array(file, variable), None, file)
    if suffix == ".nii":
        return _build_graph_from_matrix(*read_parcel_matrix(file), file)
    if suffix in (".netcc", ".grid"):
        return _build_graph_from_matrix(*_read_afni(file, variable), file)
    if suffix in NETWORKX_READERS:
        return read_networkx_graph(file, variable)
    prefix = read_bytes(file)[:FORMAT_DETECTION_BYTES]
    if suffix == ".mtx" or prefix.startswith(b"%%MatrixMarket"):
        return _build_graph_from_matrix(_read_matrix_market(file), None, file)
    has_braces = re.search(rb"(?m)^[^#].*[\s,;]\{.*\}\s*$", prefix)
    with report_unknown_format(file, GRAPH_FORMATS, (*TABLE_SUFFIXES, ".adjlist")):
        if suffix == ".adjlist" or (has_braces and suffix in TABLE_SUFFIXES):
            return read_networkx_list(file, variable)
        return read_graph_table(read_table(file), variable)


def _build_graph_from_matrix(matrix: Matrix, names: list[str] | None, file: Path) -> StoredGraph:
    if matrix.shape[0] != matrix.shape[1]:
        raise FileFormatError(
            f"{file} has shape {matrix.shape}, but an adjacency matrix must be square.",
            code="invalid_graph",
        )
    check_node_count(matrix.shape[0], str(file))
    if not sparse.issparse(matrix) and (invalid := fill_undefined_entries(matrix)).any():
        row, column = np.argwhere(invalid)[0]
        raise FileFormatError(
            f"{file} has {matrix[row, column]} at row {row + 1}, column {column + 1}. Write 0 where there is no edge.",
            code="invalid_graph",
        )
    return StoredGraph(sparse.csr_array(matrix), names and deduplicate_names(names), "matrix")


def _read_matrix_market(file: Path) -> Matrix:
    content = read_bytes(file)
    with translate_decoding_errors(file, OverflowError):
        row_count, column_count, entry_count, _, field, _ = mminfo(io.BytesIO(content))
    check_node_count(max(row_count, column_count), str(file))
    check_array_size((entry_count,), file)
    if field == "complex":
        raise FileFormatError(f"{file} has complex weights. Save their magnitudes.", code="invalid_graph")
    with translate_decoding_errors(file, OverflowError):
        return mmread(io.BytesIO(content), spmatrix=False).astype(float, copy=False)


def _read_afni(file: Path, variable: str | None) -> tuple[np.ndarray, list[str]]:
    """Read 3dNetCorr's and 3dTrackID's matrices: the regions' numbers, and then each matrix under "# NAME"."""
    head, *sections = re.split(r"(?m)^# *(?!WITH_ROI_LABELS)([A-Za-z]\w*)\s*$", read_text(file))
    matrices = dict(zip(sections[0::2], sections[1::2], strict=True))
    default = "CC" if "CC" in matrices else None  # The correlations.
    name = select_matrix_name(list(matrices), variable or default, file)
    with translate_decoding_errors(file, IndexError):
        ids = head.strip().splitlines()[-1].split()
        return np.array(matrices[name].split(), float).reshape(len(ids), len(ids)), ids
