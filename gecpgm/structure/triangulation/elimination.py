"""Elimination orders, their cliques, and the nodes that are safe to eliminate first.

These are plain Python, because loading a saved model may need them and must not start a compiler.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence

Adjacency = Sequence[set[int]]


def members(mask: int) -> list[int]:
    """Return the positions of the bits that are set in an integer, in rising order."""
    positions = []
    while mask:
        lowest = mask & -mask
        positions.append(lowest.bit_length() - 1)
        mask ^= lowest
    return positions


def components(
    neighbours: Adjacency, nodes: Iterable[int]
) -> Iterator[tuple[list[int], Adjacency]]:
    """Yield each connected component that holds one of `nodes`: its nodes, and its own graph."""
    seen: set[int] = set()
    for start in nodes:
        if start not in seen:
            seen.add(start)
            part = [start]
            for v in part:
                fresh = neighbours[v] - seen
                seen |= fresh
                part.extend(fresh)
            part.sort()
            local = {v: i for i, v in enumerate(part)}
            yield part, [{local[u] for u in neighbours[v]} for v in part]


def maximum_cardinality(neighbours: Adjacency) -> list[int]:
    """Return the reverse order of maximum cardinality search: no fill on a chordal graph.

    Tarjan and Yannakakis (1984), in time O(edges log nodes).
    """
    seen = [0] * len(neighbours)
    visited: dict[int, None] = {}
    queue = [(0, v) for v in range(len(neighbours))]
    while queue:
        _, v = heapq.heappop(queue)
        if v not in visited:
            visited[v] = None
            for u in neighbours[v]:
                if u not in visited:
                    seen[u] += 1
                    heapq.heappush(queue, (-seen[u], u))
    return list(reversed(visited))


def min_degree(neighbours: Adjacency, most: int | None = None) -> list[int]:
    """Return the elimination order that always takes a node with the fewest neighbours.

    The order is cut short when every node left has over `most` neighbours.
    """
    left = [set(around) for around in neighbours]
    queue = [(len(around), v) for v, around in enumerate(left)]
    heapq.heapify(queue)
    order: dict[int, None] = {}
    while queue:
        degree, v = heapq.heappop(queue)
        if v in order or degree != len(left[v]):
            continue
        if most is not None and degree > most:
            break
        order[v] = None
        for u in left[v]:
            left[u] |= left[v]
            left[u] -= {u, v}
            heapq.heappush(queue, (len(left[u]), u))
    return list(order)


def min_fill(neighbours: Adjacency, first: Iterable[int] = ()) -> list[int]:
    """Return the elimination order that always takes a node that adds the fewest edges.

    The nodes in `first` are eliminated before all others. The rule is from Kjaerulff (1990).
    """
    early = set(first)
    masks = [sum(1 << u for u in around) for around in neighbours]

    def fill_of(v: int) -> int:
        return sum((masks[v] & ~masks[u]).bit_count() - 1 for u in members(masks[v])) // 2

    fill = [fill_of(v) for v in range(len(masks))]
    queue = [(v not in early, fill[v], masks[v].bit_count(), v) for v in range(len(masks))]
    heapq.heapify(queue)
    order: dict[int, None] = {}
    while queue:
        _, cost, degree, v = heapq.heappop(queue)
        if v in order or (cost, degree) != (fill[v], masks[v].bit_count()):
            continue
        order[v] = None
        clique = masks[v]
        touched = set(members(clique))
        if cost:
            for a in members(clique):
                for b in members(clique & ~masks[a] & -(2 << a)):
                    # A new edge completes a pair for each neighbour of both its ends.
                    for common in members(masks[a] & masks[b] & ~clique & ~(1 << v)):
                        fill[common] -= 1
                        touched.add(common)
        for u in members(clique):
            if not cost:
                fill[u] -= (masks[u] & ~clique).bit_count() - 1
            masks[u] = (masks[u] | clique) & ~(1 << u | 1 << v)
        if cost:
            for u in members(clique):
                fill[u] = fill_of(u)
        for u in touched:
            heapq.heappush(queue, (u not in early, fill[u], masks[u].bit_count(), u))
    return list(order)


def bandwidth(neighbours: Adjacency) -> list[int]:
    """Return the reverse Cuthill-McKee order (1969), which suits grids and long, thin graphs."""
    by_degree = sorted(range(len(neighbours)), key=lambda v: len(neighbours[v]))
    rank = {v: i for i, v in enumerate(by_degree)}
    order: list[int] = []
    seen: set[int] = set()
    for start in by_degree:
        if start not in seen:
            seen.add(start)
            sweep = [start]
            for v in sweep:
                if fresh := neighbours[v] - seen:
                    seen |= fresh
                    sweep += sorted(fresh, key=rank.__getitem__)
            order += sweep
    return order[::-1]


ORDERS: dict[str, Callable[[Adjacency], list[int]]] = {
    "min_fill": min_fill,
    "min_degree": min_degree,
    "mcs": maximum_cardinality,
    "bandwidth": bandwidth,
}


def first_needing_fill(neighbours: Adjacency, order: Sequence[int]) -> int | None:
    """Return the last node in `order` whose later neighbours are not a clique, or None.

    None means that this is a perfect elimination order.
    """
    rank = {v: i for i, v in enumerate(order)}
    for v in reversed(order):
        later = {u for u in neighbours[v] if rank[u] > rank[v]}
        if later:
            nearest = min(later, key=rank.__getitem__)
            if not later - {nearest} <= neighbours[nearest]:
                return v
    return None


def cliques_of(neighbours: Adjacency, order: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the sorted maximal cliques of the graph once it is triangulated in `order`."""
    rank = {v: i for i, v in enumerate(order)}.__getitem__
    left = [set(around) for around in neighbours]
    widest_child = [0] * len(neighbours)
    cliques = []
    for v in order:
        later = left[v]
        if widest_child[v] <= len(later):  # otherwise that child's clique holds this one
            cliques.append(tuple(sorted([v, *later])))
        if later:
            for u in neighbours[v]:
                left[u].discard(v)
            parent = min(later, key=rank)
            if len(later) > widest_child[parent]:
                widest_child[parent] = len(later)
            later.remove(parent)
            left[parent] |= later
            later.clear()
    return sorted(cliques)


def reduce(
    neighbours: Adjacency, lower: int
) -> tuple[list[int], list[tuple[list[int], Adjacency]]]:
    """Return the nodes that can go first without raising the width, and the components left.

    A node is safe if its neighbours are a clique, or if all but one are and they number at most
    `lower`, a lower bound on the treewidth. What is left is a minor of the graph.
    """
    left = [set(around) for around in neighbours]
    order: list[int] = []
    waiting = dict.fromkeys(range(len(left)))
    while waiting:
        v, _ = waiting.popitem()
        around = left[v]
        if _is_clique(left, around):
            # Neighbours with no neighbour outside the clique go too, without a test of their own.
            going = [v, *sorted([u for u in around if len(left[u]) == len(around)])]
        elif len(around) <= lower and any(_is_clique(left, around - {u}) for u in around):
            going = [v]
            for u in around:
                left[u] |= around - {u}
        else:
            continue
        order += going
        for u in sorted(around):
            left[u].difference_update(going)
            waiting[u] = None
        for u in going:
            left[u] = set()
            waiting.pop(u, None)
    return order, list(components(left, (v for v, around in enumerate(left) if around)))


def _is_clique(neighbours: Adjacency, nodes: set[int]) -> bool:
    others = len(nodes) - 1
    for v in nodes:  # noqa: SIM110 (a generator doubles the time)
        if len(nodes & neighbours[v]) < others:
            return False
    return True
