"""Discretise columns into small integer codes, with -1 for a missing value."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data.table import quantiles

MAX_LEVELS = 32
_RARE = 5  # a level with fewer rows is pooled
_FEW_VALUES = 5  # a column with no more distinct values is never binned


def common_levels(column: Floats, weights: Floats) -> Ints:
    """Return a categorical column's codes, with rare levels merged if it has many levels.

    Otherwise a column with many levels would seem to depend on every other.
    """
    codes = np.where(np.isnan(column), -1, column).astype(np.intp)
    if codes.max() < MAX_LEVELS:
        return codes
    totals = np.bincount(codes + 1, weights)[1:]
    common = np.argsort(-totals, kind="stable")[: MAX_LEVELS - 1]
    common = common[totals[common] >= _RARE * weights.min()]
    renumbered = np.append(np.zeros(len(totals), dtype=np.intp), -1)
    renumbered[common] = 1 + np.arange(len(common))
    return renumbered[codes]


def binned(column: Floats, weights: Floats, n_bins: int) -> Ints:
    """Return each value's quantile bin; with few distinct values, each gets its own bin."""
    seen = ~np.isnan(column)
    cuts = np.unique(column[seen])[:-1]
    if len(cuts) >= max(n_bins, _FEW_VALUES):
        levels = np.arange(1, n_bins) / n_bins
        cuts = np.unique(np.minimum(quantiles(column[seen], weights[seen], levels), cuts[-1]))
    return np.where(seen, np.searchsorted(cuts, column), -1)


def strata(y: Ints, columns: Iterable[Ints]) -> Ints:
    """Number the combinations of the class and some coded columns; return each row's number.

    A row in which one of the columns is missing gets -1.
    """
    cells, absent = y, np.zeros(len(y), dtype=bool)
    for codes in columns:
        absent |= codes < 0
        cells = cells * (max(int(codes.max()), 0) + 1) + np.maximum(codes, 0)
        if cells.max() > len(y):
            cells = np.unique(cells, return_inverse=True)[1]
    return np.where(absent, -1, cells)
