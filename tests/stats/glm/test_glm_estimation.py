from dataclasses import replace

import numpy as np
import pandas as pd
import pingouin
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.oneway import anova_oneway
from statsmodels.stats.power import TTestIndPower

from nilearn_glag.stats.glm.design import build_design
from nilearn_glag.stats.glm.estimation import estimate_effects, weight_rows
from nilearn_glag.stats.glm.tables import tabulate_detectable_effects, tabulate_estimates


def fit_response(table, formula, term, **options):
    design = build_design(table, formula, term, **options)
    estimates = estimate_effects(design.model, design.transform @ table[["y"]].to_numpy())
    return tabulate_estimates(estimates, design, 0.05).iloc[0]


def simulate_sessions(session_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"subject": np.arange(16).repeat(session_count)})
    table["session"] = list("abc")[:session_count] * 16
    table["group"] = np.where(table["subject"] < 8, "x", "y")
    noise = rng.normal(size=(16, session_count)) * np.arange(1, session_count + 1)
    return table.assign(y=(noise + 3 * rng.normal(size=(16, 1))).ravel()).sample(frac=1, random_state=0)


@pytest.mark.parametrize(("term", "labels"), [("age", ["age"]), ("site", ["site[T.B]", "site[T.C]"])])
def test_estimate_effects_matches_statsmodels_with_missing_values(term, labels):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(8, 40, 40), "site": rng.choice(list("ABC"), 40)})
    values, scales = rng.normal(size=(40, 6)), rng.uniform(0.5, 2, 40)
    values[:, 2:][rng.random((40, 4)) < 0.2] = np.nan
    actual = estimate_effects(replace(build_design(table, "age + site", term).model, scales=scales), values)
    for index, response in enumerate(values.T):
        rows = table.assign(y=response, weight=scales**-2).dropna()
        model = smf.wls("y ~ age + site", rows, weights=rows["weight"])
        expected = model.fit(cov_type="HC2")
        np.testing.assert_allclose(actual.coefficients[:, index], expected.params[labels])
        np.testing.assert_allclose(actual.standard_errors[:, index], expected.bse[labels])
        assert actual.subject_counts[index] == len(rows)


def test_estimate_effects_matches_welch_test():
    table = pd.DataFrame({"group": ["a"] * 7 + ["b"] * 20, "y": np.random.default_rng(0).normal(size=27)})
    first, second = table["y"][:7], table["y"][7:]
    actual = fit_response(table, "group", "group")
    assert actual["t"] == pytest.approx(stats.ttest_ind(second, first, equal_var=False).statistic)
    assert actual["dof"] == pytest.approx((1 / 7 + 1 / 20) ** 2 / (1 / 7**2 / 6 + 1 / 20**2 / 19))
    assert actual["effect_size"] == pytest.approx(pingouin.compute_effsize(second, first))


def test_estimate_effects_matches_brown_forsythe_anova():
    values = np.random.default_rng(0).normal(size=(3, 12)) * [[1], [2], [3]]
    actual = fit_response(pd.DataFrame({"group": np.repeat(list("abc"), 12), "y": values.ravel()}), "group", "group")
    expected = anova_oneway(values, use_var="bf")
    assert (actual["F"], actual["numerator_dof"]) == pytest.approx((expected.statistic, expected.df[0]))
    assert actual["p_value"] == pytest.approx(expected.pvalue, rel=0.05)


def test_estimate_effects_matches_paired_test():
    table = simulate_sessions(2)
    differences = table.pivot(index="subject", columns="session", values="y").diff(axis=1)["b"]
    actual, expected = fit_response(table, "session", "session", groups="subject"), stats.ttest_1samp(differences, 0)
    assert actual["p_value"] == pytest.approx(expected.pvalue)
    assert (actual["ci_low"], actual["ci_high"]) == pytest.approx(expected.confidence_interval())
    assert actual["effect_size"] == pytest.approx(differences.mean() / differences.std())


@pytest.mark.parametrize(("term", "row"), [("group", 0), ("group:session", 2)])
def test_estimate_effects_matches_mixed_anova(term, row):
    table = simulate_sessions(2)
    expected = pingouin.mixed_anova(table, "y", "session", "subject", "group").iloc[row]
    actual = fit_response(table, "group * session", term, groups="subject")
    assert (actual["t"] ** 2, actual["dof"]) == pytest.approx((expected["F"], expected["DF2"]))


def test_estimate_effects_omits_subjects_with_one_session_from_paired_test():
    table = simulate_sessions(2).iloc[3:]
    pairs = table.pivot(index="subject", columns="session", values="y").dropna()
    actual = fit_response(table, "session + group", "session", groups="subject")
    assert (actual["t"], actual["n_subjects"]) == pytest.approx(
        (stats.ttest_rel(pairs["b"], pairs["a"])[0], len(pairs))
    )


def test_estimate_effects_matches_greenhouse_geisser_anova():
    table = simulate_sessions(3)
    expected = pingouin.rm_anova(table, "y", "session", "subject", correction=True).iloc[0]
    actual = fit_response(table, "session", "session", groups="subject")
    assert actual["F"] == pytest.approx(expected["F"])
    assert (actual["numerator_dof"], actual["dof"]) == pytest.approx((2 * expected["eps"], 30 * expected["eps"]))


def test_estimate_effects_skips_constant_and_sparse_responses():
    values = np.random.default_rng(0).normal(size=(12, 4))
    values[:, 0], values[:4, 1], values[:, 2] = 0.3, np.nan, np.nan
    design = build_design(pd.DataFrame({"group": ["a"] * 6 + ["b"] * 6}), "group", "group")
    np.testing.assert_array_equal(np.isnan(estimate_effects(design.model, values).p_values), [True, True, True, False])


def test_intervals_cover_simulated_effect_in_small_noisy_group():
    design = build_design(pd.DataFrame({"group": ["a"] * 30 + ["b"] * 8}), "group", "group")
    deviations = np.repeat([1.0, 3.0], [30, 8])
    values = np.random.default_rng(0).normal(size=(38, 5000)) * deviations[:, None] + design.model.tested
    model = weight_rows(design.model, values, np.ones(38))
    table = tabulate_estimates(estimate_effects(model, values), design, 0.05)
    assert model.scales[30:].mean() > 2 * model.scales[:30].mean()
    assert ((table["ci_low"] < 1) & (table["ci_high"] > 1)).mean() == pytest.approx(0.95, abs=0.012)


def test_detectable_effect_matches_statsmodels_power():
    design = build_design(pd.DataFrame({"group": ["a", "b"] * 15}), "group", "group")
    estimates = estimate_effects(design.model, np.random.default_rng(0).normal(size=(30, 5)))
    actual = tabulate_detectable_effects(estimates, design, 0.001)["effect_size"].item()
    assert TTestIndPower().power(actual, 15, 0.001) == pytest.approx(0.8, abs=1e-4)
