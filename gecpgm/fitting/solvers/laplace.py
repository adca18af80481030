"""The mode and the Laplace covariance of logistic weights under independent Gaussian priors.

For terms of about unit scale, in single precision. All classes share one Hessian, that of
their mean curvature: exact for two classes, and for more a preconditioner of Newton-CG.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from gecpgm._random import draw_rows
from gecpgm._types import Floats, Ints
from gecpgm.fitting.solvers.loss import Targets, curvature_product, log_loss, probabilities
from gecpgm.fitting.solvers.newton import STEP_LENGTHS, TRUNCATION

_MAX_CG_STEPS = 40
_FLAT = 0.01  # of the mean curvature: a row with less hardly bends the loss
_HESSIAN_ROWS, _HESSIAN_ROWS_A_TERM = 4000, 4  # enough draws to estimate it by
_ROUNDING = 3e-6  # of the diagonal, to keep a Hessian summed in single precision positive


@dataclass(frozen=True)
class Design:
    """Weights are (outputs, terms): first on the `dense` terms, then on the `cells`."""

    dense: Floats  # (terms, rows)
    cells: sparse.csc_array | None = None  # (cells, rows): indicators, too many to be dense

    def take(self, rows: Ints) -> Design:
        cells = None if self.cells is None else self.cells[:, rows]
        return Design(self.dense.take(rows, axis=1), cells)

    def forward(self, weights: Floats) -> Floats:
        weights = weights.astype(self.dense.dtype)
        scores = weights[:, : len(self.dense)] @ self.dense
        if self.cells is not None:
            scores += (self.cells.T @ weights[:, len(self.dense) :].T).T
        return scores

    def adjoint(self, residuals: Floats) -> Floats:
        sums = self.dense.dot(residuals.T)  # unlike @, it always releases the GIL
        if self.cells is not None:
            sums = np.vstack([sums, self.cells @ residuals.T])
        return sums.T.astype(float)


class Symmetric(NamedTuple):
    """A matrix over a design's terms, of which the cells have only their diagonal."""

    dense: Floats
    cells: Floats

    def times(self, weights: Floats) -> Floats:
        n_dense = len(self.dense)
        return np.hstack([weights[:, :n_dense] @ self.dense, weights[:, n_dense:] * self.cells])

    @property
    def diagonal(self) -> Floats:
        return np.append(self.dense.diagonal(), self.cells)

    def inverse_with(self, precision: Floats) -> Symmetric:
        """The inverse, after adding a diagonal."""
        total, n_dense = self.dense.copy(), len(self.dense)
        total.flat[:: n_dense + 1] += precision[:n_dense] + _ROUNDING * self.dense.diagonal()
        root, failed = lapack.dpotrf(total.T, lower=True, overwrite_a=True)
        if failed:
            return self.inverse_with(2 * precision + 10 * _ROUNDING * self.diagonal)
        inverse_root = lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
        return Symmetric(inverse_root.T @ inverse_root, 1 / (self.cells + precision[n_dense:]))


class Point:
    """The loss and its derivatives at some weights."""

    def __init__(self, design: Design, targets: Targets, scores: Floats, weights: Floats) -> None:
        self.design, self.targets, self.scores, self.weights = design, targets, scores, weights

    @classmethod
    def at(cls, design: Design, targets: Targets, offset: Floats, weights: Floats) -> Point:
        return cls(design, targets, offset + design.forward(weights), weights)

    @cached_property
    def probabilities(self) -> Floats:
        return probabilities(self.scores)

    @cached_property
    def residuals(self) -> Floats:
        return self.targets.counts - self.probabilities * self.targets.totals

    @cached_property
    def curvature(self) -> Floats:
        """(rows,): the mean over the directions in which a row's scores can differ."""
        p = self.probabilities
        return self.targets.totals[0] * (p * (1 - p)).sum(axis=0) / max(len(p) - 1, 1)

    def hessian(self) -> Symmetric:
        dense, curvature = self.design.dense, self.curvature
        n_draws = max(_HESSIAN_ROWS, _HESSIAN_ROWS_A_TERM * len(dense))
        cells = np.empty(0) if self.design.cells is None else self.design.cells @ curvature
        if len(curvature) > n_draws:  # rows of much curvature are all kept, and the rest thinned
            rows, curvature = draw_rows(curvature, n_draws)
            dense = dense.take(rows, axis=1)
        weighted = np.multiply(
            dense, np.sqrt(curvature), out=None if dense is self.design.dense else dense
        )
        return Symmetric((weighted @ weighted.T).astype(float), cells.astype(float))

    def objective(self, precision: Floats, step: Floats | None = None) -> float:
        """The penalised loss, here or after a step."""
        if step is None:
            return _objective(self.scores, self.targets, self.weights, precision)
        moved = self.scores + self.design.forward(step)
        return _objective(moved, self.targets, self.weights + step, precision)

    def newton_step(self, precision: Floats, covariance: Symmetric) -> tuple[Point, float]:
        """A better point, and by how much it lowers the penalised loss."""
        negative_gradient = self.design.adjoint(self.residuals) - precision * self.weights
        step = self._direction(negative_gradient, precision, covariance)
        change, before = self.design.forward(step), self.objective(precision)
        for length in STEP_LENGTHS:
            scores, weights = self.scores + length * change, self.weights + length * step
            if (after := _objective(scores, self.targets, weights, precision)) <= before:
                return Point(self.design, self.targets, scores, weights), before - after
        return self, 0.0  # the minimum, as far as rounding can tell

    def _direction(self, residual: Floats, precision: Floats, covariance: Symmetric) -> Floats:
        direction = covariance.times(residual)
        design, p, totals = self.design, self.probabilities, self.targets.totals
        if len(p) == 1 and design.cells is None and p.size <= _HESSIAN_ROWS:
            return direction
        curved = np.flatnonzero(self.curvature > _FLAT * self.curvature.mean())
        if 0 < len(curved) < p.shape[1] / 2:
            design, p, totals = design.take(curved), p[:, curved], totals[:, curved]
        step, norm, decrement = np.zeros_like(residual), np.vdot(residual, direction), 0.0
        for n_steps in range(1, _MAX_CG_STEPS + 1):
            product = design.adjoint(curvature_product(p, totals, design.forward(direction)))
            product += precision * direction
            if norm <= 0 or (curvature := np.vdot(direction, product)) <= 0:
                break
            length = norm / curvature
            step += length * direction
            decrement += length * norm
            if n_steps * length * norm < TRUNCATION * decrement:
                break
            residual = residual - length * product
            preconditioned = covariance.times(residual)
            norm, last = np.vdot(residual, preconditioned), norm
            direction = preconditioned + norm / last * direction
        return step


def _objective(scores: Floats, targets: Targets, weights: Floats, precision: Floats) -> float:
    return float(log_loss(scores, targets) + np.vdot(weights, precision * weights) / 2)
