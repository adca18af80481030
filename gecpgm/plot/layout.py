"""Where to put labelled boxes, in inches, so that edges are short and no two boxes overlap."""

from __future__ import annotations

import itertools

import networkx as nx
import numpy as np
from scipy.sparse.csgraph import shortest_path

from gecpgm.common.types import Floats, Ints

_GAP = 0.14  # the least space between two boxes
_FEW = 12  # a tree with more nodes may be hung from its centre, if that is more compact
_ASPECT = 1.3  # components fill rows this much wider than a square of their area
_MAX_STRETCH = 1.6  # wide labels widen the picture by at most this factor
_EDGE = 0.2  # the least visible length of an edge
_SLACK = 2.5  # further length, shared among the nodes, so that small graphs are airy
_SPOKES = 3  # a node with more edges than this gets longer ones
_JITTER = 0.02  # parts the nodes that would start at one point, such as sibling leaves
_LONG, _THIN = 10, 6  # a drawing this long, and this many times its thickness, is coiled
_STRESS_ROUNDS, _SEPARATING_ROUNDS = 200, 400
_COINCIDENT = 1e-6  # the least distance that is divided by
_TOUCHING = 0.01  # an overlap too small to see
_SWELL = 1.002  # each round spreads the points a little, so that stuck boxes come apart
_BOX_GAP, _ROW_GAP = 0.3, 0.7  # between the turns of a coil, and the rows of `layers`
_AIRY_WIDTH = 5.0  # narrower layers are spread out
_STEEPNESS, _WIDEST_ROW_GAP = 0.1, 2.5  # wide layers lie further apart, or their lines would merge


def arrange(graph: nx.Graph, sizes: Floats) -> Floats:
    """Return box centres for a graph's nodes 0 .. n-1, given the boxes' widths and heights."""
    centres = np.zeros((len(graph), 2))
    parts = sorted(map(sorted, nx.connected_components(graph)), key=lambda part: (-len(part), part))
    extents = []
    for part in parts:
        linked = nx.relabel_nodes(graph.subgraph(part), {v: i for i, v in enumerate(part)})
        options = [_separate(_stress_layout(graph, part, sizes[part]), sizes[part])]
        if len(part) > _FEW and nx.is_tree(linked):
            options.append(_tree_layout(linked, sizes[part]))
        shortest = min(options, key=lambda points: np.hypot(*np.ptp(points, axis=0)))
        centres[part] = shortest - (shortest - sizes[part] / 2).min(axis=0)
        extents.append((centres[part] + sizes[part] / 2).max(axis=0) + 2 * _GAP)
    area = np.prod(extents, axis=1).sum()
    row_width = max(_ASPECT * np.sqrt(area), *(width for width, _ in extents))
    x = y = tallest = 0.0
    for part, (width, height) in zip(parts, extents, strict=True):
        if x + width > row_width:
            x, y, tallest = 0.0, y + tallest, 0.0
        centres[part] += (x, y)
        x, tallest = x + width, max(tallest, height)
    return centres * (1, -1)


def _stress_layout(graph: nx.Graph, part: list[int], sizes: Floats) -> Floats:
    """Lay out one component by stress majorisation (Gansner, Koren and North, 2004).

    networkx's Kamada-Kawai has the same objective, but leaves long graphs bent and twisted.
    """
    n = len(part)
    if n == 1:
        return np.zeros((1, 2))
    linked = nx.to_numpy_array(graph, part, weight=None)
    # Wide labels stretch the picture sideways, and a hub needs room for its spokes.
    stretch = float(np.clip(np.sqrt(sizes[:, 0].mean() / sizes[:, 1].mean()), 1, _MAX_STRETCH))
    reach = np.hypot(sizes[:, 0] / stretch, sizes[:, 1]) / 2
    degrees = linked.sum(axis=0)
    crowding = np.sqrt(np.maximum.outer(degrees, degrees).clip(_SPOKES) / _SPOKES)
    lengths = (np.add.outer(reach, reach) + _EDGE + _SLACK / max(n, 5)) * crowding
    target = shortest_path(linked * lengths, directed=False)
    points = _classical_scaling(target)
    points += np.random.RandomState(0).normal(scale=_JITTER, size=(n, 2))
    weights = np.divide(1, target**2, out=np.zeros((n, n)), where=target > 0)
    inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    for _ in range(_STRESS_ROUNDS):
        pull = weights * target / np.hypot(*(points[:, None] - points).T).clip(_COINCIDENT)
        points = inverse @ (pull.sum(axis=1)[:, None] * points - pull @ points)
    return _coil(points, 3 * float(reach.mean()) + _BOX_GAP) * (stretch, 1)


def _classical_scaling(distances: Floats) -> Floats:
    """Return 2-D points that fit the distances, by classical multidimensional scaling."""
    squares = distances**2
    inner = squares.mean(axis=0) + squares.mean(axis=1)[:, None] - squares - squares.mean()
    values, vectors = np.linalg.eigh(inner / 2)
    return vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(0))


def _tree_layout(tree: nx.Graph, sizes: Floats) -> Floats:
    """Lay out a tree in rows below its centre node (Reingold and Tilford, 1981)."""
    rooted = nx.bfs_tree(tree, min(nx.center(tree)), sort_neighbors=sorted)
    points, rows = np.zeros((len(tree), 2)), list(nx.topological_generations(rooted))
    for above, row in itertools.pairwise(rows):
        drop = (sizes[above, 1].max() + sizes[row, 1].max()) / 2 + _EDGE
        points[row, 1] = points[above[0], 1] + drop
    outlines: dict[int, Floats] = {}  # (depths, 2): a subtree's left and right edge at each
    for v in reversed(list(rooted)):
        children, outline = list(rooted[v]), np.empty((0, 2))
        for child in children:
            subtree = outlines.pop(child)
            shared = min(len(subtree), len(outline))
            points[child, 0] = (outline[:shared, 1] - subtree[:shared, 0]).max(initial=-_GAP) + _GAP
            subtree = subtree + points[child, 0]
            both = np.column_stack([outline[:shared, 0], subtree[:shared, 1]])
            outline = np.vstack([both, outline[shared:], subtree[shared:]])
        middle = points[children[-1], 0] / 2 if children else 0
        points[children, 0] -= middle
        outlines[v] = np.vstack([sizes[v, 0] * np.array([-0.5, 0.5]), outline - middle])
    for parent, child in rooted.edges:
        points[child, 0] += points[parent, 0]
    return points


def _coil(points: Floats, margin: float) -> Floats:
    """Wind a long, thin layout, such as a chain's, into a spiral."""
    length, thickness = np.ptp(points, axis=0)
    if length < max(_LONG, _THIN * thickness):
        return points
    along = points[:, 0] - points[:, 0].min()
    across = points[:, 1] - np.polyval(np.polyfit(along, points[:, 1], 2), along)
    growth = (np.ptp(across) + margin) / (2 * np.pi)
    angle = np.sqrt(2 * along / growth + (2 * np.pi) ** 2)
    return (growth * angle + across)[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])


def _separate(points: Floats, sizes: Floats) -> Floats:
    """Return the points pushed apart until their boxes no longer overlap."""
    needed = (sizes[:, None] + sizes) / 2 + _GAP
    for _ in range(_SEPARATING_ROUNDS):
        offsets = points[:, None] - points
        overlap = needed - np.abs(offsets)
        clash = (overlap > _TOUCHING).all(axis=2) & ~np.eye(len(points), dtype=bool)
        if not clash.any():
            break
        easiest = overlap.argmin(axis=2)[..., None] == np.arange(2)
        pushes = np.sign(offsets) * overlap * easiest * clash[..., None]
        points = points + pushes.sum(axis=1) / 2
        points *= _SWELL
    return points


def largest_scale(centres: Floats, sizes: Floats, room: Floats) -> float:
    """Return the largest factor, up to 1, at which the boxes stay apart and inside `room`."""
    apart = np.abs(centres[:, None] - centres) / ((sizes[:, None] + sizes + _GAP) / 2)
    inside = 2 * np.minimum(centres, room - centres) / sizes
    of_pairs = apart.max(axis=2)[np.triu_indices(len(sizes), 1)]
    return float(min(of_pairs.min(initial=1), inside.min()))


def layers(levels: Ints, edges: list[tuple[int, int]], sizes: Floats) -> Floats:
    """Return box centres in one row per level, each box near its parents in the rows above."""
    centres = np.zeros((len(levels), 2))
    rows = [np.flatnonzero(levels == level) for level in range(levels.max() + 1)]
    width = max((sizes[row, 0] + _GAP).sum() for row in rows)
    width = max(width, min(_AIRY_WIDTH, 2 * width))
    parents, top = nx.DiGraph(edges).pred, 0.0
    for row in rows:
        pulls = [centres[list(parents[i]), 0].mean() if parents.get(i) else 0 for i in row]
        row = row[np.argsort(pulls, kind="stable")]
        slots = sizes[row, 0] + (width - sizes[row, 0].sum()) / len(row)
        height = sizes[row, 1].max()
        centres[row, 0], centres[row, 1] = np.cumsum(slots) - slots / 2, top - height / 2
        top -= height + np.clip(width * _STEEPNESS, _ROW_GAP, _WIDEST_ROW_GAP)
    return centres
