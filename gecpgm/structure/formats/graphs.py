"""Read and write structures as JSON, and read graphs from GML. Parsers raise `Malformed`."""

from __future__ import annotations

import json
import re
from typing import Any

import networkx as nx

from gecpgm.structure.clique_tree import CliqueTree
from gecpgm.structure.factorization import Factorization
from gecpgm.structure.formats.node_names import (
    labels_of,
    literal_tuple,
    node_of_text,
    plain_node,
    to_json,
)
from gecpgm.structure.formats.tokens import Malformed
from gecpgm.structure.forms import Structure
from gecpgm.structure.libraries.foreign_graphs import refuse_foreign_graph
from gecpgm.structure.region import Region, as_regions
from gecpgm.structure.states import CARDINALITY, known_states, with_states

# A GML string or comment, or else the digits before an exponent that have no decimal point.
_GML_MANTISSA = re.compile(r'"[^"]*"|#[^\n]*|(?<![\w.])(\d+)(?=[eE][-+]?\d)')


def parse_json(text: str) -> Structure:
    try:
        return _from_json(json.loads(text))
    except json.JSONDecodeError as error:
        raise Malformed(error.lineno, f"{error.msg}.") from None
    except (TypeError, ValueError, KeyError) as error:
        expected = 'expected groups of features, such as [["a", "b"], ["c"]].'
        raise Malformed(1, f"{expected} {error}") from None


def _from_json(content: Any) -> Structure:
    if _are_records(content):  # pandas: to_json(orient="records")
        return _from_records([], content, directed=False)
    if not isinstance(content, dict):
        refuse_foreign_graph(content)
        return _groups(content)
    if _are_records(content.get("nodes")):  # networkx: node_link_data
        nodes = [node["id"] for node in content["nodes"]]
        links = content["links" if "links" in content else "edges"]
        graph = _from_records(nodes, links, directed=bool(content.get("directed")))
        # networkx's junction trees mark their nodes as cliques and sepsets.
        marked = [node for node in content["nodes"] if "type" in node]
        nx.set_node_attributes(graph, {plain_node(v["id"]): v["type"] for v in marked}, "type")
        return _with_counts(graph, [node.get(CARDINALITY) for node in content["nodes"]])
    if isinstance(content.get("source"), dict):  # pandas: to_json()
        edges = [{name: content[name][row] for name in content} for row in content["source"]]
        return _from_records([], edges, directed=False)
    if "cliques" in content:
        cliques = _groups(content["cliques"])
        return CliqueTree(cliques, content["edges"]) if "edges" in content else cliques
    if "counting_numbers" in content:
        regions = _groups(content["regions"])
        return Factorization(zip(regions, content["counting_numbers"], strict=True))
    if "edges" in content:
        graph = nx.DiGraph() if content.get("directed") else nx.Graph()
        graph.add_nodes_from(plain_node(node) for node in content.get("nodes", []))
        for u, v, *weight in _groups_as_given(content["edges"]):
            graph.add_edge(u, v, **({"weight": float(weight[0])} if weight else {}))
        return _with_counts(graph, content.get("cardinalities", []))
    return _groups(content["groups"] if "groups" in content else list(content.values()))


def _with_counts(graph: nx.Graph, counts: list[Any]) -> nx.Graph:
    """Record numbers of states, listed in node order with None for unknown, on the graph."""
    if all(count is None for count in counts):
        return graph
    are_whole = all(k is None or (type(k) is int and k > 0) for k in counts)
    if len(counts) != len(graph) or not are_whole:
        raise ValueError("Give each node one cardinality: a whole number above 0, or null.")
    return with_states(graph, {v: k for v, k in zip(graph, counts, strict=True) if k})


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _from_records(nodes: list[Any], edges: list[dict[str, Any]], *, directed: bool) -> nx.Graph:
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(map(plain_node, nodes))
    for edge in edges:
        u, v, weight = plain_node(edge["source"]), plain_node(edge["target"]), edge.get("weight")
        if nodes and not (u in graph and v in graph):
            raise ValueError(f"The edge {u!r} - {v!r} must join the ids of two nodes.")
        graph.add_edge(u, v, **({} if weight is None else {"weight": float(weight)}))
    return graph


def _groups_as_given(groups: Any) -> list[Region]:
    if not isinstance(groups, list) or not all(isinstance(group, list) for group in groups):
        raise TypeError("Each group must be a list.")
    return [plain_node(group) for group in groups]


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
        if states := known_states(form):
            content["cardinalities"] = [states.get(node) for node in form]
    return to_json(content) + "\n"


def parse_gml(text: str) -> nx.Graph:
    # networkx reads 1e-05 as the integer 1 and a key e, unless it has a decimal point.
    text = _GML_MANTISSA.sub(lambda match: match[0] + ".0" * bool(match[1]), text)
    try:
        graph = nx.parse_gml(text, label=None)
    except nx.NetworkXError as error:
        raise Malformed(1, f"this is not a GML graph ({error}).") from None
    # In GML, networkx writes a tuple without the spaces that Python prints.
    names = {v: literal_tuple(name) or node_of_text(name) for v, name in labels_of(graph).items()}
    return nx.relabel_nodes(graph, names)
