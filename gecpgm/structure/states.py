"""Read and set each variable's number of states, kept in the node attribute ``cardinality``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import networkx as nx

from gecpgm.structure.libraries.pgmpy_models import is_pgmpy, model_factors
from gecpgm.structure.region import plain

CARDINALITY = "cardinality"


def known_states(source: Any) -> dict[Any, int]:
    """Return each node's number of states, as far as a graph or pgmpy model records it."""
    if not isinstance(source, nx.Graph):
        return {}
    states = {plain(v): plain(k) for v, k in source.nodes(data=CARDINALITY) if k is not None}
    for factor in discrete_factors(source):
        sizes = zip(map(plain, factor.variables), map(int, factor.cardinality), strict=True)
        states.update(sizes)
    return states


def discrete_factors(source: Any) -> list[Any]:
    """Return a pgmpy model's discrete factors or CPDs, leaving out continuous ones."""
    return [factor for factor in model_factors(source) if is_pgmpy(factor, "DiscreteFactor")]


def with_states(graph: nx.Graph, states: Mapping[Any, int]) -> nx.Graph:
    """Record the nodes' numbers of states on the graph, in place, and return the graph."""
    nx.set_node_attributes(graph, dict(states), CARDINALITY)
    return graph


def without_states(graph: nx.Graph) -> nx.Graph:
    """Return a copy of a graph without attributes, so triangulation minimises only width."""
    bare = nx.create_empty_copy(graph, with_data=False)
    bare.add_edges_from(graph.edges)
    return bare
