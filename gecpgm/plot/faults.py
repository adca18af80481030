"""Finding where a clique tree is invalid, and marking that on its picture."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import networkx as nx
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from gecpgm.common.types import Column, Floats
from gecpgm.plot.style import INK, RED, short
from gecpgm.structure import CliqueTree
from gecpgm.structure.validation.violations import tree_violations

_NAMED, _NAME_LENGTH = 2, 16  # more features in one box, or longer names, would dwarf its clique
_RIM = 2.0  # points
_GAP: dict[str, Any] = {"color": RED, "linewidth": 3, "linestyle": (0, (2, 1))}
_NO_PATH: dict[str, Any] = {"color": RED, "linewidth": 2, "linestyle": ":"}
_CYCLE, _CYCLE_CORE = 6.5, 4  # points: a white line on a wider dark one looks doubled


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
