"""Monotone constraints beside bands, filling, reasons, saving and the way to pgmpy."""

import numpy as np
import pandas as pd
import pytest

from gecpgm import AutoGECClassifier, load, save

SIGNS = {"debt": 1, "owner": -1}


@pytest.fixture(scope="module")
def fitted():
    rng, n = np.random.default_rng(0), 800
    debt, age = rng.normal(size=(2, n))
    X = pd.DataFrame(
        {
            "debt": debt,
            "age": age,
            "income": debt + rng.normal(size=n) / 2,
            "tenure": age + rng.normal(size=n) / 2,
            "owner": rng.random(n) < 0.4,
            "job": rng.choice(["cook", "vet", "clerk"], n),
        }
    )
    score = 2 * np.tanh(2 * debt) + age + debt * age / 2 - X.income / 2 + X.tenure - X.owner
    y = score + (X.job == "vet") + rng.logistic(size=n) > 0
    free = AutoGECClassifier(interactions=[("debt", "age")], cv=2)
    bound = AutoGECClassifier(interactions=[("debt", "age")], cv=2, monotonic_cst=SIGNS)
    return X, free.fit(X, y), bound.fit(X, y)


@pytest.mark.slow
@pytest.mark.parametrize("column", SIGNS)
def test_a_constrained_band_is_about_as_wide_as_the_free_one_where_rows_are(fitted, column):
    free, bound = (model.effect(column) for model in fitted[1:])
    ratio = (bound.upper - bound.lower) / (free.upper - free.lower)
    assert ratio[free[column].astype(float).abs() < 1.7].between(0.8, 1.25).all()


def test_a_constrained_band_has_no_steps(fitted):
    X, _, model = fitted
    additive, rows = model.additive_model_, X.iloc[[0] * 4000]
    table = additive.preprocess(model._table(rows.assign(debt=np.linspace(-3, 3, 4000))))
    deviations = model.bands_.deviations(additive, 0, table, 0)
    assert np.abs(np.diff(deviations)).max() < 0.01 * deviations.mean()


@pytest.mark.parametrize("lost", [["age"], ["income"], ["tenure", "job"], ["income", "owner"]])
def test_a_sweep_finds_no_fall_when_other_columns_are_missing(fitted, lost):
    X, _, model = fitted
    rows = X.iloc[np.repeat(np.arange(40), 50)].assign(debt=np.tile(np.linspace(-6, 6, 50), 40))
    scores = model.decision_function(rows.assign(**dict.fromkeys(lost, np.nan)))
    assert np.diff(scores.reshape(40, 50)).min() > -1e-9


@pytest.mark.parametrize("by", ["term", "feature"])
def test_contributions_sum_to_the_score_of_filled_rows(fitted, by):
    rows = fitted[0].mask(np.random.default_rng(1).random(fitted[0].shape) < 0.3)
    for model in fitted[1:]:
        assert np.allclose(model.explain(rows, by=by).sum(axis=1), model.decision_function(rows))


def test_a_saved_model_keeps_its_curve_its_band_and_its_summary(fitted, tmp_path):
    model = fitted[2]
    save(model, tmp_path / "model.gec")
    opened = load(tmp_path / "model.gec")
    pd.testing.assert_frame_equal(opened.effect("debt"), model.effect("debt"))
    assert repr(opened.summary()) == repr(model.summary())


def test_the_summary_describes_the_constrained_model(fitted):
    bound = fitted[2].summary()
    assert bound.features.direction["debt"] == "rises" and not bound.constrained


def test_the_network_of_a_constrained_model_is_within_its_stated_error(fitted):
    pytest.importorskip("pgmpy")
    X, _, model = fitted
    network, rows = model.to_pgmpy(), X[:20]
    for states, score in zip(
        model.pgmpy_evidence(rows), model.decision_function(rows), strict=True
    ):
        total = 0.0
        for factor in network.factors:
            at = tuple(factor.get_state_no(name, states[name]) for name in factor.variables[1:])
            total += np.diff(np.log(factor.values[(slice(None), *at)]))[0]
        assert abs(total - score) <= network.graph["score_error"]


@pytest.mark.slow
def test_a_named_interaction_that_a_constraint_removes_is_warned_of():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 2)), columns=["a", "b"])
    y = X.a * X.b - 3 * X.a + rng.logistic(size=500) > 0
    model = AutoGECClassifier(interactions=[("a", "b")], monotonic_cst={"a": 1}, cv=2)
    with pytest.warns(UserWarning, match=r"lacks \('a', 'b'\).*monotonic_cst"):
        model.fit(X, y)
    assert not len(model.interactions_)
