"""The approximations that can be asked for by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import networkx as nx

from gecpgm.structure.approximations import bethe, kikuchi, tree_reweighted
from gecpgm.structure.forms import StructureLike
from gecpgm.structure.junction import junction_tree

# How a graph becomes regions: a name in APPROXIMATIONS, or a function of the graph.
Approximation: TypeAlias = (
    Literal["junction_tree", "bethe", "kikuchi", "tree_reweighted"]
    | Callable[[nx.Graph], StructureLike]
)

APPROXIMATIONS: dict[str, Callable[[Any], Any]] = {
    "junction_tree": junction_tree,
    "bethe": bethe,
    "kikuchi": kikuchi,
    "tree_reweighted": tree_reweighted,
}
