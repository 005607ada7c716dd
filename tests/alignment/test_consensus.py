import numpy as np
import pytest
from alignment_support import (
    HEMISPHERE_SWAP,
    IDENTITY,
    TWO_SWAPS,
    get_finding,
    has_no_warning,
    simulate_bilateral_scans,
)
from simulation import simulate_scans, to_labeled_frame
from support import get_codes, raises_code

from nilearn_glag import (
    CohortTemplate,
    PermutedGraphicalLasso,
    RegionAligner,
    UnreliableAlignmentWarning,
)


@pytest.fixture(scope="module")
def template():
    return CohortTemplate().fit([to_labeled_frame(scan) for scan in simulate_bilateral_scans(6, seed=1)])


@pytest.mark.parametrize("mislabeled", range(3))
@pytest.mark.parametrize("fault", [HEMISPHERE_SWAP, TWO_SWAPS])
def test_align_scans_majority(mislabeled, fault):
    signals, expected = simulate_bilateral_scans(3), [IDENTITY] * 3
    signals[mislabeled], expected[mislabeled] = signals[mislabeled][:, fault], fault
    aligner = RegionAligner().fit(signals)
    np.testing.assert_array_equal(aligner.permutations_, expected)
    assert set(aligner.moved_regions_["scan"]) == {mislabeled + 1}
    values = get_finding(aligner, "labels.scan_relabeled").values
    assert (values["scan"], values["evidence"]) == (mislabeled + 1, "majority")


def test_align_scans_majority_per_region():
    faults = np.tile(IDENTITY, (3, 1))
    for fault, pair in zip(faults, ([0, 7], [12, 30], [5, 36]), strict=True):
        fault[pair] = pair[::-1]
    aligner = RegionAligner().fit(
        [scan[:, fault] for scan, fault in zip(simulate_bilateral_scans(3), faults, strict=True)]
    )
    np.testing.assert_array_equal(aligner.permutations_, faults)


def test_align_scans_tie():
    a, b, c, d = simulate_bilateral_scans(4)
    aligner = RegionAligner().fit([a, b[:, HEMISPHERE_SWAP], c[:, HEMISPHERE_SWAP], d])
    assert aligner.mirrored_.tolist() == [False, True, True, False]
    relabeled = [finding for finding in aligner.verdict_ if finding.code == "labels.scan_relabeled"]
    assert [finding.values["evidence"] for finding in relabeled] == ["none", "none"]


@pytest.mark.parametrize("n_good", [1, 2])
def test_align_scans_first_scan_noise(n_good, rng):
    good = simulate_bilateral_scans(n_good, seed=2)
    with pytest.warns(UnreliableAlignmentWarning, match="scan 1"):
        model = PermutedGraphicalLasso(0.1).fit([rng.standard_normal((400, 40)), *good])
    assert model.pooled_.tolist() == [False] + [True] * n_good
    np.testing.assert_array_equal(model.permutations_, [IDENTITY] * (n_good + 1))
    np.testing.assert_allclose(model.shared_precision_, PermutedGraphicalLasso(0.1).fit(good).shared_precision_)


def test_align_scans_first_scan_other_atlas():
    with pytest.warns(UnreliableAlignmentWarning, match="scan 1"):
        aligner = RegionAligner().fit([simulate_scans(40, seed=5)[0], *simulate_bilateral_scans(2)])
    assert aligner.alignment_reliable_.tolist() == [False, True, True]


@pytest.mark.parametrize("fault", [IDENTITY, HEMISPHERE_SWAP, TWO_SWAPS, IDENTITY[::-1]])
def test_align_to_template_one_or_two_scans(template, fault):
    first, second = simulate_bilateral_scans(2)
    np.testing.assert_array_equal(RegionAligner(template=template).fit(first[:, fault]).permutations_, [fault])
    aligner = RegionAligner(template=template).fit([first[:, fault], second])
    np.testing.assert_array_equal(aligner.permutations_, [fault, IDENTITY])
    assert has_no_warning(aligner) == (fault is IDENTITY)


def test_align_to_template_common_error(template):
    assert (
        RegionAligner(template=template)
        .fit([scan[:, HEMISPHERE_SWAP] for scan in simulate_bilateral_scans(3)])
        .mirrored_.all()
    )


def test_align_to_template_joins_on_ids(template, rng):
    scan = (
        to_labeled_frame(simulate_bilateral_scans(1)[0])
        .iloc[:, rng.permutation(40)[:36]]
        .assign(extra=rng.standard_normal(400))
    )
    aligner = RegionAligner(template=template).fit(scan)
    assert aligner.alignment_reliable_.all()
    assert aligner.moved_regions_.empty
    for mismatched in (scan.add_prefix("other "), scan.to_numpy()):
        with raises_code("template_mismatch"):
            RegionAligner(template=template).fit(mismatched)


def test_align_to_template_other_atlas(template):
    with pytest.warns(UnreliableAlignmentWarning):
        aligner = RegionAligner(template=template).fit(simulate_scans(40, seed=5))
    assert not aligner.alignment_reliable_.any()
    assert aligner.pairing_.pooled.all()
    assert "labels.template_unconfirmed" in get_codes(aligner.verdict_, "warning")
    np.testing.assert_array_equal(aligner.permutations_, [IDENTITY] * 2)
