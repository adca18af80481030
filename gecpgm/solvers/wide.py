"""Preconditioned Newton-CG on one wide problem, dense or sparse."""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse

from gecpgm._types import Floats, Matrix
from gecpgm.solvers.loss import Targets, curvature_product, log_loss, probabilities
from gecpgm.solvers.preconditioner import MAX_FACTORED_TERMS, Preconditioner

_MAX_CG_STEPS = 300  # past this a new Newton step gains more than a better direction
_MAX_HALVINGS = 30
_SINGLE_PRECISION_ENTRIES = 2**18  # a smaller design is not worth a second copy


def solve_wide(
    design: Matrix,
    targets: Targets,
    offset: Floats,
    penalty: float,
    tol: float,
    max_iter: int,
    intercept_penalty: float = 0.0,
) -> tuple[Floats, Floats, bool, int]:
    """Fit ``offset + weights @ design + intercepts``; a dense design is overwritten.

    `design` is (terms, rows). `intercept_penalty` applies to the score at the mean row.
    Returns weights (outputs, terms), intercepts, whether it converged, and the steps taken.
    """
    centre = design @ targets.totals[0] / targets.totals.sum()
    problem = _Problem(design, centre, targets, penalty, intercept_penalty)
    parameters, converged, n_steps = problem.minimise(offset, tol, max_iter)
    weights = parameters[:, :-1] if problem.span is None else parameters[:, :-1] @ problem.span.T
    return weights, parameters[:, -1] - weights @ centre, converged, n_steps


class _Problem:
    """Parameters are (outputs, terms + 1): weights on centred terms, then the intercept."""

    def __init__(
        self, design: Matrix, centre: Floats, targets: Targets, penalty: float, last: float
    ) -> None:
        self.targets, self.span, self.shift = targets, None, centre
        if not sparse.issparse(design):
            design -= centre[:, None]
            n_terms, n_rows = design.shape
            if (
                n_terms > max(1.5 * n_rows, MAX_FACTORED_TERMS // 4)
                and n_rows <= MAX_FACTORED_TERMS
            ):
                # The penalty keeps the weights in the span of the rows.
                self.span, design = linalg.qr(design, mode="economic", check_finite=False)
            self.shift = np.zeros(len(design))
        self.exact = self.rough = (design, design.T)
        small = design.size < _SINGLE_PRECISION_ENTRIES
        if not small and 1e-15 < max(design.max(), -design.min()) < 1e15:
            single = design.astype(np.float32)  # a Newton direction need not be exact
            self.rough = (single, single.T)
        floor = 1e-14 * targets.totals.sum()
        self.ridge = np.append(np.full(design.shape[0], max(penalty, floor)), last)
        self.inverse = Preconditioner(self.rough[0], self.shift, self.ridge)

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
            precision = min(0.3, (gain / total) ** 0.25)
            if damping:
                p += damping * (counts / totals.clip(1e-300) - p)
            step = self._direction(p, gradient, precision)
            gain = max(float(np.vdot(gradient, step)), 0.0)
            change = self.forward(step, self.exact)
            for length in 0.5 ** np.arange(_MAX_HALVINGS):
                moved, rescored = parameters - length * step, scores - length * change
                new = log_loss(rescored, self.targets) + 0.5 * np.vdot(moved, self.ridge * moved)
                if new <= value - 1e-4 * length * gain + 1e-13 * total:
                    break
            parameters, scores, value = moved, rescored, new
            # A row that is confidently wrong has slope but no curvature, so steps overshoot.
            # After one does, curvature is taken part of the way toward the labels.
            damping = 0.3 if length < 1 else damping / 3
            if gain <= total * max(0.01 * tol, 1e-24) * min(1, 100 * tol**0.5):
                return parameters, True, n_steps
        return parameters, False, max_iter

    def _direction(self, p: Floats, gradient: Floats, precision: float) -> Floats:
        """Conjugate gradients. The Hessian is factored only once they have cost as much."""
        dtype = self.rough[0].dtype
        p, totals = p.astype(dtype), self.targets.totals.astype(dtype)
        step, residual, goal = np.zeros_like(gradient), gradient.copy(), None
        direction, size = np.zeros_like(step), 1.0
        self.inverse.update(totals * p * (1 - p))
        for _ in range(_MAX_CG_STEPS):
            if self.inverse.refactor_if_due():
                direction, goal = 0 * direction, None
            if goal is None:
                goal = precision**2 * np.vdot(gradient, self.inverse(gradient))
            preconditioned = self.inverse(residual)
            size, last = float(np.vdot(residual, preconditioned)), size
            if size <= goal:
                break
            direction = preconditioned + size / last * direction
            curved = curvature_product(p, totals, self.forward(direction, self.rough))
            curved = self.adjoint(curved, self.rough) + self.ridge * direction
            if (curvature := np.vdot(direction, curved)) <= 0:
                break
            step += size / curvature * direction
            residual -= size / curvature * curved
        return step
