import numpy as np
import pytest
from alignment_support import (
    IDENTITY,
    get_finding,
    has_no_warning,
    simulate_bilateral_scans,
)
from retests import load_retest_scans
from support import get_codes

from nilearn_glag import RegionAligner, Scan, UnreliableAlignmentWarning


def test_align_pair_intact():
    aligner = RegionAligner().fit(simulate_bilateral_scans(2))
    np.testing.assert_array_equal(aligner.permutations_, [IDENTITY] * 2)
    assert has_no_warning(aligner)
    assert get_codes(aligner.verdict_) == ["labels.consistent", "labels.no_template", "identity.unchecked"]


@pytest.mark.parametrize("regions", [12, 40])
@pytest.mark.parametrize("shape", ["chain", "ring", "modules"])
def test_align_pair_symmetric_connectomes(shape, regions, rng):
    indices = np.arange(regions)
    steps, modules = np.abs(indices[:, None] - indices), indices // (regions // 4)
    covariance = {
        "chain": 0.6**steps,
        "ring": 0.6 ** np.minimum(steps, regions - steps),
        "modules": np.eye(regions) + (modules[:, None] == modules),
    }[shape]
    for _ in range(4):
        assert has_no_warning(
            RegionAligner().fit(list(rng.multivariate_normal(np.zeros(regions), covariance, (2, 200))))
        )


@pytest.mark.parametrize("shift", [-1, 1])
def test_align_pair_index_shift(shift):
    first, second = simulate_bilateral_scans(2)
    aligner = RegionAligner().fit([first, np.roll(second, shift, axis=1)])
    np.testing.assert_array_equal(aligner.permutations_[1], np.roll(IDENTITY, -shift))
    assert not aligner.mirrored_.any()


def test_align_pair_low_dof():
    first, second = simulate_bilateral_scans(2)
    for short in (second[:40], Scan(second[:70], n_confounds=36)):
        aligner = RegionAligner().fit([first, short])
        assert aligner.alignment_reliable_.all()
        assert aligner.moved_regions_.empty
        assert aligner.confidence_[1].max() < 0.9
        assert get_finding(aligner, "labels.low_dof").values["scan"] == 2
        assert not has_no_warning(aligner)
    with pytest.warns(UnreliableAlignmentWarning):
        assert RegionAligner().fit([first, second[:40, ::-1]]).moved_regions_.empty


def test_align_pair_real_different_atlases(data):
    # Both halves of this atlas list their networks in one order, so their edges correlate as given.
    first, second, *_ = load_retest_scans("stages332")[0]
    with pytest.warns(UnreliableAlignmentWarning):
        assert not RegionAligner().fit([first[:, :150:2], second[:, 1:150:2]]).alignment_reliable_.all()
