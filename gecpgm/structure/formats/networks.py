"""What a network file declares, and the parsers of UAI and XMLBIF.

These formats are read here because pgmpy's readers reject UAI numbers with exponents, take
seconds to minutes on published files, and do not say on which line a file is wrong.
A table is checked against its variables only when asked for, so that a file with unfinished
tables still gives its graph.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import networkx as nx
import numpy as np

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats
from gecpgm.structure.formats.tokens import Malformed, Token, number, tokens_of, unexpected
from gecpgm.structure.libraries.pgmpy_models import with_couplings, with_states
from gecpgm.structure.region import FactorTable, Region, graph_of, show

NOT_CHANCE = ("decision", "utility", "function")  # the other nodes of an influence diagram
_MAX_ENTRIES = 2**27  # of all tables, or all states; one default row can stand for any number
ROUNDING = 0.011  # how far a row's sum may be from 1: three thirds written as 0.33 pass

_COMMENT = r"#[^\n]*"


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


class _Reader:
    """Hands out a file's tokens in turn, and knows the line of the last one."""

    def __init__(self, text: str) -> None:
        self.tokens, self.line = tokens_of(text, _COMMENT), 1

    def take(self, what: str) -> Token:
        if (token := next(self.tokens, None)) is None:
            raise Malformed(self.line, f"the file ends where {what} should be.")
        self.line = token.line
        return token

    def count(self, what: str, below: float = math.inf) -> int:
        token = self.take(what)
        if not token.word.isdecimal() or int(token.word) >= below:
            raise unexpected(token, what)
        return int(token.word)

    def finish(self, last: str) -> None:
        for token in self.tokens:
            raise unexpected(token, f"nothing after the last {last}")


def parse_uai(text: str) -> NetworkFile:
    """Parse a MARKOV or BAYES file. In a table, the last variable of the scope runs fastest."""
    reader = _Reader(text)
    kind = reader.take("MARKOV or BAYES")
    is_directed = kind.word.upper() == "BAYES"
    if not is_directed and kind.word.upper() != "MARKOV":
        raise unexpected(kind, "MARKOV or BAYES")
    variables = []
    for v in range(n := reader.count("the number of variables")):
        n_states = reader.count("a number of states")
        variables.append(Variable(reader.line, v, n_states, range(n_states)))
    scopes = []
    for _ in range(reader.count("the number of factors")):
        size = reader.count("a size")
        scope = tuple(reader.count(f"a variable below {n}", n) for _ in range(size))
        scopes.append((reader.line, scope))
    lines = text.split("\n")
    if is_directed:
        for line in (line for line, scope in scopes if len(scope) > 2 and "#" in lines[line - 1]):
            raise Malformed(
                line,
                "a name after a scope marks a file from pyAgrum, which lists parents in the other "
                "order. Export BIF from it; or, if the order is the standard's, delete the names.",
            )
    tables = []
    for line, scope in scopes:
        size = math.prod(variables[v].n_states for v in scope)
        if reader.count("a table's size") != size:
            raise Malformed(reader.line, f"the table over {scope} should have {size} entries.")
        entries = [number(reader.take("a table entry"), "a table entry") for _ in range(size)]
        tables.append(Table(line, scope, partial(_values, np.array(entries))))
    reader.finish("table")
    return NetworkFile(variables, tables, is_directed)


def _values(entries: Floats, states: list[Sequence[Any]]) -> Floats:
    return entries.reshape(list(map(len, states)))


def parse_evidence(text: str, n_states: Sequence[int]) -> dict[int, int]:
    """Return the position of each observed variable, and of its state.

    A sample is a count and as many pairs, so its length is odd. The older form puts the number
    of samples first, and then each sample on a line.
    """
    by_line = itertools.groupby(tokens_of(text, _COMMENT), lambda token: token.line)
    lines = [[token.word for token in tokens] for _, tokens in by_line]
    reader, observed = _Reader(text), dict[int, int]()
    are_samples = all(words[0] == str(len(words) // 2) and len(words) % 2 for words in lines[1:])
    if len(lines) > 2 and lines[0] == [str(len(lines) - 1)] and are_samples:
        raise ValueError(f"the file holds {len(lines) - 1} samples of evidence. Keep one.")
    if lines and lines[0][0] == "1" and sum(map(len, lines)) % 2 == 0:
        reader.take("the number of samples")
    for _ in range(reader.count("the number of observed variables")):
        v = reader.count(f"a variable below {len(n_states)}", len(n_states))
        state = reader.count(f"a state of variable {v} below {n_states[v]}", n_states[v])
        if observed.setdefault(v, state) != state:
            raise Malformed(reader.line, f"variable {v} is given two states.")
    reader.finish("observed variable")
    return observed


def parse_xmlbif(data: bytes) -> NetworkFile:
    root, variables, tables = _numbered_tree(data), [], []
    for element in root.iter("VARIABLE"):
        if (tag := element.find("NAME")) is not None and (name := _texts(element, "NAME")[0]):
            line, states = int(tag.attrib["line"]), _texts(element, "OUTCOME", "VALUE")
            refuse_unless_chance(line, name, element.get("TYPE", "nature"))
            variables.append(Variable(line, name, len(states), states))
    is_old = all(bif.get("VERSION") != "0.3" for bif in root.iter("BIF"))  # so it is 0.2
    for element in root.iter():
        if element.tag in ("DEFINITION", "PROBABILITY"):
            children = _texts(element, "FOR") or [""]
            scope = (*_texts(element, "GIVEN"), children[-1])
            values = partial(_table, element, is_old and element.tag == "PROBABILITY")
            tables.append(Table(int(element.attrib["line"]), scope, values))
    return bayesian_network(variables, tables)


def _numbered_tree(data: bytes) -> Element:
    """Parse XML into elements that have their names in capitals, and the attribute ``line``."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        capitals = {name.upper(): value for name, value in attributes.items()}
        builder.start(tag.upper(), {**capitals, "line": str(parser.CurrentLineNumber)})

    parser.StartElementHandler, parser.CharacterDataHandler = start, builder.data
    parser.EndElementHandler = lambda tag: builder.end(tag.upper())
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise Malformed(error.lineno, f"{expat.errors.messages[error.code]}.") from None
    return builder.close()


def _texts(parent: Element, *tags: str) -> list[str]:
    return [(child.text or "").strip() for child in parent if child.tag in tags]


def _table(definition: Element, is_old: bool, states: list[Sequence[Any]]) -> Floats:
    entries = [
        Token(int(table.attrib["line"]), word)
        for table in definition.findall("TABLE")
        for word in (table.text or "").split()
    ]
    return shaped(int(definition.attrib["line"]), entries, states, child_slowest=is_old)
