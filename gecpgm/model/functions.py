"""The basis functions of each feature: its value, an indicator a level, and cosines."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy import sparse

from gecpgm.common.types import Bools, Floats, Ints, Matrix
from gecpgm.data import Sample, Schema, Table
from gecpgm.data.table import NUMERIC, blocks
from gecpgm.model.splines import Spline, fit_spline

_WIDE_COLUMN = 100  # levels; past this a column's rare levels are imputed as 0
_RARE_SHARE = 0.01  # of the rows
_DENSE_ENTRIES = 2**25  # past this many values, a wide column's indicators stay sparse
_LEAST_SPLINE_ROWS = 128  # in a block, or a wide table would take time in its width squared
_LEAST_MISSING = 3  # rows; fewer say nothing about what a missing number means
_FLAT_DENSE = 1e-13  # a deviation, relative to the mean, that is only rounding error
_FLAT_SPARSE = 1e-12  # the same for a variance found by subtraction, relative to the squared mean


class Kind(IntEnum):
    """The kinds of basis function that a feature can have."""

    VALUE = 0
    LEVEL = 1
    COSINE = 2
    MISSING = 3  # 1 where a number is missing


@dataclass(frozen=True)
class BasisFunctions:
    """All the functions of single features from which a model's terms are built.

    The arrays have an entry for each function. A function's value is ``(raw - centre) / scale``, or
    `mean` where its feature is missing.
    """

    owner: Ints  # each function's feature, ascending
    kind: Ints
    index: Ints  # a level's code, or a cosine's number from 1
    centre: Floats
    scale: Floats
    mean: Floats
    zero_or_one: Bools  # for each feature
    splines: dict[int, Spline]

    @classmethod
    def learn(
        cls,
        sample: Sample,
        *,
        standardize: bool = False,
        n_cosines: int = 0,
        centre_levels: bool = False,
        indicate_missing: bool = False,
        max_levels: int | None = None,
        least_scale: float = 0,
        dates: Collection[int] = (),
    ) -> BasisFunctions:
        """Choose each feature's basis functions, and measure their means and scales on a sample.

        With `max_levels`, only that many of a column's commonest levels get an indicator. The
        functions of the `dates` fade beyond the training range.
        """
        table, weights = sample.table, sample.weights
        bits, numeric = table.zero_or_one(), table.n_levels == NUMERIC
        splines = {}
        for j in np.flatnonzero(numeric & ~bits).tolist() if n_cosines else ():
            spline = fit_spline(table.column(j), weights, n_cosines, table.is_sparse, j in dates)
            if spline is not None:
                splines[j] = spline
        incomplete = (
            numeric & (weights @ table.missing() >= _LEAST_MISSING)
            if indicate_missing
            else np.zeros_like(bits)
        )
        n_indicated = table.n_levels.clip(max=max_levels) if max_levels else table.n_levels
        functions = cls._unscaled(n_indicated, splines, incomplete, bits)
        for j in np.flatnonzero(table.n_levels > n_indicated).tolist():
            codes = np.nan_to_num(table.column(j), nan=-1).astype(np.intp)
            totals = np.bincount(codes + 1, weights, table.n_levels[j] + 1)[1:]
            commonest = np.argsort(-totals, kind="stable")[:max_levels]
            functions.index[functions.owner == j] = np.sort(commonest)
        mean, spread = functions._moments(sample, with_spread=standardize)
        is_value, is_level = functions.kind == Kind.VALUE, functions.kind == Kind.LEVEL
        is_wide = np.diff(functions.starts)[functions.owner] > _WIDE_COLUMN
        mean[is_level & is_wide & (mean < _RARE_SHARE)] = 0
        varies = spread > _FLAT_DENSE * np.abs(mean)
        scale = np.where(is_value & varies & standardize, spread.clip(least_scale), 1.0)
        centred = np.where(is_value, standardize, ~is_level | centre_levels) & (not table.is_sparse)
        centre = np.where(centred, mean, 0.0)
        return replace(functions, centre=centre, scale=scale, mean=(mean - centre) / scale)

    @classmethod
    def _unscaled(
        cls, n_levels: Ints, splines: dict[int, Spline], incomplete: Bools, bits: Bools
    ) -> BasisFunctions:
        sizes = np.where(n_levels > 2, n_levels, 1) + incomplete  # two levels need one indicator
        for j, spline in splines.items():
            sizes[j] += spline.n_cosines
        owner = np.repeat(np.arange(len(sizes)), sizes)
        index = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]
        kind = np.where(
            n_levels[owner] != NUMERIC, Kind.LEVEL, np.where(index, Kind.COSINE, Kind.VALUE)
        )
        kind[np.cumsum(sizes)[incomplete] - 1] = Kind.MISSING
        index += n_levels[owner] == 2
        zeros = np.zeros(len(owner))
        return cls(owner, kind, index, zeros, zeros + 1, zeros, bits, splines)

    def _moments(self, sample: Sample, with_spread: bool) -> tuple[Floats, Floats]:
        """Return each unscaled function's mean and deviation, over the rows that observe it."""
        table, weights = sample.table, sample.weights
        seen = np.full(len(self), weights.sum())
        if table.has_missing:
            seen -= (weights @ table.missing())[self.owner] * (self.kind != Kind.MISSING)
        seen = np.maximum(seen, 1e-9 * weights.min())
        if (
            self.is_identity
            and not (table.has_missing or with_spread)
            and table.values.dtype == float
        ):
            return weights @ table.values / seen, np.ones(len(self))
        stay_sparse = self.stays_sparse(table)
        parts = [slice(None)] if stay_sparse else list(self.row_blocks(table.n_rows, 2**22))
        raw = self._sparse if stay_sparse else self._dense
        mean = sum(raw(table.take(part)) @ weights[part] for part in parts) / seen
        if not with_spread:
            return mean, np.ones(len(self))
        if stay_sparse:
            squares = sum(self._sparse(table.take(p)).power(2) @ weights[p] for p in parts) / seen
            varies = squares > mean**2 * (1 + _FLAT_SPARSE)
            return mean, np.sqrt(np.where(varies, squares - mean**2, 0))
        centred = replace(self, centre=mean)
        squares = sum(centred._dense(table.take(part)) ** 2 @ weights[part] for part in parts)
        return mean, np.sqrt(squares / seen)

    def __len__(self) -> int:
        return len(self.owner)

    @cached_property
    def starts(self) -> Ints:
        """The position of each feature's first function, and last the number of functions."""
        return np.searchsorted(self.owner, np.arange(len(self.zero_or_one) + 1))

    @cached_property
    def is_identity(self) -> bool:
        """Whether each feature's only function is its own value, perhaps centred and scaled."""
        return bool((self.kind == Kind.VALUE).all()) and not self.splines

    @cached_property
    def _levels(self) -> Ints:
        return np.flatnonzero(self.kind == Kind.LEVEL)

    @cached_property
    def _marks(self) -> Ints:
        return np.flatnonzero(self.kind == Kind.MISSING)

    @cached_property
    def _is_scaled(self) -> bool:
        return bool(self.centre.any() or (self.scale != 1).any())

    @cached_property
    def _has_wide_column(self) -> bool:
        return bool(np.diff(self.starts).max() > _WIDE_COLUMN)

    def row_blocks(self, n_rows: int, entries: int) -> Iterator[slice]:
        """Split rows into blocks of about so many values. Each spline costs a call in each."""
        most_width = entries // _LEAST_SPLINE_ROWS if self.splines else len(self)
        return blocks(n_rows, min(len(self), most_width), entries)

    def stays_sparse(self, table: Table) -> bool:
        wide = self._has_wide_column and len(self) * table.n_rows > _DENSE_ENTRIES
        return table.is_sparse or bool(wide and not self.centre[self.kind == Kind.LEVEL].any())

    def transform(self, table: Table) -> Matrix:
        """Return the functions' values on a table, of shape (functions, rows).

        The result is sparse if the table is, or if dense indicators would be huge.
        """
        if table.is_sparse and any(each.line is not None for each in self.splines.values()):
            table = Table(table.dense(), table.n_levels, table.has_missing)  # fitted on dense rows
        return self._sparse(table) if self.stays_sparse(table) else self._dense(table)

    def _dense(self, table: Table) -> Floats:
        out = np.empty((len(self), table.n_rows))
        for part in blocks(table.n_rows, 1, max(2**17 // table.n_features, 256)):
            values = table.values[part].T
            out[:, part] = values if self.is_identity else values[self.owner]
        absent = np.isnan(out) if table.has_missing else None
        for j, spline in self.splines.items():
            first = self.starts[j]
            out[first + 1 : first + 1 + spline.n_cosines] = spline(out[first])
            out[first] = spline.straight(out[first])
        levels, marks = self._levels, self._marks
        out[levels] = out[levels] == self.index[levels, None]
        out[marks] = np.isnan(out[marks])
        if self._is_scaled:
            out -= self.centre[:, None]
            out /= self.scale[:, None]
        if absent is not None:
            absent[marks] = False
            np.copyto(out, self.mean[:, None], where=absent)
        return out

    def _sparse(self, table: Table) -> Matrix:
        if not table.is_sparse:
            return self._sparse_indicators(table)
        values = table.values.T.tocsr(copy=True)
        if self.is_identity and not table.has_missing and (self.scale == 1).all():
            return values
        values = values if self.is_identity else values[self.owner]
        absent = np.isnan(values.data)
        for j, spline in self.splines.items():
            first, last = values.indptr[self.starts[j : j + 2]]
            stored = values.data[first:last].reshape(1 + spline.n_cosines, -1)
            stored[1:] = spline(stored[0])
        function = np.repeat(np.arange(len(self)), np.diff(values.indptr))
        values.data = np.where(absent, self.mean[function], values.data / self.scale[function])
        return values

    def _sparse_indicators(self, table: Table) -> Matrix:
        parts = []
        for j in range(table.n_features):
            own = slice(self.starts[j], self.starts[j + 1])
            if table.n_levels[j] <= _WIDE_COLUMN:
                parts.append(sparse.csr_array(self.select([j])._dense(table.select([j]))))
                continue
            codes = table.column(j)
            rows, absent = np.flatnonzero(~np.isnan(codes)), np.isnan(codes)[None] * 1.0
            shape = (int(table.n_levels[j]), table.n_rows)
            marks = sparse.csr_array((np.ones(len(rows)), (codes[rows].astype(int), rows)), shape)
            parts.append(marks + sparse.csr_array(self.mean[own, None]) @ sparse.csr_array(absent))
        return sparse.vstack(parts, format="csr")

    def positions_of(self, features: Sequence[int]) -> Ints:
        return np.concatenate([np.arange(self.starts[j], self.starts[j + 1]) for j in features])

    def select(self, features: Sequence[int]) -> BasisFunctions:
        """Return the functions of some ascending features, which are renumbered from 0."""
        own = self.positions_of(features)
        identity = np.searchsorted(features, self.owner[own]), self.kind[own], self.index[own]
        moments = self.centre[own], self.scale[own], self.mean[own]
        splines = {i: self.splines[j] for i, j in enumerate(features) if j in self.splines}
        return BasisFunctions(*identity, *moments, self.zero_or_one[list(features)], splines)

    def with_curves_of(self, features: Collection[int]) -> tuple[BasisFunctions, Ints]:
        """Drop the cosines of all other features. Also return the old positions of the rest."""
        kept = (self.kind != Kind.COSINE) | np.isin(self.owner, list(features))
        splines = {
            j: spline if j in features else replace(spline, values=spline.values[:0])
            for j, spline in self.splines.items()
            if j in features or spline.line is not None
        }
        fields = ("owner", "kind", "index", "centre", "scale", "mean")
        fewer = replace(self, splines=splines, **{f: getattr(self, f)[kept] for f in fields})
        marks = fewer.kind == Kind.MISSING  # each is numbered after its feature's cosines
        fewer.index[marks] = (np.arange(len(fewer)) - fewer.starts[fewer.owner])[marks]
        return fewer, np.flatnonzero(kept)

    def names(self, schema: Schema) -> list[str]:
        features, found = schema.names, []
        for j, kind, index in zip(self.owner, self.kind, self.index, strict=True):
            levels = schema.levels[j]
            if kind == Kind.LEVEL and levels:
                found.append(f"{features[j]}={levels[index]}")
            elif kind == Kind.COSINE:
                found.append(f"s{index}({features[j]})")
            elif kind == Kind.MISSING:
                found.append(f"missing({features[j]})")
            else:
                found.append(features[j])
        return found
