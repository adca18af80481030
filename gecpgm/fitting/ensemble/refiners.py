"""Ways to solve one problem: a joint fit on some rows, penalised toward a pooled model.

The pooled model enters as an offset, so what is fitted is the change to its weights.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gecpgm._clock import Deadline
from gecpgm._types import Floats, Matrix
from gecpgm.encoding import Sample, Table
from gecpgm.fitting.ensemble.priors import Listed, Prior
from gecpgm.fitting.solvers.dual import solve_dual
from gecpgm.fitting.solvers.laplace import Design, Point
from gecpgm.fitting.solvers.loss import Targets
from gecpgm.fitting.solvers.wide import solve_wide
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import MAX_PRODUCT_BYTES, Terms

MAX_GRAM_ROWS = 5000  # 100 MB in single precision; past it, products go through the terms
MAX_PRIMAL_TERMS = 3000  # their Hessian is factored in under a second
_MAX_PRIMAL_ENTRIES = 2**28
_PRIMAL_SHARE = 0.25  # with fewer terms than this share of the rows, weights are the cheaper unit
_TOL, _MAX_STEPS = 3e-3, 50  # of the rough solvers: the share of the objective that a step gains
_PRIMAL_TOL = 0.03  # its steps are nearly exact, so the next would gain about the square of this
_STEPS_A_HESSIAN = 2


@dataclass(frozen=True)
class Task:
    """The rows that a refiner learns from, and those that it is asked about."""

    sample: Sample
    values: Matrix  # (functions, rows)
    targets: Targets
    log_prior: Floats
    anchor: Polynomial | None  # the pooled model
    anchor_evidence: Floats | float
    held_out_values: Matrix
    held_out_table: Table
    earlier: Any  # what an earlier fit on the same rows handed on

    def offset(self, share: float) -> Floats:
        return self.log_prior + share * self.anchor_evidence


class Start(NamedTuple):
    """A solution by rows, so that a fit with other terms can start from it."""

    scores: Floats  # the change
    coefficients: Floats  # residuals over the penalty


class Refiner(ABC):
    def __init__(self, task: Task) -> None:
        self.task, self.converged = task, True

    @abstractmethod
    def fit(self, share: float, penalty: float, deadline: Deadline) -> Floats:
        """Refit from `share` of the pooled model, and return the held-out rows' change."""

    @abstractmethod
    def change(self) -> Polynomial: ...

    @cached_property
    def settled_change(self) -> Polynomial:
        """Once no further fit will follow."""
        return self.change()

    def training_scores(self) -> Floats:
        return self.settled_change.on_rows(self.task.values, self.task.sample.table)

    def settle(self, penalty: float) -> Start | None:
        """Go back to an earlier fit, and let go of what only fitting needs."""
        return None

    def start_from(self, start: Start) -> None:  # noqa: B027
        """Only a hint."""


class ExactRefiner(Refiner):
    """Solves to any tolerance, with a preconditioner that suits terms on any scale."""

    def __init__(self, task: Task, prior: Listed, tol: float, max_iter: int) -> None:
        super().__init__(task)
        n_bytes = 8 * int(prior.terms.is_product.sum()) * len(task.sample)
        if not sparse.issparse(task.values) and n_bytes > MAX_PRODUCT_BYTES:
            raise ValueError(
                f"Refinement is too large for memory: {len(prior.terms):,} terms on "
                f"{len(task.sample):,} rows need {n_bytes / 2**30:,.1f} GiB. "
                "Use refine=None, or smaller regions."
            )
        self._prior, self._limits = prior, (tol, max_iter)

    def fit(self, share: float, penalty: float, deadline: Deadline) -> Floats:
        task = self.task
        design = self._prior.features(task.values).astype(float, copy=False)
        weights, intercept, self.converged, _ = solve_wide(
            design, task.targets, task.offset(share), penalty, *self._limits, penalty
        )
        self._change = Polynomial(self._prior.terms, weights * self._prior.scales, intercept)
        return self._change.evaluate(task.held_out_values)

    def change(self) -> Polynomial:
        return self._change


def rough_refiner(task: Task, priors: Sequence[Prior]) -> Refiner:
    """For priors of about unit scale: primal or dual, by the shape of the problem."""
    n_terms, n_rows = sum(prior.n_terms for prior in priors), len(task.sample)
    fits = n_terms <= MAX_PRIMAL_TERMS and n_terms * n_rows <= _MAX_PRIMAL_ENTRIES
    is_cheaper = n_rows > MAX_GRAM_ROWS or n_terms < _PRIMAL_SHARE * n_rows
    primal = fits and is_cheaper and not sparse.issparse(task.values)
    return (PrimalRefiner if primal else DualRefiner)(task, priors)


class _RoughRefiner(Refiner):
    """Its large matrices are built again where it is sent, rather than sent with it."""

    _settled: Start

    def __init__(self, task: Task, priors: Sequence[Prior]) -> None:
        super().__init__(task)
        self._priors, self._dtype = priors, task.values.dtype
        self._targets = task.targets.astype(self._dtype)
        self._features = [prior.features(task.values) for prior in priors]
        self._held_out = [prior.features(task.held_out_values) for prior in priors]
        self._matrices: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_matrices": None}

    def training_scores(self) -> Floats:
        return self._settled.scores

    def _polynomial(self, parts: Sequence[tuple[Terms, Floats]], intercept: Floats) -> Polynomial:
        """No two priors share a term."""
        terms, weights = zip(*parts, strict=True)
        return Polynomial(Terms.join(terms), np.hstack(weights, dtype=float), intercept)


class PrimalRefiner(_RoughRefiner):
    """Works on the weights, so that its cost is linear in the rows."""

    def __init__(self, task: Task, priors: Sequence[Prior]) -> None:
        super().__init__(task, priors)
        n_terms = 1 + sum(prior.n_terms for prior in priors)
        self._weights: Floats = np.zeros((len(task.log_prior), n_terms))
        self._history: dict[float, tuple[Floats, Start]] = {}
        self._start: Start | None = None

    def _design(self, features: Sequence[Floats]) -> Design:
        ones = np.ones((1, features[0].shape[1]), self._dtype)
        parts = (prior.design(own) for prior, own in zip(self._priors, features, strict=True))
        return Design(np.vstack([ones, *parts]))

    def fit(self, share: float, penalty: float, deadline: Deadline) -> Floats:
        if self._matrices is None:
            self._matrices = self._design(self._features), self._design(self._held_out)
        design, held_out = self._matrices
        offset = self.task.offset(share).astype(self._dtype)
        precision, covariance = np.full(len(design.dense), penalty), None
        if self._start is not None:  # the weighted least-squares fit to its scores
            scores, self._start = self._start.scores.astype(self._dtype), None
            there = Point(design, self._targets, offset + scores, 0 * self._weights)
            covariance = there.hessian().inverse_with(precision)
            working = there.curvature * scores + (there.residuals if len(scores) == 1 else 0)
            self._weights = covariance.times(design.adjoint(working))
        point, self.converged = Point.at(design, self._targets, offset, self._weights), False
        for step in range(_MAX_STEPS):
            if covariance is None or (step and step % _STEPS_A_HESSIAN == 0):
                covariance = point.hessian().inverse_with(precision)
            point, gain = point.newton_step(precision, covariance)
            self._weights = point.weights
            self.converged = gain <= _PRIMAL_TOL * point.objective(precision)
            if self.converged or deadline.passed:
                break
        start = Start(point.scores - offset, point.residuals / penalty)
        self._history[penalty] = self._weights, start
        return held_out.forward(self._weights).astype(float)

    def settle(self, penalty: float) -> Start:
        self._weights, self._settled = self._history[penalty]
        self._matrices, self._history = None, {}
        return self._settled

    def start_from(self, start: Start) -> None:
        self._start = start

    def change(self) -> Polynomial:
        stops = np.cumsum([prior.n_terms for prior in self._priors])
        weights = np.split(self._weights[:, 1:], stops[:-1], axis=1)
        parts = [prior.from_primal(own) for prior, own in zip(self._priors, weights, strict=True)]
        return self._polynomial(parts, self._weights[:, 0])


class DualRefiner(_RoughRefiner):
    """Works on a coefficient a row, so that the number of terms hardly matters."""

    def __init__(self, task: Task, priors: Sequence[Prior]) -> None:
        super().__init__(task, priors)
        self._coefficients = np.zeros_like(self._targets.counts)
        self._history: dict[float, Start] = {}

    def _gram(self, features: Sequence[Matrix]) -> Floats | None:
        if len(self.task.sample) > MAX_GRAM_ROWS:
            return None
        parts = zip(self._priors, self._features, features, strict=True)
        first, *others = (prior.gram(left, right) for prior, left, right in parts)
        for other in others:
            first += other
        first += 1  # the intercept's term
        return first

    def _scores(self, coefficients: Floats, held_out: bool = False) -> Floats:
        if (gram := self._matrices[held_out]) is not None:
            return coefficients @ gram
        right = self._held_out if held_out else self._features
        parts = zip(self._priors, self._features, right, strict=True)
        intercept = coefficients.sum(axis=1, keepdims=True)
        return sum((prior.product(coefficients, a, b) for prior, a, b in parts), intercept)

    def fit(self, share: float, penalty: float, deadline: Deadline) -> Floats:
        if self._matrices is None:
            self._matrices = self._gram(self._features), self._gram(self._held_out)
        offset = self.task.offset(share).astype(self._dtype)
        self._coefficients, scores, self.converged = solve_dual(
            self._scores,
            self._targets,
            offset,
            penalty,
            self._coefficients,
            _TOL,
            _MAX_STEPS,
            deadline,
        )
        self._history[penalty] = Start(scores, self._coefficients)
        return self._scores(self._coefficients, held_out=True).astype(float)

    def settle(self, penalty: float) -> Start:
        self._settled = self._history[penalty]
        self._coefficients, self._matrices, self._history = self._settled.coefficients, None, {}
        return self._settled

    def start_from(self, start: Start) -> None:
        self._coefficients = start.coefficients.astype(self._dtype)

    def change(self) -> Polynomial:
        pairs = zip(self._priors, self._features, strict=True)
        parts = [prior.from_dual(self._coefficients, features) for prior, features in pairs]
        return self._polynomial(parts, self._coefficients.sum(axis=1, dtype=float))
