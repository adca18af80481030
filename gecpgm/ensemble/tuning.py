"""C, the pooling weights and the refinement, each chosen out of fold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import check_scoring

from gecpgm._types import Floats, Ints, Matrix
from gecpgm.ensemble.families import ForeignFamily, LogisticFamily
from gecpgm.ensemble.folds import Folds, log_prior_of, targets_of
from gecpgm.ensemble.polynomial import Polynomial
from gecpgm.ensemble.pooling import stack, temper
from gecpgm.ensemble.priors import Listed
from gecpgm.ensemble.refinement import TermRefiner, descend
from gecpgm.solvers.loss import log_loss, per_class

_MAX_STACKED_ENTRIES = 2**28
_SHARES_OF_POOLED = (1.0, 0.5, 0.25, 0.0)


class Pooled(NamedTuple):
    C: float
    scale: float
    weights: Floats  # for each region
    fits: list[Any]  # each fold's sub-models
    evidence: Floats  # pooled and held out: (outputs, rows)
    scores: list[float]  # for each C


def choose_pooling(
    family: LogisticFamily | ForeignFamily,
    folds: Folds,
    counts: Floats,
    Cs: Sequence[float],
    pooling: str,
    scoring: Any,
    classes: np.ndarray,
) -> Pooled:
    """Without folds there is nothing to go by, so the middle C and the counts stand."""
    best = Pooled(Cs[len(Cs) // 2], 1.0, counts, [], np.empty(0), [])
    if not folds.splits:
        return best
    held_out: list[Any] = [family.take(test) for _, test in folds.splits]
    scores: list[float] = []
    for C in Cs:
        fits = [family.fit(train, C) for train, _ in folds.splits]
        evidence = np.hstack(
            [f.pooled_evidence(x, counts) for f, x in zip(fits, held_out, strict=True)]
        )
        scale = 1.0 if pooling == "exact" else temper(evidence, folds.log_prior, folds.targets)[0]
        scores.append(_score(folds, folds.log_prior + scale * evidence, scoring, classes))
        if np.argmax(scores) == len(scores) - 1:
            best = Pooled(C, scale, scale * counts, fits, scale * evidence, scores)
    return _stacked(best, folds, held_out) if pooling == "stacked" else best


def _stacked(pooled: Pooled, folds: Folds, held_out: list[Any]) -> Pooled:
    if len(pooled.weights) * folds.log_prior.size > _MAX_STACKED_ENTRIES:
        raise ValueError(
            f"Stacking {len(pooled.weights):,} regions on {len(folds.rows):,} rows is too large "
            'for memory. Use pooling="tempered".'
        )
    evidence = np.dstack([fit.evidence(x) for fit, x in zip(pooled.fits, held_out, strict=True)])
    fold = np.repeat(np.arange(len(folds.splits)), [len(test) for _, test in folds.splits])
    weights = stack(evidence, folds.log_prior, folds.targets, pooled.weights, fold)
    return pooled._replace(weights=weights, evidence=np.tensordot(weights, evidence, 1))


def _score(folds: Folds, scores: Floats, scoring: Any, classes: np.ndarray) -> float:
    if scoring == "neg_log_loss":  # scikit-learn's fails on a fold that lacks a class
        return -float(log_loss(scores, folds.targets) / folds.targets.totals.sum())
    model = _Scored(scores, classes)
    scorer, found, start = check_scoring(model, scoring), [], 0
    for _, test in folds.splits:
        weights, truth = folds.sample.weights[test], classes[folds.sample.y[test]]
        extra = {"sample_weight": weights} if np.ptp(weights) else {}
        found.append(scorer(model, start + np.arange(len(test)), truth, **extra))
        start += len(test)
    if np.isnan(found).all():
        raise ValueError(f"scoring={scoring!r} is undefined on every fold.")
    return float(np.nanmean(found))


class _Scored(ClassifierMixin, BaseEstimator):
    """Held-out scores behind a classifier's face, for scikit-learn's scorers. X is row numbers."""

    def __init__(self, scores: Floats, classes_: np.ndarray) -> None:
        self.scores = scores
        self.classes_ = classes_

    def fit(self, X: Any, y: Any) -> _Scored:
        return self

    def decision_function(self, X: Ints) -> Floats:
        return self.scores[0, X] if len(self.scores) == 1 else self.scores[:, X].T

    def predict_proba(self, X: Ints) -> Floats:
        return softmax(per_class(self.scores[:, X]).T, axis=1)

    def predict(self, X: Ints) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def refine_pooled(
    family: LogisticFamily, folds: Folds, pooled: Pooled, model: Polynomial, refine: float | str
) -> tuple[Polynomial, float, float, bool]:
    """The refined evidence, the share of `model` in it, the penalty, and whether it converged."""
    sample, values, (_, tol, max_iter) = family.sample, family.fitter.values, family.settings
    prior = Listed(model.terms, family.basis.factors(model.terms))
    if not isinstance(refine, str):
        share, penalty = 1.0, min(float(refine), 1e100)
    elif folds.splits:
        share, penalty = _choose_refinement(folds, pooled, prior, values, max_iter)
    else:
        share, penalty = 1.0, 1e100
    refiner = TermRefiner(prior, values, values[:, :1], targets_of(sample), tol, max_iter)
    anchor = model.evaluate(values) + model.correction(sample.table)
    refiner.fit(log_prior_of(sample) + share * anchor, penalty)
    return (
        Polynomial.combine([model, refiner.change()], [share, 1]),
        share,
        penalty,
        refiner.converged,
    )


def _choose_refinement(
    folds: Folds, pooled: Pooled, prior: Listed, values: Matrix, max_iter: int
) -> tuple[float, float]:
    """The share t of the pooled weights to shrink toward, and the penalty."""
    sample = folds.sample
    scale = temper(pooled.evidence, folds.log_prior, folds.targets)[0]
    parts = []
    for fit, (train, test) in zip(pooled.fits, folds.splits, strict=True):
        anchor: Polynomial = fit.pool(pooled.weights)
        own = anchor.evaluate(values[:, train]) + anchor.correction(sample.table.take(train))
        refiner = TermRefiner(
            prior, values[:, train], values[:, test], targets_of(sample, train), 1e-3, max_iter
        )
        parts.append((refiner, log_prior_of(sample, train), own))
    # At this penalty the change can move a row's score by about one unit.
    design = prior.features(values[:, :: max(1, len(sample) // 500)])
    spread = (design * design).mean(axis=1) - (
        0 if sparse.issparse(design) else design.mean(axis=1) ** 2
    )
    start, best = max(float(spread.sum()), 1e-6), None
    for t in (share * scale for share in _SHARES_OF_POOLED):

        def refit(penalty: float, t: float = t) -> Floats:
            changes = [
                refiner.fit(log_prior + t * own, penalty) for refiner, log_prior, own in parts
            ]
            return folds.log_prior + t * pooled.evidence + np.hstack(changes)

        choice = descend(
            refit, lambda scores: float(log_loss(scores, folds.targets)), 16 * start, 16
        )
        if best is None or choice.loss < best[0]:
            best = choice.loss, t, choice.penalty
        start = min(start, choice.penalty)
    assert best is not None
    return best[1], best[2]
