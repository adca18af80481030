"""A long table's last step: the weights are fitted to all its rows, in bounded memory.

Variances, trusts and tests are learned on drawn rows. They describe the function and not the
sample, so more rows would change them little. But each weight gains from every row.

Every basis function is linear between a feature's knots. So a row is kept as its position among
the knots, one number a feature, and a kernel expands a few rows at a time into the functions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from gecpgm.common.kernels import kernel
from gecpgm.common.types import Floats, Ints
from gecpgm.data import Sample, Table
from gecpgm.data.preprocessing import Preprocessor
from gecpgm.data.table import blocks
from gecpgm.fitting.deadline import Deadline, OutOfTime
from gecpgm.fitting.folds import base_scores, targets_of
from gecpgm.fitting.smooth.blocks import SINGLE, Block, Cells
from gecpgm.fitting.smooth.laplace import ByTerms, adjoint, forward
from gecpgm.fitting.smooth.monotone import Signs, functions_at, knots_of
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.solvers.loss import probabilities
from gecpgm.fitting.solvers.newton import Problem, minimise
from gecpgm.model.functions import BasisFunctions

_CHUNK = 2**20  # values of functions at a time, which the processor's cache holds
_MAX_STEPS = 12


@kernel
def expand(positions: Floats, at_knots: Floats, starts: Ints, owner: Ints, out: Floats) -> None:
    """Write each function's value on some rows, by interpolating between its feature's knots.

    `positions` is (features, rows). Function f has its values from ``at_knots[starts[f]]`` on.
    """
    for function in range(len(owner)):
        own, values, found = positions[owner[function]], at_knots[starts[function] :], out[function]
        for row in range(len(own)):
            left = np.uint32(own[row])
            fraction = own[row] - np.float32(left)
            found[row] = values[left] + fraction * (values[left + np.uint32(1)] - values[left])


class Knots:
    """The basis functions of a dense table, as values at each feature's knots and at missing."""

    def __init__(self, functions: BasisFunctions, preprocessor: Preprocessor) -> None:
        self._functions, self._owner = functions, functions.owner.astype(np.int64)
        self._knots = [knots_of(functions, preprocessor, j) for j in range(len(preprocessor.width))]
        # Missing comes after the last knot, and again, so that it has a neighbour to the right.
        points = [np.append(knots, [np.nan, np.nan]) for knots in self._knots]
        tables = [functions_at(functions, j, own).ravel() for j, own in enumerate(points)]
        self._at_knots = np.concatenate(tables).astype(SINGLE)
        sizes = np.array([len(own) for own in points])[self._owner]
        self._starts = np.cumsum(sizes) - sizes

    def compressed(self, table: Table) -> tuple[Floats, Floats]:
        """Return where each value of a preprocessed table lies among its feature's knots.

        Also return all the functions of the few features with primitives, which jump.
        """
        found = np.empty((table.n_features, table.n_rows), SINGLE)
        for own, column, knots in zip(found, table.values.T, self._knots, strict=True):
            own[:] = np.interp(column, knots, np.arange(len(knots))) if len(knots) else 0
            own[np.isnan(column)] = len(knots)
        jumping = (
            functions_at(self._functions, j, table.column(j))
            for j in sorted(self._functions.primitives)
        )
        return found, np.vstack([found[:0], *jumping], dtype=SINGLE)

    def values(self, positions: Floats, jumping: Floats) -> Floats:
        """Return the functions, of shape (functions, rows)."""
        out = np.empty((len(self._owner), positions.shape[1]), SINGLE)
        expand(positions, self._at_knots, self._starts, self._owner, out)
        out[np.isin(self._owner, list(self._functions.primitives))] = jumping
        return out


class _Chunk(NamedTuple):
    rows: slice
    compressed: tuple[Floats, Floats]
    cells: list[Block]
    prior_mean: Floats  # (outputs, rows)


class _AllRows(Problem):
    """The posterior's blocks on every row. The drawn rows' Hessian is the preconditioner."""

    forcing, max_cg_steps = 0.3, 10  # each step passes over the table twice

    def __init__(
        self,
        posterior: Posterior,
        signs: Signs,
        sample: Sample,
        n_jobs: int | None,
        deadline: Deadline,
    ) -> None:
        self._n_jobs, self._deadline, self._knots = (
            n_jobs,
            deadline,
            Knots(signs.functions, signs.preprocessor),
        )
        every = posterior.laplace.blocks
        self._joint = [block for block in every if not isinstance(block, Cells)]

        def chunk(rows: slice) -> _Chunk:
            table = signs.preprocessor.apply(sample.table.take(rows))
            values = self._knots.values(*(compressed := self._knots.compressed(table)))
            cells: list[Block] = [b.on_table(table, values) for b in every if isinstance(b, Cells)]
            return _Chunk(rows, compressed, cells, posterior.prior.mean.evaluate(values))

        width = len(signs.functions) + sum(len(block.values) for block in self._joint)
        self.chunks = self._each(chunk, list(blocks(len(sample), width, 2 * _CHUNK)))
        totals = posterior.targets.totals * (sample.weights.sum() / posterior.sample.weights.sum())
        self.drawn = ByTerms(every, probabilities(posterior.scores), totals)

    def _each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Map a function over some items on threads, which share the table."""

        def run(some: Sequence[Any]) -> list[Any]:
            found = []
            for item in some:
                self._deadline.check()
                found.append(function(item))
            return found

        shares = blocks(len(items), effective_n_jobs(self._n_jobs), len(items) + 1)
        pool = Parallel(self._n_jobs, require="sharedmem")
        return [each for some in pool(delayed(run)(items[own]) for own in shares) for each in some]

    def _blocks(self, chunk: _Chunk) -> list[Block]:
        values = self._knots.values(*chunk.compressed)
        return [*(block.on_functions(values) for block in self._joint), *chunk.cells]

    def forward(self, parameters: Floats, approximate: bool = False) -> Floats:
        return np.hstack(
            self._each(lambda own: forward(self._blocks(own), parameters), self.chunks)
        )

    def adjoint(self, residuals: Floats, approximate: bool = False) -> Floats:
        def part(chunk: _Chunk) -> Floats:
            return adjoint(self._blocks(chunk), residuals[:, chunk.rows])

        return np.sum(self._each(part, self.chunks), axis=0)

    def precondition(self, gradient: Floats) -> Floats:
        return self.drawn.precondition(gradient)


def fitted_to_all_rows(
    posterior: Posterior, signs: Signs, sample: Sample, n_jobs: int | None, deadline: Deadline
) -> Posterior:
    """Return the posterior with its weights refitted to a sample's raw rows, if time allows."""
    weights = posterior.standardised
    with suppress(OutOfTime):
        bound = replace(
            posterior, prior=replace(posterior.prior, signs=signs if signs.signs else None)
        )
        problem = _AllRows(posterior, signs, sample, n_jobs, deadline)
        offset = base_scores(sample) + np.hstack([c.prior_mean for c in problem.chunks])
        targets = targets_of(sample)
        solution = minimise(bound.bounded(problem), targets, offset, weights, 1.0, _MAX_STEPS)
        return bound.at(problem.drawn, solution.parameters)
    return posterior
