"""Measure dependence between columns as the mutual information of their contingency tables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from gecpgm.common.types import TINY, Floats, Ints
from gecpgm.data import Sample
from gecpgm.data.table import NUMERIC, blocks
from gecpgm.discovery.measures.levels import binned, common_levels, strata

_ROWS_A_CELL = 10  # in the table of a pair of binned numbers, in each class
_MIN_BINS, _MAX_BINS = 2, 8
_BLOCK_ENTRIES = 2**22  # bounds the temporary arrays


def _xlogx(counts: Floats | Ints) -> Floats:
    return np.multiply(counts, np.log(np.maximum(counts, TINY)))


def _levels(sample: Sample, feature: int) -> Ints:
    """Return a column's level in each row, or -1 where it is missing."""
    column, weights = sample.table.column(feature), sample.weights
    if sample.table.n_levels[feature] != NUMERIC:
        return common_levels(column, weights)
    rows_a_class = weights.sum() / np.count_nonzero(sample.class_totals)
    n_bins = int(np.clip(np.sqrt(rows_a_class / _ROWS_A_CELL), _MIN_BINS, _MAX_BINS))
    return binned(column, weights, n_bins)


class _DenseCodes:
    """The discretised columns of a dense table, and their contingency tables."""

    def __init__(self, sample: Sample) -> None:
        self._sample, features = sample, range(sample.table.n_features)
        self._codes = np.array([_levels(sample, j).astype(np.int8) for j in features])
        self.sizes = np.maximum(self._codes.max(axis=1).astype(int) + 1, 1)

    def column(self, feature: int) -> Ints:
        return self._codes[feature].astype(np.intp)

    def joint(self, k: int, features: Ints) -> Floats:
        """Return the weighted counts, in class k, of the levels of `features` by all levels."""
        owner = np.repeat(np.arange(len(self.sizes)), self.sizes)
        level = np.concatenate([np.arange(size, dtype=np.int8) for size in self.sizes])
        left, rows = np.isin(owner, features), np.flatnonzero(self._sample.y == k)
        counts = np.zeros((left.sum(), len(owner)))
        # A block has under 2^24 rows, which single precision counts exactly and twice as fast.
        unweighted = (self._sample.weights == 1).all()
        for part in blocks(len(rows), len(owner), _BLOCK_ENTRIES):
            marks = self._codes.take(rows[part], axis=1)[owner] == level[:, None]
            roots = np.sqrt(self._sample.weights[rows[part]])
            weighted = marks.astype(np.float32) if unweighted else marks * roots
            counts += (weighted if left.all() else weighted[left]) @ weighted.T
        return counts


class _SparseCodes:
    """The discretised columns of a sparse table, and their contingency tables.

    A level's indicator is stored less its usual value, which is 1 for a column's commonest
    level and 0 for the others. That leaves it sparse.
    """

    def __init__(self, sample: Sample) -> None:
        usual, marks = [], []
        for feature in range(sample.table.n_features):
            codes = _levels(sample, feature)
            indicators = codes == np.arange(max(codes.max(), 0) + 1)[:, None]
            usual.append(np.eye(len(indicators))[indicators.sum(axis=1).argmax()])
            marks.append(sparse.csr_array(indicators - usual[-1][:, None]))
        self.sizes = np.array([len(own) for own in usual])
        self._owner = np.repeat(np.arange(len(usual)), self.sizes)
        self._usual, self._marks = np.concatenate(usual), sparse.vstack(marks, format="csr")
        self._totals, self._by_class = sample.class_totals, []
        for k in range(sample.n_classes):
            own = self._marks[:, sample.y == k]
            weighted = sparse.csr_array(own.multiply(sample.weights[sample.y == k]).T)
            self._by_class.append((own, weighted, weighted.sum(axis=0)))

    def column(self, feature: int) -> Ints:
        levels = self._owner == feature
        indicators = self._marks[levels].toarray() + self._usual[levels, None]
        return np.where(indicators.any(axis=0), indicators.argmax(axis=0), -1)

    def joint(self, k: int, features: Ints) -> Floats:
        marks, weighted, sums = self._by_class[k]
        left, usual = np.isin(self._owner, features), self._usual
        counts = (marks[left] @ weighted).toarray()
        counts += np.outer(sums[left], usual)
        counts += np.outer(usual[left], sums + self._totals[k] * usual)
        return np.maximum(counts, 0)


class Information:
    """The mutual information between columns given the class, estimated from counts.

    Numbers go into quantile bins, and each pair uses the rows that observe both columns.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample, self.n_features = sample, sample.table.n_features
        self._codes = _SparseCodes(sample) if sample.table.is_sparse else _DenseCodes(sample)
        self._sizes = self._codes.sizes

    def pairs(self, features: Ints, upper: bool = False) -> Floats:
        down = np.cumsum(self._sizes[features]) - self._sizes[features]
        across = np.cumsum(self._sizes) - self._sizes
        nats = np.zeros((len(features), self.n_features))
        add = np.add.reduceat
        for k in np.flatnonzero(self._sample.class_totals):
            counts = self._codes.joint(int(k), features)
            mine, theirs = add(counts, across, axis=1), add(counts, down, axis=0)
            nats += add(add(_xlogx(counts), across, axis=1) - _xlogx(mine), down, axis=0)
            nats += _xlogx(add(theirs, across, axis=1)) - add(_xlogx(theirs), across, axis=1)
        return nats / self._sample.weights.sum()

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        cells = strata(self._sample.y, map(self._codes.column, given))
        a, b, weights = self._codes.column(u), self._codes.column(v), self._sample.weights
        seen = (cells >= 0) & (a >= 0) & (b >= 0)
        shape = (int(cells.max()) + 1, int(self._sizes[u]), int(self._sizes[v]))
        flat = ((cells * shape[1] + a) * shape[2] + b)[seen]
        counts = np.bincount(flat, weights[seen], np.prod(shape)).reshape(shape)
        rows, columns = counts.sum(axis=2), counts.sum(axis=1)
        nats = sum(_xlogx(t).sum() for t in (counts, rows.sum(axis=1)))
        nats -= sum(_xlogx(t).sum() for t in (rows, columns))
        # Only the levels that occur in a stratum cost parameters there.
        free = [np.maximum(np.count_nonzero(t, axis=1) - 1, 0) for t in (rows, columns)]
        return float(nats / weights.sum()), float(free[0] @ free[1])
