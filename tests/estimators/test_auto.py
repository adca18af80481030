import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_digits, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold

from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.discovery import ThinJunctionTree
from tests.examples import mixed, numbers


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [lambda: make_moons(1200, noise=0.2, random_state=0), lambda: load_digits(return_X_y=True)],
)
def test_it_beats_logistic_regression_where_curves_and_pairs_matter(source):
    X, y = source()
    X, y = X[order := np.random.RandomState(0).permutation(len(y))], y[order]
    ours = log_loss(y[200:], AutoGECClassifier().fit(X[:200], y[:200]).predict_proba(X[200:]))
    fits = (
        LogisticRegression(C=C, solver="newton-cg").fit(X[:200], y[:200])
        for C in (0.01, 0.1, 1, 10)
    )
    assert ours < 0.8 * min(log_loss(y[200:], fit.predict_proba(X[200:])) for fit in fits)


@pytest.mark.slow
def test_pure_noise_gives_neither_confidence_nor_a_flattering_score():
    X, y = np.random.RandomState(0).normal(size=(560, 400)), np.arange(560) % 2
    model = AutoGECClassifier().fit(X[:60], y[:60])
    assert model.cv_loss_ > 0.6 and log_loss(y[60:], model.predict_proba(X[60:])) < 0.76


def test_outliers_an_id_and_a_class_of_one_row_do_little_harm():
    X, y = mixed(1200)
    clean = AutoGECClassifier().fit(X[:200], y[:200]).score(X[200:], y[200:])
    X["id"] = [f"p{i}" for i in X.index]
    X.loc[[5, 300], "age"], y[0] = 1e12, "rare"
    model = AutoGECClassifier().fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > clean - 0.03 > 0.7
    assert model.feature_importances_[-1] < 0.01 and len(model.classes_) == 3


@pytest.mark.slow
def test_sparse_counts_work():
    rng = np.random.RandomState(0)
    y = np.arange(400) % 2
    X = sparse.csr_array(rng.poisson(rng.gamma(0.3, 0.1, (2, 1500))[y]))
    assert AutoGECClassifier().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.95


def test_missingness_itself_can_be_evidence():
    X, y = numbers(300, "a")
    X["a"] = np.where(y, np.nan, np.random.RandomState(0).normal(size=300))
    assert AutoGECClassifier().fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize("structure", [nx.Graph([("a", "e"), ("y", "a")]), ThinJunctionTree(3)])
def test_a_users_structure_is_one_more_candidate(structure):
    X, y = numbers()
    model = AutoGECClassifier(structure, class_node="y").fit(X, y)
    assert "given structure" in set(model.candidates_["name"]) & set(model.path_["name"])
    assert model.candidates_["weight"].min() >= 0 and model.candidates_["loss"].max() < 0.6
    assert set(model.markov_network_) == set(X)


def test_grouped_folds_see_through_nearly_repeated_rows():
    rng = np.random.RandomState(0)
    groups = np.repeat(np.arange(40), 5)
    X, y = rng.normal(size=(40, 10))[groups], groups % 2
    X += rng.normal(scale=0.01, size=X.shape)
    assert AutoGECClassifier().fit(X, y).cv_accuracy_ > 0.95
    for cv in ("auto", GroupKFold(4)):
        assert AutoGECClassifier(cv=cv).fit(X, y, groups=groups).cv_accuracy_ < 0.8


def test_a_spent_time_budget_stops_after_the_first_fit(capsys):
    X, y = numbers()
    model = AutoGECClassifier(time_budget=1e-6, verbose=1).fit(X, y)
    assert model.path_["name"].tolist() == ["main effects"] and model.score(X, y) > 0.7
    assert "fits" in capsys.readouterr().err


@pytest.mark.slow
def test_class_weight_moves_the_decision():
    X, y = mixed(600)
    plain, weighted = (AutoGECClassifier(class_weight=w).fit(X, y) for w in (None, {"ill": 8}))
    shift = np.median(plain.decision_function(X) - weighted.decision_function(X))
    assert shift == pytest.approx(np.log(8), abs=0.7)


MODELS = [
    AutoGECClassifier(),
    GECClassifier(),
    GECClassifier(basis="spline", refine=1.0, standardize=True),
]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_contributions_sum_to_the_score(model, n_classes):
    X, y = mixed()
    y = y.mask((X["dose"] > 3) & (n_classes == 3), "dosed")
    X = X.set_axis(X.index[::-1])
    scores = model.fit(X, y).decision_function(X)
    scores = np.column_stack([-scores, scores]) if n_classes == 2 else scores
    parts = model.explain(X)
    assert parts.index.equals(X.index) and list(parts)[:5] == ["baseline", *X]
    assert_allclose(
        parts.sum(axis=1), scores[:, 1] if n_classes == 2 else scores.max(axis=1), atol=1e-9
    )
    for k, label in enumerate(model.classes_):
        assert_allclose(model.explain(X, label).sum(axis=1), scores[:, k], atol=1e-9)


def test_a_contribution_depends_on_its_own_columns_alone():
    X, y = mixed(missing=0)
    model = AutoGECClassifier().fit(X, y)
    changed = (model.explain(X) - model.explain(X.assign(age=30.0))).abs().max() > 1e-12
    assert changed.equals(pd.Series(["age" in name for name in changed.index], changed.index))


def test_the_planted_interaction_ranks_first():
    X, y = mixed(600)
    top = AutoGECClassifier().fit(X, y).importances(X).iloc[0]
    assert (top["feature"], top["partner"]) == ("age", "smokes")


def test_two_features_that_tell_nothing_alone_are_found_among_many():
    X = np.random.RandomState(0).normal(size=(1000, 20))
    y = X[:, 3] * X[:, 7] > 0
    model = AutoGECClassifier().fit(X[:500], y[:500])
    assert model.score(X[500:], y[500:]) > 0.93
    assert model.importances(X).index[0] == "x3 \u00d7 x7"
