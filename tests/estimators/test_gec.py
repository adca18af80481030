import itertools
import pickle
import tracemalloc

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork, FactorGraph, JunctionTree
from scipy.special import softmax
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier
from gecpgm.structure import CliqueTree, Factorization, bethe, kikuchi, thin_junction_tree
from tests.examples import as_sets, bits, mixed, numbers


def logistic(**options):
    return LogisticRegression(solver="newton-cg", tol=1e-11, max_iter=500, **options)


@pytest.mark.slow
@parametrize_with_checks(
    [
        GECClassifier(),
        GECClassifier(basis="spline", pooling="tempered"),
        GECClassifier(basis="smooth"),
        CliqueBayesClassifier(),
        AutoGECClassifier(),
    ]
)
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_triangle_is_logistic_regression(n_classes, standardize):
    X, y = numbers(columns="abc", n_classes=n_classes)
    model = GECClassifier(nx.cycle_graph("abc"), C=0.3, standardize=standardize).fit(X, y)
    oracle = make_pipeline(StandardScaler(with_std=standardize), logistic(C=0.3)).fit(X, y)
    assert_allclose(model.predict_proba(X), oracle.predict_proba(X), atol=1e-6)
    assert_allclose(
        (X.to_numpy() @ model.coef_.T + model.intercept_).squeeze(), model.decision_function(X)
    )
    assert_allclose(model.submodels_[0].coef_, model.coef_)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "counts",
    [
        {"ab": 1, "cd": 1, "e": 1},
        {"ab": 1, "ac": 1, "ad": 1, "a": -2, "e": 1},
        {"abc": 0.5, "de": 0.5, "ab": 0.5, "cde": 0.5},
    ],
)
def test_any_factorization_equals_its_composition_from_scikit_learn_fits(counts, n_classes):
    X, y = numbers(n_classes=n_classes)
    log_prior = np.log(np.bincount(y) / len(y))
    evidence = [
        logistic().fit(X[list(r)], y).predict_log_proba(X[list(r)]) - log_prior for r in counts
    ]
    model = GECClassifier(Factorization((tuple(r), c) for r, c in counts.items())).fit(X, y)
    expected = softmax(log_prior + np.tensordot(list(counts.values()), evidence, 1), axis=1)
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    assert_allclose(model.region_scores(X), np.stack(evidence, axis=1), atol=1e-5)


def test_saturated_pairs_equal_the_maximum_likelihood_tan():
    X, y = bits()
    edges = [("a", "b"), ("b", "c"), ("b", "d")]
    tan = DiscreteBayesianNetwork([*edges, *(("y", name) for name in X)]).fit(X.assign(y=y))
    grid = pd.DataFrame(itertools.product([0, 1], repeat=4), columns=X.columns)
    expected = [
        VariableElimination(tan).query(["y"], row, show_progress=False).values
        for row in grid.to_dict("records")
    ]
    model = GECClassifier(tan, class_node="y", basis="quadratic", C=1e10, tol=1e-9).fit(X, y)
    assert_allclose(model.predict_proba(grid), expected, atol=1e-8)
    assert model.term_names_ == ["a", "b", "c", "d", "a * b", "b * c", "b * d"]


def test_the_quadratic_basis_is_plain_squares_and_products():
    X, y = numbers(columns="ab")
    expanded = X.assign(aa=X["a"] ** 2, ab=X["a"] * X["b"], bb=X["b"] ** 2)
    model = GECClassifier("full", basis="quadratic").fit(X, y)
    assert model.term_names_ == ["a", "b", "a^2", "a * b", "b^2"]
    assert_allclose(model.coef_, logistic().fit(expanded, y).coef_, atol=1e-6)


def test_class_weight_acts_once_on_fifty_regions():
    rng = np.random.RandomState(0)
    y = (rng.uniform(size=4000) < 0.3) * 1
    X = rng.normal(size=(4000, 50)) + 0.1 * y[:, None]
    plain, weighted = (
        GECClassifier("independent", class_weight=w).fit(X, y) for w in (None, {1: 5})
    )
    shift = weighted.decision_function(X) - plain.decision_function(X)
    assert shift.mean() == pytest.approx(np.log(5), abs=0.05)


@pytest.mark.parametrize("source", [numbers, bits])
def test_a_region_with_nothing_observed_says_nothing(source):
    X, y = source(400, "abcd", 3)
    X = X.mask(np.random.RandomState(0).uniform(size=X.shape) < 0.2)
    model = GECClassifier([["a", "b"], ["c", "d"]]).fit(X, y)
    assert_allclose(model.predict_proba(X[:1] * np.nan)[0], np.bincount(y) / len(y))
    seen = X[["a", "b"]].notna().any(axis=1)
    filled = X[["a", "b"]].fillna(X[["a", "b"]].mean())[seen]
    ratio = (
        logistic().fit(filled, y[seen]).predict_proba(filled)
        / np.bincount(y[seen])
        * np.bincount(y)
    )
    found = model.predict_proba(X[seen].assign(c=np.nan, d=np.nan))
    assert_allclose(found, ratio / ratio.sum(axis=1, keepdims=True), atol=1e-6)


def test_a_class_that_never_observes_a_region_is_not_ruled_out_by_it():
    X, y = numbers(300, "ab", 3)
    X.loc[y == 2, "b"] = np.nan
    evidence = GECClassifier("independent").fit(X, y).region_scores(X.fillna(0))[:, 1, 2]
    assert np.abs(np.median(evidence)) < 1.5


def factor_graph():
    graph = FactorGraph()
    graph.add_edges_from([("a", "f"), ("b", "f"), ("b", "g"), ("c", "g")])
    return graph


@pytest.mark.parametrize(
    "structure",
    [
        nx.path_graph("abc"),
        nx.DiGraph([("a", "b"), ("b", "c"), ("outcome", "a")]),
        DiscreteMarkovNetwork([("a", "b"), ("b", "c")]),
        factor_graph(),
        JunctionTree([(("a", "b"), ("b", "c"))]),
        CliqueTree([["a", "b"], ["b", "c"]], [(0, 1)]),
        [{"a", "b"}, {"c", "b"}],
        np.array([[0, 1], [1, 2]]),
        Factorization({("a", "b"): 1, ("b", "c"): 1, ("b",): -1}),
    ],
)
def test_every_form_of_a_structure_gives_the_same_regions(structure):
    X, y = numbers(columns="abcz")
    model = clone(GECClassifier(structure)).fit(X, pd.Series(y, name="outcome"))
    assert model.factorization_ == Factorization(
        {("a", "b"): 1, ("b", "c"): 1, ("b",): -1, ("z",): 1}
    )
    assert isinstance(model.markov_network_, DiscreteMarkovNetwork) and set(
        model.markov_network_
    ) == set(X)
    assert isinstance(model.junction_tree_, JunctionTree)
    assert as_sets(model.junction_tree_) == as_sets(["ab", "bc", "z"])
    assert "GECClassifier(" in repr(model)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


def test_a_forest_with_a_lone_node_uses_every_feature():
    X, y = numbers(columns="abcdz")
    graph = nx.Graph(["ab", "cd"])
    graph.add_node("z")
    model = GECClassifier(graph).fit(X, y)
    assert as_sets(model.clique_tree_.cliques) == as_sets(["ab", "cd", "z"]) and model.coef_.all()


def test_an_integer_label_wins_over_a_position():
    X, y = numbers(columns=[2, 7, 0])
    assert as_sets(GECClassifier([[0, 1]]).fit(X, y).factorization_.regions) == as_sets(
        [[0, 7], [2]]
    )


def test_loops_go_through_the_approximation():
    X, y = numbers(columns="abcd")
    square = nx.cycle_graph("abcd")
    with pytest.warns(UserWarning, match="merged into cliques of up to 3"):
        GECClassifier(list(square.edges)).fit(X, y)
    assert GECClassifier(list(square.edges), approximation="kikuchi").fit(
        X, y
    ).factorization_ == kikuchi(square)
    model = GECClassifier(square, approximation="bethe").fit(X, y)
    assert model.factorization_ == bethe(square) and model.junction_tree_ is None
    assert (
        GECClassifier(square, approximation=lambda g: thin_junction_tree(g, 2))
        .fit(X, y)
        .clique_tree_.width
        == 1
    )
    with pytest.warns(UserWarning, match="not balanced: the counts of 'b'"):
        GECClassifier(Factorization({("a", "b"): 1, ("b", "c"): 1})).fit(X, y)


def test_an_unknown_node_suggests_the_nearest_column_and_class_node():
    with pytest.raises(
        ValueError, match="'agee' is in the structure but not in X. Did you mean 'age'.*class_node"
    ):
        GECClassifier([["agee", "job"]]).fit(*mixed(30))


def test_a_clique_of_240_needs_memory_in_proportion_to_the_data():
    X = np.random.RandomState(0).randint(2, size=(2000, 240)).astype(float)
    graph = nx.complete_graph(240)
    tracemalloc.start()
    model = GECClassifier(graph).fit(X, X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * X.nbytes and len(model.junction_tree_) == 1


def test_a_basis_too_large_is_refused_by_name():
    X = np.random.RandomState(0).normal(size=(100, 6000))
    with pytest.raises(ValueError, match=r"region \{0, 1, .* 6,000 in all\} is too large"):
        GECClassifier("full", basis="quadratic").fit(X, np.arange(100) % 2)


def test_a_column_of_unique_words_is_not_expanded_densely():
    X, y = numbers(30_000, "a")
    X["id"] = [f"row {i}" for i in X.index]
    model = GECClassifier().fit(X, y)
    assert_allclose(
        model.predict_proba(X[:9].assign(id="new")),
        GECClassifier().fit(X[["a"]], y).predict_proba(X[["a"]][:9]),
        atol=1e-9,
    )


def test_it_works_inside_scikit_learns_meta_estimators():
    X, y = numbers(columns="abc")
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), GECClassifier())
    grid = {
        "gecclassifier__structure": [
            "independent",
            nx.path_graph("abc"),
            DiscreteMarkovNetwork([("a", "c")]),
        ]
    }
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", error_score="raise").fit(X, y)
    assert search.best_index_ == 1
    assert CalibratedClassifierCV(search.best_estimator_).fit(X, y).score(X, y) > 0.7


def test_verbose_shows_progress_on_stderr(capsys):
    GECClassifier(verbose=1).fit(*numbers())
    shown = capsys.readouterr()
    assert "7/7" in shown.err and not shown.out
