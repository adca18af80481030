"""Counting numbers for loopy graphs, where the junction tree would be too wide."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import networkx as nx
import numpy as np
from scipy.sparse.linalg import splu

from gecpgm.structure.factorization import Factorization
from gecpgm.structure.forms import StructureLike, adjacency, as_graph, plain_form, regions_of
from gecpgm.structure.junction import as_factorization
from gecpgm.structure.regions import Region, features_of

MAX_KIKUCHI_REGIONS = 100_000
_EDGES_A_SOLVE = 256  # bounds the dense right-hand side of the sparse solver


def bethe(graph: StructureLike) -> Factorization:
    """Count each edge 1 and each node 1 - degree. Exact on a forest.

    Parameters
    ----------
    graph : any structure

    Returns
    -------
    Factorization

    References
    ----------
    Yedidia, Freeman and Weiss (2005), Constructing free-energy approximations and
    generalized belief propagation algorithms.

    Examples
    --------
    >>> import networkx as nx
    >>> bethe(nx.cycle_graph("abc"))[["a"]]
    -1.0
    """
    network = as_graph(graph)
    return _from_edge_counts(network, dict.fromkeys(sorted_edges(network), 1.0))


def tree_reweighted(graph: StructureLike) -> Factorization:
    """Average the factorizations of all spanning trees.

    An edge counts its probability of lying in a uniformly drawn spanning tree, which
    is its effective resistance. A node counts 1 less the counts of its edges.

    Parameters
    ----------
    graph : any structure
        Edge weights are ignored.

    Returns
    -------
    Factorization

    References
    ----------
    Wainwright, Jaakkola and Willsky (2005), A new class of upper bounds on the log
    partition function.

    Examples
    --------
    >>> import networkx as nx
    >>> round(tree_reweighted(nx.cycle_graph("abcd"))[["a", "b"]], 6)
    0.75
    """
    network = as_graph(graph)
    counts = dict.fromkeys(sorted_edges(network), 1.0)
    for block in nx.biconnected_component_edges(nx.Graph(list(counts))):
        if len(block) > 1:
            edges = sorted((min(edge), max(edge)) for edge in block)
            counts.update(zip(edges, _resistances(edges), strict=True))
    return _from_edge_counts(network, counts)


def _resistances(edges: list[tuple[int, int]]) -> list[float]:
    # Grounding one node makes the Laplacian invertible.
    incidence = nx.incidence_matrix(nx.Graph(edges), edgelist=edges, oriented=True).tocsr()[1:]
    solve = splu((incidence @ incidence.T).tocsc()).solve
    found: list[float] = []
    for start in range(0, len(edges), _EDGES_A_SOLVE):
        currents = incidence[:, start : start + _EDGES_A_SOLVE].toarray()
        found += (currents * solve(currents)).sum(axis=0).tolist()
    return found


def sorted_edges(graph: nx.Graph) -> list[tuple[int, int]]:
    """The edges as pairs of node positions, in order."""
    return [(u, v) for u, near in enumerate(adjacency(graph)) for v in sorted(near) if u < v]


def _from_edge_counts(graph: nx.Graph, counts: dict[tuple[int, int], float]) -> Factorization:
    nodes = list(graph)
    terms: list[tuple[Region, float]] = [((nodes[u], nodes[v]), c) for (u, v), c in counts.items()]
    terms += [((node,), 1.0) for node in nodes]
    terms += [((nodes[end],), -count) for edge, count in counts.items() for end in edge]
    return Factorization(terms)


def kikuchi(regions: StructureLike) -> Factorization:
    """Close regions under intersection, and count each 1 less its strict supersets' counts.

    This is the cluster variation method. It is exact on the cliques of a clique tree.

    Parameters
    ----------
    regions : groups of features, or any structure
        A graph gives its maximal cliques. More than 100,000 regions are refused.

    Returns
    -------
    Factorization

    References
    ----------
    Kikuchi (1951), A theory of cooperative phenomena.

    Examples
    --------
    >>> from gecpgm.structure import patches
    >>> kikuchi(patches((3, 3), 2, 1))[[4]]
    1.0
    """
    form = plain_form(regions)
    nodes = features_of(regions_of(form))
    position = {node: i for i, node in enumerate(nodes)}
    largest = maximal_cliques(form) if isinstance(form, nx.Graph) else regions_of(form)
    outer = ([position[node] for node in region] for region in largest)
    closed = sorted(map(sorted, _intersections(outer)), key=lambda r: (-len(r), r))
    counts: list[int] = []
    holding: dict[int, set[int]] = {}
    for index, region in enumerate(closed):
        homes = [holding.setdefault(v, set()) for v in region]
        counts.append(1 - sum(counts[i] for i in set.intersection(*sorted(homes, key=len))))
        for home in homes:
            home.add(index)
    return Factorization(([nodes[v] for v in r], c) for r, c in zip(closed, counts, strict=True))


def maximal_cliques(graph: nx.Graph) -> list[Region]:
    """In order of position."""
    nodes, indexed = list(graph), nx.from_dict_of_lists(dict(enumerate(adjacency(graph))))
    found = list(itertools.islice(nx.find_cliques(indexed), MAX_KIKUCHI_REGIONS + 1))
    if len(found) > MAX_KIKUCHI_REGIONS:
        raise ValueError(f"This graph has over {MAX_KIKUCHI_REGIONS:,} maximal cliques.")
    return [tuple(nodes[i] for i in clique) for clique in sorted(map(sorted, found))]


def _intersections(outer: Iterable[Iterable[int]]) -> set[frozenset[int]]:
    closed: set[frozenset[int]] = set()
    holding: dict[int, list[frozenset[int]]] = {}
    for region in map(frozenset, outer):
        touching = {other for v in region for other in holding.get(v, ())}
        for fresh in ({region} | {region & other for other in touching}) - closed:
            closed.add(fresh)
            for v in fresh:
                holding.setdefault(v, []).append(fresh)
        if len(closed) > MAX_KIKUCHI_REGIONS:
            raise ValueError(
                f"These regions have over {MAX_KIKUCHI_REGIONS:,} intersections. "
                "Use fewer overlaps, a sparser graph, or tree_reweighted."
            )
    return closed


def average(
    structures: Iterable[StructureLike], weights: Sequence[float] | None = None
) -> Factorization:
    """Average several structures' counting numbers, and so their classifiers' logits.

    Parameters
    ----------
    structures : iterable of structures
        A graph stands for its junction tree. A feature that one of them lacks is
        a singleton there, so balanced structures give a balanced average.
    weights : sequence of float, optional
        Not negative; scaled to sum to 1.

    Returns
    -------
    Factorization

    Examples
    --------
    >>> average([[["a", "b"]], [["a"], ["b"]]])
    Factorization({('a', 'b'): 0.5, ('a',): 0.5, ('b',): 0.5})
    """
    parts = [as_factorization(structure) for structure in structures]
    if not parts:
        raise ValueError("average needs at least one structure.")
    shares = np.ones(len(parts)) if weights is None else np.asarray(weights, dtype=float)
    if shares.shape != (len(parts),):
        raise ValueError(f"There are {len(parts)} structures but {shares.size} weights.")
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.sum() > 0):
        raise ValueError("weights must be finite, not negative, and not all zero.")
    features = features_of(region for part in parts for region in part.regions)
    terms = []
    for part, share in zip(parts, shares / shares.sum(), strict=True):
        covered = set(part.features)
        terms += [(region, share * count) for region, count in part]
        terms += [((feature,), share) for feature in features if feature not in covered]
    return Factorization(terms)
