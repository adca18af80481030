"""Counting the patterns of values in discrete regions, to fit them from counts and not rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gecpgm.common.kernels import kernel
from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.data import Table
from gecpgm.data.table import NUMERIC
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.matrices import as_dense

_MAX_LEVELS = 100  # a wider column has too many patterns to gain from counting them
_TALLIES = 4  # rows take turns among these, so that a row need not wait for the last one's sum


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
        incomplete = table.missing().sum(axis=0) > 0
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
        return cls(radix, incomplete, codes, as_dense(functions.transform(every)))


def count_patterns(
    codes: Ints, features: Ints, radix: Ints, y: Ints, weights: Floats, n_classes: int
) -> Floats:
    """Return the weight of each pattern of values, of shape (regions, classes, patterns).

    The patterns are in row-major order of `radix`, the number of codes of each feature.
    """
    size = n_classes * int(np.prod(radix))
    counts = np.zeros((len(features), size))
    _count(
        np.require(codes, np.uint8, ["C", "W"]),
        np.require(features, np.int64, ["C", "W"]),
        radix.astype(np.uint32),
        (np.arange(len(y)) % _TALLIES * n_classes + y).astype(np.uint32),
        np.require(weights, float, ["C", "W"]),
        (np.empty(len(y), np.uint32), np.zeros(_TALLIES * size)),
        counts,
    )
    return counts.reshape(len(features), n_classes, -1)


@kernel
def _count(
    codes: Ints,
    features: Ints,
    radix: Ints,
    leading: Ints,
    weights: Floats,
    room: tuple[Ints, Floats],
    out: Floats,
) -> None:
    """Add each row's weight to its cell of each region. `leading` is its tally and its class."""
    (cells, tallies), size = room, out.shape[1]
    for i in range(len(features)):
        for j in range(len(radix)):
            column, base = codes[features[i, j]], radix[j]
            for r in range(len(cells)):
                cells[r] = (cells[r] if j else leading[r]) * base + column[r]
        for r in range(len(cells)):
            tallies[cells[r]] += weights[r]
        for start in range(0, len(tallies), size):
            for cell in range(size):
                out[i, cell] += tallies[start + cell]
                tallies[start + cell] = 0
