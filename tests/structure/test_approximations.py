import itertools

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gecpgm import structure as s
from tests.examples import as_sets, graphs


@given(graphs())
def test_kikuchi_on_a_clique_trees_cliques_is_its_factorization(graph):
    tree = s.junction_tree(graph)
    assert s.kikuchi(tree.cliques) == tree.to_factorization()


@given(graphs())
def test_bethe_and_tree_reweighted_are_exact_on_a_forest(graph):
    forest = nx.minimum_spanning_tree(graph)
    assert s.bethe(forest) == s.tree_reweighted(forest) == s.as_factorization(forest)


@given(graphs())
def test_every_approximation_is_balanced_and_covers_the_graph(graph):
    for approximate in (s.bethe, s.kikuchi, s.tree_reweighted):
        assert s.validate(approximate(graph), graph=graph).ok


@given(graphs(6).filter(nx.is_connected))
def test_tree_reweighted_is_the_average_of_all_spanning_trees(graph):
    trees = (nx.Graph(edges) for edges in itertools.combinations(graph.edges, len(graph) - 1))
    spanning = [tree for tree in trees if len(tree) == len(graph) and nx.is_tree(tree)] or [graph]
    assert s.tree_reweighted(graph) == s.average(spanning)


@given(graphs(), st.integers(1, 5))
def test_a_thin_tree_keeps_its_bound_and_every_node(graph, size):
    tree = s.thin_junction_tree(graph, size)
    assert tree.width < size and s.validate(tree, features=graph).ok


@given(graphs(), st.randoms(use_true_random=False))
def test_cliques_of_two_keep_the_maximum_spanning_forest(graph, random):
    weights = random.sample(range(1, 100), graph.number_of_edges())
    nx.set_edge_attributes(graph, dict(zip(graph.edges, weights)), "weight")
    kept = s.as_graph(s.thin_junction_tree(graph, 2))
    assert as_sets(kept.edges) == as_sets(nx.maximum_spanning_tree(graph).edges)


def test_thinning_drops_only_the_weakest_edge_of_a_four_clique():
    graph = nx.complete_graph("abcd")
    graph.edges["a", "b"]["weight"] = 0.1
    assert as_sets(s.thin_junction_tree(graph, 3).cliques) == as_sets(["acd", "bcd"])


def test_an_average_is_weighted_and_fills_in_absent_features():
    mixed = s.average([[["a", "b"]], [["a"]]], weights=[3, 1])
    assert mixed == s.Factorization({("a", "b"): 0.75, ("a",): 0.25, ("b",): 0.25})
    with pytest.raises(ValueError, match="2 structures but 1 weights"):
        s.average([[["a"]], [["a"]]], weights=[1])


def test_patches_reach_the_edge_even_when_the_stride_does_not():
    assert s.patches(7, 3, 3) == [(0, 1, 2), (3, 4, 5), (4, 5, 6)]
    assert len(s.patches((28, 28), 4, 2)) == 13**2


def test_split_overlaps_deals_each_feature_to_one_of_its_own_groups():
    groups = [range(0, 30), range(20, 50)]
    left, right = s.split_overlaps(groups, random_state=1)
    assert sorted(left + right) == list(range(50)) and len(left) == len(right)
    assert set(left) <= set(groups[0]) and set(right) <= set(groups[1])
    assert s.split_overlaps(groups, random_state=2)[0] != left


def test_nodes_of_mixed_types_work_everywhere(tmp_path):
    graph = nx.cycle_graph([0, "a", (1, 2), 2.5])
    results = [f(graph) for f in (s.junction_tree, s.bethe, s.kikuchi, s.tree_reweighted)]
    results += [s.thin_junction_tree(graph, 2), s.average([graph, graph])]
    for result in results:
        assert s.validate(result, features=graph).ok
        s.write_structure(result, tmp_path / "s.json")
        assert s.read_structure(tmp_path / "s.json") == result
    assert set(s.junction_tree(graph).to_pgmpy()) == set(results[0].cliques)
    assert sum(map(len, s.split_overlaps(results[0].cliques, 0))) == 4


def test_states_do_not_cost_a_thin_tree_the_edges_that_fit():
    graph = nx.gnp_random_graph(12, 0.4, seed=1)
    size = s.junction_tree(graph).width + 1
    nx.set_node_attributes(graph, {v: 50 if v % 2 else 2 for v in graph}, "cardinality")
    assert s.junction_tree(graph).width >= size  # the smallest tables do not fit
    cliques = s.thin_junction_tree(graph, size).cliques
    assert max(map(len, cliques)) <= size
    assert all(any({u, v} <= set(clique) for clique in cliques) for u, v in graph.edges)
