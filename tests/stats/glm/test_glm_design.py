import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from nilearn_glag.exceptions import CohortError, ParameterError
from nilearn_glag.stats.glm.design import build_design


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.uniform(8, 40, 36),
            "group": ["control", "patient"] * 18,
            "site": np.repeat(["A", "B", "C"], 12),
            "mean fd": rng.uniform(0.05, 0.3, 36),
        }
    )


@pytest.mark.parametrize(
    ("formula", "term"),
    [
        ("age + group + C(site)", "age"),
        ("age * group + site", "age:group"),
        ("group * site + np.log(age)", "group:site"),
        ("age + I(age ** 2) + C(site, Treatment('B'))", "I(age ** 2)"),
        ("bs(age, df=4) + group", "group"),
    ],
)
def test_build_design_spans_statsmodels_matrix(table, formula, term):
    actual = build_design(table, formula, term).matrix.values
    expected = smf.ols(f"y ~ {formula}", table.assign(y=0)).exog
    assert actual.shape == expected.shape
    assert np.linalg.matrix_rank(np.hstack([actual, expected]), tol=1e-7) == expected.shape[1]


@pytest.mark.parametrize(
    ("formula", "term", "expected"),
    [
        ("age + C(site)", "site", ["site[B - A]", "site[C - A]"]),
        ("age + site", "C(site)", ["site[B - A]", "site[C - A]"]),
        ("C(site, Treatment('B'))", "site", ["site[A - B]", "site[C - B]"]),
        ("group * age", "age:group", ["group[patient - control]:age"]),
        ("`mean fd` + age", "mean fd", ["mean fd"]),
        ("log(`mean fd`) + age", "log(`mean fd`)", ["log(`mean fd`)"]),
        ("poly(age, 2)", "poly(age,2)", ["poly(age, 2)[1]", "poly(age, 2)[2]"]),
        ("age + group + site", "age + group", ["age", "group[patient - control]"]),
    ],
)
def test_build_design_labels(table, formula, term, expected):
    assert build_design(table, formula, term).labels == expected


def test_build_design_keeps_categorical_order(table):
    table["group"] = pd.Categorical(table["group"], ["unused", "patient", "control"])
    assert build_design(table, "group", "group").labels == ["group[control - patient]"]


def test_build_design_omits_interactions_of_tested_term(table):
    matrix = build_design(table, "group * age + site", "group").matrix
    assert matrix.omitted_terms == ["group:age"]
    assert matrix.values.shape[1] == 5


@pytest.mark.parametrize(
    "template",
    ["I({})", "{{{}}}", "C(site, {})", "C(site, Treatment({}))", "log({})", "poly(age, {})", "age.{}", "I(age + {})"],
)
@pytest.mark.parametrize("parameter", ["formula", "term"])
def test_build_design_never_executes_formula(table, tmp_path, template, parameter):
    path = tmp_path / "marker"
    arguments = {"formula": "age", "term": "age"} | {parameter: template.format(f"open({str(path)!r}, 'w')")}
    with pytest.raises(ParameterError):
        build_design(table, **arguments)
    assert not path.exists()


def test_build_design_never_executes_table(table, tmp_path):
    code = f"open({str(tmp_path / 'marker')!r}, 'w')"
    table[code] = table["group"].replace("patient", f"{code} + v0[T.1]")
    assert build_design(table, f"`{code}` + age", code).labels == [f"{code}[{code} + v0[T.1] - control]"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "term"),
    [("y ~ age", "age"), ("0 + age", "age"), ("age +", "age"), ("age", "group"), ("age", "1"), ("age", None)],
)
def test_build_design_rejects_invalid_formula(table, formula, term):
    with pytest.raises(ParameterError) as caught:
        build_design(table, formula, term)
    assert caught.value.code == "invalid_formula"


@pytest.mark.parametrize(
    ("columns", "formula", "code", "names"),
    [
        ({"months": lambda table: 12 * table["age"]}, "group + age + months", "rank_deficient_design", "age months"),
        ({"dose": 2.5}, "group + dose", "rank_deficient_design", "dose"),
        ({"id": [f"s{index}" for index in range(36)]}, "group + id", "rank_deficient_design", "id"),
        ({"group": np.repeat(["x", "x", "y"], 12)}, "group + site", "site_confounding", "group site"),
        ({"group": np.repeat(["x", "x", "y"], 12)}, "group + age", "site_confounding", "group site"),
        ({"group": "x"}, "group + age", "untestable_term", "group"),
        ({"group": ["x"] * 34 + ["y"] * 2}, "group", "untestable_term", "group"),
        ({"site": np.repeat([1, 2, 3], 12)}, "group + site", "ambiguous_column", "site"),
        ({"site": np.repeat(["1", "2", "3"], 12)}, "group + site", "ambiguous_column", "site"),
        ({"iq": ["1O0", *range(90, 125)]}, "group + iq", "ambiguous_column", "iq 1O0"),
        ({"iq": [-9999, *range(90, 125)]}, "group + iq", "missing_value_code", "iq"),
        ({"iq": [-9999, -999, *range(90, 124)]}, "group + scale(iq)", "missing_value_code", "iq"),
        ({"iq": [999, *range(90, 125)]}, "group + iq", "missing_value_code", "iq"),
        ({"iq": ["n/a", *range(90, 125)]}, "group + iq", "missing_design_value", "iq"),
        ({}, "group + iq", "unknown_column", "iq"),
    ],
)
def test_build_design_error_names_columns(table, columns, formula, code, names):
    with pytest.raises(CohortError) as caught:
        build_design(table.assign(**columns), formula, "group")
    assert caught.value.code == code
    assert all(repr(name) in str(caught.value) for name in names.split())


@pytest.mark.parametrize("values", [[-1, -1, 1] * 12, [-1, 0, 1] * 12, range(70, 106), range(-18, 18)])
def test_build_design_accepts_values_that_equal_codes(table, values):
    design = build_design(table.assign(score=values), "score", "score")
    np.testing.assert_array_equal(design.model.tested[:, 0], values)


def test_build_design_flags_few_integer_levels(table):
    table["room"] = [1, 2, 3] * 12
    assert build_design(table, "age + room", "age").matrix.variables["room"].may_be_coded
    assert not build_design(table, "age + I(room)", "age").matrix.variables["I(room)"].may_be_coded


def test_build_design_blocks_only_adjusted_sites(table):
    assert len(set(build_design(table, "age + site", "age").blocks)) == 3
    assert len(set(build_design(table, "age + site", "site").blocks)) == 1
    assert len(set(build_design(table, "age", "age").blocks)) == 1


@pytest.mark.parametrize(
    ("term", "expected"), [("group", "between"), ("session", "within"), ("group:session", "within")]
)
def test_build_design_selects_stratum(table, term, expected):
    sessions = table.reset_index().merge(pd.Series(["pre", "post"], name="session"), how="cross")
    design = build_design(sessions, "group * session + age + site", term, groups="index")
    assert (design.stratum, design.transform.shape) == (expected, (36, 72))
