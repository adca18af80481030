"""Clique trees as other libraries hold them: graphs whose nodes are bags of features.

networkx's tree decompositions have frozensets for nodes, and its junction trees have tuples
with the attribute ``type``. A tuple may also be the name of one feature, as in a grid or under
a pandas ``MultiIndex``, so `node_kind` says which a graph has.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Literal

import networkx as nx

from gecpgm.structure.clique_tree import CliqueTree, tree_of_named
from gecpgm.structure.libraries.pgmpy_models import is_pgmpy
from gecpgm.structure.region import PLAIN_TYPES, as_region, features_of, plain


def tree_of_library(value: Any, features: Collection[Any]) -> CliqueTree | None:
    """Return the clique tree, valid or not, that a networkx, pgmpy or pyAgrum object is, if any."""
    if not isinstance(value, nx.Graph):
        homes = [kind.__module__ for kind in type(value).__mro__ if kind.__name__ == "CliqueGraph"]
        is_pyagrum = any(module.lower().startswith("pyagrum") for module in homes)
        return _tree_of_pyagrum(value, features) if is_pyagrum else None
    if value and all("bag" in attributes for attributes in value.nodes.values()):
        links = nx.convert_node_labels_to_integers(nx.Graph(value))
        return CliqueTree([bag for _, bag in links.nodes(data="bag")], list(links.edges))
    return tree_of_bags(value) if node_kind(value, features) == "bags" else None


def node_kind(graph: nx.Graph, features: Collection[Any]) -> Literal["bags", "names", "either"]:
    """Return whether a graph's nodes are bags of features, names of features, or could be either.

    `features` are those known from elsewhere, such as a table's columns; it may be empty.
    """
    if is_pgmpy(graph):
        return "bags" if is_pgmpy(graph, "ClusterGraph") else "names"
    if PLAIN_TYPES.issuperset(map(type, graph)) or all(node in features for node in graph):
        return "names"
    others = [node for node in graph if not isinstance(node, tuple | frozenset)]
    if declared := [node for node in graph if _is_declared_bag(graph, node)]:
        if others:
            raise ValueError(
                f"The node {declared[0]!r} is a bag of features, but {others[0]!r} is not. "
                "Make every node a frozenset for a clique tree, or none for a graph of features."
            )
        return "bags"
    if others or any(node in features or len(set(node)) < len(node) for node in graph):
        return "names"  # a bag holds a feature once, and a grid has the node (0, 0)
    if len(set(map(len, graph))) > 1:
        return "bags"  # names made of coordinates all have as many
    layout, *other_layouts = {tuple(type(plain(part)) for part in node) for node in graph}
    if not other_layouts and len(set(layout)) > 1:
        return "names"  # records, such as ("rain", 0) for a variable at a time
    return "bags" if any(part in features for part in features_of(graph)) else "either"


def _is_declared_bag(graph: nx.Graph, node: Any) -> bool:
    return isinstance(node, frozenset) or (
        isinstance(node, tuple) and graph.nodes[node].get("type") in ("clique", "sepset")
    )


def tree_of_bags(graph: nx.Graph) -> CliqueTree:
    """Return a graph whose nodes are bags of features as a CliqueTree, valid or not.

    Directions are ignored. An empty bag is left out with its edges, which carry nothing.
    """
    links = nx.empty_graph([bag for bag in graph if bag])
    links.add_edges_from((u, v) for u, v in graph.edges() if u and v)
    sepsets = [bag for bag in links if graph.nodes[bag].get("type") == "sepset"]
    for sepset in sorted(sepsets, key=len, reverse=True):
        _replace_by_edges(links, sepset)
    return tree_of_named({bag: bag for bag in links}, links.edges)


def _replace_by_edges(links: nx.Graph, sepset: Any) -> None:
    """Replace a separator node by direct edges between its cliques, in place.

    A separator that is not exactly what its cliques share stays, as a bag. networkx gives all equal
    separators one node, which closes a cycle wherever two of its cliques are also linked through
    larger separators. Such cliques need no further edge.
    """
    shared, cliques = frozenset(sepset), list(links[sepset])
    if len(cliques) < 2 or not all(shared < frozenset(clique) for clique in cliques):
        return
    ends = cliques
    if len(cliques) > 2:
        larger = nx.subgraph_view(links, filter_edge=lambda u, v: shared < set(u).intersection(v))
        ends, reached = [], set()
        for clique in cliques:
            if clique not in reached:
                ends.append(clique)
                reached |= nx.node_connected_component(larger, clique)
    edges = [(ends[0], end) for end in ends[1:]]
    if edges and all(shared == set(u).intersection(v) and v not in links[u] for u, v in edges):
        links.remove_node(sepset)
        links.add_edges_from(edges)


def _tree_of_pyagrum(tree: Any, features: Collection[Any]) -> CliqueTree:
    """Return a pyAgrum junction tree over its variables' ids, since it holds no names."""
    bags = {node: as_region(tree.clique(node)) for node in sorted(tree.nodes())}
    is_named = any(isinstance(feature, str) for feature in features)
    if is_named and not any(i in features for i in features_of(bags.values())):
        # The ids would be taken for the columns' positions, which they need not be.
        raise ValueError(
            "A pyAgrum tree numbers its variables, and does not know their names. Give its cliques "
            "as [[network.variable(i).name() for i in tree.clique(c)] for c in tree.nodes()]."
        )
    return tree_of_named(bags, sorted(tree.edges()))
