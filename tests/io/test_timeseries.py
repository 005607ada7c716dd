import gzip
import pickle

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import signal
from scipy.io import savemat
from support import raises_code
from table_support import NAMES, TABLE, VALUES, format_rows, read_content

from nilearn_glag import InputError, read_timeseries


def test_read_timeseries_orientation_ignores_shape(tmp_path):
    text = format_rows(",", values=VALUES.T)
    assert read_content(tmp_path, text).shape == (4, 12)
    np.testing.assert_allclose(read_content(tmp_path, text, transpose=True), VALUES)
    np.testing.assert_allclose(read_content(tmp_path, text, n_regions=4), VALUES)
    with raises_code("region_count_mismatch", "5 regions"):
        read_content(tmp_path, text, n_regions=5)


def test_read_timeseries_array_formats(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    np.savez(tmp_path / "a.npz", signals=VALUES, tr=0.72)
    savemat(tmp_path / "a.mat", {"signals": VALUES, "tr": 0.72})
    savemat(tmp_path / "two.mat", {"signals": VALUES, "motion": np.ones((12, 6))})
    for name in ("a.npy", "a.npz", "a.mat"):
        np.testing.assert_array_equal(read_timeseries(tmp_path / name), VALUES)
    np.testing.assert_array_equal(read_timeseries(tmp_path / "two.mat", variable="signals"), VALUES)
    with raises_code("ambiguous_variable", "signals, motion"):
        read_timeseries(tmp_path / "two.mat")


def test_read_timeseries_cifti(tmp_path):
    axes = nibabel.cifti2
    parcels = [(name, axes.BrainModelAxis.from_surface([j], 10, "CortexLeft")) for j, name in enumerate(NAMES)]
    header = axes.SeriesAxis(0, 0.72, 12), axes.ParcelsAxis.from_brain_models(parcels)
    nibabel.Cifti2Image(VALUES, header).to_filename(tmp_path / "a.ptseries.nii")
    pd.testing.assert_frame_equal(read_timeseries(tmp_path / "a.ptseries.nii"), TABLE)


def test_read_timeseries_pickled_oversized_or_corrupt(tmp_path):
    np.save(tmp_path / "object.npy", VALUES.astype(object))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(VALUES))
    with (tmp_path / "huge.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    for name in ("bad.npz", "bad.mat", "bad.ptseries.nii"):
        (tmp_path / name).write_bytes(b"not what it says" * 20)
    codes = {"object.npy": "pickled_data", "huge.npy": "file_too_large"}
    for path in list(tmp_path.glob("*.*")):
        with raises_code(codes.get(path.name, "unreadable_file"), path.name):
            read_timeseries(path)


def test_read_timeseries_real_files(data):
    patterns = {
        "abide_cc200/*.1D": 200,
        "kirby21/*_timeseries.tsv": 283,
        "hcp_dk68/*.npy": 68,
        "hcp_glasser360/*.npy": 360,
        "two_pipelines/*.1D": 200,
    }
    for pattern, regions in patterns.items():
        paths = list(data.glob(pattern))
        assert paths
        for path in paths:
            table, is_kirby = read_timeseries(path), regions == 283
            expected = np.load(path) if path.suffix == ".npy" else np.loadtxt(path, skiprows=int(is_kirby))
            np.testing.assert_array_equal(table, expected)
            assert table.columns.is_unique
            assert list(table.columns[:2]) == (["SFG_L", "SFG_R"] if is_kirby else ["1", "2"])


def test_read_timeseries_unknown_suffix(tmp_path):
    (tmp_path / "a.dat").write_text(format_rows(" "))
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(format_rows("\t").encode()))
    for name in ("a.dat", "a.tsv.gz"):
        np.testing.assert_array_equal(read_timeseries(tmp_path / name), VALUES)
    (tmp_path / "a.xlsx").write_bytes(b"PK\3\4\xff\xfe")
    (tmp_path / "a.json").write_text(TABLE.to_json(indent=1))
    for name in ("a.xlsx", "a.json"):
        with raises_code("unknown_format", ".netts"):
            read_timeseries(tmp_path / name)


def is_rejected_as_transposed(tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    try:
        read_timeseries(tmp_path / "a.npy")
    except InputError as error:
        assert error.code == "ambiguous_orientation"
        assert "--transpose" in str(error)
        return True
    return False


@pytest.mark.parametrize("seed", range(5))
def test_read_timeseries_detects_transposed_simulated_scans(tmp_path, seed):
    noise = np.random.default_rng(seed).standard_normal((120, 31))
    chain = noise[:, 1:] + 0.8 * noise[:, :-1]
    smooth = signal.lfilter([1], [1, -0.6], chain, axis=0)
    assert is_rejected_as_transposed(tmp_path, smooth.T)
    np.testing.assert_array_equal(read_timeseries(tmp_path / "a.npy", transpose=True), smooth)
    np.testing.assert_array_equal(read_timeseries(tmp_path / "a.npy", transpose=False), smooth.T)
    for values in (smooth, smooth[::5], chain, chain[:20], noise, noise.T):
        assert not is_rejected_as_transposed(tmp_path, values)


@pytest.mark.parametrize("pattern", ["abide_cc200/*.1D", "kirby21/*_timeseries.tsv", "hcp_*/*.npy"])
def test_read_timeseries_detects_transposed_real_scans(tmp_path, data, pattern, rng):
    for path in sorted(data.glob(pattern))[::6]:
        values = read_timeseries(path).to_numpy()
        assert is_rejected_as_transposed(tmp_path, values.T)
        for scrubbed in (values[rng.random(len(values)) < 0.3], rng.permutation(values)[:50]):
            assert not is_rejected_as_transposed(tmp_path, scrubbed)
