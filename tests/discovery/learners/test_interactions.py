import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gecpgm.discovery import ChowLiu, InteractionSearch
from tests.examples import numbers, planted


def test_dependence_alone_is_no_interaction():
    X, y = numbers(2000, n_classes=3)
    assert ChowLiu().fit(X, y).graph_.number_of_edges() == 4
    assert InteractionSearch().fit(X, y).interactions_ == []


def test_pairs_of_mixed_columns_are_found_with_several_classes():
    rng = np.random.RandomState(0)
    X = pd.DataFrame(rng.normal(size=(1500, 4)), columns=list("abcd"))
    X = X.assign(job=rng.choice(list("wxyz"), 1500), flag=rng.uniform(size=1500) < 0.5)
    scores = [2 * X["a"] * np.where(X["job"] < "y", 1, -1), 2 * X["b"] * X["c"], X["flag"] * 1.0]
    y = (np.column_stack(scores) + rng.gumbel(size=(1500, 3))).argmax(axis=1)
    X.loc[::9, "a"] = np.nan
    assert set(InteractionSearch().fit(X, y).interactions_) == {("a", "job"), ("b", "c")}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_parity_of_three_bits_is_found(form):
    X = np.random.RandomState(0).randint(2, size=(600, 12)) * 2.0 - 1
    assert InteractionSearch().fit(form(X), X[:, [2, 7, 9]].prod(axis=1)).interactions_[0] == (
        2,
        7,
        9,
    )


def test_copied_rows_invent_no_interaction():
    rng = np.random.RandomState(0)
    X, y = rng.normal(size=(200, 10)), rng.randint(2, size=200)
    copied = InteractionSearch().fit(np.tile(X, (6, 1)), np.tile(y, 6))
    assert copied.interactions_ == InteractionSearch().fit(X, y).interactions_


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(0, 99), st.integers(2, 4), st.integers(1, 8))
def test_every_limit_holds(seed, size, budget):
    rng = np.random.RandomState(seed)
    X, form = rng.normal(size=(600, 6)), np.triu(rng.normal(size=(6, 6)), 1)
    y = ((X @ form) * X).sum(axis=1) + rng.logistic(size=600) > 0
    limits = {"required_edges": [(0, 1)], "forbidden_edges": [(2, 3), (0, 4)]}
    found = InteractionSearch(size, max_interactions=budget, **limits).fit(X, y)
    assert max(map(len, found.clique_tree_.cliques)) <= size
    assert min(budget, 2) <= len(found.interactions_) <= budget
    assert found.graph_.has_edge(0, 1) and not (
        found.graph_.has_edge(2, 3) or found.graph_.has_edge(0, 4)
    )


def test_required_edges_that_break_a_limit_are_refused():
    with pytest.raises(ValueError, match="clique of 3"):
        InteractionSearch(2, required_edges=nx.cycle_graph(3)).fit(*planted(100)[:2])
