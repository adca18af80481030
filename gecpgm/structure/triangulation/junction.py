"""Building junction trees, and bounding their width."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from random import Random
from typing import Any, Literal, TypeAlias

import networkx as nx
import numpy as np

from gecpgm.common.messages import check_choice, check_integer, did_you_mean, listing
from gecpgm.common.types import Column, Seed
from gecpgm.structure.clique_tree import CliqueTree, Factorization, outwards
from gecpgm.structure.forms import (
    StructureLike,
    adjacency,
    as_graph,
    plain_form,
    regions_of,
    without,
)
from gecpgm.structure.libraries.pgmpy_models import CARDINALITY, without_states
from gecpgm.structure.region import Region, distinct, features_of
from gecpgm.structure.triangulation.bitsets import MODULUS, as_bitsets, local_search
from gecpgm.structure.triangulation.bounds import improved_bound, minor_bound
from gecpgm.structure.triangulation.elimination import (
    ORDERS,
    Adjacency,
    bandwidth,
    cliques_of,
    components,
    first_needing_fill,
    maximum_cardinality,
    reduce,
)
from gecpgm.structure.validation.violations import tree_violations

# The steps in a round. A round that finds nothing better is followed by a fresh start.
ROUND = 500
# The most steps that follow a heuristic order, which ignores states: they mend its worst cliques.
POLISH_STEPS = 40

EliminationOrder: TypeAlias = Literal[
    "auto", "min_fill", "min_degree", "mcs", "bandwidth", "search"
]

# Steps of the search: about a second on a graph of some hundreds of nodes.
DEFAULT_EFFORT, STEPS_PER_EFFORT = 2000, 10


def narrow_order(
    neighbours: Adjacency, start: Sequence[int], width: int, n_steps: int, seed: int
) -> list[int]:
    """Return an elimination order of small width, by local search from `start`, which has `width`.

    The search stops after `n_steps` steps, or sooner if the width meets a lower bound.
    """
    lower = improved_bound(neighbours, width)
    order, parts = reduce(neighbours, lower)
    for nodes, part in parts:
        local = {v: i for i, v in enumerate(nodes)}
        local_start = [local[v] for v in start if v in local]
        order += [nodes[i] for i in _restarted(part, local_start, None, lower, n_steps, seed)]
    return order


def small_table_order(
    neighbours: Adjacency,
    states: Sequence[int],
    heuristic: Callable[[Adjacency], list[int]] | None,
    n_steps: int,
    seed: int,
) -> list[int]:
    """Return an elimination order with small probability tables.

    It starts from `heuristic`, or else from the better of min-fill and a sweep. A short search
    that ignores `seed` follows, a step for each node up to a limit, and then `n_steps` steps more.
    """
    order, parts = reduce(neighbours, lower=0)
    for nodes, part in parts:
        graph, counts = as_bitsets(part), [states[v] for v in nodes]
        starts = [heuristic(part)] if heuristic else [None, bandwidth(part)]
        _, best = min(local_search(graph, start, counts, 0, seed=0) for start in starts)
        _, best = local_search(graph, best, counts, min(len(nodes), POLISH_STEPS), seed=0)
        if n_steps:
            best = _restarted(part, best, counts, 0, n_steps, seed)
        order += [nodes[i] for i in best]
    return order


def _restarted(
    neighbours: Adjacency,
    start: Sequence[int] | None,
    states: Sequence[int] | None,
    enough: int,
    n_steps: int,
    seed: int,
) -> list[int]:
    """Search a connected graph in rounds; return the order of the least width or table size.

    The search stops after `n_steps` steps, or once that cost is at most `enough`.
    """
    rng, graph = Random(seed), as_bitsets(neighbours)
    least, best = record, start = local_search(graph, start, states, 0, seed)
    for done in range(0, n_steps, ROUND):
        if int(least) <= enough:
            break
        in_round = min(ROUND, n_steps - done)
        cost, order = local_search(graph, start, states, in_round, rng.randrange(MODULUS), enough)
        if cost < least:
            least, best = cost, order
        record, start = (cost, order) if cost < record else (float("inf"), None)
    return best


def junction_tree(
    structure: StructureLike,
    *,
    order: EliminationOrder | Sequence[Column] = "auto",
    class_node: Hashable | None = None,
    cardinalities: Mapping[Any, int] | None = None,
    effort: int = DEFAULT_EFFORT,
    random_state: Seed = 0,
) -> CliqueTree:
    """Triangulate a structure and join its maximal cliques.

    A junction tree is a tree of cliques that holds every edge of the graph in some clique
    and has the running intersection property: the cliques that hold a node are connected.
    A distribution that is Markov to the graph is then the product of its marginals on the
    cliques, divided by those on the separators, the intersections of adjacent cliques.

    The nodes are eliminated in turn, and each one's remaining neighbours are joined, which
    makes the graph chordal. Maximum cardinality search then links its maximal cliques.

    No factor table is built. A disconnected graph gives a forest. Ties break by a
    node's position in the graph.

    Parameters
    ----------
    structure : graph, pgmpy model, groups, CliqueTree or Factorization
        A directed graph is moralised first. A clique tree is validated and returned
        as given, and so are groups that already form one.
    order : {"auto", "min_fill", "min_degree", "mcs", "bandwidth", "search"} or sequence of nodes
        The elimination order. "auto" tries the next four on each connected component and
        keeps the one with the smallest largest clique, then the smallest tables.
        "search" improves on that, by triangulating parts of the tree again.
        Under any named order a chordal component gets no fill edge, in near-linear time.
    class_node : hashable, optional
        The class's node, removed after moralising.
    cardinalities : mapping from node to int, optional
        Numbers of states, which override the nodes' attribute ``cardinality``. If every
        node has one, each named order aims at the least total table size instead of the
        least width, and is followed by a short search; "auto" then starts from the better
        of min-fill and "bandwidth". A sequence is followed as given.
    effort : int, default 2000
        Each unit allows "search" ten steps on a connected component. Without states it
        stops sooner if the width meets a lower bound.
    random_state : int, RandomState, Generator or None, default 0
        Seeds "search". The other orders always give the same tree.

    Returns
    -------
    CliqueTree

    References
    ----------
    Lauritzen and Spiegelhalter (1988), Local computations with probabilities on graphical
    structures and their application to expert systems.

    Tarjan and Yannakakis (1984), Simple linear-time algorithms to test chordality of graphs,
    test acyclicity of hypergraphs, and selectively reduce acyclic hypergraphs.

    Examples
    --------
    >>> import networkx as nx
    >>> junction_tree(nx.cycle_graph("abcd")).cliques
    (('a', 'b', 'd'), ('b', 'c', 'd'))
    >>> states = {"a": 2, "b": 100, "c": 2, "d": 100}
    >>> junction_tree(nx.cycle_graph("abcd"), cardinalities=states).cliques
    (('a', 'b', 'c'), ('a', 'c', 'd'))
    """
    if isinstance(order, str):
        check_choice("order", order, ["auto", *ORDERS, "search"])
    check_integer("effort", effort)
    form = plain_form(structure)
    if class_node is not None and class_node not in (nodes := features_of(regions_of(form))):
        raise ValueError(
            f"class_node {class_node!r} is not in the structure.{did_you_mean(class_node, nodes)}"
        )
    form = without(form, class_node)
    if isinstance(form, CliqueTree):
        for violation in tree_violations(form):
            raise ValueError(
                f"This is not a valid clique tree. {violation.message} "
                "gecpgm.structure.validate lists every violation."
            )
    if isinstance(order, str) and not isinstance(form, nx.Graph):
        tree = form if isinstance(form, CliqueTree) else exact_tree(form)
        if tree is not None:
            return tree
    graph = form if isinstance(form, nx.Graph) else as_graph(form)
    neighbours = adjacency(graph)
    if not isinstance(order, str):
        given = [node for node in order if class_node is None or node != class_node]
        return tree_of(graph, cliques_of(neighbours, _positions(given, graph)))
    states, seed, n_steps = _states(graph, cardinalities), 0, 0
    if order == "search":  # only the search draws from the caller's generator
        seed = int(np.random.default_rng(random_state).integers(2**32))
        n_steps = STEPS_PER_EFFORT * effort
    if states is not None:
        best = small_table_order(neighbours, states, ORDERS.get(order), n_steps, seed)
        return tree_of(graph, cliques_of(neighbours, best))
    cliques = []
    for positions, part in components(neighbours, range(len(neighbours))):
        narrow = _narrow_cliques(part, order, n_steps, seed)
        cliques += [tuple(positions[i] for i in clique) for clique in narrow]
    return tree_of(graph, sorted(cliques))


def exact_tree(form: Factorization | list[Region]) -> CliqueTree | None:
    """Return the clique tree that these regions form, or None if they form none."""
    if isinstance(form, Factorization):
        tree = CliqueTree.from_cliques(region for region, count in form if count > 0)
        return tree if tree.to_factorization() == form and form.is_balanced else None
    tree = CliqueTree.from_cliques(distinct(form))
    return tree if tree.to_factorization().is_balanced else None


def perfect_order(tree: CliqueTree) -> Region:
    """Return a perfect elimination order of a clique tree's features, from the leaves in."""
    return features_of(outwards(tree))[::-1]


def tree_of(graph: nx.Graph, cliques: Iterable[Sequence[int]]) -> CliqueTree:
    """Return the clique tree of cliques that are given as positions among a graph's nodes."""
    nodes = list(graph)
    return CliqueTree.from_cliques([nodes[i] for i in clique] for clique in cliques)


def _states(graph: nx.Graph, cardinalities: Mapping[Any, int] | None) -> list[int] | None:
    """Return each node's number of states, by position; None unless all are known."""
    given = {} if cardinalities is None else cardinalities
    states = {node: given.get(node, noted) for node, noted in graph.nodes(data=CARDINALITY)}
    if unknown := [node for node, count in states.items() if count is None]:
        if cardinalities is None:
            return None
        raise ValueError(
            f"cardinalities must give every node's number of states; add {listing(unknown)}."
        )
    for node, count in states.items():
        if type(count) is not int or count < 1:
            check_integer(f"The cardinality of {node!r}", count)
    return [int(count) for count in states.values()]


def _narrow_cliques(part: Adjacency, order: str, n_steps: int, seed: int) -> list[Region]:
    perfect = maximum_cardinality(part)
    if first_needing_fill(part, perfect) is None:
        return cliques_of(part, perfect)
    orders = [find(part) for name, find in ORDERS.items() if order in (name, "auto", "search")]
    triangulations = ((start, cliques_of(part, start)) for start in orders)
    start, cliques = min(triangulations, key=lambda pair: _cost(pair[1]))
    if order != "search":
        return cliques
    searched = narrow_order(part, start, max(map(len, cliques)) - 1, n_steps, seed)
    return min(cliques, cliques_of(part, searched), key=_cost)


def _cost(cliques: list[Region]) -> tuple[int, int]:
    return max(map(len, cliques)), sum(1 << len(clique) for clique in cliques)


def _positions(order: Sequence[Any], graph: nx.Graph) -> list[int]:
    position = {node: i for i, node in enumerate(graph)}
    rule = "order must list every node once"
    if unknown := [node for node in order if node not in position]:
        raise ValueError(f"{rule}; not in the graph: {listing(unknown)}.")
    listed = set(order)
    if absent := [node for node in graph if node not in listed]:
        raise ValueError(f"{rule}; it leaves out {listing(absent)}.")
    if len(order) != len(listed):
        raise ValueError(f"{rule}; it repeats one.")
    return [position[node] for node in order]


def as_factorization(structure: StructureLike) -> Factorization:
    """Return a structure's regions and counting numbers: its own, or its junction tree's.

    Parameters
    ----------
    structure : graph, pgmpy model, groups, CliqueTree or Factorization

    Returns
    -------
    Factorization

    Examples
    --------
    >>> as_factorization([["a", "b"], ["b", "c"]])
    Factorization({('a', 'b'): 1, ('b', 'c'): 1, ('b',): -1})
    """
    form = plain_form(structure)
    return form if isinstance(form, Factorization) else junction_tree(form).to_factorization()


def treewidth_bounds(
    graph: StructureLike, *, effort: int = DEFAULT_EFFORT, random_state: Seed = 0
) -> tuple[int, int]:
    """Bound the treewidth: the least width, or largest clique less one, of any junction tree.

    The lower bound contracts edges, and joins nodes with so many common neighbours that
    they must share a clique. It then looks for a small minor that is as wide as the graph,
    and solves that exactly. The upper bound is the width that ``order="search"`` finds.
    Numbers of states play no part.

    Parameters
    ----------
    graph : any structure
        A directed graph is moralised.
    effort, random_state
        As in `junction_tree`. The work on the lower bound also grows with `effort`.

    Returns
    -------
    lower, upper : int
        If they are equal, that is the treewidth.

    References
    ----------
    Bodlaender and Koster (2011), Treewidth computations II. Lower bounds.

    Tamaki (2019), Positive-instance driven dynamic programming for treewidth.

    Examples
    --------
    >>> import networkx as nx
    >>> treewidth_bounds(nx.grid_2d_graph(4, 4))
    (4, 4)
    """
    network = as_graph(graph)
    stateless = without_states(network)
    upper = junction_tree(stateless, order="search", effort=effort, random_state=random_state).width
    return minor_bound(adjacency(network), upper, effort), upper
