"""An approximate inverse of the Hessian, which speeds up `solve_wide`'s conjugate gradients."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import TINY, Floats, Matrix

MAX_FACTORED_TERMS = 2000
_CALL_OVERHEAD = 2e6  # the multiplications that a round of NumPy calls could have done
_DRAWS_A_TERM, _LEAST_DRAWS = 4, 400  # rows that estimate the Hessian
# The diagonal is mostly the penalty: in full it would spread the many eigenvalues equal to that.
_DIAGONAL_SHARE = 0.03
_MISSED_DRAW = 0.3  # of one draw's curvature, for a rare term that thinning may have lost


class Preconditioner:
    """Applies an approximate inverse Hessian to a residual.

    It starts as a diagonal. Once enough steps have been spent to justify the cost, it factors each
    class's own block instead. Either way the terms are centred under the current curvature, which
    decouples them from the intercept.
    """

    def __init__(self, design: Matrix, shift: Floats, ridge: Floats) -> None:
        self._design, self._shift, self._ridge = design, shift, ridge
        self._factors: list[Floats] | None = None
        self._n_draws = max(_DRAWS_A_TERM * design.shape[0], _LEAST_DRAWS)
        self._uses = 0

    @cached_property
    def _squares(self) -> Matrix:
        return self._design.power(2)

    @cached_property
    def _variances(self) -> Floats:
        return np.vecdot(self._design, self._design) / self._design.shape[1]

    def update(self, curvature: Floats) -> None:
        """Rebuild the diagonal and the centring for a new `curvature`, of shape (outputs, rows)."""
        self._mass = curvature.sum(axis=1, keepdims=True, dtype=float) + TINY
        self._shares = (curvature / self._mass).astype(self._design.dtype)
        self._means = self._averages(self._design)
        self._centre = (self._means - self._shift) * (self._mass / (self._mass + self._ridge[-1]))
        if sparse.issparse(self._design):
            variances = np.maximum(self._averages(self._squares) - self._means**2, 0)
        else:
            variances = self._variances
        self._diagonal = _DIAGONAL_SHARE * self._mass * variances + self._ridge[:-1]

    def _averages(self, matrix: Matrix) -> Floats:
        return np.ascontiguousarray(matrix.dot(self._shares.T).T)  # in the residuals' order

    def refactor_if_due(self) -> bool:
        n_terms, n_rows = self._design.shape
        if sparse.issparse(self._design) or n_terms > MAX_FACTORED_TERMS:
            return False
        self._uses += 1
        n_outputs = len(self._shares)
        factoring_cost = n_outputs * (
            n_terms**2 * (min(self._n_draws, n_rows) + 2 * n_terms) + 3 * _CALL_OVERHEAD
        )
        step_cost = n_terms * n_rows * (4 * n_outputs + 12) + 3 * _CALL_OVERHEAD
        if self._uses < 4 + factoring_cost / step_cost:
            return False
        self._uses, self._factors = 0, [self._factor(k) for k in range(n_outputs)]
        return True

    def _factor(self, k: int) -> Floats:
        share, mass, design = self._shares[k], self._mass[k, 0], self._design
        thinned = len(share) > self._n_draws
        rows, drawn_shares = draw_rows(share, self._n_draws)
        block = design.take(rows, axis=1)
        block -= self._means[k, :, None]
        block *= np.sqrt(drawn_shares)
        hessian = (block @ block.T).astype(float) * mass
        diagonal = np.einsum("ii->i", hessian)
        rounding = 10 * len(design) ** 0.5 * np.finfo(design.dtype).eps
        diagonal += rounding * diagonal + self._ridge[:-1]
        if thinned:
            diagonal += _MISSED_DRAW * mass / self._n_draws * self._variances
        root, failed = linalg.lapack.dpotrf(hessian.T, clean=False)
        return np.diag(np.sqrt(diagonal)) if failed else root

    def __call__(self, residual: Floats) -> Floats:
        if len(residual) > 1:  # adding the same to every class changes nothing
            residual = residual - residual.mean(axis=0)
        out = np.empty_like(residual)
        centred = np.multiply(residual[:, -1:], self._centre, out=out[:, :-1])
        np.subtract(residual[:, :-1], centred, out=centred)
        if self._factors is None:
            centred /= self._diagonal
        for k, root in enumerate(self._factors or ()):
            out[k, :-1] = linalg.lapack.dpotrs(root, centred[k])[0]
        out[:, -1] = residual[:, -1] / (self._mass[:, 0] + self._ridge[-1])
        out[:, -1] -= np.vecdot(out[:, :-1], self._centre)
        return np.subtract(out, out.mean(axis=0), out=out) if len(out) > 1 else out
