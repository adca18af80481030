"""Dependence given the class, as the mutual information of counts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from gecpgm._types import TINY, Floats, Ints
from gecpgm.discovery.levels import binned, common_levels, strata
from gecpgm.encoding import Sample
from gecpgm.encoding.table import NUMERIC, blocks

_ROWS_A_CELL = 10  # in the table of a pair of binned numbers, in each class
_MIN_BINS, _MAX_BINS = 2, 8
_BLOCK_ENTRIES = 2**22  # bounds the temporary arrays


def _xlogx(counts: Floats | Ints) -> Floats:
    return np.multiply(counts, np.log(np.maximum(counts, TINY)))


class Information:
    """Numbers go into quantile bins, and each pair uses the rows that observe both."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self.n_features = sample, sample.table.n_features
        self._prepare()

    def _prepare(self) -> None:
        table, weights = self._sample.table, self._sample.weights
        rows_a_class = weights.sum() / np.count_nonzero(self._sample.class_totals)
        n_bins = int(np.clip(np.sqrt(rows_a_class / _ROWS_A_CELL), _MIN_BINS, _MAX_BINS))
        self._codes = np.empty((table.n_features, table.n_rows), dtype=np.int8)
        for j in range(table.n_features):
            if table.n_levels[j] == NUMERIC:
                self._codes[j] = binned(table.column(j), weights, n_bins)
            else:
                self._codes[j] = common_levels(table.column(j), weights)
        self._sizes = np.maximum(self._codes.max(axis=1).astype(int) + 1, 1)

    def _column(self, feature: int) -> Ints:
        return self._codes[feature].astype(np.intp)

    def _joint(self, k: int, features: Ints) -> Floats:
        """Within class k, the weight of each level of `features` with each level of all."""
        owner = np.repeat(np.arange(self.n_features), self._sizes)
        level = np.concatenate([np.arange(size, dtype=np.int8) for size in self._sizes])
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

    def pairs(self, features: Ints) -> Floats:
        down = np.cumsum(self._sizes[features]) - self._sizes[features]
        across = np.cumsum(self._sizes) - self._sizes
        nats = np.zeros((len(features), self.n_features))
        add = np.add.reduceat
        for k in np.flatnonzero(self._sample.class_totals):
            counts = self._joint(int(k), features)
            mine, theirs = add(counts, across, axis=1), add(counts, down, axis=0)
            nats += add(add(_xlogx(counts), across, axis=1) - _xlogx(mine), down, axis=0)
            nats += _xlogx(add(theirs, across, axis=1)) - add(_xlogx(theirs), across, axis=1)
        return nats / self._sample.weights.sum()

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        cells = strata(self._sample.y, map(self._column, given))
        a, b, weights = self._column(u), self._column(v), self._sample.weights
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


class SparseInformation(Information):
    """A sparse column has two levels: zero or missing, and anything else."""

    def _prepare(self) -> None:
        present = self._sample.table.values.copy()
        present.data = (np.nan_to_num(present.data) != 0).astype(float)
        self._by_column = present.tocsc()
        self._sizes = np.full(self.n_features, 2)
        self._by_class = []
        for k in range(self._sample.n_classes):
            rows = self._sample.y == k
            weighted = sparse.diags_array(self._sample.weights[rows]) @ present[rows]
            self._by_class.append((present[rows].T.tocsr(), weighted, weighted.sum(axis=0)))

    def _column(self, feature: int) -> Ints:
        return self._by_column[:, [feature]].toarray()[:, 0].astype(np.intp)

    def pairs(self, features: Ints) -> Floats:
        nats = np.zeros((len(features), self.n_features))
        for total, (columns, rows, ones) in zip(
            self._sample.class_totals, self._by_class, strict=True
        ):
            both, mine = (columns[features] @ rows).toarray(), ones[features, None]
            for cell in (both, mine - both, ones - both, total - mine - ones + both):
                nats += _xlogx(np.maximum(cell, 0))
            for margin in (mine, total - mine, ones, total - ones):
                nats -= _xlogx(np.maximum(margin, 0))
            nats += _xlogx(total)
        return nats / self._sample.weights.sum()
