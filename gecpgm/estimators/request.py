"""What the arguments of an `AutoGECClassifier` ask of its interactions and its effects' signs."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from gecpgm.common.messages import check_choice, check_integer, listing
from gecpgm.common.types import Column
from gecpgm.data import Schema
from gecpgm.discovery.constraints import Constraints, Edges
from gecpgm.fitting.smooth.rules import MAX_ORDER, Clique, Rules, largest_clique

MonotonicConstraints = Mapping[Any, int] | ArrayLike | None

Interactions: TypeAlias = Literal["auto", "all"] | int | Iterable[Collection[Column]]


def constrained_positions(monotonic_cst: MonotonicConstraints, schema: Schema) -> dict[int, int]:
    """Return the sign, 1 or -1, of each constrained column, by rising position.

    A column that is unused, or a boolean with one value, obeys either sign and is left out.
    """
    signs = {}
    for j, sign in sorted(_by_position(monotonic_cst, schema).items()):
        label, levels = schema.labels[j], schema.levels[j]
        if not isinstance(sign, numbers.Real) or sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst takes 1, -1 or 0; got {sign!r} for column {label!r}.")
        if sign and levels and not all(isinstance(level, bool | np.bool_) for level in levels):
            raise ValueError(
                f"Column {label!r} holds categories ({listing(levels, 3)}), and a monotone "
                "constraint needs numbers, booleans or dates. Replace them with their ranks."
            )
        if sign and (levels is None or len(levels) == 2):
            signs[j] = 1 if sign == 1 else -1
    return signs


def checked_signs(
    monotonic_cst: MonotonicConstraints, schema: Schema, n_classes: int
) -> dict[int, int]:
    """Return the sign of each constrained column, refusing constraints on over two classes."""
    signs = constrained_positions(monotonic_cst, schema)
    if signs and n_classes != 2:
        raise ValueError(
            f"Monotone constraints need two classes, and there are {n_classes}. "
            "Fit one class against the rest, or drop the constraints."
        )
    return signs


def _by_position(monotonic_cst: Any, schema: Schema) -> dict[int, Any]:
    if monotonic_cst is None:
        return {}
    if hasattr(monotonic_cst, "items"):  # a Series too, whose order need not be that of X
        named = {schema.position(key, "monotonic_cst"): s for key, s in monotonic_cst.items()}
        if len(named) < len(monotonic_cst):
            raise ValueError("monotonic_cst names a column twice. Give each column one sign.")
        return named
    signs = np.asarray(monotonic_cst, object)
    if signs.shape != (len(schema.labels),):
        raise ValueError(
            "monotonic_cst must be a dict from columns to signs, or hold a sign for each of the "
            f"{len(schema.labels)} columns; got {monotonic_cst!r}."
        )
    return dict(enumerate(signs))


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
