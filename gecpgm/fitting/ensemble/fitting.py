"""The one way to fit: sub-models, then pooling, then refinement, each tuned out of fold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from gecpgm._clock import NEVER, Deadline, OutOfTime
from gecpgm._parallel import Mapper, each_task
from gecpgm._types import Floats, Ints
from gecpgm.encoding import Sample
from gecpgm.fitting.ensemble.balancing import Balance, never_zero
from gecpgm.fitting.ensemble.model import Ensemble
from gecpgm.fitting.ensemble.pooling import rebalance, stack, temper
from gecpgm.fitting.ensemble.refinement import Refined, Refinement, refine
from gecpgm.fitting.ensemble.scoring import score_held_out
from gecpgm.fitting.ensemble.sources import Source, Submodels
from gecpgm.fitting.folds import Folds, class_prior_of
from gecpgm.structure.regions import Region

_MAX_STACKED_ENTRIES = 2**28  # 2 GiB of held-out evidence

Pooling = Literal["exact", "tempered", "stacked", "balanced"]


@dataclass(frozen=True)
class Specification:
    """What to fit. Without a `source` there are no sub-models, and refinement starts at 0."""

    source: Source | None
    Cs: Sequence[float] = (1.0,)
    pooling: Pooling = "exact"
    refinement: Refinement | None = None
    scoring: Any = "neg_log_loss"  # what C is chosen by
    classes: Any = None  # the labels that a scorer is shown
    regions: Sequence[Region] = ()  # the source's, for balanced pooling


class Pooled(NamedTuple):
    """The sub-models, pooled. Without folds `evidence` is empty, and the middle C stands."""

    C: float
    scale: float
    cv_scores: list[float]  # for each C
    evidence: Floats  # held out: (outputs, rows)
    by_fold: list[Ensemble]
    ensemble: Ensemble  # on all rows
    submodels: Submodels


class Fit(NamedTuple):
    ensemble: Ensemble
    evidence: Floats  # held out, of shape (outputs, rows), in the order of `Folds.rows`
    pooled: Pooled | None
    refined: Refined | None


def fit_ensemble(
    sample: Sample,
    specification: Specification,
    folds: Folds,
    each: Mapper = each_task,
    verbose: int = 0,
    deadline: Deadline = NEVER,
) -> Fit:
    """Fit a specification on `sample`, and score it on the rows that `folds` holds out.

    `each` maps a function over the folds. At the `deadline` a refinement stops where it is,
    and sub-models raise `OutOfTime`.
    """
    pooled = None
    if specification.source is None:
        ensemble = Ensemble(None, np.empty(0), class_prior_of(sample))
    else:
        pooled = _pool(sample, specification.source, specification, folds, each, verbose, deadline)
        ensemble = pooled.ensemble
    if specification.refinement is None:
        assert pooled is not None
        return Fit(ensemble, pooled.evidence, pooled, None)
    anchors = [] if pooled is None else [e.polynomial for e in (*pooled.by_fold, ensemble)]
    anchor_evidence = None if pooled is None else pooled.evidence
    refined = refine(specification.refinement, folds, anchors, anchor_evidence, each, deadline)
    ensemble = replace(ensemble, refinement=refined.change, share=refined.share)
    return Fit(ensemble, refined.evidence, pooled, refined)


def _pool(
    sample: Sample,
    source: Source,
    specification: Specification,
    folds: Folds,
    each: Mapper,
    verbose: int,
    deadline: Deadline,
) -> Pooled:
    Cs, pooling = specification.Cs, specification.pooling
    C, scale, cv_scores = Cs[len(Cs) // 2], 1.0, []
    evidence: Floats = np.empty(0)
    by_fold: list[Ensemble] = []
    held_out = [source.inputs(test) for _, test in folds.splits]
    for candidate in Cs if folds.splits else ():
        fits = _fit_folds(source, candidate, folds, each, deadline)
        if pooling == "balanced":
            fits = _rebalanced(fits, held_out, folds, specification.regions)
        summed = np.hstack([fit.evidence(x) for fit, x in zip(fits, held_out, strict=True)])
        is_scaled = pooling in ("tempered", "stacked")
        tempered = temper(summed, folds.log_prior, folds.targets)[0] if is_scaled else 1.0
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
        by_fold = [replace(fit, region_weights=weights) for fit in by_fold]
    ensemble = Ensemble(submodels.fitted, weights, class_prior_of(sample))
    return Pooled(C, scale, cv_scores, evidence, by_fold, ensemble, submodels)


def _fit_fold(source: Source, C: float, deadline: Deadline, train: Ints) -> Submodels:
    submodels = source.fit(train, C)
    if deadline.passed:
        raise OutOfTime
    return submodels


def _fit_folds(
    source: Source, C: float, folds: Folds, each: Mapper, deadline: Deadline
) -> list[Ensemble]:
    trains = [train for train, _ in folds.splits]
    fits = each(partial(_fit_fold, source, C, deadline), trains)
    return [
        Ensemble(fit.fitted, fit.counts, class_prior_of(folds.sample, train))
        for fit, train in zip(fits, trains, strict=True)
    ]


def check_pooling(pooling: Pooling, regions: Sequence[Region], folds: Folds) -> None:
    """Refuse, before anything is fitted, a weight for each region that could not be learned."""
    n_classes, n_rows = folds.sample.n_classes, sum(len(test) for _, test in folds.splits)
    size = len(regions) * n_rows * (1 if n_classes == 2 else n_classes)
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
    """(regions, outputs, held-out rows)."""
    return np.dstack([f.submodels.evidence(x) for f, x in zip(by_fold, held_out, strict=True)])


def _rebalanced(
    by_fold: list[Ensemble], held_out: list[Any], folds: Folds, regions: Sequence[Region]
) -> list[Ensemble]:
    evidence, given = _by_region(by_fold, held_out), by_fold[0].region_weights
    counts = rebalance(
        evidence, folds.log_prior, folds.targets, given, folds.fold_of_rows, Balance(regions)
    )
    return [replace(fit, region_weights=never_zero(counts)) for fit in by_fold]
