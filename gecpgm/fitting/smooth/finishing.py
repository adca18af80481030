"""From a chosen posterior to the model that is kept: what it scores with, and its bands."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data import Sample
from gecpgm.fitting.bands import bands_of
from gecpgm.fitting.filling import learn_filling
from gecpgm.fitting.folds import log_prior_of
from gecpgm.fitting.purity import Strengths, purified, strengths
from gecpgm.fitting.smooth.monotone import Signs
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.bands import Bands
from gecpgm.model.functions import Kind
from gecpgm.model.terms import ALONE, Terms


class Finished(NamedTuple):
    model: AdditiveModel
    bands: Bands
    strengths: Strengths


def finished(posterior: Posterior, scale: float, signs: Signs, sample: Sample) -> Finished:
    """Return a posterior's model, with its evidence times `scale`. No step changes its scores.

    `sample` holds preprocessed rows whose weights sum to those that the posterior was fitted to.
    """
    polynomial = posterior.polynomial().scaled(scale).shifted(log_prior_of(sample))
    used = np.setdiff1d(polynomial.terms.factors, ALONE)
    curved = signs.functions.owner[used[signs.functions.kind[used] == Kind.COSINE]]
    functions, old_positions = signs.functions.with_curves_of(set(curved.tolist()))
    positions = np.full(len(signs.functions), len(functions))
    positions[old_positions] = np.arange(len(functions))
    model = AdditiveModel(functions, polynomial.renumbered(positions), signs.preprocessor)

    model = purified(model, sample)
    measured, cliques = strengths(model.contributions, sample), model.contributions.interactions
    model = model.filled_by(
        learn_filling(functions, sample, measured.features, cliques, signs.signs)
    )

    def covariance(terms: Terms) -> Floats:
        return scale**2 * posterior.covariance(terms.renumbered(old_positions))

    variances = posterior.prior.term_variances().renumbered(positions).scaled(scale**2)
    return Finished(model, bands_of(model, sample, variances, covariance), measured)
