"""Quick rankings of candidate terms by score statistics, so that only a few need a proper test."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from gecpgm.common.types import TINY, Floats, Ints
from gecpgm.fitting.smooth.basis import MAX_MULTIPLIED, PAIRED_LEVELS, Name, Slopes, SmoothBasis
from gecpgm.fitting.smooth.blocks import SINGLE
from gecpgm.fitting.smooth.rules import Clique
from gecpgm.model.matrices import as_dense

# The products of functions that are screened, over all outputs. The time is linear in the rows.
_MAX_PRODUCTS = {2: 2**21, 3: 2**16}
_MAX_VALUES = 2**26  # held at once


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
