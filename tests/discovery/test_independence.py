import networkx as nx
import numpy as np
import pandas as pd
import pytest

from gecpgm.datasets import make_markov_classification
from gecpgm.discovery import check_independence
from tests.examples import bits, numbers

CHAIN = nx.path_graph("abcde")


def mixed_chain(n, seed):
    """Number -> category -> number -> flag -> number, with some values missing."""
    rng = np.random.RandomState(seed)
    y = rng.randint(2, size=n)
    a = rng.normal(size=n) + y
    b = np.digitize(a + rng.normal(size=n), [0, 1])
    c = np.array([0, 2, -1])[b] + rng.normal(size=n) * (1 + b)
    d = c + rng.logistic(size=n) > y
    X = pd.DataFrame(
        {"a": a, "b": np.array(list("xyz"))[b], "c": c, "d": d, "e": d + rng.exponential(size=n)}
    )
    return X.mask(rng.uniform(size=X.shape) < 0.03), y


SOURCES = [
    lambda n, seed: numbers(n, seed=seed),
    lambda n, seed: bits(n, "abcde", seed=seed),
    mixed_chain,
]


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_a_true_structure_rarely_raises_an_alarm(source):
    alarms = [
        check_independence(CHAIN, *source(500, seed))["rejected"].any() for seed in range(100)
    ]
    assert np.mean(alarms) <= 0.09


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("edge", list(CHAIN.edges))
def test_a_removed_edge_ranks_first(source, edge):
    first = check_independence(nx.restricted_view(CHAIN, [], [edge]), *source(1500, 0)).iloc[0]
    assert (first["u"], first["v"], first["given"], first["rejected"]) == (*edge, (), True)


def test_every_pair_without_an_edge_gets_a_minimal_separator():
    graph = nx.gnp_random_graph(9, 0.3, seed=3)
    tests = check_independence(graph, *make_markov_classification(200, graph, random_state=0))
    assert len(tests) == nx.complement(graph).number_of_edges()
    assert tests["p_value"].is_monotonic_increasing
    for u, v, given in tests[["u", "v", "given"]].to_numpy():
        assert not nx.has_path(nx.restricted_view(graph, given, []), u, v)
        for spare in given:
            assert nx.has_path(nx.restricted_view(graph, set(given) - {spare}, []), u, v)


def test_it_says_when_rows_are_too_few():
    with pytest.warns(UserWarning, match="too few rows"):
        tests = check_independence(CHAIN, *numbers(10))
    assert not tests["enough_rows"].any() and not tests["rejected"].any()


def test_a_complete_graph_claims_nothing():
    assert check_independence([list("abcde")], *numbers()).empty
