"""Regions and counting numbers for loopy graphs."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gecpgm.common.messages import check_integer
from gecpgm.common.types import Column, Floats, Seed
from gecpgm.structure.clique_tree import Factorization
from gecpgm.structure.forms import StructureLike, adjacency, as_graph, plain_form, regions_of
from gecpgm.structure.libraries.pgmpy_models import factor_scopes, is_pgmpy, wide_scopes
from gecpgm.structure.region import (
    Region,
    as_regions,
    distinct,
    features_of,
    holders,
    holders_of_whole,
    in_fixed_order,
    outermost,
    show,
)
from gecpgm.structure.triangulation.elimination import Adjacency
from gecpgm.structure.triangulation.junction import as_factorization

MAX_KIKUCHI_REGIONS = 100_000
_WEAKEST = 1e-8  # of the strongest edge: a wider range would leave the solver too few digits
_LEAST_FORESTS = 20  # of factors, so that each count is good to about 0.05
_EDGES_A_SOLVE = 256  # bounds the dense right-hand side of the sparse solver

_MAX_PATHS = 3_000_000  # a few seconds of search


def split_overlaps(groups: Iterable[Iterable[Column]], random_state: Seed = None) -> list[Region]:
    """Make groups disjoint by giving each shared feature to one of its groups at random.

    Partitioned logistic regression on the result is the method called PLR-split.

    Parameters
    ----------
    groups : iterable of groups of features
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    list of tuples
        Disjoint groups. Features that the same groups share are dealt evenly among
        them, and a group that is left empty is dropped.

    Examples
    --------
    >>> [len(group) for group in split_overlaps([[0, 1, 2], [1, 2, 3]], random_state=0)]
    [2, 2]
    """
    regions = as_regions(groups)
    is_random_state = isinstance(random_state, np.random.RandomState)
    rng: Any = random_state if is_random_state else np.random.default_rng(random_state)
    shared: dict[tuple[int, ...], list[Any]] = {}
    for feature, homes in holders(regions).items():
        shared.setdefault(tuple(homes), []).append(feature)
    owner: dict[Any, int] = {}
    for positions, features in shared.items():
        chosen = rng.permutation(np.resize(rng.permutation(positions), len(features)))
        owner.update(zip(features, chosen, strict=True))
    return as_regions([v for v in region if owner[v] == i] for i, region in enumerate(regions))


def patches(
    shape: int | Sequence[int], size: int | Sequence[int], stride: int | Sequence[int] = 1
) -> list[Region]:
    """Return sliding windows over an image or a signal, as tuples of flat, row-major indices.

    Parameters
    ----------
    shape : int or sequence of int
        The array's shape, in any number of dimensions.
    size, stride : int or sequence of int
        A window's extent and the step between windows, for all axes or for each.
        Where the steps stop short of an edge, a last window is set flush with it.

    Returns
    -------
    list of tuples of int

    Examples
    --------
    >>> patches((2, 3), size=2, stride=1)
    [(0, 1, 3, 4), (1, 2, 4, 5)]
    """
    extents = _per_axis("shape", shape, np.size(shape))
    sizes = _per_axis("size", size, len(extents))
    strides = _per_axis("stride", stride, len(extents))
    windows = []
    for extent, width, step in zip(extents, sizes, strides, strict=True):
        if width > extent:
            raise ValueError(f"A patch of size {size} does not fit in shape {shape}.")
        starts = sorted({*range(0, extent - width + 1, step), extent - width})
        windows.append([slice(start, start + width) for start in starts])
    flat = np.arange(np.prod(extents)).reshape(extents)
    return [tuple(flat[window].ravel().tolist()) for window in itertools.product(*windows)]


def _per_axis(name: str, value: Any, n_axes: int) -> list[int]:
    values = list(value) if np.ndim(value) else [value] * n_axes
    if len(values) != n_axes:
        raise ValueError(f"{name} has {len(values)} entries, but the shape has {n_axes} axes.")
    for entry in values:
        check_integer(name, entry)
    return values


def bethe(graph: StructureLike) -> Factorization:
    """Return the Bethe approximation: each edge counts 1, and each node 1 - degree.

    It is exact on a forest.

    Parameters
    ----------
    graph : any structure
        A pgmpy ``FactorGraph`` keeps its factors whole: they take the place of the edges, so a
        tree of factors is exact. Factors over the same variables count as one.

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
    if is_pgmpy(graph, "FactorGraph"):
        return bethe_on_factors(factor_scopes(graph))
    network = as_graph(graph)
    return _from_positions(network, dict.fromkeys(sorted_edges(network), 1.0))


def bethe_on_factors(scopes: Sequence[Region]) -> Factorization:
    """Return the Bethe approximation of a factor graph, given each factor's variables.

    Each factor counts 1, and each feature 1 less the number of factors that hold it.
    """
    joint = [scope for scope in distinct(scopes) if len(scope) > 1]
    return _balanced_by_nodes([(scope, 1.0) for scope in joint], features_of(scopes))


def tree_reweighted(graph: StructureLike, weight: str | None = None) -> Factorization:
    """Return the average of the factorizations of all spanning trees of a graph.

    An edge counts its probability of lying in a random spanning tree, which is its
    conductance times its effective resistance. A node counts 1 less the counts of its edges.
    The counts are convex. A pgmpy model's larger factors stay whole: the average is then of some
    forests of factors, which take the least used first.

    Parameters
    ----------
    graph : any structure
    weight : str, optional
        The edge attribute that holds strengths, such as ``"weight"``, which learners set and a
        pgmpy Markov network's factors give. A tree is then as likely as the product of its edges'
        strengths, so strong edges count nearly 1. Signs are ignored, an edge without a strength
        has 1, and none counts as under 1e-8 of the strongest. By default all trees are alike.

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
    if wide_scopes(graph):
        return _from_positions(network, _shares_of_forests(whole_scopes(graph, network)))
    counts = dict.fromkeys(sorted_edges(network), 1.0)
    strengths = dict(counts) if weight is None else _strengths(graph, network, weight)
    for block in nx.biconnected_component_edges(nx.Graph(list(counts))):
        if len(block) > 1:
            edges = sorted((min(edge), max(edge)) for edge in block)
            conductances = np.array([strengths[edge] for edge in edges])
            counts.update(zip(edges, _tree_probabilities(edges, conductances), strict=True))
    return _from_positions(network, counts)


def whole_scopes(given: Any, network: nx.Graph) -> list[Region]:
    """Return a structure's larger factors, and the edges outside them, as sorted positions."""
    position = {node: i for i, node in enumerate(network)}
    wide = (tuple(sorted(map(position.__getitem__, scope))) for scope in wide_scopes(given))
    return outermost(distinct([*wide, *sorted_edges(network)]))


def spanning_forest(scopes: Iterable[Region]) -> list[Region]:
    """Return each of some scopes that closes no loop with those taken before it."""
    joined, taken = nx.utils.UnionFind(), []
    for scope in scopes:
        if len({joined[v] for v in scope}) == len(scope):
            joined.union(*scope)
            taken.append(scope)
    return taken


def _shares_of_forests(scopes: list[Region]) -> dict[Region, float]:
    uses, n_forests = dict.fromkeys(scopes, 0), 0
    while n_forests < _LEAST_FORESTS or not all(uses.values()):
        for scope in spanning_forest(sorted(uses, key=uses.__getitem__)):
            uses[scope] += 1
        n_forests += 1
    return {scope: n_uses / n_forests for scope, n_uses in uses.items()}


def _strengths(given: Any, network: nx.Graph, weight: str) -> dict[tuple[int, int], float]:
    """Return the absolute weight of each edge, keyed by the positions of its ends.

    Weights are read from `given` too, since its undirected form `network` may have lost them.
    """
    sources = [network, given] if isinstance(given, nx.Graph) else [network]
    weights = {
        frozenset((u, v)): value
        for source in sources
        for u, v, value in source.edges(data=weight)
        if value is not None and network.has_edge(u, v)
    }
    if network.number_of_edges() and not weights:
        raise ValueError(f"No edge has the attribute {weight!r}. Leave out weight to do without.")
    for ends, value in weights.items():
        if not (isinstance(value, numbers.Real) and math.isfinite(value)):
            edge = show(in_fixed_order(ends))
            raise ValueError(f"The {weight} of edge {edge} must be a finite number; got {value!r}.")
    nodes = list(network)
    return {
        (u, v): abs(float(weights.get(frozenset((nodes[u], nodes[v])), 1)))
        for u, v in sorted_edges(network)
    }


def _tree_probabilities(edges: list[tuple[int, int]], conductances: Floats) -> list[float]:
    relative = (conductances / (conductances.max() or 1)).clip(_WEAKEST)
    # Grounding one node makes the Laplacian invertible.
    incidence = nx.incidence_matrix(nx.Graph(edges), edgelist=edges, oriented=True).tocsr()[1:]
    incidence = incidence @ sparse.diags_array(np.sqrt(relative))
    solve = splu((incidence @ incidence.T).tocsc()).solve
    probabilities: list[float] = []
    for start in range(0, len(edges), _EDGES_A_SOLVE):
        currents = incidence[:, start : start + _EDGES_A_SOLVE].toarray()
        probabilities += (currents * solve(currents)).sum(axis=0).tolist()
    return probabilities


def sorted_edges(graph: nx.Graph) -> list[tuple[int, int]]:
    """Return a graph's edges as sorted pairs of node positions."""
    return [(u, v) for u, near in enumerate(adjacency(graph)) for v in sorted(near) if u < v]


def _from_positions(graph: nx.Graph, counts: Mapping[Any, float]) -> Factorization:
    nodes = list(graph)
    named = [(tuple(nodes[v] for v in scope), count) for scope, count in counts.items()]
    return _balanced_by_nodes(named, nodes)


def _balanced_by_nodes(outer: list[tuple[Region, float]], nodes: Sequence[Any]) -> Factorization:
    alone = [((node,), 1.0) for node in nodes]
    taken_back = [((node,), -count) for region, count in outer for node in region]
    return Factorization([*outer, *alone, *taken_back])


def kikuchi(regions: StructureLike) -> Factorization:
    """Return the Kikuchi approximation: the regions and all their intersections, with counts.

    Each region counts 1 less the counts of the regions that strictly contain it. This is the
    cluster variation method. It is exact on the cliques of a clique tree.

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
    closed = [tuple(sorted(region)) for region in _intersections(outer)]
    closed.sort(key=lambda region: (-len(region), region))
    counts = [0] * len(closed)
    for i, above in enumerate(holders_of_whole(closed, closed)):
        counts[i] = 1 - sum(counts[j] for j in above)
    return Factorization(([nodes[v] for v in r], c) for r, c in zip(closed, counts, strict=True))


def maximal_cliques(graph: nx.Graph) -> list[Region]:
    """Return a graph's maximal cliques, sorted by the positions of their nodes."""
    nodes, indexed = list(graph), nx.from_dict_of_lists(dict(enumerate(adjacency(graph))))
    cliques = list(itertools.islice(nx.find_cliques(indexed), MAX_KIKUCHI_REGIONS + 1))
    if len(cliques) > MAX_KIKUCHI_REGIONS:
        raise ValueError(f"This graph has over {MAX_KIKUCHI_REGIONS:,} maximal cliques.")
    return [tuple(nodes[i] for i in clique) for clique in sorted(map(sorted, cliques))]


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


def loop_regions(graph: StructureLike, max_length: int = 4) -> list[Region]:
    """Return a region for each short cycle of a graph, and for each edge and node in none.

    The loops are the chordless cycles; one with a chord is made of shorter ones. A grid gives its
    squares. Pass the result to `kikuchi` for its counting numbers.

    Parameters
    ----------
    graph : any structure
        More than 100,000 loops, or 3,000,000 paths to search, are refused.
    max_length : int, default 4
        The most nodes in a loop, and so in a region. At least 3.

    Returns
    -------
    list of tuples
        No region lies inside another. Members and regions are in the graph's order.

    References
    ----------
    Welling, Minka and Teh (2005), Structured region graphs: morphing EP into GBP.

    Examples
    --------
    >>> import networkx as nx
    >>> loop_regions(nx.Graph(["ab", "bc", "cd", "da", "de"]))
    [('a', 'b', 'c', 'd'), ('d', 'e')]
    """
    check_integer("max_length", max_length, least=3)
    network = as_graph(graph)
    nodes, neighbours = list(network), adjacency(network)
    loops = [tuple(sorted(loop)) for loop in _chordless_cycles(neighbours, max_length)]
    covered = {pair for loop in loops for pair in itertools.combinations(loop, 2)}
    edges = [edge for edge in sorted_edges(network) if edge not in covered]
    alone = [(v,) for v, near in enumerate(neighbours) if not near]
    return [tuple(nodes[v] for v in region) for region in sorted([*loops, *edges, *alone])]


def _chordless_cycles(neighbours: Adjacency, max_length: int) -> Iterator[tuple[int, ...]]:
    """Yield each cycle without a chord that has at most `max_length` nodes.

    Chordless paths are grown from each node, which is then removed. Hubs go first, to save paths.
    networkx's function splits the graph into blocks again at every node, which is quadratic.
    """
    left = [set(near) for near in neighbours]
    n_paths = n_loops = 0
    for start in sorted(range(len(left)), key=lambda v: -len(left[v])):
        ends = left[start]
        for v in ends:
            left[v].remove(start)
        paths: list[tuple[int, ...]] = [(v,) for v in ends]
        while paths:
            path = paths.pop()
            onward = left[path[-1]].difference(path, *(left[v] for v in path[:-1]))
            closing = [v for v in onward & ends if v > path[0]]  # in one direction only
            yield from ((start, *path, v) for v in closing)
            if len(path) + 3 <= max_length:
                paths += [(*path, v) for v in onward - ends]
            n_paths, n_loops = n_paths + 1, n_loops + len(closing)
            if n_paths > _MAX_PATHS or n_loops > MAX_KIKUCHI_REGIONS:
                raise ValueError(
                    f"This graph has too many loops, or paths to search, of up to {max_length} "
                    "nodes. Lower max_length, or use a sparser graph or join_graph."
                )
