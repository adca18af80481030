"""What the arguments of an `AutoGECClassifier` allow its interactions to be."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Collection, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import networkx as nx

from gecpgm.common.messages import check_choice, check_integer
from gecpgm.common.types import Column
from gecpgm.data import Schema
from gecpgm.discovery.constraints import Constraints, Edges
from gecpgm.fitting.smooth.rules import MAX_ORDER, Clique, Rules, largest_clique

Interactions: TypeAlias = Literal["auto", "all"] | int | Iterable[Collection[Column]]


class Request(NamedTuple):
    """The rules that the arguments set for interactions, and whether all pairs are demanded."""

    rules: Rules
    every_pair: bool

    @classmethod
    def read(
        cls,
        interactions: Interactions,
        max_clique_size: int | None,
        forbidden_edges: Edges | None,
        schema: Schema,
    ) -> Request:
        if max_clique_size is not None:
            check_integer("max_clique_size", max_clique_size)
        forbidden = Constraints.read(None, forbidden_edges, schema).forbidden
        pairs = frozenset((min(edge), max(edge)) for edge in forbidden.edges)
        budget, only = None, None
        if isinstance(interactions, str):
            check_choice("interactions, if not a number or a list,", interactions, ("auto", "all"))
        elif isinstance(interactions, numbers.Number) or not isinstance(interactions, Iterable):
            check_integer("interactions", interactions, least=0)
            budget = int(interactions)  # type: ignore[arg-type]
        else:
            only = _listed(interactions, pairs, schema)
        every_pair = isinstance(interactions, str) and interactions == "all"
        if max_clique_size is not None and (every_pair or only):
            needed = largest_clique(only) if only else len(schema.labels)
            if needed > max_clique_size:
                raise ValueError(
                    f"These interactions need a clique of {needed} columns, but max_clique_size "
                    f"is {max_clique_size}. Raise it, or ask for fewer interactions."
                )
            max_clique_size = None
        if max_clique_size is not None and max_clique_size >= len(schema.labels):
            max_clique_size = None
        rules = Rules(budget, max_clique_size, only or (), pairs, only, fill=budget is not None)
        return cls(rules, every_pair)


def _listed(given: Any, forbidden: frozenset[Clique], schema: Schema) -> tuple[Clique, ...]:
    cliques = set()
    for columns in given.edges() if isinstance(given, nx.Graph) else given:
        is_group = isinstance(columns, Collection) and not isinstance(columns, str)
        clique = sorted({schema.position(c, "interactions") for c in columns}) if is_group else []
        if not 2 <= len(clique) <= MAX_ORDER:
            raise ValueError(
                f"interactions must hold tuples of two or three columns; it holds {columns!r}."
            )
        if not forbidden.isdisjoint(itertools.combinations(clique, 2)):
            raise ValueError(f"The interaction {columns!r} holds one of forbidden_edges.")
        cliques.add(tuple(clique))
    return tuple(sorted(cliques))
