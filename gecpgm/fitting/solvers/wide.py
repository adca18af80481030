"""Ridge logistic regression on one design with many terms, dense or sparse."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import TINY, Floats, Matrix
from gecpgm.fitting.solvers.cholesky import Cholesky
from gecpgm.fitting.solvers.loss import Coefficients, Targets, without_common_part
from gecpgm.fitting.solvers.newton import Problem, minimise

_SINGLE_PRECISION_ENTRIES = 2**18  # a smaller design is not worth a second copy
_SINGLE_PRECISION_RANGE = 1e15  # squares of entries within this factor of 1 stay representable
_LEAST_PENALTY = 1e-14  # for each row: it keeps the Hessian regular
_MAX_FACTORED_TERMS = 2000
_CALL_OVERHEAD = 2e6  # the multiplications that a round of NumPy calls could have done
_DRAWS_A_TERM, _LEAST_DRAWS = 4, 400  # rows that estimate the Hessian
# The diagonal is mostly the penalty: in full it would spread the many eigenvalues equal to that.
_DIAGONAL_SHARE = 0.03
_MISSED_DRAW = 0.3  # of one draw's curvature, for a rare term that thinning may have lost


def solve_wide(
    design: Matrix,
    targets: Targets,
    offset: Floats,
    penalty: float,
    tol: float,
    max_iter: int,
    intercept_penalty: float = 0.0,
) -> Coefficients:
    """Fit ``offset + weights @ design + intercepts``; a dense design is overwritten.

    `design` is (terms, rows). `intercept_penalty` applies to the score at the mean row.
    """
    total = targets.totals.sum()
    centre = design @ targets.totals[0] / total
    problem = _Problem(design, centre, max(penalty, _LEAST_PENALTY * total), intercept_penalty)
    start = np.zeros((len(targets.counts), len(problem.ridge)))
    least_gain = total * max(0.01 * tol, 1e-24) * min(1, 100 * tol**0.5)
    solution = minimise(problem, targets, offset, start, least_gain, max_iter)
    parameters, _, converged, n_steps = solution
    weights = parameters[:, :-1] if problem.span is None else parameters[:, :-1] @ problem.span.T
    intercepts = parameters[:, -1] - weights @ centre
    return Coefficients(weights, intercepts, np.array(converged), n_steps)


class _Problem(Problem):
    """Ridge logistic regression on one design matrix, in the form that `minimise` takes.

    The parameters have the shape (outputs, terms + 1): weights on centred terms, then the
    intercept.

    The preconditioner starts as a diagonal. Once enough steps have been spent to justify the cost,
    it factors each class's own block instead. Either way the terms are centred under the current
    curvature, which decouples them from the intercept.
    """

    def __init__(
        self, design: Matrix, centre: Floats, penalty: float, intercept_penalty: float
    ) -> None:
        self.span, self.shift = None, centre
        if not sparse.issparse(design):
            design -= centre[:, None]
            n_terms, n_rows = design.shape
            has_many_terms = n_terms > max(1.5 * n_rows, _MAX_FACTORED_TERMS // 4)
            if has_many_terms and n_rows <= _MAX_FACTORED_TERMS:
                # The penalty keeps the weights in the span of the rows.
                self.span, design = linalg.qr(design, mode="economic", check_finite=False)
            self.shift = np.zeros(len(design))
        self.exact = self.approximate = (design, design.T)
        if design.size >= _SINGLE_PRECISION_ENTRIES:
            largest = max(design.max(), -design.min())
            if 1 / _SINGLE_PRECISION_RANGE < largest < _SINGLE_PRECISION_RANGE:
                single = design.astype(np.float32)  # a Newton direction need not be exact
                self.approximate = (single, single.T)
        self.ridge = np.append(np.full(design.shape[0], penalty), intercept_penalty)
        self._design, self._uses = self.approximate[0], 0
        self._n_draws = max(_DRAWS_A_TERM * design.shape[0], _LEAST_DRAWS)
        self._factors: dict[int, Cholesky] = {}  # by output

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

    @cached_property
    def _squares(self) -> Matrix:
        return self._design.power(2)

    @cached_property
    def _variances(self) -> Floats:
        return np.vecdot(self._design, self._design) / self._design.shape[1]

    def _averages(self, matrix: Matrix) -> Floats:
        return np.ascontiguousarray(matrix.dot(self._shares.T).T)  # in the residuals' order

    def prepare(self, p: Floats, totals: Floats) -> None:
        curvature = totals * p * (1 - p)
        self._mass = curvature.sum(axis=1, keepdims=True) + TINY
        self._shares = (curvature / self._mass).astype(self._design.dtype)
        self._means = self._averages(self._design)
        self._centre = (self._means - self.shift) * (self._mass / (self._mass + self.ridge[-1]))
        if sparse.issparse(self._design):
            variances = np.maximum(self._averages(self._squares) - self._means**2, 0)
        else:
            variances = self._variances
        self._diagonal = _DIAGONAL_SHARE * self._mass * variances + self.ridge[:-1]

    def refactor(self) -> bool:
        (n_terms, n_rows), n_outputs = self._design.shape, len(self._shares)
        if sparse.issparse(self._design) or n_terms > _MAX_FACTORED_TERMS:
            return False
        self._uses += 1
        block_cost = n_terms**2 * (min(self._n_draws, n_rows) + 2 * n_terms) + 3 * _CALL_OVERHEAD
        step_cost = n_terms * n_rows * (4 * n_outputs + 12) + 3 * _CALL_OVERHEAD
        if self._uses < 4 + n_outputs * block_cost / step_cost:
            return False
        self._uses, self._factors = 0, {}
        for k in range(n_outputs):
            with suppress(linalg.LinAlgError):  # that class keeps its diagonal
                self._factors[k] = self._factor(k)
        return True

    def _factor(self, k: int) -> Cholesky:
        mass, ridge = self._mass[k, 0], self.ridge[:-1]
        rows, shares = draw_rows(self._shares[k], self._n_draws)
        block = self._design.take(rows, axis=1)
        block -= self._means[k, :, None]
        block *= np.sqrt(shares)
        if self._design.shape[1] > self._n_draws:
            ridge = ridge + _MISSED_DRAW * mass / self._n_draws * self._variances
        rounding = 10 * len(block) ** 0.5 * np.finfo(block.dtype).eps
        return Cholesky((block @ block.T).astype(float) * mass, ridge, rounding)

    def precondition(self, gradient: Floats) -> Floats:
        gradient = without_common_part(gradient)
        step, centred = np.empty_like(gradient), gradient[:, :-1] - gradient[:, -1:] * self._centre
        np.divide(centred, self._diagonal, out=step[:, :-1])
        for k, factor in self._factors.items():
            step[k, :-1] = factor.solve(centred[k])
        step[:, -1] = gradient[:, -1] / (self._mass[:, 0] + self.ridge[-1])
        step[:, -1] -= np.vecdot(step[:, :-1], self._centre)
        return without_common_part(step)
