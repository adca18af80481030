"""Measure dependence between columns as the mutual information of their contingency tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gecpgm.common.types import TINY, Floats, Ints, Matrix
from gecpgm.data import Sample
from gecpgm.data.table import blocks
from gecpgm.discovery.measures.variables import Variable, stacked, starts_of
from gecpgm.model.matrices import as_dense, take_columns

_ROWS_A_CELL = 10  # in the table of a pair of binned numbers, in each class
_MIN_BINS, _MAX_BINS = 2, 8
_BLOCK_ENTRIES = 2**22  # of indicators, which bounds the temporary arrays
_BLOCK_PAIRS = 2**18  # measured at a time, for the same reason


class Coded(NamedTuple):
    """A discrete column: each row's code, from 0 to `size` - 1."""

    codes: Ints
    size: int

    @classmethod
    def of(cls, column: np.ndarray) -> Coded:
        distinct, codes = np.unique(column, return_inverse=True)
        return cls(codes, len(distinct))


def strata(columns: Sequence[Coded]) -> Coded:
    """Number the combinations of some columns' codes, with no more numbers than rows."""
    cells, size = columns[0] if columns else (np.zeros(1, np.intp), 1)
    for column in columns[1:]:
        cells, size = cells * column.size + column.codes, size * column.size
        if size > len(cells):
            cells, size = Coded.of(cells)
    return Coded(cells, size)


def contingency(given: Sequence[Coded], columns: Sequence[Coded], weights: Floats) -> Floats:
    """Return weighted counts, with an axis for the strata of `given` and one for each column."""
    cells, *shape = strata(given)
    for column in columns:
        cells = cells * column.size + column.codes
        shape.append(column.size)
    return np.bincount(cells, weights, math.prod(shape)).reshape(shape).astype(float, copy=False)


def bic_penalty(n_rows: float) -> float:
    """Return BIC's penalty for one parameter, log(n) / 2, but at least AIC's, which is 1."""
    return max(math.log(n_rows) / 2, 1.0)


def parameters_after_aic(parameters: float, n_rows: float) -> float:
    """Return the part of a parameter count that BIC still has to penalise after AIC has."""
    return parameters * (1 - 1 / bic_penalty(n_rows))


def _xlogx(counts: Floats) -> Floats:
    return counts * np.log(np.maximum(counts, TINY))


def _n_free(margins: Floats) -> Ints:
    """Return how many levels occur in each row of counts, less one: only those cost parameters."""
    return np.maximum(np.count_nonzero(margins, axis=1) - 1, 0)


class Information:
    """The mutual information between columns given the class, estimated from counts.

    Numbers go into quantile bins, and each pair uses the rows that observe both columns.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample, self._n_rows = sample, float(sample.weights.sum())
        self.n_features = sample.table.n_features
        self._classes = Coded(sample.y.astype(np.intp), sample.n_classes)
        self.batch = max(_BLOCK_PAIRS // self.n_features, 1)
        rows_a_class = self._n_rows / np.count_nonzero(sample.class_totals)
        self._n_bins = int(np.clip(np.sqrt(rows_a_class / _ROWS_A_CELL), _MIN_BINS, _MAX_BINS))
        self._levels = stacked(sample.table, self._encode)
        self._sizes = as_dense(self._levels.max(axis=1)).ravel().clip(0).astype(np.intp) + 1

    def _encode(self, feature: int) -> np.ndarray:
        levels = Variable.of(self._sample, feature).levels(self._n_bins)
        if self._sample.table.is_sparse:  # the commonest level becomes 0, which is not stored
            commonest = np.bincount(levels.clip(0)).argmax()
            levels = np.where(levels == commonest, 0, np.where(levels == 0, commonest, levels))
        return levels.astype(np.int8)

    def _column(self, feature: int) -> Coded:
        """Return a feature's levels plus one, so that 0 is a missing value."""
        levels = as_dense(self._levels[feature : feature + 1])[0]
        return Coded(np.add(levels, 1, dtype=np.intp), int(self._sizes[feature]) + 1)

    def _indicators(self, features: Ints, rows: Ints) -> tuple[Matrix, Floats]:
        """Return the levels' indicators, each less an offset that keeps it sparse, and the offsets.

        The indicators are (levels, rows), and are multiplied by the roots of the weights.
        """
        sizes, roots = self._sizes[features], np.sqrt(self._sample.weights[rows])
        level = np.arange(sizes.sum()) - np.repeat(starts_of(sizes), sizes)
        marks = take_columns(self._levels, rows)[np.repeat(features, sizes)]
        if sparse.issparse(marks):
            wanted = np.repeat(level, np.diff(marks.indptr))
            marks.data = ((marks.data == wanted) - 1.0 * (wanted == 0)) * roots[marks.indices]
            marks.eliminate_zeros()
            return marks, 1.0 * (level == 0)
        marks = marks == level[:, None].astype(np.int8)
        # A block has under 2^24 rows, which single precision counts exactly and twice as fast.
        return marks.astype(np.float32) if (roots == 1).all() else marks * roots, 0.0 * level

    def _joint(self, left: Ints, right: Ints, members: Ints) -> Floats:
        """Return the weighted counts, in some rows, of the levels of `left` by those of `right`."""
        counts = np.zeros((self._sizes[left].sum(), self._sizes[right].sum()))
        is_square = np.array_equal(left, right)  # then the product takes half the time
        stored_a_row = self._levels.size * self._sizes.mean() / len(self._sample)
        for chunk in blocks(len(members), int(stored_a_row), _BLOCK_ENTRIES):
            rows = members[chunk]
            b, b_offsets = self._indicators(right, rows)
            a, a_offsets = (b, b_offsets) if is_square else self._indicators(left, rows)
            counts += as_dense(a @ b.T)
            if a_offsets.any():
                roots = np.sqrt(self._sample.weights[rows])
                counts += np.outer(a @ roots, b_offsets)
                counts += np.outer(a_offsets, b @ roots + roots @ roots * b_offsets)
        return np.maximum(counts, 0)

    def pairs(self, left: Ints, right: Ints) -> Floats:
        down, across = starts_of(self._sizes[left]), starts_of(self._sizes[right])
        nats, add = np.zeros((len(left), len(right))), np.add.reduceat
        for k in np.flatnonzero(self._sample.class_totals):
            counts = self._joint(left, right, np.flatnonzero(self._sample.y == k))
            of_left, of_right = add(counts, across, axis=1), add(counts, down, axis=0)
            nats += add(add(_xlogx(counts), across, axis=1) - _xlogx(of_left), down, axis=0)
            nats += _xlogx(add(of_right, across, axis=1)) - add(_xlogx(of_right), across, axis=1)
        return nats / self._n_rows

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        a, b, *rest = map(self._column, (u, v, *given))
        weights = self._sample.weights
        for column in rest if self._sample.table.has_missing else ():
            weights = weights * (column.codes > 0)
        counts = contingency([self._classes, *rest], [a, b], weights)[:, 1:, 1:]
        of_u, of_v = counts.sum(axis=2), counts.sum(axis=1)
        nats = _xlogx(counts).sum() + _xlogx(of_u.sum(axis=1)).sum()
        nats -= _xlogx(of_u).sum() + _xlogx(of_v).sum()
        return float(nats / self._n_rows), float(_n_free(of_u) @ _n_free(of_v))


class CorrectedInformation(Information):
    """Mutual information between discrete columns, less one nat for each free parameter.

    That is Akaike's correction, so a strength estimates the gain on new rows and may be negative.
    `conditional` reports fewer parameters to allow for it.
    """

    @cached_property
    def _free(self) -> Floats:
        """The number of free parameters, as (features, classes)."""
        columns = map(self._column, range(self.n_features))
        tables = (contingency([self._classes], [coded], self._sample.weights) for coded in columns)
        return np.array([_n_free(counts[:, 1:]) for counts in tables], dtype=float)

    def pairs(self, left: Ints, right: Ints) -> Floats:
        return super().pairs(left, right) - self._free[left] @ self._free[right].T / self._n_rows

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        nats, parameters = super().conditional(u, v, given)
        return nats - parameters / self._n_rows, parameters_after_aic(parameters, self._n_rows)
