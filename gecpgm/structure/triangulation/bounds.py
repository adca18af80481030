"""Lower bounds on treewidth (Bodlaender and Koster, 2011, Treewidth computations II)."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator

import networkx as nx

from gecpgm.structure.forms import adjacency
from gecpgm.structure.triangulation.elimination import Adjacency

_MAX_CONTRACTED_EDGES = 20_000  # a larger graph gets a weaker bound, in linear time


def lower_bound(graph: nx.Graph) -> int:
    """Return a quick lower bound on a graph's treewidth."""
    if graph.number_of_edges() > _MAX_CONTRACTED_EDGES:
        return int(max(nx.core_number(graph).values()))  # the degeneracy
    return max(_least_degrees(adjacency(graph)), default=0)


def improved_bound(neighbours: Adjacency, upper: int) -> int:
    """Return the LBN+ lower bound on treewidth, stopping at the known upper bound `upper`.

    A width is refuted if assuming it leads to a minor in which every degree is larger.
    """
    bound = max(_least_degrees(neighbours), default=0)
    while bound < upper and any(degree > bound for degree in _least_degrees(neighbours, bound)):
        bound += 1
    return bound


def _least_degrees(neighbours: Adjacency, assumed_width: int | None = None) -> Iterator[int]:
    """Yield the least degree of smaller and smaller minors; each is at most the treewidth.

    That holds because contracting an edge never raises the treewidth.
    """
    left = [set(around) for around in neighbours]
    changed = set(range(len(left)))
    queue: list[tuple[int, int]] = []
    largest, remaining = 0, len(left)
    while remaining > largest + 1:  # fewer nodes could not have a larger degree
        for u in changed if assumed_width is None else _improve(left, changed, assumed_width):
            heapq.heappush(queue, (len(left[u]), u))
        while queue and not 0 < queue[0][0] == len(left[queue[0][1]]):
            heapq.heappop(queue)
        if not queue:
            return
        degree, v = heapq.heappop(queue)
        yield degree
        changed = _contract(left, v)
        largest, remaining = max(largest, degree), remaining - 1


def _improve(left: list[set[int]], changed: set[int], width: int) -> set[int]:
    """Join nodes with over `width` common neighbours; they share a bag in any tree so narrow.

    Only pairs with an end in `changed` are tried. Returns those nodes and the new edges' ends.
    """
    touched = set(changed)
    for v in sorted(changed):
        if len(left[v]) > width:
            common = Counter(w for u in left[v] for w in left[u])
            for w, count in common.items():
                if count > width and w != v and w not in left[v]:
                    left[v].add(w)
                    left[w].add(v)
                    touched.add(w)
    return touched


def _contract(left: list[set[int]], v: int) -> set[int]:
    """Merge `v` into the neighbour with the fewest neighbours in common; return its neighbours."""
    around, left[v] = left[v], set()
    into = min(around, key=lambda u: (len(left[u] & around), len(left[u]), u))
    for u in around:
        left[u].remove(v)
        if u != into:
            left[u].add(into)
            left[into].add(u)
    return around
