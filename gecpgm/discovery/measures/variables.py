"""Encode a column for the measures of dependence: as levels, as rank scores or as a basis."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.data import Sample
from gecpgm.data.table import NUMERIC, Table
from gecpgm.model.splines import cosine_basis, mid_ranks

MAX_LEVELS = 32
FEW_VALUES = 5  # a number with no more distinct values is never binned
_RARE = 5  # a level with fewer rows is pooled
_BULK = np.array([0.05, 0.95])  # values between these quantiles are never outliers
_FENCE = 2.0  # outliers lie this many widths of that range beyond it: 8 sigma for a Gaussian
_MAX_SCORE = 3.5  # normal scores stop here, so that a few rows cannot outweigh the rest
_N_SCORES = 5  # in a number's basis: enough to follow two periods of a sine
_N_GIVEN_COSINES = 10  # for a number conditioned on: what they miss would look like dependence
_FLAT = 1e-9  # a variance that is only rounding error
_ROUNDING = 1e-12  # a cumulative share that falls this short of a quantile has reached it


class Variable:
    """A column, held as its sorted distinct `values` and the `mass` of weight at each.

    Every encoding is worked out for the values alone, and `at_rows` spreads it over the rows.
    """

    def __init__(self, column: Floats, weights: Floats, numeric: bool = True) -> None:
        self.column, self.weights, self.numeric = column, weights, numeric
        self.seen = ~np.isnan(column)
        # A missing value has the position after the last.
        if numeric:
            distinct, self._positions = np.unique(column, return_inverse=True)
            self.values = distinct[~np.isnan(distinct)]
        else:
            self.values = np.arange(np.fmax.reduce(column, initial=-1) + 1)
            self._positions = np.where(self.seen, column, len(self.values)).astype(np.intp)
        self.mass = np.bincount(self._positions, weights)[: len(self.values)].astype(float)

    @classmethod
    def of(cls, sample: Sample, feature: int) -> Variable:
        table = sample.table
        return cls(table.column(feature), sample.weights, table.n_levels[feature] == NUMERIC)

    def at_rows(self, by_value: np.ndarray, missing: float) -> np.ndarray:
        """Turn an array whose last axis is the values into one whose last axis is the rows."""
        gap = np.full((*by_value.shape[:-1], 1), missing)
        return np.concatenate([by_value, gap], axis=-1).take(self._positions, axis=-1)

    def _quantiles(self, shares: Floats) -> Floats:
        cumulative = self.mass.cumsum()
        return self.values[cumulative.searchsorted((shares - _ROUNDING) * cumulative[-1])]

    def trimmed(self) -> Variable:
        """Return the variable with any number far outside its central 90% counted as missing."""
        if not self.numeric or not len(self.values):
            return self
        low, high = self._quantiles(_BULK)
        least, greatest = low - _FENCE * (high - low), high + _FENCE * (high - low)
        if low == high or (least <= self.values[0] and self.values[-1] <= greatest):
            return self
        is_outlier = (self.column < least) | (self.column > greatest)
        return Variable(np.where(is_outlier, np.nan, self.column), self.weights)

    def levels(self, n_bins: int = 2) -> Ints:
        """Return each row's level, or -1 where it is missing.

        A number goes into quantile bins, unless it has few values. A category with many levels has
        its rare ones merged, or it would seem to depend on every other column.
        """
        levels = np.arange(len(self.values))
        if self.numeric and len(levels) > max(n_bins, FEW_VALUES):
            cuts = self._quantiles(np.arange(1, n_bins) / n_bins)
            levels = np.unique(np.minimum(cuts, self.values[-2])).searchsorted(self.values)
        elif len(levels) > MAX_LEVELS:
            common = np.argsort(-self.mass, kind="stable")[: MAX_LEVELS - 1]
            common = common[self.mass[common] >= _RARE * self.weights.min()]
            levels[:] = 0
            levels[common] = 1 + np.arange(len(common))
        return self.at_rows(levels, -1)

    def merged(self) -> Floats:
        """Return the column, with a category's rare levels merged as in `levels`."""
        return self.column if self.numeric else np.where(self.seen, self.levels(), np.nan)

    def scores(self, n_functions: int) -> Floats:
        """Return the values' normal scores and cosines of their ranks, as (functions, values)."""
        ranks = mid_ranks(self.mass)
        scores = cosine_basis(ranks, np.arange(1, n_functions + 1))
        scores[0] = ndtri(ranks).clip(-_MAX_SCORE, _MAX_SCORE)
        return scores

    def basis(self, given: bool = False) -> Floats:
        """Return orthonormal functions as (functions, rows), which are 0 where a value is missing.

        A number's first function is linear in its normal score, and a category's functions span its
        indicators. Times the roots of the weights, the inner product of two is their correlation.
        `given` adds functions, for conditioning on.
        """
        if not self.numeric:
            return self.at_rows(_orthonormal(np.eye(len(self.values))[1:], self.mass), 0)
        scores = self.scores(_N_SCORES)
        # Cosines level off in the tails, where a curve such as a square moves most.
        functions = [*scores, scores[0] ** 2]
        if given:
            # Cosines of the normal score follow a curve into the tails, where ranks are crowded.
            positions = (scores[0] + _MAX_SCORE) / (2 * _MAX_SCORE)
            functions.extend(cosine_basis(positions, np.arange(1, _N_GIVEN_COSINES + 1)))
        return self.at_rows(_orthonormal(functions, self.mass), 0)


def _orthonormal(functions: Iterable[Floats], mass: Floats) -> Floats:
    """Centre functions and make them orthonormal by Gram-Schmidt, dropping dependent ones."""
    total, most = mass.sum(), np.count_nonzero(mass)
    basis: list[Floats] = [np.ones(len(mass)) / math.sqrt(total or 1)]
    for function in functions:
        if len(basis) >= most:
            break
        earlier = np.array(basis)
        for _ in range(2):  # one pass leaves nearly dependent functions far from orthogonal
            function = function - (earlier @ (function * mass)) @ earlier
        square = function**2 @ mass
        if square > _FLAT * total:
            basis.append(function / math.sqrt(square))
    return np.array(basis)[1:]


def stacked(table: Table, encode: Callable[[int], np.ndarray]) -> Matrix:
    """Return an encoding of each feature as a (features, rows) matrix, sparse if the table is."""
    columns = map(encode, range(table.n_features))
    if table.is_sparse:
        return sparse.vstack([sparse.csr_array(column[None]) for column in columns], format="csr")
    return np.array(list(columns))


def starts_of(sizes: Ints) -> Ints:
    """Return where each feature begins in a stack that holds `sizes` rows for each."""
    return np.cumsum(sizes, axis=-1) - sizes


def recoded(sample: Sample, encode: Callable[[int], Floats]) -> Sample:
    """Return the sample with each feature replaced by its encoding, which may have gaps."""
    values = stacked(sample.table, encode).T
    values = values.tocsr() if sample.table.is_sparse else values
    return replace(sample, table=Table(values, sample.table.n_levels, has_missing=True))


def counted_in_rows(sample: Sample) -> Sample:
    """Return the sample with its weights scaled up, if need be, to a typical size of 1.

    Weights are read as numbers of rows, so small ones would make the sample seem too small.
    """
    typical = float(np.average(sample.weights, weights=sample.weights))  # Kish's effective size
    return replace(sample, weights=sample.weights / min(typical, 1.0))
