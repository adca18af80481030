"""Eliminate the nodes that are safe to go first (Bodlaender, Koster and van den Eijkhof, 2005)."""

from __future__ import annotations

from gecpgm.structure.triangulation.elimination import Adjacency, components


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
