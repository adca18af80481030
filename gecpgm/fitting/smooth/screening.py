"""Quick rankings of candidate terms by score statistics, so that only a few need a proper test."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from gecpgm.common.types import TINY, Floats, Ints
from gecpgm.data.privacy import COMMON_ROWS
from gecpgm.data.table import blocks
from gecpgm.fitting.smooth.basis import (
    MAX_MULTIPLIED,
    N_COSINES,
    PAIRED_LEVELS,
    Name,
    Slopes,
    SmoothBasis,
)
from gecpgm.fitting.smooth.blocks import SINGLE
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.smooth.rules import Clique
from gecpgm.model.primitives import CODE, STEP, Primitive
from gecpgm.model.splines import Values, fit_spline
from gecpgm.model.terms import as_dense

_UNABSORBED = 1 / 30  # of a column's information: about what its curve leaves to a central step
_PLAUSIBLE = 6.0  # a threshold whose statistic is within this of the best would do as well
_MOST_THRESHOLDS = 255  # that count as candidates in a column; closer ones are nearly one test
_CODE_ROWS, _CODE_VALUES = 30, 4  # the least that hold a code, and that its column has beside it

# The products of functions that are screened, over all outputs. The time is linear in the rows.
_MAX_PRODUCTS = {2: 2**21, 3: 2**16}
_MAX_VALUES = 2**26  # held at once


class Numbers:
    """A sample's numbers that can bend, each in rising order, with its codes taken for missing."""

    def __init__(self, basis: SmoothBasis) -> None:
        self._basis, functions = basis, basis.data.functions
        self.features = np.flatnonzero(basis.is_curved).tolist()
        columns = basis.data.sample.table.dense(self.features).T
        for column, j in zip(columns, self.features, strict=True):
            column[np.isin(column, functions.codes_of(j))] = np.nan
        self._orders = np.argsort(columns).astype(np.int32)
        self._sorted = np.take_along_axis(columns, self._orders, axis=1)
        self._rises = self._sorted[:, 1:] > self._sorted[:, :-1]
        self.n_thresholds = int(self._rises.sum(axis=1).clip(max=_MOST_THRESHOLDS).sum())

    def ranked_steps(self, posterior: Posterior, least: float) -> Iterator[Name]:
        """Yield each column's best step, if its score statistic is `least` or more; best first."""
        residuals, steps = posterior.residuals, []
        # Half of a row's variance is taken from its residual, or one surprise would be a step.
        variances = (posterior.laplace.curvature / posterior.laplace.coupling + residuals**2) / 2
        for chunk in blocks(len(self.features), residuals.size):
            orders, seen = self._orders[chunk], ~np.isnan(self._sorted[chunk])
            sums, sizes = (np.cumsum(a[:, orders] * seen, axis=2) for a in (residuals, variances))
            below, total = sizes[..., :-1] + 0.1, sizes[..., -1:] + 0.2  # the jump's prior
            gaps = sums[..., :-1] - sums[..., -1:] * below / total
            precisions = 1 / below + 1 / (total - below) + 1 / (_UNABSORBED * total)
            statistics = (gaps**2 * precisions).sum(axis=0) * self._rises[chunk]
            n_below = np.arange(1, seen.shape[1])
            statistics *= np.minimum(n_below, seen.sum(axis=1)[:, None] - n_below) >= COMMON_ROWS
            for i, column in enumerate(statistics, chunk.start):
                if (best := column.max(initial=0)) >= least:
                    steps.append((best, self._step(i, np.flatnonzero(column > best - _PLAUSIBLE))))
        return (name for _, name in sorted(steps, key=lambda each: -each[0]))

    def _step(self, i: int, plausible: Ints) -> Name:
        """Return the step at the roundest number among some places in a column's order."""
        j, column, middle = self.features[i], self._sorted[i], plausible[len(plausible) // 2]
        low, high = float(column[plausible[0]]), float(column[plausible[-1] + 1])
        is_date = self._basis.data.functions.splines[j].fades
        for digits in range(0 if is_date else -math.ceil(math.log10(high - low)) - 1, 300):
            below = round(float(column[middle]) - 10.0**-digits / 2, digits)
            for at in (round(below + 10.0**-digits, digits), below):
                if low <= at < high:
                    return Name((j,), Primitive(STEP, at + 0.0))
        return Name((j,), Primitive(STEP, low))

    def codes(self, posterior: Posterior) -> Iterator[tuple[float, Name]]:
        """Yield each column's likeliest code, after its log Bayes factor.

        The candidates are its two ends and its commonest value. A curve can bend to reach a code,
        so the factor compares the column's own terms with and without that value in the curve.
        """
        basis, weights = self._basis, self._basis.data.sample.weights
        for j, order, column, rises in zip(
            self.features, self._orders, self._sorted, self._rises, strict=True
        ):
            starts, n_seen = np.flatnonzero(np.append(True, rises)), (~np.isnan(column)).sum()
            counts = np.diff(starts, append=n_seen)
            common = [
                c
                for c in sorted({0, len(starts) - 1, int(counts.argmax())})
                if counts[c] >= _CODE_ROWS
            ]
            if not common or len(starts) <= _CODE_VALUES or basis.data.functions.splines[j].fades:
                continue
            rows, curvature = order[:n_seen], posterior.laplace.curvature
            slopes = posterior.residuals + curvature * _own_effect(posterior, j)
            slopes, sizes, mass = (
                np.add.reduceat(a[..., rows], starts, -1) for a in (slopes, curvature, weights)
            )
            values = Values(column[starts], mass)
            ordinary, *coded = (
                _log_evidence(_design(values, code), slopes, sizes, posterior.laplace.coupling)
                for code in ([], *([at] for at in values.distinct[common]))
            )
            # The values are evidence too: a quantity seldom lies far from all the others.
            gaps = np.diff(values.distinct)
            apart = [gaps[max(c - 1, 0) : c + 1].min() for c in common]
            factors = np.add(coded, np.log(gaps.sum() / (gaps.sum() - apart).clip(TINY))) - ordinary
            at = float(values.distinct[common[factors.argmax()]])
            yield float(factors.max()), Name((j,), Primitive(CODE, at))


def _own_effect(posterior: Posterior, feature: int) -> Floats:
    """Return what a feature's line and curve add to each row's score."""
    effect = np.zeros_like(posterior.scores)
    for name in {"lines", "curves"} & set(posterior.blocks):
        is_own = posterior.blocks[name].features == feature
        effect += posterior.weights[name][:, is_own] @ posterior.blocks[name].values[is_own]
    return effect


def _design(values: Values, codes: list[float]) -> Floats:
    """Return a constant, a code's indicator, a line and cosines, at each value."""
    usual = values.without(codes)
    spline, is_code = (
        fit_spline(usual, N_COSINES, clips=True, fades=False),
        np.isin(values.distinct, codes),
    )
    functions = spline(values.distinct)
    functions -= np.average(functions[:, ~is_code], axis=1, weights=usual.mass)[:, None]
    functions[1:] /= np.arange(1, len(functions))[:, None]
    return np.vstack([np.full(len(is_code), 10.0), 2.0 * is_code, functions * ~is_code])


def _log_evidence(design: Floats, slopes: Floats, sizes: Floats, coupling: float) -> float:
    """Return the log marginal likelihood of a `_design`, summed over some prior variances."""
    lines, curves = (each.ravel() for each in np.meshgrid(*[np.geomspace(0.003, 3, 5)] * 2))
    deviations = np.ones((len(lines), 1, len(design)))
    deviations[:, 0, 2], deviations[:, 0, 3:] = lines, curves[:, None]
    gram = (design * sizes[:, None]) @ design.T * deviations[..., None] * deviations[:, :, None]
    hessians, gradients = gram + np.eye(len(design)), slopes @ design.T * deviations
    fits = np.vecdot(gradients, np.linalg.solve(hessians, gradients[..., None])[..., 0])
    return float(
        np.logaddexp.reduce((fits - np.linalg.slogdet(hessians)[1] / coupling).sum(axis=1) / 2)
    )


def ranked_cliques(
    basis: SmoothBasis, shape: Floats, size: int, residuals: Floats, relevance: Floats
) -> Iterator[Clique]:
    """Yield the cliques of a size, by how well their products fit the residuals.

    A clique's statistic is the sum of its products' squared scores, standardised by what the
    residuals themselves lead one to expect. A wide table has its most relevant features screened.
    """
    n_outputs, n_rows = residuals.shape
    most = min((_MAX_PRODUCTS[size] / n_outputs) ** (1 / size), _MAX_VALUES / n_rows)
    used = np.flatnonzero(basis.strongest(shape, relevance, most))
    features, starts = np.unique(basis.owner[used], return_index=True)
    if len(features) < size:
        return
    values = as_dense(basis.values[used]) * shape[used, None].astype(SINGLE)
    residuals = residuals.astype(SINGLE)
    if size == 2:
        excess, variance = _moments(values, residuals[:, None], starts)
        statistics = excess / np.sqrt(variance + 1e-12)
    else:
        statistics = np.full((len(features),) * 3, -np.inf)
        for first, (start, end) in enumerate(itertools.pairwise(starts[:-1].tolist())):
            weighted = residuals[:, None] * values[start:end]
            excess, variance = _moments(values[end:], weighted, starts[first + 1 :] - end)
            statistics[first, first + 1 :, first + 1 :] = excess / np.sqrt(variance + 1e-12)
    del values  # or each ranking that is still being read would hold a copy
    *_, second_last, last = np.indices(statistics.shape, sparse=True)
    places = np.flatnonzero((second_last < last) & np.isfinite(statistics))
    for place in places[np.argsort(-statistics.ravel()[places], kind="stable")]:
        yield tuple(features[list(np.unravel_index(place, statistics.shape))].tolist())


def gain_of_all_pairs(basis: SmoothBasis, residuals: Floats, relevance: Floats) -> float:
    """Estimate the nats that the products of all pairs would gain, from their squared scores.

    If P equal directions each have a squared score of 1 + e, they gain P (e - log(1 + e)) / 2.
    """
    shape = basis.strongest(basis.paired(2), relevance, MAX_MULTIPLIED)
    values = as_dense(basis.values[shape > 0]) * shape[shape > 0, None].astype(SINGLE)
    residuals = residuals.astype(SINGLE)
    expected = (values**2 * (residuals**2).sum(axis=0)) @ (values**2).T
    squared_scores = sum(((values * by_row) @ values.T) ** 2 for by_row in residuals)
    total = float(expected.sum(dtype=float)) + TINY
    excess = max(float(np.sum(squared_scores, dtype=float)) / total - 1, 0)
    n_directions = total**2 / (float((expected.astype(float) ** 2).sum()) + TINY) / 2
    return max(len(residuals) - 1, 1) * n_directions * (excess - np.log1p(excess)) / 2


def ranked_slopes(basis: SmoothBasis, residuals: Floats) -> Iterator[Name]:
    """Yield the slopes of each category of many levels on each straight function, best first."""
    table, starts, ranked = basis.data.sample.table, basis.data.functions.starts, []
    used = np.flatnonzero(basis.plain * (table.n_levels[basis.owner] <= PAIRED_LEVELS))
    for j in np.flatnonzero(table.n_levels > PAIRED_LEVELS).tolist():
        codes = np.nan_to_num(table.column(j)).astype(np.intp)
        excess = variance = np.zeros(len(used))
        by_row = np.ascontiguousarray(basis.values[used].T)
        for by_output in residuals.astype(SINGLE):
            sums = sparse.csc_array((by_output, codes, np.arange(len(by_output) + 1)))
            expected = sums**2 @ by_row**2
            excess = excess + ((sums @ by_row) ** 2 - expected).sum(axis=0)
            variance = variance + (expected**2).sum(axis=0)
        for function, statistic in zip(used, excess / np.sqrt(variance + 1e-12), strict=True):
            other = int(basis.owner[function])
            form = Slopes(j, int(function - starts[other]))
            ranked.append((statistic, Name((min(j, other), max(j, other)), form)))
    return (name for _, name in sorted(ranked, key=lambda each: -each[0]))


def _moments(values: Floats, residuals: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """Return how far each pair of features' squared scores exceed chance, and the variance.

    `residuals` has the shape (outputs, factors, rows), and is already times any third factor.
    """
    excess, variance = np.zeros((2, len(values), len(values)), SINGLE)
    squares = values**2
    for by_output in residuals.transpose(1, 0, 2):
        expected = (squares * (by_output**2).sum(axis=0)) @ squares.T
        excess += sum(((values * weighted) @ values.T) ** 2 for weighted in by_output) - expected
        variance += expected**2
    by_row = np.add.reduceat([excess, variance], starts, axis=1)
    return tuple(np.add.reduceat(by_row, starts, axis=2))
