"""Build the junction tree of any structure by triangulating its graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import networkx as nx
import numpy as np

from gecpgm.common.messages import check_choice, check_integer, did_you_mean, listing
from gecpgm.common.types import Column, Seed
from gecpgm.structure.clique_tree import CliqueTree, outwards
from gecpgm.structure.factorization import Factorization
from gecpgm.structure.forms import (
    StructureLike,
    adjacency,
    as_graph,
    plain_form,
    regions_of,
    without,
)
from gecpgm.structure.region import Region, distinct, features_of
from gecpgm.structure.states import CARDINALITY
from gecpgm.structure.triangulation.elimination import (
    ORDERS,
    Adjacency,
    cliques_of,
    components,
    first_needing_fill,
    maximum_cardinality,
)
from gecpgm.structure.triangulation.search import narrow_order, small_table_order
from gecpgm.structure.validation.violations import tree_violations

EliminationOrder: TypeAlias = Literal[
    "auto", "min_fill", "min_degree", "mcs", "bandwidth", "search"
]

# Steps of the search: about a second on a graph of some hundreds of nodes.
DEFAULT_EFFORT, STEPS_PER_EFFORT = 2000, 10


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
