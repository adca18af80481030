"""Primal and dual solutions of one problem: a joint fit, penalised toward a pooled model.

The pooled model enters as an offset, so what is fitted is the change to its weights.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from gecpgm._types import Floats, Matrix
from gecpgm.bases.terms import MAX_PRODUCT_BYTES
from gecpgm.ensemble.polynomial import Polynomial
from gecpgm.ensemble.priors import Listed, Prior
from gecpgm.solvers.dual import solve_dual
from gecpgm.solvers.loss import Targets
from gecpgm.solvers.wide import solve_wide

MAX_GRAM_ROWS = 5000  # 100 MB in single precision; past it, products go through the terms


class PrimalRefiner:
    """Works on the weights, with a preconditioner, so it suits terms on any scale."""

    def __init__(
        self,
        prior: Listed,
        train: Matrix,
        held_out: Matrix,
        targets: Targets,
        tol: float,
        max_iter: int,
    ) -> None:
        n_bytes = 8 * int((prior.terms.second >= 0).sum()) * train.shape[1]
        if not sparse.issparse(train) and n_bytes > MAX_PRODUCT_BYTES:
            raise ValueError(
                f"Refinement is too large for memory: {len(prior.terms):,} terms on "
                f"{train.shape[1]:,} rows need {n_bytes / 2**30:,.1f} GiB. "
                "Use refine=None, or smaller regions."
            )
        self._prior, self._train, self._held_out = prior, train, held_out
        self._targets, self._limits = targets, (tol, max_iter)
        self.converged = True

    def fit(self, offset: Floats, penalty: float) -> Floats:
        """Refit, and return the change in the held-out rows' scores."""
        design = self._prior.features(self._train).astype(float, copy=False)
        weights, intercept, self.converged, _ = solve_wide(
            design, self._targets, offset, penalty, *self._limits, intercept_penalty=penalty
        )
        self._change = Polynomial(self._prior.terms, weights * self._prior.scales, intercept)
        return self._change.evaluate(self._held_out)

    def change(self) -> Polynomial:
        return self._change


class DualRefiner:
    """Works on a coefficient a row, so that the number of terms hardly matters."""

    def __init__(
        self,
        priors: Sequence[Prior],
        train: Matrix,
        held_out: Matrix,
        targets: Targets,
        tol: float,
        max_iter: int = 50,
    ) -> None:
        self._priors, self._targets = priors, targets.astype(train.dtype)
        self._limits, self.converged = (tol, max_iter), True
        self._features = [prior.features(train) for prior in priors]
        self._on_train = self._operator(self._features)
        self._on_held_out = self._operator([prior.features(held_out) for prior in priors])
        self.coefficients = np.zeros_like(self._targets.counts)
        self._history: dict[float, Floats] = {}

    def _operator(self, features: Sequence[Matrix]) -> Callable[[Floats], Floats]:
        """From coefficients to scores. The 1 is the intercept's term."""
        parts = list(zip(self._priors, self._features, features, strict=True))
        if self._features[0].shape[1] > MAX_GRAM_ROWS:
            return lambda c: sum(
                (p.product(c, a, b) for p, a, b in parts), c.sum(axis=1, keepdims=True)
            )
        gram = parts[0][0].gram(*parts[0][1:])
        for prior, left, right in parts[1:]:
            gram += prior.gram(left, right)
        gram += 1
        return lambda coefficients: coefficients @ gram

    def fit(self, offset: Floats, penalty: float) -> Floats:
        """Refit, and return the change in the held-out rows' scores."""
        offset = offset.astype(self.coefficients.dtype)
        self.coefficients, self.converged = solve_dual(
            self._on_train, self._targets, offset, penalty, self.coefficients, *self._limits
        )
        self._history[penalty] = self.coefficients
        return self._on_held_out(self.coefficients).astype(float)

    def settle(self, penalty: float) -> Floats:
        """Go back to an earlier fit, and let go of the Gram matrices."""
        del self._on_train, self._on_held_out
        self.coefficients = self._history[penalty]
        return self.coefficients

    def change(self) -> Polynomial:
        intercept = self.coefficients.sum(axis=1, dtype=float)
        parts = [
            Polynomial(*prior.weights(self.coefficients, features), intercept * (i == 0))
            for i, (prior, features) in enumerate(zip(self._priors, self._features, strict=True))
        ]
        return Polynomial.combine(parts, [1.0] * len(parts))
