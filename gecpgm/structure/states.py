"""Numbers of states, which a graph keeps in the node attribute ``cardinality``."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx

from gecpgm.structure.libraries.pgmpy_models import is_pgmpy
from gecpgm.structure.region import Region, plain

CARDINALITY = "cardinality"


def known_states(source: Any) -> dict[Any, int]:
    """The numbers of states that a graph's nodes, or a pgmpy model's tables, give."""
    if not isinstance(source, nx.Graph):
        return {}
    states = {plain(v): plain(k) for v, k in source.nodes(data=CARDINALITY) if k is not None}
    for factor in discrete_factors(source):
        sizes = zip(map(plain, factor.variables), map(int, factor.cardinality), strict=True)
        states.update(sizes)
    return states


def discrete_factors(source: Any) -> list[Any]:
    """A pgmpy model's tables, without any continuous CPD."""
    factors = getattr(source, "cpds", None) or getattr(source, "factors", [])
    return [factor for factor in factors if is_pgmpy(factor, "DiscreteFactor")]


def with_states(graph: nx.Graph, states: Mapping[Any, int]) -> nx.Graph:
    """Mark the graph's nodes, in place, and return it."""
    nx.set_node_attributes(graph, dict(states), CARDINALITY)
    return graph


def without_states(graph: nx.Graph) -> nx.Graph:
    """A copy with bare nodes and edges, whose junction tree aims at the least width."""
    bare = nx.create_empty_copy(graph, with_data=False)
    bare.add_edges_from(graph.edges)
    return bare


def total_entries(regions: Sequence[Region], states: Mapping[Any, int]) -> int | None:
    """The entries of one table a region; None unless every feature's states are known."""
    if not regions or any(v not in states for region in regions for v in region):
        return None
    return sum(math.prod(int(states[v]) for v in region) for region in regions)
