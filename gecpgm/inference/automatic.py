"""The best inference that time and memory allow: exact, or else on a large join graph.

Larger and larger join graphs are tried (Mateescu, Kask, Gogate and Dechter, 2010). Each one's pace
says whether the next, or the junction tree, would end in time.
"""

from __future__ import annotations

import time
from functools import partial

import numpy as np

from gecpgm.inference.network import Network
from gecpgm.inference.propagation import Propagation
from gecpgm.inference.tables import MAX_ENTRIES, count_entries
from gecpgm.structure import CliqueTree
from gecpgm.structure.regions.join_graphs import Cluster, mini_buckets
from gecpgm.structure.triangulation.junction import perfect_order

_FIRST_TABLE, _GROWTH = 2**6, 8  # the most entries of a cluster, and its factor at each try
_SWEEPS = 12  # that a join graph must have time for
_EXACT_PASSES = 2.0  # over each entry of a junction tree, in the time of a sweep's pass over one
_QUICK = 2**20  # entries of a junction tree, which take no time worth measuring
_USUAL_SECONDS = 60  # without a budget
_SHARE = 1 / 6  # of the time that is left, for a join graph that a larger one will follow


def best_join_graph(
    network: Network,
    tree: CliqueTree,
    schedule: tuple[float, float, int],
    deadline: float,
    maximise: bool,
) -> tuple[Propagation, bool, int] | None:
    """Return a join graph, whether it converged, and its width; or None if `tree` will do."""
    size = partial(count_entries, n_states=network.n_states)
    exact, order = sum(map(size, tree.cliques)), perfect_order(tree)
    if exact <= (MAX_ENTRIES if deadline == np.inf else _QUICK):
        return None
    deadline = time.monotonic() + _USUAL_SECONDS if deadline == np.inf else deadline
    factors = [(scope, logs) for scope, logs in network.log_factors if scope]
    scopes, most, pace, found = [scope for scope, _ in factors], _FIRST_TABLE, 0.0, None
    while True:

        def fits(cluster: Cluster, most: int = most) -> bool:
            return size(tuple(cluster)) <= most

        clusters, links = mini_buckets(scopes, order, fits)
        outer, inner = (
            [tuple(sorted(own)) for own in each] for each in (clusters, (s for s, _ in links))
        )
        sizes = list(map(size, outer))
        work, left = sum(sizes[i] + sizes[j] for _, (i, j) in links), deadline - time.monotonic()
        if found and exact <= MAX_ENTRIES and pace * exact * _EXACT_PASSES < left:
            return None
        if found and (pace * work * _SWEEPS > left or work > MAX_ENTRIES / 2 or most > exact):
            return found
        is_last = pace * work * _SWEEPS * _GROWTH / 2 > left
        counts = np.repeat([1.0, -1.0], [len(outer), len(inner)])
        tried = Propagation(
            outer, inner, counts, network.n_states, factors, maximise, [ends for _, ends in links]
        )
        started = time.monotonic()
        most_sweeps = schedule[2] if is_last else min(schedule[2], 10 * _SWEEPS)
        converged = tried.run(
            *schedule[:2], most_sweeps, deadline if is_last else started + _SHARE * left
        )
        pace = (time.monotonic() - started) / max(tried.n_iter * work, 1)
        found, most = (tried, converged, max(map(len, outer)) - 1), most * _GROWTH
