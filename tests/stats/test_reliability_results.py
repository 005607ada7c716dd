from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import raises_code

from nilearn_glag import Reliability, Scan, compare_reliability, measure_reliability, plotting
from nilearn_glag.core.cohort import open_scan_store
from nilearn_glag.qc.cohort import screen_runs
from nilearn_glag.reporting.group import _build_detail_tables, _build_forecast_parts
from nilearn_glag.stats.reliability.sessions import Session

pytestmark = pytest.mark.filterwarnings("ignore:Scans that are more similar", "ignore:Outlier scans")
I2C2 = "measure == 'pearson' and statistic == 'i2c2'"


def simulate_subjects(volume_count, subject_count=16, session_count=2):
    """Return chains of regions whose couplings vary by subject and by session. The last three are the same in all."""
    rng = np.random.default_rng(0)
    shape = subject_count, session_count, 1, 12
    deviations = rng.normal(0, 0.2, (subject_count, 1, 1, 12)) + rng.normal(0, 0.1, shape)
    deviations[..., -3:] = 0
    noise = rng.standard_normal((subject_count, session_count, volume_count, 13))
    return noise[..., 1:] + (0.4 + deviations) * noise[..., :-1]


def measure_scans(scans, **options):
    return measure_reliability([list(sessions) for sessions in scans], alpha=0.05, **options)


@pytest.fixture(scope="module")
def scans():
    return simulate_subjects(600)


@pytest.fixture(scope="module")
def pilot(scans):
    return measure_scans(scans[:, :, :200], t_r=1.5)


@pytest.fixture(scope="module")
def whole(scans):
    return measure_scans(scans, scan_time=False)


def test_forecast_covers_longer_sessions(pilot, whole):
    pd.testing.assert_frame_equal(
        pilot.forecast().query(I2C2).reset_index(drop=True), pilot.table.query(I2C2).reset_index(drop=True)
    )
    forecast = pilot.forecast(n_volumes=600).query(I2C2).iloc[0]
    assert pilot.value("i2c2", "pearson") < forecast["low"] < whole.value("i2c2", "pearson") < forecast["high"]
    pd.testing.assert_frame_equal(pilot.forecast(minutes=15), pilot.forecast(600))
    ceiling = pilot.by_design.query(f"{I2C2} and sessions == 1").iloc[-1]
    assert np.isinf(ceiling["minutes"]) and ceiling["value"] == pilot.forecast(np.inf).query(I2C2)["value"].item()
    assert len(plotting.plot_forecast(pilot).axes) == 3
    undefined = replace(pilot, by_design=pilot.by_design.assign(value=np.nan, low=np.nan, high=np.nan))
    figure = plotting.plot_forecast(undefined)
    figure.draw_without_rendering()
    assert figure.axes[0].get_xlim() == pytest.approx(plotting.plot_forecast(pilot).axes[0].get_xlim())


def test_forecast_rejects_unavailable_designs(pilot, whole, scans):
    with raises_code("missing_result"):
        whole.forecast(900)
    with raises_code("invalid_parameter", "n_volumes"):
        pilot.forecast(900, minutes=10)
    with raises_code("invalid_parameter", "t_r"):
        measure_scans(scans[:3, :, :40]).forecast(minutes=10)


def test_session_second_half_spans_runs_and_gaps(rng):
    runs = [Scan(values).censored(np.arange(40) == 5) for values in rng.standard_normal((3, 40, 4))]
    with open_scan_store() as store:
        half = Session(screen_runs(runs, "Session", store), max_volumes=58, skipped_volumes=58).load_runs()
    assert [run.kept.sum() for run in half] == [20, 38]
    assert np.corrcoef(half[0].values[:, 0], runs[1].values[20:, 0])[0, 1] == pytest.approx(1)


def test_compare_reliability_matches_refitted_jackknife(scans):
    def measure_pair(subset):
        return [measure_scans(subset[:, :, :count], scan_time=False) for count in (100, 600)]

    def subtract_values(pair):
        return pair[1].value("i2c2", "pearson") - pair[0].value("i2c2", "pearson")

    pair = measure_pair(scans[:4])
    replicates = [subtract_values(measure_pair(np.delete(scans[:4], index, axis=0))) for index in range(4)]
    row = compare_reliability(*pair).query(I2C2).iloc[0]
    assert row["value"] == pytest.approx(subtract_values(pair))
    assert row["high"] - row["value"] == pytest.approx(3.182446 * np.sqrt(3 * np.var(replicates)), rel=1e-4)


def test_compare_reliability_rejects_unpaired_results(scans, whole):
    with raises_code("unpaired_subjects", "16"):
        compare_reliability(whole, measure_scans(scans[:15, :, :50], scan_time=False))
    with raises_code("missing_result"):
        compare_reliability(whole, Reliability())


def test_detail_tables_match_edgewise_iccs(whole):
    difference = whole.differences.query(f"{I2C2} and reference == 'tangent'")["value"].item()
    assert difference == pytest.approx(whole.value("i2c2", "pearson") - whole.value("i2c2", "tangent"))
    by_region = whole.by_region.query("measure == 'pearson' and statistic == 'median_icc'")
    np.testing.assert_allclose(by_region["value"], whole.icc["pearson"].median())
    grades = whole.by_grade.query("measure == 'pearson' and statistic == 'median_icc'").set_index("form")
    for form, matrices in {"ICC(2,1)": whole.icc, "ICC(3,1)": whole.icc_consistency}.items():
        iccs = matrices["pearson"].stack().dropna()
        expected = [iccs.median(), (iccs < 0.4).mean(), iccs.between(0.6, 0.75).mean(), (iccs >= 0.75).mean()]
        assert grades.loc[form, ["value", "poor", "good", "excellent"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("subject_count", "alpha"), [(2, 0.05), (4, 5)])
def test_group_report_without_intervals_or_edges(scans, subject_count, alpha):
    reliability = measure_reliability([list(own) for own in scans[:subject_count, :, :40]], alpha=alpha)
    parts = _build_forecast_parts(reliability)
    assert parts[-2].rows["target"].tolist().count(0.8) == 3
    assert reliability.forecast(80).query("measure == 'partial'")["low"].isna().all()
    assert len(_build_detail_tables(reliability)[1].rows) == 12
