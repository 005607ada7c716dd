"""Every graph matcher of the comparisons, as a function from two matrices to a permutation.

The peers come with the extra "peers", except graspologic; docs/contributing.md says how to install it.
"""

import importlib.util
import sys
import warnings
from collections.abc import Callable

import acdc
import numpy as np
import ot
from graph_problems import GraphPair

from nilearn_glag import match_graphs

# graspologic's __init__ imports gensim, which has no build for Python 3.14, so it is registered without being run.
sys.modules["graspologic"] = importlib.util.module_from_spec(importlib.util.find_spec("graspologic"))
graph_match = importlib.import_module("graspologic.match").graph_match

Matcher = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _make_package_matcher(method: str) -> Matcher:
    return lambda a, b: match_graphs(a, b, method).permutation


MATCHERS: dict[str, Matcher] = {
    **{method: _make_package_matcher(method) for method in ("glag", "glag-admm", "path", "qcp", "faq")},
    "GOAT": lambda a, b: graph_match(a, b, transport=True, rng=0).indices_B,
    "acdc-search": lambda a, b: acdc.matrix_to_perm(acdc.acdc_match(a, b, verbose=False)),
    "POT": lambda a, b: ot.gromov.gromov_wasserstein(a, b).argmax(axis=1),
}


def run_matcher(name: str, pair: GraphPair) -> np.ndarray:
    """Return one matcher's permutation."""
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(MATCHERS[name](pair.a, pair.b))


def compute_matching_error(name: str, pair: GraphPair) -> float:
    """Return one matcher's error on the noise-free graphs."""
    return pair.compute_error(run_matcher(name, pair))
