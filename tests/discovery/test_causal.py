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
