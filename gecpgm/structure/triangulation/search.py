"""Find elimination orders of small width or small tables, by safe reductions and local search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from random import Random

from gecpgm.structure.triangulation.bitsets import MODULUS, as_bitsets, local_search
from gecpgm.structure.triangulation.bounds import improved_bound
from gecpgm.structure.triangulation.elimination import Adjacency, bandwidth
from gecpgm.structure.triangulation.reductions import reduce

# The steps in a round. A round that finds nothing better is followed by a fresh start.
ROUND = 500
# The most steps that follow a heuristic order, which ignores states: they mend its worst cliques.
POLISH_STEPS = 40


def narrow_order(
    neighbours: Adjacency, start: Sequence[int], width: int, n_steps: int, seed: int
) -> list[int]:
    """Return an elimination order of small width, by local search from `start`, which has `width`.

    The search stops after `n_steps` steps, or sooner if the width meets a lower bound.
    """
    lower = improved_bound(neighbours, width)
    order, parts = reduce(neighbours, lower)
    for nodes, part in parts:
        local = {v: i for i, v in enumerate(nodes)}
        local_start = [local[v] for v in start if v in local]
        order += [nodes[i] for i in _restarted(part, local_start, None, lower, n_steps, seed)]
    return order


def small_table_order(
    neighbours: Adjacency,
    states: Sequence[int],
    heuristic: Callable[[Adjacency], list[int]] | None,
    n_steps: int,
    seed: int,
) -> list[int]:
    """Return an elimination order with small probability tables.

    It starts from `heuristic`, or else from the better of min-fill and a sweep. A short search
    that ignores `seed` follows, a step for each node up to a limit, and then `n_steps` steps more.
    """
    order, parts = reduce(neighbours, lower=0)
    for nodes, part in parts:
        graph, counts = as_bitsets(part), [states[v] for v in nodes]
        starts = [heuristic(part)] if heuristic else [None, bandwidth(part)]
        _, best = min(local_search(graph, start, counts, 0, seed=0) for start in starts)
        _, best = local_search(graph, best, counts, min(len(nodes), POLISH_STEPS), seed=0)
        if n_steps:
            best = _restarted(part, best, counts, 0, n_steps, seed)
        order += [nodes[i] for i in best]
    return order


def _restarted(
    neighbours: Adjacency,
    start: Sequence[int] | None,
    states: Sequence[int] | None,
    enough: int,
    n_steps: int,
    seed: int,
) -> list[int]:
    """Search a connected graph in rounds; return the order of the least width or table size.

    The search stops after `n_steps` steps, or once that cost is at most `enough`.
    """
    rng, graph = Random(seed), as_bitsets(neighbours)
    least, best = record, start = local_search(graph, start, states, 0, seed)
    for done in range(0, n_steps, ROUND):
        if int(least) <= enough:
            break
        in_round = min(ROUND, n_steps - done)
        cost, order = local_search(graph, start, states, in_round, rng.randrange(MODULUS), enough)
        if cost < least:
            least, best = cost, order
        record, start = (cost, order) if cost < record else (float("inf"), None)
    return best
