"""The order of the rows matters no more than the seed does."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.common.seeds import draw_rows


def cycle(n_rows, period=12):
    rng = np.random.RandomState(0)
    month = np.arange(n_rows) % period
    X = pd.DataFrame({"month": month.astype(str), "x": rng.normal(size=n_rows)})
    score = np.where(month % 4 == 0, 2.0, -1.0) + X["x"] / 2
    return X, score + rng.logistic(size=n_rows) > 0, 1 / (1 + np.exp(-score))


@pytest.mark.slow
def test_a_category_that_cycles_with_the_rows_is_learned():
    X, y, truth = cycle(48_000)
    model = AutoGECClassifier().fit(X, y)
    assert log_loss(y, model.predict_proba(X)) == pytest.approx(log_loss(y, truth), abs=0.002)
    assert model.cv_loss_ == pytest.approx(log_loss(y, truth), abs=0.03)
    assert model.feature_importances_[0] == pytest.approx(1.3 / 1.8, abs=0.03)
    assert model.importances(X)["importance"]["month"] == pytest.approx(1.3, abs=0.1)


def test_the_quantiles_of_a_number_that_cycles_cover_its_values():
    X = (np.arange(24_000) % 12)[:, None] + np.random.RandomState(0).uniform(size=(24_000, 1))
    model = GECClassifier().fit(X, X[:, 0] > 5)
    assert np.allclose(model.distributions_.quantiles[0], np.linspace(0, 12, 21), atol=0.8)


def test_folds_are_not_cut_along_a_sorted_column():
    X, y, _ = cycle(1200)
    order = np.argsort(X["month"].to_numpy(), kind="stable")
    model = GECClassifier("independent", pooling="tempered")
    expected = model.fit(X, y).cv_scores_[0]
    assert model.fit(X.iloc[order], y.iloc[order]).cv_scores_[0] == pytest.approx(expected, 0.02)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.integers(0, 99), st.integers(1, 300))
def test_drawn_rows_stand_for_all_and_include_a_heavy_one(seed, most):
    weights = np.append(np.random.RandomState(seed).exponential(size=200), 1e6)
    rows, raised = draw_rows(weights, most + 1)
    assert len(rows) == min(most + 1, 201) and rows[-1] == 200 and (raised > 0).all()
    assert raised.sum() == pytest.approx(weights.sum())


@pytest.mark.slow
@settings(max_examples=8)
@given(st.integers(0, 999), st.sampled_from([60, 300, 2500]), st.booleans())
def test_reordering_the_rows_changes_no_more_than_another_seed_does(seed, n_rows, by_class):
    rng = np.random.RandomState(seed)
    X = rng.normal(size=(n_rows, 4))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + rng.logistic(size=n_rows) > 0
    order = np.argsort(y, kind="stable") if by_class else rng.permutation(n_rows)
    by_seed = [AutoGECClassifier(random_state=s).fit(X, y).predict_proba(X) for s in range(4)]
    reordered = AutoGECClassifier(random_state=0).fit(X[order], y[order]).predict_proba(X)
    among_seeds = max(np.abs(a - b).mean() for a, b in itertools.combinations(by_seed, 2))
    assert np.abs(reordered - by_seed[0]).mean() <= 2 * among_seeds + 0.005
