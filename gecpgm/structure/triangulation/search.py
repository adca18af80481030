"""Improve the elimination order of a connected graph, by safe reductions and local search.

A step takes a subtree around a costly clique, makes its outer separators complete,
triangulates that again with randomised min-fill, and keeps the result if it is no worse.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from random import Random

from gecpgm.structure.triangulation.bitsets import (
    Masks,
    clique_forest,
    eliminate,
    is_clique,
    members,
    scaled_min_fill,
    table_size,
)
from gecpgm.structure.triangulation.bounds import improved_bound
from gecpgm.structure.triangulation.decomposition import Decomposition
from gecpgm.structure.triangulation.elimination import Adjacency

# A subtree holds up to this many times the nodes of its root: larger ones seldom come out better.
REACH = 5.0
# Sizes of the random noise on a node's fill. Low noise refines a tree, and high noise reshapes it.
NOISES = (0.3, 1.0, 3.0)
# The random noise on a separator's size, so that one root gives many subtrees.
JITTER = 0.5
# Steps without a narrower tree or fewer widest cliques, after which the search starts afresh.
PATIENCE = 200
# The start's noise is low, since a poor start takes many steps to mend.
RESTART_NOISE = 0.5
# Fill is divided by the clique's size to one of these powers; each suits different graphs.
POWERS = (0, 1, 2)


def narrow_order(neighbours: Adjacency, start: Sequence[int], effort: int, seed: int) -> list[int]:
    """Return an elimination order of small width, found by local search from `start`.

    The search stops after `effort` steps, or sooner if the width meets a lower bound.
    """
    rng, graph = Random(seed), _masks(neighbours)
    lower = improved_bound(neighbours, _rank(Decomposition(graph, start))[0])
    reduced = _reduce(graph, lower)
    if not graph:
        return reduced
    tree = Decomposition(graph, start)
    best, order = _rank(tree), tree.order()
    record, stalled = best, 0
    for _ in range(effort):
        if best[0] <= lower:
            break
        if stalled < PATIENCE:
            _narrow(tree, rng)
            stalled += 1
        else:
            scales = _scales(graph, RESTART_NOISE, rng)
            steps = scaled_min_fill(graph, scales, len(graph), rng.choice(POWERS))
            assert steps is not None
            tree = Decomposition(graph, [v for v, _ in steps])
            record, stalled = _rank(tree), 0
        rank = _rank(tree)
        if rank < record:
            record, stalled = rank, 0
        if rank < best:
            best, order = rank, tree.order()
    return reduced + order


def small_table_order(
    neighbours: Adjacency, start: Sequence[int], states: Sequence[int], effort: int, seed: int
) -> list[int]:
    """Return an elimination order with small probability tables, by local search from `start`.

    The graph must not be chordal.
    """
    rng, graph = Random(seed), _masks(neighbours)
    reduced = _reduce(graph, lower=0)
    tree = Decomposition(graph, start)
    size = cache(partial(table_size, states=states))
    for _ in range(effort):
        sizes = [size(bag) for bag in tree.bags.values()]
        largest = max(sizes)
        (root,) = rng.choices(list(tree.bags), [each / largest for each in sizes])
        subtree = _around(tree, root, rng)
        old = [tree.bags[i] for i in subtree]
        torso = tree.torso(subtree)
        # A node of many states should often go early, before more cliques come to hold it.
        lean = rng.random()
        scales = _scales(torso, rng.choice(NOISES), rng)
        scales = {v: scale / states[v] ** lean for v, scale in scales.items()}
        if steps := scaled_min_fill(torso, scales, max(map(int.bit_count, old)) + 1):
            bags, links = clique_forest(steps)
            if sum(map(size, bags)) <= sum(map(size, old)):
                tree.replace(subtree, bags, links)
    return reduced + tree.order()


def _narrow(tree: Decomposition, rng: Random) -> None:
    """Triangulate a subtree around a largest bag again; keep the result if it is no wider."""
    widest = max(map(int.bit_count, tree.bags.values()))
    root = rng.choice([i for i, bag in tree.bags.items() if bag.bit_count() == widest])
    subtree = _around(tree, root, rng)
    torso = tree.torso(subtree)
    scales = _scales(torso, rng.choice(NOISES), rng)
    # Even more cliques of the same width are accepted: drifting escapes local minima.
    if steps := scaled_min_fill(torso, scales, widest - 1, rng.choice(POWERS)):
        tree.replace(subtree, *clique_forest(steps))


def _around(tree: Decomposition, root: int, rng: Random) -> list[int]:
    n_nodes = 1 + int(tree.bags[root].bit_count() * REACH ** rng.random())
    return tree.subtree(root, n_nodes, JITTER, rng)


def _scales(graph: Masks, noise: float, rng: Random) -> dict[int, float]:
    return {v: 1 + noise * rng.random() for v in graph}


def _rank(tree: Decomposition) -> tuple[int, int]:
    """Return a tree decomposition's width, and the number of its largest bags."""
    sizes = list(map(int.bit_count, tree.bags.values()))
    return max(sizes) - 1, sizes.count(max(sizes))


def _masks(neighbours: Adjacency) -> Masks:
    return {v: sum(1 << u for u in around) for v, around in enumerate(neighbours)}


def _reduce(graph: Masks, lower: int) -> list[int]:
    """Eliminate in place, and return, the nodes that can go first without raising the width.

    A node is safe if its neighbours are a clique, or if all but one are and they number at
    most a lower bound on the treewidth (Bodlaender, Koster and van den Eijkhof, 2005).
    """
    order, waiting = [], list(graph)
    while waiting:
        v = waiting.pop()
        if v not in graph:
            continue
        around = graph[v]
        if is_clique(graph, around) or (
            around.bit_count() <= lower
            and any(is_clique(graph, around ^ 1 << u) for u in members(around))
        ):
            order.append(v)
            waiting += members(eliminate(graph, v))
    return order
