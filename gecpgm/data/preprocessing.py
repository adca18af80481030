"""Preprocessing for the smooth model: it renumbers categories, and tames sparse counts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gecpgm.common.types import Floats, Ints
from gecpgm.data.privacy import are_few, round_between, round_to_gaps
from gecpgm.data.sample import Sample
from gecpgm.data.schema import FEW_LEVELS
from gecpgm.data.table import NUMERIC, Table

_LONE_WEIGHT = 1.5  # in a column of many levels, those of less weight (one row) are pooled


@dataclass(frozen=True)
class Preprocessor:
    """Renumbers categories, as learned from a sample.

    A number with two values becomes a category, and others are left to their splines. Categories
    are renumbered by falling frequency, with missing as one more if training saw it. Sparse values
    grow logarithmically, since a word's tenth use says little.
    """

    centre: Floats
    width: Floats
    n_levels: Ints
    codes: dict[int, Floats]  # old code -> new, with the entry for missing last
    for_sparse: bool
    # A model from before format 4 clips numbers here, and not in its splines. In sigmas, a number
    # is left as it is up to `straight`, and can go only `clip` further.
    straight: float | None = None
    clip: float = 1.5
    max_ratio: float = 1e3  # of a sparse value to its column's mean

    @classmethod
    def learn(cls, sample: Sample, totals: Mapping[int, Floats] | None = None) -> Preprocessor:
        """`totals` has the `_level_totals` of a longer table, if the sample was drawn from one."""
        table, weights = sample.table, sample.weights
        centre, width = np.zeros(table.n_features), np.ones(table.n_features)
        n_levels = table.n_levels.copy()
        codes: dict[int, Floats] = {}
        if table.is_sparse:
            sizes = abs(table.values)
            sizes.data = np.nan_to_num(sizes.data)
            filled = weights @ (sizes > 0)
            np.divide(weights @ sizes, filled, out=width, where=filled > 0)
            is_rare = are_few((sizes > 0).sum(axis=0), len(sample))
            width[:] = round_to_gaps(width, width * is_rare)
            return cls(centre, width, n_levels, codes, table.is_sparse)
        for j in range(table.n_features):
            column = table.column(j)
            seen = ~np.isnan(column)
            if table.n_levels[j] != NUMERIC:
                seen_totals = _level_totals(column, weights, table.n_levels[j])
                codes[j] = _by_frequency((totals or {}).get(j, seen_totals))
            elif len(distinct := np.unique(column[seen])) == 2:
                centre[j] = round_between(*distinct)
                codes[j] = _by_frequency(
                    _level_totals(np.where(seen, column > centre[j], np.nan), weights, 2)
                )
            if j in codes:
                n_levels[j] = np.nanmax(codes[j]) + 1
        return cls(centre, width, n_levels, codes, table.is_sparse)

    @property
    def bound(self) -> float:
        """The largest absolute value that a preprocessed sparse number can have."""
        return float(np.log2(1 + self.max_ratio))

    def apply(self, table: Table) -> Table:
        if self.for_sparse:
            values = sparse.csr_array(table.values, dtype=float, copy=True)
            ratios = values.data / self.width[values.indices]
            values.data = np.sign(ratios) * np.log2(1 + np.abs(ratios).clip(max=self.max_ratio))
            return Table(values, self.n_levels, table.has_missing)
        if table.is_sparse:
            table = Table(table.dense(), table.n_levels, table.has_missing)
        values = table.dense()
        if self.straight is not None:
            standard = (values - self.centre) / self.width
            inner = standard.clip(-self.straight, self.straight)
            values = inner / self.clip + np.tanh((standard - inner) / self.clip)
        for j, lookup in self.codes.items():
            column = table.values[:, j]
            old = column > self.centre[j] if table.n_levels[j] == NUMERIC else column
            values[:, j] = lookup[np.where(np.isnan(column), -1, old).astype(np.intp)]
        return Table(values, self.n_levels, bool(table.has_missing and np.isnan(values).any()))


def _level_totals(column: Floats, weights: Floats, n_levels: int) -> Floats:
    """Return the weight of each level, and then that of missing."""
    codes = np.nan_to_num(column, nan=n_levels).astype(np.intp)
    return np.bincount(codes, weights, n_levels + 1).astype(float)


def _by_frequency(totals: Floats) -> Floats:
    """Return new codes, commonest first, for each level and then for missing.

    Rare levels share the last code, and those that never occur get NaN.
    """
    order = np.argsort(-totals, kind="stable")
    least = _LONE_WEIGHT if len(totals) - 1 > FEW_LEVELS else 0
    common = order[totals[order] > least]
    lookup = np.where(totals > 0, len(common), np.nan)
    lookup[common] = np.arange(len(common))
    return lookup
