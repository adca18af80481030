import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pgmpy.causal_discovery import HillClimbSearch

from gecpgm.discovery import ChowLiu, NetworkSearch
from gecpgm.inference import fit_network, infer, sample
from tests.inference.networks import grid, ising, marginal, markov


def rows(graph, n=3000):
    return sample(ising(graph, 1.5, mixed=False), n, random_state=0)


@pytest.mark.parametrize("graph", [nx.path_graph(5), nx.cycle_graph(5), grid(3)])
def test_the_network_keeps_the_structure_and_matches_the_tables_marginals(graph):
    X = rows(graph)
    network = fit_network(X, graph, alpha=0)
    assert nx.utils.edges_equal(network.edges, graph.edges) and network.check_model()
    assert infer(network).log_z == pytest.approx(0, abs=1e-9)
    for u, v in graph.edges:
        expected = pd.crosstab(X[u], X[v], normalize=True)
        assert_allclose(marginal(network, [u, v]), expected, atol=1e-5)


@pytest.mark.parametrize(
    "learner", [ChowLiu(), NetworkSearch(), HillClimbSearch(show_progress=False)]
)
def test_a_learner_is_run_on_the_columns_as_categories(learner):
    table = np.array([[1, 9, 1], [9, 1, 1], [1, 1, 9]])
    X = sample(markov([("ab", table), ("bc", table)]), 2000, random_state=0)
    assert set(map(frozenset, fit_network(X, learner).edges)) == {frozenset("ab"), frozenset("bc")}


def test_weights_count_as_rows_and_no_state_is_impossible():
    X = pd.DataFrame({"sky": ["sun", "sun", "rain"], "walk": ["yes", "no", "no"]})
    network = fit_network(X, [["sky", "walk"]], sample_weight=[3, 1, 2], alpha=4)
    assert_allclose(infer(network).marginal("sky", "walk"), np.array([3, 1, 2, 4]) / 10)


@pytest.mark.slow
@pytest.mark.parametrize("graph", [nx.path_graph(4), nx.cycle_graph(4)])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0]])
def test_gaps_that_depend_on_another_column_bias_nothing(graph, order):
    X = rows(graph, 8000)
    is_lost = (X[0] == 0) & (np.arange(len(X)) % 5 > 0)
    gappy = X.astype(float)
    gappy.loc[is_lost, 1], gappy.loc[~is_lost, 3] = np.nan, X[3].mask(np.arange(len(X)) % 2 == 0)
    network = fit_network(gappy[order], graph)
    for u, v in graph.edges:
        expected = pd.crosstab(X[u], X[v], normalize=True).to_numpy().ravel()
        assert_allclose(infer(network).marginal(u, v), expected, atol=0.02)


def test_a_pgmpy_learner_takes_an_array():
    X = rows(nx.path_graph(3)).to_numpy()
    assert fit_network(X, HillClimbSearch(show_progress=False)).has_edge(0, 1)


def test_measurements_are_refused_by_name():
    with pytest.raises(ValueError, match="'x' holds 50 different measurements"):
        fit_network(pd.DataFrame({"x": np.linspace(0, 1, 50)}), [["x"]])
