"""Parse the networks and the evidence files of the UAI inference competitions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.structure.formats.networks import NetworkFile, Table, Variable
from gecpgm.structure.formats.tokens import Malformed, Token, number, tokens_of, unexpected

_COMMENT = r"#[^\n]*"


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
