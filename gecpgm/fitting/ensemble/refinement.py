"""One joint fit over all terms, penalised toward a pooled model instead of toward 0."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gecpgm._clock import Deadline
from gecpgm._parallel import Mapper
from gecpgm._random import draw_rows
from gecpgm._types import Floats, Ints, Matrix
from gecpgm.encoding import Sample
from gecpgm.fitting.ensemble.path import Choice, Path
from gecpgm.fitting.ensemble.pooling import temper
from gecpgm.fitting.ensemble.priors import Listed
from gecpgm.fitting.ensemble.refiners import ExactRefiner, Refiner, Start, Task
from gecpgm.fitting.folds import Folds, log_prior_of, targets_of
from gecpgm.fitting.solvers.loss import log_loss
from gecpgm.model.matrices import take_columns
from gecpgm.model.polynomial import Polynomial

NO_CHANGE = 1e100  # a penalty under which nothing moves
_FOLD_TOL = 1e-3  # a fold's fit is only compared with others
_SCALE_PENALTY = 10.0  # a refined model is nearly calibrated already
_FOLDS_SHARE = 0.75  # of a time budget; the rest is for the fit on all the rows
_SIZING_ROWS = 500  # enough to measure how far the terms move the scores
_PATH_START = 16  # two steps of a path
_LEAST_VARIANCE = 1e-6  # keeps the penalty positive when no term varies


@dataclass(frozen=True)
class Refinement:
    """`pose` says which terms may move and how far; it is told whether the fit is the last."""

    values: Matrix  # the basis functions, on all the rows
    pose: Callable[[Task, bool], Refiner]
    penalty: float | Path
    shares: Sequence[float] = (1.0,)  # of the tempered pooled model, for a path to choose among
    calibrate: bool = False  # judge the path after tempering
    earlier: Sequence[Any] = ()  # for each fold's task, and then for that of all the rows


class Refined(NamedTuple):
    change: Polynomial
    share: float
    penalty: float
    evidence: Floats  # held out; empty if the penalty was given
    scale: float  # the factor that calibrates `evidence`
    refiners: list[Refiner]  # of each fold, and then of all the rows


@dataclass(frozen=True)
class Exact:
    """Poses the refinement of some listed terms, solved to a tolerance."""

    prior: Listed
    tol: float
    max_iter: int

    def __call__(self, task: Task, is_final: bool) -> Refiner:
        return ExactRefiner(task, self.prior, self.tol if is_final else _FOLD_TOL, self.max_iter)

    def strongest_penalty(self, values: Matrix) -> float:
        """Well above the penalty at which the change can move a row's score by about one unit."""
        design = self.prior.features(
            values[:, draw_rows(np.ones(values.shape[1]), _SIZING_ROWS)[0]]
        )
        squared_means = 0 if sparse.issparse(design) else design.mean(axis=1) ** 2
        variances = (design * design).mean(axis=1) - squared_means
        return _PATH_START * max(float(variances.sum()), _LEAST_VARIANCE)


def refine(
    refinement: Refinement,
    folds: Folds,
    anchors: Sequence[Polynomial],
    anchor_evidence: Floats | None,
    each: Mapper,
    deadline: Deadline,
) -> Refined:
    """`anchors` is empty, or holds each fold's pooled model and then that of all the rows."""
    sample, path = folds.sample, refinement.penalty

    def task(number: int, train: Ints | slice, test: Ints | slice) -> Task:
        anchor = anchors[number] if anchors else None
        earlier = refinement.earlier[number] if refinement.earlier else None
        return _task(sample, refinement.values, train, test, anchor, earlier)

    share, scale, start = 1.0, 1.0, None
    evidence: Floats = np.empty(0)
    refiners: list[Refiner] = []
    if not isinstance(path, Path):
        penalty = min(path, NO_CHANGE)
    elif not folds.splits:
        penalty = NO_CHANGE
    else:
        tasks = [task(number, *split) for number, split in enumerate(folds.splits)]
        search = _Search(
            refinement, tasks, folds, anchor_evidence, each, deadline.share(_FOLDS_SHARE)
        )
        share, (_, penalty, evidence) = search.choose(path)
        refiners = search.refiners
        start = _mean_start(
            [refiner.settle(penalty) for refiner in refiners],
            folds,
            evidence if anchor_evidence is None else evidence - share * anchor_evidence,
        )
        scale = search.calibration(evidence)[0]
    final = refinement.pose(task(-1, slice(None), slice(1)), True)
    if start is not None:
        final.start_from(start)
    final.fit(share, penalty, deadline)
    final.settle(penalty)
    return Refined(final.settled_change, share, penalty, evidence, scale, [*refiners, final])


def _task(
    sample: Sample,
    values: Matrix,
    train: Ints | slice,
    test: Ints | slice,
    anchor: Polynomial | None,
    earlier: Any,
) -> Task:
    own = sample.take(train)
    on_train = values if isinstance(train, slice) else take_columns(values, train)
    evidence = 0.0 if anchor is None else anchor.on_rows(on_train, own.table)
    held_out = values[:, test], sample.table.take(test)
    return Task(
        own, on_train, targets_of(own), log_prior_of(own), anchor, evidence, *held_out, earlier
    )


def _mean_start(starts: list[Start | None], folds: Folds, held_out: Floats) -> Start | None:
    """Each row's mean over the folds. One that no fold trained on has its held-out score."""
    scores, coefficients = np.zeros((2, len(held_out), len(folds.sample)))
    n_folds = np.zeros(len(folds.sample))
    for start, (train, _) in zip(starts, folds.splits, strict=True):
        if start is None:
            return None
        scores[:, train] += start.scores
        coefficients[:, train] += start.coefficients / len(starts)
        n_folds[train] += 1
    untrained = n_folds[folds.rows] == 0
    scores[:, folds.rows[untrained]] = held_out[:, untrained]
    return Start(scores / n_folds.clip(1), coefficients)


def _step(
    pose: Callable[[Task, bool], Refiner],
    share: float,
    penalty: float,
    job: tuple[Task | Refiner, Deadline],
) -> tuple[Refiner, Floats]:
    """A worker may be another process, so it hands the refiner back."""
    problem, deadline = job
    refiner = pose(problem, False) if isinstance(problem, Task) else problem
    return refiner, refiner.fit(share, penalty, deadline)


class _Search:
    """The folds follow the path in step, so that their joint loss can end it."""

    def __init__(
        self,
        refinement: Refinement,
        tasks: list[Task],
        folds: Folds,
        anchor_evidence: Floats | None,
        each: Mapper,
        deadline: Deadline,
    ) -> None:
        self._refinement, self._folds, self._anchor = refinement, folds, anchor_evidence
        self._each, self._deadline = each, deadline
        self.refiners: list[Any] = tasks  # until their first step

    def calibration(self, evidence: Floats) -> tuple[float, float]:
        """A scale for held-out evidence, and the loss under it."""
        folds = self._folds
        if self._refinement.calibrate:
            return temper(evidence, folds.log_prior, folds.smoothed_targets, _SCALE_PENALTY)
        return 1.0, float(log_loss(folds.log_prior + evidence, folds.targets))

    def _refit(self, share: float, penalty: float) -> Floats:
        n = len(self.refiners)
        jobs = [(own, self._deadline.share((i + 1) / n)) for i, own in enumerate(self.refiners)]
        done = self._each(partial(_step, self._refinement.pose, share, penalty), jobs)
        self.refiners = [refiner for refiner, _ in done]
        changes = np.hstack([change for _, change in done])
        return changes if self._anchor is None else share * self._anchor + changes

    def choose(self, path: Path) -> tuple[float, Choice]:
        """The share of the pooled model to shrink toward, and the penalty."""
        folds, shares, scale = self._folds, self._refinement.shares, 1.0
        if self._anchor is not None and len(shares) > 1:
            scale = temper(self._anchor, folds.log_prior, folds.targets)[0]
        choices = []
        for share in (scale * relative for relative in shares):
            fit = partial(self._refit, share)
            choice = path.follow(fit, lambda found: self.calibration(found)[1], self._deadline)
            choices.append((share, choice))
            path = path.near(choice.penalty)
        return min(choices, key=lambda pair: pair[1].loss)
