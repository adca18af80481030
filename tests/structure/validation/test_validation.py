import itertools

import networkx as nx
from hypothesis import given
from hypothesis import strategies as st

from gecpgm.structure import CliqueTree, Factorization, validate
from tests.examples import graphs
from tests.structure.triangulation.test_junction import is_junction_tree

cliques = st.lists(st.frozensets(st.integers(0, 4), min_size=1), min_size=1, max_size=5)


@given(cliques, st.data())
def test_a_tree_is_valid_just_when_the_definition_says_so(groups, data):
    ends = st.integers(0, len(groups) - 1)
    tree = CliqueTree(groups, data.draw(st.lists(st.tuples(ends, ends), max_size=5)))
    report = validate(tree)
    assert report.ok == is_junction_tree(tree)
    for violation in report.violations:
        if violation.kind == "running_intersection":
            feature, one, other, between = violation.witness
            assert feature in one and feature in other and feature not in (between or ())


@given(cliques)
def test_groups_fail_only_if_no_tree_fits_them(groups):
    pairs = list(itertools.combinations(range(len(groups)), 2))
    trees = (CliqueTree(groups, edges) for edges in itertools.combinations(pairs, len(groups) - 1))
    assert validate(groups).ok == any(map(is_junction_tree, trees))


@given(graphs())
def test_a_graph_that_is_not_chordal_gets_a_chordless_cycle_and_its_fill(graph):
    report = validate(graph)
    notes = {note.kind: note.witness for note in report.notes}
    assert report.ok and ("not_chordal" not in notes) == nx.is_chordal(graph)
    if cycle := notes.get("not_chordal"):
        assert len(cycle) >= 4
        assert nx.utils.edges_equal(graph.subgraph(cycle).edges, nx.cycle_graph(cycle).edges)
        assert nx.is_chordal(nx.Graph([*graph.edges, *notes["fill_edges"]]))


def test_every_kind_of_violation_is_reported_at_once():
    loop = CliqueTree([("a", "b"), ("b", "c"), ("c", "a"), ("a",)], [(0, 1), (1, 2), (2, 0)])
    report = validate(loop, features=["z"], graph=nx.Graph(["bz"]))
    kinds = [violation.kind for violation in report.violations]
    assert kinds == ["cycle", "running_intersection", "uncovered_feature", "uncovered_edge"]
    assert "not_maximal" in [note.kind for note in report.notes]


def test_unbalanced_counts_name_the_feature_and_its_sum():
    (violation,) = validate(Factorization({("a", "b"): 1, ("b", "c"): 1})).violations
    assert (violation.kind, violation.witness) == ("unbalanced", ("b", 2))


def test_names_stay_text_in_a_notebook():
    page = validate([["<b>"]])._repr_html_()
    assert "{&lt;b&gt;}" in page
