"""compare_scans and compare_groups, on planted results and on the ways in which real data go wrong."""

import weakref
from collections.abc import Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from cohort_support import REGIONS, coupled
from real_data import load_cohort
from scipy.stats import zscore
from simulation import simulate_scans, to_labeled_frame
from support import get_codes, raises_code

from nilearn_glag import ComparisonWarning, Scan, compare_groups, compare_scans
from nilearn_glag.datasets.simulation import simulate_sparse_precision

pytestmark = pytest.mark.filterwarnings("error::nilearn_glag.core.differences.ComparisonWarning")
UNCHECKED = {"alignment": "identity"}


@contextmanager
def assert_warning_code(code):
    """Expect a ComparisonWarning for the finding with this code, in the result that is appended to the yielded list."""
    results = []
    with pytest.warns(ComparisonWarning) as emitted:
        yield results
    texts = [finding.text for finding in results[0].findings if finding.code == code]
    assert texts and set(texts) <= {str(warning.message) for warning in emitted}


def simulate_subjects(count, volumes=200, runs=1, seed=0):
    """Each subject has a connectome near the common one."""
    rng = np.random.default_rng(seed)
    root = np.linalg.cholesky(np.linalg.inv(simulate_sparse_precision(24)))
    mixings = [root.T @ (np.eye(24) + 0.06 * rng.standard_normal((24, 24))) for _ in range(count)]
    subjects = [[rng.standard_normal((volumes, 24)) @ mixing for _ in range(runs)] for mixing in mixings]
    return subjects if runs > 1 else [subject[0] for subject in subjects]


def get_significant_edges(result):
    return set(zip(result.significant["region_1"], result.significant["region_2"], strict=True))


def compute_false_positive_rate(result):
    return (result.edges["p_value"] < 0.05).mean()


@pytest.fixture(scope="module")
def hcp(data):
    return [[zscore(run) for run in subject.runs] for subject in load_cohort(data, "hcp_dk68")[:20]]


def test_compare_scans_planted_edge():
    before, after = simulate_scans(volumes=(600, 400))
    result = compare_scans(
        to_labeled_frame(before), to_labeled_frame(coupled(after)).iloc[:, ::-1], regions=REGIONS[::-1]
    )
    top = result.edges.iloc[0]
    assert (top["name_1"], top["name_2"], top["network_2"], top["significant"]) == (
        "Area 2",
        "Area 17",
        "Default",
        True,
    )
    assert 0 < top["ci_low"] < top["difference"] == result.difference.loc["r17", "r2"] < top["ci_high"]
    assert top["pearson_second"] == pytest.approx(np.corrcoef(coupled(after).T)[2, 17])
    assert top["pearson_significant"] and top["pearson_difference"] == pytest.approx(
        np.arctanh(top["pearson_second"]) - np.arctanh(top["pearson_first"])
    )
    networks = result.networks.set_index(["network_1", "network_2"])
    assert networks.loc[("Visual", "Default"), ["edges", "higher"]].tolist() == [64, 1]
    assert len(result.edges) == networks["edges"].sum() == 276


def test_compare_scans_positional_region_names():
    before, after = simulate_scans(volumes=(600, 400))
    result = compare_scans(before, coupled(after), regions=REGIONS.set_axis(range(1, 49, 2)), **UNCHECKED)
    assert result.edges.loc[0, ["name_1", "name_2"]].tolist() == ["Area 2", "Area 17"]


def test_compare_scans_antisymmetric():
    before, after = simulate_scans(volumes=(300, 150))
    forward, backward = (
        compare_scans(*pair, correction="fwe", **UNCHECKED) for pair in [(before, after), (after, before)]
    )
    pd.testing.assert_frame_equal(forward.difference, -backward.difference)
    pd.testing.assert_frame_equal(forward.family_wise_p_values, backward.family_wise_p_values)
    assert forward.findings[0].code == "comparison.no_significant_edges"


def test_compare_scans_null_autocorrelated_and_censored(rng):
    rates = []
    for seed in range(8):
        first, second, third = simulate_scans(volumes=(500, 300, 150), seed=seed, memory=0.8)
        first[rng.random(500) < 0.3] = np.nan
        rates.append(compute_false_positive_rate(compare_scans(first, [second * 1e150, third + 50], **UNCHECKED)))
    assert 0.025 < np.mean(rates) < 0.06


def test_compare_scans_null_undeclared_confounds(rng):
    cleaned = []
    for scan in simulate_scans(60, (150, 150)):
        confounds = rng.standard_normal((150, 60))
        cleaned.append(scan - confounds @ np.linalg.lstsq(confounds, scan, rcond=None)[0])
    result = compare_scans(*cleaned, **UNCHECKED)
    assert result.settings["widening"] > 1.1
    assert compute_false_positive_rate(result) < 0.065


def test_compare_scans_artifacts_and_missing_region():
    before, after = simulate_scans()
    after += 1000
    after[[50, 51, 200]], after[:, 5] = 0, 0
    result = compare_scans(before, after)
    assert not get_significant_edges(result)
    assert result.p_values["6"].isna().all() and result.edges["p_value"].count() == 253
    assert result.settings["volumes_second"] == 297


def test_compare_scans_relabels_regions():
    before, after = simulate_scans(volumes=(600, 600))
    order = np.r_[12, 1:12, 0, 13:24]
    with assert_warning_code("labels.relabeled") as results:
        results.append(result := compare_scans(before, after[:, order]))
    pd.testing.assert_frame_equal(result.p_values, compare_scans(before, after).p_values)


def test_compare_scans_unrelated_connectomes(rng):
    (before,), (other,) = simulate_scans(volumes=(600,)), simulate_scans(volumes=(600,), seed=1)
    with raises_code("label_mismatch"):
        compare_scans(before, other)
    assert len(get_significant_edges(compare_scans(before, other, **UNCHECKED))) > 20
    with assert_warning_code("labels.unreliable") as results:
        results.append(compare_scans(*rng.standard_normal((2, 200, 24))))


def test_compare_scans_duplicate_data(rng):
    (scan,) = simulate_scans(volumes=(300,))
    with raises_code("duplicate_scans"):
        compare_scans(scan, scan[5:] + 0.01 * rng.standard_normal((295, 24)))


def test_compare_scans_too_short():
    with assert_warning_code("comparison.low_power") as results:
        results.append(compare_scans(*simulate_scans(volumes=(300, 15)), **UNCHECKED))


def test_compare_scans_different_repetition_times():
    before, after = simulate_scans()
    with assert_warning_code("acquisition.repetition_times_differ") as results:
        results.append(compare_scans(Scan(before, t_r=2), Scan(after, t_r=0.8), **UNCHECKED))


@pytest.mark.parametrize("correction", ["fdr", "fwe"])
def test_compare_groups_planted_edge(correction):
    subjects = simulate_subjects(24)
    first, second = map(to_labeled_frame, subjects[:12]), [to_labeled_frame(coupled(scan)) for scan in subjects[12:]]
    result = compare_groups(first, second, regions=REGIONS, correction=correction, n_permutations=200)
    assert ("r2", "r17") in get_significant_edges(result) and len(get_significant_edges(result)) <= 3
    assert result.edges["cohens_d"][0] > 2
    assert result.networks["q_value"].notna().all()


def test_compare_groups_null_unequal_lengths():
    results = [
        compare_groups(simulate_subjects(60, 600, seed=k), simulate_subjects(40, 40, seed=k + 9), **UNCHECKED)
        for k in range(4)
    ]
    assert np.mean([compute_false_positive_rate(result) for result in results]) < 0.06
    assert np.abs(np.mean([result.difference.fillna(0) for result in results], axis=0)).max() < 0.06


def test_compare_groups_missing_regions():
    first, second = simulate_subjects(60, 400), simulate_subjects(60, 400, seed=1)
    missing = [3, 9, 15, 20]
    without = compare_groups(
        *([np.delete(scan, missing, axis=1) for scan in own] for own in (first, second)), **UNCHECKED
    )
    second[2:] = [np.delete(scan, missing, axis=1) for scan in second[2:]]
    kept = [name for j, name in enumerate(REGIONS.index) if j not in missing]
    second = [to_labeled_frame(scan, None if k < 2 else kept) for k, scan in enumerate(second)]
    result = compare_groups(second[::-1], list(map(to_labeled_frame, first)), **UNCHECKED)
    assert result.p_values["r3"].isna().all() and result.edges["p_value"].count() == 190
    shift = result.difference.loc[kept, kept] + without.difference.to_numpy()
    assert shift.abs().max(axis=None) < 0.003  # Only the subjects' weights differ.


@pytest.mark.parametrize("kind", ["age", "site"])
def test_compare_groups_adjusts_for_covariate(kind):
    cause = np.repeat([0, 1, 0, 1], [17, 3, 3, 17])
    subjects = [coupled(scan, 1.0 * level) for scan, level in zip(simulate_subjects(40), cause, strict=True)]
    covariates = pd.DataFrame({kind: 20 + 30 * cause if kind == "age" else np.where(cause, "Leeds", "York")})
    assert compare_groups(subjects[:20], subjects[20:], **UNCHECKED).p_values.iloc[2, 17] < 0.001
    adjusted, uncaused = (
        compare_groups(group[:20], group[20:], covariates=covariates, **UNCHECKED)
        for group in (subjects, simulate_subjects(40))
    )
    assert ("3", "18") not in get_significant_edges(adjusted)
    assert adjusted.difference.iloc[2, 17] == pytest.approx(uncaused.difference.iloc[2, 17], abs=0.05)


def test_compare_groups_joins_on_ids(rng):
    subjects = simulate_subjects(10, runs=2)
    ids = [f"sub-{k}" for k in range(10)]
    first, second = ({name: runs[k] for name, runs in zip(ids, subjects, strict=True)} for k in range(2))
    motion = tuple(pd.DataFrame({"fd": rng.random(10), "age": np.arange(10)}, ids) for _ in range(2))
    by_order = compare_groups([*first.values()], [*second.values()], True, pd.concat(motion)[["fd"]], **UNCHECKED)
    by_id = compare_groups(first, dict(reversed(second.items())), True, (motion[0][::-1], motion[1]), **UNCHECKED)
    pd.testing.assert_frame_equal(by_id.p_values, by_order.p_values)
    by_index = compare_groups(pd.Series(first), pd.Series(second)[::-1], True, motion, **UNCHECKED)
    pd.testing.assert_frame_equal(by_index.p_values, by_order.p_values)
    assert "fd (numeric, as its change" in by_id.settings["covariates"] and "design.constant_covariate" in get_codes(
        by_id.findings
    )


def test_compare_groups_paired():
    subjects = simulate_subjects(10, 3000, runs=2)
    before, after = [runs[0] for runs in subjects], [coupled(runs[1], 0.08) for runs in subjects]
    assert ("3", "18") in get_significant_edges(compare_groups(before, after, paired=True, **UNCHECKED))
    with assert_warning_code("design.overlapping_groups") as results:
        results.append(compare_groups(before, after, **UNCHECKED))
    assert not get_significant_edges(results[0])
    with assert_warning_code("design.wrong_pairs") as results:
        results.append(compare_groups(before, after[::-1], paired=True, **UNCHECKED))


@pytest.mark.parametrize(
    ("covariates", "code", "value"),
    [
        (np.arange(5), "invalid_parameter", 16),
        ({"site": ["a"] * 8 + ["b"] * 8}, "collinear_design", ""),
        ({"id": list("abcdefghijklmnop")}, "collinear_design", ""),
        ({"age": [*range(15), "n/a"]}, "missing_design_value", "subject 8 of group 2"),
        ({"age": [*range(15), "89+"]}, "ambiguous_column", "89+"),
        ({"age": [*[20, 21, 22] * 5, "2O"]}, "ambiguous_column", "2O"),
        ({"dose": ["0,5", "1", "1,5", "2"] * 4}, "ambiguous_column", "0,5"),
        (pd.DataFrame({"age": np.arange(16) % 5}).sort_values("age"), "invalid_parameter", "sort_index"),
    ],
)
def test_compare_groups_invalid_covariates(covariates, code, value):
    with raises_code(code, value):
        compare_groups([None] * 8, [None] * 8, covariates=covariates)


def test_compare_groups_confounded_or_small(rng):
    subjects = simulate_subjects(16)
    with assert_warning_code("design.confounded") as results:
        results.append(
            compare_groups(subjects[:8], subjects[8:], covariates=np.repeat([20, 70], 8) + rng.random(16), **UNCHECKED)
        )
    with assert_warning_code("design.small_group") as results:
        results.append(compare_groups(subjects[:3], subjects[3:], **UNCHECKED))


def test_compare_groups_invalid_groups():
    subjects = simulate_subjects(12)
    for first, second, options, code, value in [
        (subjects[:2], subjects[2:], {}, "too_few_subjects", 3),
        (subjects[0], subjects[1], {}, "invalid_parameter", "compare_scans"),
        (subjects[:6], subjects[5:], {}, "duplicate_scans", ""),
        (subjects, subjects, {"paired": True}, "duplicate_scans", ""),
        (subjects[:5], subjects[5:], {"paired": True}, "unpaired_subjects", "5 and 7"),
        (subjects[:6], [scan[:, :20] for scan in subjects[6:]], {}, "no_common_regions", "Subject 1 of group 2"),
        (subjects[:6], [np.roll(scan, 1, axis=1) for scan in subjects[6:]], {}, "label_mismatch", ""),
        (subjects[:6], subjects[6:], {"correction": "fwe", "n_permutations": 5}, "invalid_parameter", "n_permutations"),
        (subjects[:6], subjects[6:], {"regions": REGIONS[1:]}, "region_count_mismatch", 23),
    ]:
        with raises_code(code, value):
            compare_groups(first, second, **options)


def test_compare_groups_loads_subjects_once():
    loaded = []

    class OnDemand(Sequence):
        def __init__(self, first_seed):
            self.seeds = range(first_seed, first_seed + 8)

        def __len__(self):
            return 8

        def __getitem__(self, index):
            assert all(scan() is None for scan in loaded)
            (scan,) = simulate_subjects(1, seed=self.seeds[index])
            loaded.append(weakref.ref(scan))
            return scan

    compare_groups(OnDemand(0), OnDemand(8), **UNCHECKED)
    assert len(loaded) == 16


def test_compare_groups_repeated_real_subjects(hcp):
    first, second = ([run for runs in group for run in runs[:2]] for group in (hcp[:10], hcp[10:]))
    with assert_warning_code("duplicates.repeated_subjects") as results:
        results.append(result := compare_groups(first, second, **UNCHECKED))
    assert not get_significant_edges(result) and compute_false_positive_rate(result) < 0.07


def test_compare_groups_excludes_permuted_subject(hcp, rng):
    subjects = [runs[0][:400] for runs in hcp]
    subjects[3] = subjects[3][:, rng.permutation(68)]
    with assert_warning_code("cohort.outliers_excluded") as results:
        results.append(compare_groups(subjects[:10], subjects[10:]))
    assert results[0].settings["subjects_first"] == 9
    assert {"subjects": ["subject 4 of group 1"]} in [finding.values for finding in results[0].findings]


def test_compare_groups_networks_null_unequal_lengths(rng):
    members = np.kron(np.eye(3), np.ones(20))
    long, short = (
        [rng.standard_normal((n, 3)) @ members + rng.standard_normal((n, 60)) for _ in range(150)] for n in (200, 24)
    )
    result = compare_groups(long, short, regions=pd.DataFrame({"network": members.argmax(axis=0)}), **UNCHECKED)
    assert result.networks["t"].abs().max() < 3
