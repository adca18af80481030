"""From data to a structure. Every learner measures dependence given the class."""

from gecpgm.discovery.chordal import ChordalSearch, ThinJunctionTree
from gecpgm.discovery.chow_liu import ChowLiu
from gecpgm.discovery.independence import check_independence
from gecpgm.discovery.lasso import GraphicalLasso
from gecpgm.discovery.learner import StructureLearner
from gecpgm.discovery.partitions import FeatureClustering, RandomPartitions

__all__ = [
    "ChordalSearch",
    "ChowLiu",
    "FeatureClustering",
    "GraphicalLasso",
    "RandomPartitions",
    "StructureLearner",
    "ThinJunctionTree",
    "check_independence",
]
