"""Reading other libraries' clique trees, and refusing their other graphs.

networkx's tree decompositions have frozensets for nodes, and its junction trees have tuples
with the attribute ``type``. A tuple may also be the name of one feature, as in a grid or under
a pandas ``MultiIndex``, so `node_kind` says which a graph has.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any, Literal

import networkx as nx
import numpy as np

from gecpgm.structure.clique_tree import CliqueTree, tree_of_named
from gecpgm.structure.libraries.pgmpy_models import is_pgmpy
from gecpgm.structure.region import PLAIN_TYPES, as_region, features_of, plain

# A class with one of these is a graph: igraph, pyAgrum, rustworkx, graph-tool, causal-learn...
_GRAPH_METHODS = (
    *("nodes", "edges", "arcs", "vertices", "get_edgelist", "edge_list"),
    *("get_nodes", "get_edges", "edge", "iterEdges"),
)
_MIN_MATRIX = 3  # a 2 by 2 matrix of an edge means the same when it is read as groups
_FROM_MATRIX = "networkx.from_numpy_array(matrix, create_using=..., nodelist=columns)"
_FROM_EDGES = "networkx.Graph(edges) or networkx.DiGraph(arcs), over the names of its nodes"
_FROM_LIBRARY = {
    "igraph": "graph.to_networkx(vertex_attr_hashable='name')",
    "pyagrum": f"{_FROM_EDGES}; read_structure also opens what pyagrum.saveBN writes",
}


def refuse_foreign_graph(value: Any) -> None:
    """Raise a TypeError that says how to convert, if the value is a graph but not networkx's."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    name = f"{library}.{kind.__name__}".removeprefix("builtins.")
    if not isinstance(value, tuple) and any(hasattr(kind, m) for m in _GRAPH_METHODS):
        remedy = _FROM_LIBRARY.get(library.lower(), _FROM_EDGES)
    elif hasattr(kind, "columns"):
        remedy = "networkx.from_pandas_edgelist or networkx.from_pandas_adjacency"
    elif hasattr(kind, "nnz"):
        remedy = "networkx.from_scipy_sparse_array"
    elif _is_adjacency_matrix(value):
        name, remedy = f"{name}, an adjacency matrix,", _FROM_MATRIX
    elif _is_adjacency_mapping(value):
        name, remedy = f"{name}, a mapping of neighbours,", "networkx.from_dict_of_dicts"
    else:
        return
    raise TypeError(f"This {name} is not read as a structure. Convert it with {remedy}.")


def _is_adjacency_matrix(value: Any) -> bool:
    """Return whether a value looks like an adjacency matrix, and not like groups of columns."""
    shape: Any = getattr(value, "shape", ())
    is_square = len(shape) == 2 and shape[0] == shape[1]
    rows = np.asarray(value if hasattr(value, "__array__") else list(value)) if is_square else value
    if not isinstance(rows, list | tuple | np.ndarray):
        return False
    size = len(rows)
    if size < 2 or not all(
        isinstance(row, list | tuple | np.ndarray)
        and len(row) == size
        and all(isinstance(cell, Real | np.bool_) for cell in row)
        for row in rows
    ):
        return False
    matrix = np.array(rows, dtype=float)
    if (matrix != matrix.round()).any():
        return True
    repeats = any(len(set(row)) < size for row in matrix.tolist())
    hollow = not matrix.diagonal().any()
    symmetric = np.array_equal(matrix, matrix.T)
    marks_only = np.abs(matrix).max() <= 1
    return size >= _MIN_MATRIX and bool(
        (hollow and symmetric) or (repeats and (hollow or symmetric or marks_only))
    )


def _is_adjacency_mapping(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and len(value) > 0
        and all(
            isinstance(near, Mapping) and near.keys() <= value.keys() for near in value.values()
        )
    )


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
