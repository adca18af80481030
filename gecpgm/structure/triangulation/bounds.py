"""Lower bounds on treewidth.

Contracting an edge never raises the treewidth. Edges are contracted for as long as local search
finds no narrower tree, and an exact search then proves the width of what is left. The local
search only guides the choice of minor: its mistakes can weaken the bound, but not falsify it.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import networkx as nx

from gecpgm.structure.forms import adjacency
from gecpgm.structure.triangulation.bitsets import as_bitsets, exceeds, local_search
from gecpgm.structure.triangulation.elimination import Adjacency, min_fill, reduce

_MAX_CONTRACTED_EDGES = 20_000  # a larger graph gets a weaker bound, in linear time

# The steps of local search that try to narrow one minor.
TRIAL_STEPS = 200
# For each unit of effort: the steps of local search in all, and the work of the last exact search.
STEPS_PER_EFFORT, WORK_PER_EFFORT = 40, 500_000
# Each minor on the way gets a quick exact search, with this many times less work.
QUICK_TRIES = 50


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


def minor_bound(neighbours: Adjacency, upper: int, effort: int) -> int:
    """Return a lower bound on treewidth, stopping at the known upper bound `upper`."""
    lower = improved_bound(neighbours, upper)
    _, parts = reduce(neighbours, lower)
    for _, part in parts:
        minor = _Minor(dict(enumerate(part)), min_fill(part))
        for width in range(upper, lower, -1):
            proved, minor = _prove(minor, width, effort)
            if proved:
                lower = width
                break
    return lower


@dataclass
class _Minor:
    """A connected minor, its best known elimination order, and the edges that it must keep."""

    near: dict[int, set[int]]
    order: list[int]
    needed: set[frozenset[int]] = field(default_factory=set)
    merges: list[tuple[int, int]] = field(default_factory=list)  # that made it from its parent
    holds: bool | None = None  # whether it is as wide as the bound to be proved, if that is known
    is_tried: bool = False  # by a quick exact search

    def numbered(self) -> tuple[dict[int, int], Adjacency]:
        position = {v: i for i, v in enumerate(self.near)}
        return position, [{position[u] for u in around} for around in self.near.values()]

    def is_narrower(self, width: int, seed: int) -> bool:
        """Improve the order by local search, and return whether its width is below `width`."""
        position, graph = self.numbered()
        start, nodes = [position[v] for v in self.order], list(position)
        cost, order = local_search(as_bitsets(graph), start, None, TRIAL_STEPS, seed, width - 1)
        self.order = [nodes[i] for i in order]
        return cost < width

    def contracted(self, n_edges: int) -> _Minor:
        """Merge up to `n_edges` nodes of low degree, each into the neighbour that shares least."""
        near, needed, order = dict(self.near), set(self.needed), list(self.order)
        merges: list[tuple[int, int]] = []
        for v in sorted(near, key=lambda v: len(near[v])):
            if free := [u for u in near[v] if frozenset((u, v)) not in needed]:
                around = near.pop(v)
                _, _, into = min((len(near[u] & around), len(near[u]), u) for u in free)
                for u in around:
                    near[u] = (near[u] | (around if u == into else {into})) - {u, v}
                    if frozenset((u, v)) in needed:
                        needed.add(frozenset((u, into)))
                # The merged node takes the later of the two places, which widens no clique.
                early, late = sorted((order.index(v), order.index(into)))
                order[late] = into
                del order[early]
                merges.append((v, into))
                if len(merges) == n_edges:
                    break
        return _Minor(near, order, needed, merges)

    def lifted_order(self) -> list[int]:
        """Return an order for the parent minor, with each merged node just before its partner."""
        order = list(self.order)
        for v, into in reversed(self.merges):
            order.insert(order.index(into), v)
        return order


def _prove(start: _Minor, width: int, effort: int) -> tuple[bool, _Minor]:
    """Try to prove that the treewidth is at least `width`; also return the last minor tried.

    The number of edges contracted at once doubles after a success and halves after a failure. A
    narrower tree of a minor is also tried on its parent, in case that was accepted by mistake.
    """
    path, n_edges, work = [_Minor(start.near, start.order)], 1, effort * WORK_PER_EFFORT
    for trial in range(1 + effort * STEPS_PER_EFFORT // TRIAL_STEPS):
        minor = path[-1]
        if minor.is_narrower(width, seed=trial):
            minor.holds = False
        elif not minor.is_tried:
            minor.is_tried = True
            minor.holds = exceeds(minor.numbered()[1], width - 1, work // QUICK_TRIES)
        if minor.holds is None:
            smaller = minor.contracted(max(n_edges, 1))
            if not smaller.merges:
                break
            path.append(smaller)
            n_edges = 2 * n_edges or 1
        elif minor.holds or len(path) == 1:
            return minor.holds, minor
        else:
            path.pop()
            path[-1].order = minor.lifted_order()
            n_edges = len(minor.merges) // 2
            if not n_edges:
                path[-1].needed.add(frozenset(minor.merges[0]))
    return bool(exceeds(path[-1].numbered()[1], width - 1, work)), path[-1]
