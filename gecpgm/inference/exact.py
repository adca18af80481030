"""Exact inference by the junction tree method (Lauritzen and Spiegelhalter, 1988)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data.table import blocks
from gecpgm.inference.tables import MAX_ENTRIES, Tables, multiply, send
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

ROW = -1  # the name of an axis of rows, beside those of variables, which are positions
_LEAST_LOG = -1e300  # in place of log 0 as a scale, which would leave NaN
# A matrix product of probabilities is much quicker than sums of logs. But it takes as long to set
# up as they take for a few entries, and it would lose terms that lie many nats below the largest.
_FEW_ENTRIES, _SAFE_RANGE = 2**11, 300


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
