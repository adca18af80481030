"""Parsing networks in BIF and in Hugin's NET, two languages of blocks in braces."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats
from gecpgm.structure.formats.networks import (
    NOT_CHANCE,
    NetworkFile,
    Table,
    Variable,
    bayesian_network,
    refuse_unless_chance,
    shaped,
)
from gecpgm.structure.formats.tokens import Block, Malformed, Token, blocks_of, number, tokens_of
from gecpgm.structure.region import Region

# A property is free text, so the // of a web address in it starts no comment.
_PROPERTY = r'(?<![^\s{;])property\s(?:"[^"\n]*"|[^;{}"\n])*;'


def _outside_class(tokens: list[Token]) -> Iterator[Token]:
    """Yield a NET file's tokens without Hugin's ``class Name { ... }`` wrapper and attributes."""
    words = [token.word for token in tokens]
    if words[:1] != ["class"]:
        yield from tokens
        return
    if words[2:3] != ["{"] or words[-1] != "}":
        raise Malformed(tokens[0].line, "expected class Name { ... }. Is the file cut short?")
    depth, in_attribute = 0, False
    for i in range(3, len(words) - 1):
        if in_attribute or (depth == 0 and words[i + 1] == "="):
            in_attribute = words[i] != ";"
        else:
            depth += (words[i] == "{") - (words[i] == "}")
            yield tokens[i]


def parse_net(text: str) -> NetworkFile:
    variables, tables = [], []
    keywords = {"net", "node", "discrete", "continuous", "potential", *NOT_CHANCE}
    tokens = list(tokens_of(text, r"%[^\n]*", stops="="))
    for block in blocks_of(_outside_class(tokens), keywords):
        if block.header[0] == "potential":
            data = block.between(["data", "="], ";")
            entries = [token for token in data if token.word not in ("(", ")", ",")]
            tables.append(Table(block.line, block.family(), partial(shaped, block.line, entries)))
        elif block.header[0] != "net":
            position = 1 + (block.header[0] in ("discrete", "continuous"))
            name = block.name(position)
            refuse_unless_chance(block.line, name, kind=block.header[position - 1])
            listed = block.between(["states", "=", "("], ")")
            states = [token.word.strip('"') for token in listed if token.word != ","]
            if not any(states):  # a numbered node
                values = block.between(["state_values", "=", "("], ")")
                states = [token.word for token in values if token.word != ","] or states
            variables.append(Variable(block.line, name, len(states), states))
    return bayesian_network(variables, tables)


class _Statement(NamedTuple):
    """A whole table, the row for some states of the parents, or the default for other rows."""

    line: int
    form: str  # "table", "row" or "default"
    given: list[Token]
    entries: list[Token]


def parse_bif(text: str) -> NetworkFile:
    variables, tables = [], []
    tokens = tokens_of(text, rf"//[^\n]*|/\*.*?\*/|{_PROPERTY}")
    for block in blocks_of(tokens, {"network", "variable", "probability"}, free_text=True):
        if block.header[0] == "variable":
            count = "".join(token.word for token in block.between(["discrete", "["], "]"))
            n_states = int(count) if count.isdecimal() else 0
            states = _names(block.between(["]", "{"], "}"), n_states)
            variables.append(Variable(block.line, block.name(1), n_states, states))
        elif block.header[0] == "probability":
            scope = block.family()
            values = partial(_values, block.line, scope, list(_statements(block)))
            tables.append(Table(block.line, scope, values))
    return bayesian_network(variables, tables)


def _names(tokens: list[Token], expected: int) -> list[str]:
    """Return the states in a list. Commas part them, and if that gives too few, spaces do too."""
    for at_gaps in (False, True):
        names = [""]
        for _, word, after_gap in tokens:
            if word == "," or (at_gaps and after_gap):
                names.append("")
            if word != ",":
                names[-1] += " " * after_gap + word
        names = [name.strip().strip('"') for name in names if name]
        if len(names) >= expected:
            break
    return names


def _statements(block: Block) -> Iterator[_Statement]:
    tokens: list[Token] = []
    for token in [*block.body[1:], Token(block.line, ";")]:
        if token.word != ";":
            tokens.append(token)
            continue
        words = [word for _, word, _ in tokens]
        if words and words[0] != "property":  # a property is free text
            # So are states, which may hold brackets of their own: they end at the last one.
            start = len(words) - words[::-1].index(")") if ")" in words else 0
            entries = [e for e in tokens[start:] if e.word not in ("table", "default", ",")]
            for entry in entries:
                number(entry, "a probability")
            form = "row" if start else "default" if words[0] == "default" else "table"
            yield _Statement(tokens[0].line, form, tokens[:start][1:-1], entries)
        tokens = []


def _values(
    line: int, scope: Region, statements: list[_Statement], states: list[Sequence[Any]]
) -> Floats:
    *parent_states, child_states = states
    values: Floats = np.zeros(list(map(len, states)))
    is_given, default = np.zeros(values.shape[:-1], bool), None
    for at, form, given, entries in statements:
        if form == "default":
            default = shaped(at, entries, [child_states])
            continue
        rows = _row(at, given, scope[:-1], parent_states) if form == "row" else ()
        if is_given[rows].any():
            raise Malformed(at, f"these probabilities of {scope[-1]!r} are given twice.")
        if form == "row":
            values[rows] = shaped(at, entries, [child_states])
        else:
            values = shaped(at, entries, states, child_slowest=True)
        is_given[rows] = True
    if default is not None:
        values[~is_given] = default
    elif not is_given.all():
        first = np.unravel_index(is_given.argmin(), is_given.shape)
        row = ", ".join(names[int(k)] for names, k in zip(parent_states, first, strict=True))
        raise Malformed(line, f"the table of {scope[-1]!r} has no row for ({row}).")
    return values


def _row(
    line: int, given: list[Token], parents: Region, states: list[Sequence[Any]]
) -> tuple[int, ...]:
    """Return the position of each parent's state that a row names."""
    names = _names(given, len(parents))
    if len(names) != len(parents):
        raise Malformed(line, f"expected states of {len(parents)} parents; found {len(names)}.")
    for parent, name, known in zip(parents, names, states, strict=True):
        if name not in known:
            raise Malformed(
                line, f"{parent!r} has no state {name!r}; its states are {listing(known, 20)}."
            )
    return tuple(known.index(name) for name, known in zip(names, states, strict=True))
