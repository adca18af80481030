"""Drawing networks, junction trees, region graphs and dendrograms."""

from __future__ import annotations

import itertools
import numbers
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch, Polygon
from scipy.cluster import hierarchy
from scipy.spatial import ConvexHull
from sklearn.utils.validation import check_is_fitted

from gecpgm import structure as structures
from gecpgm.common.types import TINY, Column, Floats
from gecpgm.discovery import FeatureClustering, StructureLearner
from gecpgm.estimators.base import Classifier
from gecpgm.estimators.structured import HasInteractions
from gecpgm.inspection.path import uses_all_pairs
from gecpgm.plot import boxes, layout
from gecpgm.plot.boxes import LINE, MAX_BOXES, add_legend, box_sizes, draw_boxes, label_of
from gecpgm.plot.style import BLUE, GREY, INK, LITERAL, ORANGE, RED, axes, short
from gecpgm.structure import CliqueTree, as_factorization
from gecpgm.structure.forms import StructureLike, plain_form, structure_of
from gecpgm.structure.region import Region, containments, holders
from gecpgm.structure.validation.violations import tree_violations

_NAMED, _NAME_LENGTH = 2, 16  # more features in one box, or longer names, would dwarf its clique
_RIM = 2.0  # points
_GAP: dict[str, Any] = {"color": RED, "linewidth": 3, "linestyle": (0, (2, 1))}
_NO_PATH: dict[str, Any] = {"color": RED, "linewidth": 2, "linestyle": ":"}
_CYCLE, _CYCLE_CORE = 6.5, 4  # points: a white line on a wider dark one looks doubled

Kind: TypeAlias = Literal["clique", "group", "interaction", "region"]

_RING = np.exp(1j * np.linspace(0, 2 * np.pi, 16, endpoint=False)).view(float).reshape(-1, 2)
_REACH = 0.17  # inches from a member's centre to its region's rim
_BAND = 9  # points: the width of a pair whose count is 1
_TINT, _TOTAL_TINT = 0.22, 0.45  # the opacity of one region, and of all those over a mean feature
_CROWDED = 3  # with more regions than this over a mean feature, the largest is picked out
_BOLD = 1.8  # points
_FAINTEST_FILL = 0.25  # many fill edges fade to this, so that the graph's own stay in front

_CROWDED_LAYER = 10  # with more regions in a layer, a box lists one member on each line
_STRIPE, _STRIPE_MARGIN = "#f3f4f6", 0.06  # behind each layer; in inches

_MAX_WEIGHTED_EDGES = 60  # more than these hide each other, so only the strongest are drawn
_THINNEST, _THICKEST = 0.4, 4.5  # the widths of edges, in points


class Gap(NamedTuple):
    """A break in running intersection: two cliques hold a feature, but the path between does not.

    `path` lists the boxes from one clique to the other, and is empty if they are not connected.
    """

    feature: Column
    ends: tuple[int, int]
    path: list[int]
    lacking: list[int]  # the cliques on the path that lack the feature


class Faults(NamedTuple):
    gaps: list[Gap]
    cycle_edges: list[tuple[int, int]]


def locate(tree: CliqueTree, boxes: nx.Graph) -> Faults:
    """Return a clique tree's gaps in running intersection, and its edges that lie on cycles.

    The nodes of `boxes` are the cliques and then the separators. A violation names cliques by
    content, which two may share, so only its feature is used.
    """
    violations = list(tree_violations(tree))
    broken = dict.fromkeys(v.witness[0] for v in violations if v.kind == "running_intersection")
    gaps = [gap for feature in broken for gap in _gaps(tree, boxes, feature)]
    on_cycles = []
    if any(violation.kind == "cycle" for violation in violations):
        on_cycles = [edge for chain in nx.chain_decomposition(boxes) for edge in chain]
    return Faults(gaps, on_cycles)


def _gaps(tree: CliqueTree, boxes: nx.Graph, feature: Column) -> list[Gap]:
    """Return the gaps that separate the cliques holding `feature`, shortest path first."""
    homes = {i for i, clique in enumerate(tree.cliques) if feature in clique}
    links = nx.empty_graph(sorted(homes))
    links.add_edges_from(edge for edge in tree.edges if homes.issuperset(edge))
    reached, gaps = nx.node_connected_component(links, min(homes)), []
    while left := sorted(homes - reached):
        paths = nx.multi_source_dijkstra_path(boxes, sorted(reached))
        path: list[int] = min((paths[i] for i in left if i in paths), key=len, default=[])
        ends = (path[0], path[-1]) if path else (max(reached), left[0])
        gaps.append(Gap(feature, ends, path, path[2:-2:2]))
        reached |= nx.node_connected_component(links, ends[1])
    return gaps


def annotate(labels: Sequence[str], faults: Faults) -> list[str]:
    """Return the cliques' labels with a line such as "[lacks age]" added for each violation."""
    notes: dict[tuple[str, int], dict[Column, None]] = defaultdict(dict)
    for gap in faults.gaps:
        for verb, cliques in (("has", gap.ends), ("lacks", gap.lacking)):
            for clique in cliques:
                notes[verb, clique][gap.feature] = None
    labels = list(labels)
    for (verb, clique), features in sorted(notes.items()):
        names = ", ".join(short(feature, _NAME_LENGTH) for feature in list(features)[:_NAMED])
        more = f" + {len(features) - _NAMED}" if len(features) > _NAMED else ""
        labels[clique] += f"\n[{verb} {names}{more}]"
    return labels


def mark(ax: Axes, centres: Floats, boxes: Sequence[Any], faults: Faults) -> dict[str, Any]:
    """Draw the violations over a clique tree's picture, and return the legend's entries."""
    entries: dict[str, Any] = {}
    if faults.cycle_edges:
        lines = [centres[list(edge)] for edge in faults.cycle_edges]
        ax.add_collection(LineCollection(lines, colors=INK, linewidths=_CYCLE, gid="cycle"))
        ax.add_collection(LineCollection(lines, colors="white", linewidths=_CYCLE_CORE))
        wide, core = Line2D([], [], c=INK, lw=_CYCLE), Line2D([], [], c="white", lw=_CYCLE_CORE)
        entries["cycle"] = (wide, core)
    steps = {tuple(sorted(step)) for gap in faults.gaps for step in itertools.pairwise(gap.path)}
    if steps:
        lines = [centres[list(step)] for step in sorted(steps)]
        ax.add_collection(LineCollection(lines, zorder=2.5, gid="gap", **_GAP))
        entries["path that loses a feature"] = Line2D([], [], **_GAP)
    for ends in sorted({gap.ends for gap in faults.gaps if not gap.path}):
        start, end = centres[list(ends)]
        arc = FancyArrowPatch(start, end, arrowstyle="-", connectionstyle="arc3,rad=0.2")
        arc.set(zorder=2.5, **_NO_PATH)
        ax.add_patch(arc)
        entries["shared feature, no path"] = Line2D([], [], **_NO_PATH)
    for gap in faults.gaps:
        for i in (*gap.ends, *gap.lacking):
            boxes[i].get_bbox_patch().set(edgecolor=RED, linewidth=_RIM)
        for i in gap.lacking:
            boxes[i].get_bbox_patch().set(facecolor="white", linestyle=_GAP["linestyle"])
    return entries


def shade(
    ax: Axes, centres: Floats, graph: nx.Graph, counted: Sequence[tuple[Region, float]], kind: Kind
) -> dict[str, Any]:
    """Shade the outermost regions behind a drawn network, and return the legend's entries."""
    position = {node: i for i, node in enumerate(graph)}
    regions = [(sorted(position[v] for v in region), c) for region, c in _outermost(counted)]
    entries: dict[str, Any] = {}
    if kind == "clique":
        joined = {pair for region, _ in regions for pair in itertools.combinations(region, 2)}
        nodes = list(graph)
        if fill := [[i, j] for i, j in sorted(joined) if not graph.has_edge(nodes[i], nodes[j])]:
            dashes: dict[str, Any] = {"color": ORANGE, "linestyle": (0, (3, 2)), "linewidth": 0.9}
            faint = float(np.clip(graph.number_of_edges() / len(fill) / 3, _FAINTEST_FILL, 1))
            lines = list(centres[fill])
            ax.add_collection(LineCollection(lines, zorder=1.5, alpha=faint, gid="fill", **dashes))
            entries["fill edge"] = Line2D([], [], **dashes)
    if pairs := [(region, count) for region, count in regions if len(region) == 2]:
        counts = np.array([count for _, count in pairs])
        widths = _BAND * counts / counts.max(initial=1)
        band: dict[str, Any] = {"color": BLUE, "alpha": _TINT}
        lines = [centres[region] for region, _ in pairs]
        ax.add_collection(LineCollection(lines, linewidths=widths, zorder=1, gid="pairs", **band))
        name = f"{kind} of 2" + ("" if np.allclose(counts, 1) else ", wider if it counts more")
        entries[name] = Line2D([], [], linewidth=_BAND, solid_capstyle="butt", **band)
    if larger := [region for region, _ in regions if len(region) > 2]:
        entries |= _hulls(ax, centres, larger, kind)
    return entries


def _outermost(counted: Sequence[tuple[Region, float]]) -> list[tuple[Region, float]]:
    """Return the regions of positive counting number that lie inside no other such region."""
    adding = [(region, count) for region, count in counted if count > 0]
    homes = holders([region for region, _ in adding])
    members = [frozenset(region) for region, _ in adding]
    return [
        (region, count)
        for (region, count), inner in zip(adding, members, strict=True)
        if not any(inner < members[j] for j in homes[region[0]])
    ]


def _hulls(ax: Axes, centres: Floats, regions: list[list[int]], kind: Kind) -> dict[str, Any]:
    depth = sum(map(len, regions)) / len(set().union(*regions))
    tint, largest = min(_TINT, _TOTAL_TINT / depth), max(regions, key=len)
    entries = {f"{kind} of 3 or more": Patch(color=BLUE, alpha=_TINT, lw=0)}
    for i, region in enumerate(regions):
        around = (centres[region, None] + _REACH * _RING).reshape(-1, 2)
        colour = colormaps["tab10"](i % 10)
        hull = Polygon(around[ConvexHull(around).vertices], fc=to_rgba(colour, tint))
        hull.set(edgecolor=to_rgba(colour, 2 * tint), linewidth=0.8)
        ax.add_patch(hull)
        if region is largest and depth > _CROWDED:
            # A hull may also cover features that are not its own, so its members are marked.
            hull.set(edgecolor=INK, zorder=1.2)
            boxes: Any = ax.texts[-len(centres) :]
            for member in region:
                boxes[member].get_bbox_patch().set(edgecolor=INK, linewidth=_BOLD)
            entries[f"in the largest ({len(region)})"] = Patch(fc="none", ec=INK, lw=_BOLD)
    return entries


def region_graph(
    structure: StructureLike | Classifier | StructureLearner, ax: Axes | None = None
) -> Axes:
    """Draw regions with their counting numbers, each joined to the smallest that hold it.

    The top layer has the regions that lie in no other, and each lower one those that lie only
    in regions above. Members are in the order of a fitted model's columns, or else sorted.

    Parameters
    ----------
    structure : Factorization, any other structure, or a fitted classifier or learner
        At most 600 regions.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from gecpgm.structure import kikuchi, patches
    >>> ax = region_graph(kikuchi(patches((3, 3), 2)))
    """
    regions, counts = _in_order(structure)
    box_sizes([""] * len(regions))  # refuses too many, before any work on them
    links = containments(regions)
    holds = nx.empty_graph(len(regions), nx.DiGraph)
    holds.add_edges_from(links)
    depth = {i: d for d, layer in enumerate(nx.topological_generations(holds)) for i in layer}
    levels = np.array([depth[i] for i in holds])
    crowded = np.bincount(levels).max() > _CROWDED_LAYER
    labels = []
    for region, count in zip(regions, counts, strict=True):
        members = label_of(region, 0) if crowded else label_of(region)
        labels.append(f"{members}\n{count:+.2g}" if crowded else f"{members}\nc = {count:+.3g}")
    sizes = box_sizes(labels)
    centres = layout.layers(levels, links, sizes)
    ax = draw_boxes(ax, centres, sizes, labels, [count > 0 for count in counts], [])
    _draw_layers(ax, centres, sizes, levels, links)
    entries = {
        "+ adds evidence": Patch(**boxes.BLUE_BOX),
        "- takes it back": Patch(**boxes.ORANGE_BOX),
        "contains": Line2D([], [], color=GREY),
    }
    return add_legend(ax, entries)


def _in_order(structure: Any) -> tuple[list[Region], list[float]]:
    form = as_factorization(structure_of(structure, "factorization_", "graph_"))
    schema = getattr(structure, "schema_", None)
    order = sorted(form.features, key=_natural_key) if schema is None else schema.labels
    rank = {feature: i for i, feature in enumerate(order)}
    ranked = sorted((sorted(rank[v] for v in region), count) for region, count in form)
    return [tuple(order[i] for i in members) for members, _ in ranked], [c for _, c in ranked]


def _natural_key(feature: Any) -> list[Any]:
    """Return a key for natural sorting: numbers first, by value, and then "x2" before "x10"."""
    if isinstance(feature, numbers.Real):
        return [0, feature]
    parts = re.split("([0-9]+)", str(feature))
    return [1, *(int(part) if i % 2 else part for i, part in enumerate(parts))]


def _draw_layers(
    ax: Axes, centres: Floats, sizes: Floats, levels: Any, links: list[tuple[int, int]]
) -> None:
    """Draw a band behind each layer, and the lines between boxes; dashed if they skip a layer."""
    half = sizes * [0, 0.5]
    for level in range(levels.max() + 1):
        middle, reach = centres[levels == level, 1][0], half[levels == level].max() + _STRIPE_MARGIN
        ax.axhspan(middle - reach, middle + reach, color=_STRIPE, zorder=0)
    lines = [(centres[outer] - half[outer], centres[inner] + half[inner]) for outer, inner in links]
    styles = ["solid" if levels[inner] - levels[outer] == 1 else "dashed" for outer, inner in links]
    edges = LineCollection(lines, colors=GREY, linewidths=0.7 * LINE, linestyles=styles or "solid")
    ax.add_collection(edges)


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
