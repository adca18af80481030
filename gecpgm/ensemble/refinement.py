"""One joint fit over all terms, penalised toward a pooled model instead of toward 0."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gecpgm._types import Floats, Ints, Matrix
from gecpgm.ensemble.folds import Folds, log_prior_of, targets_of
from gecpgm.ensemble.path import Choice, Path
from gecpgm.ensemble.polynomial import Polynomial
from gecpgm.ensemble.pooling import temper
from gecpgm.ensemble.priors import Listed, Prior
from gecpgm.ensemble.refiners import DualRefiner, PrimalRefiner
from gecpgm.solvers.loss import log_loss

NO_CHANGE = 1e100  # a penalty under which nothing moves
_FOLD_TOL = 1e-3  # a fold's fit is only compared with others
_SCALE_PENALTY = 10.0  # a refined model is nearly calibrated already


@dataclass(frozen=True)
class Refinement:
    """`priors` says which terms may move, given a fold's number, its rows and its pooled model.

    The last number stands for all the rows.
    """

    values: Matrix  # the basis functions, on all the rows
    priors: Callable[[int, Ints, Polynomial | None], list[Prior]]
    penalty: float | Path
    tol: float
    max_iter: int
    shares: Sequence[float] = (1.0,)  # of the tempered pooled model, for a path to choose among
    strongest: float | None = None  # where a path starts; by default, from the terms' variance
    dual: bool = False  # for well-scaled priors; its path is judged after tempering


class Refined(NamedTuple):
    change: Polynomial
    share: float
    penalty: float
    converged: bool
    evidence: Floats  # held out; empty if the penalty was given
    scale: float  # the factor that calibrates `evidence`
    fold_changes: Callable[[], list[Polynomial]]


class _Problem(NamedTuple):
    refiner: Any
    log_prior: Floats
    anchor: Floats | float  # the pooled model's evidence on the training rows

    def fit(self, share: float, penalty: float) -> Floats:
        return self.refiner.fit(self.log_prior + share * self.anchor, penalty)


def refine(
    refinement: Refinement,
    folds: Folds,
    anchors: Sequence[Polynomial],
    anchor_evidence: Floats | None,
    each: Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]],
) -> Refined:
    """`anchors` is empty, or holds each fold's pooled model and then that of all the rows."""
    sample, everyone = folds.sample, np.arange(len(folds.sample))
    splits = [*folds.splits, (everyone, everyone[:1])]

    def pose(number: int, tol: float) -> _Problem:
        (train, test), anchor = splits[number], anchors[number] if anchors else None
        values = refinement.values if train is everyone else refinement.values[:, train]
        priors: Any = refinement.priors(number, train, anchor)
        given = (
            values,
            refinement.values[:, test],
            targets_of(sample, train),
            tol,
            refinement.max_iter,
        )
        refiner = (
            DualRefiner(priors, *given) if refinement.dual else PrimalRefiner(priors[0], *given)
        )
        own = anchor.evaluate(values) + anchor.correction(sample.table.take(train)) if anchor else 0
        return _Problem(refiner, log_prior_of(sample, train), own)

    share, scale, start = 1.0, 1.0, None
    evidence: Floats = np.empty(0)
    problems: list[_Problem] = []
    if not isinstance(refinement.penalty, Path):
        penalty = min(refinement.penalty, NO_CHANGE)
    elif not folds.splits:
        penalty = NO_CHANGE
    else:
        tol = max(refinement.tol, _FOLD_TOL) if refinement.dual else _FOLD_TOL
        problems = list(each(lambda number: pose(number, tol), range(len(folds.splits))))
        strongest = refinement.strongest or _strongest_penalty(refinement, everyone, anchors[-1])
        share, (_, penalty, evidence) = _choose(
            refinement, refinement.penalty, problems, folds, anchor_evidence, strongest, each
        )
    if problems and refinement.dual:
        scale = temper(evidence, folds.log_prior, folds.smoothed_targets, _SCALE_PENALTY)[0]
        start = np.zeros((len(evidence), len(sample)))
        for problem, (train, _) in zip(problems, folds.splits, strict=True):
            start[:, train] += problem.refiner.settle(penalty) / len(problems)
    final = pose(len(folds.splits), refinement.tol)
    if start is not None:
        final.refiner.coefficients = start.astype(final.refiner.coefficients.dtype)
    final.fit(share, penalty)
    change, converged = final.refiner.change(), final.refiner.converged
    return Refined(
        change, share, penalty, converged, evidence, scale,
        lambda: [problem.refiner.change() for problem in problems],
    )  # fmt: skip


def _strongest_penalty(refinement: Refinement, rows: Ints, anchor: Polynomial) -> float:
    """16 times the penalty at which the change can move a row's score by about one unit."""
    (prior,) = refinement.priors(-1, rows, anchor)
    assert isinstance(prior, Listed)
    design = prior.features(refinement.values[:, :: max(1, len(rows) // 500)])
    squared_means = 0 if sparse.issparse(design) else design.mean(axis=1) ** 2
    variances = (design * design).mean(axis=1) - squared_means
    return 16 * max(float(variances.sum()), 1e-6)


def _choose(
    refinement: Refinement,
    path: Path,
    problems: list[_Problem],
    folds: Folds,
    anchor_evidence: Floats | None,
    strongest: float,
    each: Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]],
) -> tuple[float, Choice]:
    """The share of the pooled model to shrink toward, and the penalty."""

    def judge(evidence: Floats) -> float:
        if refinement.dual:
            return temper(evidence, folds.log_prior, folds.smoothed_targets, _SCALE_PENALTY)[1]
        return float(log_loss(folds.log_prior + evidence, folds.targets))

    scale = 1.0
    if anchor_evidence is not None and len(refinement.shares) > 1:
        scale = temper(anchor_evidence, folds.log_prior, folds.targets)[0]
    choices = []
    for share in (scale * relative for relative in refinement.shares):

        def refit(penalty: float, share: float = share) -> Floats:
            changes = np.hstack(list(each(lambda problem: problem.fit(share, penalty), problems)))
            return changes if anchor_evidence is None else share * anchor_evidence + changes

        choices.append((share, choice := path.follow(refit, judge, strongest)))
        strongest = min(strongest, 16 * choice.penalty)
    return min(choices, key=lambda pair: pair[1].loss)
