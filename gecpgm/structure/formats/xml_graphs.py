"""Read GraphML and GEXF files, and write GraphML. Parsers take bytes, and raise `Malformed`.

networkx reads one flat graph whose edges are all directed or all undirected, and applies no
defaults. So each document is first rewritten into that form.
"""

from __future__ import annotations

import io
import json
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import networkx as nx

from gecpgm.structure.formats.node_names import (
    distinct_texts,
    labels_of,
    node_of_text,
    plain_node,
    to_json,
)
from gecpgm.structure.formats.tokens import Malformed
from gecpgm.structure.states import known_states, with_states

_GRAPHML = "http://graphml.graphdrawing.org/xmlns"
_SERIAL_ID = r"n\d+(::n\d+)*"  # as igraph and yEd number their nodes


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
