"""Approximate inference: choosing regions, and minimising their free energy.

The free energy is the mean energy less the sum of each region's entropy times its count. The
largest regions, the outer ones, hold the factors, and must agree on the inner ones. Each update
makes them agree on one inner region (Heskes, Albers and Kappen, 2003). With Bethe's counts that is
loopy belief propagation, with Kikuchi's the generalised form (Yedidia, Freeman and Weiss, 2005),
and with tree-reweighted ones the algorithm of Wainwright, Jaakkola and Willsky (2005).

A negative count makes the free energy non-convex, and then the updates may circle. The double
loop of Heskes (2006) replaces such an entropy by its tangent, which lies above it. What is left is
convex, so the same updates converge on it, and each new tangent lowers the free energy.

"auto" tries ever larger join graphs (Mateescu, Kask, Gogate and Dechter, 2010). Each one's pace
says whether the next, or the junction tree, would end in time.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from gecpgm.common.messages import check_choice
from gecpgm.common.types import Floats, Ints
from gecpgm.inference.exact import MAX_ENTRIES, Links, Tables, multiply, place_links, sweep
from gecpgm.inference.network import Network
from gecpgm.structure import CliqueTree, Factorization, as_factorization, average, tree_reweighted
from gecpgm.structure.forms import plain_form, regions_of
from gecpgm.structure.libraries.pgmpy_models import (
    SCOPES,
    factor_scopes,
    tables_of,
    with_couplings,
    with_states,
)
from gecpgm.structure.region import (
    Region,
    at_states,
    count_entries,
    graph_of,
    holder_sets,
    holders,
    holders_of_whole,
    outermost,
    show,
    summed_onto,
    supersets,
)
from gecpgm.structure.regions.join_graphs import mini_buckets
from gecpgm.structure.regions.named import APPROXIMATIONS, ON_FACTORS
from gecpgm.structure.triangulation.junction import perfect_order

_PLAIN_SHARE = 0.1  # a region of a much smaller count would slow the messages down

_PATIENCE = 30  # sweeps in which the disagreement must fall, or else the double loop takes over
_PROGRESS = 0.9  # to this share of its least so far
_RUNAWAY = 1.0  # nats: a change in one step that settling messages do not make
_INNER_SWEEPS = 10  # after the first, on each tangent
_SETBACK = 2.0  # momentum has misled if the disagreement grows by this factor
_CAP_DECAY = 0.95  # at each such setback

_FIRST_TABLE, _GROWTH = 2**6, 8  # the most entries of a cluster, and its factor at each try
_SWEEPS = 12  # that a join graph must have time for
_EXACT_PASSES = 2.0  # over each entry of a junction tree, in the time of a sweep's pass over one
_QUICK = 2**20  # entries of a junction tree, which take no time worth measuring
_USUAL_SECONDS = 60  # without a budget
_SHARE = 1 / 6  # of the time that is left, for a join graph that a larger one will follow


def factorization_of(approximation: Any, model: Any, network: Network) -> Factorization:
    """Return an approximation's regions over the model's variables, once they hold every factor."""
    scopes, name = factor_scopes(model), approximation if isinstance(approximation, str) else ""
    if name:
        check_choice("approximation", name, APPROXIMATIONS)
        approximation = APPROXIMATIONS[name]
    if not callable(approximation):
        counts = as_factorization(plain_form(approximation, network.positions))
    elif approximation in ON_FACTORS:
        counts = ON_FACTORS[approximation](outermost(scopes))
    else:
        counts = as_factorization(approximation(_weighted_graph(model, network)))
    if name.startswith("convex_") and not all(holders_of_whole(counts.regions, scopes)):
        # The nearest convex counts may give a largest region 0, which leaves its factors no home.
        plain = factorization_of(name.removeprefix("convex_"), model, network)
        counts = average([counts, plain], [1 - _PLAIN_SHARE, _PLAIN_SHARE])
    covered = {network.position(v) for region in regions_of(counts) for v in region}
    if alone := [((v,), 1.0) for i, v in enumerate(network.variables) if i not in covered]:
        counts = Factorization([*counts, *alone])
    for scope, held_by in zip(scopes, holders_of_whole(counts.regions, scopes), strict=True):
        if not held_by:
            raise ValueError(
                f"No region holds the whole of the factor over {show(scope)}. Use regions that do, "
                'such as those of "bethe" or "kikuchi".'
            )
    return counts


def _weighted_graph(model: Any, network: Network) -> nx.Graph:
    scopes = factor_scopes(model)
    graph = with_couplings(graph_of([*zip(network.variables), *scopes]), tables_of(model))
    graph.graph[SCOPES] = scopes
    return with_states(graph, dict(zip(network.variables, network.n_states, strict=True)))


def is_tree_reweighted(factorization: Factorization, model: Any, network: Network) -> bool:
    """Say whether the counts are `tree_reweighted`'s, with or without the factors' strengths."""
    n_edges = sum(count * (len(region) - 1) for region, count in factorization)
    if n_edges >= len(network.variables):  # more than a spanning tree has
        return False
    graph = _weighted_graph(model, network)
    return any(factorization == tree_reweighted(graph, weight) for weight in (None, "weight"))


def layers_of(
    factorization: Factorization, network: Network
) -> tuple[list[Region], list[Region], Floats]:
    """Return the outer regions, which lie in no other, the inner ones, and the counts of both.

    A region holds the positions of unobserved variables.
    """
    positions = (map(network.positions.__getitem__, region) for region in factorization.regions)
    hidden = (sorted(v for v in region if v not in network.observed) for region in positions)
    merged = Factorization(zip(hidden, factorization.counting_numbers, strict=True))
    outer: dict[Region, float] = {}
    inner: dict[Region, float] = {}
    for (region, count), above in zip(merged, supersets(merged.regions), strict=True):
        (inner if above else outer)[region] = count
    for region, count in outer.items():
        if count < 0:
            raise ValueError(
                f"The region {show(network.variables[v] for v in region)} lies in no other and "
                f"counts {count:.3g}, so the free energy has no minimum. Try convexify."
            )
    # A Factorization drops a region that counts 0, but its holders must still agree on it.
    for v, n_holders in Counter(v for region in outer for v in region).items():
        if n_holders > 1:
            inner.setdefault((v,), 0.0)
    if (size := sum(count_entries(region, network.n_states) for region in outer)) > MAX_ENTRIES / 8:
        raise ValueError(
            f"The regions need 10^{math.log10(size):.1f} table entries, and the limit is "
            f'{MAX_ENTRIES // 8:,}. Use smaller regions, such as those of "bethe".'
        )
    return list(outer), list(inner), np.array([*outer.values(), *inner.values()], float)


def _finite(logs: Floats) -> Floats:
    """Return a copy with 0 for the impossible states, which no message moves."""
    return np.where(logs > -np.inf, logs, 0)


class Schedule(NamedTuple):
    damping: float
    tol: float
    max_iter: int
    deadline: float  # by `time.monotonic`


class Propagation:
    """Beliefs on outer and inner regions, whose variables are positions.

    `counts` are those of the outer regions, which must be positive, and then the inner ones'.
    Every factor must lie in an outer region. An inner region joins all that hold it, or else the
    outer ones that `joined` lists for it.
    """

    def __init__(
        self,
        network: Network,
        outer: Sequence[Region],
        inner: Sequence[Region],
        counts: Floats,
        maximise: bool,
        joined: Sequence[Collection[int]] | None = None,
    ) -> None:
        self.outer, self._regions, self._maximise = outer, [*outer, *inner], maximise
        factors = [(scope, logs) for scope, logs in network.log_factors if scope]
        self._log_constant = sum(logs for scope, logs in network.log_factors if not scope)
        # The tables are the regions, then the inner ones' multipliers, then the factors.
        self._tables = tables = Tables.of([*self._regions, *inner], factors, network.n_states)
        n_outer, n_state, sizes = len(outer), len(counts) + len(inner), np.diff(tables.offsets)
        held = holders_of_whole(outer, [scope for scope, _ in factors])
        homes = np.array(list(map(min, held)), np.int64)
        multiply(tables, homes, n_state + np.arange(len(homes)), tables.scratch())
        self._state = tables.logs[: tables.offsets[n_state]]
        parts = np.split(self._state, tables.offsets[[n_outer, len(counts)]])
        self._outer_logs, self._inner_logs, self._multipliers = parts
        self._outer_logs /= counts[:n_outer].repeat(sizes[:n_outer])
        self._inner_sizes, self._inner_counts = sizes[n_outer : len(counts)], counts[n_outer:]

        joined = list(holders_of_whole(outer, inner)) if joined is None else joined
        outers = np.array([i for ends in joined for i in sorted(ends)], np.int64)
        starts = np.cumsum([0, *map(len, joined)], dtype=np.int64)
        place_starts = np.append(0, np.cumsum(sizes[outers]))
        places = np.empty(place_starts[-1], np.uint32)
        self._links = Links(n_outer, starts, outers, counts, place_starts, places)
        place_links(tables, self._links)
        self._scratch = np.empty(((1 + np.diff(starts)) * self._inner_sizes).max(initial=0))
        self._best: tuple[Floats, float] | None = None  # a state, and its disagreement
        self.n_iter, self.disagreement, self.converged = 0, np.inf, False

    def run(self, schedule: Schedule) -> None:
        """Pass messages until they converge. `disagreement` is NaN at a dead end.

        A run that the schedule stops is left at its best beliefs.
        """
        start, links = self._state.copy(), self._links
        held_by = np.add.reduceat(np.append(links.counts[links.outers], 0), links.starts[:-1])
        # An update divides by this sum. Where it is not positive, only the double loop can run.
        if (self._inner_counts + held_by > 0).all():
            self.converged = self._single_loop(schedule)
        if not self.converged and self._may_go_on(schedule):
            # Circling messages may have run to extremes, so the double loop starts afresh.
            self._state[:] = start
            self.converged = self._double_loop(schedule)
            if np.isnan(self.disagreement):
                return
        if not self.converged and self._best:
            self._state[:], self.disagreement = self._best

    def _may_go_on(self, schedule: Schedule) -> bool:
        has_time = not self.n_iter or time.monotonic() < schedule.deadline
        return has_time and self.n_iter < schedule.max_iter

    def _sweep(self, kept: Floats, bias: Floats, step: float, alternates: bool = False) -> float:
        self.n_iter += 1
        state = self._tables, self._links, kept, bias, self._multipliers
        backward = alternates and self.n_iter % 2 == 0  # momentum needs one order throughout
        self.disagreement = sweep(*state, step, self._maximise, backward, self._scratch)
        return self.disagreement

    def _single_loop(self, schedule: Schedule) -> bool:
        update = self._inner_counts, np.zeros(len(self._inner_logs)), 1 - schedule.damping
        least, stalled = np.inf, 0
        while self._may_go_on(schedule) and stalled < _PATIENCE:
            if not self._sweep(*update, alternates=True) > schedule.tol:
                # Diverging messages can also agree, on one state, as the others' logs run away.
                before = _finite(self._inner_logs)
                agree = self._sweep(*update, alternates=True) <= 2 * schedule.tol
                change = np.abs(_finite(self._inner_logs) - before).max(initial=0)
                return bool(agree and change < _RUNAWAY)
            stalled += 1
            if self.disagreement < _PROGRESS * least:
                least, stalled = self.disagreement, 0
                self._best = self._state.copy(), least
        return False

    def _double_loop(self, schedule: Schedule) -> bool:
        """Lower the free energy by tangents, with Nesterov's momentum between them.

        Strong couplings move the messages slowly and steadily, which momentum speeds up. A step of
        it that raises the free energy is undone, unless the rise is slight and the regions
        agree about as well: until they do agree, the free energy is only an estimate. Each such
        setback caps the momentum lower, so at worst the plain double loop is left.
        """
        kept = self._inner_counts.clip(0)
        replaced = (kept - self._inner_counts).repeat(self._inner_sizes)
        earlier, streak, cap, least = self._state.copy(), 0, 1.0, np.inf
        earlier_inner = earlier[len(self._outer_logs) :][: len(self._inner_logs)]
        lowest = earlier_energy = np.inf
        while self._may_go_on(schedule):
            at = _finite(self._inner_logs)
            if (first := self._sweep(kept, replaced * at, 1.0)) <= schedule.tol:
                return True
            for _ in range(min(_INNER_SWEEPS, schedule.max_iter - self.n_iter)):
                self._sweep(kept, replaced * at, 1.0)
            energy = np.nan if np.isnan(self.disagreement) else -self.log_z
            allowed = _RUNAWAY * (first <= _SETBACK * least)
            if streak and not energy <= earlier_energy + allowed:
                self._state[:] = earlier
                streak, cap, least, self.disagreement = 0, cap * _CAP_DECAY, np.inf, np.inf
                continue
            if np.isnan(energy):
                return False
            if first < lowest:
                self._best, lowest = (self._state.copy(), first), first
            reached = _finite(self._inner_logs)
            along = (reached - at) * (reached - _finite(earlier_inner))
            is_steady = np.exp(self._inner_logs) @ along >= 0
            streak, least = (streak + 1, min(least, first)) if is_steady else (0, first)
            step = _finite(self._state) - _finite(earlier)
            earlier[:], earlier_energy = self._state, energy
            self._state += min(streak / (streak + 3), cap) * step
        return False

    @property
    def log_z(self) -> float:
        """Return minus the free energy, by the Lagrangian, which disagreement hardly moves."""
        starts, logs = self._tables.offsets[: len(self.outer)], self._outer_logs
        outer = np.logaddexp.reduceat(logs, starts) @ self._links.counts[: len(starts)]
        counts, finite = self._inner_counts.repeat(self._inner_sizes), self._inner_logs > -np.inf
        terms = counts[finite] * self._inner_logs[finite] + self._multipliers[finite]
        return float(outer - np.exp(self._inner_logs[finite]) @ terms + self._log_constant)

    def marginal(self, variables: Region) -> Floats | None:
        """Return the belief over some variables, or None if no region holds them all."""
        if not (shared := set.intersection(*(self._holders[v] for v in variables))):
            return None
        scope, logs = self._tables.table(min(shared, key=lambda i: (len(self._regions[i]), i)))
        belief = summed_onto((scope, np.exp(logs - logs.max())), variables)
        return np.asarray(belief / belief.sum())

    @cached_property
    def _holders(self) -> dict[int, set[int]]:
        return holder_sets(self._regions)

    def most_probable(self) -> Ints:
        """Return a state for each variable, fixing one outer region after another.

        Each takes its best state given those fixed before it, so that ties are broken consistently.
        """
        links = nx.empty_graph(len(self.outer))
        for homes in holders(self.outer).values():
            nx.add_star(links, homes)
        fixed: dict[int, int] = {}
        for part in nx.connected_components(links):
            for i in nx.bfs_tree(links, min(part)):
                free, logs = at_states(self._tables.table(i), fixed)
                best = np.unravel_index(logs.argmax(), logs.shape)
                fixed.update(zip(free, map(int, best), strict=True))
        return np.array([fixed.get(v, 0) for v in range(len(self._tables.n_states))], np.intp)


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
