"""Lower bounds on treewidth (Bodlaender and Koster, 2011, Treewidth computations II)."""

from __future__ import annotations

import heapq
from collections import Counter

import networkx as nx

from gecpgm.structure.forms import adjacency
from gecpgm.structure.triangulation.elimination import Adjacency


def lower_bound(graph: nx.Graph) -> int:
    """Return a quick lower bound on a graph's treewidth."""
    return contraction_degeneracy(adjacency(graph))


def contraction_degeneracy(neighbours: Adjacency) -> int:
    """Return a lower bound on treewidth: the largest minimum degree as edges are contracted.

    It holds because contracting an edge never raises the treewidth.
    """
    left = [set(around) for around in neighbours]
    queue = [(len(around), v) for v, around in enumerate(left)]
    heapq.heapify(queue)
    bound, remaining = 0, len(left)
    while queue and remaining > bound + 1:
        degree, v = heapq.heappop(queue)
        if degree and degree == len(left[v]):
            bound = max(bound, degree)
            remaining -= 1
            for u in _contract(left, v):
                heapq.heappush(queue, (len(left[u]), u))
    return bound


def improved_bound(neighbours: Adjacency, upper: int) -> int:
    """Return the LBN+ lower bound on treewidth, stopping at the known upper bound `upper`."""
    bound = contraction_degeneracy(neighbours)
    while bound < upper and _refutes(neighbours, bound):
        bound += 1
    return bound


def _refutes(neighbours: Adjacency, width: int) -> bool:
    """Return whether the treewidth can be proved to exceed `width`.

    The proof assumes that width, and reaches a minor in which every degree is larger.
    """
    left = [set(around) for around in neighbours]
    changed = set(range(len(left)))
    queue: list[tuple[int, int]] = []
    while True:
        for u in _improve(left, changed, width):
            heapq.heappush(queue, (len(left[u]), u))
        while queue and not 0 < queue[0][0] == len(left[queue[0][1]]):
            heapq.heappop(queue)
        if not queue:
            return False
        degree, v = heapq.heappop(queue)
        if degree > width:
            return True
        changed = _contract(left, v)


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
