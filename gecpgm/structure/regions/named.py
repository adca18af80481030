"""The table of approximations that a classifier's `approximation` argument can name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import networkx as nx

from gecpgm.structure.clique_tree import Factorization
from gecpgm.structure.forms import StructureLike
from gecpgm.structure.region import Region
from gecpgm.structure.regions.approximations import (
    bethe,
    bethe_on_factors,
    kikuchi,
    tree_reweighted,
)
from gecpgm.structure.regions.convexity import convexify
from gecpgm.structure.triangulation.junction import junction_tree

# How a graph becomes regions: a name in APPROXIMATIONS, or a function of the graph.
Approximation: TypeAlias = (
    Literal[
        "junction_tree", "bethe", "kikuchi", "tree_reweighted", "convex_bethe", "convex_kikuchi"
    ]
    | Callable[[nx.Graph], StructureLike]
)


def _convex_bethe(graph: StructureLike) -> Factorization:
    return convexify(bethe(graph))


def _convex_kikuchi(regions: StructureLike) -> Factorization:
    return convexify(kikuchi(regions))


APPROXIMATIONS: dict[str, Callable[[Any], Any]] = {
    "junction_tree": junction_tree,
    "bethe": bethe,
    "kikuchi": kikuchi,
    "tree_reweighted": tree_reweighted,
    "convex_bethe": _convex_bethe,
    "convex_kikuchi": _convex_kikuchi,
}
# These take groups as they are; the others take the graph that joins each group.
ON_GROUPS = ("kikuchi", "convex_kikuchi")
# What takes the place of a name, or of its function, on the scopes of a FactorGraph's factors.
ON_FACTORS: dict[Callable[[Any], Any], Callable[[list[Region]], Factorization]] = {
    bethe: bethe_on_factors,
    _convex_bethe: lambda scopes: convexify(bethe_on_factors(scopes)),
}
