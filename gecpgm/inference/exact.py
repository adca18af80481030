"""Exact inference by the junction tree method (Lauritzen and Spiegelhalter, 1988)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from scipy.special import softmax

from gecpgm.common.types import Floats, Ints
from gecpgm.data.table import blocks
from gecpgm.inference.tables import MAX_ENTRIES, Tables, count_entries, multiply, send
from gecpgm.structure import CliqueTree, junction_tree
from gecpgm.structure.forms import graph_of
from gecpgm.structure.libraries.pgmpy_models import FactorTable, spread
from gecpgm.structure.region import Region, holders

_ROW = -1  # the name of an axis of rows, beside those of variables, which are positions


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
        links = nx.empty_graph(len(tree.cliques))
        links.add_edges_from(tree.edges)
        for clique in (tree.cliques[i] for i in nx.dfs_preorder_nodes(links)):
            self._given.append(tuple(v for v in clique if v in self._home))
            self._new.append(tuple(v for v in clique if v not in self._home))
            self._home.update(dict.fromkeys(self._new[-1], len(self._new) - 1))
        self._cliques = [given + new for given, new in zip(self._given, self._new, strict=True)]
        self._parents = [self._holder_of(given) for given in self._given]
        self._factor_homes = np.array(
            [self._holder_of(scope) for scope, _ in log_factors], np.int64
        )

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
        return {v: set(found) for v, found in holders(self._cliques).items()}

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
        return self._eliminate(self._subtree(variables), {}, (), variables)[0]

    def states(self, n_rows: int, rng: np.random.RandomState | None) -> Ints:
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

    def log_probabilities(self, variables: Region, rows: Ints) -> Floats:
        """Return the log probability of each row of states of some variables, in any cliques."""
        subtree, observed = self._subtree(variables), set(variables)
        hidden = (tuple(v for v in self._cliques[i] if v not in observed) for i in subtree)
        widest = max(count_entries(each, self.n_states) for each in hidden)
        parts = (rows[part].T for part in blocks(len(rows), widest))
        return np.concatenate(
            [self._eliminate(subtree, dict(zip(variables, part, strict=True))) for part in parts]
        )

    def posteriors(self, wanted: int, variables: Region, rows: Ints) -> Floats:
        """Return a variable's probabilities given each row of others' states, where -1 is a gap."""
        subtree = self._subtree((*variables, wanted))
        full = {
            v for v, own in zip(variables, rows.T, strict=True) if v != wanted and own.min() >= 0
        }
        hidden = ((wanted, *(v for v in self._cliques[i] if v not in full)) for i in subtree)
        found = []
        for part in blocks(len(rows), max(count_entries(each, self.n_states) for each in hidden)):
            columns = dict(zip(variables, rows[part].T, strict=True))
            soft = [
                ((_ROW, v), np.where((own == range(self.n_states[v])) | (own < 0), 0, -np.inf))
                for v, own in zip(variables, rows[part].T[:, :, None], strict=True)
                if v not in full
            ]
            joint = self._eliminate(subtree, {v: columns[v] for v in full}, soft, (wanted,))
            found.append(np.broadcast_to(joint, (len(rows[part]), self.n_states[wanted])))
        with np.errstate(invalid="ignore"):
            return softmax(np.vstack(found), axis=1)

    def _subtree(self, variables: Region) -> list[int]:
        """Return a connected set of cliques that covers some variables, children first."""
        pending, passed, left = {self._home[v] for v in variables}, [], set(variables)
        waiting: set[int] = set()  # for a message from below
        while True:
            passed.append(i := max(pending))
            if waiting <= {i} and all(i in self._holders[v] for v in left):
                return passed
            parent = self._parents[i]
            pending, waiting = pending - {i} | {parent}, waiting - {i} | {parent}
            left.difference_update(self._new[i])

    def _eliminate(
        self,
        subtree: list[int],
        observed: Mapping[int, Ints],
        soft: Sequence[FactorTable] = (),
        wanted: Region = (),
    ) -> Floats:
        """Return the log probability of each row of observed states, jointly with any `wanted`."""
        inbox: dict[int, list[FactorTable]] = {}
        for factor in soft:
            home = next(i for i in subtree if i in self._holders[factor[0][1]])
            inbox.setdefault(home, []).append(factor)
        for i in subtree:
            is_top = i == subtree[-1]
            own = _at(self._tables.table(i) if is_top else self._conditional(i), observed)
            tables = [own, *inbox.pop(i, ())]
            held = {v for scope, _ in tables for v in scope}
            passed = (v for v in self._given[i] if v not in observed and not is_top)
            kept = tuple(dict.fromkeys((_ROW, *passed, *(v for v in wanted if v in held))))
            inbox.setdefault(self._parents[i], []).append((kept, logs := _contracted(tables, kept)))
        return logs


def _contracted(tables: list[FactorTable], kept: Region) -> Floats:
    """Return the product of some tables, summed onto some variables. All are in logarithms."""
    product: FactorTable = ((), np.zeros(()))
    waiting = sorted(tables, key=lambda table: -table[1].size)
    while waiting:
        pair = product, waiting.pop()
        later = {*kept, *(v for scope, _ in waiting for v in scope)}
        axes = {v: axis for axis, v in enumerate(dict.fromkeys(v for s, _ in pair for v in s))}
        left = tuple(v for v in axes if v in later)
        operands: list[Any] = []
        shift: Any = 0.0
        for scope, logs in pair:  # each is scaled by its largest term, so that no sum underflows
            top = logs.max(tuple(i for i, v in enumerate(scope) if v not in later), keepdims=True)
            top = np.where(top > -np.inf, top, 0)
            operands += [np.exp(logs - top), [axes[v] for v in scope]]
            own = tuple(v for v in scope if v in later)
            sizes = [n for v, n in zip(scope, top.shape, strict=True) if v in later]
            shift = shift + spread((own, top.reshape(sizes)), left)
        with np.errstate(divide="ignore"):
            sums = np.einsum(*operands, [axes[v] for v in left], optimize=bool(product[0]))
            product = left, np.asarray(np.log(sums) + shift)
    return product[1].transpose([product[0].index(v) for v in kept])


def summed_onto(table: FactorTable, kept: Region) -> Floats:
    """Return a table of probabilities summed over all but some variables, in their order."""
    scope, values = table
    summed = values.sum(axis=tuple(axis for axis, v in enumerate(scope) if v not in kept))
    left = [v for v in scope if v in kept]
    return np.asarray(summed.transpose([left.index(v) for v in kept]))


def _at(table: FactorTable, observed: Mapping[int, Ints]) -> FactorTable:
    """Return a factor at the observed states: one axis of rows replaces the observed axes.

    That axis has length 1 if none of the factor's variables is observed.
    """
    scope, values = table
    axes = [axis for axis, v in enumerate(scope) if v in observed]
    index = tuple(observed[scope[axis]] for axis in axes) or None
    rest = tuple(v for v in scope if v not in observed)
    return (_ROW, *rest), np.moveaxis(values, axes, range(len(axes)))[index]


def draw(probabilities: Floats, rows: Ints, rng: np.random.RandomState) -> Ints:
    """Draw one outcome from each of the given rows of a table of probabilities."""
    # Row r's cumulative sums lie in [r, r + 1], so one search serves every row.
    cumulative = probabilities.cumsum(axis=1)
    cumulative /= np.where(cumulative[:, -1:] > 0, cumulative[:, -1:], 1)
    cumulative += np.arange(len(probabilities))[:, None]
    found = np.searchsorted(cumulative.ravel(), rows + rng.uniform(size=len(rows)), side="right")
    return np.clip(found - rows * probabilities.shape[1], 0, probabilities.shape[1] - 1)
