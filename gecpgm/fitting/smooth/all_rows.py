"""A long table's last step: the weights are fitted to all its rows, in passes over its chunks.

Variances, trusts and tests are learned on drawn rows. They describe the function and not the
sample, so more rows would change them little. But each weight gains from every row.

A pass returns the loss and its gradient, or the Hessian times a direction. Either is as long as the
weights, however many the rows. The drawn rows' Hessian is nearly that of all, so with it as the
preconditioner, Newton's method needs few passes.
"""

from __future__ import annotations

from collections.abc import Callable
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
from gecpgm.fitting.deadline import Deadline, OutOfTime
from gecpgm.fitting.folds import log_prior_of, targets_of
from gecpgm.fitting.parallel import one_blas_thread
from gecpgm.fitting.smooth.blocks import SINGLE, Block, Cells
from gecpgm.fitting.smooth.laplace import ByTerms, adjoint, coupled_curvature, forward
from gecpgm.fitting.smooth.monotone import Signs
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.solvers.loss import Targets, probabilities
from gecpgm.fitting.solvers.newton import Problem, minimise
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.matrices import as_dense
from gecpgm.model.polynomial import Polynomial

_AT_ONCE = 2**21  # values of functions
_MAX_STEPS = 12
_LEAST_GAIN = 10.0  # nats; the step that gains no more is taken, and leaves a tenth of that


class _Sums(NamedTuple):
    """What a pass returns. Without a direction, `by_weight` is the gradient."""

    loss: float
    by_weight: Floats  # (outputs, weights)
    cell_curvatures: Floats  # (outputs, cells): the Hessian's diagonal for the blocks of cells

    @staticmethod
    def add(parts: list[_Sums]) -> _Sums:
        losses, by_weight, curvatures = zip(*parts, strict=True)
        return _Sums(sum(losses), np.sum(by_weight, axis=0), np.sum(curvatures, axis=0))


@dataclass(frozen=True)
class _Model:
    """What a worker needs to score a chunk. Its blocks hold no rows."""

    preprocessor: Preprocessor
    functions: BasisFunctions
    used: list[int]  # features
    blocks: list[Block]
    fixed: Polynomial  # the log prior and the prior mean
    n_jobs: int | None
    deadline: Deadline

    def on_chunk(self, weights: Floats, direction: Floats | None, chunk: Sample) -> _Sums:
        """Add up a chunk's raw rows, a few at a time, on threads."""
        functions = self.functions.select(self.used)
        width = len(self.functions) + sum(
            len(b.values) for b in self.blocks if not isinstance(b, Cells)
        )
        on_rows = delayed(partial(self._on_rows, functions, weights, direction))
        parts = (chunk.take(rows) for rows in blocks(len(chunk), width, _AT_ONCE))
        with one_blas_thread():
            return _Sums.add(Parallel(self.n_jobs, require="sharedmem")(map(on_rows, parts)))

    def _on_rows(
        self, functions: BasisFunctions, weights: Floats, direction: Floats | None, rows: Sample
    ) -> _Sums:
        self.deadline.check()
        table, targets = self.preprocessor.apply(rows.table), targets_of(rows)
        values = np.zeros((len(self.functions), len(rows)), SINGLE)
        if self.used:
            in_use = as_dense(functions.transform(table.select(self.used), SINGLE))
            values[self.functions.positions_of(self.used)] = in_use
        on_rows = [block.on_table(table, values) for block in self.blocks]
        scores = forward(on_rows, weights) + self.fixed.evaluate(values)
        scores += 0 if rows.offset is None else rows.offset
        if direction is not None:
            bent = targets.hessian(scores)(forward(on_rows, direction))
            return _Sums(0.0, adjoint(on_rows, bent), np.zeros(0))
        gradient = adjoint(on_rows, targets.slopes(scores))
        return _Sums(targets.loss(scores), gradient, _cell_curvatures(on_rows, scores, targets))


def _cell_curvatures(on_rows: list[Block], scores: Floats, targets: Targets) -> Floats:
    """Return the curvature of each cell. Drawn rows cannot tell it, since a cell holds so few."""
    if not (cells := [block for block in on_rows if isinstance(block, Cells)]):
        return np.zeros((len(scores), 0))
    curvature = coupled_curvature(probabilities(scores), targets.totals)[0]
    return np.hstack([block.mean_squares(curvature.T).T for block in cells])


class _AllRows(Problem):
    """The loss of all the rows, as a function of the standardised weights.

    No process holds every row's score. So to Newton's method, the scores are the weights.
    """

    forcing, max_cg_steps = 0.3, 10

    def __init__(self, model: _Model, chunks: Chunks, drawn: ByTerms, total_weight: float) -> None:
        self._model, self._chunks, self._drawn = model, chunks, drawn
        self.total_weight = total_weight
        self._last: tuple[Floats, _Sums] | None = None

    def _pass(self, weights: Floats, direction: Floats | None) -> _Sums:
        measure = partial(self._model.on_chunk, weights, direction)
        return self._chunks.add_up("Fitting all rows", measure, _Sums.add)

    def _at(self, weights: Floats) -> _Sums:
        if self._last is None or not np.array_equal(weights, self._last[0]):
            self._last = weights, self._pass(weights, None)
            self._drawn.set_cell_curvatures(self._last[1].cell_curvatures)
        return self._last[1]

    def loss(self, scores: Floats) -> float:
        return self._at(scores).loss

    def slopes(self, scores: Floats) -> Floats:
        return self._at(scores).by_weight

    def hessian(self, scores: Floats) -> Callable[[Floats], Floats]:
        return lambda direction: self._pass(scores, direction).by_weight

    def forward(self, parameters: Floats, approximate: bool = False) -> Floats:
        return parameters

    def adjoint(self, residuals: Floats, approximate: bool = False) -> Floats:
        return residuals

    def precondition(self, gradient: Floats) -> Floats:
        return self._drawn.precondition(gradient)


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
    prior, sample = replace(posterior.prior, signs=signs if signs.signs else None), posterior.sample
    used = Polynomial.combine([posterior.correction(), prior.mean], [1, 1]).features(
        signs.functions
    )
    empty = [block.take(np.arange(0)) for block in posterior.laplace.blocks]
    fixed = prior.mean.shifted(log_prior_of(sample))
    model = _Model(signs.preprocessor, signs.functions, used, empty, fixed, n_jobs, deadline)
    totals = posterior.targets.totals * (total_weight / sample.weights.sum())
    with suppress(OutOfTime):
        deadline.check()
        drawn = ByTerms(posterior.laplace.blocks, probabilities(posterior.scores), totals)
        rows, bound = (
            _AllRows(model, chunks(used), drawn, total_weight),
            replace(posterior, prior=prior),
        )
        start = posterior.standardised
        solution = minimise(bound.bounded(rows), rows, 0 * start, start, _LEAST_GAIN, _MAX_STEPS)
        return bound.at(drawn, solution.parameters)
    return posterior
