"""Networks, junction trees, region graphs and dendrograms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path
from scipy.cluster import hierarchy
from sklearn.utils.validation import check_is_fitted

from gecpgm import structure as structures
from gecpgm._types import TINY, Floats
from gecpgm.classifiers.base import Classifier
from gecpgm.classifiers.interactions import HasInteractions
from gecpgm.discovery import FeatureClustering, StructureLearner
from gecpgm.plot import faults, layout, shading
from gecpgm.plot.style import (
    BLUE,
    GREY,
    INK,
    LITERAL,
    ORANGE,
    PALE_BLUE,
    PALE_ORANGE,
    axes,
    legend,
    short,
)
from gecpgm.structure.fitted import structure_of
from gecpgm.structure.forms import StructureLike, plain_form
from gecpgm.structure.regions import Region

MAX_BOXES = 600
_FONT = 9
_POINTS_AN_INCH, _LINE_HEIGHT, _PADDING = 72, 1.2, 5  # the last two in font sizes and in points
_MARGIN, _LEGEND_HEIGHT, _LEGEND_WIDTH = 0.25, 0.3, 5.6  # inches
_LEGEND_COLUMNS = 3  # more entries in one row would pass that width
MAX_WEIGHTED_EDGES = 60  # more than these hide each other, so only the strongest are drawn
_LINE, _THINNEST, _THICKEST = 1.1, 0.4, 4.5  # the widths of edges, in points
_WIDEST_ROW = 10  # with more regions on one level, a region graph is drawn as a network


def _label(region: Region) -> str:
    names = [short(feature, 22) for feature in region]
    names = names if len(names) <= 6 else [*names[:4], f"+ {len(names) - 4} more"]
    lines = [names[0]]
    for name in names[1:]:
        if len(lines[-1]) + len(name) < 12:
            lines[-1] += f", {name}"
        else:
            lines.append(name)
    return "\n".join(lines)


def box_sizes(labels: Sequence[str]) -> Floats:
    if not 0 < len(labels) <= MAX_BOXES:
        raise ValueError(
            f"This picture would have {len(labels):,} boxes; 1 to {MAX_BOXES} can be drawn."
        )
    font = FontProperties(size=_FONT)

    def width(line: str) -> float:
        return float(text_to_path.get_text_width_height_descent(line, font, False)[0])

    points = [
        (max(map(width, text.split("\n"))), _LINE_HEIGHT * _FONT * (1 + text.count("\n")))
        for text in labels
    ]
    return (np.array(points) + _PADDING) / _POINTS_AN_INCH


def _draw(
    ax: Axes | None,
    centres: Floats,
    sizes: Floats,
    labels: Sequence[str],
    cool: Sequence[bool],
    edges: Any,
    widths: float | list[float] = _LINE,
    key_rows: int = 1,
) -> Axes:
    low = (centres - sizes / 2).min(axis=0) - _MARGIN
    high = (centres + sizes / 2).max(axis=0) + _MARGIN
    low[1] -= _LEGEND_HEIGHT * key_rows
    spare = max(_LEGEND_WIDTH - (high[0] - low[0]), 0) / 2
    low[0], high[0] = low[0] - spare, high[0] + spare
    room = high - low if ax is None else np.divide(ax.bbox.size, ax.figure.dpi)
    font = _FONT * layout.largest_scale((centres - low) * room / (high - low), sizes, room)
    ax = axes(ax, *(high - low + 0.1))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_axis_off()
    ax.add_collection(
        LineCollection(
            [centres[list(edge)] for edge in edges], colors=GREY, linewidths=widths, zorder=2
        )
    )
    for (x, y), text, is_cool in zip(centres, labels, cool, strict=True):
        face, rim = (PALE_BLUE, BLUE) if is_cool else (PALE_ORANGE, ORANGE)
        box = {"boxstyle": "round,pad=0.25", "facecolor": face, "edgecolor": rim, "linewidth": 0.8}
        ax.text(
            x,
            y,
            text,
            ha="center",
            va="center",
            size=font,
            color=INK,
            bbox=box,
            zorder=3,
            **LITERAL,
        ).set_in_layout(False)
    return ax


def _key(ax: Axes, entries: dict[str, Any]) -> Axes:
    rows = 1 if len(entries) <= _LEGEND_COLUMNS else 2
    columns = -(-len(entries) // rows)
    legend(ax, entries.values(), entries, loc="lower center", ncols=columns, borderaxespad=0)
    return ax


def _two_kinds(ax: Axes, cool: str, warm: str) -> Axes:
    return _key(ax, {cool: Patch(fc=PALE_BLUE, ec=BLUE), warm: Patch(fc=PALE_ORANGE, ec=ORANGE)})


def _strongest(graph: nx.Graph, full: float = TINY) -> tuple[nx.Graph, list[float]]:
    """The graph with only its heaviest edges, and a line's width for each."""
    edges = sorted(graph.edges(data="weight", default=1.0), key=lambda edge: -edge[2])
    kept = nx.empty_graph(graph.nodes)
    kept.add_weighted_edges_from(edges[:MAX_WEIGHTED_EDGES])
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


def _regions_in_use(source: Any) -> tuple[list[tuple[Region, float]], shading.Kind]:
    """Regions with their counting numbers, and what they are called."""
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
    widths: float | list[float] = _LINE
    if stable and weighted is not False:
        indexed, widths = _strongest(indexed, full=1.0)
        name += ", wider if more stable"
    elif interacts if weighted is None else weighted:
        indexed, widths = _strongest(indexed)
        name += ", wider if stronger"
    centres = layout.arrange(indexed, sizes)
    ax = _draw(ax, centres, sizes, labels, [True] * len(labels), indexed.edges, widths)
    if len(indexed.edges) < n_edges:
        name, cliques = f"the {len(indexed.edges)} strongest of {n_edges:,} edges", False
    if interacts and not n_edges:
        return _key(ax, {"no interaction: each feature acts alone": Patch(visible=False)})
    entries: dict[str, Any] = {name: Line2D([], [], color=GREY)}
    if cliques:
        entries |= shading.shade(ax, centres, graph, *_regions_in_use(structure))
    return _key(ax, entries) if list(entries) != ["edge"] else ax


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
    links = [
        (ends, separator)
        for ends, separator in zip(tree.edges, tree.separators, strict=True)
        if separator or not interacts
    ]
    regions = (*tree.cliques, *(separator for _, separator in links))
    labels = [_label(region) if region else "\u2205" for region in regions]
    graph = nx.empty_graph(len(labels))
    graph.add_edges_from(
        (end, len(tree.cliques) + e) for e, (ends, _) in enumerate(links) for end in ends
    )
    found = faults.locate(tree, graph)
    labels = faults.annotate(labels, found)
    sizes, cool = box_sizes(labels), [i < len(tree.cliques) for i in graph]
    centres = layout.arrange(graph, sizes)
    key_rows = 2 if found.gaps or found.cycle_edges else 1
    ax = _draw(ax, centres, sizes, labels, cool, graph.edges, key_rows=key_rows)
    clique = "clique (each interaction lies in one)" if interacts else "clique"
    entries = {
        clique: Patch(fc=PALE_BLUE, ec=BLUE),
        "separator": Patch(fc=PALE_ORANGE, ec=ORANGE),
        **faults.mark(ax, centres, ax.texts[-len(labels) :], found),
    }
    return _key(ax, entries)


def region_graph(
    structure: StructureLike | Classifier | StructureLearner, ax: Axes | None = None
) -> Axes:
    """Draw regions with their counting numbers, each joined to the smallest that hold it.

    Parameters
    ----------
    structure : Factorization, any other structure, or a fitted classifier or learner
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from gecpgm.structure import kikuchi, patches
    >>> ax = region_graph(kikuchi(patches((3, 3), 2)))
    """
    form = structures.as_factorization(
        plain_form(structure_of(structure, "factorization_", "graph_"))
    )
    labels = [f"{_label(region)}\nc = {count:+.3g}" for region, count in form]
    sizes, members = box_sizes(labels), [frozenset(region) for region in form.regions]
    order = nx.empty_graph(len(labels), nx.DiGraph)
    order.add_edges_from((i, j) for i in order for j in order if members[j] < members[i])
    edges = sorted(nx.transitive_reduction(order).edges)
    depth = {i: d for d, row in enumerate(nx.topological_generations(order)) for i in row}
    levels = [depth[i] for i in order]
    if np.bincount(levels).max() <= _WIDEST_ROW:
        centres = layout.layers(levels, edges, sizes)
    else:
        graph = nx.empty_graph(len(labels))
        graph.add_edges_from(edges)
        centres = layout.arrange(graph, sizes)
    ax = _draw(ax, centres, sizes, labels, [count > 0 for count in form.counting_numbers], edges)
    return _two_kinds(ax, "adds evidence", "takes it back")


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
    heights, made = np.r_[0, merges[:, 2], 1.0], n - len(clustering.groups_)
    cut = (heights[made] + heights[made + 1]) / 2
    drawn = hierarchy.dendrogram(
        merges,
        ax=ax,
        orientation="right",
        color_threshold=cut,
        above_threshold_color=GREY,
        no_labels=True,
    )
    names = [short(clustering.leaves_[leaf]) for leaf in drawn["leaves"]]
    ax.set_yticks(5 + 10 * np.arange(n), names, size=8, **LITERAL)
    ax.axvline(cut, color=INK, linestyle=":", linewidth=1)
    ax.set_xlabel(
        f"1 - dependence given the class (dotted: the cut into {len(clustering.groups_)} groups)"
    )
    return ax
