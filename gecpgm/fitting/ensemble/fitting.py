"""Fitting a GEC: its sub-models, their pooling, and any refinement."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import check_scoring

from gecpgm.common.types import Floats, Ints
from gecpgm.data.columns import labels_for_sklearn
from gecpgm.data.repeats import independent
from gecpgm.fitting.ensemble.model import Ensemble
from gecpgm.fitting.ensemble.pooling import Balance, stack
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.folds import Folds, class_prior_of, log_prior_of, targets_of
from gecpgm.fitting.smooth.basis import SmoothBasis
from gecpgm.fitting.smooth.posterior import Posterior, held_out_evidence
from gecpgm.fitting.smooth.prior import Candidate
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.fitting.smooth.search import TermSearch
from gecpgm.fitting.solvers.loss import log_loss
from gecpgm.fitting.solvers.newton import temper
from gecpgm.fitting.solvers.wide import solve_wide
from gecpgm.fitting.submodels.fitter import FittedRegions, RegionTerms, Rows
from gecpgm.model.outputs import count_outputs, per_class
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import MAX_PRODUCT_BYTES, scale_rows
from gecpgm.structure.clique_tree import NEGLIGIBLE
from gecpgm.structure.region import Region

_NO_CHANGE = 1e100  # a penalty under which nothing moves

_MAX_STACKED_ENTRIES = 2**28  # 2 GiB of held-out evidence

Pooling = Literal["exact", "tempered", "stacked", "balanced"]


def score_held_out(scoring: Any, classes: np.ndarray, folds: Folds, scores: Floats) -> float:
    if scoring == "neg_log_loss":  # scikit-learn's fails on a fold that lacks a class
        return -float(log_loss(scores, folds.targets) / folds.targets.totals.sum())
    if not callable(scoring):
        classes = labels_for_sklearn(classes)
    model = _Scored(scores, classes)
    scorer, by_fold, start = check_scoring(model, scoring), [], 0
    for _, test in folds.splits:
        weights, truth = folds.sample.weights[test], classes[folds.sample.y[test]]
        extra = {"sample_weight": weights} if np.ptp(weights) else {}
        by_fold.append(scorer(model, start + np.arange(len(test)), truth, **extra))
        start += len(test)
    if np.isnan(by_fold).all():
        raise ValueError(f"scoring={scoring!r} is undefined on every fold.")
    return float(np.nanmean(by_fold))


class _Scored(ClassifierMixin, BaseEstimator):
    """A stand-in classifier that hands stored scores to a scorer. Its X is row numbers."""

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


class Refined(NamedTuple):
    """The result of refinement: the new score is ``share * pooled + change``."""

    change: Polynomial
    share: float  # of the pooled model, which the change is added to
    penalty: float
    posterior: Posterior | None = None  # if the smooth model made the change
    converged: bool = True


class Pooled(NamedTuple):
    """A pooled model to be refined, with its out-of-fold evidence on some folds."""

    model: Polynomial
    held_out: Floats
    folds: Folds

    def as_prior_mean(self, data: Expansion) -> Posterior:
        """Start a posterior whose prior mean is this model, with a trust to be learned."""
        evidence = self.model.on_rows(data.values, data.sample.table)  # for rows in no fold
        if self.folds.splits:
            evidence[:, self.folds.rows] = self.held_out
        candidate = Candidate("pooled", self.model, evidence)
        return Posterior.empty(independent(data.sample)).adding({}, [candidate])


# It takes a penalty. Given None it learns one, and also the share of the pooled model to keep.
Refinement = Callable[[Pooled, float | None], Refined]


def refine_terms(
    data: Expansion,
    listed: RegionTerms,
    tol: float,
    max_iter: int,
    pooled: Pooled,
    penalty: float | None,
) -> Refined:
    """Refit the weights of the sub-models' own terms jointly, under one ridge penalty."""
    sample, terms, scales = data.sample, listed.terms, listed.basis.scales(listed.terms)
    n_bytes = 8 * int(terms.is_product.sum()) * len(sample)
    if n_bytes > MAX_PRODUCT_BYTES and not sparse.issparse(data.values):
        raise ValueError(
            f"Refinement is too large for memory: {len(terms):,} terms on {len(sample):,} rows "
            f"need {n_bytes / 2**30:,.1f} GiB. Use refine=None, or smaller regions."
        )
    if penalty is None:
        blocks = SmoothBasis(data).ridge(terms, scales)
        posterior = pooled.as_prior_mean(data).adding(blocks).fitted()
        variance = np.max(posterior.laplace.blocks[-1].scales / scales) ** 2
        share = posterior.prior.trusts[0]
        return Refined(posterior.correction(), share, float(1 / variance), posterior)
    design, penalty = scale_rows(terms.evaluate(data.values), scales), min(penalty, _NO_CHANGE)
    offset = log_prior_of(sample) + pooled.model.on_rows(data.values, sample.table)
    fit = solve_wide(design, targets_of(sample), offset, penalty, tol, max_iter, penalty)
    change = Polynomial(terms, fit.weights * scales, fit.intercepts)
    return Refined(change, 1.0, penalty, converged=bool(fit.converged))


def refine_smoothly(
    data: Expansion, rules: Rules, pooled: Pooled, penalty: float | None
) -> Refined:
    """Add the smooth model's terms. A `penalty` multiplies the penalties that they learn."""
    basis, sample = SmoothBasis(data), data.sample
    if penalty is None:
        start = pooled.as_prior_mean(data)
    else:
        start = Posterior.empty(sample, pooled.model.on_rows(data.values, sample.table))
    posterior = TermSearch(basis, rules).grown(start.adding(basis.additive()).fitted())
    if penalty is None:
        return Refined(posterior.correction(), posterior.prior.trusts[0], 1.0, posterior)
    penalty = min(penalty, _NO_CHANGE)
    posterior = posterior.widened(posterior.blocks, 1 / penalty)
    return Refined(posterior.correction(), 1.0, penalty, posterior)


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
