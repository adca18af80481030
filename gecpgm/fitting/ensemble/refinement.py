"""One joint fit over all terms, penalised toward a pooled model instead of toward 0."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from gecpgm.common.types import Floats
from gecpgm.data.repeats import independent
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.folds import Folds, log_prior_of, targets_of
from gecpgm.fitting.smooth.basis import SmoothBasis
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.smooth.prior import Candidate
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.fitting.smooth.search import TermSearch
from gecpgm.fitting.solvers.wide import solve_wide
from gecpgm.model.matrices import scale_rows
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import MAX_PRODUCT_BYTES, Terms

NO_CHANGE = 1e100  # a penalty under which nothing moves


class Refined(NamedTuple):
    """The result of refinement: the new score is ``share * pooled + change``."""

    change: Polynomial
    share: float  # of the pooled model, which the change is added to
    penalty: float
    posterior: Posterior | None = None  # if the smooth model made the change
    converged: bool = True


class Refinement(Protocol):
    """A way to refit a pooled model's weights jointly."""

    def __call__(self, pooled: Polynomial, held_out: Floats, folds: Folds) -> Refined:
        """Refine a pooled model, whose out-of-fold evidence on `folds` is `held_out`."""


def _learning_the_share(
    data: Expansion, pooled: Polynomial, held_out: Floats, folds: Folds
) -> Posterior:
    """Start a posterior whose prior mean is the pooled model, with a trust to be learned."""
    evidence = pooled.on_rows(data.values, data.sample.table)  # for rows that no fold holds out
    if folds.splits:
        evidence[:, folds.rows] = held_out
    return Posterior.empty(independent(data.sample)).adding(
        {}, [Candidate("pooled", pooled, evidence)]
    )


@dataclass(frozen=True)
class OfTerms:
    """Refits the weights of the sub-models' own terms jointly, under one ridge penalty.

    If `penalty` is None it is learned, and so is the share of the pooled model to keep.
    """

    data: Expansion
    terms: Terms
    scales: Floats
    penalty: float | None
    tol: float
    max_iter: int

    def __call__(self, pooled: Polynomial, held_out: Floats, folds: Folds) -> Refined:
        n_bytes = 8 * int(self.terms.is_product.sum()) * len(self.data.sample)
        if n_bytes > MAX_PRODUCT_BYTES and not sparse.issparse(self.data.values):
            raise ValueError(
                f"Refinement is too large for memory: {len(self.terms):,} terms on "
                f"{len(self.data.sample):,} rows need {n_bytes / 2**30:,.1f} GiB. "
                "Use refine=None, or smaller regions."
            )
        if self.penalty is None:
            return self._learned(pooled, held_out, folds)
        sample, values, penalty = self.data.sample, self.data.values, min(self.penalty, NO_CHANGE)
        design = scale_rows(self.terms.evaluate(values), self.scales)
        offset = log_prior_of(sample) + pooled.on_rows(values, sample.table)
        weights, intercepts, converged, _ = solve_wide(
            design, targets_of(sample), offset, penalty, self.tol, self.max_iter, penalty
        )
        change = Polynomial(self.terms, weights * self.scales, intercepts)
        return Refined(change, 1.0, penalty, converged=converged)

    def _learned(self, pooled: Polynomial, held_out: Floats, folds: Folds) -> Refined:
        blocks = SmoothBasis(self.data).ridge(self.terms, self.scales)
        posterior = _learning_the_share(self.data, pooled, held_out, folds).adding(blocks).fitted()
        variance = np.max(posterior.laplace.blocks[-1].scales / self.scales) ** 2
        return Refined(
            posterior.correction(), posterior.prior.trusts[0], float(1 / variance), posterior
        )


@dataclass(frozen=True)
class Smooth:
    """Refines a pooled model by adding the smooth model's terms to it.

    `penalty` multiplies the penalties that the smooth model learns. If it is None they are left as
    they are, and the share of the pooled model to keep is learned.
    """

    data: Expansion
    rules: Rules
    penalty: float | None

    def __call__(self, pooled: Polynomial, held_out: Floats, folds: Folds) -> Refined:
        basis, sample = SmoothBasis(self.data), self.data.sample
        if self.penalty is None:
            start = _learning_the_share(self.data, pooled, held_out, folds)
        else:
            start = Posterior.empty(sample, pooled.on_rows(self.data.values, sample.table))
        posterior = TermSearch(basis, self.rules).grown(start.adding(basis.additive()).fitted())
        if self.penalty is None:
            return Refined(posterior.correction(), posterior.prior.trusts[0], 1.0, posterior)
        penalty = min(self.penalty, NO_CHANGE)
        posterior = posterior.widened(posterior.blocks, 1 / penalty)
        return Refined(posterior.correction(), 1.0, penalty, posterior)
