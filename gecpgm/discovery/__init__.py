"""Structure learning: find from data which features depend on each other given the class."""

from gecpgm.data import Sample, Schema, Table
from gecpgm.discovery.independence import check_independence
from gecpgm.discovery.learners.base import StructureLearner
from gecpgm.discovery.learners.chordal import ChordalSearch, ThinJunctionTree
from gecpgm.discovery.learners.chow_liu import ChowLiu
from gecpgm.discovery.learners.interactions import InteractionSearch
from gecpgm.discovery.learners.lasso import GraphicalLasso
from gecpgm.discovery.learners.network_search import NetworkSearch
from gecpgm.discovery.learners.partitions import FeatureClustering, RandomPartitions
from gecpgm.discovery.stability import edge_stability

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
