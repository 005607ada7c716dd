import numpy as np
import pandas as pd
import pytest
from simulation import simulate_scans

from nilearn_glag import Scan


def test_to_frame_preserves_censored_volumes():
    values = simulate_scans(4, (30,))[0]
    scan = Scan(values, tuple("abcd")).censored(np.isin(np.arange(30), [3, 4, 20]))
    assert len(scan.to_frame()) == len(scan.signals) == 27
    assert np.flatnonzero(~scan.on_timeline.any(axis=1)).tolist() == [3, 4, 20]
    restored = Scan.from_frame(scan.to_frame())
    np.testing.assert_array_equal(restored.values, scan.values)
    assert restored.ids == scan.ids


@pytest.mark.parametrize("index", [np.arange(0, 60, 2), np.arange(30) * 720, np.r_[0:15, 0:15], np.arange(30) / 2])
def test_from_frame_ignores_other_indices(index):
    assert Scan.from_frame(pd.DataFrame(simulate_scans(4, (30,))[0], index)).kept.tolist() == [True] * 30
