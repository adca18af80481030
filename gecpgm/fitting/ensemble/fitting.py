"""Fitting a GEC: its sub-models, then their pooling, then any refinement."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Sample
from gecpgm.fitting.ensemble.balancing import Balance, never_zero
from gecpgm.fitting.ensemble.model import Ensemble
from gecpgm.fitting.ensemble.pooling import stack
from gecpgm.fitting.ensemble.refinement import Refined, Refinement
from gecpgm.fitting.ensemble.scoring import score_held_out
from gecpgm.fitting.ensemble.sources import Source, Submodels
from gecpgm.fitting.folds import Folds, class_prior_of
from gecpgm.fitting.smooth.held_out import held_out_evidence
from gecpgm.fitting.solvers.blending import temper
from gecpgm.model.outputs import count_outputs
from gecpgm.model.polynomial import Polynomial
from gecpgm.structure.region import Region

_MAX_STACKED_ENTRIES = 2**28  # 2 GiB of held-out evidence

Pooling = Literal["exact", "tempered", "stacked", "balanced"]


@dataclass(frozen=True)
class Specification:
    """All that `fit_ensemble` needs: the sub-models' source, the Cs, pooling and refinement."""

    source: Source
    Cs: Sequence[float] = (1.0,)
    pooling: Pooling = "exact"
    refinement: Refinement | None = None
    scoring: Any = "neg_log_loss"  # what C is chosen by
    classes: Any = None  # the labels that a scorer is shown
    regions: Sequence[Region] = ()  # the source's, for balanced pooling


class Pooled(NamedTuple):
    """The pooled sub-models at the chosen C, before any refinement.

    Without folds, `evidence` is empty and C is the middle one of those given.
    """

    C: float
    scale: float
    cv_scores: list[float]  # for each C
    evidence: Floats  # held out: (outputs, rows)
    ensemble: Ensemble  # on all rows
    submodels: Submodels


class Fit(NamedTuple):
    """A fitted GEC, with the results of its pooling and of any refinement."""

    ensemble: Ensemble
    pooled: Pooled
    refined: Refined | None

    def held_out(self, folds: Folds) -> Floats:
        """Return the out-of-fold evidence (outputs, rows), in the order of `Folds.rows`."""
        posterior = None if self.refined is None else self.refined.posterior
        if posterior is not None and posterior.prior.candidates:
            return held_out_evidence(posterior, folds)
        return self.pooled.evidence

    def prior_variances(self) -> Polynomial:
        """Return the built-in sub-models' prior variances, plus any that refinement learned."""
        own = self.pooled.submodels.prior_variances
        assert own is not None
        if self.refined is None or self.refined.posterior is None:
            return own
        return Polynomial.combine([own, self.refined.posterior.prior.term_variances()], np.ones(2))


def fit_ensemble(sample: Sample, specification: Specification, folds: Folds, verbose: int) -> Fit:
    """Fit the sub-models, pool them, and refine the result if asked.

    `folds`, which may have no splits, tunes C, the pooling and the refinement.
    """
    pooled = _pool(sample, specification, folds, verbose)
    if specification.refinement is None:
        return Fit(pooled.ensemble, pooled, None)
    refined = specification.refinement(pooled.ensemble.polynomial, pooled.evidence, folds)
    ensemble = replace(pooled.ensemble, refinement=refined.change, share=float(refined.share))
    return Fit(ensemble, pooled, refined)


def _pool(sample: Sample, specification: Specification, folds: Folds, verbose: int) -> Pooled:
    source, Cs, pooling = specification.source, specification.Cs, specification.pooling
    C, scale, cv_scores = Cs[len(Cs) // 2], 1.0, []
    evidence: Floats = np.empty(0)
    by_fold: list[Ensemble] = []
    held_out = [source.inputs(test) for _, test in folds.splits]
    for candidate in Cs if folds.splits else ():
        fits = [_fit_fold(source, candidate, sample, train) for train, _ in folds.splits]
        if pooling == "balanced":
            fits = _rebalanced(fits, held_out, folds, specification.regions)
        summed = np.hstack([fit.evidence(x) for fit, x in zip(fits, held_out, strict=True)])
        is_scaled = pooling in ("tempered", "stacked")
        tempered = temper(summed, folds.log_prior, folds.targets) if is_scaled else 1.0
        scores = folds.log_prior + tempered * summed
        cv_scores.append(
            score_held_out(folds, scores, specification.scoring, specification.classes)
        )
        if np.argmax(cv_scores) == len(cv_scores) - 1:
            C, scale, evidence, by_fold = candidate, tempered, tempered * summed, fits
    submodels = source.fit(slice(None), C, verbose)
    weights = scale * submodels.counts
    by_fold = [replace(fit, region_weights=scale * fit.region_weights) for fit in by_fold]
    if pooling == "balanced" and folds.splits:
        weights = by_fold[0].region_weights
    if pooling == "stacked" and folds.splits:
        by_region = _by_region(by_fold, held_out)
        weights = stack(by_region, folds.log_prior, folds.targets, weights, folds.fold_of_rows)
        evidence = np.tensordot(weights, by_region, 1)
    ensemble = Ensemble(submodels.fitted, weights, class_prior_of(sample))
    return Pooled(C, scale, cv_scores, evidence, ensemble, submodels)


def _fit_fold(source: Source, C: float, sample: Sample, train: Ints) -> Ensemble:
    submodels = source.fit(train, C)
    return Ensemble(submodels.fitted, submodels.counts, class_prior_of(sample, train))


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


def _by_region(by_fold: list[Any], held_out: list[Any]) -> Floats:
    """Return each region's out-of-fold evidence, of shape (regions, outputs, held-out rows)."""
    return np.dstack([f.submodels.evidence(x) for f, x in zip(by_fold, held_out, strict=True)])


def _rebalanced(
    by_fold: list[Ensemble], held_out: list[Any], folds: Folds, regions: Sequence[Region]
) -> list[Ensemble]:
    evidence, given = _by_region(by_fold, held_out), by_fold[0].region_weights
    balance = Balance(regions)
    centre = balance.nearest(given)
    counts = stack(evidence, folds.log_prior, folds.targets, centre, folds.fold_of_rows, balance)
    return [replace(fit, region_weights=never_zero(counts)) for fit in by_fold]
