"""Join graphs and thin junction trees, whose cliques have a bounded size."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import networkx as nx

from gecpgm.common.messages import check_integer
from gecpgm.structure.clique_tree import CliqueTree, Factorization
from gecpgm.structure.forms import StructureLike, as_graph
from gecpgm.structure.libraries.pgmpy_models import known_states, without_states
from gecpgm.structure.region import Region
from gecpgm.structure.regions.approximations import sorted_edges, spanning_forest, whole_scopes
from gecpgm.structure.triangulation.elimination import cliques_of, min_degree
from gecpgm.structure.triangulation.junction import junction_tree, perfect_order, tree_of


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


def join_graph(graph: StructureLike, max_clique_size: int) -> Factorization:
    """Return the regions and counts of a join graph, whose clusters have a bounded size.

    Every edge lies in a cluster, and so does each factor of a pgmpy model, even if it passes the
    bound. A bound of 2 gives the Bethe approximation, and a large enough
    bound gives the junction tree. The nodes are eliminated in the junction tree's order. Where a
    clique would pass the bound, its edges and messages are shared out among smaller clusters
    (mini-buckets), which are linked through the node that goes. A cluster counts 1 and a link -1.
    The clusters that hold any one node form a tree, so the counts are balanced. They need not be
    convex: see `convexify`.

    Parameters
    ----------
    graph : any structure
    max_clique_size : int
        At least 2.

    Returns
    -------
    Factorization

    References
    ----------
    Mateescu, Kask, Gogate and Dechter (2010), Join-graph propagation algorithms.

    Examples
    --------
    >>> import networkx as nx
    >>> from gecpgm.structure import as_factorization, bethe
    >>> loop = nx.cycle_graph("abcd")
    >>> join_graph(loop, 2) == bethe(loop), join_graph(loop, 3) == as_factorization(loop)
    (True, True)
    """
    check_integer("max_clique_size", max_clique_size, least=2)
    network = as_graph(graph)
    tree = fitting_tree(network, max_clique_size)
    if tree.width < max_clique_size:
        return tree.to_factorization()
    nodes = list(network)
    position = {node: i for i, node in enumerate(nodes)}
    scopes = [wide for wide in whole_scopes(graph, network) if len(wide) > 2] + sorted_edges(
        network
    )
    order = [position[node] for node in perfect_order(tree)]
    clusters, links = mini_buckets(scopes, order, len, max_clique_size)
    terms = [*((cluster, 1) for cluster in clusters), *((shared, -1) for shared, _ in links)]
    terms.sort(key=lambda term: (-len(term[0]), term[0]))
    return Factorization(([nodes[v] for v in region], count) for region, count in terms)


def mini_buckets(
    scopes: Iterable[Region], order: Sequence[int], size: Callable[[Any], int], most: int
) -> tuple[list[Region], list[tuple[Region, tuple[int, int]]]]:
    """Return a join graph's clusters, and for each link its nodes and its two clusters.

    In each node's bucket, largest first, a set joins the cluster that shares the most nodes with
    it, among those whose `size` would stay within `most`.
    """
    rank = {v: step for step, v in enumerate(order)}
    buckets: dict[int, list[tuple[frozenset[int], int | None]]] = {v: [] for v in order}
    clusters: list[frozenset[int]] = []
    links = []

    def put(scope: frozenset[int], sender: int | None) -> None:
        if scope:
            buckets[min(scope, key=rank.__getitem__)].append((scope, sender))

    for given in scopes:
        put(frozenset(given), None)
    for v in order:
        first = len(clusters)
        bucket = buckets[v] or [(frozenset([v]), None)]
        for scope, sender in sorted(bucket, key=lambda entry: -len(entry[0])):
            opened = range(first, len(clusters))
            roomy = [i for i in opened if scope <= clusters[i] or size(clusters[i] | scope) <= most]
            i = max(roomy, key=lambda i: len(clusters[i] & scope), default=len(clusters))
            clusters[i : i + 1] = [scope.union(*clusters[i : i + 1])]
            if sender is not None:
                links.append((tuple(sorted(scope)), (sender, i)))
        links += [((v,), (i - 1, i)) for i in range(first + 1, len(clusters))]
        for i in range(first, len(clusters)):
            put(clusters[i] - {v}, i)
    return [tuple(sorted(cluster)) for cluster in clusters], links
