"""A model in use: later dates, fewer columns, and data that came from a common seed."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss

from gecpgm import AutoGECClassifier, GECClassifier, load, save
from gecpgm.common.seeds import own_stream
from gecpgm.export import to_sql


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_the_drawn_rows_do_not_follow_data_from_the_same_seed(seed):
    rng, n = np.random.default_rng(seed), 40_000
    X = pd.DataFrame({"age": rng.uniform(18, 80, n), "x": rng.normal(size=n)})
    truth = expit(((X.age - 45) / 15) ** 2 - 1 + X.x)
    y = rng.random(n) < truth
    model = AutoGECClassifier(random_state=seed).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) == pytest.approx(log_loss(y, truth), abs=0.002)
    assert np.median(model.distributions_.quantiles[0]) == pytest.approx(49, abs=3)
    assert abs(np.corrcoef(own_stream(seed).random(n), X.age)[0, 1]) < 0.02


def seasons(first, last, height, seed=0):
    rng = np.random.default_rng(seed)
    days, x = rng.uniform(first, last, 4000), rng.normal(size=4000)
    X = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days // 1, "D"), "x": x})
    return X, 2 * x + height * np.sin(days / 58) - 1 + rng.logistic(size=4000) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "height"),
    [(AutoGECClassifier, 1), (AutoGECClassifier, 5), (lambda: GECClassifier(basis="smooth"), 1)],
)
def test_a_date_does_not_make_later_rows_much_worse_than_leaving_it_out(make, height):
    (X, y), (new, new_y) = seasons(0, 420, height), seasons(430, 790, height, 1)
    dated, undated = (
        log_loss(new_y, make().fit(X[columns], y).predict_proba(new[columns]))
        for columns in (["day", "x"], ["x"])
    )
    assert dated < 1.02 * undated


def test_later_dates_are_explained_saved_and_exported_as_they_are_scored(tmp_path):
    save(AutoGECClassifier().fit(*seasons(0, 420, 5)), tmp_path / "model.gec")
    model, (new, y) = load(tmp_path / "model.gec"), seasons(-50, 500, 5, 1)
    for each in (model, model.recalibrated(new, y)):
        assert_allclose(each.explain(new).sum(axis=1), each.decision_function(new), atol=1e-9)
    database = sqlite3.connect(":memory:")
    new.to_sql("t", database)
    found = pd.read_sql(to_sql(model, "t", dialect="sqlite", contributions=True), database)
    database.close()
    assert_allclose(found["p_True"], model.predict_proba(new)[:, 1], atol=1e-9)
    assert_allclose(found["contribution_day"], model.explain(new, by="feature")["day"], atol=1e-8)


def test_a_number_says_nothing_new_beyond_its_training_range():
    X = np.random.default_rng(0).uniform(size=(1000, 1))
    model = AutoGECClassifier().fit(
        X, 4 * X[:, 0] ** 3 + np.random.default_rng(1).logistic(size=1000) > 1
    )
    assert np.ptp(model.decision_function([[1.05], [1.5], [50]])) < 1e-12


def wide(weights, n_rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, len(weights)))).add_prefix("c")
    return X, X @ weights + rng.logistic(size=n_rows) > 0


@pytest.mark.slow
def test_five_useful_columns_among_100_are_all_that_later_tables_need():
    X, y = wide(np.r_[np.ones(5), np.zeros(95)])
    model = AutoGECClassifier().fit(X, y)
    used = X.drop(columns=model.summary().dropped)
    assert set(X.columns[:5]) <= set(used) and used.shape[1] <= 10
    assert_allclose(model.predict_proba(used), model.predict_proba(X))
    assert not model.explain(X)[model.summary().dropped].to_numpy().any()
    assert to_sql(model, "t", dialect="sqlite").count('"c') < 10 * used.shape[1]
    with pytest.raises(ValueError, match="c0"):
        model.predict(used.drop(columns="c0"))


@pytest.mark.slow
def test_100_weak_columns_all_stay():
    assert AutoGECClassifier().fit(*wide(np.full(100, 0.08))).summary().dropped == []


@pytest.mark.slow
def test_twins_are_not_both_dropped():
    X, y = wide(np.r_[np.ones(3), np.zeros(37)])
    dropped = AutoGECClassifier().fit(X.assign(twin=X.c0), y).summary().dropped
    assert len(dropped) > 30 and not {"c0", "twin"} <= set(dropped)


@pytest.mark.slow
def test_a_wide_table_of_noise_gives_about_the_prior(tmp_path):
    losses = []
    for seed in range(3):
        X, y = wide(np.zeros(1000), 2300, seed)
        save(AutoGECClassifier().fit(X[:300], y[:300]), tmp_path / "model.gec")
        losses.append(log_loss(y[300:], load(tmp_path / "model.gec").predict_proba(X[300:])))
    assert np.mean(losses) < 1.01 * np.log(2)
