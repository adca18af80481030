"""Tables at the edges of what the automatic model meets: dense, wide, separable, rare, counted."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import scale

from gecpgm import AutoGECClassifier, load, save
from gecpgm.data import ColumnWarning
from gecpgm.report import render_report


@pytest.mark.slow
def test_more_rows_do_not_hurt_on_a_dense_quadratic_form():
    rng = np.random.RandomState(0)
    X, form = rng.normal(size=(7100, 80)), rng.normal(size=(80, 80))
    score = np.vecdot(X @ form, X)
    y = score > np.median(score)
    fits = (AutoGECClassifier().fit(X[:n], y[:n]) for n in (2000, 2040, 5100))
    few, a_few_more, many = (model.score(X[5100:], y[5100:]) for model in fits)
    assert a_few_more > few - 0.02 and many > max(few + 0.05, 0.72)


@pytest.mark.slow
@pytest.mark.parametrize("read", [load_breast_cancer, load_diabetes, load_wine])
def test_additive_labels_on_real_columns_give_no_interaction(read):
    X, rng = scale(read().data), np.random.RandomState(0)
    score = scale(X @ rng.normal(size=X.shape[1]))
    assert AutoGECClassifier().fit(X, 2 * score + rng.logistic(size=len(X)) > 0).interactions_ == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("slope", "allowed"), [(1.2, [[(5, 6)]]), (0.6, [[], [(5, 6)]])])
def test_a_pair_among_200_columns_is_found_and_no_false_one(seed, slope, allowed):
    """The weak pair gains about 11 nats, which is the threshold for 19,900 pairs, or fewer."""
    rng = np.random.RandomState(seed)
    X = rng.normal(size=(500, 200))
    y = X[:, :5].sum(axis=1) + slope * X[:, 5] * X[:, 6] + rng.logistic(size=500) > 0
    assert AutoGECClassifier().fit(X, y).interactions_ in allowed


def test_rows_that_a_plane_parts_are_scored_about_as_well_as_by_logistic_regression():
    X = np.random.RandomState(0).normal(size=(2200, 5))
    y = X @ [1, -1, 0.5, 2, 1] > 0
    ours, peer = (
        log_loss(y[200:], model.fit(X[:200], y[:200]).predict_proba(X[200:]))
        for model in (AutoGECClassifier(), LogisticRegression(C=100))
    )
    assert ours < 1.3 * peer


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_a_dozen_positives_in_10000_rows_rank_about_as_well_as_by_logistic_regression(seed):
    rng = np.random.RandomState(seed)
    X = rng.normal(size=(110_000, 6))
    y = rng.uniform(size=len(X)) < expit(X[:, 0] + 0.5 * X[:, 1] - 7.3)
    ours, peer = (
        roc_auc_score(y[10_000:], model.fit(X[:10_000], y[:10_000]).decision_function(X[10_000:]))
        for model in (AutoGECClassifier(), LogisticRegression())
    )
    assert ours > peer - 0.05


@pytest.mark.parametrize("numbers", [np.arange(12), np.arange(12)[::-1] * 10.0])
def test_a_column_that_numbers_a_table_of_counts_changes_nothing(numbers):
    X = pd.DataFrame({"ward": np.repeat(list("abcdef"), 2)})
    y, counts = np.tile([1, 0], 6), [620, 380, 630, 370, 370, 630, 100, 900, 500, 500, 280, 720]
    with pytest.warns(ColumnWarning, match="'row'.*numbers the rows"):
        model = AutoGECClassifier().fit(X.assign(row=numbers), y, sample_weight=counts)
    found = model.predict_proba(X.assign(row=numbers))[::2, 1]
    np.testing.assert_allclose(found, np.array(counts[::2]) / 1000, atol=0.02)
    without = AutoGECClassifier().fit(X, y, sample_weight=counts).predict_proba(X)[::2, 1]
    np.testing.assert_allclose(found, without, atol=1e-3)


@pytest.mark.slow
def test_bands_of_three_classes_and_300_rows_cover_the_truth():
    covered = []
    for seed in range(8):
        rng = np.random.RandomState(seed)
        X = pd.DataFrame({"x": rng.uniform(-2, 2, 300), "kind": rng.choice(list("abcd"), 300)})
        levels = pd.Series([-0.8, -0.3, 0.3, 0.8], list("abcd"))
        score = 0.7 * X["x"] + X["kind"].map(levels)
        y = (np.outer(score, [-1, 0, 1]) + rng.gumbel(size=(300, 3))).argmax(axis=1)
        band = AutoGECClassifier().fit(X, y).effect("kind", label=2)
        truth = band["kind"].map(levels) - X["kind"].map(levels).mean()
        covered.append(truth.between(band["lower"], band["upper"]).mean())
    assert np.mean(covered) >= 0.9


@pytest.fixture(scope="module")
def one_pair():
    rng = np.random.RandomState(0)
    X = pd.DataFrame(rng.normal(size=(500, 4)), columns=list("abcd"))
    return X, X["a"] + 1.5 * X["b"] * X["c"] + rng.logistic(size=500) > 0


def test_an_integer_takes_interactions_that_did_not_pass_and_says_so(one_pair, tmp_path):
    save(AutoGECClassifier(interactions=3).fit(*one_pair), tmp_path / "model.gec")
    table = load(tmp_path / "model.gec").summary().interactions
    assert table["passed"].tolist() == [True, False, False]
    assert table["log_bayes_factor"].iloc[0] > 20 and table["log_bayes_factor"].iloc[1:].max() < 4


@pytest.mark.slow
def test_all_pairs_are_called_so_and_only_a_tested_one_is_shown(one_pair):
    model = AutoGECClassifier(interactions="all").fit(*one_pair)
    text, page = model.summary().to_text(), render_report(model, one_pair[0])
    assert "all pairs, taken together" in text and text.count("\u00d7") == 1
    assert "uses all pairs" in page and page.count("log Bayes factor") == 1
    assert model.summary().interactions["log_bayes_factor"].isna().sum() == 5


@pytest.mark.slow
@pytest.mark.parametrize("cv", ["auto", 5])
@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_a_wide_table_of_noise_does_not_seem_predictable(form, cv):
    rng = np.random.RandomState(0)
    X, y = rng.normal(size=(1300, 1000)), rng.randint(2, size=1300)
    if form == "sparse":
        X = sparse.random_array((1300, 10_000), density=0.006, format="csr", rng=0)
    model = AutoGECClassifier(cv=cv).fit(X[:300], y[:300])
    assert model.interactions_ == [] and model.cv_loss_ > 0.66
    assert log_loss(y[300:], model.predict_proba(X[300:])) < 0.72


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_rows_of_a_group_count_as_about_one(seed):
    rng = np.random.RandomState(seed)
    Z, groups = rng.normal(size=(2100, 8)), np.repeat(np.arange(100), 10)
    y = Z[:, 0] + rng.logistic(size=2100) > 0
    X = Z[groups] + 0.1 * rng.normal(size=(1000, 8))
    model = AutoGECClassifier().fit(X, y[groups], groups=groups)
    assert model.interactions_ == [] and log_loss(y[100:], model.predict_proba(Z[100:])) < 0.67


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_classes", [25, 40])
def test_many_separable_classes_converge(n_classes):
    X = np.random.RandomState(0).normal(size=(400, 5))
    y = pd.qcut(X[:, 0], n_classes, labels=False)
    assert AutoGECClassifier().fit(X, y).score(X, y) > 0.6


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("heavy", [1e4, 1e8 + 0.5, 1e12])
def test_one_very_heavy_row_is_fitted_and_the_others_are_still_ranked(one_pair, heavy):
    X, y = one_pair
    model = AutoGECClassifier().fit(X, y, sample_weight=np.r_[heavy, np.ones(len(y) - 1)])
    assert model.predict(X)[0] == y[0] and roc_auc_score(y, model.decision_function(X)) > 0.75


@pytest.mark.slow
def test_a_log_bayes_factor_on_a_long_table_is_about_the_gain_on_its_rows():
    rng = np.random.RandomState(0)
    X = rng.uniform(-2, 2, (100_000, 4))
    y = X[:, 0] + 0.5 * X[:, 1] * X[:, 2] + rng.logistic(size=len(X)) > 0
    without, with_pair = (
        log_loss(y, LogisticRegression().fit(x, y).predict_proba(x), normalize=False)
        for x in (X, np.c_[X, X[:, 1] * X[:, 2]])
    )
    model = AutoGECClassifier().fit(X, y)
    assert model.interactions_ == [(1, 2)]
    found = model.summary().interactions["log_bayes_factor"].item()
    assert found == pytest.approx(without - with_pair, rel=0.25)
