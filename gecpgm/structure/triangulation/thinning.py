"""Build a junction tree of bounded width by dropping a graph's weakest edges."""

from __future__ import annotations

import itertools

import networkx as nx

from gecpgm.common.messages import check_integer
from gecpgm.structure.clique_tree import CliqueTree
from gecpgm.structure.forms import StructureLike, as_graph
from gecpgm.structure.region import Region
from gecpgm.structure.regions.approximations import spanning_forest, whole_scopes
from gecpgm.structure.states import known_states, without_states
from gecpgm.structure.triangulation.elimination import cliques_of, min_degree
from gecpgm.structure.triangulation.junction import junction_tree, tree_of


def thin_junction_tree(graph: StructureLike, max_clique_size: int) -> CliqueTree:
    """Drop a graph's weakest edges until its junction tree has small cliques.

    Edges are taken strongest first, and one is kept if a min-degree triangulation
    still fits. With cliques of 2 this is the maximum spanning forest. A pgmpy model's factors
    are kept or dropped whole, and the bound rises to the size of the largest.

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
    scopes = whole_scopes(graph, network)
    max_clique_size = max([max_clique_size, *map(len, scopes)])
    whole = fitting_tree(network, max_clique_size)
    if whole.width < max_clique_size:
        return whole
    nodes = list(network)

    def strength(scope: Region) -> float:
        edges = itertools.combinations([nodes[v] for v in scope], 2)
        return float(sum(abs(network.edges[edge].get("weight", 1.0)) for edge in edges))

    def with_edges(near: list[set[int]], added: list[Region]) -> list[set[int]]:
        near = list(near)
        for scope in added:
            for v in scope:
                near[v] = near[v] | set(scope) - {v}
        return near

    scopes.sort(key=strength, reverse=True)
    kept = with_edges([set() for _ in nodes], forest := spanning_forest(scopes))
    order, taken = min_degree(kept), set(forest)
    for scope in (scope for scope in scopes if scope not in taken and max_clique_size > 2):
        attempt = min_degree(wider := with_edges(kept, [scope]), most=max_clique_size - 1)
        if len(attempt) == len(nodes):
            kept, order = wider, attempt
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
