"""A batch of like regions with only its own columns: the unit of work that a worker gets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gecpgm.common.types import Bools, Floats, Ints, Matrix
from gecpgm.fitting.solvers.batched import solve_batch
from gecpgm.fitting.solvers.loss import Coefficients, Targets
from gecpgm.fitting.solvers.wide import solve_wide
from gecpgm.fitting.submodels.patterns import count_patterns
from gecpgm.model.matrices import as_dense, scale_rows
from gecpgm.model.terms import Terms

# A row that observes nothing of a region keeps this share of its weight there, so that a
# class, or a whole region, that is never observed still has a finite answer: no evidence.
UNOBSERVED = 1e-10
_SMALL_TERMS = 48  # up to this many, it pays to factor each class's block of the Hessian


class SolverSettings(NamedTuple):
    penalty: float
    tol: float
    max_iter: int


@dataclass(frozen=True)
class Batch:
    """Regions with the same layout of terms, and all the data needed to fit them."""

    terms: Terms  # (regions, terms), over the rows of `functions`
    scales: Floats  # (terms,)
    functions: Matrix  # (functions, rows or patterns)
    targets: Callable[[], Targets]  # of each region, or one for all; the worker counts them
    settings: SolverSettings

    def fit(self) -> tuple[Coefficients, Floats]:
        """Return the coefficients, and the log prior (regions, outputs) of each region's rows."""
        functions, targets = self.functions, self.targets()
        if not (occurs := targets.totals.any(axis=(0, 1))).all():  # patterns that no row has
            functions = functions[:, occurs]
            targets = Targets(targets.counts[..., occurs], targets.totals[..., occurs])
        (n_regions, n_terms), (penalty, tol, max_iter) = self.terms.first.shape, self.settings
        priors = np.broadcast_to(targets.log_prior()[..., 0], (n_regions, targets.counts.shape[1]))
        if n_terms <= _SMALL_TERMS:
            dense, penalties = as_dense(functions), penalty / self.scales**2
            return solve_batch(dense, self.terms, targets, penalties, tol, max_iter), priors
        fits = [self._solve_wide(functions, targets, region) for region in range(n_regions)]
        weights, intercepts, converged, steps = map(np.array, zip(*fits, strict=True))
        return Coefficients(weights * self.scales, intercepts, converged, int(steps.max())), priors

    def _solve_wide(self, functions: Matrix, targets: Targets, region: int) -> Coefficients:
        terms = self.terms[region]
        targets = Targets(*(array[region % len(array)] for array in targets))
        as_it_is = sparse.issparse(functions) and terms.are_the_functions(functions.shape[0])
        design = functions if as_it_is else terms.evaluate(functions)
        if (self.scales != 1).any():
            design = scale_rows(design, self.scales)
        return solve_wide(design, targets, targets.log_prior(), *self.settings)


def row_targets(y: Ints, weights: Floats, n_classes: int, unobserved: Bools) -> Targets:
    """Return the targets by row. `unobserved` is (regions, rows), or (1, 1) for all."""
    counts, totals = Targets.of(y, weights, n_classes)
    shares = np.where(unobserved, UNOBSERVED, 1)[:, None]
    return Targets(counts * shares, totals * shares)


def pattern_targets(
    y: Ints,
    weights: Floats,
    n_classes: int,
    codes: Matrix,
    features: Ints,
    radix: Ints,
    can_be_unobserved: bool,
) -> Targets:
    """Return the targets of discrete regions, by their patterns of values."""
    codes = as_dense(codes)
    counts = count_patterns(codes, features, radix, y, weights, n_classes)
    if can_be_unobserved:
        counts[:, :, -1] *= UNOBSERVED  # the last pattern has every feature missing
    return Targets(counts[:, 1 if n_classes == 2 else 0 :], counts.sum(axis=1, keepdims=True))
