"""Columns as small integer codes, with -1 for missing."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data.table import quantiles

MAX_LEVELS = 32
_RARE = 5  # a level with fewer rows is pooled
_FEW_VALUES = 5  # a column with no more distinct values is never binned


def common_levels(column: Floats, weights: Floats) -> Ints:
    """Pool the rare levels of a wide column, which would seem to depend on everything."""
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
    """Quantile bins; a column with few distinct values keeps them all."""
    seen = ~np.isnan(column)
    cuts = np.unique(column[seen])[:-1]
    if len(cuts) >= max(n_bins, _FEW_VALUES):
        levels = np.arange(1, n_bins) / n_bins
        cuts = np.unique(np.minimum(quantiles(column[seen], weights[seen], levels), cuts[-1]))
    return np.where(seen, np.searchsorted(cuts, column), -1)


def strata(y: Ints, columns: Iterable[Ints]) -> Ints:
    """A number for each combination of the class and some codes; -1 if one is missing."""
    cells, absent = y, np.zeros(len(y), dtype=bool)
    for codes in columns:
        absent |= codes < 0
        cells = cells * (max(int(codes.max()), 0) + 1) + np.maximum(codes, 0)
        if cells.max() > len(y):
            cells = np.unique(cells, return_inverse=True)[1]
    return np.where(absent, -1, cells)
