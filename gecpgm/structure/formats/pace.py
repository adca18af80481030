"""Read and write the PACE challenge's graphs (.gr) and tree decompositions (.td).

Vertices are 1 .. n. Other nodes are numbered in `in_fixed_order`, so that a graph and its
tree agree, and comments of the form ``c label 1 "age"`` keep their names.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

import networkx as nx

from gecpgm.structure.clique_tree import CliqueTree, links_of, tree_of_named
from gecpgm.structure.formats.graphs import plain_node, to_json
from gecpgm.structure.formats.tokens import Malformed
from gecpgm.structure.region import in_fixed_order

MAX_VERTICES = 2**24  # a header of a few bytes can declare any number of isolated vertices
_MAX_DIGITS = 18  # more than any count that a file can honour

_Row = tuple[int, list[str]]


def parse_gr(text: str) -> nx.Graph:
    (n_vertices, n_edges), rows = _rows(text, "p tw", "vertices", "edges")
    edges = [_pair(row, n_vertices, "vertex") for row in rows]
    if len(edges) != n_edges:
        raise Malformed(1, f"{n_edges} edges are declared and {len(edges)} are listed.")
    graph = nx.empty_graph(range(1, n_vertices + 1))
    graph.add_edges_from((u, v) for u, v in edges if u != v)
    labels = _labels(text, n_vertices)
    return nx.relabel_nodes(graph, labels) if labels else graph


def parse_td(text: str, nodes: Iterable[Any] | None = None) -> CliqueTree:
    """Return the clique tree in the text of a .td file, leaving out empty bags."""
    (n_bags, largest, n_vertices), rows = _rows(text, "s td", "bags", "largest-bag", "vertices")
    bags: dict[int, list[int]] = {}
    links = []
    for line, words in rows:
        if words[0] != "b" or len(words) == 1:
            links.append(_pair((line, words), n_bags, "bag"))
        elif (bag := _index(line, words[1], n_bags, "bag")) in bags:
            raise Malformed(line, f"bag {bag} is listed twice.")
        else:
            bags[bag] = [_index(line, word, n_vertices, "vertex") for word in words[2:]]
    if len(bags) != n_bags:
        raise Malformed(1, f"{n_bags} bags are declared and {len(bags)} are listed.")
    if (widest := max((len(set(bag)) for bag in bags.values()), default=0)) != largest:
        raise Malformed(1, f"the largest bag is declared to hold {largest}, and holds {widest}.")
    labels = _labels(text, n_vertices)
    if not labels and nodes is not None:
        labels = {number: node for node, number in _numbering(nodes).items()}
        if len(labels) != n_vertices:
            raise Malformed(1, f"the tree has {n_vertices} vertices, and its graph {len(labels)}.")
    held = {vertex for bag in bags.values() for vertex in bag}
    if absent := next((v for v in range(1, n_vertices + 1) if v not in held), None):
        raise Malformed(1, f"vertex {labels.get(absent, absent)!r} is declared, and is in no bag.")
    named = {bag: [labels.get(v, v) for v in bags[bag]] for bag in sorted(bags)}
    return tree_of_named(named, links)


def _rows(text: str, opening: str, *counts: str) -> tuple[list[int], list[_Row]]:
    """Return the numbers in a PACE file's header, and its other lines except comments."""
    lines = enumerate(map(str.split, text.split("\n")), 1)
    rows = [(line, words) for line, words in lines if words and not words[0].startswith("c")]
    line, header = rows[0] if rows else (1, [])
    given = header[2:]
    if header[:2] != opening.split() or len(given) != len(counts) or not all(map(_whole, given)):
        raise Malformed(line, f"expected '{opening} <{'> <'.join(counts)}>'.")
    numbers = list(map(int, given))
    if numbers[counts.index("vertices")] > MAX_VERTICES:
        raise Malformed(line, f"a file may declare at most {MAX_VERTICES:,} vertices.")
    return numbers, rows[1:]


def _whole(word: str) -> bool:
    return word.isdecimal() and len(word) <= _MAX_DIGITS


def _index(line: int, word: str, most: int, what: str) -> int:
    if not _whole(word) or not 1 <= int(word) <= most:
        raise Malformed(line, f"expected a {what} from 1 to {most}; found {word[:_MAX_DIGITS]!r}.")
    return int(word)


def _pair(row: _Row, most: int, what: str) -> tuple[int, int]:
    line, words = row
    if len(words) != 2:
        raise Malformed(line, f"expected an edge: two {what} numbers.")
    return _index(line, words[0], most, what), _index(line, words[1], most, what)


def _labels(text: str, n_vertices: int) -> dict[int, Any]:
    """Return the vertices' names from ``c label`` comments; empty unless all are named."""
    labels = {}
    for number, name in re.findall(r"^c label (\d{1,9}) (.+)$", text, re.MULTILINE):
        try:
            labels[int(number)] = plain_node(json.loads(name))
        except (ValueError, TypeError):
            return {}
    complete = len(set(labels.values())) == len(labels) == n_vertices
    return labels if complete and all(1 <= v <= n_vertices for v in labels) else {}


def _numbering(nodes: Iterable[Any]) -> dict[Any, int]:
    return {node: number for number, node in enumerate(in_fixed_order(nodes), 1)}


def _text(header: str, numbers: dict[Any, int], rows: Iterable[Iterable[Any]]) -> str:
    renamed = any(node != number for node, number in numbers.items())
    labels = [f"c label {i} {to_json(node)}" for node, i in numbers.items() if renamed]
    return "\n".join([*labels, header, *(" ".join(map(str, row)) for row in rows)]) + "\n"


def format_gr(graph: nx.Graph) -> str:
    numbers = _numbering(graph)
    edges = [(numbers[u], numbers[v]) for u, v in graph.edges]
    return _text(f"p tw {len(numbers)} {len(edges)}", numbers, edges)


def format_td(tree: CliqueTree) -> str:
    """The format holds one tree, so a forest's further trees are joined to the first bag."""
    numbers = _numbering(tree.features)
    bags = [("b", i, *map(numbers.get, bag)) for i, bag in enumerate(tree.cliques, 1)]
    links = links_of(tree)
    links.add_edges_from((0, root) for root in sorted(map(min, nx.connected_components(links)))[1:])
    header = f"s td {len(bags)} {max(map(len, tree.cliques), default=0)} {len(numbers)}"
    return _text(header, numbers, [*bags, *((i + 1, j + 1) for i, j in links.edges)])
