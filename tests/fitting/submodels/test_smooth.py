import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from gecpgm import GECClassifier
from gecpgm.discovery import InteractionSearch
from tests.examples import mixed, numbers, planted, towns_and_a_triple


def smooth(structure, **options):
    return GECClassifier(structure, basis="smooth", **options)


def test_a_line_stays_a_line_a_curve_is_followed_and_noise_gets_little():
    rng = np.random.RandomState(0)
    X = pd.DataFrame(rng.uniform(-2, 2, (1900, 3)), columns=["line", "curve", "noise"])
    y = X["line"] + 2 * np.sin(2.5 * X["curve"]) + rng.logistic(size=1900) > 0
    parts = smooth("full").fit(X, y).explain(X)
    assert list(parts) == ["baseline", *X] and (parts["noise"] == 0).all()
    oracle = LogisticRegression(C=1e6).fit(
        np.column_stack([X["line"], np.sin(2.5 * X["curve"])]), y
    )
    assert_allclose(parts["line"], oracle.coef_[0, 0] * (X["line"] - X["line"].mean()), rtol=0.03)
    assert (parts["curve"] - 2 * np.sin(2.5 * X["curve"])).std() < 0.25


def test_a_thousand_levels_are_shrunk_nearly_as_the_true_prior_would():
    rng = np.random.RandomState(0)
    code, effects = rng.randint(1000, size=8000), rng.normal(size=1000)
    y = effects[code] + rng.logistic(size=8000) > 0
    model = smooth("independent", categorical_features=[0]).fit(code[:, None], y)
    oracle = LogisticRegression(C=1).fit(sparse.eye_array(1000, format="csr")[code], y)
    seen = np.unique(code)
    ours, best = model.decision_function(seen[:, None]), oracle.coef_[0, seen]
    assert np.corrcoef(ours, best)[0, 1] > 0.99
    assert np.std(ours - effects[seen]) < 1.05 * np.std(best - effects[seen])
    assert model.coef_.shape[1] == len(model.term_names_) == len(model.submodels_[0].term_names_)


@pytest.mark.slow
@pytest.mark.parametrize("approximation", ["junction_tree", "bethe", "tree_reweighted"])
@pytest.mark.parametrize("source", [mixed, towns_and_a_triple, lambda: numbers(300, "abcd", 3)])
def test_regions_are_fitted_alone_and_pooled_by_their_counts(approximation, source):
    X, y = source()
    model = smooth(nx.cycle_graph(list(X)), approximation=approximation).fit(X, y)
    evidence = model.region_scores(X)
    pooled = np.log(model.class_prior_) + model.factorization_.counting_numbers @ evidence
    assert_allclose(model.predict_log_proba(X), log_softmax(pooled, axis=1), atol=1e-8)
    region = list(model.factorization_.regions[0])
    seen = X[region].notna().any(axis=1)
    alone = smooth("full").fit(X[region], y).region_scores(X[region])
    assert_allclose(evidence[seen, 0], alone[seen, 0], atol=1e-3)
    assert_allclose(
        model.explain(X, model.classes_[1]).sum(axis=1),
        model.decision_function(X).reshape(len(X), -1)[:, min(1, len(model.classes_) - 2)],
        atol=1e-8,
    )


@pytest.mark.slow
def test_refinement_mends_what_pooling_counts_twice_and_keeps_to_the_graph():
    X, y, score = planted(3000)
    X = np.column_stack([X, X[:, 6] + 0.1 * X[:, 9]])
    graph = nx.Graph([(0, 4), (2, 8)])
    pooled, refined = (smooth(graph, refine=r).fit(X[:1000], y[:1000]) for r in (None, "cv"))
    losses = [log_loss(y[1000:], m.predict_proba(X[1000:])) for m in (pooled, refined)]
    assert losses[1] < min(losses[0] - 0.01, log_loss(y[1000:], expit(score[1000:])) + 0.05)
    assert list(refined.explain(X))[12:] == ["x0 \u00d7 x4", "x2 \u00d7 x8"]
    stiff = smooth(graph, refine=1e9).fit(X[:1000], y[:1000])
    assert_allclose(stiff.predict_proba(X), pooled.predict_proba(X), atol=1e-3)


@pytest.mark.slow
def test_the_search_gives_it_a_structure():
    X, y, _ = planted(2000, triple=True)
    model = smooth(InteractionSearch(), refine="cv").fit(X, y)
    assert (1, 5, 8) in model.clique_tree_.cliques
    assert model.importances(X).index[0] == "x1 \u00d7 x5 \u00d7 x8"


def test_a_penalty_of_the_users_is_refused():
    with pytest.raises(ValueError, match="clashes with C"):
        smooth("full", C=3).fit(*numbers())


@pytest.mark.parametrize("weight", [10, 1e4, 0.01])
def test_the_same_weight_on_every_row_changes_nothing(weight):
    X, y = numbers(300)
    expected = smooth("full").fit(X, y).predict_proba(X)
    found = smooth("full").fit(X, y, sample_weight=np.full(300, weight)).predict_proba(X)
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_an_infinite_refinement_penalty_changes_nothing():
    X, y = numbers(300)
    expected = smooth("independent").fit(X, y).predict_proba(X)
    assert_allclose(
        smooth("independent", refine=np.inf).fit(X, y).predict_proba(X), expected, atol=1e-6
    )


def test_a_learned_refinement_is_not_spoilt_by_one_huge_column():
    X, y, _ = planted(600)
    model = GECClassifier([(0, 4), (2, 8)], basis="quadratic", refine="cv")
    plain, huge = (
        log_loss(y, model.fit(x, y).predict_proba(x)) for x in (X, X * np.r_[np.ones(9), 1e6])
    )
    assert huge == pytest.approx(plain, rel=0.02)
