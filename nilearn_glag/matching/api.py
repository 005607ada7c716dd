"""Matching the nodes of two graphs."""

import unicodedata
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from nilearn_glag._utils.assignment import build_seed_scores
from nilearn_glag.core.parameters import make_generator, validate_node_costs, validate_seeds
from nilearn_glag.core.typing import RandomState
from nilearn_glag.exceptions import InputError, ParameterError
from nilearn_glag.matching.admm import match_by_admm
from nilearn_glag.matching.baselines import match_by_faq, match_by_path, match_by_qcp
from nilearn_glag.matching.edge_list import Layers, stack_layers
from nilearn_glag.matching.glag import match_by_glag
from nilearn_glag.matching.graphs import Graph, GraphLike, validate_graph
from nilearn_glag.matching.objective import MatchSolution

RELAXATIONS: dict[str, Callable[..., MatchSolution]] = {
    "glag-admm": match_by_admm,
    "qcp": match_by_qcp,
    "path": match_by_path,
}
METHODS = ("glag", *RELAXATIONS, "faq")


@dataclass(frozen=True)
class GraphMatch:
    """The result of `match_graphs`.

    Parameters
    ----------
    permutation : ndarray of shape (nodes of a,)
        Node i of a is node ``permutation[i]`` of b; -1 if it is unmatched, because b is smaller.
    pairs : DataFrame
        The matched nodes by name, in columns "a" and "b".
    unmatched_a, unmatched_b : list
        The names of the unmatched nodes.
    soft_assignment : ndarray of shape (nodes of a, nodes of b)
        The solution before rounding.
    objective : float
        The value that the method minimizes, node costs included: the paper's equation 2 for "glag" (on layers scaled
        to unit mean weight) and "glag-admm", and the squared Frobenius distance for the others.
    n_iter : int
        The number of iterations; for "glag", of annealing runs.
    converged : bool
        Whether the method met its stopping rule. No method guarantees the global optimum.

    Examples
    --------
    >>> from nilearn_glag import match_graphs
    >>> match = match_graphs([[0, 1], [0, 0]], [[0, 0, 0], [0, 0, 0], [0, 1, 0]], method="faq")
    >>> match.pairs.to_numpy().tolist(), match.unmatched_b
    ([[0, 2], [1, 1]], [0])
    """

    permutation: np.ndarray
    pairs: pd.DataFrame
    unmatched_a: list[Hashable]
    unmatched_b: list[Hashable]
    soft_assignment: np.ndarray
    objective: float
    n_iter: int
    converged: bool


def match_graphs(
    a: GraphLike,
    b: GraphLike,
    method: str = "glag",
    seeds: ArrayLike | None = None,
    node_cost: ArrayLike | None = None,
    *,
    norm: str = "l2",
    n_init: int = 1,
    n_jobs: int | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    random_state: RandomState = 0,
) -> GraphMatch:
    """Find which node of ``b`` corresponds to each node of ``a``.

    Parameters
    ----------
    a, b : array, sparse matrix, DataFrame or networkx graph, or a list of these as layers
        Entry (i, j) is the weight of the edge from i to j. The graphs may be directed or signed, and may differ in
        size and in the scale of their weights. Node names are reported, and never used to match.
    method : {"glag", "glag-admm", "qcp", "path", "faq"}, default="glag"
        "glag" minimizes equation 2 of Fiori et al. (2013) by annealing, and "glag-admm" is that paper's Algorithm 1.
        The others are its baselines.
    seeds : array of shape (pairs, 2), optional
        Known pairs: integer indices in a and in b, or node names if these are not integers.
    node_cost : array or DataFrame of shape (nodes of a, nodes of b), optional
        The cost of each pair, added to the objective. For "glag", 1 is about the gain from one shared edge.
    norm : {"l2", "linf"}, default="l2"
        The group norm of "glag".
    n_init : int, default=1
        The number of random restarts of "glag" or "faq"; the best is returned.
    n_jobs : int, optional
        The number of threads for the restarts. The result does not depend on it.
    tol : float, optional
        The relative tolerance of "glag-admm", "qcp" and "path".
    max_iter : int, optional
        The iteration limit of "glag-admm", "qcp" and "path".
    random_state : int, RandomState, Generator or None, default=0
        The seed of the annealing and the restarts.

    Returns
    -------
    GraphMatch
        The permutation, the matched pairs by name, and the solver's diagnostics.

    Examples
    --------
    >>> import numpy as np
    >>> from nilearn_glag import match_graphs
    >>> chain = np.diag([1.0, 2.0, 3.0], k=1)
    >>> match_graphs(chain, 10 * chain[::-1, ::-1]).permutation.tolist()
    [3, 2, 1, 0]
    """
    stopping = {name: value for name, value in (("tol", tol), ("max_iter", max_iter)) if value is not None}
    _check_settings(method, norm, n_init, stopping)
    first, second = validate_graph(a, "a"), validate_graph(b, "b")
    if len(first.layers) != len(second.layers):
        raise InputError(
            f"a has {len(first.layers)} layers and b has {len(second.layers)}. Pass the same layers of each.",
            code="layer_count_mismatch",
        )
    if method == "faq" and (len(first.layers) > 1 or node_cost is not None):
        raise ParameterError('scipy\'s FAQ takes one layer and no node_cost. Use method="glag".', parameter="method")
    sizes = len(first.names), len(second.names)
    # The smaller graph gains isolated nodes, whose partners are the unmatched ones.
    x, y = ([replace(layer, size=max(sizes)) for layer in graph.layers] for graph in (first, second))
    seed_pairs = validate_seeds(_resolve_seed_indices(seeds, first, second), sizes)
    node_costs = None if node_cost is None else validate_node_costs(_align_node_costs(node_cost, first, second), sizes)
    costs = _build_pair_costs(node_costs, seed_pairs, x, y, method)

    def run_restart(restart: int, rng: np.random.Generator) -> MatchSolution:
        if method == "glag":
            return match_by_glag(x, y, costs, norm, rng)
        if method == "faq":
            return match_by_faq(stack_layers(x), stack_layers(y), seed_pairs, rng if restart else None)
        dense_costs = np.zeros((max(sizes),) * 2) if costs is None else costs
        return RELAXATIONS[method](stack_layers(x), stack_layers(y), dense_costs, **stopping)

    streams = make_generator(random_state).spawn(n_init)
    matches = Parallel(n_jobs, prefer="threads")(delayed(run_restart)(*restart) for restart in enumerate(streams))
    best = min(matches, key=lambda match: match.objective)
    if method in RELAXATIONS and not best.converged:
        message = f'"{method}" stopped after {best.n_iter} iterations without converging. Raise max_iter or tol.'
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return _build_graph_match(best, first.names, second.names)


def _check_settings(method: str, norm: str, n_init: int, stopping: dict[str, float]) -> None:
    if method not in METHODS:
        raise ParameterError(f"method must be one of {', '.join(METHODS)}; got {method!r}.", parameter="method")
    if norm not in ("l2", "linf") or (norm == "linf" and method != "glag"):
        raise ParameterError(f'norm must be "l2", or "linf" with method="glag"; got {norm!r}.', parameter="norm")
    if not (isinstance(n_init, int | np.integer) and n_init >= 1) or (n_init > 1 and method in RELAXATIONS):
        raise ParameterError(
            f'n_init must be 1, or more with the random methods "glag" and "faq"; got {n_init!r}.', parameter="n_init"
        )
    if stopping and (method not in RELAXATIONS or min(stopping.values()) <= 0):
        raise ParameterError(
            f"tol and max_iter must be positive, and apply only to {', '.join(RELAXATIONS)}; got {stopping}.",
            parameter=min(stopping, key=stopping.__getitem__),
        )


def _build_pair_costs(
    node_cost: np.ndarray | None, seeds: np.ndarray, a: Layers, b: Layers, method: str
) -> np.ndarray | None:
    """Return the cost of each pair, shape (nodes, nodes), or None if all are zero. Violating a seed is prohibitive."""
    if not len(seeds) and (node_cost is None or not node_cost.any()):
        return None
    size = a[0].size
    costs = np.zeros((size, size), np.float32 if method == "glag" else float)
    if node_cost is not None:
        costs[: node_cost.shape[0], : node_cost.shape[1]] = node_cost
    if len(seeds):
        # More than a swap can save: it changes four costs, and the edges of two nodes.
        max_node_gain = size if method == "glag" else max(_compute_max_node_weight(a), _compute_max_node_weight(b))
        costs[build_seed_scores(seeds, size) < 0] = costs.max() + 4 * np.ptp(costs) + 10 * (max_node_gain + 1)
    return costs


def _compute_max_node_weight(graph: Layers) -> float:
    """Return a bound on what one node's edges add to either of the paper's objectives."""
    weights = np.abs(stack_layers(graph))
    return float((weights**2).sum(axis=(0, 2)).max() + weights.sum(axis=(0, 2)).max())


def _resolve_seed_indices(seeds: object, first: Graph, second: Graph) -> np.ndarray | None:
    if seeds is None:
        return None
    rows = seeds.to_numpy(object) if isinstance(seeds, pd.DataFrame) else seeds
    pairs = cast(list[Sequence[Hashable]], list(rows) if isinstance(rows, Iterable) else [rows])
    if not all(isinstance(pair, list | tuple | np.ndarray) and len(pair) == 2 for pair in pairs):
        raise ParameterError(
            "seeds must have shape (pairs, 2): a node of a and a node of b in each row.", parameter="seeds"
        )
    indices = [{_normalize_name(name): i for i, name in enumerate(graph.names)} for graph in (first, second)]

    def get_index(side: int, node: Hashable) -> Hashable:
        if isinstance(node, int | float | np.number):
            return node
        if _normalize_name(node) not in indices[side]:
            raise ParameterError(
                f"The seed {node!r} is not a node of {'ab'[side]}. Check its spelling.",
                code="node_mismatch",
                parameter="seeds",
            )
        return indices[side][_normalize_name(node)]

    for side, nodes in enumerate(zip(*pairs, strict=True)):
        numbers = [node for node in nodes if isinstance(node, int | float | np.number)]
        if any(indices[side].get(number, number) != number for number in numbers):
            warnings.warn(
                f"Numbers in seeds are positions, but the nodes of {'ab'[side]} are named by other numbers than their "
                "positions. If you meant names, make them text first, as networkx.relabel_nodes(graph, str) does.",
                stacklevel=3,
            )
    return np.array([[get_index(side, node) for side, node in enumerate(pair)] for pair in pairs])


def _normalize_name(name: Hashable) -> Hashable:
    return unicodedata.normalize("NFC", name) if isinstance(name, str) else name


def _align_node_costs(costs: ArrayLike, first: Graph, second: Graph) -> ArrayLike:
    """Put a DataFrame's rows and columns in the nodes' order, where both it and the graph have names."""
    if not isinstance(costs, pd.DataFrame):
        return costs
    table: pd.DataFrame = costs
    for axis, graph, graph_name in (("index", first, "a"), ("columns", second, "b")):
        labels = getattr(table, axis)
        if labels.is_unique and set(labels) == set(graph.names):
            table = table.reindex(graph.names, axis=axis)
        elif not (_is_range_index(labels) or _is_range_index(graph.names)):
            raise ParameterError(
                f"The {axis} of node_cost must name each node of {graph_name} once. Correct the names, or pass an "
                "array in the nodes' order.",
                code="node_mismatch",
                parameter="node_cost",
            )
    return table


def _is_range_index(names: Iterable[Hashable]) -> bool:
    return all(name == index for index, name in enumerate(names))


def _build_graph_match(match: MatchSolution, names_a: list[Hashable], names_b: list[Hashable]) -> GraphMatch:
    partners = match.permutation[: len(names_a)]
    permutation = np.where(partners < len(names_b), partners, -1)
    pairs = [(names_a[i], names_b[j]) for i, j in enumerate(permutation) if j >= 0]
    plan = match.plan.astype(np.float32).toarray() if isinstance(match.plan, sparse.coo_array) else match.plan
    return GraphMatch(
        permutation,
        pd.DataFrame(pairs, columns=["a", "b"]),
        [names_a[i] for i in np.flatnonzero(permutation < 0)],
        [names_b[j] for j in np.setdiff1d(np.arange(len(names_b)), permutation)],
        plan[: len(names_a), : len(names_b)],
        match.objective,
        match.n_iter,
        match.converged,
    )
