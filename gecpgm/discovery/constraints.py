"""Edges that the user requires a structure learner to include, or forbids it to use."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from gecpgm.common.types import Column, Floats
from gecpgm.data import Schema

Edges: TypeAlias = "nx.Graph | Iterable[Collection[Column]]"  # pairs of features


@dataclass(frozen=True)
class Constraints:
    """The required and the forbidden edges, as two graphs over column positions."""

    required: nx.Graph = field(default_factory=nx.Graph)
    forbidden: nx.Graph = field(default_factory=nx.Graph)

    @classmethod
    def read(cls, required: Edges | None, forbidden: Edges | None, schema: Schema) -> Constraints:
        both = cls(
            _graph(required, "required_edges", schema), _graph(forbidden, "forbidden_edges", schema)
        )
        for u, v in both.required.edges:
            if both.forbidden.has_edge(u, v):
                edge = (schema.labels[u], schema.labels[v])
                raise ValueError(f"The edge {edge!r} is both required and forbidden.")
        return both

    def prioritise(self, v: int, strengths: Floats) -> Floats:
        """Return the strengths of v's edges, with required ones infinite and forbidden ones 0."""
        for graph, value in ((self.required, np.inf), (self.forbidden, 0.0)):
            if v in graph:
                strengths = strengths.copy()
                strengths[list(graph[v])] = value
        return strengths


def sorted_pairs(graph: nx.Graph) -> tuple[tuple[int, int], ...]:
    """Return the edges of a graph over column positions, sorted, each with its lower end first."""
    return tuple(sorted((min(edge), max(edge)) for edge in graph.edges))


def _graph(edges: Any, name: str, schema: Schema) -> nx.Graph:
    graph = nx.Graph()
    if edges is None:
        return graph
    for edge in edges.edges() if isinstance(edges, nx.Graph) else edges:
        if isinstance(edge, str) or not hasattr(edge, "__len__") or len(set(edge)) != 2:
            raise ValueError(f"{name} must be a list of pairs of features; it holds {edge!r}.")
        graph.add_edge(*(schema.position(node, name) for node in edge))
    return graph
