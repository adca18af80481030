"""Join graphs: clique trees that are allowed loops, so that their cliques can stay small."""

from __future__ import annotations

from gecpgm.common.messages import check_integer
from gecpgm.structure.factorization import Factorization
from gecpgm.structure.forms import StructureLike, as_graph
from gecpgm.structure.regions.approximations import sorted_edges
from gecpgm.structure.triangulation.junction import perfect_order
from gecpgm.structure.triangulation.thinning import fitting_tree


def join_graph(graph: StructureLike, max_clique_size: int) -> Factorization:
    """Return the regions and counts of a join graph, whose clusters have a bounded size.

    Every edge lies in a cluster. A bound of 2 gives the Bethe approximation, and a large enough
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
    rank = {position[node]: step for step, node in enumerate(perfect_order(tree))}
    buckets: dict[int, list[frozenset[int]]] = {v: [] for v in rank}
    for edge in sorted_edges(network):
        buckets[min(edge, key=rank.__getitem__)].append(frozenset(edge))
    terms: list[tuple[frozenset[int], int]] = []
    for v in rank:
        clusters = _mini_buckets(buckets[v], max_clique_size)
        terms.append((frozenset([v]), 1 - len(clusters)))
        for cluster in clusters:
            message = cluster - {v}
            terms += [(cluster, 1), (message, -1)]
            if len(message) > 1:
                buckets[min(message, key=rank.__getitem__)].append(message)
    terms.sort(key=lambda term: (-len(term[0]), sorted(term[0])))
    return Factorization(([nodes[v] for v in sorted(region)], count) for region, count in terms)


def _mini_buckets(scopes: list[frozenset[int]], most: int) -> list[frozenset[int]]:
    """Merge sets of nodes greedily into clusters of at most `most` nodes.

    Largest first, each set joins the cluster that has room and shares the most nodes with it.
    """
    clusters: list[frozenset[int]] = []
    for scope in sorted(scopes, key=len, reverse=True):
        with_room = [i for i, cluster in enumerate(clusters) if len(cluster | scope) <= most]
        if with_room:
            clusters[max(with_room, key=lambda i: len(clusters[i] & scope))] |= scope
        else:
            clusters.append(scope)
    return clusters
