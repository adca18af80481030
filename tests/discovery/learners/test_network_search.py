import itertools
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from gecpgm import load, save
from gecpgm.discovery import ChordalSearch, NetworkSearch, ThinJunctionTree
from gecpgm.discovery.measures.information import Node, parent_score
from gecpgm.discovery.measures.variables import Variable
from gecpgm.structure import validate


def draw(n_rows, names):
    rng = np.random.RandomState(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, len(names))), columns=list(names))
    return X, rng.randint(2, size=n_rows), rng


def edges(learner, X, y, **options):
    return {"".join(sorted(edge)) for edge in learner.fit(X, y, **options).graph_.edges}


def loop():
    """a - b - c - e and a - d - e: marrying c and d leaves a square without a chord."""
    X, y, _ = draw(1500, "abcdez")
    X["b"] += X["a"]
    X["c"] += 2 * np.sin(X["b"])
    X["d"] += X["a"] ** 2
    X["e"] += X["c"] + np.abs(X["d"])
    return X, y


LOOP = {"ab", "bc", "ad", "cd", "ce", "de"}


def test_a_curved_loop_is_found_without_a_chord_despite_outliers():
    X, y = loop()
    X.iloc[:15] = 9999.0
    assert edges(NetworkSearch(), X, y) == LOOP


def test_a_category_between_two_numbers_separates_them():
    X, y, rng = draw(1500, "abc")
    level = np.digitize(2 * X["a"] + rng.logistic(size=1500), [-1, 1])
    X["b"], X["c"] = np.array(list("pqr"))[level], X["c"] + 2 * (level == 1)
    X["z"] = [f"z{k}" for k in rng.randint(30, size=1500)]
    assert edges(NetworkSearch(), X, y) == {"ab", "bc"}


def test_gaps_in_the_middle_of_a_chain_do_not_join_its_ends():
    X, y, rng = draw(2000, "abc")
    X = X.cumsum(axis=1)
    X["b"] = X["b"].mask(rng.rand(2000) < 0.3)
    assert edges(NetworkSearch(), X, y) == {"ab", "bc"}


def test_dependence_is_given_the_class_even_where_it_flips_with_it():
    X, y, _ = draw(600, "abcd")
    X = X.assign(a=X["a"] + 9 * y, b=X["b"] + 9 * y, d=X["d"] + X["c"] * (2 * y - 1))
    assert edges(NetworkSearch(), X, y) == {"cd"}


def test_a_forbidden_edge_is_not_made_by_marrying_parents_and_a_required_one_is_kept():
    found = edges(NetworkSearch(required_edges=[("z", "a")], forbidden_edges=[("c", "d")]), *loop())
    assert "az" in found and "cd" not in found


def test_one_parent_each_gives_a_forest():
    assert nx.is_forest(NetworkSearch(1).fit(*loop()).graph_)


def test_weights_choose_the_rows_that_count():
    X, y, _ = draw(800, "abc")
    first = np.arange(800) < 400
    X["a"] += np.where(first, X["b"], X["c"])
    assert edges(NetworkSearch(), X, y, sample_weight=np.where(first, 1, 1e-3)) == {"ab"}


@pytest.mark.parametrize("n_rows", [2, 15, 200])
def test_degenerate_columns_and_few_rows_give_a_valid_structure(n_rows):
    X, _, _ = draw(n_rows, "abcdefghijklmnopq")
    X = X.assign(
        copy=X["a"], empty=np.nan, flat=1.0, huge=X["b"] * 1e100, id=[f"r{i}" for i in X.index]
    )
    X["rare"] = np.where(X.index < 5, X["c"], 0)
    learner = NetworkSearch().fit(X, np.arange(n_rows) % 2)
    assert validate(learner.factorization_, features=list(X)).ok


def test_a_sparse_table_gives_the_dense_ones_graph():
    X, y, _ = draw(400, "abcd")
    X = np.maximum(X.cumsum(axis=1).to_numpy(), 0)
    dense = set(NetworkSearch().fit(X, y).graph_.edges)
    assert dense and set(NetworkSearch().fit(sparse.csr_array(X), y).graph_.edges) == dense


def test_a_categorys_score_on_a_number_is_the_bic_of_scikit_learns_logistic_regression():
    X, _, rng = draw(2000, "a")
    level = (X.to_numpy() * [0, 2, -2] + rng.gumbel(size=(2000, 3))).argmax(axis=1)
    fitted = LogisticRegression(C=1e6).fit(X, level).predict_proba(X)
    bic = -log_loss(level, fitted, normalize=False) - 4 * np.log(2000) / 2
    ones = np.ones(2000)
    child, parent = Variable(level * 1.0, ones, False), Variable(X["a"].to_numpy(), ones, True)
    assert parent_score(Node(child), [Node(parent)], ones) == pytest.approx(bic, abs=0.5)


@pytest.mark.parametrize("kind", [NetworkSearch, ChordalSearch])
def test_an_edge_that_is_the_same_in_many_classes_is_paid_for_once(kind):
    rng = np.random.RandomState(0)
    a, other, z = rng.randint(4, size=(3, 1500))
    X = pd.DataFrame({"a": a, "b": np.where(rng.rand(1500) < 0.2, a, other), "z": z}).astype(str)
    assert edges(kind(), X, rng.randint(8, size=1500)) == {"ab"}


@pytest.mark.slow
def test_only_the_network_search_is_limited_in_columns():
    X, y, _ = draw(500, "abcde")
    wide = sparse.hstack([sparse.csr_array(X.cumsum(axis=1)), sparse.csr_array((500, 5000))])
    for learner in (ChordalSearch(), ThinJunctionTree(2)):
        graph = learner.set_params(measure="correlation").fit(wide, y).graph_
        assert sorted(graph.edges) == list(itertools.pairwise(range(5)))
    with pytest.raises(ValueError, match=r"limit is 5,000\..*ChordalSearch"):
        NetworkSearch().fit(wide, y)


def test_chordal_search_buys_an_idle_chord_to_close_a_square():
    precision = np.eye(4) - nx.to_numpy_array(nx.cycle_graph(4)) * 0.2
    X, y, _ = draw(2000, "abcd")
    X[:] = X.to_numpy() @ np.linalg.cholesky(np.linalg.inv(precision)).T
    assert edges(ChordalSearch(penalty=2), X, y) > {"ab", "bc", "cd", "ad"}


def moral_edges(learner):
    assert nx.is_directed_acyclic_graph(learner.dag_)
    assert list(learner.dag_) == list(learner.graph_)
    return {"".join(sorted(edge)) for edge in nx.moral_graph(learner.dag_).edges}


def test_the_dag_shows_a_collider_and_is_saved(tmp_path):
    X, y, _ = draw(600, "abcd")
    X["c"] += X["a"] + X["b"]
    learner = NetworkSearch()
    assert edges(learner, X, y) == moral_edges(learner) == {"ab", "ac", "bc"}
    save(learner, tmp_path / "m.gec")
    loaded = load(tmp_path / "m.gec")
    assert set(loaded.dag_.edges) == set(learner.dag_.edges) == {("a", "c"), ("b", "c")}
    assert load(Path(__file__).parents[2] / "io/version-2/network-search.gec").dag_ is None


def test_the_dag_explains_required_edges_and_the_parents_of_the_class():
    X, _, rng = draw(1500, "abcde")
    X["b"] += X["a"]
    X["c"] += X["d"]
    y = X["b"] + X["c"] + rng.normal(size=len(X)) > 0
    learner = NetworkSearch(required_edges=[("a", "e")])
    assert edges(learner, X, y) == moral_edges(learner) >= {"ab", "bc", "cd", "ae"}


def test_the_dag_adds_no_edge_to_a_square_that_is_no_moral_graph():
    X, y, _ = draw(200, "abcd")
    learner = NetworkSearch(required_edges=list(zip("abcd", "bcda", strict=True)))
    assert edges(learner, X, y) > moral_edges(learner) and len(learner.dag_.edges) == 3
