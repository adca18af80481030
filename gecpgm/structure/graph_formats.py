"""Structures to and from JSON and graph files. Each parser raises `Malformed`."""

from __future__ import annotations

import io
import json
import re
import warnings
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx

from gecpgm.structure.clique_tree import CliqueTree
from gecpgm.structure.edge_lists import HEADERS
from gecpgm.structure.factorization import Factorization
from gecpgm.structure.foreign_graphs import refuse_foreign_graph
from gecpgm.structure.forms import Structure
from gecpgm.structure.network_formats import Malformed
from gecpgm.structure.regions import Region, as_regions, plain
from gecpgm.structure.states import CARDINALITY, known_states, with_states

_SERIAL_ID = r"n\d+(::n\d+)*"  # as igraph and yEd number their nodes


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
    if _are_records(content):  # pandas: to_json(orient="records")
        return _from_records([], content, directed=False)
    if not isinstance(content, dict):
        refuse_foreign_graph(content)
        return _groups(content)
    if _are_records(content.get("nodes")):  # networkx: node_link_data
        nodes = [node["id"] for node in content["nodes"]]
        links = content["links" if "links" in content else "edges"]
        graph = _from_records(nodes, links, directed=bool(content.get("directed")))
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
        graph.add_nodes_from(_node(node) for node in content.get("nodes", []))
        for u, v, *weight in _groups_as_given(content["edges"]):
            graph.add_edge(u, v, **({"weight": float(weight[0])} if weight else {}))
        return (
            _with_counts(graph, content["cardinalities"]) if "cardinalities" in content else graph
        )
    return _groups(content["groups"] if "groups" in content else list(content.values()))


def _with_counts(graph: nx.Graph, counts: list[Any]) -> nx.Graph:
    """Numbers of states in step with the nodes; None where one is unknown."""
    if all(count is None for count in counts):
        return graph
    if len(counts) != len(graph) or not all(
        k is None or (type(k) is int and k > 0) for k in counts
    ):
        raise ValueError("Give each node one cardinality: a whole number above 0, or null.")
    return with_states(graph, {v: k for v, k in zip(graph, counts, strict=True) if k})


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _from_records(nodes: list[Any], edges: list[dict[str, Any]], *, directed: bool) -> nx.Graph:
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(map(_node, nodes))
    for edge in edges:
        u, v, weight = _node(edge["source"]), _node(edge["target"]), edge.get("weight")
        if nodes and not (u in graph and v in graph):
            raise ValueError(f"The edge {u!r} - {v!r} must join the ids of two nodes.")
        graph.add_edge(u, v, **({} if weight is None else {"weight": float(weight)}))
    return graph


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
        if states := known_states(form):
            content["cardinalities"] = [states.get(node) for node in form]
    return json.dumps(content, ensure_ascii=False) + "\n"


def parse_graphml(text: str) -> nx.Graph:
    try:
        graph = nx.parse_graphml(text)
    except ParseError as error:
        raise Malformed(error.position[0], f"{str(error).split(':')[0]}.") from None
    except (nx.NetworkXError, ValueError, KeyError) as error:
        raise Malformed(1, f"this is not a GraphML graph ({error}).") from None
    typed = {node: _node(json.loads(value)) for node, value in graph.nodes(data="json") if value}
    if typed:
        return nx.relabel_nodes(graph, typed)
    # Gephi's ids are bare numbers, and its key for labels tells them from networkx's nodes.
    serial = r"\d+" if re.search(r'<key[^>]* id="label"', text) else _SERIAL_ID
    return _named(graph, serial)


def parse_gexf(text: str) -> nx.Graph:
    try:
        graph = nx.read_gexf(io.StringIO(text))
    except ParseError as error:
        raise Malformed(error.position[0], f"{str(error).split(':')[0]}.") from None
    except (nx.NetworkXError, ValueError, KeyError) as error:
        raise Malformed(1, f"this is not a GEXF graph ({error}).") from None
    return _named(graph, r"n?\d+")


def parse_gml(text: str) -> nx.Graph:
    try:
        graph = nx.parse_gml(text, label=None)
    except nx.NetworkXError as error:
        raise Malformed(1, f"this is not a GML graph ({error}).") from None
    return _named(graph, r".*")


def _named(graph: nx.Graph, serial_id: str) -> nx.Graph:
    """Call the nodes by their names or labels, where their ids are mere serial numbers."""
    if not all(re.fullmatch(serial_id, str(node)) for node in graph):
        return graph
    labellings = [
        {node: name.strip() for node, name in graph.nodes(data=key) if isinstance(name, str)}
        for key in ("name", "label")
    ]
    for names in labellings:
        if len(set(names.values()) - {""}) == len(graph):
            return nx.relabel_nodes(graph, names)
    if any(labellings):
        warnings.warn(
            "The nodes go by their ids, because their labels are missing or repeated. "
            "Give each node a label of its own.",
            stacklevel=4,
        )
    return graph


def format_graphml(graph: nx.Graph) -> str:
    """GraphML ids are text, so a node of another type also carries itself as JSON."""
    _check_distinct_as_text(graph)
    out = nx.Graph()
    for node in graph:
        out.add_node(str(node), **({} if isinstance(node, str) else {"json": json.dumps(node)}))
    for u, v, weight in graph.edges(data="weight"):
        out.add_edge(str(u), str(v), **({} if weight is None else {"weight": float(weight)}))
    with_states(out, {str(node): count for node, count in known_states(graph).items()})
    buffer = io.BytesIO()
    nx.write_graphml_xml(out, buffer)
    return buffer.getvalue().decode()


def format_edge_list(graph: nx.Graph, delimiter: str) -> str:
    _check_distinct_as_text(graph)

    def quoted(node: Any) -> str:
        text = str(plain(node))
        special = re.search(r'[\s,;"#{}]', text)
        return '"' + text.replace('"', '""') + '"' if special else text

    rows = [delimiter.join(map(quoted, edge)) for edge in graph.edges]
    if delimiter != " ":
        rows.insert(0, delimiter.join(HEADERS[0]))
    return "".join(f"{row}\n" for row in [*rows, *map(quoted, nx.isolates(graph))])


def _check_distinct_as_text(graph: nx.Graph) -> None:
    if len(set(map(str, graph))) < len(graph):
        raise ValueError("Two nodes read the same as text, such as 1 and '1'. Write JSON instead.")
