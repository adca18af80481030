"""Preconditioned Newton-CG on one wide problem, dense or sparse."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from gecpgm._types import TINY, Floats, Matrix
from gecpgm.fitting.solvers.loss import Targets, curvature_product, log_loss, probabilities
from gecpgm.fitting.solvers.preconditioner import MAX_FACTORED_TERMS, Preconditioner

_MAX_CG_STEPS = 300  # past this a new Newton step gains more than a better direction
_MAX_HALVINGS = 30
_SINGLE_PRECISION_ENTRIES = 2**18  # a smaller design is not worth a second copy
_SINGLE_PRECISION_RANGE = 1e15  # squares of entries within this factor of 1 stay representable
_LEAST_PENALTY = 1e-14  # for each row: it keeps the Hessian regular
_MAX_FORCING = 0.3  # CG stops at this relative residual or less (Nocedal and Wright, 2006, 7.1)
_ARMIJO = 1e-4  # the share of its predicted gain that a step must achieve
_ROUNDING = 1e-13  # of the loss, for each row
_DAMPING, _DAMPING_DECAY = 0.3, 3


class WideSolution(NamedTuple):
    weights: Floats  # (outputs, terms)
    intercepts: Floats  # (outputs,)
    converged: bool
    n_steps: int


def solve_wide(
    design: Matrix,
    targets: Targets,
    offset: Floats,
    penalty: float,
    tol: float,
    max_iter: int,
    intercept_penalty: float = 0.0,
) -> WideSolution:
    """Fit ``offset + weights @ design + intercepts``; a dense design is overwritten.

    `design` is (terms, rows). `intercept_penalty` applies to the score at the mean row.
    """
    centre = design @ targets.totals[0] / targets.totals.sum()
    problem = _Problem(design, centre, targets, penalty, intercept_penalty)
    parameters, converged, n_steps = problem.minimise(offset, tol, max_iter)
    weights = parameters[:, :-1] if problem.span is None else parameters[:, :-1] @ problem.span.T
    return WideSolution(weights, parameters[:, -1] - weights @ centre, converged, n_steps)


def _fits_single_precision(design: Matrix) -> bool:
    largest = max(design.max(), -design.min())
    return bool(1 / _SINGLE_PRECISION_RANGE < largest < _SINGLE_PRECISION_RANGE)


class _Problem:
    """Parameters are (outputs, terms + 1): weights on centred terms, then the intercept."""

    def __init__(
        self,
        design: Matrix,
        centre: Floats,
        targets: Targets,
        penalty: float,
        intercept_penalty: float,
    ) -> None:
        self.targets, self.span, self.shift = targets, None, centre
        if not sparse.issparse(design):
            design -= centre[:, None]
            n_terms, n_rows = design.shape
            has_many_terms = n_terms > max(1.5 * n_rows, MAX_FACTORED_TERMS // 4)
            if has_many_terms and n_rows <= MAX_FACTORED_TERMS:
                # The penalty keeps the weights in the span of the rows.
                self.span, design = linalg.qr(design, mode="economic", check_finite=False)
            self.shift = np.zeros(len(design))
        self.exact = self.rough = (design, design.T)
        small = design.size < _SINGLE_PRECISION_ENTRIES
        if not small and _fits_single_precision(design):
            single = design.astype(np.float32)  # a Newton direction need not be exact
            self.rough = (single, single.T)
        floor = _LEAST_PENALTY * targets.totals.sum()
        self.ridge = np.append(np.full(design.shape[0], max(penalty, floor)), intercept_penalty)
        self.preconditioner = Preconditioner(self.rough[0], self.shift, self.ridge)

    def forward(self, parameters: Floats, design: tuple[Matrix, Matrix]) -> Floats:
        weights = parameters[:, :-1]
        if sparse.issparse(design[0]):
            scores = (design[1] @ weights.T.astype(design[1].dtype, order="C")).T
        else:
            scores = weights.astype(design[0].dtype) @ design[0]
        constant = parameters[:, -1] - weights @ self.shift
        return np.add(scores, constant[:, None], dtype=scores.dtype, order="C")

    def adjoint(self, residuals: Floats, design: tuple[Matrix, Matrix]) -> Floats:
        out = np.empty((len(residuals), len(self.ridge)))
        out[:, -1] = residuals.sum(axis=1)
        out[:, :-1] = design[0].dot(residuals.T).T  # unlike @, it always releases the GIL
        if sparse.issparse(design[0]):
            out[:, :-1] -= out[:, -1:] * self.shift
        return out

    def minimise(self, offset: Floats, tol: float, max_iter: int) -> tuple[Floats, bool, int]:
        counts, totals = self.targets
        parameters = np.zeros((len(counts), len(self.ridge)))
        scores = np.broadcast_to(offset, counts.shape)
        value, total, gain = log_loss(scores, self.targets), totals.sum(), np.inf
        damping = 0.0
        for n_steps in range(1, max_iter + 1):
            p = probabilities(scores)
            gradient = self.adjoint(p * totals - counts, self.exact) + self.ridge * parameters
            forcing = min(_MAX_FORCING, (gain / total) ** 0.25)
            if damping:
                p += damping * (counts / totals.clip(TINY) - p)
            step = self._direction(p, gradient, forcing)
            gain = max(float(np.vdot(gradient, step)), 0.0)
            change = self.forward(step, self.exact)
            for length in 0.5 ** np.arange(_MAX_HALVINGS):
                moved, rescored = parameters - length * step, scores - length * change
                new = log_loss(rescored, self.targets) + 0.5 * np.vdot(moved, self.ridge * moved)
                if new <= value - _ARMIJO * length * gain + _ROUNDING * total:
                    break
            parameters, scores, value = moved, rescored, new
            # A row that is confidently wrong has slope but no curvature, so steps overshoot.
            # After one does, curvature is taken part of the way toward the labels.
            damping = _DAMPING if length < 1 else damping / _DAMPING_DECAY
            if gain <= total * max(0.01 * tol, 1e-24) * min(1, 100 * tol**0.5):
                return parameters, True, n_steps
        return parameters, False, max_iter

    def _direction(self, p: Floats, gradient: Floats, forcing: float) -> Floats:
        """Conjugate gradients. The Hessian is factored only once they have cost as much."""
        dtype = self.rough[0].dtype
        p, totals = p.astype(dtype), self.targets.totals.astype(dtype)
        step, residual, goal = np.zeros_like(gradient), gradient.copy(), None
        direction, size = np.zeros_like(step), 1.0
        self.preconditioner.update(totals * p * (1 - p))
        for _ in range(_MAX_CG_STEPS):
            if self.preconditioner.refactor_if_due():
                direction, goal = 0 * direction, None
            if goal is None:
                goal = forcing**2 * np.vdot(gradient, self.preconditioner(gradient))
            preconditioned = self.preconditioner(residual)
            size, last = float(np.vdot(residual, preconditioned)), size
            if size <= goal:
                break
            direction = preconditioned + size / last * direction
            hessian_product = curvature_product(p, totals, self.forward(direction, self.rough))
            hessian_product = self.adjoint(hessian_product, self.rough) + self.ridge * direction
            if (curvature := np.vdot(direction, hessian_product)) <= 0:
                break
            step += size / curvature * direction
            residual -= size / curvature * hessian_product
        return step
