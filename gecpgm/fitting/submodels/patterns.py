"""Counting the patterns of values in discrete regions, to fit them from counts and not rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.data import Table
from gecpgm.data.table import NUMERIC
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.matrices import as_dense

_MAX_LEVELS = 100  # a wider column has too many patterns to gain from counting them
_MAX_BIT_CELLS = 16  # classes times patterns; with more, counting rows beats counting bits


@dataclass(frozen=True)
class Codes:
    """Discrete features as small codes. A missing value is one code more, the last."""

    radix: Ints  # for each feature; 0 if it is not discrete
    incomplete: np.ndarray
    codes: Matrix  # (features, rows)
    functions: Floats  # (functions, codes): each function's value at each code of its feature

    @classmethod
    def of(cls, table: Table, functions: BasisFunctions) -> Codes:
        levels = np.where(functions.zero_or_one, 2, table.n_levels)
        discrete = (levels != NUMERIC) & (levels <= _MAX_LEVELS)
        incomplete = (
            table.missing().sum(axis=0) > 0 if table.has_missing else np.zeros_like(discrete)
        )
        radix = np.where(discrete, levels + incomplete, 0)
        if not discrete.any():
            return cls(radix, incomplete, None, np.empty((0, 0)))
        if table.is_sparse:
            codes = table.values.T.tocsr(copy=True)
            codes.data = np.nan_to_num(codes.data, nan=2).clip(0, 2).astype(np.uint8)
        else:
            values = table.values
            if table.has_missing:
                values = np.where(np.isnan(values), levels, values)
            with np.errstate(invalid="ignore"):  # other features' codes are never read
                codes = np.ascontiguousarray(values.astype(np.uint8).T)
        each_code = np.arange(radix.max(), dtype=float)[:, None]
        every = Table(np.where(each_code < levels, each_code, np.nan), table.n_levels, True)
        values = functions.transform(every)
        return cls(radix, incomplete, codes, as_dense(values))


def count_patterns(
    codes: Ints, features: Ints, radix: Ints, y: Ints, weights: Floats | None, n_classes: int
) -> Floats:
    """Return the weight of each pattern of values, of shape (regions, classes, patterns).

    The patterns are in row-major order of `radix`, the number of codes of each feature.
    """
    n_patterns = int(np.prod(radix))
    size = n_classes * n_patterns
    if weights is None and size <= _MAX_BIT_CELLS and (radix == 2).all():
        return _count_bits(codes, features, y, n_classes)
    counts = np.empty((len(features), size))
    step = max(1, min(2**16 // codes.shape[1], 2**16 // size))
    dtype: type = np.uint16 if step * size < 2**16 else np.intp
    for start in range(0, len(features), step):
        some = features[start : start + step]
        cells: Ints = y.astype(dtype) + (np.arange(len(some)) * n_classes).astype(dtype)[:, None]
        for column, base in zip(some.T, radix.tolist(), strict=True):
            cells *= base
            cells += codes[column]
        tiled = None if weights is None else np.tile(weights, len(some))
        totals = np.bincount(cells.ravel(), tiled, len(some) * size)
        counts[start : start + step] = totals.reshape(-1, size)
    return counts.reshape(len(features), n_classes, n_patterns)


def _count_bits(codes: Ints, features: Ints, y: Ints, n_classes: int) -> Floats:
    """Count the patterns of 0/1 features in unweighted rows, by bit operations on 64 at a time."""

    def packed(bits: np.ndarray) -> np.ndarray:
        octets = np.packbits(bits, axis=1)
        return np.pad(octets, ((0, 0), (0, -octets.shape[1] % 8))).view(np.uint64)

    ones, cells = packed(codes), packed(y == np.arange(n_classes)[:, None])[None]
    for column in features.T:
        both = np.stack([~ones[column], ones[column]], axis=1)
        cells = (cells[:, :, None] & both[:, None]).reshape(len(features), -1, ones.shape[1])
    return np.bitwise_count(cells).sum(axis=2, dtype=float).reshape(len(features), n_classes, -1)
