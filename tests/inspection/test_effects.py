from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.io import load, save

SIZES = ["small", "medium", "large"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-2, 2, (800, 3)), columns=["a", "b", "c"])
    X["size"] = pd.Categorical(rng.choice(SIZES, 800), SIZES, ordered=True)
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 800), "D")
    y = np.sin(2 * X.c) + 1.5 * X.a * X.b + (X["size"] == "large") + rng.logistic(size=800) > 0
    X.loc[:60, ["c", "day"]] = None
    return X, y


@pytest.fixture(scope="module", params=["auto", "quadratic", "smooth"])
def model(request, data):
    if request.param == "auto":
        return AutoGECClassifier().fit(*data)
    return GECClassifier([["a", "b"]], basis=request.param).fit(*data)


@pytest.mark.slow
@pytest.mark.parametrize("features", [["c"], ["size"], ["day"], ["b", "a"]])
def test_an_effect_is_the_column_of_explain(model, data, features):
    found = model.effect(tuple(features))
    rows = data[0].iloc[[100] * len(found)].reset_index(drop=True).assign(**found[features])
    expected = model.explain(rows)[" \u00d7 ".join(sorted(features))]
    np.testing.assert_allclose(found.effect, expected, atol=1e-8)
    assert (found.lower <= found.effect).all()


def test_the_grid_is_in_the_users_units_and_order(model, data):
    assert model.effect("size")["size"].tolist() == SIZES
    days = model.effect("day").day
    margins = data[0].day.min() - days.min(), days.max() - data[0].day.max()  # ends are rounded
    assert all(0 <= margin.days <= 10 for margin in margins)
    assert pd.isna(days.iloc[-1])


def test_bands_survive_saving(model, tmp_path):
    save(model, tmp_path / "model")
    for features in ("c", "size", ("a", "b")):
        loaded = load(tmp_path / "model").effect(features)
        pd.testing.assert_frame_equal(loaded, model.effect(features))


def test_the_other_class_has_the_mirrored_band(model):
    np.testing.assert_allclose(model.effect("c", label=False).lower, -model.effect("c").upper)


def test_mistakes_name_the_remedy(model):
    with pytest.raises(ValueError, match="interactions_"):
        model.effect(("c", "day"))
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.effect("c", level=95)
    with pytest.raises(ValueError, match="one of the classes"):
        model.effect("c", label="maybe")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_unpenalised_model_has_wald_intervals(form):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 3)) + 1
    y = X[:, 0] - X[:, 1] + rng.logistic(size=500) > 0
    oracle = LogisticRegression(C=1e9, tol=1e-10, max_iter=1000).fit(X, y)
    p, design = expit(oracle.decision_function(X)), np.column_stack([X, np.ones(500)])
    error = np.linalg.inv(design.T * (p * (1 - p)) @ design)[1, 1] ** 0.5
    found = GECClassifier("full", C=1e9).fit(form(X), y).effect(1, level=0.9)
    expected = 1.644854 * error * abs(found.x1 - X[:, 1].mean())
    np.testing.assert_allclose(found.upper - found.effect, expected, rtol=1e-3)


def test_a_column_outside_the_shared_hessian_has_nearly_the_exact_band():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(8000, 402))
    model = GECClassifier("full").fit(X, X[:, 0] + rng.logistic(size=len(X)) > 0)
    j = min(set(range(402)) - set(model.bands_.parts))
    p, centred = model.predict_proba(X)[:, 1], X - X.mean(axis=0)
    error = np.linalg.inv((centred.T * p * (1 - p)) @ centred + np.eye(402))[j, j] ** 0.5
    found = model.effect(j)
    expected = 1.959964 * error * abs(found[f"x{j}"] - X[:, j].mean())
    np.testing.assert_allclose(found.upper - found.effect, expected, rtol=0.06)


@pytest.mark.parametrize("name", ["auto", "auto-dates", "auto-sparse", "gec-missing", "gec-spline"])
def test_a_version_1_model_has_effects_but_warns_of_its_missing_bands(name):
    old = load(Path(__file__).parents[1] / "io" / "version-1" / f"{name}.gec")
    with pytest.warns(UserWarning, match="version 1"):
        found = old.effect(0, label=old.classes_[0])
    assert found.effect.std() > 0
    assert found.lower.isna().all()


def test_a_given_grid_is_read_as_explain_reads_those_values(data):
    X, y = data
    model = GECClassifier([("a", "b"), ("c",), ("size",), ("day",)], basis="spline").fit(X, y)
    grids = {"c": [1.5, -9, None], "size": ["large", "small"], "day": ["2021-03-01"]}
    for name, grid in grids.items():
        rows = X.iloc[100 : 100 + len(grid)].assign(**{name: grid})
        np.testing.assert_allclose(model.effect(name, grid=grid).effect, model.explain(rows)[name])
    pair = model.effect(("b", "a"), grid=[[0, 1], [-1, 0.5, 2]])
    assert pair.b.tolist() == [0, 0, 0, 1, 1, 1] and pair.a.tolist() == [-1, 0.5, 2] * 2
    assert pair.equals(model.effect(("b", "a"), grid={"a": [-1, 0.5, 2], "b": [0, 1]}))
    assert model.effect(("b", "a"), grid={"a": [1]}).b.nunique() > 10
    for features, grid, message in [
        ("size", ["huge"], "its levels are"),
        ("a", 10, "sequence of values"),
        ("a", [np.inf], "infinite"),
        ("a", {"b": [1]}, "not among features"),
        (("a", "b"), [1, 2, 3], "each of the 2 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.effect(features, grid=grid)
