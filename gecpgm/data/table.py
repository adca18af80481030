"""The encoded table of numbers and category codes, which is what every model reads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from gecpgm.common.types import Bools, Floats, Ints, Matrix

NUMERIC = -1  # in place of a number of levels
_ROUNDING = 1e-12  # a cumulative weight that falls this short of a level has reached it
_CACHED_ENTRIES = 2**16  # a block of this many stays in the processor's cache


@dataclass(frozen=True)
class Table:
    """Numbers and category codes, with NaN where a value is missing.

    Parameters
    ----------
    values : ndarray or CSR array of shape (n_rows, n_features)
        In any real dtype. It may be the user's own array, so never write to it.
    n_levels : ndarray of shape (n_features,)
        -1 for a numeric feature. A categorical one has the codes 0 .. n_levels - 1.
    has_missing : bool
        If False, no value is NaN.

    Examples
    --------
    >>> table = Table(np.array([[1.5, 0], [np.nan, 1]]), np.array([-1, 2]), has_missing=True)
    >>> table.column(1)
    array([0., 1.])
    >>> table.take([0]).dense()
    array([[1.5, 0. ]])
    """

    values: Matrix
    n_levels: Ints
    has_missing: bool

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return int(self.values.shape[0])

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return int(self.values.shape[1])

    @property
    def is_sparse(self) -> bool:
        """Whether `values` is sparse."""
        return bool(sparse.issparse(self.values))

    @cached_property
    def _by_column(self) -> Matrix:
        return self.values.tocsc() if self.is_sparse else self.values

    def take(self, rows: ArrayLike | slice) -> Table:
        """Return the table of some rows, given as positions, a mask or a slice."""
        return Table(self.values[rows], self.n_levels, self.has_missing)

    def select(self, features: Any) -> Table:
        """Return the table of some columns, given as positions, a mask or a slice."""
        return Table(self.values[:, features], self.n_levels[features], self.has_missing)

    def dense(self, features: ArrayLike | slice = slice(None)) -> Floats:
        """Return some columns as a new dense array of floats."""
        block = self._by_column[:, features]
        return np.array(block.toarray() if self.is_sparse else block, dtype=float, order="F")

    def column(self, feature: int) -> Floats:
        """Return one column as a new array of floats."""
        return self.dense([feature])[:, 0]

    def zero_or_one(self) -> Bools:
        """Return which features are numeric and hold nothing but 0, 1 and NaN."""
        is_binary = self.n_levels == NUMERIC
        if self.is_sparse:
            is_binary[self.values.indices[~_is_bit(self.values.data)]] = False
            return is_binary
        for part in blocks(self.n_rows, self.n_features, _CACHED_ENTRIES):
            if not is_binary.any():
                break
            is_binary &= _is_bit(self.values[part]).all(axis=0)
        return is_binary

    def missing(self) -> sparse.csr_array:
        """Return a sparse (rows, features) array that is 1 where a value is missing."""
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
    """Return slices that cut `length` items of `width` entries into chunks of about `entries`."""
    # Not sklearn's gen_batches: its argument checks would slow the prediction of a single row.
    step = max(1, entries // max(width, 1))
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    """Return the weighted quantiles at `levels`; a weight of 2 counts as a repeated row."""
    reached = np.maximum(levels - _ROUNDING, 0)
    return np.quantile(values, reached, weights=weights, method="inverted_cdf")


def is_table_of_counts(cells: Ints, y: Ints) -> bool:
    """Return whether some weighted rows list cells and classes, with a count for each.

    Equal rows have one number in `cells`. Such a table lists no cell twice in one class; or, if a
    column of it has been left out, lists most cells equally often in every class. The weights'
    digits do not decide it, since a count can be 120.5 and a survey weight can be whole.
    """
    n_classes = y.max() + 1
    _, pair, repeats = np.unique(cells * n_classes + y, return_inverse=True, return_counts=True)
    is_even = repeats[pair] * n_classes == np.bincount(cells)[cells]
    return bool(repeats.max() == 1 or is_even.mean() > 0.5)
