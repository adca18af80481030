"""One joint fit over all terms, penalised toward a pooled model instead of toward 0.

The pooled model enters as an offset, so what is fitted is the change to its weights.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gecpgm._types import Floats, Matrix
from gecpgm.bases.terms import MAX_PRODUCT_BYTES
from gecpgm.ensemble.polynomial import Polynomial
from gecpgm.ensemble.priors import Listed, Prior
from gecpgm.solvers.dual import solve_dual
from gecpgm.solvers.loss import Targets
from gecpgm.solvers.wide import solve_wide

MAX_GRAM_ROWS = 5000


class TermRefiner:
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
        self._change = Polynomial(self._prior.terms, weights * self._prior.spreads, intercept)
        return self._change.evaluate(self._held_out)

    def change(self) -> Polynomial:
        return self._change


class RowRefiner:
    """Works on a coefficient a row, so that the number of terms hardly matters."""

    def __init__(
        self, priors: Sequence[Prior], train: Matrix, held_out: Matrix, targets: Targets, tol: float
    ) -> None:
        self._priors, self._targets, self._tol = priors, targets.astype(train.dtype), tol
        self._features = [prior.features(train) for prior in priors]
        self._on_train = self._operator(self._features)
        self._on_held_out = self._operator([prior.features(held_out) for prior in priors])
        self.coefficients = np.zeros_like(self._targets.counts)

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
        self.coefficients = solve_dual(
            self._on_train, self._targets, offset, penalty, self.coefficients, self._tol
        )
        return self._on_held_out(self.coefficients).astype(float)

    def change(self) -> Polynomial:
        intercept = self.coefficients.sum(axis=1, dtype=float)
        parts = [
            Polynomial(*prior.weights(self.coefficients, features), intercept * (i == 0))
            for i, (prior, features) in enumerate(zip(self._priors, self._features, strict=True))
        ]
        return Polynomial.combine(parts, [1.0] * len(parts))


class Choice(NamedTuple):
    loss: float
    penalty: float
    scores: Floats  # out of fold


def descend(
    fit: Callable[[float], Floats],
    judge: Callable[[Floats], float],
    start: float,
    n_rungs: int,
    price: float = 0.0,
    patience: float = 0.0,
) -> Choice:
    """Lower the penalty by factors of 4, and keep the rung with the least held-out loss.

    Each rung down must gain `price`. The search ends at a loss `patience` above the best:
    features that tell little alone and much together give a plateau before the loss falls.
    """
    best, best_rung = Choice(judge(scores := fit(start)), start, scores), 0
    for rung in range(1, n_rungs):
        penalty = start / 4**rung
        loss = judge(scores := fit(penalty))
        if loss + price * (rung - best_rung) < best.loss:
            best, best_rung = Choice(loss, penalty, scores), rung
        elif loss >= best.loss + patience:
            break
    return best
