"""Graph formats that networkx reads."""

import io
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import networkx
import numpy as np
import pandas as pd

from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.files import get_format_suffix, normalize_text, read_bytes, read_text, translate_decoding_errors
from nilearn_glag.io.stored_graph import IDENTIFIER_ATTRIBUTES, StoredGraph, select_weight_attribute

NETWORKX_ERRORS = (networkx.NetworkXError, KeyError, IndexError, TypeError, AttributeError, StopIteration)


def _read_gml(file: Path) -> networkx.Graph:
    graph = networkx.parse_gml(read_text(file), label="id")
    labels = {node: data.get("label", data.get("name", node)) for node, data in graph.nodes(data=True)}
    return networkx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph


def _read_node_link(file: Path) -> networkx.Graph:
    content = json.loads(read_text(file))
    return networkx.node_link_graph(content, edges="links" if "links" in content else "edges")


def _read_attributed_edge_list(file: Path) -> networkx.Graph:
    """Read lines such as ``a b {'weight': 2.5}``, which is what ``write_edgelist`` writes by default."""
    text = read_text(file)
    separator = text.partition("{")[0][-1]
    return networkx.parse_edgelist(text.splitlines(), delimiter=separator, create_using=networkx.MultiDiGraph)


# These formats say whether their edges are directed.
NETWORKX_READERS: dict[str, Callable[[Path], networkx.Graph]] = {
    ".graphml": lambda file: networkx.read_graphml(io.BytesIO(read_bytes(file))),
    ".gexf": lambda file: networkx.read_gexf(io.BytesIO(read_bytes(file))),
    ".gml": _read_gml,
    ".net": lambda file: networkx.parse_pajek(read_text(file).splitlines()),
    ".json": _read_node_link,
}


def read_networkx_graph(file: Path, variable: str | None) -> StoredGraph:
    """Read one of the formats in `NETWORKX_READERS`."""
    with translate_decoding_errors(file, *NETWORKX_ERRORS):
        graph = NETWORKX_READERS[get_format_suffix(file)](file)
    return replace(_from_networkx(graph, variable, file), form="declared")


def read_networkx_list(file: Path, variable: str | None) -> StoredGraph:
    """Read an adjacency list, or a list of edges with their attributes in braces."""
    with translate_decoding_errors(file, *NETWORKX_ERRORS):
        if get_format_suffix(file) == ".adjlist":
            lines = [line for line in read_text(file).splitlines() if line.strip()]
            graph = networkx.parse_adjlist(lines, create_using=networkx.MultiDiGraph)
        else:
            graph = _read_attributed_edge_list(file)
    return _from_networkx(graph, variable, file)


def _from_networkx(graph: networkx.Graph, variable: str | None, file: Path) -> StoredGraph:
    """List the edges; those of an undirected graph in both directions."""
    edges = list((graph if graph.is_directed() else graph.to_directed(as_view=True)).edges(data=True))
    defaults = graph.graph.get("edge_default", {})
    attributes = pd.DataFrame([defaults | data for _, _, data in edges], range(len(edges))).rename(columns=str)
    numbers = {name: pd.to_numeric(column, errors="coerce") for name, column in attributes.items()}
    has_numbers = {name: column.notna().any() for name, column in numbers.items() if name not in IDENTIFIER_ATTRIBUTES}
    name = select_weight_attribute(has_numbers, variable, file)
    weights = np.ones(len(edges))
    if name is not None:
        weights = np.where(attributes[name].isna(), 1, numbers[name])  # As in networkx, no weight means 1.
    if not np.isfinite(weights).all():
        source, target, data = edges[np.argmin(np.isfinite(weights))]
        raise FileFormatError(
            f"{file}: the edge from {source} to {target} has the {name} {data[name]!r}. Correct it.",
            code="invalid_graph",
        )
    endpoints = np.array([(normalize_text(source), normalize_text(target)) for source, target, _ in edges], object)
    return StoredGraph.from_edges(endpoints, weights, file, [normalize_text(node) for node in graph])
