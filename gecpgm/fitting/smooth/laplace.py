"""The Laplace approximation to the posterior of the weights, at given prior variances.

`ByRows` and `ByTerms` compute the same things, and the shape of the problem picks the cheaper.
Both factor a Hessian for each output by itself. Those factors precondition Newton's method on
the exact softmax loss. They also give the degrees of freedom, and the weights' covariance, from
which the Bayes factors and the bands are read.

Below, K is the prior covariance of the rows' scores and W the curvature of each row's loss.
The residual precision (K + 1 / W)^-1 says how much of a new function the model cannot absorb.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import reduce

import numpy as np

from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import TINY, Bools, Floats, Ints
from gecpgm.fitting.smooth.blocks import SINGLE, Block, Cells, merged
from gecpgm.fitting.solvers.cholesky import Cholesky
from gecpgm.fitting.solvers.loss import without_common_part
from gecpgm.fitting.solvers.newton import Problem

MAX_FACTORED = 2000  # the side of the largest matrix that is factored
_HESSIAN_WORK = 2**29  # multiplications; past this, a Hessian is estimated from drawn rows
_ROWS_A_TERM = 6  # but from no fewer than this
# The surest rows are skipped, up to these shares of the curvature: in a factor, and in finding
# the direction of a step.
_SKIPPED_IN_FACTOR, _SKIPPED_IN_STEP = 1e-2, 1e-3
_REUSED = 0.12  # a Hessian serves until the curvature has changed by this share
_JITTER = 1e-5  # of the diagonal, for what single precision loses


def _affordable_side(n_outputs: int) -> int:
    """Return the side of the largest matrix that is affordable to factor once for each output."""
    return int(MAX_FACTORED / n_outputs ** (1 / 3))


def laplace(
    blocks: Sequence[Block], p: Floats, totals: Floats, earlier: Laplace | None = None
) -> Laplace:
    """Approximate the posterior where the rows, of weights `totals`, have the probabilities `p`.

    Work is reused from an `earlier` approximation, if it was of the same blocks at a like `p`.
    """
    (n_outputs, n_rows), n_terms = p.shape, sum(map(len, blocks))
    # A class's factor skips the rows that are sure of it, so with several, more rows are few.
    few_rows = n_rows <= min(
        n_terms * min(n_outputs**0.5, 3), 2 * _affordable_side(n_outputs), MAX_FACTORED
    )
    return ByRows(blocks, p, totals) if few_rows else ByTerms(blocks, p, totals, earlier)


def _is_uncertain(curvature: Floats, share: float) -> Bools:
    """Return False for the most confident rows, which together hold `share` of the curvature."""
    rising = np.sort(curvature)
    return curvature >= rising[np.searchsorted(np.cumsum(rising), share * rising.sum())]


def _drawn(curvature: Floats, most: float) -> tuple[Ints, Floats]:
    """Return at most `most` uncertain rows to estimate a Hessian from, and their curvatures."""
    return draw_rows(curvature * _is_uncertain(curvature, _SKIPPED_IN_FACTOR), most)


class _RowFactor:
    """A Cholesky factor that applies one output's residual precision, (K + 1 / W)^-1."""

    def __init__(self, rows: Ints, curvature: Floats, kernel: Floats) -> None:
        self.rows, self.curvature = rows, curvature
        self._scales = np.sqrt(curvature).astype(SINGLE)
        kernel *= self._scales
        kernel *= self._scales[:, None]
        self._cholesky = Cholesky(kernel, 1, _JITTER)

    def times(self, scores: Floats) -> Floats:
        """Multiply by the precision. Solving keeps digits that an explicit inverse would lose."""
        return self._scales * self._cholesky.solve(self._scales * scores)

    def matrix(self) -> Floats:
        return self._cholesky.inverse() * self._scales * self._scales[:, None]

    def whitened(self, values: Floats) -> Floats:
        """Return an array whose Gram matrix is ``values @ precision @ values.T``."""
        return self._cholesky.whiten((values * self._scales).T)

    def residual_gram(self, values: Floats) -> Floats:
        whitened = self.whitened(values)
        return whitened.T @ whitened

    def covariances(self, groups: Ints, design: Floats) -> Floats:
        whitened = self.whitened(design[:, self.rows]).T.reshape(*groups.shape, -1)
        return np.eye(groups.shape[1]) - whitened @ whitened.mT


class _DrawnRowFactor(_RowFactor):
    """One output's inverse Hessian over very many terms, by Woodbury's identity."""

    def __init__(self, rows: Ints, curvature: Floats, blocks: Sequence[Block]) -> None:
        self._blocks = [block.take(rows) for block in blocks]
        super().__init__(rows, curvature, _kernel(self._blocks))

    def solve(self, gradient: Floats) -> Floats:
        absorbed = self.times(forward(self._blocks, gradient[None])[0])
        return gradient - adjoint(self._blocks, absorbed[None])[0]

    def freedom(self) -> Floats:
        matrix = self.matrix()
        return np.concatenate([block.quadratic(matrix) for block in self._blocks])

    def score_variances(self, design: Floats) -> Floats:
        drawn = design[:, self.rows]
        return (design**2).sum(axis=0) - (self.whitened(design.T @ drawn) ** 2).sum(axis=0)


class _TermFactor:
    """A Cholesky factor of one output's Hessian in the terms' weights."""

    def __init__(
        self, rows: Ints, curvature: Floats, blocks: Sequence[Block], design: tuple[Ints, Floats]
    ) -> None:
        """`design` holds the rows of every output's factor, and their terms (rows, terms)."""
        self.rows, self.curvature, self._blocks = rows, curvature, blocks
        self._places, self._design = np.searchsorted(design[0], rows), design[1]
        self._scales = np.sqrt(curvature).astype(SINGLE)
        weighted = self._design[self._places]
        weighted *= self._scales[:, None]
        self._gram, self._first_scales = weighted.T @ weighted, _scales_of(blocks)
        self._factor(blocks)

    def _factor(self, blocks: Sequence[Block]) -> None:
        self._growth = (_scales_of(blocks) / self._first_scales).astype(SINGLE)[:, None]
        self._cholesky = Cholesky(self._growth * self._gram * self._growth.T, 1, _JITTER)

    def with_variances_of(self, blocks: Sequence[Block]) -> _TermFactor:
        """Return the factor for the same terms under other variances, without reading any row."""
        other = copy(self)
        other._factor(blocks)
        return other

    def solve(self, gradient: Floats) -> Floats:
        return self._cholesky.solve(gradient)

    def freedom(self) -> Floats:
        variances = (self._cholesky.inverse_root() ** 2).sum(axis=0)
        pairs = zip(self._blocks, _split(self._blocks, 1 - variances), strict=True)
        return np.concatenate([block.by_function(by_term) for block, by_term in pairs])

    def covariances(self, groups: Ints, design: Floats) -> Floats:
        roots = self._cholesky.inverse_root().T[groups].astype(float)
        return roots @ roots.mT

    def score_variances(self, design: Floats) -> Floats:
        return (self._cholesky.whiten(design) ** 2).sum(axis=0)

    def residual_gram(self, values: Floats) -> Floats:
        weighted = values.astype(SINGLE, copy=False) * self._scales
        is_whole = len(self._places) == len(self._design)
        design = self._design if is_whole else self._design[self._places]
        absorbed = self._cholesky.whiten(self._growth * (weighted * self._scales @ design).T)
        return weighted @ weighted.T - absorbed.T @ absorbed


def _scales_of(blocks: Sequence[Block]) -> Floats:
    return np.concatenate([block.scales for block in blocks])


def _kernel(blocks: Sequence[Block]) -> Floats:
    return reduce(np.add, (block.kernel() for block in blocks))


def _split(blocks: Sequence[Block], by_term: Floats) -> list[Floats]:
    ends = np.cumsum([len(block) for block in blocks]).tolist()
    return [by_term[..., start:end] for start, end in zip([0, *ends], ends, strict=False)]


def forward(blocks: Sequence[Block], standardised: Floats, wanted: Bools | None = None) -> Floats:
    """Return the scores that some blocks give, from their standardised weights end to end."""
    pairs = zip(blocks, _split(blocks, standardised), strict=True)
    return sum((block.forward(weights, wanted) for block, weights in pairs), np.zeros(1))


def adjoint(blocks: Sequence[Block], residuals: Floats) -> Floats:
    """Apply the transpose of `forward`."""
    return np.hstack([block.adjoint(residuals) for block in blocks])


def coupled_curvature(p: Floats, totals: Floats) -> tuple[Floats, float]:
    """Return each output's curvature on each row, and the coupling that it includes.

    With more than two classes, a row is uncertain between rival classes, and each class's Hessian
    sees only its own side of it. The coupling makes up for that: the curvature is multiplied by
    it, and what is summed over the classes is divided by it. It is exact for two rivals.
    """
    curvature = (totals * p * (1 - p)).clip(TINY)
    # The squared entries of the rows' Hessians, over those on their diagonals.
    between = totals[0] ** 2 * ((p**2).sum(axis=0) ** 2 - ((p**2) ** 2).sum(axis=0))
    coupling = float(np.clip(1 + between.sum() / (curvature**2).sum().clip(TINY), 1, 2))
    return coupling * curvature, coupling


class Laplace(Problem):
    """A normal approximation to the weights' posterior; the base of `ByRows` and `ByTerms`."""

    max_cg_steps = 30  # if more are needed, so is a new factor
    _factors: Sequence[_RowFactor | _TermFactor]

    def __init__(self, blocks: Sequence[Block], p: Floats, totals: Floats) -> None:
        self.blocks, (self.curvature, self.coupling) = blocks, coupled_curvature(p, totals)

    @abstractmethod
    def start(self, weights: Sequence[Floats], coefficients: Floats) -> Floats:
        """Return parameters near an earlier solution, from its weights or row coefficients."""

    @abstractmethod
    def standardised(self, parameters: Floats) -> list[Floats]:
        """Return each block's standardised weights, of shape (outputs, terms)."""

    @abstractmethod
    def freedom(self) -> list[Floats]:
        """Return the degrees of freedom that each function of each block uses."""

    @abstractmethod
    def score_variances(self) -> Floats:
        """Return the posterior variance of each score, of shape (outputs, rows)."""

    def residual_gram(self, values: Floats) -> Floats:
        """Return ``values @ residual precision @ values.T`` for each output.

        `values` has the shape (functions, rows), or (outputs, functions, rows).
        """
        by_output = np.broadcast_to(values, (len(self._factors), *values.shape[-2:]))
        pairs = zip(self._factors, by_output, strict=True)
        return np.array([f.residual_gram(v.take(f.rows, axis=1)) for f, v in pairs])

    def absent_gram(self, values: Floats) -> Floats:
        """Return the `residual_gram` of terms that the model lacks.

        The factors' rows may miss a rare term, so each is scaled to its size on all the rows.
        """
        gram, squares = self.residual_gram(values), values**2
        floor = np.outer(self.curvature.mean(axis=1), squares.max(axis=1)) / 100 + TINY**0.5
        drawn = self.factored_curvature().astype(values.dtype) @ squares.T + floor
        growth = np.sqrt(self.curvature.astype(values.dtype) @ squares.T / drawn)
        return (gram + floor[:, None] * np.eye(len(values))) * growth[:, None] * growth[:, :, None]

    def covariances(self, groups: Ints) -> Floats:
        """Return the posterior covariance within each of some groups of standardised weights.

        `groups` is (groups, size), and holds positions among the blocks' weights, end to end.
        The result is (outputs, groups, size, size). For cells, see `cell_variances`.
        """
        positions, design = groups.ravel(), np.empty((groups.size, 0), SINGLE)
        if isinstance(self._factors[0], _RowFactor):
            design, start = np.empty((groups.size, self.curvature.shape[1]), SINGLE), 0
            for block in self.blocks:
                if (inside := (start <= positions) & (positions < start + len(block))).any():
                    design[inside] = block.design(positions[inside] - start)
                start += len(block)
        return np.array([factor.covariances(groups, design) for factor in self._factors])

    def cell_variances(self, cells: Block) -> Floats:
        """Return the posterior variance of each standardised weight of a block of `Cells`."""
        return 1 / (1 + cells.mean_squares(self.curvature.T).T)

    def _by_block(self, freedom: Floats) -> list[Floats]:
        ends = np.cumsum([len(block.deviations) for block in self.blocks])
        return np.split(freedom / self.coupling, ends[:-1])

    def factored_curvature(self) -> Floats:
        """Return the curvature as the factors have it, which is 0 on the rows that they skip."""
        curvature = np.zeros_like(self.curvature)
        for output, factor in enumerate(self._factors):
            curvature[output, factor.rows] = factor.curvature
        return curvature


class ByRows(Laplace):
    """The Laplace approximation in kernel form, for problems with more terms than rows.

    The weights are a linear combination of the rows' terms. The parameters stack that combination's
    coefficients and the scores that they give, each of shape (outputs, rows).
    """

    forcing = 0.001  # its steps are cheap beside the factoring
    _factors: list[_RowFactor]

    def __init__(self, blocks: Sequence[Block], p: Floats, totals: Floats) -> None:
        super().__init__(blocks, p, totals)
        self._merged = merged(blocks)
        kernel = _kernel(self._merged)
        np.einsum("ii->i", kernel)[:] *= 1 + _JITTER  # or rounding could make a penalty negative
        drawn = (_drawn(curvature, np.inf) for curvature in self.curvature)
        self._factors = [_RowFactor(r, w, kernel[r].take(r, axis=1)) for r, w in drawn]
        self._kernel = kernel.astype(float)

    def forward(self, parameters: Floats, approximate: bool = False) -> Floats:
        return parameters[1]

    def adjoint(self, residuals: Floats, approximate: bool = False) -> Floats:
        return np.array([residuals, residuals @ self._kernel])

    def inner(self, left: Floats, right: Floats) -> float:
        return float(np.vdot(left[0], right[1]))

    def precondition(self, gradient: Floats) -> Floats:
        step = gradient[0].copy()
        for coefficients, scores, factor in zip(step, gradient[1], self._factors, strict=True):
            coefficients[factor.rows] -= factor.times(scores[factor.rows])
        return self.adjoint(without_common_part(step))

    def start(self, weights: Sequence[Floats], coefficients: Floats) -> Floats:
        return self.adjoint(coefficients)

    def standardised(self, parameters: Floats) -> list[Floats]:
        return _split(self.blocks, adjoint(self._merged, parameters[0]))

    def freedom(self) -> list[Floats]:
        total = np.zeros(self._kernel.shape, SINGLE)
        for factor in self._factors:
            # Spreading the columns and then the rows is much quicker than indexing both at once.
            spread = np.zeros((len(total), len(factor.rows)), SINGLE)
            spread[factor.rows] = factor.matrix()
            total[factor.rows] += spread.T
        return self._by_block(np.concatenate([block.quadratic(total) for block in self._merged]))

    def score_variances(self) -> Floats:
        kernel = self._kernel.astype(SINGLE)
        whitened = (factor.whitened(kernel[factor.rows].T) for factor in self._factors)
        return self._kernel.diagonal() - np.array([(root**2).sum(axis=0) for root in whitened])


class ByTerms(Laplace):
    """The Laplace approximation in the weights, for more rows than terms or very many of both.

    The parameters are the standardised weights.

    A row lies in one cell of a lookup, so cells are taken as independent of all else, and their
    Hessian is a histogram. Their blocks must come last.
    """

    forcing = 0.2
    factored_at: Floats  # the curvature that the factors were built from
    _factors: list[_DrawnRowFactor | _TermFactor]

    def __init__(
        self, blocks: Sequence[Block], p: Floats, totals: Floats, earlier: Laplace | None = None
    ) -> None:
        super().__init__(blocks, p, totals)
        self._merged = merged(blocks)
        self._joint = [block for block in self._merged if not isinstance(block, Cells)]
        self._cells = self._merged[len(self._joint) :]
        self._cell_variances = list(map(self.cell_variances, self._cells))
        self._n_joint = sum(map(len, self._joint))
        if isinstance(earlier, ByTerms) and (reused := earlier._reusable_for(self)):
            self.factored_at = earlier.factored_at
            self._factors = [factor.with_variances_of(self._joint) for factor in reused]
        else:
            self.factored_at, self._factors = self.curvature, self._factored()
        self._uncertain = np.array([_is_uncertain(w, _SKIPPED_IN_STEP) for w in self.curvature])

    def _factored(self) -> list[_DrawnRowFactor | _TermFactor]:
        """Factor each output's Hessian, in the terms if they are few, and else in drawn rows."""
        n_outputs, joint = len(self.curvature), self._joint
        if self._n_joint > (side := _affordable_side(n_outputs)):
            return [_DrawnRowFactor(*_drawn(weights, side), joint) for weights in self.curvature]
        affordable = _HESSIAN_WORK // (n_outputs * self._n_joint**2)
        most = max(affordable, _ROWS_A_TERM * self._n_joint, side)
        drawn = [_drawn(curvature, most) for curvature in self.curvature]
        rows = np.unique(np.concatenate([rows for rows, _ in drawn]))
        design = np.hstack([block.take(rows).design().T for block in joint], dtype=SINGLE)
        design = np.ascontiguousarray(design)
        return [_TermFactor(*draw, joint, (rows, design)) for draw in drawn]

    def _reusable_for(self, later: ByTerms) -> list[_TermFactor]:
        """Return the factors, if a later approximation has the same terms and a like curvature."""
        same = [id(b.values) for b in self.blocks] == [id(b.values) for b in later.blocks]
        change = np.abs(later.curvature - self.factored_at).sum()
        serves = same and change <= _REUSED * later.curvature.sum()
        return [factor for factor in self._factors if serves and isinstance(factor, _TermFactor)]

    def forward(self, parameters: Floats, approximate: bool = False) -> Floats:
        if not approximate:
            return forward(self._merged, parameters)
        return forward(self._merged, parameters, self._uncertain) * self._uncertain

    def adjoint(self, residuals: Floats, approximate: bool = False) -> Floats:
        return adjoint(self._merged, residuals * self._uncertain if approximate else residuals)

    def precondition(self, gradient: Floats) -> Floats:
        joint, cells = np.split(gradient, [self._n_joint], axis=1)
        solved = [factor.solve(slope) for factor, slope in zip(self._factors, joint, strict=True)]
        pairs = zip(_split(self._cells, cells), self._cell_variances, strict=True)
        return without_common_part(np.hstack([solved, *(a * b for a, b in pairs)]))

    def start(self, weights: Sequence[Floats], coefficients: Floats) -> Floats:
        return np.hstack([w / b.scales for b, w in zip(self.blocks, weights, strict=True)])

    def standardised(self, parameters: Floats) -> list[Floats]:
        return _split(self.blocks, parameters)

    def freedom(self) -> list[Floats]:
        joint = sum(factor.freedom() for factor in self._factors)
        cells = ((1 - variances).sum(axis=0) for variances in self._cell_variances)
        return self._by_block(np.concatenate([joint, *cells]))

    def score_variances(self) -> Floats:
        design = np.vstack([block.design() for block in self._joint])
        by_row = np.array([factor.score_variances(design) for factor in self._factors])
        for block, variances in zip(self._cells, self._cell_variances, strict=True):
            by_row += variances * block.scales**2 @ block.values**2
        return by_row
