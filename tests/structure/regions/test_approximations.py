import itertools
import math

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gecpgm import structure as s
from tests.examples import as_sets, factor_graph, graphs


@given(graphs())
def test_kikuchi_on_a_clique_trees_cliques_is_its_factorization(graph):
    tree = s.junction_tree(graph)
    assert s.kikuchi(tree.cliques) == tree.to_factorization()


@pytest.mark.slow
@given(graphs())
def test_bethe_and_tree_reweighted_are_exact_on_a_forest(graph):
    forest = nx.minimum_spanning_tree(graph)
    assert s.bethe(forest) == s.tree_reweighted(forest) == s.as_factorization(forest)


@pytest.mark.slow
@given(graphs())
def test_every_approximation_is_balanced_and_covers_the_graph(graph):
    for approximate in (s.bethe, s.kikuchi, s.tree_reweighted):
        assert s.validate(approximate(graph), graph=graph).ok


@pytest.mark.slow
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


@given(graphs(6).filter(nx.is_connected), st.randoms(use_true_random=False))
def test_weighted_trees_are_as_likely_as_the_product_of_their_strengths(graph, random):
    for edge in graph.edges:
        graph.edges[edge]["force"] = random.choice([-1, 1]) * random.uniform(0.1, 5)
    trees = (nx.Graph(edges) for edges in itertools.combinations(graph.edges, len(graph) - 1))
    spanning = [tree for tree in trees if len(tree) == len(graph) and nx.is_tree(tree)] or [graph]
    odds = [abs(math.prod(graph.edges[edge]["force"] for edge in tree.edges)) for tree in spanning]
    assert s.tree_reweighted(graph, weight="force") == s.average(spanning, odds)


def test_strengths_are_read_whatever_the_nodes_and_ignored_unless_asked_for():
    loop = nx.grid_2d_graph(2, 2)
    nx.set_edge_attributes(loop, dict(zip(loop.edges, [0, 1, 1, 1])), "force")
    counts = s.tree_reweighted(loop, "force")
    assert [counts[edge] for edge in loop.edges] == pytest.approx([0, 1, 1, 1], abs=1e-6)
    assert s.tree_reweighted(loop)[next(iter(loop.edges))] == pytest.approx(0.75)
    with pytest.raises(ValueError, match="No edge has the attribute 'froce'"):
        s.tree_reweighted(loop, "froce")
    loop.edges[(0, 0), (0, 1)]["force"] = math.nan
    with pytest.raises(ValueError, match="must be a finite number; got nan"):
        s.tree_reweighted(loop, "force")


def test_bethe_keeps_factors_whole_and_is_exact_on_a_tree_of_them():
    graph = factor_graph(["abc", "cde", "ef", "a", "fe", "g"])
    assert s.bethe(graph) == s.as_factorization(
        [list(scope) for scope in ("abc", "cde", "ef", "g")]
    )
    assert s.bethe(s.as_graph(graph))[["a", "b"]] == 1


@given(graphs(), st.integers(3, 6))
def test_loop_regions_are_the_short_chordless_cycles_and_cover_the_graph(graph, length):
    regions = s.loop_regions(graph, length)
    loops = as_sets(nx.chordless_cycles(graph, length))
    assert as_sets(region for region in regions if len(region) > 2) == loops
    assert not any(set(a) <= set(b) for a, b in itertools.permutations(regions, 2))
    assert s.validate(s.kikuchi(regions), graph=graph).ok


def test_a_grid_gets_its_squares_whatever_the_order_of_its_nodes():
    grid = nx.convert_node_labels_to_integers(nx.grid_2d_graph(5, 6))
    shuffled = nx.Graph(sorted(grid.edges, key=lambda edge: edge[0] * 7 % 11))
    assert as_sets(s.loop_regions(shuffled)) == as_sets(s.patches((5, 6), 2))


def test_too_many_loops_are_refused():
    with pytest.raises(ValueError, match="Lower max_length"):
        s.loop_regions(nx.complete_bipartite_graph(40, 40))


@given(graphs(), st.integers(2, 6))
def test_a_join_graph_keeps_its_bound_is_balanced_and_covers_every_edge(graph, size):
    counts = s.join_graph(graph, size)
    assert max(map(len, counts.regions)) <= size and s.validate(counts, graph=graph).ok


@given(graphs())
def test_join_graphs_run_from_bethe_to_the_junction_tree(graph):
    tree = s.junction_tree(graph)
    assert s.join_graph(graph, 2) == s.bethe(graph)
    assert s.join_graph(graph, max(tree.width + 1, 2)) == tree.to_factorization()


def test_the_links_of_a_factor_graph_are_not_taken_for_strengths():
    with pytest.raises(ValueError, match="No edge has the attribute 'weight'"):
        s.tree_reweighted(factor_graph(["ab", "bc", "ca"]), "weight")
