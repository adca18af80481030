"""Elimination on graphs held as bitsets: a node's neighbours are the set bits of an integer."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

Masks = dict[int, int]
Step = tuple[int, int]  # an eliminated node, and its neighbours at that time


def members(mask: int) -> list[int]:
    """Return the positions of the bits that are set in an integer, in rising order."""
    found = []
    while mask:
        lowest = mask & -mask
        found.append(lowest.bit_length() - 1)
        mask ^= lowest
    return found


def table_size(clique: int, states: Sequence[int]) -> int:
    return prod([states[v] for v in members(clique)])


def eliminate(graph: Masks, v: int) -> int:
    """Remove node `v` from the graph, join its neighbours, and return them as a bitset."""
    around = graph.pop(v)
    for u in members(around):
        graph[u] = (graph[u] | around) ^ (1 << u | 1 << v)
    return around


def fill_of(graph: Masks, v: int) -> int:
    """Return the number of edges that eliminating node `v` would add."""
    rest, fill = graph[v], 0
    while rest:
        u = rest.bit_length() - 1
        rest ^= 1 << u
        fill += (rest & ~graph[u]).bit_count()
    return fill


def is_clique(graph: Masks, nodes: int) -> bool:
    return all(nodes & ~graph[v] == 1 << v for v in members(nodes))


def scaled_min_fill(
    graph: Masks, scale: dict[int, float], most: int, power: int = 0
) -> list[Step] | None:
    """Eliminate all nodes by weighted min-fill; return each with its neighbours at the time.

    The next node is the one with the least fill * scale / (clique size) ** power. The result is
    None if at some point every node left has over `most` neighbours.
    """
    left = dict(graph)
    scores: dict[int, float] = {}
    stale, steps = list(left), []
    while left:
        for u in stale:
            degree = left[u].bit_count()
            if degree <= most:
                scores[u] = fill_of(left, u) * scale[u] / (degree + 1) ** power
            else:
                scores.pop(u, None)
        if not scores:
            return None
        v = min(scores, key=scores.__getitem__)
        del scores[v]
        around = left.pop(v)
        steps.append((v, around))
        # Nodes two steps away keep a fill that may be too high: updating costs more than it gains.
        stale, enclosed = members(around), 0
        for u in stale:
            left[u] = (left[u] | around) ^ (1 << u | 1 << v)
        # A node left with no neighbour outside this clique can go next, and adds no edge.
        for u in stale:
            if not left[u] & ~around:
                enclosed |= 1 << u
        for u in members(enclosed):
            around ^= 1 << u
            steps.append((u, around))
            del left[u]
            scores.pop(u, None)
        if enclosed:
            stale = members(around)
            for u in stale:
                left[u] &= ~enclosed
    return steps


def clique_forest(steps: Sequence[Step]) -> tuple[list[int], list[tuple[int, int]]]:
    """Return the maximal cliques that an elimination makes, and the tree edges between them."""
    rank = {v: i for i, (v, _) in enumerate(steps)}
    home: dict[int, int] = {}
    cliques: list[int] = []
    links = []
    for v, around in reversed(steps):
        parent = home[min(members(around), key=rank.__getitem__)] if around else None
        if parent is not None and cliques[parent] == around:
            cliques[parent] |= 1 << v
            home[v] = parent
        else:
            home[v] = len(cliques)
            cliques.append(around | 1 << v)
            if parent is not None:
                links.append((parent, home[v]))
    return cliques, links
