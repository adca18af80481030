"""The search and the bounds, against definitions and brute force."""

import itertools
import os
import subprocess
import sys
from functools import cache
from math import prod

import networkx as nx
import numpy as np
import pytest

from gecpgm.structure import junction_tree, treewidth_bounds
from gecpgm.structure.triangulation.bounds import lower_bound

ORDERS = ["auto", "search", "min_fill", "min_degree", "mcs", "bandwidth"]
SQUARE_STATES = {"a": 2, "b": 100, "c": 2, "d": 100}


def treewidth(graph):
    """By dynamic programming over the sets of nodes that go first."""

    def degree(v, gone):
        reached = [v]
        for u in reached:
            reached += [w for w in graph[u] if w in gone and w not in reached]
        return len({w for u in reached for w in graph[u]} - set(reached))

    @cache
    def width(gone):
        return min((max(width(gone - {v}), degree(v, gone)) for v in gone), default=0)

    return width(frozenset(graph))


def entries(tree, states):
    return sum(prod(states[v] for v in clique) for clique in tree.cliques)


@pytest.mark.slow
@pytest.mark.parametrize("with_states", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_the_search_gives_a_junction_tree_no_worse_than_the_default(seed, with_states):
    rng = np.random.RandomState(seed)
    graph = nx.gnm_random_graph(30, rng.randint(25, 120), seed=seed)
    states = dict(enumerate(rng.randint(1, 6, 30))) if with_states else None
    tree = junction_tree(graph, order="search", effort=25, cardinalities=states)
    filled = nx.compose_all(nx.complete_graph(clique) for clique in tree.cliques)
    assert set(filled) == set(graph)
    assert all(filled.has_edge(*edge) for edge in graph.edges)
    assert nx.is_chordal(filled)
    assert sorted(map(sorted, nx.find_cliques(filled))) == sorted(map(sorted, tree.cliques))
    default = junction_tree(graph, cardinalities=states)
    if with_states:
        assert entries(tree, states) <= entries(default, states)
    else:
        assert tree.width <= default.width


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_the_bounds_hold_the_treewidth_and_the_search_finds_it(seed):
    graph = nx.gnm_random_graph(9, 2 + seed, seed=seed)
    lower, upper = treewidth_bounds(graph, effort=10)
    assert lower_bound(graph) <= lower <= treewidth(graph) == upper


def test_improved_graphs_raise_the_quick_bound():
    graphs = [nx.gnm_random_graph(20, 80, seed=seed) for seed in range(10)]
    assert any(treewidth_bounds(graph, effort=1)[0] > lower_bound(graph) for graph in graphs)


def test_the_search_narrows_what_the_default_leaves_wide():
    graph = nx.random_regular_graph(4, 60, seed=0)
    assert junction_tree(graph, order="search", effort=30).width < junction_tree(graph).width


def test_the_search_stops_once_it_meets_the_lower_bound():
    endless = 10**15
    assert junction_tree(nx.octahedral_graph(), order="search", effort=endless).width == 4


def test_more_effort_finds_a_narrower_tree():
    graph = nx.random_regular_graph(4, 60, seed=0)
    brief, long = (junction_tree(graph, order="search", effort=n).width for n in (1, 300))
    assert long < brief


@pytest.mark.slow
def test_a_seed_gives_one_tree_whatever_the_hash_seed():
    program = (
        "import networkx as nx; from gecpgm.structure import junction_tree;"
        "graph = nx.relabel_nodes(nx.random_regular_graph(4, 40, seed=0), str);"
        "print(junction_tree(graph, order='search', effort=50, random_state=3).cliques)"
    )
    trees = {
        subprocess.check_output(
            [sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(trees) == 1


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("cycle", ["abcd", "bcda"])
def test_every_order_cuts_a_square_between_its_small_nodes(order, cycle):
    graph = nx.cycle_graph(cycle)
    given = junction_tree(graph, order=order, cardinalities=SQUARE_STATES)
    nx.set_node_attributes(graph, SQUARE_STATES, "cardinality")
    carried = junction_tree(graph, order=order)
    assert entries(given, SQUARE_STATES) == entries(carried, SQUARE_STATES) == 800


@pytest.mark.parametrize("seed", range(6))
def test_the_search_finds_the_least_table_size_of_any_order(seed):
    graph = nx.gnm_random_graph(6, 9, seed=seed)
    states = dict(enumerate(np.random.RandomState(seed).randint(2, 12, 6)))
    orders = itertools.permutations(graph)
    least = min(entries(junction_tree(graph, order=order), states) for order in orders)
    assert entries(junction_tree(graph, order="search", cardinalities=states), states) == least


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cardinalities": {"a": 2}}, "every node's number of states"),
        ({"cardinalities": {**SQUARE_STATES, "b": 0}}, "cardinality of 'b'"),
        ({"order": "search", "effort": 0}, "effort must be"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        junction_tree(nx.cycle_graph("abcd"), **arguments)
