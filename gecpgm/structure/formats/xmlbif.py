"""Parse XMLBIF, the XML form of the Bayesian interchange format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from xml.parsers import expat

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.structure.formats.networks import (
    NetworkFile,
    Table,
    Variable,
    bayesian_network,
    refuse_unless_chance,
    shaped,
)
from gecpgm.structure.formats.tokens import Malformed, Token


@dataclass
class _Element:
    """A variable with its outcomes, or a definition with its given variables and entries."""

    line: int
    kind: str = ""
    name: str = ""
    listed: list[str] = field(default_factory=list)
    entries: list[Token] = field(default_factory=list)


def parse_xmlbif(data: bytes) -> NetworkFile:
    variables: list[_Element] = []
    definitions: list[_Element] = []
    path: list[str] = []
    pieces: list[str] = []
    versions: list[str] = []
    parser = expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        path.append(tag.upper().replace("PROBABILITY", "DEFINITION"))
        pieces.clear()
        if path[-1] == "VARIABLE":
            kind = attributes.get("TYPE", attributes.get("type", "nature"))
            variables.append(_Element(parser.CurrentLineNumber, kind))
        elif path[-1] == "DEFINITION":
            definitions.append(_Element(parser.CurrentLineNumber, tag.upper()))
        elif path[-1] == "BIF":
            versions.append(attributes.get("VERSION", ""))

    def end(_tag: str) -> None:
        line, text = parser.CurrentLineNumber, "".join(pieces).strip()
        match path[-2:]:
            case ["VARIABLE", "NAME"]:
                variables[-1].line, variables[-1].name = line, text
                refuse_unless_chance(line, text, variables[-1].kind)
            case ["VARIABLE", "OUTCOME" | "VALUE"]:
                variables[-1].listed.append(text)
            case ["DEFINITION", "FOR"]:
                definitions[-1].name = text
            case ["DEFINITION", "GIVEN"]:
                definitions[-1].listed.append(text)
            case ["DEFINITION", "TABLE"]:
                definitions[-1].entries += (Token(line, word) for word in text.split())
        path.pop()

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = pieces.append
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise Malformed(error.lineno, f"{expat.errors.messages[error.code]}.") from None
    declared = [Variable(v.line, v.name, len(v.listed), v.listed) for v in variables if v.name]

    def values(definition: _Element, states: list[Sequence[Any]]) -> Floats:
        if definition.kind != "PROBABILITY" or "0.3" in versions:
            return shaped(definition.line, definition.entries, states)
        # In version 0.2 the child runs slowest.
        return np.moveaxis(
            shaped(definition.line, definition.entries, [states[-1], *states[:-1]]), 0, -1
        )

    tables = [Table(d.line, (*d.listed, d.name), partial(values, d)) for d in definitions]
    return bayesian_network(declared, tables)
