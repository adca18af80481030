"""Edges that the user requires a structure learner to include, or forbids it to use."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import networkx as nx

from gecpgm.common.types import Column
from gecpgm.data import Schema

Edges: TypeAlias = "nx.Graph | Iterable[Collection[Column]]"  # pairs of features


@dataclass(frozen=True)
class Constraints:
    """The required and the forbidden edges, as two graphs over column positions."""

    required: nx.Graph
    forbidden: nx.Graph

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

    @property
    def required_pairs(self) -> tuple[tuple[int, int], ...]:
        """The required edges in order, each with its lower end first."""
        return tuple(sorted((min(edge), max(edge)) for edge in self.required.edges))


def _graph(edges: Any, name: str, schema: Schema) -> nx.Graph:
    graph = nx.Graph()
    if edges is None:
        return graph
    for edge in edges.edges() if isinstance(edges, nx.Graph) else edges:
        if isinstance(edge, str) or not hasattr(edge, "__len__") or len(set(edge)) != 2:
            raise ValueError(f"{name} must be a list of pairs of features; it holds {edge!r}.")
        graph.add_edge(*(schema.position(node, name) for node in edge))
    return graph
