"""A fitted graphical ensemble: sub-models, their weights, and what refinement changed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gecpgm.common.types import Floats
from gecpgm.fitting.submodels.foreign import ForeignRegions
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.contributions import Purification
from gecpgm.model.outputs import prior_scores
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.submodels import LogisticRegions


@dataclass(frozen=True)
class Ensemble:
    """A fitted GEC: its sub-models, the weights that pool them, and any refinement.

    Its score is ``log prior + share * sum of region_weights * evidence + refinement``. Methods take
    a `Table` for the built-in sub-models, and `Inputs` for a user's own.
    """

    submodels: LogisticRegions | ForeignRegions
    region_weights: Floats
    class_prior: Floats
    refinement: Polynomial | None = None
    share: float = 1.0
    purification: Purification | None = None

    @cached_property
    def polynomial(self) -> Polynomial:
        """The score less the log prior, as one polynomial. Only built-in sub-models have one."""
        assert not isinstance(self.submodels, ForeignRegions)
        pooled = self.submodels.pooled(self.region_weights)
        if self.refinement is None:
            return pooled
        return Polynomial.combine([pooled, self.refinement], [self.share, 1])

    @cached_property
    def additive_model(self) -> AdditiveModel | None:
        if not isinstance(self.submodels, LogisticRegions):
            return None
        with_prior = self.polynomial.shifted(prior_scores(self.class_prior))
        return AdditiveModel(self.submodels.functions, with_prior, None, self.purification)

    def scores(self, inputs: Any) -> Floats:
        if self.additive_model is not None:
            return self.additive_model.scores(inputs)
        evidence = self.submodels.pooled_evidence(inputs, self.region_weights)
        return prior_scores(self.class_prior) + evidence
