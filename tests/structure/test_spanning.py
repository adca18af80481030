import networkx as nx
import numpy as np
import pytest

from gecpgm.structure.spanning import maximum_spanning_forest


def forest_of(matrix, batch, **constraints):
    def strengths(left, right):
        return matrix[np.ix_(left, right)]

    return maximum_spanning_forest(strengths, len(matrix), batch, **constraints)


def symmetric(matrix):
    return np.triu(matrix, 1) + np.triu(matrix, 1).T


@pytest.mark.parametrize("batch", [1, 7, 200])
@pytest.mark.parametrize("mean", [3, -1, -2.5])
def test_the_forest_is_networkxs_whatever_the_batch(batch, mean):
    matrix = symmetric(np.random.default_rng(0).normal(mean, size=(120, 120)))
    expected = nx.maximum_spanning_tree(nx.Graph(matrix.clip(0))).edges(data="weight")
    assert forest_of(matrix, batch) == {(min(u, v), max(u, v)): w for u, v, w in expected}


@pytest.mark.parametrize("batch", [1, 7, 200])
def test_ties_break_by_position(batch):
    assert list(forest_of(np.ones((40, 40)), batch)) == [(0, v) for v in range(1, 40)]


def test_required_edges_are_kept_and_forbidden_ones_avoided():
    matrix = symmetric(np.random.default_rng(0).random((60, 60)))
    matrix[3, 9] = matrix[9, 3] = -1
    forbidden = [(v, u) for u, v in forest_of(matrix, 4)]
    forest = nx.Graph(list(forest_of(matrix, 4, required=[(9, 3)], forbidden=forbidden)))
    assert nx.is_tree(forest) and len(forest) == 60 and forest.has_edge(3, 9)
    assert not any(forest.has_edge(*edge) for edge in forbidden)


@pytest.mark.parametrize("n_nodes", [0, 1, 5])
def test_without_a_positive_strength_there_is_no_edge(n_nodes):
    assert forest_of(np.zeros((n_nodes, n_nodes)), 2) == {}
