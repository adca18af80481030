"""What Auto shows is what predicts, and its arguments bound both."""

import itertools
from functools import cache

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

from gecpgm import AutoGECClassifier
from gecpgm.structure import validate
from tests.examples import as_sets, mixed, planted, towns_and_a_triple


def wine():
    X, y = load_wine(return_X_y=True)
    return X[:, :7], y


DATA = {
    "planted": lambda: planted(600)[:2],
    "wine": wine,
    "mixed": mixed,
    "towns": towns_and_a_triple,
}
CASES = [
    ("planted", {}),
    ("mixed", {}),
    ("towns", {}),
    ("wine", {"interactions": 3}),
    ("wine", {"interactions": "all"}),
    ("wine", {"interactions": ((0, 1), (2, 4, 6))}),
    ("wine", {"max_clique_size": 2}),
    ("wine", {"interactions": "all", "forbidden_edges": ((0, 6),)}),
]


@cache
def fitted(case):
    name, arguments = CASES[case]
    X, y = DATA[name]()
    return pd.DataFrame(X), y, AutoGECClassifier(**arguments).fit(pd.DataFrame(X), y)


each_case = pytest.mark.parametrize("case", range(len(CASES)))


@pytest.mark.slow
@each_case
def test_two_columns_interact_in_the_score_exactly_where_the_graph_has_an_edge(case):
    X, _, model = fitted(case)
    other = X.sample(frac=1, random_state=0).set_axis(X.index)

    def score(*swapped):
        rows = X.copy()
        rows[list(swapped)] = other[list(swapped)]
        return model.decision_function(rows)

    for u, v in itertools.combinations(X, 2):
        difference = score(u, v) - score(u) - score(v) + model.decision_function(X)
        assert (np.abs(difference).max() > 1e-9) == model.graph_.has_edge(u, v), (u, v)


@each_case
def test_the_tree_the_path_and_the_explanation_hold_the_same_interactions(case):
    X, _, model = fitted(case)
    cliques = as_sets(model.clique_tree_.cliques)
    assert all(any(set(each) <= clique for clique in cliques) for each in model.interactions_)
    assert validate(model.clique_tree_, graph=model.graph_)
    ranking = model.importances(X)
    ranked = ranking.index[ranking["partner"].notna()].tolist()
    assert ranked == [" \u00d7 ".join(map(str, each)) for each in model.interactions_]
    assert list(model.explain(X))[1 + X.shape[1] :] == sorted(
        ranked, key=list(model.explain(X)).index
    )
    (row,) = model.path_[model.path_["chosen"]].itertuples()
    assert (row.n_interactions, row.largest_clique) == (len(ranked), max(map(len, cliques)))
    assert row.loss == model.cv_loss_ and model.path_["n_interactions"].is_monotonic_increasing


def test_an_edges_weight_is_its_interactions_deviation():
    X, _, model = fitted(0)
    for u, v in model.interactions_:
        deviation = model.explain(X)[f"{u} \u00d7 {v}"].std(ddof=0)
        assert model.graph_.edges[u, v]["weight"] == pytest.approx(deviation)


@pytest.mark.slow
@pytest.mark.parametrize("interactions", ["auto", "all"])
def test_an_interaction_holds_nothing_that_its_columns_explain_alone(interactions):
    rng = np.random.RandomState(0)
    X = rng.normal(size=(1500, 3))
    X[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]  # so their product is mostly a square
    y = 3 * X[:, 0] * X[:, 1] - 2 * X[:, 0] ** 2 + rng.logistic(size=1500) > 0
    part = AutoGECClassifier(interactions=interactions).fit(X, y).explain(X)["x0 \u00d7 x1"]
    alone = SplineTransformer(knots="quantile", extrapolation="constant").fit_transform(
        X[:, :2].clip(-2, 2)
    )
    raw = X[:, 0] * X[:, 1]
    assert LinearRegression().fit(alone, raw).score(alone, raw) > 0.6
    assert LinearRegression().fit(alone, part).score(alone, part) < 0.03
    assert abs(part.mean()) < 1e-9 < part.std() - 0.2


def test_the_arguments_bound_the_model():
    three, every, listed, forest, forbidden = (fitted(case)[2] for case in range(3, 8))
    assert len(three.interactions_) <= 3 and three.path_["n_interactions"].max() == 3
    assert every.graph_.number_of_edges() == 21
    assert set(listed.interactions_) == {(0, 1), (2, 4, 6)}
    assert nx.is_forest(forest.graph_) and forest.path_["largest_clique"].max() <= 2
    assert list(nx.non_edges(forbidden.graph_)) == [(0, 6)]
    assert AutoGECClassifier(interactions=0).fit(*planted(300)[:2]).interactions_ == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"interactions": "some"}, "interactions, if not"),
        ({"interactions": -1}, "interactions must"),
        ({"interactions": 0.5}, "interactions must"),
        ({"interactions": ["age", "dose"]}, "tuples of two or three columns; it holds 'age'"),
        ({"interactions": [("age", "does")]}, "'does'"),
        ({"interactions": "all", "max_clique_size": 2}, "need a clique of 4"),
        (
            {"interactions": [("age", "job")], "forbidden_edges": [("job", "age")]},
            "forbidden_edges",
        ),
        ({"max_clique_size": 0}, "max_clique_size must"),
    ],
)
def test_arguments_that_make_no_sense_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        AutoGECClassifier(**arguments).fit(*mixed())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_planted_pairs_are_found_and_the_posterior_is_near_the_truth(seed):
    X, y, score = planted(3000, seed)
    model = AutoGECClassifier().fit(X[:1000], y[:1000])
    assert set(model.interactions_) == {(0, 4), (2, 8)}
    excess = log_loss(y[1000:], model.predict_proba(X[1000:])) - log_loss(
        y[1000:], expit(score[1000:])
    )
    assert excess < 0.05


@pytest.mark.slow
def test_a_triple_with_no_pair_in_it_is_found():
    X, y, _ = planted(2000, triple=True)
    model = AutoGECClassifier().fit(X, y)
    assert model.interactions_ == [(1, 5, 8)] and (1, 5, 8) in model.clique_tree_.cliques
    assert model.importances(X).loc["x1 \u00d7 x5 \u00d7 x8", "partner"] == ("x5", "x8")
    assert_allclose(model.explain(X).sum(axis=1), model.decision_function(X), atol=1e-9)


@pytest.mark.slow
def test_it_goes_dense_on_pixels_and_the_path_shows_why():
    X, y = load_digits(return_X_y=True)
    model = AutoGECClassifier().fit(X[:500], y[:500])
    losses = model.path_.set_index("name")["loss"]
    assert len(model.interactions_) > 500 and losses["all pairs"] == model.cv_loss_
    assert losses["all pairs"] < 0.9 * losses["main effects"]


def test_a_long_table_finds_a_spike_that_no_curve_can():
    rng = np.random.RandomState(0)
    X = np.column_stack([rng.randint(100, size=8000), rng.normal(size=8000)])
    y = 4.0 * (X[:, 0] == 37) - 1 + X[:, 1] + rng.logistic(size=8000) > 0
    before, at, after = AutoGECClassifier().fit(X, y).decision_function([[36, 0], [37, 0], [38, 0]])
    assert at - max(before, after) > 1.5


@pytest.mark.slow
def test_the_gecs_of_the_prior_mean_help_with_few_rows():
    def losses(seed):
        rng = np.random.RandomState(seed)
        y, X = np.arange(1040) % 2, rng.normal(size=(1040, 12))
        for j in range(1, 12):  # a chain whose links are stronger in one class
            X[:, j] = np.where(y, 0.8, 0.2) * X[:, j - 1] + np.where(y, 0.6, 0.98) * X[:, j]
        model = AutoGECClassifier().fit(X[:40], y[:40])
        products = PolynomialFeatures().fit_transform(X)
        plain = (LogisticRegression(C=C).fit(products[:40], y[:40]) for C in (0.01, 0.1, 1))
        best = min(log_loss(y[40:], each.predict_proba(products[40:])) for each in plain)
        return log_loss(y[40:], model.predict_proba(X[40:])), best

    with_gecs, products_alone = np.sum([losses(seed) for seed in range(3)], axis=0)
    assert with_gecs < 0.95 * products_alone


@pytest.mark.parametrize(
    "arguments",
    [{"interactions": [(0, 10)]}, {"interactions": "all", "time_budget": 1e-6}],
)
def test_an_interaction_that_was_asked_for_is_never_left_out_in_silence(arguments):
    X, y, _ = planted(100)
    with pytest.warns(UserWarning, match="The model lacks"):
        AutoGECClassifier(**arguments).fit(np.column_stack([X, np.ones(100)]), y)
