"""Fitting a GEC: its sub-models, then their pooling, then any refinement."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.fitting.ensemble.balancing import Balance
from gecpgm.fitting.ensemble.model import Ensemble
from gecpgm.fitting.ensemble.pooling import stack
from gecpgm.fitting.ensemble.refinement import Pooled, Refined, Refinement
from gecpgm.fitting.folds import Folds, class_prior_of
from gecpgm.fitting.smooth.held_out import held_out_evidence
from gecpgm.fitting.solvers.blending import temper
from gecpgm.fitting.submodels.fitter import FittedRegions, Rows
from gecpgm.model.outputs import count_outputs
from gecpgm.model.polynomial import Polynomial
from gecpgm.structure.factorization import NEGLIGIBLE
from gecpgm.structure.region import Region

_MAX_STACKED_ENTRIES = 2**28  # 2 GiB of held-out evidence

Pooling = Literal["exact", "tempered", "stacked", "balanced"]


class Source(NamedTuple):
    """One kind of sub-model: logistic, smooth or a user's own."""

    fit: Callable[[Rows, float, int], FittedRegions[Any]]  # takes rows, C and verbose
    inputs: Any  # the training rows as the sub-models read them: a `Table`, or `Inputs`
    refinement: Refinement | None = None


class Fit(NamedTuple):
    """A fitted GEC. Without folds, `evidence` is empty and C is the middle one of those given."""

    ensemble: Ensemble
    regions: FittedRegions[Any]
    C: float
    scale: float
    cv_scores: list[float]  # for each C
    evidence: Floats  # held out, before any refinement: (outputs, rows)
    refined: Refined | None = None

    def refined_by(self, refinement: Refinement, penalty: float | None, folds: Folds) -> Fit:
        refined = refinement(Pooled(self.ensemble.polynomial, self.evidence, folds), penalty)
        ensemble = replace(self.ensemble, refinement=refined.change, share=float(refined.share))
        return self._replace(ensemble=ensemble, refined=refined)

    def held_out(self, folds: Folds) -> Floats:
        """Return the out-of-fold evidence (outputs, rows), in the order of `Folds.rows`."""
        posterior = None if self.refined is None else self.refined.posterior
        if posterior is not None and posterior.prior.candidates:
            return held_out_evidence(posterior, folds)
        return self.evidence

    def prior_variances(self) -> Polynomial:
        """Return the built-in sub-models' prior variances, plus any that refinement learned."""
        variances = self.regions.prior_variances
        assert variances is not None
        if self.refined is None or self.refined.posterior is None:
            return variances
        learned = self.refined.posterior.prior.term_variances()
        return Polynomial.combine([variances, learned], np.ones(2))


def fit_ensemble(
    source: Source,
    regions: Sequence[Region],
    counts: Floats,
    Cs: Sequence[float],
    pooling: Pooling,
    folds: Folds,
    judge: Callable[[Folds, Floats], float],
    verbose: int,
) -> Fit:
    """Fit the sub-models, and pool them.

    `folds`, which may have no splits, tunes C and the pooling. `judge` rates held-out scores.
    """
    C, scale, weights, cv_scores = Cs[len(Cs) // 2], 1.0, counts, []
    evidence: Floats = np.empty(0)
    held_out = [source.inputs.take(test) for _, test in folds.splits]
    for candidate in Cs if folds.splits else ():
        fits = [source.fit(train, candidate, 0).submodels for train, _ in folds.splits]
        by_fold, pooled = list(zip(fits, held_out, strict=True)), counts
        if pooling == "balanced":
            pooled = _rebalanced(_by_region(by_fold), counts, folds, Balance(regions))
        summed = np.hstack([fit.pooled_evidence(inputs, pooled) for fit, inputs in by_fold])
        is_scaled = pooling in ("tempered", "stacked")
        tempered = temper(summed, folds.log_prior, folds.targets) if is_scaled else 1.0
        cv_scores.append(judge(folds, folds.log_prior + tempered * summed))
        if np.argmax(cv_scores) == len(cv_scores) - 1:
            C, scale, best = candidate, tempered, by_fold
            weights, evidence = scale * pooled, scale * summed
    if pooling == "stacked" and folds.splits:
        by_region = _by_region(best)
        weights = stack(by_region, folds, weights)
        evidence = np.tensordot(weights, by_region, 1)
    fitted = source.fit(slice(None), C, verbose)
    ensemble = Ensemble(fitted.submodels, weights, class_prior_of(folds.sample))
    return Fit(ensemble, fitted, C, scale, cv_scores, evidence)


def check_pooling(pooling: Pooling, regions: Sequence[Region], folds: Folds) -> None:
    """Raise an error before any fitting if stacked or balanced pooling cannot be learned."""
    n_classes, n_rows = folds.sample.n_classes, sum(len(test) for _, test in folds.splits)
    size = len(regions) * n_rows * count_outputs(n_classes)
    if pooling in ("stacked", "balanced") and size > _MAX_STACKED_ENTRIES:
        raise ValueError(
            f"Stacking {len(regions):,} regions on {n_rows:,} rows is too large "
            'for memory. Use pooling="tempered".'
        )
    if pooling == "balanced" and not Balance(regions).is_possible():
        raise ValueError(
            'No counts on these regions count each feature once, as pooling="balanced" needs. '
            "gecpgm.structure.convexify adds the regions that are missing."
        )


def _by_region(by_fold: list[tuple[Any, Any]]) -> Floats:
    """Return each region's out-of-fold evidence, of shape (regions, outputs, held-out rows)."""
    return np.dstack([submodels.evidence(inputs) for submodels, inputs in by_fold])


def _rebalanced(by_region: Floats, counts: Floats, folds: Folds, balance: Balance) -> Floats:
    """Learn counts that stay balanced. None is 0, since a `Factorization` would drop its region."""
    counts = stack(by_region, folds, balance.nearest(counts), balance)
    return np.where(np.abs(counts) < NEGLIGIBLE, NEGLIGIBLE, counts)
