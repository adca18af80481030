"""Shading the regions of a structure behind its drawn network."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import networkx as nx
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon
from scipy.spatial import ConvexHull

from gecpgm.common.types import Floats
from gecpgm.plot.style import BLUE, INK, ORANGE
from gecpgm.structure.region import Region, holders

Kind: TypeAlias = Literal["clique", "group", "interaction", "region"]

_RING = np.exp(1j * np.linspace(0, 2 * np.pi, 16, endpoint=False)).view(float).reshape(-1, 2)
_REACH = 0.17  # inches from a member's centre to its region's rim
_BAND = 9  # points: the width of a pair whose count is 1
_TINT, _TOTAL_TINT = 0.22, 0.45  # the opacity of one region, and of all those over a mean feature
_CROWDED = 3  # with more regions than this over a mean feature, the largest is picked out
_BOLD = 1.8  # points
_FAINTEST_FILL = 0.25  # many fill edges fade to this, so that the graph's own stay in front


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
