import itertools

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
from matplotlib.text import Text

from gecpgm import AutoGECClassifier, GECClassifier, plot
from gecpgm.discovery import FeatureClustering
from gecpgm.structure import bethe
from tests.examples import mixed

GRAPHS = [
    nx.cycle_graph(5),
    nx.path_graph(100),
    nx.random_labeled_tree(100, seed=0),
    nx.star_graph(30),
    nx.empty_graph(9),
]


@pytest.mark.slow
@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("draw", [plot.network, plot.junction_tree])
def test_labels_neither_overlap_nor_leave_the_figure(graph, draw):
    ax = draw(nx.relabel_nodes(graph, "feature {}".format))
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) >= len(graph) - 1 and ax.texts[0].get_size() >= 8
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_a_region_graph_shows_each_count_on_the_axes_given():
    ax = plt.subplots()[1]
    assert plot.region_graph(bethe(nx.star_graph(3)), ax) is ax
    assert sorted(text.get_text()[-2:] for text in ax.texts) == ["+1", "+1", "+1", "-2"]


def test_the_bars_of_an_explanation_sum_to_the_score():
    X, y = mixed()
    model = GECClassifier(basis="quadratic").fit(X, y)
    ax = plot.explanation(model, X, row=7, label="well", top=2)
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(
        model.decision_function(X)[7]
    )


def test_a_linear_effect_is_drawn_with_its_coefficient():
    X, y = mixed()
    model = GECClassifier().fit(X, y)
    slope = np.polyfit(*plot.effect(model, X, "dose").lines[0].get_data(), 1)[0]
    assert slope == pytest.approx(model.coef_[0, 1])


@pytest.mark.slow
def test_names_that_look_like_mathematics_stay_text():
    X, y = mixed()
    X, y = X.rename(columns={"age": r"$\oops$", "job": "$x_1$"}), y.replace({"well": r"z$\no$"})
    model = GECClassifier(basis="quadratic").fit(X, y)
    pictures = [draw(model) for draw in (plot.network, plot.junction_tree, plot.region_graph)]
    pictures += [plot.dendrogram(FeatureClustering().fit(X, y)), plot.effect(model, X, "$x_1$")]
    pictures += [
        plot.explanation(model, X),
        plot.importances(model, X),
        plot.calibration(model, X, y),
        plot.confusion(model, X, y),
    ]
    for ax in pictures:
        ax.figure.draw_without_rendering()
        named = [text for text in ax.figure.findobj(Text) if "$" in text.get_text()]
        assert named and not any(text.get_parse_math() for text in named)


def test_a_feature_takes_a_third_of_a_triple():
    X, y = mixed()
    model = AutoGECClassifier(interactions=[("age", "dose", "smokes")]).fit(X, y)
    parts, triple = model.explain(X), "age \u00d7 dose \u00d7 smokes"
    dots = plot.effect(model, X, "dose").collections[0].get_offsets()[:, 1]
    assert parts[triple].std() > 0
    np.testing.assert_allclose(dots, parts["dose"] + parts[triple] / 3, atol=1e-9)
    assert triple in [text.get_text() for text in plot.importances(model, X).get_yticklabels()]


def test_a_model_without_interactions_is_drawn_as_lone_features():
    X, y = mixed()
    model = AutoGECClassifier(interactions=0).fit(X, y)
    assert "no interaction" in plot.network(model).get_legend().get_texts()[0].get_text()
    assert sorted(text.get_text() for text in plot.junction_tree(model).texts) == sorted(X)


def test_a_dense_weighted_graph_shows_its_heaviest_edges_and_says_so():
    graph = nx.complete_graph(162)
    nx.set_edge_attributes(graph, {e: i for i, e in enumerate(graph.edges, 1)}, "weight")
    ax = plot.network(graph, weighted=True)
    widths = np.sort(ax.collections[0].get_linewidths())
    np.testing.assert_allclose(widths / widths[-1], np.arange(12982, 13042) / 13041)
    assert ax.get_legend().get_texts()[0].get_text() == "the 60 strongest of 13,041 edges"
