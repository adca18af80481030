"""One joint fit over all terms, penalised toward a pooled model instead of toward 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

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
from gecpgm.fitting.submodels.grouping import RegionTerms
from gecpgm.model.matrices import scale_rows
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import MAX_PRODUCT_BYTES

_NO_CHANGE = 1e100  # a penalty under which nothing moves


class Refined(NamedTuple):
    """The result of refinement: the new score is ``share * pooled + change``."""

    change: Polynomial
    share: float  # of the pooled model, which the change is added to
    penalty: float
    posterior: Posterior | None = None  # if the smooth model made the change
    converged: bool = True


class Pooled(NamedTuple):
    """A pooled model to be refined, with its out-of-fold evidence on some folds."""

    model: Polynomial
    held_out: Floats
    folds: Folds

    def as_prior_mean(self, data: Expansion) -> Posterior:
        """Start a posterior whose prior mean is this model, with a trust to be learned."""
        evidence = self.model.on_rows(data.values, data.sample.table)  # for rows in no fold
        if self.folds.splits:
            evidence[:, self.folds.rows] = self.held_out
        candidate = Candidate("pooled", self.model, evidence)
        return Posterior.empty(independent(data.sample)).adding({}, [candidate])


# It takes a penalty. Given None it learns one, and also the share of the pooled model to keep.
Refinement = Callable[[Pooled, float | None], Refined]


def refine_terms(
    data: Expansion,
    listed: RegionTerms,
    tol: float,
    max_iter: int,
    pooled: Pooled,
    penalty: float | None,
) -> Refined:
    """Refit the weights of the sub-models' own terms jointly, under one ridge penalty."""
    sample, terms, scales = data.sample, listed.terms, listed.basis.scales(listed.terms)
    n_bytes = 8 * int(terms.is_product.sum()) * len(sample)
    if n_bytes > MAX_PRODUCT_BYTES and not sparse.issparse(data.values):
        raise ValueError(
            f"Refinement is too large for memory: {len(terms):,} terms on {len(sample):,} rows "
            f"need {n_bytes / 2**30:,.1f} GiB. Use refine=None, or smaller regions."
        )
    if penalty is None:
        blocks = SmoothBasis(data).ridge(terms, scales)
        posterior = pooled.as_prior_mean(data).adding(blocks).fitted()
        variance = np.max(posterior.laplace.blocks[-1].scales / scales) ** 2
        share = posterior.prior.trusts[0]
        return Refined(posterior.correction(), share, float(1 / variance), posterior)
    design, penalty = scale_rows(terms.evaluate(data.values), scales), min(penalty, _NO_CHANGE)
    offset = log_prior_of(sample) + pooled.model.on_rows(data.values, sample.table)
    fit = solve_wide(design, targets_of(sample), offset, penalty, tol, max_iter, penalty)
    change = Polynomial(terms, fit.weights * scales, fit.intercepts)
    return Refined(change, 1.0, penalty, converged=bool(fit.converged))


def refine_smoothly(
    data: Expansion, rules: Rules, pooled: Pooled, penalty: float | None
) -> Refined:
    """Add the smooth model's terms. A `penalty` multiplies the penalties that they learn."""
    basis, sample = SmoothBasis(data), data.sample
    if penalty is None:
        start = pooled.as_prior_mean(data)
    else:
        start = Posterior.empty(sample, pooled.model.on_rows(data.values, sample.table))
    posterior = TermSearch(basis, rules).grown(start.adding(basis.additive()).fitted())
    if penalty is None:
        return Refined(posterior.correction(), posterior.prior.trusts[0], 1.0, posterior)
    penalty = min(penalty, _NO_CHANGE)
    posterior = posterior.widened(posterior.blocks, 1 / penalty)
    return Refined(posterior.correction(), 1.0, penalty, posterior)
