"""The compiled searches, against plain references."""

import itertools
import subprocess
import sys
from math import prod

import networkx as nx
import numpy as np
import pytest

from gecpgm.structure import junction_tree, treewidth_bounds
from gecpgm.structure.forms import adjacency
from gecpgm.structure.triangulation.bitsets import as_bitsets, exceeds, local_search
from tests.structure.triangulation.test_search import treewidth

ENDLESS = 10**15


def connected(n_nodes, n_edges, seed):
    graph = nx.gnm_random_graph(n_nodes, n_edges, seed=seed)
    graph.add_edges_from(nx.random_labeled_tree(n_nodes, seed=seed).edges)
    return graph


def maximal_cliques(graph, order):
    graph, cliques = graph.copy(), []
    for v in order:
        cliques.append({v, *graph[v]})
        graph.add_edges_from(itertools.combinations(list(graph[v]), 2))
        graph.remove_node(v)
    return [a for a in cliques if not any(a < b for b in cliques)]


@pytest.mark.parametrize("n_nodes", [5, 63, 64, 65, 130])
def test_the_local_search_reports_the_cost_of_its_order_and_never_raises_it(n_nodes):
    graph = connected(n_nodes, n_nodes // 2, seed=n_nodes)
    bits, states = as_bitsets(adjacency(graph)), np.random.RandomState(0).randint(1, 5, n_nodes)
    tables, widths = [], []
    for n_steps in (0, 5, 100):
        cost, order = local_search(bits, range(n_nodes), states, n_steps, seed=1)
        cliques = maximal_cliques(graph, order)
        tables.append(sum(prod(int(states[v]) for v in clique) for clique in cliques))
        assert sorted(order) == list(range(n_nodes)) and cost == pytest.approx(tables[-1])
        cost, order = local_search(bits, None, None, n_steps, seed=1)
        widths.append(max(map(len, maximal_cliques(graph, order))) - 1)
        assert sorted(order) == list(range(n_nodes)) and int(cost) == widths[-1]
    assert tables == sorted(tables, reverse=True) and widths == sorted(widths, reverse=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_the_exact_search_refutes_just_the_widths_below_the_treewidth(seed):
    graph = connected(5 + seed % 6, seed // 2, seed)
    refuted = [k for k in range(len(graph)) if exceeds(adjacency(graph), k, ENDLESS)]
    assert refuted == list(range(treewidth(graph)))


@pytest.mark.parametrize("seed", range(10))
def test_the_exact_search_never_refutes_the_width_of_a_tree_that_exists(seed):
    graph = connected(64 - 4 * seed, 15, seed)
    assert not exceeds(
        adjacency(graph), junction_tree(graph, order="search", effort=50).width, ENDLESS
    )


def test_an_exact_search_that_runs_out_of_work_proves_nothing():
    grid = adjacency(nx.grid_2d_graph(5, 5))
    assert exceeds(grid, 4, ENDLESS) and exceeds(grid, 4, 10) is None


def test_the_bounds_prove_the_width_of_a_grid_that_is_too_large_to_solve_whole():
    assert treewidth_bounds(nx.grid_2d_graph(6, 12), effort=300) == (6, 6)


def test_tables_too_large_for_a_float_still_give_a_tree():
    graph = nx.grid_2d_graph(5, 5)
    assert junction_tree(graph, cardinalities=dict.fromkeys(graph, 10**400)).width >= 5


@pytest.mark.slow
def test_heuristic_orders_and_long_chains_need_no_compiler():
    program = (
        "import sys, networkx as nx; from gecpgm.structure import junction_tree;"
        "junction_tree(nx.petersen_graph()); chain = nx.path_graph(20_000);"
        "assert junction_tree(chain, cardinalities=dict.fromkeys(chain, 2)).width == 1;"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
