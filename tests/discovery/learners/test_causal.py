import pickle

import numpy as np
import pandas as pd
import pytest
from pgmpy.base import DAG
from pgmpy.causal_discovery import GES, PC, ExpertInLoop, ExpertKnowledge, HillClimbSearch

from gecpgm import GECClassifier
from gecpgm.discovery import edge_stability

A, B, C, D = "a b", 0, "it's (c)", "d~"
QUIET = {"show_progress": False}


def collider(kind="numeric", n_classes=2, n=400):
    rng = np.random.default_rng(0)
    a, b, c, d = rng.normal(size=(4, n))
    y = pd.Series(rng.integers(n_classes, size=n), name="the class")
    X = pd.DataFrame({A: a, B: b, C: a + b + c / 2, D: d + y})
    for label in {"numeric": [], "mixed": [A], "categorical": list(X)}[kind]:
        X[label] = np.where(X[label] > 0, "high", "low")
    return X, y


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["numeric", "categorical", "mixed"])
@pytest.mark.parametrize("search", [HillClimbSearch(**QUIET), GES(), PC(n_jobs=1, **QUIET)])
def test_searches_take_any_columns_and_classes(search, kind, n_classes):
    model = pickle.loads(pickle.dumps(GECClassifier(search).fit(*collider(kind, n_classes))))
    assert model.graph_.has_edge(A, C) and model.graph_.has_edge(B, C)
    assert model.graph_.number_of_edges() < 6


def test_a_start_and_knowledge_are_read_in_the_users_names():
    knowledge = ExpertKnowledge(required_edges=[(B, D)], forbidden_edges=[(A, C)])
    start = DAG([(A, C), ("the class", A)])
    search = HillClimbSearch(
        start_dag=start, expert_knowledge=knowledge, max_iter=0, return_type="dag", **QUIET
    )
    found = GECClassifier(search).fit(*collider()).learner_.causal_graph_
    assert set(found.edges()) == {(B, D), ("the class", A)}


def test_the_users_test_is_asked_in_the_users_names():
    def independent(u, v, given, **_):
        return {u, v} != {B, D}

    search = PC(ci_test=independent, n_jobs=1, **QUIET)
    found = edge_stability(search, collider()[0], n_resamples=2)
    assert found.to_numpy().tolist() == [[B, D, 1]]


def test_an_expert_is_asked_in_the_users_names():
    def orient(u, v):
        return tuple(sorted((u, v), key=[A, B, C, D, "the class"].index))

    search = ExpertInLoop(orientation_fn=orient, **QUIET)
    assert GECClassifier(search).fit(*collider()).learner_.causal_graph_.has_edge(A, C)


def edges(X, y, sample_weight=None):
    model = GECClassifier(HillClimbSearch(**QUIET)).fit(X, y, sample_weight=sample_weight)
    return sorted(model.graph_.edges)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1, 0.001])
def test_weights_decide_what_a_search_finds(scale):
    X, y = np.random.default_rng(0).normal(size=(800, 3)), np.arange(800) % 2
    X[:400, 1] += X[:400, 0]
    X[400:, 2] += X[400:, 0]
    first = np.where(np.arange(800) < 400, 1, 0.01)
    assert edges(X, y, scale * first) == [(0, 1)]
    assert edges(X, y, scale * first[::-1]) == [(0, 2)]


def test_a_table_of_counts_gives_what_its_rows_give():
    cells = np.array([[a, b, k] for a in (0, 1) for b in (0, 1) for k in (0, 1)])
    counts = np.where(cells[:, 0] == cells[:, 1], 90, 10)
    rows = cells.repeat(counts, axis=0)
    assert edges(cells[:, :2], cells[:, 2], counts) == edges(rows[:, :2], rows[:, 2]) == [(0, 1)]
    with pytest.raises(ValueError, match="rows are too many"):
        edges(cells[:, :2], cells[:, 2], counts * 1e9)


def test_gaps_in_the_middle_of_a_chain_do_not_join_its_ends():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 3)).cumsum(axis=1), rng.integers(2, size=2000)
    X[rng.random(2000) < 0.4, 1] = np.nan
    assert edges(X, y) == [(0, 1), (1, 2)]
    X[20:, 2] = np.nan
    with pytest.raises(ValueError, match="need complete rows.* 2, 1 have missing"):
        edges(X, y)


def test_knowledge_of_a_column_that_does_not_exist_is_refused():
    search = HillClimbSearch(expert_knowledge=ExpertKnowledge(required_edges=[(A, "typo")]))
    with pytest.raises(ValueError, match="'typo', which is not a column"):
        GECClassifier(search).fit(*collider())
