from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from support import get_codes, raises_code

from nilearn_glag import Settings, fit_scans
from nilearn_glag.core.cohort import Subject, build_cohort
from nilearn_glag.core.denoising_record import DenoisingRecord
from nilearn_glag.core.scan import Scan
from nilearn_glag.qc.cohort import check_cohort, screen_runs
from nilearn_glag.qc.confounding import check_confounding

GROUP = np.arange(16) % 2
NAMES = [f"sub-{index}" for index in range(len(GROUP))]
BASE = DenoisingRecord("XCP-D", regressors=["csf", "white_matter", "cosine00"], is_complete=True)
WITH_GSR = replace(BASE, regressors=[*BASE.regressors, "global_signal"])


def make_record(seed, denoising=BASE, mean_fd_mm=0.1, t_r=2.0, transform=lambda values: values):
    rng = np.random.default_rng(seed)
    values = transform(rng.standard_normal((100, 20)) + 0.7 * rng.standard_normal((100, 1)))
    return replace(screen_runs(Scan(values, t_r=t_r), str(seed))[0], denoising=denoising, mean_fd_mm=mean_fd_mm)


def make_cohort(**columns):
    records = [make_record(index, **{key: each[index] for key, each in columns.items()}) for index in range(len(GROUP))]
    return build_cohort(Subject.from_scans(name, [record]) for name, record in zip(NAMES, records, strict=True))


def check_groups(cohort, tested=GROUP, **nuisance):
    return check_confounding(cohort, pd.DataFrame({"group": tested}, NAMES), pd.DataFrame(nuisance, NAMES))


@pytest.mark.parametrize(
    ("other", "step"),
    [
        (WITH_GSR, "global_signal"),
        (replace(BASE, low_pass=0.08), "0.08"),
        (replace(BASE, software="CONN"), "CONN"),
        (replace(BASE, regressors=["csf", "white_matter"]), "cosine"),
    ],
)
def test_check_confounding_refuses_different_denoising(other, step):
    with raises_code("confounded_denoising", step):
        check_groups(make_cohort(denoising=[other if group else BASE for group in GROUP]))


def test_check_confounding_ignores_run_specific_regressors_and_missing_metadata():
    other = replace(BASE, regressors=[*BASE.regressors, "cosine01", "motion_outlier00", "non_steady_state_outlier00"])
    cohort = make_cohort(denoising=[None, DenoisingRecord("XCP-D"), *(other if each else BASE for each in GROUP[2:])])
    assert check_groups(cohort) == []
    assert not any(finding.check == "denoising" for finding in check_cohort(cohort).findings)


def test_check_confounding_accepts_denoising_that_site_explains():
    site = np.r_[1 - GROUP[:2], GROUP[2:]]
    cohort = make_cohort(denoising=[WITH_GSR if each else BASE for each in site])
    with raises_code("confounded_denoising"):
        check_groups(cohort)
    assert check_groups(cohort, site=site) == []
    (finding,) = [each for each in check_cohort(cohort).findings if each.code == "denoising.mixed"]
    assert finding.needs_look
    assert finding.values["steps"] == ["regressor global_signal"]


def test_check_confounding_motion_equals_t_test():
    motion = 0.1 + 0.05 * GROUP + np.random.default_rng(0).uniform(0, 0.08, len(GROUP))
    cohort = make_cohort(mean_fd_mm=motion)
    (finding,) = check_groups(cohort)
    assert (finding.code, finding.severity) == ("motion.confounded", "warning")
    assert finding.values["p_value"] == pytest.approx(stats.ttest_ind(motion[::2], motion[1::2]).pvalue)
    assert finding.values["difference_mm"] == pytest.approx(motion[1::2].mean() - motion[::2].mean())
    assert check_groups(cohort, fd=motion) == []
    assert [each.code for each in check_groups(cohort, tested=20 + 100 * motion)] == ["motion.confounded"]


def test_check_confounding_within_subjects():
    motion = np.random.default_rng(0).uniform(0, [0.5, 0.05], (8, 2)).cumsum(axis=1) + np.array([0, 0.01])
    index = pd.MultiIndex.from_product([NAMES[:8], ["scan 1", "scan 2"]])
    tested = pd.DataFrame({"session": GROUP}, index)

    def check_sessions(second):
        subjects = [
            Subject.from_scans(name, [make_record(seed, BASE, before), make_record(seed + 8, second, after)])
            for seed, (name, (before, after)) in enumerate(zip(NAMES, motion, strict=False))
        ]
        return check_confounding(build_cohort(subjects), tested, tested[[]])

    assert check_sessions(BASE)[0].values["p_value"] == pytest.approx(stats.ttest_rel(*motion.T).pvalue)
    with raises_code("confounded_denoising"):
        check_sessions(WITH_GSR)


def test_check_confounding_repetition_time_and_unknown_motion():
    findings = check_groups(make_cohort(t_r=2 - GROUP * 1.2, mean_fd_mm=GROUP * np.nan))
    assert [(each.code, each.severity) for each in findings] == [
        ("motion.not_checked", "unchecked"),
        ("acquisition.repetition_times_differ", "warning"),
    ]


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda values: values - 0.9 * values.mean(axis=1, keepdims=True), "global signal"),
        (lambda values: signal.filtfilt(*signal.butter(4, 0.4), values, axis=0), "high-frequency power"),
    ],
)
def test_check_confounding_detects_unrecorded_denoising(transform, expected):
    (finding,) = check_groups(make_cohort(transform=[transform if group else np.asarray for group in GROUP]))
    assert (finding.code, finding.values["property"]) == ("denoising.signals_differ", expected)


@pytest.mark.parametrize(("thresholds", "is_mixed"), [((0.3, 0.3), False), ((0.3, 0.5), True), ((0.3, 9), True)])
def test_fit_scans_reports_mixed_scrubbing(tmp_path, rng, thresholds, is_mixed):
    paths = []
    for session, threshold in enumerate(thresholds):
        stem, displacement = tmp_path / f"sub-1_ses-{session}_task-rest", rng.exponential(0.12, 300)
        tables = {
            "motion": pd.DataFrame({"framewise_displacement": displacement}),
            "outliers": pd.DataFrame({"framewise_displacement": (displacement > threshold).astype(int)}),
            "seg-A_timeseries": pd.DataFrame(rng.standard_normal((300, 6))).add_prefix("r"),
        }
        for suffix, table in tables.items():
            table.to_csv(path := f"{stem}_{suffix}.tsv", sep="\t", index=False)
        paths.append(path)
    results = fit_scans(paths, tmp_path / "out", Settings(alpha=0.1, alignment="identity"))
    assert ("denoising.mixed" in get_codes(results.findings, "warning")) == is_mixed
