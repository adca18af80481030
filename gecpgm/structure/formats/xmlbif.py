"""Parse XMLBIF, the XML form of the Bayesian interchange format."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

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
