import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat
from support import raises_code
from table_support import VALUES

from nilearn_glag import read_graph, read_timeseries
from nilearn_glag.io.timeseries import read_scan

MATLAB_7_3_HEADER = b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM"


def make_cell_array(items):
    cells = np.empty((1, len(items)), object)
    for position, item in enumerate(items):
        cells[0, position] = item
    return cells


@pytest.fixture
def without_hdf5_libraries(monkeypatch):
    for module_name in ("h5py", "pymatreader"):
        monkeypatch.setitem(sys.modules, module_name, None)


@pytest.mark.usefixtures("without_hdf5_libraries")
def test_read_scan_conn_export(tmp_path, rng):
    regions = ["networks.DefaultMode.MPFC (1,55,-3)", "networks.Visual.Medial (2,-79,12)", "atlas.FP r", "atlas.FP l"]
    tissues = [rng.random((12, size)) for size in (1, 16, 16)]
    covariates = [rng.random((12, 6)), np.zeros((12, 0)), np.ones((12, 1))]
    in_condition = ~np.isin(np.arange(12), [0, 5, 11])
    content = {
        "names": ["Grey Matter", "White Matter", "CSF", *regions, "realignment", "scrubbing", "Effect of rest"],
        "data": [*tissues, np.c_[VALUES[:, 0], rng.random(12)], *VALUES.T[1:, :, None], *covariates],
        "xyz": [np.ones((1, 3))] * 7 + [np.full((1, 3), np.nan)] * 3,
        "conditionweights": [in_condition[:, None] * 0.9, np.ones((12, 1))],
    }
    path = tmp_path / "ROI_Subject001_Condition001.mat"
    savemat(path, {name: make_cell_array(items) for name, items in content.items()})
    scan = read_scan(path)
    assert scan.labels == regions
    np.testing.assert_array_equal(scan.values, np.where(in_condition[:, None], VALUES, np.nan)[1:-1])
    assert read_scan(path, variable="atlas").labels == regions[2:]
    with raises_code("ambiguous_variable", "networks, atlas"):
        read_scan(path, variable="schaefer")

    content["conditionweights"][0] *= 0
    savemat(path, {name: make_cell_array(items) for name, items in content.items()})
    with raises_code("empty_file", path.name):
        read_scan(path)

    raw = {name: make_cell_array(content[name]) for name in ("names", "data", "xyz")} | {
        "sampledata": rng.random((12, 50))
    }
    savemat(tmp_path / "ROI_Subject001_Session001.mat", raw)
    with pytest.warns(UserWarning, match="not denoised"):
        np.testing.assert_array_equal(read_scan(tmp_path / "ROI_Subject001_Session001.mat").values, VALUES)


@pytest.mark.usefixtures("without_hdf5_libraries")
@pytest.mark.parametrize("options", [{"format": "4"}, {"format": "5"}, {"do_compression": True}])
@pytest.mark.parametrize("matrix", [VALUES, sparse.csc_array(VALUES)], ids=["dense", "sparse"])
def test_read_timeseries_matlab_before_7_3_needs_no_hdf5(tmp_path, matrix, options):
    savemat(tmp_path / "a.mat", {"signals": matrix, "tr": 0.72, "task": "rest"}, **options)
    np.testing.assert_array_equal(read_timeseries(tmp_path / "a.mat"), VALUES)


@pytest.mark.usefixtures("without_hdf5_libraries")
@pytest.mark.parametrize("read_file", [read_timeseries, read_graph])
@pytest.mark.parametrize(
    ("name", "header", "expected"),
    [
        (
            "a.mat",
            MATLAB_7_3_HEADER.ljust(512, b"\0"),
            (
                "missing_dependency",
                "7.3",
                "'-v7'",
                "Python 3.14",
            ),
        ),
        (
            "a.mat",
            b"",
            (
                "unknown_format",
                "HDF5",
                "'-v7'",
            ),
        ),
        (
            "a.h5",
            b"",
            (
                "unknown_format",
                ".npy",
            ),
        ),
    ],
    ids=["matlab_7_3", "plain_hdf5_as_mat", "plain_hdf5"],
)
def test_readers_hdf5_error_names_remedy(tmp_path, read_file, name, header, expected):
    (tmp_path / name).write_bytes(header + b"\x89HDF\r\n\x1a\n" + bytes(512))
    with raises_code(*expected):
        read_file(tmp_path / name)


def test_read_timeseries_matlab_7_3(tmp_path):
    h5py = pytest.importorskip("h5py", reason="h5py is not installed on Python 3.15")
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        for name, value in (("signals", VALUES), ("tr", [[2.0]])):
            file.create_dataset(name, data=np.transpose(value)).attrs["MATLAB_class"] = np.bytes_("double")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(MATLAB_7_3_HEADER)
    np.testing.assert_array_equal(read_timeseries(tmp_path / "a.mat"), VALUES)
