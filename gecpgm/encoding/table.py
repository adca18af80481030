"""The one form in which every layer above sees data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gecpgm._types import Bools, Floats, Ints, Matrix

NUMERIC = -1


@dataclass(frozen=True)
class Table:
    """Numbers and category codes, with NaN where a value is missing."""

    values: Matrix  # (rows, features): CSR, or dense in any real dtype; never written to
    n_levels: Ints  # (features,): NUMERIC, or how many codes a categorical feature has
    has_missing: bool

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.values))

    @cached_property
    def _by_column(self) -> Matrix:
        return self.values.tocsc() if self.is_sparse else self.values

    def take(self, rows: Any) -> Table:
        return Table(self.values[rows], self.n_levels, self.has_missing)

    def select(self, features: Any) -> Table:
        return Table(self.values[:, features], self.n_levels[features], self.has_missing)

    def dense(self, features: Any = slice(None)) -> Floats:
        """Some columns, as a new array."""
        block = self._by_column[:, features]
        return np.array(block.toarray() if self.is_sparse else block, dtype=float, order="F")

    def column(self, feature: int) -> Floats:
        return self.dense([feature])[:, 0]

    def zero_or_one(self) -> Bools:
        """Which features are numeric and hold nothing but 0, 1 and NaN."""
        found = self.n_levels == NUMERIC
        if self.is_sparse:
            found[self.values.indices[~_is_bit(self.values.data)]] = False
            return found
        for part in blocks(self.n_rows, self.n_features, 2**16):
            if not found.any():
                break
            found &= _is_bit(self.values[part]).all(axis=0)
        return found

    def missing(self) -> sparse.csr_array:
        """1 where a value is missing."""
        if not self.has_missing:
            return sparse.csr_array(self.values.shape)
        if not self.is_sparse:
            return sparse.csr_array(np.isnan(self.values), dtype=float)
        marks = self.values.copy()
        marks.data = np.isnan(marks.data).astype(float)
        marks.eliminate_zeros()
        return marks


def _is_bit(values: Floats) -> Bools:
    return (values == 0) | (values == 1) | (values != values)


def blocks(length: int, width: int, entries: int = 2**20) -> Iterator[slice]:
    """Slices that cover `length` items of `width` entries each, about `entries` at a time."""
    step = max(1, entries // max(width, 1))
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    """Observed values at the given cumulative weights; a weight of 2 equals a repeated row."""
    order = np.argsort(values, kind="stable")
    cumulative = np.cumsum(weights[order]) / weights.sum()
    return values[order][np.minimum(np.searchsorted(cumulative, levels - 1e-12), len(order) - 1)]
