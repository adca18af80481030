"""Three taggers on one chain inference: generative, discriminative, and the hybrid."""

from gecpgm.sequence.crf import CRFTagger
from gecpgm.sequence.hmm import HMMTagger
from gecpgm.sequence.hybrid import GECTagger

__all__ = ["CRFTagger", "GECTagger", "HMMTagger"]
