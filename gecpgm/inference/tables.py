"""Tables of logarithms over regions, stored end to end, and the kernels that pass messages.

Everything is in logarithms, so nothing overflows or underflows, and a zero is minus infinity.
A table's entries are in row-major order of its region's variables.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gecpgm.common.kernels import kernel
from gecpgm.common.types import Floats, Ints
from gecpgm.structure.region import FactorTable, Region, count_entries

MAX_ENTRIES = 2**28  # 2 GiB


class Tables(NamedTuple):
    """The layout of regions' tables in flat arrays, which compiled kernels can read.

    Region r has the variables from ``starts[r]`` on, and the entries from ``offsets[r]`` on.
    """

    n_states: Ints  # of each variable
    variables: Ints
    starts: Ints
    offsets: Ints
    logs: Floats

    @classmethod
    def of(
        cls, regions: Sequence[Region], factors: Sequence[FactorTable], n_states: Sequence[int]
    ) -> Tables:
        """Return a table of zeros for each region, followed by the factors."""
        scopes = [*regions, *(scope for scope, _ in factors)]
        sizes = [count_entries(region, n_states) for region in regions]
        return cls(
            np.array(n_states, np.int64),
            np.fromiter(itertools.chain.from_iterable(scopes), np.int64),
            np.cumsum([0, *map(len, scopes)], dtype=np.int64),
            np.cumsum([0, *sizes, *(logs.size for _, logs in factors)], dtype=np.int64),
            np.concatenate([np.zeros(sum(sizes)), *(logs.ravel() for _, logs in factors)]),
        )

    def table(self, region: int) -> FactorTable:
        """Return a region's variables, and a view of its logarithms with an axis for each."""
        scope = self.variables[self.starts[region] : self.starts[region + 1]]
        logs = self.logs[self.offsets[region] : self.offsets[region + 1]]
        return tuple(scope.tolist()), logs.reshape(self.n_states[scope])

    def scratch(self) -> Ints:
        """Return room for a position for each entry of the largest table."""
        return np.empty(np.diff(self.offsets).max(), np.uint32)


@kernel
def _place(t: Tables, outer: int, inner: int, places: Ints) -> None:
    """Write, for each entry of an outer region's table, the entry of an inner one that it has."""
    places[0], filled = 0, 1
    for i in range(t.starts[outer + 1] - 1, t.starts[outer] - 1, -1):
        stride = 0  # of this variable in the inner table, or 0 if it is not there
        for j in range(t.starts[inner], t.starts[inner + 1]):
            stride = 1 if t.variables[j] == t.variables[i] else stride * t.n_states[t.variables[j]]
        for state in range(1, t.n_states[t.variables[i]]):
            for k in range(filled):
                places[state * filled + k] = places[k] + state * stride
        filled *= t.n_states[t.variables[i]]


@kernel
def _marginalise(logs: Floats, places: Ints, maximise: bool, out: Floats, sums: Floats) -> None:
    """Write the log of the sum, or the maximum, of the entries that share each place."""
    for place in range(len(out)):
        out[place], sums[place] = -np.inf, 0.0
    for k in range(len(logs)):
        out[places[k]] = max(out[places[k]], logs[k])
    if not maximise:
        for k in range(len(logs)):
            if logs[k] > -np.inf:
                sums[places[k]] += np.exp(logs[k] - out[places[k]])
        for place in range(len(out)):
            out[place] += np.log(sums[place])


@kernel
def _log_sum(logs: Floats, maximise: bool) -> float:
    top, total = -np.inf, 0.0
    for value in logs:
        top = max(top, value)
    if maximise or top == -np.inf:
        return top
    for value in logs:
        total += np.exp(value - top)
    return top + np.log(total)


@kernel
def _logs(t: Tables, region: int) -> Floats:
    return t.logs[t.offsets[region] : t.offsets[region + 1]]


@kernel
def multiply(t: Tables, outers: Ints, inners: Ints, places: Ints) -> None:
    """Multiply each of some tables by one over a part of its variables."""
    for link in range(len(outers)):
        outer, inner = _logs(t, outers[link]), _logs(t, inners[link])
        _place(t, outers[link], inners[link], places)
        for k in range(len(outer)):
            outer[k] += inner[places[k]]


@kernel
def send(t: Tables, route: Ints, maximise: bool, divide: bool, places: Ints, sums: Floats) -> None:
    """For each (sender, separator, receiver), marginalise the first and multiply the last by it.

    The separator keeps the message. With `divide`, the sender is left as a conditional given it.
    A receiver of -1 is none.
    """
    for step in range(len(route)):
        sender, message = _logs(t, route[step, 0]), _logs(t, route[step, 1])
        _place(t, route[step, 0], route[step, 1], places)
        _marginalise(sender, places, maximise, message, sums)
        for k in range(len(sender) if divide else 0):
            if sender[k] > -np.inf:
                sender[k] -= message[places[k]]
        if route[step, 2] >= 0:
            multiply(t, route[step, 2:], route[step, 1:2], places)


class Links(NamedTuple):
    """The outer regions that hold each inner one, and the counting numbers of both."""

    n_outer: int  # the inner regions come after them among the tables
    starts: Ints  # (inner regions + 1,)
    outers: Ints
    counts: Floats  # (regions,)
    place_starts: Ints  # (links + 1,)
    places: Ints  # for each link, what `_place` writes


@kernel
def place_links(t: Tables, links: Links) -> None:
    for i in range(len(links.starts) - 1):
        for link in range(links.starts[i], links.starts[i + 1]):
            places = links.places[links.place_starts[link] :]
            _place(t, links.outers[link], links.n_outer + i, places)


@kernel
def sweep(
    t: Tables,
    links: Links,
    kept: Floats,
    bias: Floats,
    multipliers: Floats,
    step: float,
    maximise: bool,
    backward: bool,
    scratch: Floats,
) -> float:
    """Make the outer regions agree on each inner one in turn; return their largest disagreement.

    An outer table is its belief's log, up to a constant. An inner region's entropy counts `kept`,
    and `bias` is added to its log potential. `multipliers` holds the sum of the messages that it
    has sent, and both are laid out as the inner tables are. The result is NaN if no state is left.
    """
    worst, first = 0.0, t.offsets[links.n_outer]
    for turn in range(len(links.starts) - 1):
        i = len(links.starts) - 2 - turn if backward else turn
        belief, at = _logs(t, links.n_outer + i), t.offsets[links.n_outer + i] - first
        size, total = len(belief), kept[i]
        for s in range(size):
            belief[s] = bias[at + s] - multipliers[at + s]
        for link in range(links.starts[i], links.starts[i + 1]):
            outer, row = links.outers[link], (1 + link - links.starts[i]) * size
            marginal = scratch[row : row + size]
            places = links.places[links.place_starts[link] :]
            _marginalise(_logs(t, outer), places, maximise, marginal, scratch)
            scale = _log_sum(marginal, maximise)
            total += links.counts[outer]
            for s in range(size):
                marginal[s] -= scale
                belief[s] += links.counts[outer] * marginal[s]
        for s in range(size):
            belief[s] /= total
        scale = _log_sum(belief, maximise)
        if not scale > -np.inf:
            return np.nan
        for s in range(size):
            belief[s] -= scale
        for link in range(links.starts[i], links.starts[i + 1]):
            outer, row = links.outers[link], (1 + link - links.starts[i]) * size
            for s in range(size):
                marginal_s = scratch[row + s]
                worst = max(worst, abs(np.exp(belief[s]) - np.exp(marginal_s)))
                scratch[row + s] = -np.inf  # an impossible state stays so
                if belief[s] > -np.inf:
                    scratch[row + s] = step * (belief[s] - marginal_s)
                    multipliers[at + s] += links.counts[outer] * scratch[row + s]
            table, places = _logs(t, outer), links.places[links.place_starts[link] :]
            for k in range(len(table)):
                table[k] += scratch[row + places[k]]
    return worst
