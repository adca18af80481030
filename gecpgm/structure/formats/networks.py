"""Read the graph of a Bayesian or Markov network from a BIF, XMLBIF, NET or UAI file.

These are read here because pgmpy's readers reject UAI numbers with exponents, take
seconds to minutes on published files, and do not say on which line a file is wrong.
Each parser raises `Malformed`.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

import networkx as nx
import numpy as np

from gecpgm.structure.forms import graph_of
from gecpgm.structure.libraries.pgmpy_models import couplings
from gecpgm.structure.states import with_states

_QUOTED = 40  # characters of a bad token that a message shows
# A property is free text, so the // of a web address in it starts no comment.
_BIF_PROPERTY = r'(?<![^\s{;])property\s(?:"[^"\n]*"|[^;{}"\n])*;'
_NOT_CHANCE = ("decision", "utility", "function")  # the other nodes of an influence diagram


class Malformed(ValueError):
    """An error in a structure file, with the line on which it was found."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


@dataclass
class _Block:
    """A statement of a BIF or NET file, of the form ``keyword header { body }``."""

    line: int
    header: list[str]
    body: list[tuple[int, str]] = field(default_factory=list)


@dataclass
class _Family:
    line: int
    child: str
    parents: list[str]


def _tokens(text: str, comment: str, stops: str = "") -> Iterator[tuple[int, str]]:
    """Yield each token of a text with its line number, skipping comments.

    `comment` is a regular expression, and `stops` holds further characters that end a word.
    """
    line = 1
    word = rf'(?:(?!{comment})[^\s{{}}()\[\]|,;"{stops}])+'
    pattern = rf'(?P<skip>{comment}|\s+)|"(?:[^"\\\n]|\\.)*"|{word}|\S'
    for match in re.finditer(pattern, text, re.DOTALL):
        if match.lastgroup == "skip":
            line += match[0].count("\n")
        else:
            yield line, match[0]


def _blocks(tokens: Iterable[tuple[int, str]], keywords: set[str]) -> Iterator[_Block]:
    block, depth = None, 0
    for line, token in tokens:
        if block is None:
            if token not in keywords:
                expected = ", ".join(sorted(keywords))
                raise Malformed(line, f"expected one of {expected}; found {token[:_QUOTED]!r}.")
            block = _Block(line, [])
        depth += (token == "{") - (token == "}")
        if depth < 0:
            raise Malformed(line, "this '}' closes nothing.")
        if depth:
            block.body.append((line, token))
        elif token == "}":
            yield block
            block = None
        else:
            block.header.append(token.strip('"'))
    if block is not None:
        raise Malformed(block.line, f"this {block.header[0]} block is never closed.")


def _family(block: _Block) -> _Family:
    names = [token for token in block.header[2:-1] if token not in "|,"]
    if block.header[1:2] != ["("] or block.header[-1] != ")" or not names:
        raise Malformed(block.line, f"expected {block.header[0]} ( child | parents ).")
    return _Family(block.line, names[0], names[1:])


def _name(block: _Block, position: int) -> str:
    if len(block.header) != position + 1:
        raise Malformed(block.line, f"expected one name after {block.header[position - 1]!r}.")
    return block.header[position]


def _listed_states(block: _Block, opening: list[str], closing: str) -> list[str]:
    """Return the tokens of a block's body between `opening` and `closing`, if it has them."""
    words = [word for _, word in block.body]
    for i in range(len(words)):
        if words[i : i + len(opening)] == opening:
            rest = words[i + len(opening) :]
            return list(itertools.takewhile(lambda word: word != closing, rest))
    return []


def _directed(
    variables: list[tuple[int, str]], families: list[_Family], states: Mapping[str, int]
) -> nx.DiGraph:
    graph = nx.DiGraph()
    for line, name in variables:
        if name in graph:
            raise Malformed(line, f"variable {name!r} is declared twice.")
        graph.add_node(name)
    if not graph:
        raise Malformed(1, "the file declares no variable.")
    lines = {}
    for family in families:
        for name in (family.child, *family.parents):
            if name not in graph:
                raise Malformed(family.line, f"variable {name!r} is not declared.")
        graph.add_edges_from((parent, family.child) for parent in family.parents)
        lines[family.child] = family.line
    for line, name in variables:
        if name not in lines:
            raise Malformed(line, f"variable {name!r} has no table. Is the file cut short?")
    _refuse_cycle(graph, lines)
    return with_states(graph, {name: count for name, count in states.items() if count})


def _refuse_cycle(graph: nx.DiGraph, lines: Mapping[Any, int]) -> None:
    """Raise `Malformed` if the arcs form a cycle; `lines` has the line of each node's parents."""
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [child for _, child in nx.find_cycle(graph)]
        route = " -> ".join(map(repr, [*cycle, cycle[0]]))
        raise Malformed(lines[cycle[0]], f"the arcs form a cycle through {route}.")


def _refuse_unless_chance(line: int, name: str, kind: str) -> None:
    if kind.lower() in _NOT_CHANCE:
        raise Malformed(
            line,
            f"{name!r} is a {kind.lower()} node, and a Bayesian network has only chance nodes.",
        )


def parse_bif(text: str) -> nx.DiGraph:
    variables, families, states = [], [], {}
    tokens = _tokens(text, rf"//[^\n]*|/\*.*?\*/|{_BIF_PROPERTY}")
    for block in _blocks(tokens, {"network", "variable", "probability"}):
        if block.header[0] == "variable":
            variables.append((block.line, _name(block, 1)))
            count = "".join(_listed_states(block, ["discrete", "["], "]"))
            states[variables[-1][1]] = int(count) if count.isdecimal() else 0
        elif block.header[0] == "probability":
            families.append(_family(block))
            _check_bif_table(block)
    return _directed(variables, families, states)


def _check_bif_table(block: _Block) -> None:
    statement: list[tuple[int, str]] = []
    for line, token in [*block.body[1:], (block.line, ";")]:
        if token != ";":
            statement.append((line, token))
            continue
        words = [word for _, word in statement]
        if "property" not in words[:1]:  # a property is free text
            # So are states, which may hold brackets of their own: they end at the last one.
            start = len(words) - words[::-1].index(")") if ")" in words else 0
            for at, word in statement[start:]:
                if word not in ("table", "default", ","):
                    _number(at, word, "a probability")
        statement = []


def _outside_class(tokens: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Yield a NET file's tokens without Hugin's ``class Name { ... }`` wrapper and attributes."""
    words = [word for _, word in tokens]
    if words[:1] != ["class"]:
        yield from tokens
        return
    if words[2:3] != ["{"] or words[-1] != "}":
        raise Malformed(tokens[0][0], "expected class Name { ... }. Is the file cut short?")
    depth, in_attribute = 0, False
    for i in range(3, len(words) - 1):
        if in_attribute or (depth == 0 and words[i + 1] == "="):
            in_attribute = words[i] != ";"
        else:
            depth += (words[i] == "{") - (words[i] == "}")
            yield tokens[i]


def parse_net(text: str) -> nx.DiGraph:
    variables, families, states = [], [], {}
    keywords = {"net", "node", "discrete", "continuous", "potential", *_NOT_CHANCE}
    tokens = list(_tokens(text, r"%[^\n]*", stops="="))
    for block in _blocks(_outside_class(tokens), keywords):
        if block.header[0] == "potential":
            families.append(_family(block))
        elif block.header[0] != "net":
            position = 1 + (block.header[0] in ("discrete", "continuous"))
            variables.append((block.line, _name(block, position)))
            _refuse_unless_chance(*variables[-1], kind=block.header[position - 1])
            names = _listed_states(block, ["states", "=", "("], ")")
            states[variables[-1][1]] = len(names) - names.count(",")
    return _directed(variables, families, states)


def parse_xmlbif(data: bytes) -> nx.DiGraph:
    variables: list[tuple[int, str]] = []
    families: list[_Family] = []
    outcomes: Counter[int] = Counter()  # by the variable's position
    kinds: list[str] = []  # of each variable that has opened
    path: list[str] = []
    pieces: list[str] = []
    parser = expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        path.append(tag.upper().replace("PROBABILITY", "DEFINITION"))
        pieces.clear()
        if path[-1] == "VARIABLE":
            kinds.append(attributes.get("TYPE", attributes.get("type", "nature")))
        elif path[-1] == "DEFINITION":
            families.append(_Family(parser.CurrentLineNumber, "", []))

    def end(_tag: str) -> None:
        name = "".join(pieces).strip()
        if path[-2:] == ["VARIABLE", "NAME"]:
            variables.append((parser.CurrentLineNumber, name))
            _refuse_unless_chance(*variables[-1], kind=kinds[-1])
        elif path[-2:] in (["VARIABLE", "OUTCOME"], ["VARIABLE", "VALUE"]):
            outcomes[len(kinds) - 1] += 1
        elif path[-2:] == ["DEFINITION", "FOR"]:
            families[-1].child = name
        elif path[-2:] == ["DEFINITION", "GIVEN"]:
            families[-1].parents.append(name)
        path.pop()

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = pieces.append
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise Malformed(error.lineno, f"{expat.errors.messages[error.code]}.") from None
    states = {name: outcomes[i] for i, (_, name) in enumerate(variables)}
    return _directed(variables, families, states)


def parse_uai(text: str) -> nx.Graph:
    """Return the graph in a UAI file: directed for BAYES, and with edge weights for MARKOV."""
    tokens = _tokens(text, r"#[^\n]*")
    line = 1

    def take(what: str) -> str:
        nonlocal line
        line, token = next(tokens, (line, ""))
        if not token:
            raise Malformed(line, f"the file ends where {what} should be.")
        return token

    def count(what: str, below: float = math.inf) -> int:
        token = take(what)
        if not token.isdecimal() or int(token) >= below:
            raise Malformed(line, f"expected {what}; found {token[:_QUOTED]!r}.")
        return int(token)

    kind = take("MARKOV or BAYES").upper()
    if kind not in ("MARKOV", "BAYES"):
        raise Malformed(line, f"expected MARKOV or BAYES; found {kind[:_QUOTED]!r}.")
    sizes = [count("a number of states") for _ in range(count("the number of variables"))]
    scopes, lines = [], {}
    for _ in range(count("the number of factors")):
        size = count("a size")
        scopes.append(
            tuple(count(f"a variable below {len(sizes)}", len(sizes)) for _ in range(size))
        )
        lines.update(dict.fromkeys(scopes[-1][-1:], line))
    tables = []
    for scope in scopes:
        shape = [sizes[v] for v in scope]
        if count("a table's size") != math.prod(shape):
            raise Malformed(line, f"the table over {scope} should have {math.prod(shape)} entries.")
        entries = (take("a table entry") for _ in range(math.prod(shape)))
        values = [_number(line, entry, "a table entry") for entry in entries]
        tables.append((scope, np.reshape(values, shape)))
    for line, token in tokens:
        raise Malformed(line, f"found {token[:_QUOTED]!r} after the last table.")
    if kind == "BAYES":
        network = nx.empty_graph(len(sizes), nx.DiGraph)
        network.add_edges_from((parent, scope[-1]) for scope in scopes for parent in scope[:-1])
        _refuse_cycle(network, lines)
        return with_states(network, dict(enumerate(sizes)))
    graph = graph_of([*((v,) for v in range(len(sizes))), *scopes])
    strengths = {tuple(pair): value for pair, value in couplings(tables).items()}
    nx.set_edge_attributes(graph, strengths, "weight")
    return with_states(graph, dict(enumerate(sizes)))


def _number(line: int, token: str, what: str) -> float:
    try:
        return float(token)
    except ValueError:
        raise Malformed(line, f"expected {what}; found {token[:_QUOTED]!r}.") from None
