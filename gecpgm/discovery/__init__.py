"""Structure learning: find from data which features depend on each other given the class."""

from gecpgm.data import Sample, Schema, Table
from gecpgm.discovery.checks import check_independence, edge_stability
from gecpgm.discovery.learners.base import StructureLearner
from gecpgm.discovery.learners.chordal import ChordalSearch, ChowLiu, ThinJunctionTree
from gecpgm.discovery.learners.interactions import InteractionSearch
from gecpgm.discovery.learners.lasso import GraphicalLasso
from gecpgm.discovery.learners.network_search import NetworkSearch
from gecpgm.discovery.learners.partitions import FeatureClustering, RandomPartitions

__all__ = [
    "ChordalSearch",
    "ChowLiu",
    "FeatureClustering",
    "GraphicalLasso",
    "InteractionSearch",
    "NetworkSearch",
    "RandomPartitions",
    "Sample",
    "Schema",
    "StructureLearner",
    "Table",
    "ThinJunctionTree",
    "check_independence",
    "edge_stability",
]
