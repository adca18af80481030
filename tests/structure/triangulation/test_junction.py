import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pgmpy.base import DAG, PDAG
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import BeliefPropagation, VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork, FactorGraph, JunctionTree

from gecpgm.structure import CliqueTree, Factorization, as_graph, junction_tree
from gecpgm.structure.forms import adjacency
from gecpgm.structure.triangulation.elimination import min_fill
from tests.examples import as_sets, graphs

ORDERS = ["auto", "min_fill", "min_degree", "mcs", "bandwidth"]


def is_junction_tree(tree):
    """From the definition: a forest in which each feature's cliques are connected."""
    links = nx.MultiGraph(list(tree.edges))
    links.add_nodes_from(range(len(tree.cliques)))
    homes = ([i for i, c in enumerate(tree.cliques) if v in c] for v in tree.features)
    return nx.is_forest(links) and all(nx.is_connected(links.subgraph(h)) for h in homes)


@given(graphs(), st.sampled_from(ORDERS))
def test_any_order_gives_the_maximal_cliques_of_a_triangulation(graph, order):
    tree = junction_tree(graph, order=order)
    filled = as_graph(tree)
    assert is_junction_tree(tree) and nx.is_chordal(filled)
    assert set(filled) == set(graph) and all(filled.has_edge(*edge) for edge in graph.edges)
    assert sorted(map(sorted, tree.cliques)) == sorted(map(sorted, nx.find_cliques(filled)))
    assert (filled.number_of_edges() == graph.number_of_edges()) == nx.is_chordal(graph)
    assert junction_tree(graph).width <= tree.width


@given(graphs(12))
def test_min_fill_takes_a_cheapest_node_at_every_step(graph):
    graph = nx.convert_node_labels_to_integers(graph)
    for v in min_fill(adjacency(graph)):
        fill = {u: nx.complement(graph.subgraph(graph[u])).number_of_edges() for u in graph}
        assert fill[v] == min(fill.values())
        graph.add_edges_from(itertools.combinations(list(graph[v]), 2))
        graph.remove_node(v)
    assert not graph


@given(graphs())
def test_ties_break_by_position_and_not_by_name(graph):
    names = {v: f"{97 * v % 11}x" for v in graph}
    renamed = junction_tree(nx.relabel_nodes(graph, names))
    assert renamed.cliques == tuple(tuple(map(names.get, c)) for c in junction_tree(graph).cliques)


def test_the_image_grid_has_cliques_of_at_most_29():
    assert junction_tree(nx.grid_2d_graph(28, 28)).width + 1 <= 29


def test_a_users_order_is_followed_and_checked():
    square = nx.cycle_graph("abcd")
    assert as_sets(junction_tree(square, order=list("bacd")).cliques) == as_sets(["abc", "acd"])
    with pytest.raises(ValueError, match="leaves out 'd'"):
        junction_tree(square, order=list("abc"))


def test_a_square_and_a_lone_node_give_two_triangles_and_a_singleton():
    graph = nx.cycle_graph("abcd")
    graph.add_node("z")
    assert sorted(map(len, junction_tree(graph).cliques)) == [1, 3, 3]


def test_a_separator_counts_once_for_each_edge_that_carries_it():
    star = junction_tree(nx.Graph(["ab", "ac", "ad"])).to_factorization()
    assert star == Factorization({("b", "a"): 1, ("a", "c"): 1, ("a", "d"): 1, ("a",): -2 + 1e-12})


@pytest.mark.parametrize("kind", [nx.DiGraph, DAG, DiscreteBayesianNetwork, PDAG])
def test_directed_graphs_are_moralised_before_the_class_is_removed(kind):
    graph = kind([("a", "y"), ("b", "y"), ("y", "c"), ("d", "c")])
    assert as_sets(junction_tree(graph, class_node="y").cliques) == as_sets(["ab", "cd"])


def test_an_undirected_edge_of_a_pdag_marries_nothing():
    assert as_sets(junction_tree(PDAG([], [("a", "b"), ("c", "b")])).cliques) == as_sets(
        ["ab", "bc"]
    )


def test_a_factor_graph_joins_each_factors_scope():
    graph, factor = FactorGraph(), DiscreteFactor(["a", "b"], [2, 2], np.ones(4))
    graph.add_nodes_from(["a", "b", "z"])
    graph.add_edges_from([("a", factor), ("b", factor)])
    assert as_sets(junction_tree(graph).cliques) == as_sets(["ab", "z"])


def test_a_pgmpy_junction_tree_without_running_intersection_is_refused():
    with pytest.raises(ValueError, match="Running intersection fails: 'a'"):
        junction_tree(JunctionTree([(("a", "b"), ("b", "c")), (("b", "c"), ("c", "a"))]))


def random_network(graph, seed=0):
    rng, network = np.random.RandomState(seed), DiscreteMarkovNetwork(list(graph.edges))
    for edge in graph.edges:
        states = {v: ["low", "mid", "high"] for v in edge}
        network.add_factors(DiscreteFactor(list(edge), [3, 3], rng.uniform(0.2, 3, 9), states))
    return network


def test_belief_propagation_on_our_tree_equals_variable_elimination():
    network = random_network(nx.Graph(["ab", "bc", "cd", "de", "ea", "bd", "xy"]))
    ours = BeliefPropagation(junction_tree(network).to_pgmpy(network.factors))
    for variable in "ax":
        found = ours.query([variable], {"c": "high"}, show_progress=False)
        exact = VariableElimination(network).query([variable], {"c": "high"}, show_progress=False)
        np.testing.assert_allclose(found.values, exact.values / exact.values.sum())


def test_tables_too_large_are_refused_but_the_bare_tree_is_not():
    network = random_network(nx.complete_graph(25))
    tree = junction_tree(network)
    assert isinstance(tree.to_pgmpy(), JunctionTree)
    with pytest.raises(ValueError, match="too large: clique"):
        tree.to_pgmpy(network)


def test_malformed_input_names_its_fault():
    with pytest.raises(TypeError, match=r"Write \['a'\]"):
        junction_tree(["a", "b"])
    with pytest.raises(ValueError, match="clique that is not there"):
        CliqueTree([["a"]], [(0, 1)])
    with pytest.raises(ValueError, match="Did you mean 'label'"):
        junction_tree([["a", "label"]], class_node="lable")
