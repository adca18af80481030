import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from networkx.algorithms.approximation import treewidth_min_degree, treewidth_min_fill_in

from gecpgm import GECClassifier, load, save
from gecpgm.discovery import ChowLiu
from gecpgm.structure import (
    CliqueTree,
    as_graph,
    bethe,
    junction_tree,
    read_structure,
    repair,
    tree_reweighted,
    validate,
    write_structure,
)
from tests.examples import as_sets, graphs

BROKEN = [("a", "b"), ("b", "c"), ("c", "a")]
LOOP = nx.cycle_graph("abcd")


def kinds(report):
    return [violation.kind for violation in report.violations]


def with_sepsets(*path):
    tree = nx.path_graph(map(tuple, path))
    for i, node in enumerate(tree):
        tree.nodes[node]["type"] = "sepset" if i % 2 else "clique"
    return tree


@given(graphs())
def test_the_trees_that_networkx_builds_are_valid_for_their_graph(graph):
    for width, tree in (treewidth_min_degree(graph), treewidth_min_fill_in(graph)):
        report = validate(tree, graph=graph)
        assert report.ok and report.width == width
    tree = nx.junction_tree(graph)
    assert validate(tree, graph=graph).ok
    cliques = [node for node, kind in tree.nodes(data="type") if kind == "clique"]
    assert as_sets(junction_tree(tree).cliques) == as_sets(cliques)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph])
def test_a_broken_tree_of_bags_is_broken_everywhere(kind):
    tree = nx.path_graph(map(frozenset, BROKEN), kind)
    assert kinds(validate(tree)) == ["running_intersection"]
    assert set(as_graph(tree)) == set("abc") and validate(repair(tree)).width == 2
    with pytest.raises(ValueError, match="not a valid clique tree"):
        junction_tree(tree)


def test_a_broken_tree_is_broken_as_edges_as_adjacency_lists_and_with_bags_as_attributes():
    tree = nx.path_graph(map(frozenset, BROKEN))
    numbered = nx.convert_node_labels_to_integers(tree, label_attribute="bag")
    for form in (list(tree.edges), nx.to_dict_of_lists(tree), numbered):
        assert kinds(validate(form)) == ["running_intersection"]


def test_arcs_between_bags_are_neither_moralised_nor_counted_twice():
    ab, bc, cd = map(frozenset, ["ab", "bc", "cd"])
    assert validate(nx.DiGraph([(ab, bc), (cd, bc), (bc, cd)])).ok


def test_a_cycle_of_bags_is_a_violation():
    assert "cycle" in kinds(validate(nx.cycle_graph(map(frozenset, ["ax", "bx", "cx"]))))
    ring = with_sepsets("abx", "bx", "bcx", "cx", "cdx", "x")
    ring.add_edge(("x",), tuple("abx"))
    assert kinds(validate(ring)) == ["cycle"]


def test_a_sepset_that_drops_a_shared_feature_breaks_the_tree():
    assert validate(with_sepsets("abc", "bc", "bcd")).ok
    assert kinds(validate(with_sepsets("abc", "b", "bcd"))) == ["running_intersection"]
    assert kinds(validate(with_sepsets("ab", "b", "bc", "c", "ac"))) == ["running_intersection"]


def test_equal_separators_that_networkx_merged_make_no_cycle():
    tree = with_sepsets("ax", "x", "bcx", "cx", "cdx")
    tree.add_node(tuple("ex"), type="clique")
    tree.add_edges_from([(tuple("cdx"), ("x",)), (("x",), tuple("ex"))])
    assert validate(tree).ok and len(junction_tree(tree).edges) == 3


@pytest.mark.parametrize(
    "graph", [nx.grid_2d_graph(3, 3), nx.hypercube_graph(3), nx.grid_2d_graph(["rain", "wet"], 3)]
)
def test_coordinates_are_features(graph):
    assert validate(graph).ok and set(junction_tree(graph).features) == set(graph)
    assert validate(treewidth_min_degree(graph)[1], graph=graph).ok


def test_tuples_that_could_be_either_are_settled_by_the_features_or_refused():
    tree = nx.path_graph(BROKEN)
    with pytest.raises(ValueError, match="bag of features or the name of one"):
        validate(tree)
    assert not validate(tree, features="abc") and not validate(tree, graph=nx.path_graph("abc"))
    assert validate(tree, features=tree).width == 1
    assert validate(repair(tree)).width == 2
    assert not validate(nx.path_graph([*BROKEN, ("a",)]))


def test_bags_and_features_do_not_mix():
    with pytest.raises(ValueError, match="but 'c' is not"):
        validate(nx.Graph([(frozenset("ab"), "c")]))


def table(columns):
    values = np.random.RandomState(0).normal(size=(60, len(columns)))
    return pd.DataFrame(values, columns=columns), np.arange(60) % 2


@pytest.mark.parametrize(
    "tree",
    [
        treewidth_min_fill_in(LOOP)[1],
        nx.junction_tree(LOOP),
        nx.path_graph([tuple("abc"), tuple("acd")]),
    ],
)
def test_a_classifier_takes_a_tree_of_bags(tree, tmp_path):
    X, y = table(list("abcd"))
    model = GECClassifier(tree).fit(X, y)
    assert as_sets(model.clique_tree_.cliques) == as_sets(bag for bag in tree if len(bag) == 3)
    save(model, tmp_path / "model.gec")
    assert load(tmp_path / "model.gec").fit(X, y).factorization_ == model.factorization_


def test_columns_named_by_tuples_stay_features():
    X, y = table(pd.MultiIndex.from_tuples(BROKEN))
    assert set(GECClassifier(nx.path_graph(BROKEN)).fit(X, y).clique_tree_.features) == set(BROKEN)
    assert validate(ChowLiu().fit(X, y)).ok


def test_a_tree_of_bags_is_approximated_and_written_over_its_features(tmp_path):
    tree = nx.junction_tree(LOOP)
    assert set(bethe(tree).features) == set(tree_reweighted(tree).features) == set(LOOP)
    write_structure(tree, tmp_path / "tree.json")
    assert read_structure(tmp_path / "tree.json") == junction_tree(tree)


def test_pyagrum_trees_are_clique_trees():
    gum = pytest.importorskip("pyagrum")
    network = gum.fastBN("a->b->c;a->d->c;c->e")
    numbered = gum.JunctionTreeGenerator().junctionTree(network)
    for tree in (numbered, gum.LazyPropagation(network).junctionTree()):
        report = validate(tree, graph=nx.DiGraph(list(network.arcs())))
        assert report.ok and report.width == 2
    with pytest.raises(ValueError, match="does not know their names"):
        GECClassifier(numbered).fit(*table(list("edcba")))
    numbered.addEdge(max(numbered.nodes()), numbered.addNode({0, 4}))
    assert "running_intersection" in kinds(validate(numbered))


@pytest.mark.parametrize(
    ("cliques", "graph", "fill"),
    [
        (["abc", "acd"], LOOP, ["ac"]),
        (["abd", "bcd"], LOOP, ["bd"]),
        (["abc"], ["ab", "bc"], ["ac"]),
    ],
)
def test_the_fill_edges_are_those_of_the_tree_that_was_checked(cliques, graph, fill):
    report = validate(CliqueTree.from_cliques(map(tuple, cliques)), graph=nx.Graph(graph))
    (note,) = (note for note in report.notes if note.kind == "fill_edges")
    assert as_sets(note.witness) == as_sets(fill)


def test_a_factorization_has_no_fill_edges():
    assert "fill_edges" not in [note.kind for note in validate(bethe(LOOP), graph=LOOP).notes]
