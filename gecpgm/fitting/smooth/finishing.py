"""From a chosen posterior to the model that is kept: what it scores with, and its bands."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data import Sample
from gecpgm.fitting.bands import bands_of
from gecpgm.fitting.filling import learn_filling
from gecpgm.fitting.folds import base_scores, log_prior_of, targets_of
from gecpgm.fitting.purity import Strengths, purified, strengths
from gecpgm.fitting.recalibration import best_shift
from gecpgm.fitting.smooth.monotone import Signs
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.solvers.newton import temper
from gecpgm.model.additive import AdditiveModel, Horizon
from gecpgm.model.bands import Bands
from gecpgm.model.primitives import WHOLE_CYCLES
from gecpgm.model.terms import ALONE, Terms

_HORIZON_ROWS = 10_000  # enough for a scale and a shift


class Finished(NamedTuple):
    model: AdditiveModel
    bands: Bands
    strengths: Strengths


def finished(posterior: Posterior, scale: float, signs: Signs, sample: Sample) -> Finished:
    """Return a posterior's model, with its evidence times `scale`. Within the training range, no
    step changes its scores.

    `sample` holds preprocessed rows whose weights sum to those that the posterior was fitted to.
    """
    polynomial = posterior.polynomial().scaled(scale).shifted(log_prior_of(sample))
    functions, old_positions = signs.functions.keeping(
        np.setdiff1d(polynomial.terms.factors, ALONE)
    )
    positions = np.full(len(signs.functions), len(functions))
    positions[old_positions] = np.arange(len(functions))
    model = AdditiveModel(functions, polynomial.renumbered(positions), signs.preprocessor)

    model = purified(model, sample, signs.signs)
    measured, cliques = strengths(model.contributions, sample), model.contributions.interactions
    model = model.filled_by(
        learn_filling(functions, sample, measured.features, cliques, signs.signs)
    )

    dates = [j for j, spline in functions.splines.items() if spline.fades and model.uses[j]]
    horizons = tuple(_horizon(model, j, sample) for j in dates)

    def covariance(terms: Terms) -> Floats:
        return scale**2 * posterior.covariance(terms.renumbered(old_positions))

    variances = posterior.prior.term_variances().renumbered(positions).scaled(scale**2)
    bands = bands_of(model, sample, variances, covariance)
    return Finished(replace(model, horizons=horizons), bands, measured)


def _horizon(model: AdditiveModel, feature: int, sample: Sample) -> Horizon:
    """Calibrate the score on the training rows, with one date moved beyond their range."""
    sample = sample.thinned(_HORIZON_ROWS)
    knots, values = model.functions.splines[feature].knots, sample.table.dense()
    values[:, feature] += WHOLE_CYCLES
    scores = model.contributions.scores(replace(sample.table, values=values))
    centre, base, targets = scores.mean(axis=1), base_scores(sample), targets_of(sample)
    evidence = scores - centre[:, None]
    scale = min(
        temper(evidence, base + best_shift(base + evidence, targets)[:, None], targets), 1.0
    )
    shift = best_shift(base + scale * evidence, targets) + log_prior_of(sample)[:, 0]
    return Horizon(feature, knots[[0, 1, -2, -1]], scale, shift - scale * centre)
