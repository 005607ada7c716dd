import shutil
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from simulation import simulate_scans
from support import STORED_DIRECTORY, raises_code

from nilearn_glag import CollaborativeGraphicalLasso, GroupResults, PermutedGraphicalLasso, load_results

STORED_SUBJECTS = {path.parents[2]: path for path in sorted(STORED_DIRECTORY.rglob("sub-*/func/*summary.json"))}


def assert_round_trip(results, directory):
    results.save(directory)
    loaded = load_results(directory)
    for name in ("scans", "separate", "timeseries"):
        for actual, expected in zip(getattr(loaded, name), getattr(results, name), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6)
    pd.testing.assert_frame_equal(loaded.shared, results.shared)
    assert loaded.summary["verdict"] == results.summary["verdict"]
    assert loaded.summary["format_version"] == 3


@pytest.mark.parametrize("estimator", [CollaborativeGraphicalLasso, PermutedGraphicalLasso])
def test_save_round_trip(tmp_path, estimator):
    assert_round_trip(estimator(0.1).fit(simulate_scans(12)).results(), tmp_path / "new")
    with raises_code("invalid_parameter", "timeseries"):
        load_results(tmp_path / "new", timeseries=False).save(tmp_path / "other")


@pytest.mark.parametrize("path", STORED_SUBJECTS.values())
def test_save_earlier_formats(tmp_path, path):
    assert_round_trip(load_results(path), tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_to_networkx_equals_matrix(tmp_path, rng):
    scan = simulate_scans(12)[0]
    scan[:, 3] = 0
    results = PermutedGraphicalLasso(0.1).fit(scan).results(rng.normal(size=(12, 3)))
    results = replace(results, regions=results.regions.assign(name=[None, *"bcdefghijkl"]))
    nx.write_graphml(results.to_networkx(), tmp_path / "graph.graphml")
    graph = nx.read_graphml(tmp_path / "graph.graphml")
    expected = results.shared.drop(index="4", columns="4") * (1 - np.eye(11))
    pd.testing.assert_frame_equal(nx.to_pandas_adjacency(graph), expected)
    assert graph.number_of_edges() == np.count_nonzero(expected) / 2
    assert graph.nodes["2"] == results.regions.loc["2"].to_dict()
    with raises_code("invalid_parameter", "informed"):
        results.to_networkx("informed")


def test_load_results_cohort_directory(tmp_path):
    cohort = shutil.copytree(next(iter(STORED_SUBJECTS)), tmp_path / "cohort")
    assert isinstance(load_results(cohort), GroupResults)
    shutil.rmtree(cohort / "group")
    with pytest.raises(FileNotFoundError) as caught:
        load_results(cohort)
    assert str(min(cohort.glob("sub-*/"))) in str(caught.value)
