"""Drawing a region graph: regions in layers, each joined to the smallest that contain it."""

from __future__ import annotations

import numbers
import re
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from gecpgm.common.types import Floats
from gecpgm.discovery import StructureLearner
from gecpgm.estimators.base import Classifier
from gecpgm.plot import boxes, layout
from gecpgm.plot.boxes import LINE, add_legend, box_sizes, draw_boxes, label_of
from gecpgm.plot.style import GREY
from gecpgm.structure import as_factorization
from gecpgm.structure.fitted import structure_of
from gecpgm.structure.forms import StructureLike
from gecpgm.structure.region import Region, containments

_CROWDED_LAYER = 10  # with more regions in a layer, a box lists one member on each line
_STRIPE, _STRIPE_MARGIN = "#f3f4f6", 0.06  # behind each layer; in inches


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
