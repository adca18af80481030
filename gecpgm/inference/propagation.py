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

import networkx as nx
import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.inference.exact import summed_onto
from gecpgm.inference.tables import Links, Tables, multiply, place_links, sweep
from gecpgm.structure.libraries.pgmpy_models import FactorTable
from gecpgm.structure.region import Region, holders, holders_of_whole

_PATIENCE = 30  # sweeps in which the disagreement must fall, or else the double loop takes over
_PROGRESS = 0.9  # to this share of its least so far
_RUNAWAY = 1.0  # nats: a change in one step that settling messages do not make
_INNER_SWEEPS = 10  # after the first, on each tangent
_SETBACK = 2.0  # momentum has misled if the disagreement grows by this factor
_CAP_DECAY = 0.95  # at each such setback


def _finite(logs: Floats) -> Floats:
    """Return a copy with 0 for the impossible states, which no message moves."""
    return np.where(logs > -np.inf, logs, 0)


class Propagation:
    """Beliefs on outer and inner regions, whose variables are positions.

    `counts` are those of the outer regions, which must be positive, and then the inner ones'.
    Every factor must lie in an outer region. An inner region joins all that hold it, or else the
    outer ones that `joined` lists for it.
    """

    def __init__(
        self,
        outer: Sequence[Region],
        inner: Sequence[Region],
        counts: Floats,
        n_states: Sequence[int],
        log_factors: Sequence[FactorTable],
        maximise: bool = False,
        joined: Sequence[Collection[int]] | None = None,
    ) -> None:
        self._outer, self._inner, self._maximise = outer, inner, maximise
        self._tables = tables = Tables.of([*outer, *inner], log_factors, n_states)
        n_outer, sizes = len(outer), np.diff(tables.offsets)
        found = list(holders_of_whole(outer, inner) if joined is None else joined)
        held = holders_of_whole(outer, [scope for scope, _ in log_factors])
        homes = np.array([min(own) for own in held], np.int64)
        multiply(tables, homes, len(counts) + np.arange(len(homes)), tables.scratch())
        self._outer_logs, self._inner_logs, _ = np.split(
            tables.logs, tables.offsets[[n_outer, len(counts)]]
        )
        self._outer_logs /= counts[:n_outer].repeat(sizes[:n_outer])
        self._inner_sizes, self._inner_counts = sizes[n_outer : len(counts)], counts[n_outer:]

        outers = np.array([i for own in found for i in sorted(own)], np.int64)
        starts = np.cumsum([0, *map(len, found)], dtype=np.int64)
        place_starts = np.append(0, np.cumsum(sizes[outers]))
        places = np.empty(place_starts[-1], np.uint32)
        self._links = Links(n_outer, starts, outers, counts, place_starts, places)
        place_links(tables, self._links)
        self._scratch = np.empty(((1 + np.diff(starts)) * self._inner_sizes).max(initial=0))
        self._multipliers = np.zeros(len(self._inner_logs))
        self._state = self._outer_logs, self._multipliers, self._inner_logs
        self._best: list[Floats] = []
        self._max_iter, self._deadline = 0, np.inf
        self.n_iter, self.disagreement, self._at_best = 0, np.inf, np.inf
        self.free_energies: list[float] = []  # after each step of the double loop

    def run(self, damping: float, tol: float, max_iter: int, deadline: float = np.inf) -> bool:
        """Pass messages, and return whether they converged. `disagreement` is NaN at a dead end.

        A run that is stopped, by `max_iter` or by `time.monotonic`, is left at its best beliefs.
        """
        start, self._max_iter, self._deadline = self._outer_logs.copy(), max_iter, deadline
        held_by = np.add.reduceat(
            np.append(self._links.counts[self._links.outers], 0), self._links.starts[:-1]
        )
        # An update divides by this sum. Where it is not positive, only the double loop can run.
        if (self._inner_counts + held_by > 0).all() and self._single_loop(damping, tol):
            return True
        if self._may_go_on():
            # Circling messages may have run to extremes, so the double loop starts afresh.
            self._outer_logs[:], self._inner_logs[:], self._multipliers[:] = start, 0, 0
            if self._double_loop(tol) or np.isnan(self.disagreement):
                return not np.isnan(self.disagreement)
        self._return_to_best()
        return False

    def _may_go_on(self) -> bool:
        return self.n_iter < self._max_iter and (
            not self.n_iter or time.monotonic() < self._deadline
        )

    def _keep(self, disagreement: float) -> None:
        self._best, self._at_best = [own.copy() for own in self._state], disagreement

    def _return_to_best(self) -> None:
        for own, best in zip(self._state, self._best, strict=False):
            own[:], self.disagreement = best, self._at_best

    def _sweep(self, kept: Floats, bias: Floats, step: float, alternates: bool = False) -> float:
        self.n_iter += 1
        state = self._tables, self._links, kept, bias, self._multipliers
        backward = alternates and self.n_iter % 2 == 0  # momentum needs one order throughout
        self.disagreement = sweep(*state, step, self._maximise, backward, self._scratch)
        return self.disagreement

    def _single_loop(self, damping: float, tol: float) -> bool:
        no_bias, least, stalled = np.zeros(len(self._inner_logs)), np.inf, 0
        while self._may_go_on() and stalled < _PATIENCE:
            if not self._sweep(self._inner_counts, no_bias, 1 - damping, True) > tol:
                # Diverging messages can also agree, on one state, as the others' logs run away.
                before = _finite(self._inner_logs)
                agree = self._sweep(self._inner_counts, no_bias, 1 - damping, True) <= 2 * tol
                return (
                    agree and np.abs(_finite(self._inner_logs) - before).max(initial=0) < _RUNAWAY
                )
            stalled += 1
            if self.disagreement < _PROGRESS * least:
                least, stalled = self.disagreement, 0
                self._keep(least)
        return False

    def _double_loop(self, tol: float) -> bool:
        """Lower the free energy by tangents, with Nesterov's momentum between them.

        Strong couplings move the messages slowly and steadily, which momentum speeds up. A step of
        it that raises the free energy is undone, unless the rise is slight and the regions
        agree about as well: until they do agree, the free energy is only an estimate. Each such
        setback caps the momentum lower, so at worst the plain double loop is left.
        """
        kept = self._inner_counts.clip(0)
        replaced = (kept - self._inner_counts).repeat(self._inner_sizes)
        earlier, streak, cap, least = [own.copy() for own in self._state], 0, 1.0, np.inf
        lowest = np.inf
        while self._may_go_on():
            at = _finite(self._inner_logs)
            if (first := self._sweep(kept, replaced * at, 1.0)) <= tol:
                return True
            for _ in range(min(_INNER_SWEEPS, self._max_iter - self.n_iter)):
                self._sweep(kept, replaced * at, 1.0)
            energy = self._free_energy()
            allowed = _RUNAWAY * (first <= _SETBACK * least)
            if streak and not energy <= self.free_energies[-1] + allowed:
                for own, before in zip(self._state, earlier, strict=True):
                    own[:] = before
                streak, cap, least, self.disagreement = 0, cap * _CAP_DECAY, np.inf, np.inf
                continue
            if np.isnan(energy):
                return False
            self.free_energies.append(energy)
            if first < lowest:
                self._keep(lowest := first)
            reached = _finite(self._inner_logs)
            agreement = np.exp(self._inner_logs) @ (
                (reached - at) * (reached - _finite(earlier[2]))
            )
            streak, least = (streak + 1, min(least, first)) if agreement >= 0 else (0, first)
            for own, before in zip(self._state, earlier, strict=True):
                step, before[:] = _finite(own) - _finite(before), own
                own += min(streak / (streak + 3), cap) * step
        return False

    def _free_energy(self) -> float:
        return np.nan if np.isnan(self.disagreement) else -self.log_z()

    def log_z(self) -> float:
        """Return minus the free energy, by the Lagrangian, which disagreement hardly moves."""
        starts, logs = self._tables.offsets[: len(self._outer)], self._outer_logs
        outer = np.logaddexp.reduceat(logs, starts) @ self._links.counts[: len(starts)]
        counts, finite = self._inner_counts.repeat(self._inner_sizes), self._inner_logs > -np.inf
        each = counts[finite] * self._inner_logs[finite] + self._multipliers[finite]
        return float(outer - np.exp(self._inner_logs[finite]) @ each)

    def marginal(self, variables: Region) -> Floats | None:
        """Return the belief over some variables, or None if no region holds them all."""
        if not (shared := set.intersection(*(self._holders[v] for v in variables))):
            return None
        scope, logs = self._tables.table(min(shared, key=lambda i: (len(self._regions[i]), i)))
        belief = summed_onto((scope, np.exp(logs - logs.max())), variables)
        return np.asarray(belief / belief.sum())

    @cached_property
    def _regions(self) -> list[Region]:
        return [*self._outer, *self._inner]

    @cached_property
    def _holders(self) -> dict[int, set[int]]:
        return {v: set(found) for v, found in holders(self._regions).items()}

    def most_probable(self) -> Ints:
        """Return a state for each variable, fixing one outer region after another.

        Each takes its best state given those fixed before it, so that ties are broken consistently.
        """
        links = nx.empty_graph(len(self._outer))
        for own in holders(self._outer).values():
            nx.add_star(links, own)
        fixed: dict[int, int] = {}
        for part in nx.connected_components(links):
            for i in nx.bfs_tree(links, min(part)):
                scope, logs = self._tables.table(i)
                rest = np.asarray(logs[tuple(fixed.get(v, slice(None)) for v in scope)])
                best = np.unravel_index(rest.argmax(), rest.shape)
                fixed.update(zip([v for v in scope if v not in fixed], map(int, best), strict=True))
        return np.array([fixed.get(v, 0) for v in range(len(self._tables.n_states))], np.intp)
