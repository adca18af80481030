"""Marginals, log Z, the most probable state and samples of discrete networks."""

from gecpgm.inference.beliefs import Beliefs
from gecpgm.inference.files import read_network
from gecpgm.inference.learning import fit_network
from gecpgm.inference.queries import infer, most_probable, sample
from gecpgm.inference.rows import infer_rows

__all__ = [
    "Beliefs",
    "fit_network",
    "infer",
    "infer_rows",
    "most_probable",
    "read_network",
    "sample",
]
