"""Marginals, log Z, the most probable state and samples of discrete networks."""

from gecpgm.inference.learning import fit_network
from gecpgm.inference.network import read_network
from gecpgm.inference.queries import Beliefs, infer, infer_rows, most_probable, sample

__all__ = [
    "Beliefs",
    "fit_network",
    "infer",
    "infer_rows",
    "most_probable",
    "read_network",
    "sample",
]
