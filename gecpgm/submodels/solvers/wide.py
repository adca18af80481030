"""Preconditioned Newton-CG on one wide problem, dense or sparse."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from gecpgm._types import Floats, Matrix
from gecpgm.submodels.solvers.logistic import Targets, curvature_product, log_loss, probabilities

_MAX_FACTORED_TERMS = 2000
_SINGLE_PRECISION_ENTRIES = 2**18

Operator = Callable[[Floats], Floats]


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
            if len(design) > 1.5 * design.shape[1] and design.shape[1] <= _MAX_FACTORED_TERMS:
                # The penalty keeps the weights in the span of the rows.
                self.span, design = linalg.qr(design, mode="economic", check_finite=False)
            self.shift = np.zeros(len(design))
        self.exact = self.rough = (design, design.T)
        small = design.size < _SINGLE_PRECISION_ENTRIES
        if not small and 1e-15 < max(design.max(), -design.min()) < 1e15:
            single = design.astype(np.float32)  # a Newton direction need not be exact
            self.rough = (single, single.T)
        self.squares = self.rough[0].power(2) if sparse.issparse(design) else None
        floor = 1e-14 * targets.totals.sum()
        self.ridge = np.append(np.full(design.shape[0], max(penalty, floor)), last)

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
        out[:, :-1] = (design[0] @ residuals.T).T
        if sparse.issparse(design[0]):
            out[:, :-1] -= out[:, -1:] * self.shift
        return out

    def minimise(self, offset: Floats, tol: float, max_iter: int) -> tuple[Floats, bool, int]:
        counts, totals = self.targets
        parameters = np.zeros((len(counts), len(self.ridge)))
        scores = np.broadcast_to(offset, counts.shape)
        value, total, gain = log_loss(scores, self.targets), totals.sum(), np.inf
        for n_steps in range(1, max_iter + 1):
            p = probabilities(scores)
            gradient = self.adjoint(p * totals - counts, self.exact) + self.ridge * parameters
            precision = min(0.3, (gain / total) ** 0.25)
            step = self._direction(p, gradient, precision)
            gain = max(float(np.vdot(gradient, step)), 0.0)
            change = self.forward(step, self.exact)
            for length in 0.5 ** np.arange(30):
                moved, rescored = parameters - length * step, scores - length * change
                new = log_loss(rescored, self.targets) + 0.5 * np.vdot(moved, self.ridge * moved)
                if new <= value - 1e-4 * length * gain + 1e-13 * total:
                    break
            parameters, scores, value = moved, rescored, new
            if gain <= total * max(0.01 * tol, 1e-24) * min(1, 100 * tol**0.5):
                return parameters, True, n_steps
        return parameters, False, max_iter

    def _direction(self, p: Floats, gradient: Floats, precision: float) -> Floats:
        precondition = self._preconditioner(self.targets.totals * p * (1 - p))
        dtype = self.rough[0].dtype
        p, totals = p.astype(dtype), self.targets.totals.astype(dtype)
        step, residual = np.zeros_like(gradient), gradient.copy()
        heading = precondition(residual)
        size = first = np.vdot(residual, heading)
        for _ in range(200):
            bent = curvature_product(p, totals, self.forward(heading, self.rough))
            bent = self.adjoint(bent, self.rough) + self.ridge * heading
            curvature = np.vdot(heading, bent)
            if curvature <= 0:
                break
            step += size / curvature * heading
            residual -= size / curvature * bent
            fresh = precondition(residual)
            size, last = np.vdot(residual, fresh), size
            if size <= precision**2 * first:
                break
            heading = fresh + size / last * heading
        return step

    def _preconditioner(self, curvature: Floats) -> Operator:
        """An inverse of each class's own block of the Hessian, or of its diagonal."""
        design = self.rough[0]
        mass = curvature.sum(axis=1, keepdims=True) + 1e-300
        shares = (curvature / mass).astype(design.dtype)
        means = (design @ shares.T).T
        if self.squares is None and len(design) <= _MAX_FACTORED_TERMS:
            solve = self._factored(shares, means, mass)
        else:
            if self.squares is None:
                squares = np.array([np.einsum("ij,ij,j->i", design, design, s) for s in shares])
            else:
                squares = (self.squares @ shares.T).T
            # Mostly the penalty: the full diagonal spreads out the many eigenvalues equal to it.
            diagonal = 0.03 * mass * np.maximum(squares - means**2, 0) + self.ridge[:-1]

            def solve(residual: Floats) -> Floats:
                return residual / diagonal

        lever = (means - self.shift) * (mass / (mass + self.ridge[-1]))

        def apply(residual: Floats) -> Floats:
            if len(residual) > 1:  # adding the same to every class changes nothing
                residual = residual - residual.mean(axis=0)
            out = np.empty_like(residual)
            out[:, :-1] = solve(residual[:, :-1] - residual[:, -1:] * lever)
            out[:, -1] = residual[:, -1] / (mass[:, 0] + self.ridge[-1])
            out[:, -1] -= np.vecdot(out[:, :-1], lever)
            return out - out.mean(axis=0) if len(out) > 1 else out

        return apply

    def _factored(self, shares: Floats, means: Floats, mass: Floats) -> Operator:
        design, factors = self.rough[0], []
        n_draws = max(4 * len(design), 400)
        for share, mean, total in zip(shares, means, mass[:, 0], strict=True):
            # Rows with much curvature are all kept; the rest are thinned, evenly.
            chance = np.minimum(share * n_draws, 1) if len(share) > n_draws else np.ones_like(share)
            rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chance, dtype=float)), prepend=0))
            block = (design[:, rows] - mean[:, None]) * np.sqrt(share[rows] / chance[rows])
            hessian = (block @ block.T).astype(float) * total
            diagonal = np.einsum("ii->i", hessian)
            diagonal += 100 * np.finfo(design.dtype).eps * diagonal + self.ridge[:-1]
            if len(rows) < len(share):  # a rare term may have been thinned away altogether
                diagonal += 0.3 * total / n_draws * self._typical()
            factors.append(linalg.cho_factor(hessian, overwrite_a=True, check_finite=False))

        def solve(residual: Floats) -> Floats:
            pairs = zip(factors, residual, strict=True)
            return np.array([linalg.cho_solve(f, row, check_finite=False) for f, row in pairs])

        return solve

    def _typical(self) -> Floats:
        if not hasattr(self, "_variances"):
            design = self.exact[0]
            self._variances = np.vecdot(design, design) / design.shape[1]
        return self._variances
