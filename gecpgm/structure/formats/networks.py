"""What a BIF, XMLBIF, NET or UAI file declares, and the graph and the tables that follow from it.

These formats are read here because pgmpy's readers reject UAI numbers with exponents, take
seconds to minutes on published files, and do not say on which line a file is wrong.
A table is checked against its variables only when asked for, so that a file with unfinished
tables still gives its graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats
from gecpgm.structure.formats.tokens import Malformed, Token, number
from gecpgm.structure.libraries.pgmpy_models import with_couplings
from gecpgm.structure.region import FactorTable, Region, graph_of, show
from gecpgm.structure.states import with_states

NOT_CHANCE = ("decision", "utility", "function")  # the other nodes of an influence diagram
_MAX_ENTRIES = 2**27  # of all tables, or all states; one default row can stand for any number
ROUNDING = 0.011  # how far a row's sum may be from 1: three thirds written as 0.33 pass


class Variable(NamedTuple):
    line: int
    name: Any
    n_states: int  # 0 if the file does not say
    states: Sequence[Any]


class Table(NamedTuple):
    """A factor, or the probabilities of the last variable of `scope` given the others."""

    line: int
    scope: Region
    # From the states of each variable of the scope to an array with an axis for each.
    values: Callable[[list[Sequence[Any]]], Floats]


@dataclass(frozen=True)
class NetworkFile:
    """The variables and tables of a network file, in the file's order."""

    variables: list[Variable]
    tables: list[Table]
    directed: bool = True

    def graph(self) -> nx.Graph:
        """Return a Bayesian network's arcs, or a Markov network's edges with their strengths."""
        names = [variable.name for variable in self.variables]
        if self.directed:
            graph = nx.empty_graph(names, nx.DiGraph)
            graph.add_edges_from((v, scope[-1]) for _, scope, _ in self.tables for v in scope[:-1])
            if not nx.is_directed_acyclic_graph(graph):
                cycle = [child for _, child in nx.find_cycle(graph)]
                lines = {scope[-1]: line for line, scope, _ in self.tables if scope}
                route = " -> ".join(map(repr, [*cycle, cycle[0]]))
                raise Malformed(lines[cycle[0]], f"the arcs form a cycle through {route}.")
        else:
            states = {variable.name: variable.states for variable in self.variables}
            factors = [(scope, read([states[v] for v in scope])) for _, scope, read in self.tables]
            graph = graph_of([*zip(names), *(scope for scope, _ in factors)])
            with_couplings(graph, factors)
        return with_states(graph, {v.name: v.n_states for v in self.variables if v.n_states})

    def states(self) -> dict[Any, list[Any]]:
        """Return the names of each variable's states, after checking them."""
        if not self.variables:
            raise Malformed(1, "the file declares no variable.")
        total = 0
        for line, name, n_states, states in self.variables:
            if (total := total + n_states) > _MAX_ENTRIES:
                raise Malformed(line, f"the variables have over {_MAX_ENTRIES:,} states in all.")
            if not states:
                raise Malformed(line, f"variable {name!r} lists no states. Is it discrete?")
            if len(states) != n_states:
                raise Malformed(line, f"{name!r} lists {len(states)} states, not {n_states}.")
            if len(set(states)) < n_states:
                raise Malformed(line, f"variable {name!r} has two states of the same name.")
        return {variable.name: list(variable.states) for variable in self.variables}

    def factors(self) -> list[FactorTable]:
        """Return each table's scope and values, after checking them."""
        states, factors, total = self.states(), [], 0
        if self.directed:
            self.graph()  # refuses a cycle
            self._require_one_table_each()
        for line, scope, values_given in self.tables:
            title = f"the table over {show(scope)}"
            if len(set(scope)) < len(scope):
                raise Malformed(line, f"{title} names a variable twice.")
            if (total := total + math.prod(len(states[v]) for v in scope)) > _MAX_ENTRIES:
                raise Malformed(line, f"the tables have over {_MAX_ENTRIES:,} entries in all.")
            values = values_given([states[v] for v in scope])
            if not (np.isfinite(values) & (values >= 0)).all():
                raise Malformed(line, f"{title} must hold finite numbers, none negative.")
            if self.directed:
                _require_distributions(line, scope, values, states)
            factors.append((scope, values))
        return factors

    def _require_one_table_each(self) -> None:
        children = set()
        for line, scope, _ in self.tables:
            if not scope:
                raise Malformed(line, "a Bayesian network's table needs a variable.")
            if scope[-1] in children:
                raise Malformed(line, f"variable {scope[-1]!r} has a second table.")
            children.add(scope[-1])
        _require_tables(self.variables, self.tables)


def bayesian_network(variables: list[Variable], tables: list[Table]) -> NetworkFile:
    """Return a file's Bayesian network, once each variable is declared once and has a table."""
    names = set()
    for line, name, *_ in variables:
        if name in names:
            raise Malformed(line, f"variable {name!r} is declared twice.")
        names.add(name)
    if not names:
        raise Malformed(1, "the file declares no variable.")
    for line, scope, _ in tables:
        for name in (scope[-1], *scope[:-1]):
            if name not in names:
                raise Malformed(line, f"variable {name!r} is not declared.")
    _require_tables(variables, tables)
    return NetworkFile(variables, tables)


def shaped(
    line: int, entries: Sequence[Token], states: list[Sequence[Any]], child_slowest: bool = False
) -> Floats:
    """Return entries as an array with an axis for each list of states.

    The last, the child's, runs fastest in the file, unless it runs slowest.
    """
    shape = list(map(len, states))
    values = [number(entry, "a probability") for entry in entries]
    if len(values) != math.prod(shape):
        raise Malformed(line, f"expected {math.prod(shape):,} entries; found {len(values):,}.")
    return np.reshape(values, (shape[-1] if child_slowest else 1, -1)).T.reshape(shape)


def _require_tables(variables: list[Variable], tables: list[Table]) -> None:
    children = {table.scope[-1] for table in tables}
    for line, name, *_ in variables:
        if name not in children:
            raise Malformed(line, f"variable {name!r} has no table. Is the file cut short?")


def _require_distributions(
    line: int, scope: Region, values: Floats, states: Mapping[Any, list[Any]]
) -> None:
    sums = values.sum(axis=-1)
    for row in np.argwhere(np.abs(sums - 1) > ROUNDING):
        given = [f"{v}={states[v][k]}" for v, k in zip(scope[:-1], row, strict=True)]
        where = f" given {listing(given)}" if given else ""
        raise Malformed(
            line,
            f"the probabilities of {scope[-1]!r}{where} sum to {sums[tuple(row)]:.4g}, not 1. "
            "Are the entries in the format's order? pgmpy's UAI files are not: export BIF.",
        )


def refuse_unless_chance(line: int, name: str, kind: str) -> None:
    if kind.lower() in NOT_CHANCE:
        reason = "a Bayesian network has only chance nodes"
        raise Malformed(line, f"{name!r} is a {kind.lower()} node, and {reason}.")
