"""Convert the nodes of a graph to and from their names in files."""

from __future__ import annotations

import ast
import json
import re
from collections import Counter
from typing import Any

import networkx as nx

from gecpgm.structure.region import plain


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
