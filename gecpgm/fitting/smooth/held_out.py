"""The scores that rows would have had, had the smooth model been fitted without them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from gecpgm.common.types import Floats, Ints
from gecpgm.data.table import blocks
from gecpgm.fitting.folds import Folds
from gecpgm.fitting.smooth.posterior import Posterior

_LEAST_UNEXPLAINED = 1e-3  # one less the greatest leverage that a row is given


def held_out_evidence(posterior: Posterior, folds: Folds) -> Floats:
    """Return the evidence on the rows that `folds` holds out, had the fit not seen them."""
    evidence = (
        _left_out(posterior, folds.copies)
        if folds.one_at_a_time
        else _out_of_fold(posterior, folds)
    )
    return evidence - _influence_through_variances(posterior, folds.rows)


def _influence_through_variances(posterior: Posterior, rows: Ints) -> Floats:
    """Return how far some rows moved their own scores, by moving the features' variances.

    It is one Newton step in those variances. Among many columns, a few always suit a row by
    chance, so without it a wide table of noise would seem predictable.
    """
    influence, n_features = (
        np.zeros((len(posterior.scores), len(rows))),
        len(posterior.prior.variances.relevance),
    )
    # The other weights make up for most of a change in one feature's. About as much of it is
    # retained as the posterior retains of a score's prior variance.
    shares = posterior.laplace.curvature.sum(axis=0) / posterior.laplace.curvature.sum()
    prior = sum(block.mean_variance(shares) for block in posterior.laplace.blocks)
    used = sum(freedom.sum() for freedom in posterior.usage[1]) * posterior.laplace.coupling
    retained = min(used / posterior.laplace.curvature.sum() / prior, 1)
    every = zip(posterior.laplace.blocks, posterior.weights.values(), *posterior.usage, strict=True)
    for block, weights, squares, freedom in every:
        if block.features is None:
            continue
        uncertainties = posterior.prior.variances.uncertainties(block, squares, freedom)
        if block.degree == 1:  # a weight that the rows determine does not follow its variance
            weights = weights * (1 - freedom * posterior.laplace.coupling / len(weights)).clip(0, 1)
        for part in blocks(len(rows), n_features * len(weights), 2**21):
            on_rows, residuals = block.take(rows[part]), posterior.residuals[:, rows[part]]
            slopes = [on_rows.by_feature(each, n_features) for each in weights]
            pull = sum(slope * each for slope, each in zip(slopes, residuals, strict=True))
            steps: Any = pull * (retained * uncertainties[:, None])
            # However far a variance falls, it takes away no more than the feature's part.
            steps = steps.tanh() if sparse.issparse(steps) else np.tanh(steps)
            influence[:, part] += [(slope * steps).sum(axis=0) for slope in slopes]
    return influence


def _left_out(posterior: Posterior, copies: Ints | None) -> Floats:
    """Return each row's evidence had it, and its copies, been left out of the fit.

    It is one Newton step from the fitted weights (Rad and Maleki, 2020).
    """
    residuals, curvature = posterior.residuals, posterior.laplace.factored_curvature()
    if copies is not None:
        residuals, curvature = (
            np.array([np.bincount(copies, by_row)[copies] for by_row in each], float)
            for each in (residuals, curvature)
        )
    variances = posterior.laplace.score_variances()
    unexplained = (1 - variances * curvature).clip(_LEAST_UNEXPLAINED)
    return posterior.scores - variances * residuals / unexplained - posterior.base


def _out_of_fold(posterior: Posterior, folds: Folds) -> Floats:
    """Return the evidence on the held-out rows, refitting the weights but not the variances."""
    by_fold = [posterior.scores_from(train)[:, test] for train, test in folds.splits]
    return np.hstack(by_fold) - folds.log_prior
