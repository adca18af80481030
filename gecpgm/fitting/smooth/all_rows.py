"""A long table's last step: the weights are fitted to all its rows, in passes over its chunks.

Variances, trusts and tests are learned on drawn rows. They describe the function and not the
sample, so more rows would change them little. But each weight gains from every row.

A pass returns the loss and its gradient, which is as long as the weights however many the rows. The
drawn rows' Hessian is nearly that of all. So a quasi-Newton method that starts from it needs few
passes (L-BFGS; Nocedal and Wright, 2006, 7.2).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from gecpgm.common.types import Floats
from gecpgm.data import Sample
from gecpgm.data.chunks import Chunks
from gecpgm.data.preprocessing import Preprocessor
from gecpgm.data.table import blocks
from gecpgm.fitting.folds import log_prior_of, targets_of
from gecpgm.fitting.resources import Deadline, OutOfTime, one_blas_thread
from gecpgm.fitting.smooth.blocks import SINGLE, Block, Cells
from gecpgm.fitting.smooth.laplace import ByTerms, adjoint, coupled_curvature, forward
from gecpgm.fitting.smooth.monotone import Signs
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.solvers.loss import Targets, log_loss, probabilities
from gecpgm.fitting.solvers.newton import Problem
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import as_dense

_AT_ONCE = 2**23  # values of functions; few large arrays cost less to allocate than many small
_MAX_PASSES = 200  # three to five are usual, and dozens with all pairs
_LEAST_GAIN = 10.0  # nats; a step that promises less is taken unchecked, and leaves under one


class _Sums(NamedTuple):
    """What a pass returns."""

    loss: float
    gradient: Floats  # (outputs, weights)
    cell_curvatures: Floats  # (outputs, cells): the Hessian's diagonal for the blocks of cells

    @staticmethod
    def add(parts: list[_Sums]) -> _Sums:
        losses, gradients, curvatures = zip(*parts, strict=True)
        return _Sums(sum(losses), np.sum(gradients, axis=0), np.sum(curvatures, axis=0))


@dataclass(frozen=True)
class _Model:
    """What a worker needs to score a chunk: only the functions in use, and blocks without rows."""

    preprocessor: Preprocessor
    features: list[int]
    functions: BasisFunctions
    blocks: list[Block]
    fixed: Polynomial  # the log prior and the prior mean

    @classmethod
    def of(cls, posterior: Posterior, signs: Signs) -> _Model:
        fixed = posterior.prior.mean.shifted(log_prior_of(posterior.sample))
        whole = Polynomial.combine([posterior.correction(), fixed], [1, 1])
        features = whole.features(signs.functions) or [0]
        positions = np.cumsum(np.isin(signs.functions.owner, features)) - 1
        empty = [b.take(np.arange(0)).renumbered(positions) for b in posterior.laplace.blocks]
        functions = signs.functions.select(features)
        return cls(signs.preprocessor, features, functions, empty, fixed.renumbered(positions))

    def on_chunk(
        self, weights: Floats, n_jobs: int | None, deadline: Deadline, chunk: Sample
    ) -> _Sums:
        """Add up a chunk's raw rows, a few at a time, on threads."""
        width = len(self.functions) + sum(
            len(b.values) for b in self.blocks if not isinstance(b, Cells)
        )
        parts = (chunk.take(rows) for rows in blocks(len(chunk), width, _AT_ONCE))
        tasks = (delayed(self._on_rows)(weights, deadline, part) for part in parts)
        with one_blas_thread():
            return _Sums.add(Parallel(n_jobs, require="sharedmem")(tasks))

    def _on_rows(self, weights: Floats, deadline: Deadline, rows: Sample) -> _Sums:
        deadline.check()
        table, targets = self.preprocessor.apply(rows.table), targets_of(rows)
        values = as_dense(self.functions.transform(table.select(self.features), SINGLE))
        on_rows = [block.on_table(table, values) for block in self.blocks]
        scores = forward(on_rows, weights) + self.fixed.evaluate(values)
        scores += 0 if rows.offset is None else rows.offset
        gradient = adjoint(on_rows, probabilities(scores) * targets.totals - targets.counts)
        return _Sums(
            log_loss(scores, targets), gradient, _cell_curvatures(on_rows, scores, targets)
        )


def _cell_curvatures(on_rows: list[Block], scores: Floats, targets: Targets) -> Floats:
    """Return the curvature of each cell. Drawn rows cannot tell it, since a cell holds so few."""
    if not (cells := [block for block in on_rows if isinstance(block, Cells)]):
        return np.zeros((len(scores), 0))
    curvature = coupled_curvature(probabilities(scores), targets.totals)[0]
    return np.hstack([block.mean_squares(curvature.T).T for block in cells])


class _QuasiNewton(ByTerms):
    """The drawn rows' Hessian, corrected by what each pass over all the rows has shown."""

    _secants: tuple[tuple[Floats, Floats], ...] = ()  # a step, and the gradient's change over it
    scale = 1.0  # shortens steps if the drawn rows are too few to show every weight's curvature

    def learn(self, step: Floats, change: Floats) -> None:
        if np.vdot(step, change) > 0:  # as it is, but for rounding
            self._secants += ((step, change),)
            expected = np.vdot(change, super().precondition(change))
            self.scale = min(float(np.vdot(step, change) / expected), 1.0)

    def set_cell_curvatures(self, curvatures: Floats) -> None:
        ends = np.cumsum([len(block) for block in self._cells], dtype=int)
        self._cell_variances = [1 / (1 + each) for each in np.split(curvatures, ends, axis=1)[:-1]]

    def precondition(self, gradient: Floats) -> Floats:
        shares = []
        for step, change in reversed(self._secants):
            shares.append(np.vdot(step, gradient) / np.vdot(step, change))
            gradient = gradient - shares[-1] * change
        direction = self.scale * super().precondition(gradient)
        for (step, change), share in zip(self._secants, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / np.vdot(step, change)) * step
        return direction


def _descent(
    measure: Callable[[Floats], _Sums], hessian: _QuasiNewton, bounded: Problem, weights: Floats
) -> Iterator[Floats]:
    """Yield ever better standardised weights, until one more pass would gain little.

    A step that fails needs no line search: the curvature that it shows shortens the next.
    """

    def objective(at: Floats) -> tuple[float, Floats]:
        sums = measure(at)
        hessian.set_cell_curvatures(sums.cell_curvatures)
        return sums.loss + np.vdot(at, at) / 2, sums.gradient + at

    value, gradient = objective(weights)
    for _ in range(_MAX_PASSES - 1):
        trial = bounded.feasible(weights - hessian.precondition(gradient))
        if (gain := np.vdot(gradient, weights - trial) / 2) <= _LEAST_GAIN * hessian.scale:
            yield trial if gain > 0 else weights
            return
        new_value, new_gradient = objective(trial)
        hessian.learn(trial - weights, new_gradient - gradient)
        if new_value < value:
            weights, value, gradient = trial, new_value, new_gradient
            yield weights


def fitted_to_all_rows(
    posterior: Posterior,
    signs: Signs,
    chunks: Callable[[list[int]], Chunks],
    total_weight: float,
    n_jobs: int | None,
    deadline: Deadline,
) -> Posterior:
    """Return the posterior with its weights refitted to all of a table's rows, if time allows.

    `chunks` returns the table as samples of raw rows, in which some features are encoded.
    """
    model, best = _Model.of(posterior, signs), posterior
    bound = replace(posterior, prior=replace(posterior.prior, signs=signs if signs.signs else None))
    totals = posterior.targets.totals * (total_weight / posterior.sample.weights.sum())
    with suppress(OutOfTime):
        deadline.check()
        rows = chunks(model.features)
        hessian = _QuasiNewton(posterior.laplace.blocks, probabilities(posterior.scores), totals)

        def measure(weights: Floats) -> _Sums:
            on_chunk = partial(model.on_chunk, weights, n_jobs, deadline)
            return rows.add_up("Fitting all rows", on_chunk, _Sums.add)

        for weights in _descent(measure, hessian, bound.bounded(hessian), posterior.standardised):
            best = bound.at(hessian, weights)
    return best
