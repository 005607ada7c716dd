import json

import networkx as nx
import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse
from support import raises_code

from nilearn_glag import read_graph
from nilearn_glag.workflows.match import match_files


def read_graph_text(tmp_path, text, name="file.txt", **options):
    (tmp_path / name).write_bytes(text.encode())
    return read_graph(tmp_path / name, **options)


GRAPH = pd.DataFrame([[0, 2.5, 0, 1], [2.5, 0, 3, 0], [0, 3, 0, 4], [1, 0, 4, 0]], list("pqrs"), list("pqrs"))
SIX_NODES = pd.DataFrame(np.random.default_rng(0).random((6, 6)))
EDGE_LIST = "p,q,2.5\nr,q,3\nr,s,4\np,s,1\n"


@pytest.mark.parametrize(
    "text",
    [
        GRAPH.to_csv(),
        GRAPH.to_csv(index=False),
        GRAPH.to_csv(header=False),
        GRAPH.iloc[:, ::-1].to_csv(sep=";", decimal=","),
        GRAPH.to_csv(index_label="node"),
        GRAPH.iloc[:, ::-1].rename(columns=str.upper).to_csv(),
        EDGE_LIST,
        EDGE_LIST.replace(",", " ").replace(".", ",").replace("3", "3,0").replace("4", "4,0"),
        "Source,Target,Weight\n" + EDGE_LIST,
        "weight,node1,node2\n2.5,p,q\n3,r,q\n4,r,s\n1,p,s\n",
        "# weight of edges\n" + EDGE_LIST.replace(",", " "),
        "# my graph\n" + EDGE_LIST.replace(",", " "),
        nx.to_pandas_edgelist(nx.from_pandas_adjacency(GRAPH))[["weight", "target", "source"]].to_csv(),
        nx.to_pandas_edgelist(nx.from_pandas_adjacency(GRAPH, nx.DiGraph)).to_csv(index=False),
    ],
)
def test_read_graph_text_formats(tmp_path, text):
    np.testing.assert_array_equal(read_graph_text(tmp_path, text).loc[list("pqrs"), list("pqrs")], GRAPH)


def test_read_graph_unlabeled_and_directed(tmp_path):
    nx.write_graphml(nx.from_pandas_adjacency(GRAPH), tmp_path / "a.graphml")
    pd.testing.assert_frame_equal(read_graph(tmp_path / "a.graphml"), GRAPH.astype(float))
    np.testing.assert_array_equal(read_graph_text(tmp_path, GRAPH.to_csv(sep=" ", index=False, header=False)), GRAPH)
    np.testing.assert_array_equal(read_graph_text(tmp_path, pd.DataFrame(GRAPH.to_numpy()).to_csv()), GRAPH)
    assert read_graph_text(tmp_path, EDGE_LIST, directed=True).loc["q", "p"] == 0
    assert list(read_graph_text(tmp_path, "source,target\na,b\nb,c\n").index) == list("abc")
    assert list(read_graph_text(tmp_path, "0 1\n1 2\n2 3\n").index) == list("0123")
    with raises_code("invalid_graph", "12 rows"):
        read_graph_text(tmp_path, "1.5,2,3,4\n" * 12)


@pytest.mark.parametrize("header", ["", "from_node,to_node\n", "Gene A,Gene B\n", "u,v\n", "Source ID,Target ID\n"])
@pytest.mark.parametrize("nodes", [list("pqrst"), [f"roi{number}" for number in range(1, 6)]])
def test_read_graph_edge_list_header(tmp_path, header, nodes):
    graph = read_graph_text(tmp_path, header + "\n".join(nx.generate_edgelist(nx.path_graph(nodes), ",", data=False)))
    assert list(graph.index) == nodes
    np.testing.assert_array_equal(graph, nx.to_numpy_array(nx.path_graph(5)))


def test_read_graph_numeric_ids(tmp_path):
    graph = read_graph_text(tmp_path, "source,target,id\n1,2.0,7\n2,3.0,8\n3,4.0,9\n")
    np.testing.assert_array_equal(graph.loc[list("1234"), list("1234")], nx.to_numpy_array(nx.path_graph(4)))


def test_read_graph_title_is_not_header(tmp_path):
    with raises_code("malformed_table", "line 1: 2"):
        read_graph_text(tmp_path, "My graph\n" + EDGE_LIST.replace(",", " "))


def test_read_graph_two_header_rows(tmp_path):
    graph = read_graph_text(tmp_path, "Ends,,Values\nsource,target,weight\n" + EDGE_LIST)
    np.testing.assert_array_equal(graph, GRAPH)


WRITERS = {
    "a.graphml": nx.write_graphml,
    "a.graphml.gz": nx.write_graphml,
    "a.gexf": nx.write_gexf,
    "a.gml": nx.write_gml,
    "a.net": nx.write_pajek,
    "a.edgelist": nx.write_edgelist,
    "a.csv": lambda graph, path: nx.write_edgelist(graph, path, delimiter=","),
    "a.txt": nx.write_weighted_edgelist,
    "a.json": lambda graph, path: path.write_text(json.dumps(nx.node_link_data(graph, edges="links"))),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
def test_read_graph_networkx_formats(tmp_path, name, kind):
    matrix = GRAPH + np.diag([7, 0, 0, 0]) + (np.triu(GRAPH) if kind is nx.DiGraph else 0)
    WRITERS[name](nx.from_pandas_adjacency(matrix, kind), tmp_path / name)
    np.testing.assert_array_equal(read_graph(tmp_path / name).loc[list("pqrs"), list("pqrs")], matrix)


def test_read_graph_adjacency_list(tmp_path):
    nx.write_adjlist(nx.from_pandas_adjacency(GRAPH), tmp_path / "a.adjlist")
    np.testing.assert_array_equal(read_graph(tmp_path / "a.adjlist").loc[list("pqrs"), list("pqrs")], GRAPH > 0)


@pytest.mark.parametrize("name", ["a.graphml", "a.gexf", "a.gml", "a.edgelist", "a.tsv"])
def test_read_graph_weight_attribute(tmp_path, name):
    write = WRITERS.get(name, lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path, sep="\t"))
    graph = nx.from_numpy_array(GRAPH.to_numpy(), edge_attr="fibres")
    nx.set_edge_attributes(graph, "cortical", "kind")
    write(graph, tmp_path / name)
    np.testing.assert_array_equal(read_graph(tmp_path / name).loc[list("0123"), list("0123")], GRAPH)
    nx.set_edge_attributes(graph, 40.5, "length")
    write(graph, tmp_path / name)
    with raises_code("ambiguous_variable", "fibres", "length", "--variable"):
        read_graph(tmp_path / name)
    assert read_graph(tmp_path / name, variable="fibres").loc["0", "1"] == 2.5


def test_read_graph_scipy_formats(tmp_path):
    matrix = sparse.coo_array(GRAPH.to_numpy())
    io.mmwrite(tmp_path / "sparse.mtx", matrix)
    io.mmwrite(tmp_path / "dense.mtx", GRAPH.to_numpy())
    (tmp_path / "market.txt").write_bytes((tmp_path / "sparse.mtx").read_bytes())
    sparse.save_npz(tmp_path / "a.npz", matrix.tocsr())
    io.savemat(tmp_path / "a.mat", {"graph": matrix})
    for path in tmp_path.glob("*.*"):
        np.testing.assert_array_equal(read_graph(path), GRAPH)


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        (
            "%%MatrixMarket matrix coordinate real general\n9000000 9000000 1\n1 2 3\n",
            "a.mtx",
            (
                "too_many_nodes",
                9_000_000,
            ),
        ),
        ("%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 3\n", "a.mtx", ("unreadable_file",)),
        (
            "graph G {\n  a -- b;\n  b -- c [weight=2];\n}\n",
            "a.dot",
            (
                "unknown_format",
                ".graphml",
            ),
        ),
        (
            SIX_NODES[:-1].to_csv(index=False, header=False),
            "a.csv",
            (
                "invalid_graph",
                "5 rows",
            ),
        ),
        (
            SIX_NODES.iloc[:, :-1].round().to_csv(index=False, header=False),
            "a.csv",
            (
                "invalid_graph",
                "5 columns",
            ),
        ),
        (
            SIX_NODES[:-1].to_csv(),
            "a.csv",
            (
                "invalid_graph",
                "7 columns",
            ),
        ),
        (
            GRAPH.iloc[::-1].rename(index={"r": "x"}).to_csv(),
            "a.csv",
            (
                "invalid_graph",
                "'x'",
            ),
        ),
        (
            EDGE_LIST.replace("2.5", "#DIV/0!"),
            "a.csv",
            (
                "invalid_cell",
                "line 1, column 3: '#DIV/0!'",
            ),
        ),
        (
            "source,target,weight,kind\np,q,2 mm,long\n",
            "a.csv",
            (
                "invalid_cell",
                "'2 mm'",
            ),
        ),
        (
            "p q {'weight': '2,5'}\n",
            "a.edgelist",
            (
                "invalid_graph",
                "'2,5'",
            ),
        ),
        ("[1, 2]", "a.json", ("unreadable_file",)),
        (
            GRAPH.replace(2.5, np.nan).to_csv(),
            "a.csv",
            (
                "invalid_cell",
                "line 2, column 3 (q): ''",
            ),
        ),
    ],
)
def test_read_graph_invalid_file(tmp_path, text, name, expected):
    with raises_code(*expected, name):
        read_graph_text(tmp_path, text, name)


def test_read_graph_invalid_sparse_indices(tmp_path):
    np.savez(tmp_path / "a.npz", format="csr", shape=(2, 2), data=[1.0], indices=[7], indptr=[0, 1, 1])
    with raises_code("unreadable_file", "a.npz"):
        read_graph(tmp_path / "a.npz")


@pytest.mark.parametrize("diagonal", [np.nan, np.inf, 0])
def test_read_graph_undefined_entries(tmp_path, diagonal):
    expected = GRAPH.reindex(index=list("pqxrs"), columns=list("pqxrs"))
    matrix = expected.mask(np.eye(5, dtype=bool), diagonal)
    matrix.to_csv(tmp_path / "xcpd_relmat.tsv", sep="\t", index_label="Node", na_rep="n/a")
    matrix.mask(np.tri(5, k=-1, dtype=bool)).to_csv(tmp_path / "half.csv")
    axes = nibabel.cifti2
    parcels = axes.ParcelsAxis.from_brain_models(
        [(name, axes.BrainModelAxis.from_surface([j], 10, "CortexLeft")) for j, name in enumerate(matrix)]
    )
    nibabel.Cifti2Image(matrix.to_numpy(), (parcels, parcels)).to_filename(tmp_path / "a.pconn.nii")
    for path in tmp_path.glob("*.*"):
        pd.testing.assert_frame_equal(read_graph(path), expected.fillna(0))


def test_read_graph_afni_netcc(tmp_path):
    text = (
        "# 2  # Number of network ROIs\n# 2  # Number of netcc matrices\n# WITH_ROI_LABELS\n   V1 \t   M1\n"
        "    3 \t    8\n# CC\n  1.0000\t  0.2500\n  0.2500\t  1.0000\n# FZ\n  4.0000\t  0.2554\n  0.2554\t  4.0000\n"
    )
    assert read_graph_text(tmp_path, text, "a_000.netcc").loc["3", "8"] == 0.25
    assert read_graph_text(tmp_path, text, "a_000.netcc", variable="FZ").loc["3", "8"] == 0.2554


def test_read_graph_unicode_forms(tmp_path):
    assert list(read_graph_text(tmp_path, "é,b\ne\u0301,c\n").index) == ["é", "b", "c"]
    nx.write_graphml(nx.Graph([("é", "b"), ("e\u0301", "c")]), tmp_path / "a.graphml")
    assert read_graph(tmp_path / "a.graphml").sum().to_dict() == {"é": 2, "b": 1, "c": 1}


@pytest.mark.parametrize("flags", [[], ["--undirected"]])
def test_match_triangular_matrices_as_undirected(tmp_path, cli, rng, flags):
    matrix, order = np.triu(rng.uniform(1, 9, (20, 20)), 1), rng.permutation(20)
    np.savetxt(tmp_path / "a.txt", matrix)
    np.save(tmp_path / "b.npy", np.tril((matrix + matrix.T)[np.ix_(order, order)]))
    cli("match", tmp_path / "a.txt", tmp_path / "b.npy", *flags, "-o", tmp_path / "pairs.tsv")
    np.testing.assert_array_equal(order[pd.read_csv(tmp_path / "pairs.tsv", sep="\t")["b"]], np.arange(20))
    np.testing.assert_array_equal(read_graph(tmp_path / "a.txt", directed=False), matrix + matrix.T)
    with pytest.warns(UserWarning, match="directed=False"):
        np.testing.assert_array_equal(read_graph(tmp_path / "a.txt"), matrix)


def test_match_files_rounding_asymmetry(tmp_path, rng):
    matrix, order = np.corrcoef(rng.standard_normal((20, 50))) - np.eye(20), rng.permutation(20)
    matrix[0, 1] *= 1 + 1e-15
    np.save(tmp_path / "a.npy", matrix)
    nx.write_weighted_edgelist(nx.from_numpy_array(matrix[np.ix_(order, order)]), tmp_path / "b.txt")
    pairs, result = match_files(tmp_path / "a.npy", tmp_path / "b.txt", None, None, None, method="qcp")
    np.testing.assert_array_equal(order[pairs["b"].astype(int)], np.arange(20))
    assert result.objective == pytest.approx(0, abs=1e-20)


def test_match_seeds_header_ambiguity(tmp_path, cli):
    graph, seeds = tmp_path / "a.csv", tmp_path / "seeds.tsv"
    graph.write_text("a,b,1\nb,c,2\nc,d,3\nd,e,9\n")
    cli("match", graph, graph, "-o", seeds)
    assert "a\ta" in cli("match", graph, graph, "--seeds", seeds)
    seeds.write_text("a,b\nc,c\n")
    assert "its header or a pair" in cli("match", graph, graph, "--seeds", seeds, code=1)
    seeds.write_text("first,second\na,b\nc,c\n")
    assert match_files(graph, graph, seeds, None, None)[0].iloc[0].tolist() == ["a", "b"]


def test_match_overwrites_only_own_output(tmp_path, cli):
    graph, other, output_path = tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "pairs.tsv"
    graph.write_text(EDGE_LIST)
    other.write_text(EDGE_LIST.upper() + "S,T,9\n")
    cli("match", graph, graph, "-o", output_path)
    cli("match", graph, other, "-o", output_path)
    assert "p\tP" in cli("match", graph, other, "--seeds", output_path)
    for text in (output_path.read_text().replace("P", "T"), "results\n"):
        output_path.write_text(text)
        assert "not an unchanged result" in cli("match", graph, graph, "-o", output_path, code=1)
        assert output_path.read_text() == text
    assert "exists" in cli("match", graph, graph, "-o", tmp_path, code=1)
