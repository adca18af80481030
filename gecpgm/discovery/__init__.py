"""From data to a structure. Every learner measures dependence given the class."""

from gecpgm.discovery.chordal import ChordalSearch, ThinJunctionTree
from gecpgm.discovery.chow_liu import ChowLiu
from gecpgm.discovery.independence import check_independence
from gecpgm.discovery.interactions import InteractionSearch
from gecpgm.discovery.lasso import GraphicalLasso
from gecpgm.discovery.learner import StructureLearner
from gecpgm.discovery.network_search import NetworkSearch
from gecpgm.discovery.partitions import FeatureClustering, RandomPartitions
from gecpgm.discovery.stability import edge_stability
from gecpgm.encoding import Sample, Schema, Table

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
