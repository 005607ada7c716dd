import tracemalloc
from itertools import combinations

import cvxpy
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from graph_problems import load_bilateral_pair, load_celegans_pair, simulate_graph_pair
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from support import raises_code

from nilearn_glag import match_graphs
from nilearn_glag.matching.birkhoff import project_doubly_stochastic
from nilearn_glag.matching.edge_list import convert_to_layers
from nilearn_glag.matching.objective import compute_group_cost
from nilearn_glag.matching.swap_search import SwapSearch

METHODS = ["glag", "glag-admm", "qcp", "path", "faq"]


def relabel(graph, order):
    return graph[..., order, :][..., order]


def build_birkhoff_constraints(plan):
    return [plan >= 0, cvxpy.sum(plan, axis=0) == 1, cvxpy.sum(plan, axis=1) == 1]


def compute_relaxed_cost(a, b, plan):
    return np.hypot(a @ plan, plan @ b).sum()


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_project_doubly_stochastic_against_cvxpy(scale, rng):
    matrix, plan = scale * rng.standard_normal((8, 8)), cvxpy.Variable((8, 8))
    cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(plan - matrix)), build_birkhoff_constraints(plan)).solve(
        cvxpy.CLARABEL
    )
    np.testing.assert_allclose(project_doubly_stochastic(matrix, np.zeros((2, 8))), plan.value, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_match_graphs_relaxations_against_cvxpy(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, 7, 7)) * (rng.random((2, 7, 7)) < 0.5)
    plan = cvxpy.Variable((7, 7))
    groups = cvxpy.vstack([cvxpy.vec(a @ plan, order="C"), cvxpy.vec(plan @ b, order="C")])
    minimum = cvxpy.Problem(
        cvxpy.Minimize(cvxpy.sum(cvxpy.norm(groups, axis=0))), build_birkhoff_constraints(plan)
    ).solve()
    actual = match_graphs(a, b, "glag-admm", tol=1e-5, max_iter=100_000).soft_assignment
    assert compute_relaxed_cost(a, b, actual) == pytest.approx(minimum, rel=1e-4)
    minimum = cvxpy.Problem(
        cvxpy.Minimize(cvxpy.sum_squares(a @ plan - plan @ b)), build_birkhoff_constraints(plan)
    ).solve()
    actual = match_graphs(a, b, "qcp", tol=1e-7).soft_assignment
    assert ((a @ actual - actual @ b) ** 2).sum() == pytest.approx(minimum, rel=1e-3)


def test_match_graphs_admm_lemma_1(rng):
    a = nx.to_numpy_array(nx.gnm_random_graph(15, 30, seed=1))
    b = relabel(a, rng.permutation(15))
    result = match_graphs(a, b, "glag-admm", tol=1e-5)
    plan = result.soft_assignment
    assert compute_relaxed_cost(a, b, plan) == pytest.approx(2 * np.sqrt(2) * 30, rel=1e-5)
    np.testing.assert_allclose(a @ plan, plan @ b, atol=0.01)
    assert result.objective == pytest.approx(2 * np.sqrt(2) * 30)


@pytest.mark.parametrize("method", METHODS)
def test_match_graphs_noiseless(method, rng):
    a, order = rng.random((15, 15)) * (rng.random((15, 15)) < 0.4), rng.permutation(15)
    result = match_graphs(a, relabel(a, order), method)
    np.testing.assert_array_equal(result.permutation, np.argsort(order))
    np.testing.assert_allclose(result.soft_assignment.sum(axis=0), 1, atol=1e-5)
    assert result.converged


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("weights", [None, "large"])
@pytest.mark.parametrize("model", ["erdos_renyi", "scale_free"])
def test_match_graphs_noisy_simulated(model, weights, norm):
    problems = [simulate_graph_pair(model, 100, 25, seed, weights) for seed in range(8)]
    assert (
        np.mean([pair.compute_error(match_graphs(pair.a, pair.b, norm=norm).permutation) for pair in problems]) <= 0.5
    )


def test_match_graphs_celegans(data):
    pair = load_celegans_pair(data, "chemical", 50, 0)
    assert pair.compute_error(match_graphs(pair.a, pair.b).permutation) == 0
    sides = [load_bilateral_pair(data, seed) for seed in range(4)]
    assert np.mean([match_graphs(pair.a, pair.b).permutation == pair.true_permutation for pair in sides]) >= 0.78


@pytest.mark.parametrize(
    "graph",
    [
        nx.cycle_graph(30),
        nx.grid_2d_graph(6, 7),
        nx.balanced_tree(2, 5),
        nx.random_regular_graph(3, 50, 0),
        nx.empty_graph(5),
        nx.complete_graph(6),
        nx.empty_graph(1),
    ],
)
def test_match_graphs_symmetric_graphs(graph, rng):
    a = nx.to_numpy_array(graph)
    b = relabel(a, rng.permutation(len(a)))
    np.testing.assert_array_equal(relabel(b, match_graphs(a, b).permutation), a)


@pytest.mark.parametrize("density", [0.1, 1])
@pytest.mark.parametrize("layers", [1, 3])
def test_match_graphs_signed_directed_layers(density, layers, rng):
    a = rng.standard_normal((layers, 40, 40)) * (rng.random((layers, 40, 40)) < density)
    order = rng.permutation(40)
    b = relabel(a + 0.2 * rng.standard_normal(a.shape) * (a != 0), order) * 1e6
    np.testing.assert_array_equal(match_graphs(list(a * 1e-6), b).permutation, np.argsort(order))


def test_match_graphs_signs_and_self_loops():
    a = np.array([[0, 1, -1], [1, 0, 0], [-1, 0, 0.0]])
    assert match_graphs(a, relabel(a, [0, 2, 1])).permutation.tolist() == [0, 2, 1]
    assert match_graphs(np.diag([1, 5, 25]), np.diag([24, 1.1, 5])).permutation.tolist() == [1, 2, 0]


def test_match_graphs_different_sizes():
    pair = simulate_graph_pair("erdos_renyi", 60, 0, 1)
    kept = np.arange(5, 60)
    result = match_graphs(relabel(pair.a, kept), pair.b)
    np.testing.assert_array_equal(result.permutation, pair.true_permutation[kept])
    assert sorted(result.unmatched_b) == sorted(pair.true_permutation[:5])
    reverse = match_graphs(pair.b, relabel(pair.a, kept))
    assert (
        sorted(np.flatnonzero(reverse.permutation == -1))
        == sorted(reverse.unmatched_a)
        == sorted(pair.true_permutation[:5])
    )
    assert reverse.soft_assignment.shape == (60, 55)
    assert len(reverse.pairs) == 55


@pytest.mark.parametrize("method", METHODS)
def test_match_graphs_keeps_wrong_seeds(method):
    pair = simulate_graph_pair("erdos_renyi", 12, 0, 0)
    seeds = [[0, pair.true_permutation[1]], [5, pair.true_permutation[0]]]
    assert match_graphs(pair.a, pair.b, method, seeds=seeds).permutation[[0, 5]].tolist() == [seed[1] for seed in seeds]


@pytest.mark.parametrize("method", METHODS[:-1])
def test_match_graphs_costs_and_seeds(method):
    ring = nx.to_numpy_array(nx.cycle_graph(8))
    costs = np.zeros((8, 8))
    costs[1, 4] = 5
    permutation = match_graphs(ring, ring, method, seeds=[[0, 3]], node_cost=costs).permutation
    assert permutation.tolist() == [3, 2, 1, 0, 7, 6, 5, 4]


def test_match_graphs_input_types_and_names():
    pair = simulate_graph_pair("erdos_renyi", 20, 2, 0)
    left, right = ([f"{side}{i}" for i in range(20)] for side in "LR")
    table = pd.DataFrame(pair.a, left, left).iloc[:, ::-1]
    graph = nx.relabel_nodes(nx.from_numpy_array(pair.b), dict(enumerate(right)))
    result = match_graphs(table, graph, seeds=[("L0", right[pair.true_permutation[0]])])
    assert result.pairs.to_numpy().tolist() == [[left[i], right[j]] for i, j in enumerate(pair.true_permutation)]
    np.testing.assert_array_equal(
        match_graphs(sparse.csr_array(pair.a), sparse.coo_matrix(pair.b)).permutation, pair.true_permutation
    )


def test_match_graphs_node_cost_joined_by_name():
    a, b = nx.empty_graph("pqr"), nx.empty_graph("xyz")
    costs = pd.DataFrame(5 - 5 * np.eye(3), list("qrp"), list("xyz"))
    for node_cost in (costs, costs.iloc[:, ::-1], costs.set_axis(range(3), axis=1)):
        assert match_graphs(a, b, node_cost=node_cost).pairs["b"].tolist() == list("zxy")
    for node_cost in (costs.T, costs.rename(index={"p": "P"})):
        with raises_code("node_mismatch", "index", "node_cost"):
            match_graphs(a, b, node_cost=node_cost)


def test_match_graphs_ambiguous_seeds_warn():
    graph = nx.Graph([(2, 0), (0, 1)])
    with pytest.warns(UserWarning, match="seeds"):
        assert match_graphs(graph, nx.path_graph(3), seeds=[(0, 0)]).permutation[0] == 0


@pytest.mark.parametrize("method", ["glag", "faq"])
def test_match_graphs_restarts_independent_of_n_jobs(method):
    pair = simulate_graph_pair("erdos_renyi", 30, 60, 0)
    once, serial, threaded = (
        match_graphs(pair.a, pair.b, method, n_init=n, n_jobs=j) for n, j in ((1, 1), (4, 1), (4, 2))
    )
    assert serial.objective <= once.objective
    np.testing.assert_array_equal(serial.permutation, threaded.permutation)


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("directed", [True, False])
def test_swap_search_reaches_local_minimum(norm, directed, rng):
    graphs = (rng.random((2, 2, 12, 12)) * (rng.random((2, 2, 12, 12)) < 0.4)).astype(np.float32)
    a, b = graphs if directed else graphs + graphs.swapaxes(2, 3)
    costs = rng.random((12, 12))

    def compute_objective(order):
        norms = np.linalg.norm([a, relabel(b, order)], 2 if norm == "l2" else np.inf, axis=0)
        return norms.sum() + costs[np.arange(12), order].sum()

    search = SwapSearch(convert_to_layers(a), convert_to_layers(b), costs, norm)
    (*_, actual), converged = search.run(np.arange(12), np.ones(3), rng, np.zeros((12, 12), np.float32))
    assert converged
    edges_only = compute_objective(actual) - costs[np.arange(12), actual].sum()
    assert compute_group_cost(convert_to_layers(a), convert_to_layers(b), actual, norm) == pytest.approx(
        edges_only, rel=1e-5
    )
    for i, j in combinations(range(12), 2):
        swapped = actual.copy()
        swapped[[i, j]] = actual[[j, i]]
        assert compute_objective(swapped) > compute_objective(actual) - 1e-3


def test_match_graphs_sparse_peak_memory():
    pair = simulate_graph_pair("erdos_renyi", 640, 60, 0)
    a, b = sparse.csr_array(pair.a), sparse.csr_array(pair.b)
    match_graphs(a[:50, :50], b[:50, :50])  # Compiling takes memory too.
    tracemalloc.start()
    permutation = match_graphs(a, b).permutation
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert pair.compute_error(permutation) == 0
    assert peak / 640**2 < 32  # Bytes for each pair of nodes: 3.2 GB at 10,000.


def test_match_graphs_max_iter_warns():
    pair = simulate_graph_pair("erdos_renyi", 20, 2, 0)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not match_graphs(pair.a, pair.b, "glag-admm", max_iter=3).converged


@pytest.mark.parametrize(
    ("a", "options", "expected"),
    [
        (np.ones((3, 4)), {}, ["not_square_matrix", (3, 4)]),
        (np.full((3, 3), np.nan), {}, ["invalid_weights", "NaN"]),
        (sparse.eye_array(1_000_000), {}, ["too_many_nodes", 10000]),
        (np.ones((2, 3, 3)), {}, ["layer_count_mismatch"]),
        (pd.DataFrame(np.eye(3), list("abc"), list("abd")), {}, ["node_mismatch"]),
        (np.eye(3), {"seeds": [[0, 1], [2, 1]]}, ["invalid_parameter", "seeds"]),
        (np.eye(3), {"seeds": [["x", 1]]}, ["node_mismatch", "'x'"]),
        (np.eye(3), {"seeds": [0, 1]}, ["invalid_parameter", "seeds"]),
        (np.eye(3), {"node_cost": np.full((3, 3), np.inf)}, ["invalid_parameter", "cost"]),
        (np.eye(3), {"method": "best"}, ["invalid_parameter", "best"]),
        (np.eye(3), {"method": "faq", "node_cost": np.eye(3)}, ["invalid_parameter", "node_cost"]),
    ],
)
def test_match_graphs_invalid_input(a, options, expected):
    with raises_code(*expected):
        match_graphs(a, np.eye(3), **options)
