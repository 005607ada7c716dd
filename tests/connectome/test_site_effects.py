import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from support import raises_code

from nilearn_glag import AlignedConnectivity

SITES, GROUPS = np.array(["a", "b"] * 20), np.arange(40) // 2 % 2


@pytest.fixture(scope="module")
def subjects():
    """Site b has a global signal and shorter scans, and group 1 has coupled neighbors."""
    rng, scans = np.random.default_rng(0), []
    for site, group in zip(SITES, GROUPS, strict=True):
        noise = rng.standard_normal((100 if site == "b" else 300, 10))
        scans.append(noise[:, 2:] + 0.5 * group * noise[:, 1:-1] + 0.7 * (site == "b") * noise[:, :1])
    return scans


@pytest.fixture
def model():
    return AlignedConnectivity("correlation", vectorize=True, discard_diagonal=True)


def test_fit_transform_equalizes_sites(model, subjects):
    features = model.fit_transform(subjects, sites=SITES)
    first, second = features[SITES == "a"], features[SITES == "b"]
    np.testing.assert_allclose(first.mean(axis=0), second.mean(axis=0), atol=1e-12)
    assert first.var(axis=0).mean() == pytest.approx(second.var(axis=0).mean())
    np.testing.assert_allclose(model.transform(subjects[3:4], sites=SITES[3:4]), features[3:4])


def test_cross_validation_removes_site_and_keeps_group(model, subjects):
    pipeline, folds = make_pipeline(model, LogisticRegression(alpha=0.1)), KFold(2)
    assert cross_val_score(pipeline, subjects, SITES, cv=folds).min() == 1
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_val_score(pipeline, subjects, SITES, cv=folds, params={"sites": SITES}).mean() < 0.7
        assert cross_val_score(pipeline, subjects, GROUPS, cv=folds, params={"sites": SITES}).mean() > 0.9
    table = pd.DataFrame({"scans": subjects, "site": SITES})
    assert cross_val_score(pipeline, table, GROUPS, cv=folds, scoring="roc_auc").mean() > 0.9


def test_transform_unknown_site(model, subjects):
    expected = model.fit_transform(subjects[:1])
    model.fit(subjects, sites=SITES)
    with raises_code("unknown_site", "NYU"):
        model.transform(subjects[:1], sites=["NYU"])
    with pytest.warns(UserWarning, match="NYU"):
        actual = model.set_params(unknown_sites="warn").transform(subjects[:1], sites=["NYU"])
    np.testing.assert_array_equal(actual, expected)


def test_sites_invalid(model, subjects):
    with raises_code("too_few_site_subjects", "NYU"):
        model.fit(subjects[:6], sites=["NYU", *"aaaaa"])
    model.fit(subjects[:10], sites=SITES[:10])
    for sites in (None, ["a"], ["a", None]):
        with raises_code("invalid_parameter", "sites"):
            model.transform(subjects[:2], sites=sites)
