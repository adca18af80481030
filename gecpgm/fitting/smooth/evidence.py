"""A prior variance for each block, by the Laplace evidence; a block without evidence leaves.

Variances follow MacKay's (1992) fixed point. A block's evidence is the Savage-Dickey ratio:
its prior's density at 0 over its posterior's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from gecpgm._clock import Deadline
from gecpgm._types import TINY, Bools, Floats, Ints, Matrix
from gecpgm.encoding import Table
from gecpgm.fitting.smooth.blocks import Block, Detail, SmoothBasis
from gecpgm.fitting.solvers.laplace import Design, Point, Symmetric
from gecpgm.fitting.solvers.loss import Targets
from gecpgm.model.lookups import Lookup, cells_of
from gecpgm.model.matrices import as_dense
from gecpgm.model.terms import Terms

_INTERCEPT_VARIANCE = 100.0
_LEAST_VARIANCE, _MOST_VARIANCE = 1e-7, 100.0  # of a score: from nothing to a sure class
_MAX_STEPS = 8
_SETTLED, _SETTLED_ROWS = 0.5, 1000  # nats that a Newton step still gains, on so many rows
_SATURATED = 1.0  # a block that moves scores by more is judged by the loss, not by its parabola


@dataclass(frozen=True)
class Problem:
    """Some training rows. Their scores are `offset` plus the blocks'."""

    basis: SmoothBasis
    values: Matrix  # (functions, rows); their precision is that of the fit
    table: Table
    targets: Targets
    offset: Floats

    @classmethod
    def of(
        cls, basis: SmoothBasis, values: Matrix, table: Table, targets: Targets, offset: Floats
    ) -> Problem:
        return cls(basis, values, table, targets.astype(values.dtype), offset.astype(values.dtype))

    @cached_property
    def cells(self) -> dict[int, sparse.csr_array]:
        """For each feature that has a lookup: (cells, rows)."""
        found, rows = {}, np.arange(self.table.n_rows)
        for j, edges in self.basis.edges.items():
            places = cells_of(self.table.column(j), edges), rows
            marks = np.ones(len(rows), self.values.dtype)
            found[j] = sparse.csr_array((marks, places), (len(edges) + 2, len(rows)))[:-1]
        return found


class Kept(NamedTuple):
    variance: float
    weights: Floats  # (outputs, terms or cells), on the scaled terms
    evidence: float  # in nats, given the other blocks


class SmoothModel(NamedTuple):
    terms: Terms
    weights: Floats  # (outputs, terms)
    lookups: tuple[Lookup, ...]
    intercept: Floats


class Selection(NamedTuple):
    """The blocks that a model holds."""

    intercept: Floats
    blocks: dict[Block, Kept]

    @property
    def cliques(self) -> list[tuple[int, ...]]:
        """The sets of features that interact, by falling evidence."""
        ranked = sorted(self.blocks, key=lambda block: -self.blocks[block].evidence)
        return list(dict.fromkeys(block.features for block in ranked if len(block.features) > 1))

    def model(self, problem: Problem) -> SmoothModel:
        terms, weights = [], [np.empty((len(self.intercept), 0))]
        lookups, intercept = [], self.intercept
        for block, kept in self.blocks.items():
            if block.detail == Detail.LOOKUP:
                (j,) = block.features
                mass = problem.cells[j] @ problem.targets.totals[0].astype(float)
                mean = kept.weights @ mass / max(mass.sum(), TINY)
                centred = (kept.weights - mean[:, None]) * (mass > 0)
                lookups.append(Lookup(j, problem.basis.edges[j], centred))
                intercept = intercept + mean
            else:
                own, scales = problem.basis.terms(block)
                terms.append(own)
                weights.append(kept.weights * scales)
        return SmoothModel(Terms.join(terms), np.hstack(weights), tuple(lookups), intercept)


class Posterior:
    """A selection while it is fitted. Block 0 is the intercept, and the lookups come last."""

    def __init__(self, problem: Problem, start: Selection, new: Mapping[Block, float]) -> None:
        """`new` gives the variances that further blocks start from."""
        self.problem, basis, n_outputs = problem, problem.basis, len(start.intercept)
        self.n_free = max(n_outputs - 1, 1)  # adding the same to every class changes nothing
        self.blocks = sorted([*start.blocks, *new], key=lambda block: block.detail == Detail.LOOKUP)
        listed = [basis.terms(block) for block in self.blocks if block.detail != Detail.LOOKUP]
        self._cells = [problem.cells[block.features[0]] for block in self.blocks[len(listed) :]]
        self.sizes = np.array(
            [1, *(len(terms) for terms, _ in listed), *(cells.shape[0] for cells in self._cells)]
        )
        weights, variances = [start.intercept[:, None]], [_INTERCEPT_VARIANCE]
        for block, size in zip(self.blocks, self.sizes[1:], strict=True):
            kept = start.blocks.get(block) or Kept(new[block], np.zeros((n_outputs, size)), 0.0)
            weights.append(kept.weights)
            variances.append(kept.variance)
        self.weights = np.hstack(weights)
        self.variances = np.clip(variances, _LEAST_VARIANCE, _MOST_VARIANCE)
        self.evidence = np.zeros(len(self.sizes))
        n_terms, dtype = sum(len(terms) for terms, _ in listed), problem.values.dtype
        dense = np.ones((1 + n_terms, problem.table.n_rows), dtype)
        if listed:
            scales = np.concatenate([scales for _, scales in listed]).astype(dtype)
            values = Terms.join([terms for terms, _ in listed]).evaluate(problem.values)
            np.multiply(as_dense(values), scales[:, None], out=dense[1:])
        self.design = self._with_cells(dense)

    def _with_cells(self, dense: Floats) -> Design:
        return Design(dense, sparse.vstack(self._cells, format="csc") if self._cells else None)

    @property
    def precision(self) -> Floats:
        return np.repeat(1 / self.variances, self.sizes)

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    def point(self) -> Point:
        return Point.at(self.design, self.problem.targets, self.problem.offset, self.weights)

    def selection(self) -> Selection:
        weights = np.split(self.weights, self.starts[1:], axis=1)
        kept = map(Kept, self.variances[1:].tolist(), weights[1:], self.evidence[1:].tolist())
        return Selection(self.weights[:, 0], dict(zip(self.blocks, kept, strict=True)))

    def settle(self, price: Callable[[Block], float], deadline: Deadline) -> None:
        """Alternate the weights and the variances, and drop the blocks that miss their price."""
        prices = np.array([-np.inf, *map(price, self.blocks)])
        enough = _SETTLED * max(1.0, float(self.problem.targets.totals.sum()) / _SETTLED_ROWS)
        for step in range(_MAX_STEPS):
            point, precision = self.point(), self.precision
            hessian = point.hessian()
            covariance = hessian.inverse_with(precision)
            point, gain = point.newton_step(precision, covariance)
            self.weights = point.weights
            if deadline.passed:
                return
            information = hessian.times(self.weights) + precision * self.weights
            for _ in range(2):
                covariance = self._reestimate(hessian, covariance, information)
            # After one step the new weights are still rough, so the blocks need only half.
            kept = self._survivors(covariance, prices if step else np.minimum(prices, prices / 2))
            if kept.all() and step and gain < enough:
                return
            if not kept.all():
                self._drop(kept, hessian, information)
                prices = prices[kept]

    def under(self, penalty: float) -> Selection:
        """The mode when every precision is multiplied by `penalty`."""
        precision = self.precision * penalty
        self.weights = self.weights / max(penalty, 1)
        for _ in range(_MAX_STEPS):
            point = self.point()
            point, gain = point.newton_step(precision, point.hessian().inverse_with(precision))
            self.weights = point.weights
            if gain < _SETTLED / 10:
                break
        return self.selection()

    def _reestimate(
        self, hessian: Symmetric, covariance: Symmetric, information: Floats
    ) -> Symmetric:
        """New variances, and the mode under them if the loss were its parabola."""
        starts = self.starts
        determined = np.add.reduceat(1 - covariance.diagonal * self.precision, starts)
        squares = np.add.reduceat((self.weights**2).sum(axis=0), starts)
        variances = squares / (self.n_free * determined.clip(TINY))
        self.variances[1:] = variances[1:].clip(_LEAST_VARIANCE, _MOST_VARIANCE)
        covariance = hessian.inverse_with(self.precision)
        self.weights = covariance.times(information)
        return covariance

    def _gains(self, root: Floats, weights: Floats, precision: Floats) -> tuple[Floats, Floats]:
        """For each term, given the root of a covariance: its fit, and its Occam factor."""
        whitened = linalg.solve_triangular(root, weights.T, lower=True, check_finite=False)
        occam = np.log(root.diagonal()) + np.log(precision) / 2
        return (whitened**2).sum(axis=1) / 2, self.n_free * occam

    def _survivors(self, covariance: Symmetric, prices: Floats) -> Bools:
        n_dense, precision, starts = len(covariance.dense), self.precision, self.starts
        owner = np.repeat(np.arange(len(self.sizes)), self.sizes)[:n_dense]
        within = _root(covariance.dense * (owner[:, None] == owner))
        fit, occam = self._gains(within, self.weights[:, :n_dense], precision[:n_dense])
        cell_fit = (self.weights[:, n_dense:] ** 2).sum(axis=0) / covariance.cells / 2
        cell_occam = self.n_free * np.log(covariance.cells * precision[n_dense:]) / 2
        occam = np.add.reduceat(np.append(occam, cell_occam), starts)
        self.evidence = np.add.reduceat(np.append(fit, cell_fit), starts) + occam
        kept = self.evidence >= prices
        # Two blocks may each look needless beside the other. So they leave in turn, the weakest
        # first, and a Cholesky factor in that order judges each as if those before had gone.
        failing = np.flatnonzero(~kept & (starts < n_dense))
        failing = failing[np.argsort(self.evidence[failing] - prices[failing], kind="stable")]
        if len(failing) > 1:
            own = np.concatenate([np.arange(starts[b], starts[b] + self.sizes[b]) for b in failing])
            root = _root(covariance.dense[np.ix_(own, own)])
            gains = sum(self._gains(root, self.weights[:, own], precision[own]))
            firsts = np.cumsum(self.sizes[failing]) - self.sizes[failing]
            kept[failing] = np.add.reduceat(gains, firsts) >= prices[failing]
        # Where the classes are nearly apart the parabola is flat, and hides what a block does.
        saturated = np.flatnonzero(~kept & (self.variances > _SATURATED))
        if len(saturated):
            point = self.point()
            here = point.objective(precision)
            for b in saturated:
                step = self._without(slice(starts[b], starts[b] + self.sizes[b]), covariance)
                loss = point.objective(precision, step) - here
                kept[b] = loss + occam[b] >= prices[b]
        return kept

    def _without(self, own: slice, covariance: Symmetric) -> Floats:
        """The step to the mode of the parabola at which some terms are 0."""
        step, n_dense = np.zeros_like(self.weights), len(covariance.dense)
        if own.start < n_dense:
            pull = np.linalg.solve(covariance.dense[own, own], self.weights[:, own].T)
            step[:, :n_dense] = -pull.T @ covariance.dense[own]
        step[:, own] = -self.weights[:, own]
        return step

    def _drop(self, kept: Bools, hessian: Symmetric, information: Floats) -> None:
        terms, n_dense = np.repeat(kept, self.sizes), len(hessian.dense)
        dense = np.flatnonzero(terms[:n_dense])
        lookups = kept[len(kept) - len(self._cells) :]
        self._cells = [cells for cells, keep in zip(self._cells, lookups, strict=True) if keep]
        self.blocks = [block for block, keep in zip(self.blocks, kept[1:], strict=True) if keep]
        self.sizes, self.variances = self.sizes[kept], self.variances[kept]
        self.evidence, self.design = self.evidence[kept], self._with_cells(self.design.dense[dense])
        smaller = Symmetric(hessian.dense[np.ix_(dense, dense)], hessian.cells[terms[n_dense:]])
        self.weights = smaller.inverse_with(self.precision).times(information[:, terms])


def _root(covariance: Floats) -> Floats:
    return linalg.cholesky(covariance, lower=True, check_finite=False)
