"""Join graphs: clique trees that are allowed loops, so that their cliques can stay small."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gecpgm.common.messages import check_integer
from gecpgm.structure.factorization import Factorization
from gecpgm.structure.forms import StructureLike, as_graph
from gecpgm.structure.region import Region
from gecpgm.structure.regions.approximations import sorted_edges, whole_scopes
from gecpgm.structure.triangulation.junction import perfect_order
from gecpgm.structure.triangulation.thinning import fitting_tree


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
