"""Pictures of structures and of fitted models. Each takes optional axes and returns them."""

from gecpgm.plot.effects import effect
from gecpgm.plot.models import explanation, importances
from gecpgm.plot.quality import (
    approximations,
    calibration,
    confusion,
    learning_curve,
    precision_recall,
    roc,
)
from gecpgm.plot.structures import dendrogram, junction_tree, network, region_graph

__all__ = [
    "approximations",
    "calibration",
    "confusion",
    "dendrogram",
    "effect",
    "explanation",
    "importances",
    "junction_tree",
    "learning_curve",
    "network",
    "precision_recall",
    "region_graph",
    "roc",
]
