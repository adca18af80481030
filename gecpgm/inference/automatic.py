"""The best inference that time and memory allow: exact, or else on a large join graph.

Larger and larger join graphs are tried (Mateescu, Kask, Gogate and Dechter, 2010). Each one's pace
says whether the next, or the junction tree, would end in time.
"""

from __future__ import annotations

import time
from functools import partial

import numpy as np

from gecpgm.inference.network import Network
from gecpgm.inference.propagation import Propagation, Schedule
from gecpgm.inference.tables import MAX_ENTRIES
from gecpgm.structure import CliqueTree
from gecpgm.structure.region import count_entries
from gecpgm.structure.regions.join_graphs import mini_buckets
from gecpgm.structure.triangulation.junction import perfect_order

_FIRST_TABLE, _GROWTH = 2**6, 8  # the most entries of a cluster, and its factor at each try
_SWEEPS = 12  # that a join graph must have time for
_EXACT_PASSES = 2.0  # over each entry of a junction tree, in the time of a sweep's pass over one
_QUICK = 2**20  # entries of a junction tree, which take no time worth measuring
_USUAL_SECONDS = 60  # without a budget
_SHARE = 1 / 6  # of the time that is left, for a join graph that a larger one will follow


def best_join_graph(
    network: Network, tree: CliqueTree, schedule: Schedule, maximise: bool
) -> Propagation | None:
    """Return the messages of the largest join graph that time allows, or None if `tree` will do."""
    size = partial(count_entries, n_states=network.n_states)
    exact, order = sum(map(size, tree.cliques)), perfect_order(tree)
    if exact <= (MAX_ENTRIES if schedule.deadline == np.inf else _QUICK):
        return None
    if schedule.deadline == np.inf:
        schedule = schedule._replace(deadline=time.monotonic() + _USUAL_SECONDS)
    scopes = [scope for scope, _ in network.log_factors]
    most, pace, best = _FIRST_TABLE, 0.0, None
    while True:
        clusters, links = mini_buckets(scopes, order, size, most)
        sizes, left = list(map(size, clusters)), schedule.deadline - time.monotonic()
        work = sum(sizes[i] + sizes[j] for _, (i, j) in links)
        if best and exact <= MAX_ENTRIES and pace * exact * _EXACT_PASSES < left:
            return None
        if best and (pace * work * _SWEEPS > left or work > MAX_ENTRIES / 2 or most > exact):
            return best
        inner, joined = [shared for shared, _ in links], [ends for _, ends in links]
        counts = np.repeat([1.0, -1.0], [len(clusters), len(links)])
        best = Propagation(network, clusters, inner, counts, maximise, joined)
        started, most_sweeps = time.monotonic(), min(schedule.max_iter, 10 * _SWEEPS)
        trial = schedule._replace(max_iter=most_sweeps, deadline=started + _SHARE * left)
        is_last = pace * work * _SWEEPS * _GROWTH / 2 > left
        best.run(schedule if is_last else trial)
        pace = (time.monotonic() - started) / max(best.n_iter * work, 1)
        most *= _GROWTH
