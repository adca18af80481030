"""Exact inference, on tables of logarithms.

Everything is in logarithms, so nothing overflows or underflows, and a zero is minus infinity.
A table's entries are in row-major order of its region's variables.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gecpgm.common.kernels import kernel
from gecpgm.common.types import Floats, Ints
from gecpgm.data.table import blocks
from gecpgm.structure import CliqueTree, junction_tree
from gecpgm.structure.clique_tree import outwards
from gecpgm.structure.region import (
    FactorTable,
    Region,
    count_entries,
    features_of,
    graph_of,
    holder_sets,
    spread,
    summed_onto,
)

MAX_ENTRIES = 2**28  # 2 GiB

ROW = -1  # the name of an axis of rows, beside those of variables, which are positions
_LEAST_LOG = -1e300  # in place of log 0 as a scale, which would leave NaN
# A matrix product of probabilities is much quicker than sums of logs. But it takes as long to set
# up as they take for a few entries, and it would lose terms that lie many nats below the largest.
_FEW_ENTRIES, _SAFE_RANGE = 2**11, 300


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


def smallest_tree(scopes: Sequence[Region], n_states: Sequence[int]) -> CliqueTree:
    """Return a junction tree with small tables that holds every scope."""
    return junction_tree(graph_of(scopes), cardinalities=dict(enumerate(n_states)))


def refuse_if_too_wide(
    tree: CliqueTree, n_states: Sequence[int], advice: str, copies: int = 1
) -> None:
    size = copies * sum(count_entries(clique, n_states) for clique in tree.cliques)
    if size > MAX_ENTRIES:
        raise ValueError(
            f"The model's junction tree, of width {tree.width}, needs 10^{math.log10(size):.1f} "
            f"table entries, and the limit is {MAX_ENTRIES:,}. {advice}".rstrip()
        )


class CalibratedTree:
    """The normalised product of some factors, on a junction tree that holds each of them.

    Clique 0 is empty, and joins a forest into one tree. Each other clique comes after its parent,
    and lists first the variables that it shares with it. With `maximise`, maxima take the place of
    sums, so that `log_z` is the log of the largest product.
    """

    def __init__(
        self,
        tree: CliqueTree,
        n_states: Sequence[int],
        log_factors: Sequence[FactorTable],
        maximise: bool = False,
    ) -> None:
        self.n_states, self._maximise = n_states, maximise
        self._given: list[Region] = [()]
        self._new: list[Region] = [()]
        self._home: dict[int, int] = {}  # the first clique that holds each variable
        for clique in outwards(tree):
            self._given.append(tuple(v for v in clique if v in self._home))
            self._new.append(tuple(v for v in clique if v not in self._home))
            self._home.update(dict.fromkeys(self._new[-1], len(self._new) - 1))
        self._cliques = [given + new for given, new in zip(self._given, self._new, strict=True)]
        self._parents = [self._holder_of(given) for given in self._given]
        self._factor_homes = np.array([self._holder_of(scope) for scope, _ in log_factors], int)

        # The tables are the cliques, then their separators, then the factors.
        n = len(self._cliques)
        self._tables = tables = Tables.of([*self._cliques, *self._given], log_factors, n_states)
        self._scratch = tables.scratch(), np.empty(np.diff(tables.offsets[n:]).max())
        multiply(tables, self._factor_homes, 2 * n + np.arange(len(log_factors)), self._scratch[0])
        children = np.arange(1, n)
        route = np.column_stack([children, n + children, self._parents[1:]]).astype(np.int64)
        send(tables, route[::-1].copy(), maximise, True, *self._scratch)
        self.log_z, tables.logs[0] = float(tables.logs[0]), 0.0
        send(tables, route[:, ::-1].copy(), maximise, False, *self._scratch)

    def _holder_of(self, variables: Region) -> int:
        """Return a clique that holds these variables, given that some clique does."""
        return max(map(self._home.__getitem__, variables), default=0)

    @cached_property
    def _holders(self) -> dict[int, set[int]]:
        return holder_sets(self._cliques)

    def _conditional(self, i: int) -> FactorTable:
        """Return the log distribution of a clique's new variables, given its separator."""
        (scope, logs), separator = self._tables.table(i), self._tables.table(len(self._cliques) + i)
        return scope, logs - np.nan_to_num(spread(separator, scope))

    def factor_marginals(self) -> Floats:
        """Return the probabilities of every factor's entries, end to end."""
        first, homes = 2 * len(self._cliques), self._factor_homes
        route = np.column_stack([homes, first + np.arange(len(homes)), np.full_like(homes, -1)])
        send(self._tables, route, False, False, *self._scratch)
        return np.exp(self._tables.logs[self._tables.offsets[first] :])

    def marginal(self, variables: Region) -> Floats:
        """Return the joint probabilities of some variables, with an axis for each."""
        if shared := set.intersection(*(self._holders[v] for v in variables)):
            scope, logs = self._tables.table(min(shared, key=lambda i: (len(self._cliques[i]), i)))
            return summed_onto((scope, np.exp(logs)), variables)
        return np.exp(self.log_marginal(variables))

    def log_marginal(self, variables: Region) -> Floats:
        """Return the log of `marginal`, more slowly, and without underflow."""
        return eliminate(self._subtree(variables), {}, variables)[0]

    def states(self, n_rows: int, rng: np.random.RandomState | None = None) -> Ints:
        """Return rows of states: drawn, or with `maximise` the most probable.

        A variable that is not in the tree gets 0.
        """
        rows = np.zeros((n_rows, len(self.n_states)), np.intp)
        for i, (given, new) in enumerate(zip(self._given, self._new, strict=True)):
            if new:
                table = np.exp(self._conditional(i)[1])
                cells = np.zeros(n_rows, np.intp)
                for v in given:
                    cells = cells * self.n_states[v] + rows[:, v]
                by_cell = table.reshape(-1, count_entries(new, self.n_states))
                chosen = by_cell[cells].argmax(axis=1) if rng is None else draw(by_cell, cells, rng)
                rows[:, new] = np.transpose(np.unravel_index(chosen, table.shape[len(given) :]))
        return rows

    def log_probabilities(self, variables: Region, rows: Ints, wanted: Region = ()) -> Floats:
        """Return the log probability of each row of some variables' states, where -1 is a gap.

        It is joint with the `wanted` variables, each of which adds an axis.
        """
        tables = self._subtree((*variables, *wanted))
        complete = {v for v, codes in zip(variables, rows.T, strict=True) if (codes >= 0).all()}
        hidden = ((*wanted, *(v for v in scope if v not in complete)) for scope, _ in tables)
        widest = max(count_entries(scope, self.n_states) for scope in hidden)
        logs = np.empty((len(rows), *(self.n_states[v] for v in wanted)))
        for chunk in blocks(len(rows), widest):
            observed = dict(zip(variables, rows[chunk].T, strict=True))
            logs[chunk] = eliminate(tables, observed, wanted)
        return logs

    def _subtree(self, variables: Region) -> list[FactorTable]:
        """Return the distribution of some connected cliques that cover these variables.

        It is a conditional for each of them, children first, and then the top one's marginal.
        """
        pending, left = {self._home[v] for v in variables}, set(variables)
        tables: list[FactorTable] = []
        waiting: set[int] = set()  # for a message from below
        while True:
            i = max(pending)
            if waiting <= {i} and all(i in self._holders[v] for v in left):
                return [*tables, self._tables.table(i)]
            tables.append(self._conditional(i))
            parent = self._parents[i]
            pending, waiting = pending - {i} | {parent}, waiting - {i} | {parent}
            left.difference_update(self._new[i])


def eliminate(
    tables: Sequence[FactorTable], observed: Mapping[int, Ints], wanted: Region = ()
) -> Floats:
    """Return, for many rows at once, the log of a product of tables summed over hidden variables.

    The tables hold logs, and may have the axis ROW. Each variable is summed out at the last table
    that holds it. `observed` has some variables' codes in each row, with -1 for a gap. The result
    broadcasts to (rows, *states of `wanted`).
    """
    known = {v: codes for v, codes in observed.items() if v not in wanted and codes.min() >= 0}
    kept = (ROW, *wanted)
    last = {v: i for i, (scope, _) in enumerate(tables) for v in scope if v not in kept}
    inbox: dict[int, list[FactorTable]] = {}
    total = np.zeros([1] * len(kept))
    for i, table in enumerate(tables):
        message = _in_rows(table, known)
        sizes = dict(zip(message[0], message[1].shape, strict=True))
        if gone := tuple(v for v in sizes if last.get(v) == i):
            masks = [mask(v, observed[v], sizes[v]) for v in gone if v in observed]
            message = _contracted(message, [*masks, *inbox.pop(i, ())], gone)
        if receivers := [last[v] for v in message[0] if v in last]:
            inbox.setdefault(min(receivers), []).append(message)
        else:
            total = total + spread(message, kept)
    for axis, v in enumerate(wanted, 1):
        if v in observed:
            total = total + spread(mask(v, observed[v], total.shape[axis]), kept)
    return total


def mask(variable: int, codes: Ints, n_states: int, row: int = ROW) -> FactorTable:
    """Return the log factor that allows each row its own state, or every state if that is -1."""
    is_allowed = (codes < 0) | (codes == np.arange(n_states)[:, None])
    return (variable, row), np.where(is_allowed, 0, -np.inf)


def _in_rows(table: FactorTable, known: Mapping[int, Ints]) -> FactorTable:
    """Return a factor at each row's known states: the axis ROW replaces their axes."""
    scope = table[0]
    if not (fixed := [v for v in scope if v in known]):
        return table
    index = [known[v] for v in fixed]
    if ROW in scope:
        fixed, index = [ROW, *fixed], [np.arange(len(index[0])), *index]
    rest = [v for v in scope if v not in fixed]
    return (ROW, *rest), spread(table, fixed + rest)[tuple(index)]


def _contracted(table: FactorTable, messages: list[FactorTable], gone: Region) -> FactorTable:
    """Return the product of a table and some messages, summed over the variables `gone`."""
    scope = features_of([gone, table[0], *(scope for scope, _ in messages)])
    local, received = spread(table, scope), np.zeros([1] * len(scope))
    for message in messages:
        received = received + spread(message, scope)
    axes, summed, left = list(range(len(scope))), tuple(range(len(gone))), scope[len(gone) :]
    if math.prod(map(max, local.shape, received.shape)) > _FEW_ENTRIES:
        local_top, top = (logs.max(summed).clip(_LEAST_LOG) for logs in (local, received))
        scaled = received - top
        if scaled.min(where=scaled > -np.inf, initial=0) > -_SAFE_RANGE:
            operands = np.exp(local - local_top), axes, np.exp(scaled), axes
            sums = np.einsum(*operands, axes[len(gone) :], optimize=True)
            with np.errstate(divide="ignore"):
                return left, np.asarray(np.log(sums) + local_top + top)
    return left, np.asarray(np.logaddexp.reduce(local + received, summed))


def draw(probabilities: Floats, rows: Ints, rng: np.random.RandomState) -> Ints:
    """Draw one outcome from each of the given rows of a table of probabilities."""
    # Row r's cumulative sums lie in [r, r + 1], so one search serves every row.
    cumulative = probabilities.cumsum(axis=1)
    cumulative /= np.where(cumulative[:, -1:] > 0, cumulative[:, -1:], 1)
    cumulative += np.arange(len(probabilities))[:, None]
    draws = rows + rng.uniform(size=len(rows))
    positions = np.searchsorted(cumulative.ravel(), draws, side="right")
    return np.clip(positions - rows * probabilities.shape[1], 0, probabilities.shape[1] - 1)
