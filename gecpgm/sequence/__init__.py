"""Taggers that label each token of a sequence: an HMM, a CRF and their hybrid."""

from gecpgm.sequence.crf import CRFTagger
from gecpgm.sequence.hmm import HMMTagger
from gecpgm.sequence.hybrid import GECTagger

__all__ = ["CRFTagger", "GECTagger", "HMMTagger"]
