"""Drawing Markov networks, junction trees and dendrograms."""

from __future__ import annotations

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.cluster import hierarchy
from sklearn.utils.validation import check_is_fitted

from gecpgm import structure as structures
from gecpgm.common.types import TINY
from gecpgm.discovery import FeatureClustering, StructureLearner
from gecpgm.estimators.base import Classifier
from gecpgm.estimators.interactions import HasInteractions
from gecpgm.inspection.path import uses_all_pairs
from gecpgm.plot import boxes, layout
from gecpgm.plot.boxes import LINE, MAX_BOXES, add_legend, box_sizes, draw_boxes, label_of
from gecpgm.plot.faults import annotate, locate, mark
from gecpgm.plot.shading import Kind, shade
from gecpgm.plot.style import GREY, INK, LITERAL, axes, short
from gecpgm.structure.fitted import structure_of
from gecpgm.structure.forms import StructureLike, plain_form
from gecpgm.structure.region import Region

_MAX_WEIGHTED_EDGES = 60  # more than these hide each other, so only the strongest are drawn
_THINNEST, _THICKEST = 0.4, 4.5  # the widths of edges, in points


def _strongest(graph: nx.Graph, full: float = TINY) -> tuple[nx.Graph, list[float]]:
    """Return a copy of the graph with only its heaviest edges, and a line width for each."""
    edges = sorted(graph.edges(data="weight", default=1.0), key=lambda edge: -edge[2])
    kept = nx.empty_graph(graph.nodes)
    kept.add_weighted_edges_from(edges[:_MAX_WEIGHTED_EDGES])
    weights = np.array([weight for *_, weight in kept.edges(data="weight")])
    return kept, (_THICKEST * weights / weights.max(initial=full)).clip(_THINNEST).tolist()


def _stability_graph(table: pd.DataFrame) -> nx.Graph:
    if not {"u", "v", "stability"} <= set(table) or table.empty:
        raise ValueError(
            "A table to draw needs rows of u, v and stability, as edge_stability gives."
        )
    graph = nx.Graph()
    graph.add_weighted_edges_from(zip(table["u"], table["v"], table["stability"], strict=True))
    return graph


def _regions_in_use(source: Any) -> tuple[list[tuple[Region, float]], Kind]:
    """Return the regions to shade, with their counting numbers, and the legend's word for them."""
    if isinstance(source, HasInteractions):
        return [(region, 1) for region in source.interactions_ if len(region) > 2], "interaction"
    form = plain_form(structure_of(source, "clique_tree_", "factorization_", "graph_"))
    if isinstance(form, nx.Graph):
        form = structures.junction_tree(form)
    if isinstance(form, structures.CliqueTree):
        return [(clique, 1) for clique in form.cliques], "clique"
    if isinstance(form, structures.Factorization):
        return list(form), "region"
    return [(group, 1) for group in form], "group"


def network(
    structure: StructureLike | Classifier | StructureLearner | pd.DataFrame,
    ax: Axes | None = None,
    *,
    cliques: bool = True,
    weighted: bool | None = None,
) -> Axes:
    """Draw a Markov network, with the regions that are in use shaded.

    A fitted model or learner shows the outermost regions of its ``factorization_``, and an
    `AutoGECClassifier` its interactions of three or more. Groups, trees and factorizations show
    their own regions, and a bare graph its junction tree's. A pair is a band along its edge, as
    wide as its counting number. Only a junction tree has fill edges, which are dashed.

    Parameters
    ----------
    structure : any structure, or a fitted classifier or learner
        At most 600 features. The table of `edge_stability` is drawn without cliques, and
        with the full width for a stability of 1.
    ax : matplotlib axes, optional
        By default a new figure, as large as the labels need.
    cliques : bool
        False draws the graph alone.
    weighted : bool, optional
        Draw edges as wide as their ``weight``. Of more than 60, only the heaviest are drawn,
        without cliques. It is the default for an `AutoGECClassifier`, whose edges are the
        interactions in its score, weighted by strength.

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> ax = network(nx.cycle_graph("abcde"))
    """
    stable = isinstance(structure, pd.DataFrame) and "stability" in structure
    if stable:
        graph, cliques = _stability_graph(structure), False
    else:
        graph = structures.as_graph(plain_form(structure_of(structure, "graph_")))
    labels = [short(node) for node in graph]
    sizes, indexed = box_sizes(labels), nx.convert_node_labels_to_integers(graph)
    interacts, n_edges = isinstance(structure, HasInteractions), graph.number_of_edges()
    name = "interaction" if interacts else "edge"
    widths: float | list[float] = LINE
    if stable and weighted is not False:
        indexed, widths = _strongest(indexed, full=1.0)
        name += ", wider if more stable"
    elif interacts if weighted is None else weighted:
        indexed, widths = _strongest(indexed)
        name += ", wider if stronger"
    centres = layout.arrange(indexed, sizes)
    ax = draw_boxes(ax, centres, sizes, labels, [True] * len(labels), indexed.edges, widths)
    if len(indexed.edges) < n_edges:
        name, cliques = f"the {len(indexed.edges)} strongest of {n_edges:,} edges", False
    if interacts and uses_all_pairs(structure):
        name = "all pairs are used: these are no findings"
    if interacts and not n_edges:
        return add_legend(ax, {"no interaction: each feature acts alone": Patch(visible=False)})
    entries: dict[str, Any] = {name: Line2D([], [], color=GREY)}
    if cliques:
        entries |= shade(ax, centres, graph, *_regions_in_use(structure))
    return add_legend(ax, entries) if list(entries) != ["edge"] else ax


def junction_tree(
    structure: StructureLike | Classifier | StructureLearner, ax: Axes | None = None
) -> Axes:
    """Draw a junction tree, with each edge's separator on it.

    Where running intersection fails, the cliques at the ends of the gap say "has" and those
    along it "lacks", with the feature's name, and the path is thick and dashed. A dotted arc
    joins holders that no path does. The edges of a cycle are doubled.

    Parameters
    ----------
    structure : any structure, or a fitted classifier or learner
        A `CliqueTree` is drawn as given, even if it is broken. An `AutoGECClassifier`'s
        cliques hold the interactions in its score; its empty separators are left out.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> ax = junction_tree(nx.cycle_graph("abcde"))
    """
    form = plain_form(structure_of(structure, "clique_tree_", "graph_"))
    tree = form if isinstance(form, structures.CliqueTree) else structures.junction_tree(form)
    interacts = isinstance(structure, HasInteractions)
    regions, graph = list(tree.cliques), nx.empty_graph(len(tree.cliques))
    for ends, separator in zip(tree.edges, tree.separators, strict=True):
        if separator or not interacts:
            graph.add_edges_from((end, len(regions)) for end in ends)
            regions.append(separator)
    labels = [label_of(region) if region else "\u2205" for region in regions]
    faults = locate(tree, graph)
    labels = annotate(labels, faults)
    sizes, is_clique = box_sizes(labels), [i < len(tree.cliques) for i in graph]
    centres = layout.arrange(graph, sizes)
    legend_rows = 2 if faults.gaps or faults.cycle_edges else 1
    ax = draw_boxes(ax, centres, sizes, labels, is_clique, graph.edges, legend_rows=legend_rows)
    clique = "clique (each interaction lies in one)" if interacts else "clique"
    entries = {
        clique: Patch(**boxes.BLUE_BOX),
        "separator": Patch(**boxes.ORANGE_BOX),
        **mark(ax, centres, ax.texts[-len(labels) :], faults),
    }
    return add_legend(ax, entries)


def dendrogram(clustering: FeatureClustering, ax: Axes | None = None) -> Axes:
    """Draw a fitted `FeatureClustering`, with a colour for each of its groups.

    Parameters
    ----------
    clustering : FeatureClustering
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gecpgm.discovery import FeatureClustering
    >>> ax = dendrogram(FeatureClustering(3).fit(*load_wine(return_X_y=True, as_frame=True)))
    """
    check_is_fitted(clustering, "linkage_")
    n, merges = len(clustering.leaves_), clustering.linkage_
    if not 2 <= n <= MAX_BOXES:
        raise ValueError(f"A dendrogram can show 2 to {MAX_BOXES} features; this has {n:,}.")
    ax = axes(ax, 7, max(2.5, 0.8 + 0.16 * n))
    heights, n_groups = np.r_[0, merges[:, 2], merges[-1, 2]], len(clustering.groups_)
    cut = (heights[n - n_groups] + heights[n - n_groups + 1]) / 2
    colours = {"color_threshold": cut, "above_threshold_color": GREY}
    drawn = hierarchy.dendrogram(merges, ax=ax, orientation="right", no_labels=True, **colours)
    names = [short(clustering.leaves_[leaf]) for leaf in drawn["leaves"]]
    places = 5 + 10 * np.arange(n)  # where SciPy puts the leaves
    ax.set_yticks(places, names, size=8, **LITERAL)
    ax.axvline(cut, color=INK, linestyle=":", linewidth=1)
    ax.set_xlabel(f"distance given the class (dotted: the cut into {n_groups} groups)")
    return ax
