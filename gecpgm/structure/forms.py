"""Converting any structure, given or fitted, into one of four plain forms.

The plain forms are an undirected graph, a CliqueTree, a Factorization and a list of groups.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import networkx as nx

from gecpgm.common.types import Column
from gecpgm.structure.clique_tree import CliqueTree, Factorization, tree_of_named
from gecpgm.structure.libraries.bag_graphs import (
    refuse_foreign_graph,
    tree_of_bags,
    tree_of_library,
)
from gecpgm.structure.libraries.pgmpy_models import (
    arrowheads,
    couplings,
    factor_graph_scopes,
    is_pgmpy,
    known_states,
    tables_of,
    with_states,
)
from gecpgm.structure.region import (
    PLAIN_TYPES,
    Region,
    as_regions,
    graph_of,
    in_fixed_order,
    plain,
)

Structure: TypeAlias = "nx.Graph | CliqueTree | Factorization | list[Region]"
# Any structure that a user may give. pgmpy's models are networkx graphs.
StructureLike: TypeAlias = (
    "nx.Graph | CliqueTree | Factorization"
    " | Iterable[Iterable[Column]]"  # groups
    " | Mapping[Any, Iterable[Column]]"  # groups, by name
    " | Mapping[Any, float]"  # counting numbers, by region
)


def structure_of(source: Any, *attributes: str) -> Any:
    """Return a fitted estimator's structure: the first of `attributes` that is not None.

    Anything that is not an estimator is returned unchanged.
    """
    if not hasattr(source, "get_params") or isinstance(source, nx.Graph):
        return source
    from sklearn.utils.validation import check_is_fitted  # slow to import, and files need none

    check_is_fitted(source)
    for name in attributes:
        if (structure := getattr(source, name, None)) is not None:
            return structure
    raise TypeError(
        f"{type(source).__name__} holds no structure. Give a gecpgm learner or classifier; "
        "of a Pipeline, give its last step."
    )


def plain_form(structure: Any, columns: Collection[Any] | None = None) -> Structure:
    """Return a structure as an undirected graph, CliqueTree, Factorization or list of groups.

    `columns` are the features, where they are known. They tell variables from factor nodes in
    a factor graph that has no factors, and tuples that are bags from tuples that are names.
    """
    if isinstance(structure, CliqueTree | Factorization):
        return structure
    if (tree := tree_of_library(structure, columns or ())) is not None:
        return tree
    if _is_plain_graph(structure):
        return structure
    if is_pgmpy(structure, "FactorGraph"):
        graph = graph_of(factor_graph_scopes(structure, columns))
        return with_states(graph, known_states(structure))
    if isinstance(structure, nx.Graph):
        return with_states(_undirected(structure), known_states(structure))
    refuse_foreign_graph(structure)
    if isinstance(structure, Mapping):
        if all(isinstance(count, int | float) for count in structure.values()):
            return Factorization(structure)
        if all(isinstance(key, frozenset) for key in structure):  # adjacency lists of bags
            return tree_of_bags(nx.from_dict_of_lists(structure))
        return as_regions(structure.values())
    if isinstance(structure, Iterable) and not isinstance(structure, str | bytes):
        groups = as_regions(structure)
        if any(isinstance(member, frozenset) for group in groups for member in group):
            return plain_form(nx.Graph(groups), columns)  # the edges between bags
        return groups
    raise TypeError(
        f"{structure!r} is not a structure. Give a networkx or pgmpy graph, a list of groups, "
        "a CliqueTree or a Factorization; read_structure opens a file."
    )


def _is_plain_graph(value: Any) -> bool:
    """Return whether a value is an undirected networkx graph that needs no conversion."""
    return (
        type(value) is nx.Graph
        and PLAIN_TYPES.issuperset(map(type, value))
        and not any(node in near for node, near in value.adjacency())
        and all(
            data.get("weight", 1) is not None
            for _, near in value.adjacency()
            for data in near.values()
            if data
        )
    )


def _undirected(source: nx.Graph) -> nx.Graph:
    # A PDAG keeps its nodes in sets, so their order there is an accident of hashing.
    nodes = in_fixed_order(source) if is_pgmpy(source, "PDAG") else list(map(plain, source))
    graph = nx.empty_graph(nodes)
    from_factors = is_pgmpy(source, "DiscreteMarkovNetwork") and source.factors
    strengths = couplings(tables_of(source)) if from_factors else {}
    for u, v, weight in source.edges(data="weight"):
        if u != v:
            weight = None if isinstance(weight, str) and "weight" in (u, v) else weight  # a mark
            weight = strengths.get(frozenset((u, v))) if weight is None else weight
            graph.add_edge(u, v, **({} if weight is None else {"weight": weight}))
    if (heads := arrowheads(source)) is not None:
        for family in _collider_families(source, heads):
            graph.add_edges_from(itertools.combinations(family, 2))
    elif source.is_directed():
        for child in source:
            # An edge that runs both ways is undirected, and makes no parent.
            parents = [p for p in source.pred[child] if not source.has_edge(child, p)]
            graph.add_edges_from(itertools.combinations(parents, 2))
    return graph


def _collider_families(nodes: Iterable[Any], heads: list[tuple[Any, Any, bool]]) -> list[Region]:
    """Return each district (nodes linked by bidirected edges) together with its parents.

    Joining these moralises a mixed graph: Richardson and Spirtes (2002), "Ancestral graph
    Markov models", call the result the augmented graph.
    """
    bidirected = nx.empty_graph(list(nodes))
    bidirected.add_edges_from((u, v) for u, v, both in heads if both)
    families = list(nx.connected_components(bidirected))
    family_of = {node: family for family in families for node in family}
    for parent, child, _ in heads:
        family_of[child].add(parent)
    return [tuple(in_fixed_order(family)) for family in families]


def regions_of(form: Structure) -> list[Region]:
    """Return a structure's groups of features; for a graph, each node as a group of one."""
    if isinstance(form, nx.Graph):
        return [(node,) for node in form]
    if isinstance(form, CliqueTree):
        return list(form.cliques)
    return list(form.regions if isinstance(form, Factorization) else form)


def rewrite(form: Structure, change: Callable[[Region], Region]) -> Structure:
    """Return a structure with `change` applied to each region, to rename or drop features."""
    if isinstance(form, nx.Graph):
        new = {node: name for node in form for name in change((node,))}
        graph = nx.empty_graph(change(tuple(form)))
        graph.add_edges_from(
            (new[u], new[v], data)
            for u, v, data in form.edges(data=True)
            if u in new and v in new and new[u] != new[v]
        )
        return with_states(graph, {new[v]: k for v, k in known_states(form).items() if v in new})
    if isinstance(form, Factorization):
        return Factorization((change(region), count) for region, count in form)
    changed = [change(region) for region in regions_of(form)]
    if not isinstance(form, CliqueTree):
        return as_regions(changed)
    return tree_of_named(dict(enumerate(changed)), form.edges)


def without(form: Structure, node: Any) -> Structure:
    """Return a structure with one node, such as the class, removed from every region."""
    if node is None:
        return form
    return rewrite(form, lambda region: tuple(v for v in region if v != node))


def as_graph(structure: StructureLike, *, class_node: Hashable | None = None) -> nx.Graph:
    """Return the Markov network of any structure, as a new networkx graph.

    Parameters
    ----------
    structure : graph, pgmpy model, groups, CliqueTree or Factorization
        A directed graph is moralised. The features of a region are all joined.
    class_node : hashable, optional
        Removed, after moralising.

    Returns
    -------
    networkx.Graph
        Where numbers of states are known, nodes have the attribute ``cardinality``.

    Examples
    --------
    >>> import networkx as nx
    >>> list(as_graph(nx.DiGraph([("a", "y"), ("b", "y")]), class_node="y").edges)
    [('a', 'b')]
    """
    form = without(plain_form(structure), class_node)
    if not isinstance(form, nx.Graph):
        return with_states(graph_of(regions_of(form)), known_states(structure))
    return nx.Graph.copy(form) if form is structure else form


def adjacency(graph: nx.Graph) -> list[set[int]]:
    """Return each node's set of neighbours, with nodes numbered by their order in the graph."""
    position = {node: i for i, node in enumerate(graph)}
    near = dict(graph.adjacency())
    return [set(map(position.__getitem__, near[node])) for node in graph]
