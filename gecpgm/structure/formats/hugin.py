"""Parse NET, Hugin's format for Bayesian networks."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from gecpgm.structure.formats.networks import (
    NOT_CHANCE,
    NetworkFile,
    Table,
    Variable,
    bayesian_network,
    refuse_unless_chance,
    shaped,
)
from gecpgm.structure.formats.tokens import Malformed, Token, blocks_of, tokens_of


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
