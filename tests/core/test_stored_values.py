import numpy as np
import pytest

from nilearn_glag.core.cohort import Stored


@pytest.mark.parametrize("dtype", [np.float32, float])
@pytest.mark.parametrize("shape", [(300, 60), (100, 100), (2, 100, 100)])
def test_stored_write_quantized_error_bound(shape, dtype, rng, tmp_path):
    values = (1e-3 * rng.standard_normal(shape)).astype(dtype)
    values[..., 3] = 0
    values[..., 5, :] = np.nan
    stored = Stored.write({"values": values}, tmp_path, quantize=True)
    loaded = stored.load()["values"]
    np.testing.assert_allclose(loaded, values, rtol=0, atol=2e-5 * np.nanmax(np.abs(values)), strict=True)
    assert not loaded[values == 0].any() and stored.source.stat().st_size < 2.1 * values.size


@pytest.mark.parametrize("shape", [(100, 100), (2, 100, 100)])
def test_stored_write_quantized_symmetric_matrices(shape, rng, tmp_path):
    factors = rng.standard_normal(shape)
    matrices = factors @ factors.mT + 1e-5 * rng.standard_normal(shape)
    stored = Stored.write(matrices, tmp_path, quantize=True)
    np.testing.assert_allclose(stored.load(), matrices, rtol=0, atol=5e-5 * matrices.max(), strict=True)
    assert stored.source.stat().st_size < 1.1 * matrices.size


@pytest.mark.parametrize(
    "values",
    [np.array([np.pi, 1e-9]), np.arange(5000), np.zeros(5000), np.full(5000, np.nan), np.r_[np.inf, np.ones(5000)]],
)
def test_stored_write_quantized_exact_arrays(values, tmp_path):
    np.testing.assert_array_equal(Stored.write(values, tmp_path, quantize=True).load(), values, strict=True)
