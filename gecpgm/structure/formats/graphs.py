"""Graphs in JSON, GML, GraphML and GEXF, and the names of nodes in files.

networkx reads one flat graph whose edges are all directed or all undirected, and applies no
defaults. So each XML document is first rewritten into that form.
"""

from __future__ import annotations

import ast
import io
import json
import re
from collections import Counter
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import networkx as nx

from gecpgm.structure.clique_tree import CliqueTree, Factorization
from gecpgm.structure.formats.tokens import Malformed
from gecpgm.structure.forms import Structure
from gecpgm.structure.libraries.bag_graphs import refuse_foreign_graph
from gecpgm.structure.libraries.pgmpy_models import CARDINALITY, known_states, with_states
from gecpgm.structure.region import Region, as_regions, plain

_GRAPHML = "http://graphml.graphdrawing.org/xmlns"
_SERIAL_ID = r"n\d+(::n\d+)*"  # as igraph and yEd number their nodes

# A GML string or comment, or else the digits before an exponent that have no decimal point.
_GML_MANTISSA = re.compile(r'"[^"]*"|#[^\n]*|(?<![\w.])(\d+)(?=[eE][-+]?\d)')


def plain_node(node: Any) -> Any:
    """Return a node with JSON's lists as tuples, and NumPy's scalars as Python's values."""
    if isinstance(node, dict):
        raise TypeError("A node is a number, a text or a list of them.")
    return tuple(map(plain_node, node)) if isinstance(node, list | tuple) else plain(node)


def to_json(content: Any) -> str:
    """Return nodes or structures as JSON text, with tuples written as lists."""
    return json.dumps(content, ensure_ascii=False, default=_scalar)


def _scalar(node: Any) -> Any:
    if plain(node) is node:
        raise TypeError(f"Cannot write the node {node!r}. Use text, numbers or tuples of them.")
    return plain(node)


def node_of_text(text: str) -> Any:
    """Return the tuple or frozenset that Python prints as this text; otherwise the text."""
    if bag := re.fullmatch(r"frozenset\(\{(.+)\}\)", text):
        members = literal_tuple(f"({bag[1]},)")
        return text if members is None else frozenset(members)
    node = literal_tuple(text)
    return node if node is not None and repr(node) == text else text


def literal_tuple(text: str) -> tuple[Any, ...] | None:
    """Return the tuple that a text spells in Python's syntax, if it is one that can be a node."""
    if not text.startswith("("):
        return None
    try:
        value = ast.literal_eval(text)
        hash(value)
    except (SyntaxError, TypeError, ValueError):
        return None
    return value if isinstance(value, tuple) else None


def labels_of(graph: nx.Graph) -> dict[Any, str]:
    """Return a distinct name for each node, from its ``name`` or ``label`` attribute.

    The attribute with more distinct values is used. A node without one goes by its id, and a
    repeated name is followed by the id, so that no two nodes merge. The result is empty if no node
    has a name.
    """
    given: dict[Any, str] = {}
    for key in ("name", "label"):
        texts = {v: text.strip() for v, text in graph.nodes(data=key) if isinstance(text, str)}
        named = {v: text for v, text in texts.items() if text}
        given = max(given, named, key=lambda names: len(set(names.values())))
    if not given:
        return {}
    names = {node: given.get(node, str(node)) for node in graph}
    uses = Counter(names.values())
    return {node: name if uses[name] == 1 else f"{name} [{node}]" for node, name in names.items()}


def distinct_texts(graph: nx.Graph) -> dict[Any, str]:
    """Return each node as text, for a format whose nodes are text."""
    texts = {node: str(plain_node(node)) for node in graph}
    if len(set(texts.values())) < len(graph):
        raise ValueError("Two nodes read the same as text, such as 1 and '1'. Write JSON instead.")
    return texts


def root_of(data: bytes) -> Element:
    """Parse XML in the encoding that it declares, and return its root element."""
    try:
        return ElementTree.fromstring(data)
    except ElementTree.ParseError as error:
        raise Malformed(error.position[0], f"{str(error).split(':')[0]}.") from None


def parse_graphml(data: bytes) -> nx.Graph:
    root = root_of(data)
    if len(graphs := root.findall("{*}graph")) != 1:
        raise Malformed(1, f"expected one GraphML graph; found {len(graphs)}.")
    if root.tag == "graphml":
        root.set("xmlns", _GRAPHML)
    for key in root.findall("{*}key"):
        _apply_key(key, graphs[0])
    _flatten_graphml(graphs[0])
    try:
        graph = nx.parse_graphml(ElementTree.tostring(root))
    except (nx.NetworkXError, ValueError, KeyError) as error:
        raise Malformed(1, f"this is not a GraphML graph ({error}).") from None
    typed = {v: plain_node(json.loads(value)) for v, value in graph.nodes(data="json") if value}
    if typed:
        return nx.relabel_nodes(graph, typed)
    # Gephi's ids are bare numbers, and its key for labels tells them from networkx's nodes.
    return _named(graph, _SERIAL_ID if root.find("{*}key[@id='label']") is None else r"\d+")


def _apply_key(key: Element, graph: Element) -> None:
    """Complete a GraphML <key>, and copy its default value to nodes and edges that lack one."""
    name = key.get("id", "")
    key.attrib = {"attr.name": name, "attr.type": "string", **key.attrib}
    if (default := key.find("{*}default")) is None:
        return
    key.remove(default)
    for kind in ("node", "edge"):
        if default.text and key.get("for", "all") in (kind, "all"):
            for element in graph.findall(f".//{{*}}{kind}"):
                if all(datum.get("key") != name for datum in element.findall("{*}data")):
                    tag = key.tag.removesuffix("key") + "data"
                    ElementTree.SubElement(element, tag, key=name).text = default.text


def _flatten_graphml(top: Element) -> None:
    """Move every nested GraphML node and edge into the top graph, in place.

    If any edge is directed, each undirected edge becomes two opposite arcs.
    """
    nodes, edges = top.findall(".//{*}node"), []
    for graph in (top, *top.findall(".//{*}graph")):
        by_default = graph.get("edgedefault", top.get("edgedefault")) == "directed"
        for edge in graph.findall("{*}edge"):
            edges.append((edge, edge.attrib.pop("directed", by_default) in (True, "true", "1")))
    top[:] = [*nodes, *(edge for edge, _ in edges), *top.findall(".//{*}hyperedge")]
    for node in nodes:
        node.attrib.pop("yfiles.foldertype", None)  # networkx would look for the group's graph
    for element in top:
        element[:] = element.findall("{*}data")
    if any(is_arc for _, is_arc in edges):
        top.set("edgedefault", "directed")
        for edge in (edge for edge, is_arc in edges if not is_arc):
            ends = {"source": edge.get("target", ""), "target": edge.get("source", "")}
            ElementTree.SubElement(top, edge.tag, ends).extend(edge)


def parse_gexf(data: bytes) -> nx.Graph:
    root = root_of(data)
    for top in root.findall("{*}graph"):
        _flatten_gexf(top)
    try:
        graph = nx.read_gexf(io.BytesIO(ElementTree.tostring(root)))
    except (nx.NetworkXError, ValueError, KeyError) as error:
        raise Malformed(1, f"this is not a GEXF graph ({error}).") from None
    for kind, elements in (("node", graph.nodes), ("edge", graph.edges)):
        for attributes in elements.values():
            attributes.update(graph.graph.get(f"{kind}_default", {}) | attributes)
    return _named(graph, r"n?\d+")


def _flatten_gexf(top: Element) -> None:
    """Move every nested GEXF edge into the top graph's list of edges, in place.

    If the graph is directed, each undirected edge is marked as mutual.
    """
    edges = top.findall(".//{*}edges/{*}edge")
    kinds = [edge.attrib.pop("type", top.get("defaultedgetype")) for edge in edges]
    for old in top.findall("{*}edges"):
        top.remove(old)
    ElementTree.SubElement(top, top.tag.removesuffix("graph") + "edges").extend(edges)
    if "directed" in kinds:
        top.set("defaultedgetype", "directed")
    if top.get("defaultedgetype") == "directed":
        for edge, kind in zip(edges, kinds, strict=True):
            edge.set("type", "directed" if kind == "directed" else "mutual")


def _named(graph: nx.Graph, serial_id: str) -> nx.Graph:
    """Return the graph with nodes renamed to their labels, if their ids are serial numbers."""
    is_serial = all(re.fullmatch(serial_id, node) for node in graph)
    names = labels_of(graph) if is_serial else {}
    return nx.relabel_nodes(graph, {v: node_of_text(names.get(v) or v) for v in graph})


def format_graphml(graph: nx.Graph) -> str:
    """GraphML ids are text, so a node that its id would not give back also carries its JSON."""
    ids, out = distinct_texts(graph), nx.Graph()
    for node, text in ids.items():
        out.add_node(text)
        if not node == text == node_of_text(text):
            out.nodes[text]["json"] = to_json(node)
    for u, v, weight in graph.edges(data="weight"):
        out.add_edge(ids[u], ids[v], **({} if weight is None else {"weight": float(weight)}))
    with_states(out, {ids[node]: count for node, count in known_states(graph).items()})
    buffer = io.BytesIO()
    nx.write_graphml_xml(out, buffer)
    return buffer.getvalue().decode()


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
