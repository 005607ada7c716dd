"""match_graphs against its peers: error, real pairs found, and time on one thread.

Usage: python pipelines/benchmark_matching.py [SEEDS]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from graph_problems import load_bilateral_pair, load_celegans_pair, simulate_graph_pair
from joblib import Parallel, delayed
from matchers import compute_matching_error, run_matcher
from real_data import get_data_directory
from threadpoolctl import threadpool_limits
from timing import print_table, time_call

COMPARED_METHODS = ("glag", "GOAT", "faq", "acdc-search", "POT")
FIRST_SEED = 500  # The matcher was tuned on low seeds.

if __name__ == "__main__":
    root, seeds = get_data_directory(), range(FIRST_SEED, FIRST_SEED + (int(sys.argv[1]) if sys.argv[1:] else 10))
    cells = {
        f"{model}, {'two modalities' if second else 'one modality'}, {nodes}, {noise}": partial(
            simulate_graph_pair, model, nodes, noise, second_weights=second
        )
        for model in ("erdos_renyi", "scale_free")
        for second in (None, "large")
        for nodes in (100, 150)
        for noise in (25, 45)
    }
    cells |= {
        f"C. elegans {kind}, 279, 50": partial(load_celegans_pair, root, kind, 50)
        for kind in ("chemical", "electrical")
    }
    errors = {
        cell: {
            name: np.mean(Parallel(-1)(delayed(compute_matching_error)(name, make(seed)) for seed in seeds))
            for name in COMPARED_METHODS
        }
        for cell, make in cells.items()
    }
    print_table("Mean error by graph, nodes and spurious edges", pd.DataFrame(errors).T)
    celegans = [load_bilateral_pair(root, seed) for seed in seeds]
    print_table(
        "Left and right side of C. elegans: share of pairs found",
        [
            {
                name: np.mean([run_matcher(name, pair) == pair.true_permutation for pair in celegans])
                for name in COMPARED_METHODS
            }
        ],
    )

    with threadpool_limits(1):
        times = {
            cell: {
                name: np.mean([time_call(partial(run_matcher, name, make(seed)), 1) for seed in seeds[:count]])
                for name, count in (("glag", 8), ("GOAT", 8), ("glag-admm", 2))
            }
            for cell, make in cells.items()
            if ", 150" not in cell
        }
        table = pd.DataFrame(times).T
        print_table(
            "Seconds, and ratios to the default", table.join(table.iloc[:, 1:].div(table["glag"], axis=0), rsuffix=" /")
        )
        large = simulate_graph_pair("erdos_renyi", 3000, 300, FIRST_SEED)
        found: dict[str, np.ndarray] = {}
        rows = [
            {
                "method": name,
                "seconds": time_call(lambda name=name: found.update({name: run_matcher(name, large)}), 1),
                "error": large.compute_error(found[name]),
            }
            for name in ("glag", "faq")
        ]
        print_table("3,000 nodes, 9,000 edges and 300 spurious ones", rows)
