"""Ridge logistic regression on one design with many terms, dense or sparse."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from gecpgm.common.types import Floats, Matrix
from gecpgm.fitting.solvers.loss import Targets
from gecpgm.fitting.solvers.newton import Problem, minimise
from gecpgm.fitting.solvers.preconditioner import MAX_FACTORED_TERMS, Preconditioner

_SINGLE_PRECISION_ENTRIES = 2**18  # a smaller design is not worth a second copy
_SINGLE_PRECISION_RANGE = 1e15  # squares of entries within this factor of 1 stay representable
_LEAST_PENALTY = 1e-14  # for each row: it keeps the Hessian regular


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
    start = np.zeros((len(targets.counts), len(problem.ridge)))
    least_gain = targets.totals.sum() * max(0.01 * tol, 1e-24) * min(1, 100 * tol**0.5)
    parameters, _, converged, n_steps = minimise(
        problem, targets, offset, start, least_gain, max_iter
    )
    weights = parameters[:, :-1] if problem.span is None else parameters[:, :-1] @ problem.span.T
    return WideSolution(weights, parameters[:, -1] - weights @ centre, converged, n_steps)


def _fits_single_precision(design: Matrix) -> bool:
    largest = max(design.max(), -design.min())
    return bool(1 / _SINGLE_PRECISION_RANGE < largest < _SINGLE_PRECISION_RANGE)


class _Problem(Problem):
    """Ridge logistic regression on one design matrix, in the form that `minimise` takes.

    The parameters have the shape (outputs, terms + 1): weights on centred terms, then the
    intercept.
    """

    def __init__(
        self,
        design: Matrix,
        centre: Floats,
        targets: Targets,
        penalty: float,
        intercept_penalty: float,
    ) -> None:
        self.span, self.shift = None, centre
        if not sparse.issparse(design):
            design -= centre[:, None]
            n_terms, n_rows = design.shape
            has_many_terms = n_terms > max(1.5 * n_rows, MAX_FACTORED_TERMS // 4)
            if has_many_terms and n_rows <= MAX_FACTORED_TERMS:
                # The penalty keeps the weights in the span of the rows.
                self.span, design = linalg.qr(design, mode="economic", check_finite=False)
            self.shift = np.zeros(len(design))
        self.exact = self.approximate = (design, design.T)
        small = design.size < _SINGLE_PRECISION_ENTRIES
        if not small and _fits_single_precision(design):
            single = design.astype(np.float32)  # a Newton direction need not be exact
            self.approximate = (single, single.T)
        floor = _LEAST_PENALTY * targets.totals.sum()
        self.ridge = np.append(np.full(design.shape[0], max(penalty, floor)), intercept_penalty)
        self.preconditioner = Preconditioner(self.approximate[0], self.shift, self.ridge)

    def forward(self, parameters: Floats, approximate: bool = False) -> Floats:
        design, transposed = self.approximate if approximate else self.exact
        weights = parameters[:, :-1]
        if sparse.issparse(design):
            scores = (transposed @ weights.T.astype(design.dtype, order="C")).T
        else:
            scores = weights.astype(design.dtype) @ design
        constant = parameters[:, -1] - weights @ self.shift
        return np.add(scores, constant[:, None], order="C")

    def adjoint(self, residuals: Floats, approximate: bool = False) -> Floats:
        design = (self.approximate if approximate else self.exact)[0]
        out = np.empty((len(residuals), len(self.ridge)))
        out[:, -1] = residuals.sum(axis=1)
        by_row = residuals.T.astype(design.dtype, copy=False)
        out[:, :-1] = design.dot(by_row).T  # unlike @, it always releases the GIL
        if sparse.issparse(design):
            out[:, :-1] -= out[:, -1:] * self.shift
        return out

    def shrinkage(self, parameters: Floats) -> Floats:
        return self.ridge * parameters

    def prepare(self, p: Floats, totals: Floats) -> None:
        self.preconditioner.update((totals * p * (1 - p)).astype(self.approximate[0].dtype))

    def refactor(self) -> bool:
        return self.preconditioner.refactor_if_due()

    def precondition(self, gradient: Floats) -> Floats:
        return self.preconditioner(gradient)
