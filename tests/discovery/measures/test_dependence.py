import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.covariance import graphical_lasso
from sklearn.metrics import mutual_info_score

from gecpgm.data import encode_sample
from gecpgm.discovery import (
    ChordalSearch,
    ChowLiu,
    GraphicalLasso,
    ThinJunctionTree,
    check_independence,
)
from gecpgm.discovery.learners.lasso import sparse_precision
from gecpgm.discovery.measures import dependence
from gecpgm.discovery.measures.variables import Variable
from tests.examples import as_sets, bits, numbers

CURVES = [np.square, lambda m: np.sin(3 * m)]


def fork(curve, n, seed, uneven=False):
    rng = np.random.RandomState(seed)
    m = rng.normal(size=n)
    ends = curve(m) + rng.normal(size=(2, n)) * (0.2 + np.abs(m) / 2 if uneven else 0.5)
    return pd.DataFrame({"l": ends[0], "m": m, "r": ends[1]}), rng.randint(2, size=n)


def two_pairs_and_an_outlier():
    X = pd.DataFrame(np.random.RandomState(0).normal(size=(600, 4)), columns=list("abcd"))
    X[["b", "d"]] += X[["a", "c"]].to_numpy()
    X.loc[0, ["a", "c"]] = 9999
    return X, np.arange(600) % 2


@pytest.mark.parametrize("learner", [ChowLiu(), ThinJunctionTree(3), ChordalSearch()])
@pytest.mark.parametrize("source", [numbers, bits])
def test_noise_with_many_levels_is_a_leaf_at_most(learner, source):
    X, y = source(1000)
    X["noise"] = pd.Categorical(np.random.RandomState(1).randint(30, size=1000))
    assert learner.fit(X, y).graph_.degree["noise"] <= 1


def test_no_edge_to_noise_looks_stable():
    X, y = bits(1000)
    X["noise"] = pd.Categorical(np.random.RandomState(1).randint(30, size=1000))
    shares = ChowLiu(n_bootstrap=20, random_state=0).fit(X, y).edge_stability_
    assert all(share < 0.5 for edge, share in shares.items() if "noise" in edge)


def test_a_strength_between_categories_is_information_less_its_degrees_of_freedom():
    rng = np.random.RandomState(0)
    a = rng.randint(3, size=400)
    b = a + rng.randint(2, size=400)
    graph = ChowLiu().fit(pd.DataFrame({"a": a, "b": b}).astype("category")).graph_
    assert graph.edges["a", "b"]["weight"] == pytest.approx(mutual_info_score(a, b) - 2 * 3 / 400)


def test_a_strength_between_gaussians_is_their_information():
    X = np.random.RandomState(0).multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], 2000)
    nats = -np.log(1 - np.corrcoef(X.T)[0, 1] ** 2) / 2
    assert ChowLiu().fit(X).graph_.edges[0, 1]["weight"] == pytest.approx(nats, rel=0.1)


@pytest.mark.parametrize("learner", [ChordalSearch(), GraphicalLasso()])
def test_one_outlier_misleads_no_learner(learner):
    assert as_sets(learner.fit(*two_pairs_and_an_outlier()).graph_.edges) == as_sets(["ab", "cd"])


def test_one_outlier_in_a_sparse_table_misleads_no_learner():
    X, y = two_pairs_and_an_outlier()
    graph = ChordalSearch().fit(sparse.csr_array(X.to_numpy()), y).graph_
    assert sorted(graph.edges) == [(0, 1), (2, 3)]


def test_one_outlier_neither_raises_nor_hides_an_alarm():
    tests = check_independence([["a", "b"]], *two_pairs_and_an_outlier())
    assert tests.loc[tests["rejected"], ["u", "v"]].to_numpy().tolist() == [["c", "d"]]


@pytest.mark.parametrize("curve", CURVES)
def test_curved_edges_are_found(curve):
    assert as_sets(ChordalSearch().fit(*fork(curve, 1000, 0)).graph_.edges) == as_sets(["lm", "mr"])


@pytest.mark.slow
@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("uneven", [False, True])
def test_curves_rarely_raise_a_false_alarm(curve, uneven):
    runs = (
        check_independence(nx.path_graph("lmr"), *fork(curve, 500, s, uneven)) for s in range(50)
    )
    assert sum(tests["rejected"].any() for tests in runs) <= 7


def test_dependence_without_correlation_is_found_without_a_class():
    rng = np.random.RandomState(0)
    angle = rng.uniform(0, 2 * np.pi, 500)
    ring = np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.2, (500, 2))
    assert check_independence([[0], [1]], ring)["rejected"].all()
    assert ChordalSearch().fit(ring).graph_.has_edge(0, 1)


def test_small_weights_do_not_make_the_rows_fewer():
    X, y = numbers(300)
    scaled = ChowLiu().fit(X, y, np.full(300, 1 / 300))
    assert scaled.clique_tree_ == ChowLiu().fit(X, y).clique_tree_


@pytest.mark.parametrize("n_rows", [10, 5000])
def test_the_lasso_joins_gauges_of_two_signals_and_leaves_a_constant_alone(n_rows):
    rng = np.random.RandomState(0)
    X = rng.normal(size=(n_rows, 2)) @ rng.normal(size=(2, 30))
    X += rng.normal(0, 0.01, X.shape)
    X = np.column_stack([X, X[:, 0], np.ones(n_rows)])
    graph = GraphicalLasso().fit(X, np.arange(n_rows) % 2).graph_
    assert graph.has_edge(0, 30) and graph.degree[31] == 0


def test_the_lassos_solver_agrees_with_scikit_learns():
    correlation = np.corrcoef(np.random.RandomState(0).normal(size=(8, 200)).cumsum(axis=0))
    expected = graphical_lasso(correlation, 0.1, tol=1e-8, enet_tol=1e-10)[1]
    np.testing.assert_allclose(sparse_precision(correlation, 0.1, 500), expected, atol=0.03)


def test_a_strength_is_the_same_from_either_end_and_in_the_whole_matrix():
    X, y = fork(np.square, 600, 0)
    X = X.assign(kind=pd.qcut(X["l"], 3), twin=X["m"], gappy=X["r"].where(X["m"] < 1))
    measure = dependence.measure_dependence(encode_sample(ChowLiu(), X, y)[2])
    features = np.arange(X.shape[1])
    by_row = np.vstack([measure.pairs(np.array([u]), features) for u in features])
    np.testing.assert_allclose(by_row, by_row.T, atol=1e-9)
    np.testing.assert_allclose(measure.pairs(features, features), by_row, atol=1e-9)


@pytest.mark.parametrize("given", [False, True])
def test_the_basis_of_a_column_of_mostly_zeros_is_orthonormal(given):
    rng = np.random.RandomState(0)
    column, weights = rng.rand(400) * (rng.rand(400) < 0.05), rng.uniform(0.5, 2, 400)
    basis = Variable(column, weights).basis(given)
    np.testing.assert_allclose(basis @ weights, 0, atol=1e-9)
    np.testing.assert_allclose(basis * weights @ basis.T, np.eye(len(basis)), atol=1e-9)
