"""A tree decomposition of a connected graph, whose subtrees can be replaced."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from itertools import count
from random import Random

from gecpgm.structure.triangulation.bitsets import (
    Masks,
    clique_forest,
    eliminate,
    is_clique,
    members,
)


class Decomposition:
    """A tree decomposition that can be edited: numbered bags of nodes, as bitsets, and links."""

    def __init__(self, graph: Masks, order: Sequence[int]) -> None:
        self.graph = graph
        self.bags: dict[int, int] = {}
        self.links: dict[int, list[int]] = {}
        self._numbers = count()
        left = dict(graph)
        self.replace([], *clique_forest([(v, eliminate(left, v)) for v in order if v in graph]))

    def subtree(self, root: int, n_nodes: int, jitter: float, rng: Random) -> list[int]:
        """Return connected bags around `root` that hold about `n_nodes` nodes in all.

        The subtree grows across the largest separators first. A separator that is a clique of the
        graph is not crossed: its sides are independent.
        """
        chosen, nodes = [], 0
        queue = [(0.0, root, root)]
        while queue and nodes.bit_count() < n_nodes:
            _, i, source = heapq.heappop(queue)
            if i != root and is_clique(self.graph, self.bags[i] & self.bags[source]):
                continue
            chosen.append(i)
            nodes |= self.bags[i]
            for j in self.links[i]:
                if j != source:
                    shared = (self.bags[i] & self.bags[j]).bit_count()
                    heapq.heappush(queue, (-shared * (1 + jitter * rng.random()), j, i))
        return chosen

    def torso(self, subtree: Sequence[int]) -> Masks:
        """Return the graph on a subtree's nodes, with its outer separators made cliques."""
        nodes = 0
        for i in subtree:
            nodes |= self.bags[i]
        torso = {v: self.graph[v] & nodes for v in members(nodes)}
        for _, separator in self._border(subtree):
            for v in members(separator):
                torso[v] |= separator ^ 1 << v
        return torso

    def replace(
        self, subtree: Sequence[int], bags: Sequence[int], links: Sequence[tuple[int, int]]
    ) -> None:
        """Replace a subtree with new bags and links, which must be a clique tree of its torso."""
        border = self._border(subtree)
        for i in subtree:
            self._remove(i)
        new = [next(self._numbers) for _ in bags]
        self.bags.update(zip(new, bags, strict=True))
        self.links.update((i, []) for i in new)
        for a, b in links:
            self._link(new[a], new[b])
        for outer, separator in border:
            self._link(outer, next(i for i in new if not separator & ~self.bags[i]))
        for i in new:
            holders = [j for j in self.links[i] if not self.bags[i] & ~self.bags[j]]
            if holders:
                for j in self._remove(i):
                    if j != holders[0]:
                        self._link(holders[0], j)

    def order(self) -> list[int]:
        """Return an elimination order whose cliques each lie in a bag."""
        root = next(iter(self.bags))
        walk, order = [(root, root)], members(self.bags[root])
        for i, source in walk:
            for j in self.links[i]:
                if j != source:
                    walk.append((j, i))
                    order += members(self.bags[j] & ~self.bags[i])
        return order[::-1]

    def _border(self, subtree: Sequence[int]) -> list[tuple[int, int]]:
        inside = set(subtree)
        return [
            (j, self.bags[i] & self.bags[j])
            for i in subtree
            for j in self.links[i]
            if j not in inside
        ]

    def _link(self, i: int, j: int) -> None:
        self.links[i].append(j)
        self.links[j].append(i)

    def _remove(self, i: int) -> list[int]:
        del self.bags[i]
        for j in self.links[i]:
            self.links[j].remove(i)
        return self.links.pop(i)
