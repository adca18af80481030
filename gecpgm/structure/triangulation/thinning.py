"""Build a junction tree of bounded width by dropping a graph's weakest edges."""

from __future__ import annotations

import networkx as nx

from gecpgm.common.messages import check_integer
from gecpgm.structure.clique_tree import CliqueTree
from gecpgm.structure.forms import StructureLike, as_graph
from gecpgm.structure.regions.approximations import sorted_edges
from gecpgm.structure.states import known_states, without_states
from gecpgm.structure.triangulation.elimination import cliques_of, min_degree
from gecpgm.structure.triangulation.junction import junction_tree, tree_of


def thin_junction_tree(graph: StructureLike, max_clique_size: int) -> CliqueTree:
    """Drop a graph's weakest edges until its junction tree has small cliques.

    Edges are taken strongest first, and one is kept if a min-degree triangulation
    still fits. With cliques of 2 this is the maximum spanning forest.

    Parameters
    ----------
    graph : any structure
        An edge's strength is the size of its ``weight``, or else the coupling in a
        pgmpy Markov network's factors, or else 1. Ties break by position.
    max_clique_size : int

    Returns
    -------
    CliqueTree

    Examples
    --------
    >>> import networkx as nx
    >>> loop = nx.Graph()
    >>> loop.add_weighted_edges_from([("a", "b", 3), ("b", "c", 1), ("c", "a", 2)])
    >>> thin_junction_tree(loop, 2).cliques
    (('a', 'b'), ('a', 'c'))
    """
    check_integer("max_clique_size", max_clique_size)
    network = as_graph(graph)
    if max_clique_size == 1:
        return CliqueTree([node] for node in network)
    whole = fitting_tree(network, max_clique_size)
    if whole.width < max_clique_size:
        return whole
    nodes = list(network)
    edges = sorted(
        sorted_edges(network),
        key=lambda edge: -abs(network.edges[nodes[edge[0]], nodes[edge[1]]].get("weight", 1.0)),
    )
    kept: list[set[int]] = [set() for _ in nodes]
    joined, closing = nx.utils.UnionFind(), []
    for u, v in edges:
        if joined[u] == joined[v]:
            closing.append((u, v))
        else:
            joined.union(u, v)
            kept[u].add(v)
            kept[v].add(u)
    order = min_degree(kept)
    for u, v in closing if max_clique_size > 2 else ():
        kept[u].add(v)
        kept[v].add(u)
        attempt = min_degree(kept, most=max_clique_size - 1)
        if len(attempt) == len(nodes):
            order = attempt
        else:
            kept[u].remove(v)
            kept[v].remove(u)
    return tree_of(network, cliques_of(kept, order))


def fitting_tree(graph: nx.Graph, max_clique_size: int) -> CliqueTree:
    """Return a graph's junction tree, trying to keep its cliques within `max_clique_size`.

    The tree with the smallest tables comes first. If that is too wide, numbers of states are
    ignored and width alone is minimised. The result may still be too wide.
    """
    tree = junction_tree(graph)
    if tree.width >= max_clique_size and known_states(graph):
        return junction_tree(without_states(graph))
    return tree
