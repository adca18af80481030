"""Pictures of structures and of fitted models. Each takes optional axes and returns them."""

from gecpgm.plot.models import (
    calibration,
    confusion,
    effect,
    explanation,
    importances,
    learning_curve,
)
from gecpgm.plot.structures import dendrogram, junction_tree, network, region_graph

__all__ = [
    "calibration",
    "confusion",
    "dendrogram",
    "effect",
    "explanation",
    "importances",
    "junction_tree",
    "learning_curve",
    "network",
    "region_graph",
]
