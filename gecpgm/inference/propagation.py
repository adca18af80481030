"""Approximate inference: minimising the free energy that some regions and counts define.

The free energy is the mean energy less the sum of each region's entropy times its count. The
largest regions, the outer ones, hold the factors, and must agree on the inner ones. Each update
makes them agree on one inner region (Heskes, Albers and Kappen, 2003). With Bethe's counts that is
loopy belief propagation, with Kikuchi's the generalised form (Yedidia, Freeman and Weiss, 2005),
and with tree-reweighted ones the algorithm of Wainwright, Jaakkola and Willsky (2005).

A negative count makes the free energy non-convex, and then the updates may circle. The double
loop of Heskes (2006) replaces such an entropy by its tangent, which lies above it. What is left is
convex, so the same updates converge on it, and each new tangent lowers the free energy.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import networkx as nx
import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.inference.network import Network
from gecpgm.inference.tables import Links, Tables, multiply, place_links, sweep
from gecpgm.structure.region import (
    Region,
    at_states,
    holder_sets,
    holders,
    holders_of_whole,
    summed_onto,
)

_PATIENCE = 30  # sweeps in which the disagreement must fall, or else the double loop takes over
_PROGRESS = 0.9  # to this share of its least so far
_RUNAWAY = 1.0  # nats: a change in one step that settling messages do not make
_INNER_SWEEPS = 10  # after the first, on each tangent
_SETBACK = 2.0  # momentum has misled if the disagreement grows by this factor
_CAP_DECAY = 0.95  # at each such setback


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
