"""Structures to and from JSON, GraphML and edge lists. Each parser raises `Malformed`."""

from __future__ import annotations

import csv
import io
import json
import re
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx

from gecpgm.structure.clique_tree import CliqueTree
from gecpgm.structure.factorization import Factorization
from gecpgm.structure.forms import Structure
from gecpgm.structure.network_formats import Malformed
from gecpgm.structure.regions import Region, as_regions, plain

_HEADERS = (["source", "target"], ["from", "to"], ["node1", "node2"])


def parse_json(text: str) -> Structure:
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise Malformed(error.lineno, f"{error.msg}.") from None
    try:
        return _from_json(content)
    except (TypeError, ValueError, KeyError) as error:
        raise Malformed(
            1, f'expected groups of features, such as [["a", "b"], ["c"]]. {error}'
        ) from None


def _from_json(content: Any) -> Structure:
    if not isinstance(content, dict):
        return _groups(content)
    if "cliques" in content:
        cliques = _groups(content["cliques"])
        return CliqueTree(cliques, content["edges"]) if "edges" in content else cliques
    if "counting_numbers" in content:
        regions = _groups(content["regions"])
        return Factorization(zip(regions, content["counting_numbers"], strict=True))
    if "edges" in content:
        graph = nx.DiGraph() if content.get("directed") else nx.Graph()
        graph.add_nodes_from(_node(node) for node in content.get("nodes", []))
        for u, v, *weight in _groups_as_given(content["edges"]):
            graph.add_edge(u, v, **({"weight": float(weight[0])} if weight else {}))
        return graph
    return _groups(content["groups"] if "groups" in content else list(content.values()))


def _node(value: Any) -> Any:
    return tuple(map(_node, value)) if isinstance(value, list) else value


def _groups_as_given(groups: Any) -> list[Region]:
    if not isinstance(groups, list) or not all(isinstance(group, list) for group in groups):
        raise TypeError("Each group must be a list.")
    return [_node(group) for group in groups]


def _groups(groups: Any) -> list[Region]:
    return as_regions(_groups_as_given(groups))


def format_json(form: Structure) -> str:
    content: Any = form
    if isinstance(form, CliqueTree):
        content = {"cliques": form.cliques, "edges": form.edges}
    elif isinstance(form, Factorization):
        content = {"regions": form.regions, "counting_numbers": form.counting_numbers}
    elif isinstance(form, nx.Graph):
        edges = [[u, v] if w is None else [u, v, float(w)] for u, v, w in form.edges(data="weight")]
        content = {"nodes": list(form), "edges": edges}
    return json.dumps(content, ensure_ascii=False) + "\n"


def parse_graphml(text: str) -> nx.Graph:
    try:
        graph = nx.parse_graphml(text)
    except ParseError as error:
        raise Malformed(error.position[0], f"{str(error).split(':')[0]}.") from None
    except (nx.NetworkXError, ValueError, KeyError) as error:
        raise Malformed(1, f"this is not a GraphML graph ({error}).") from None
    typed = {node: _node(json.loads(value)) for node, value in graph.nodes(data="json") if value}
    return nx.relabel_nodes(graph, typed)


def format_graphml(graph: nx.Graph) -> str:
    """GraphML ids are text, so a node of another type also carries itself as JSON."""
    _check_distinct_as_text(graph)
    out = nx.Graph()
    for node in graph:
        out.add_node(str(node), **({} if isinstance(node, str) else {"json": json.dumps(node)}))
    for u, v, weight in graph.edges(data="weight"):
        out.add_edge(str(u), str(v), **({} if weight is None else {"weight": float(weight)}))
    buffer = io.BytesIO()
    nx.write_graphml_xml(out, buffer)
    return buffer.getvalue().decode()


def parse_edge_list(text: str) -> nx.Graph:
    """An edge a line, with an optional weight; a lone node stands on a line of its own."""
    lines = [
        (number, line.strip(" "))
        for number, line in enumerate(text.splitlines(), start=1)
        if line.strip() and not line.lstrip().startswith("#")
    ]
    # networkx writes each edge's attributes as a dict after its two ends.
    lines = [(n, re.sub(r"\{(?:.*?'weight': ([-+.\deE]+))?.*\}$", r"\1", row)) for n, row in lines]
    unquoted = [re.sub(r'"[^"]*"', "", line) for _, line in lines]
    uses = {mark: sum(mark in line for line in unquoted) for mark in "\t;,"}
    delimiter = max(uses, key=uses.__getitem__) if any(uses.values()) else " "
    graph = nx.Graph()
    for number, line in lines:
        row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        fields = [field.strip() for field in row if field.strip()]
        if not graph and [field.lower() for field in fields[:2]] in _HEADERS:
            continue
        graph.add_nodes_from(fields[:2])
        if len(fields) > 3:
            raise Malformed(number, f"expected two nodes and a weight; found {len(fields)} fields.")
        if len(fields) > 1:
            graph.add_edge(*fields[:2], **_weight(number, fields[2:]))
    if not graph:
        raise Malformed(1, "the file holds no node.")
    return graph


def _weight(line: int, fields: list[str]) -> dict[str, float]:
    try:
        return {"weight": float(fields[0].replace(",", "."))} if fields else {}
    except ValueError:
        raise Malformed(line, f"expected a weight after two nodes; found {fields[0]!r}.") from None


def format_edge_list(graph: nx.Graph, delimiter: str) -> str:
    _check_distinct_as_text(graph)

    def quoted(node: Any) -> str:
        text = str(plain(node))
        special = re.search(r'[\s,;"#{}]', text)
        return '"' + text.replace('"', '""') + '"' if special else text

    rows = [delimiter.join(map(quoted, edge)) for edge in graph.edges]
    if delimiter != " ":
        rows.insert(0, delimiter.join(_HEADERS[0]))
    return "".join(f"{row}\n" for row in [*rows, *map(quoted, nx.isolates(graph))])


def _check_distinct_as_text(graph: nx.Graph) -> None:
    if len(set(map(str, graph))) < len(graph):
        raise ValueError("Two nodes read the same as text, such as 1 and '1'. Write JSON instead.")
