import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from gecpgm import AutoGECClassifier, GECClassifier, plot, structure
from gecpgm.structure import CliqueTree
from tests.examples import mixed

GRID = nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 3))


def lines(ax, gid):
    """The pairs of labels that one kind of line joins."""
    label = {tuple(text.get_position()): text.get_text() for text in ax.texts}
    segments = [s for c in ax.collections if c.get_gid() == gid for s in c.get_segments()]
    return [frozenset(label[tuple(end)] for end in segment) for segment in segments]


def on_grid(approximation, structure=None):
    X = pd.DataFrame(np.random.RandomState(0).normal(size=(40, 9))).rename(columns=str)
    structure = structure or nx.relabel_nodes(GRID, str)
    model = GECClassifier(structure=structure, approximation=approximation)
    return model.fit(X, np.arange(40) % 2)


@pytest.mark.parametrize("approximation", ["bethe", "tree_reweighted"])
def test_a_pairwise_model_shows_its_edges_and_no_junction_tree(approximation):
    ax = plot.network(on_grid(approximation))
    assert set(lines(ax, "pairs")) == {frozenset(map(str, edge)) for edge in GRID.edges}
    assert not ax.patches and not lines(ax, "fill")


def test_a_kikuchi_model_shows_its_squares():
    squares = ["0134", "1245", "3467", "4578"]
    ax = plot.network(on_grid("kikuchi", [tuple(square) for square in squares]))
    inside = [
        "".join(t.get_text() for t in ax.texts if p.get_path().contains_point(t.get_position()))
        for p in ax.patches
    ]
    assert sorted("".join(sorted(labels)) for labels in inside) == squares and not lines(ax, "fill")


def test_fill_edges_are_those_of_the_models_own_tree():
    model = on_grid(lambda graph: CliqueTree([tuple(graph)]))
    assert len(lines(plot.network(model), "fill")) == 9 * 8 // 2 - 12


def test_a_loop_of_interactions_gets_no_fill_edge():
    loop = [("age", "dose"), ("dose", "smokes"), ("smokes", "job"), ("job", "age")]
    model = AutoGECClassifier(interactions=loop).fit(*mixed())
    ax = plot.network(model)
    assert not nx.is_chordal(model.graph_) and not ax.patches and not lines(ax, "fill")


def test_only_the_path_that_loses_a_feature_is_marked():
    cliques = [tuple(clique) for clique in ("za", "ab", "bc", "ca", "cd")]
    ax = plot.junction_tree(CliqueTree(cliques, [(0, 1), (1, 2), (2, 3), (3, 4)]))
    marked = {"a, b\n[has a]", "b", "b, c\n[lacks a]", "c", "c, a\n[has a]"}
    assert set().union(*lines(ax, "gap")) == marked


def test_equal_cliques_that_no_path_joins_are_both_marked():
    ax = plot.junction_tree(CliqueTree([("a", "b"), ("a", "b")]))
    assert [text.get_text() for text in ax.texts] == ["a, b\n[has a, b]"] * 2
    assert len(ax.patches) == 1


def test_a_cycle_is_marked_without_its_tail():
    cliques = [tuple(clique) for clique in ("ab", "bc", "ca", "cd")]
    ax = plot.junction_tree(CliqueTree(cliques, [(0, 1), (1, 2), (2, 0), (2, 3)]))
    assert len(lines(ax, "cycle")) == 6 and "c, d" not in set().union(*lines(ax, "cycle"))


def test_a_sound_tree_has_no_marks():
    ax = plot.junction_tree(GRID)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["clique", "separator"]


@pytest.mark.parametrize("draw", [plot.network, plot.junction_tree, plot.region_graph])
def test_a_model_without_a_structure_is_refused_by_name(draw):
    from sklearn.dummy import DummyClassifier

    with pytest.raises(TypeError, match="DummyClassifier holds no structure"):
        draw(DummyClassifier().fit([[0], [1]], [0, 1]))


@pytest.mark.parametrize("side", [3, 5])
def test_a_region_graph_has_layers_a_line_for_each_containment_and_members_in_order(side):
    squares = [[f"x{v}" for v in reversed(patch)] for patch in structure.patches((side, side), 2)]
    ax = plot.region_graph(structure.kikuchi(squares))
    boxes = [(re.findall(r"x(\d+)", text.get_text()), text.get_position()[1]) for text in ax.texts]
    assert all(members == sorted(members, key=int) for members, _ in boxes)
    layers = sorted({(height, len(members)) for members, height in boxes})
    assert [size for _, size in layers] == [1, 2, 4]
    n_inner_edges, n_inner_nodes = 2 * (side - 1) * (side - 2), (side - 2) ** 2
    assert len(ax.collections[-1].get_segments()) == 2 * n_inner_edges + 4 * n_inner_nodes


def test_a_region_graph_puts_numbers_in_order_of_value_and_before_names():
    (box,) = plot.region_graph([["x", 0.5, -1, 0.25, -2]]).texts
    assert re.split(", |\n", box.get_text())[:5] == ["-2", "-1", "0.25", "0.5", "x"]
