"""The basis functions of each feature: its value, an indicator a level, cosines and primitives."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gecpgm.common.types import Bools, Floats, Ints, Matrix
from gecpgm.data import Sample, Schema, Table
from gecpgm.data.table import NUMERIC, blocks
from gecpgm.model.primitives import CODE, Primitive
from gecpgm.model.splines import Spline, Values, fit_spline, interpolated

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
    PRIMITIVE = 4  # of a step, a code or a cycle


Primitives = Mapping[int, tuple[Primitive, ...]]  # by feature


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
    primitives: Primitives = field(default_factory=dict)  # their functions are a feature's last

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
        clips: bool = False,
        dates: Collection[int] = (),
        primitives: Primitives | None = None,
    ) -> BasisFunctions:
        """Choose each feature's basis functions, and measure their means and scales on a sample.

        With `max_levels`, only that many of a column's commonest levels get an indicator. The
        functions of the `dates` fade beyond the training range.
        """
        table, weights = sample.table, sample.weights
        bits, numeric = table.zero_or_one(), table.n_levels == NUMERIC
        splines, primitives = {}, primitives or {}
        for j in np.flatnonzero(numeric & ~bits).tolist() if n_cosines else ():
            codes = [each.at for each in primitives.get(j, ()) if each.kind == CODE]
            values = Values.of(table.column(j), weights).without(codes)
            if len(values.distinct) > (1 if clips else 2):
                spline = fit_spline(values, n_cosines, clips=clips, fades=j in dates)
                splines[j] = spline.through_zero() if table.is_sparse else spline
        incomplete = numeric & indicate_missing
        if indicate_missing:
            incomplete &= weights @ table.missing() >= _LEAST_MISSING
        n_indicated = table.n_levels.clip(max=max_levels) if max_levels else table.n_levels
        functions = cls._unscaled(n_indicated, splines, incomplete, bits, primitives)
        for j in np.flatnonzero(table.n_levels > n_indicated).tolist():
            levels = np.nan_to_num(table.column(j), nan=-1).astype(np.intp)
            totals = np.bincount(levels + 1, weights, table.n_levels[j] + 1)[1:]
            commonest = np.argsort(-totals, kind="stable")[:max_levels]
            functions.index[functions.owner == j] = np.sort(commonest)
        mean, spread = functions._moments(sample, with_spread=standardize)
        is_value, is_level = functions.kind == Kind.VALUE, functions.kind == Kind.LEVEL
        is_wide = np.diff(functions.starts)[functions.owner] > _WIDE_COLUMN
        mean[is_level & is_wide & (mean < _RARE_SHARE)] = 0
        varies = spread > _FLAT_DENSE * np.abs(mean)
        scale = np.where(is_value & varies & standardize, spread, 1.0)
        centred = np.where(is_value, standardize, ~is_level | centre_levels) & (not table.is_sparse)
        centre = np.where(centred, mean, 0.0)
        return replace(functions, centre=centre, scale=scale, mean=(mean - centre) / scale)

    @classmethod
    def _unscaled(
        cls,
        n_levels: Ints,
        splines: dict[int, Spline],
        incomplete: Bools,
        bits: Bools,
        primitives: Primitives,
    ) -> BasisFunctions:
        sizes = np.where(n_levels > 2, n_levels, 1) + incomplete  # two levels need one indicator
        for j, spline in splines.items():
            sizes[j] += spline.n_cosines
        ordinary = sizes.copy()
        for j, each in primitives.items():
            sizes[j] += sum(len(primitive.frequencies) for primitive in each)
        owner = np.repeat(np.arange(len(sizes)), sizes)
        index = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]
        kind = np.where(index, Kind.COSINE, Kind.VALUE)
        kind[n_levels[owner] != NUMERIC] = Kind.LEVEL
        kind[incomplete[owner] & (index == ordinary[owner] - 1)] = Kind.MISSING
        kind[index >= ordinary[owner]] = Kind.PRIMITIVE
        index += n_levels[owner] == 2
        zeros = np.zeros(len(owner))
        return cls(owner, kind, index, zeros, zeros + 1, zeros, bits, splines, primitives)

    def _moments(self, sample: Sample, with_spread: bool) -> tuple[Floats, Floats]:
        """Return each unscaled function's mean and deviation, over the rows that observe it."""
        table, weights = sample.table, sample.weights
        seen = np.full(len(self), weights.sum())
        if table.has_missing:
            seen -= (weights @ table.missing())[self.owner] * (self.kind != Kind.MISSING)
        for j in self.primitives:
            seen[self._blind_to_codes(j)] -= weights @ np.isin(table.column(j), self.codes_of(j))
        seen = np.maximum(seen, 1e-9 * weights.min())
        is_as_given = self.is_identity and table.values.dtype == float and not table.has_missing
        if is_as_given and not with_spread:
            return weights @ table.values / seen, np.ones(len(self))
        stay_sparse = self.stays_sparse(table)
        parts = [slice(None)] if stay_sparse else list(self.row_blocks(table.n_rows, 2**22))
        raw = self._sparse if stay_sparse else self._dense
        mean = sum(raw(table.take(part)) @ weights[part] for part in parts) / seen
        if not with_spread:
            return mean, np.ones(len(self))
        if stay_sparse:
            variances = self._sparse(table).power(2) @ weights / seen - mean**2
            return mean, np.sqrt(np.where(variances > _FLAT_SPARSE * mean**2, variances, 0))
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
    def spans(self) -> list[tuple[int, Primitive, slice]]:
        """Each primitive, with its feature and the positions of its functions."""
        spans = []
        for j, primitives in sorted(self.primitives.items()):
            start = self.starts[j + 1] - sum(len(primitive.frequencies) for primitive in primitives)
            for primitive in primitives:
                spans.append(
                    (j, primitive, slice(start, start := start + len(primitive.frequencies)))
                )
        return spans

    @property
    def cycles(self) -> list[tuple[int, Primitive, slice]]:
        return [
            (j, primitive, at) for j, primitive, at in self.spans if primitive.cycle is not None
        ]

    def with_only(self, component: str) -> BasisFunctions:
        """Return the functions with every cycle but the one so named held at its mean, 0."""
        scale = self.scale.copy()
        for _, primitive, span in self.cycles:
            scale[span] *= 1 if primitive.kind == component else np.inf
        return replace(self, scale=scale)

    def codes_of(self, feature: int) -> list[float]:
        return [each.at for each in self.primitives.get(feature, ()) if each.kind == CODE]

    def steps_of(self, feature: int) -> list[float]:
        """Return where a feature's primitives jump or bend, codes and cycles aside."""
        primitives = self.primitives.get(feature, ())
        return [each.at for each in primitives if each.is_in_curve]

    def _blind_to_codes(self, feature: int) -> Ints:
        """Return the positions of a feature's functions that take its codes for missing."""
        is_blind = (self.owner == feature) & (self.kind != Kind.MISSING)
        for _, primitive, span in self.spans:
            is_blind[span] &= primitive.kind != CODE
        return np.flatnonzero(is_blind)

    @cached_property
    def _curves(self) -> dict[int, tuple[slice, Floats]]:
        """For each spline, its functions' positions and their final values at its knots."""
        curves: dict[int, tuple[slice, Floats]] = {}
        for j, spline in self.splines.items():
            end = self.starts[j] + 1 + spline.n_cosines
            span = slice(end - len(spline.table), end)
            curves[j] = span, (spline.table - self.centre[span, None]) / self.scale[span, None]
        return curves

    @cached_property
    def _direct(self) -> Ints:
        """The functions that need no spline: a value as it is, a level, or the mark of a gap."""
        is_direct = self.kind != Kind.PRIMITIVE
        for span, _ in self._curves.values():
            is_direct[span] = False
        return np.flatnonzero(is_direct)

    def row_blocks(self, n_rows: int, entries: int) -> Iterator[slice]:
        """Split rows into blocks of about so many values. Each spline costs a call in each."""
        most_width = entries // _LEAST_SPLINE_ROWS if self.splines else len(self)
        return blocks(n_rows, min(len(self), most_width), entries)

    def stays_sparse(self, table: Table) -> bool:
        wide = (
            len(self) * table.n_rows > _DENSE_ENTRIES and np.diff(self.starts).max() > _WIDE_COLUMN
        )
        return table.is_sparse or bool(wide and not self.centre[self.kind == Kind.LEVEL].any())

    def transform(self, table: Table, dtype: Any = float) -> Matrix:
        """Return the functions' values on a table, of shape (functions, rows).

        The result is sparse if the table is, or if dense indicators would be huge.
        """
        if table.is_sparse and any(each.line is not None for each in self.splines.values()):
            table = Table(table.dense(), table.n_levels, table.has_missing)  # fitted on dense rows
        if self.stays_sparse(table):
            return self._sparse(table).astype(dtype, copy=False)
        return self._dense(table, dtype)

    def _dense(self, table: Table, dtype: Any = float) -> Floats:
        if len(self._direct) == len(self):
            return self._direct_values(table).astype(dtype, copy=False)
        out = np.empty((len(self), table.n_rows), dtype)
        out[self._direct] = self._direct_values(table)
        for j, (span, at_knots) in self._curves.items():
            column = self._without_codes(j, table.column(j))
            interpolated(self.splines[j].knots, at_knots.astype(dtype), column, out[span])
            np.copyto(out[span], self.mean[span, None], where=np.isnan(column))
        for j, primitive, span in self.spans:
            column, spline = table.column(j), self.splines[j]
            if primitive.kind != CODE:
                column = self._without_codes(j, column)
            if primitive.is_in_curve:
                column = column.clip(spline.knots[0], np.nextafter(spline.knots[-1], np.inf))
            if primitive.is_in_curve and spline.fades:  # only what repeats carries on
                column[(column <= spline.knots[0]) | (column > spline.knots[-1])] = np.nan
            scaled = (primitive(column) - self.centre[span, None]) / self.scale[span, None]
            out[span] = np.where(np.isnan(column), self.mean[span, None], scaled)
        return out

    def _without_codes(self, feature: int, column: Floats) -> Floats:
        for primitive in self.primitives.get(feature, ()):
            if primitive.kind == CODE:
                column = np.where(primitive.holds(column), np.nan, column)
        return column

    def _direct_values(self, table: Table) -> Floats:
        direct, out = self._direct, np.empty((len(self._direct), table.n_rows))
        for part in blocks(table.n_rows, 1, max(2**17 // table.n_features, 256)):
            values = table.values[part].T
            out[:, part] = values if self.is_identity else values[self.owner[direct]]
        absent = np.isnan(out) if table.has_missing else None
        levels, marks = self.kind[direct] == Kind.LEVEL, self.kind[direct] == Kind.MISSING
        out[levels] = out[levels] == self.index[direct][levels, None]
        out[marks] = np.isnan(out[marks])
        if self.centre.any() or (self.scale != 1).any():
            out -= self.centre[direct, None]
            out /= self.scale[direct, None]
        if absent is not None:
            absent[marks] = False
            np.copyto(out, self.mean[direct, None], where=absent)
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
            stored[1:] = interpolated(spline.knots, spline.values, stored[0])
        function = np.repeat(np.arange(len(self)), np.diff(values.indptr))
        values.data = np.where(absent, self.mean[function], values.data / self.scale[function])
        return values

    def _sparse_indicators(self, table: Table) -> Matrix:
        parts = []
        for j in range(table.n_features):
            span = slice(self.starts[j], self.starts[j + 1])
            if table.n_levels[j] <= _WIDE_COLUMN:
                parts.append(sparse.csr_array(self.select([j])._dense(table.select([j]))))
                continue
            codes = table.column(j)
            rows, absent = np.flatnonzero(~np.isnan(codes)), np.isnan(codes)[None] * 1.0
            shape = (int(table.n_levels[j]), table.n_rows)
            marks = sparse.csr_array((np.ones(len(rows)), (codes[rows].astype(int), rows)), shape)
            parts.append(marks + sparse.csr_array(self.mean[span, None]) @ sparse.csr_array(absent))
        return sparse.vstack(parts, format="csr")

    def positions_of(self, features: Sequence[int]) -> Ints:
        return np.concatenate([np.arange(self.starts[j], self.starts[j + 1]) for j in features])

    def select(self, features: Sequence[int]) -> BasisFunctions:
        """Return the functions of some ascending features, which are renumbered from 0."""
        kept = self.positions_of(features)
        identity = np.searchsorted(features, self.owner[kept]), self.kind[kept], self.index[kept]
        moments = self.centre[kept], self.scale[kept], self.mean[kept]
        splines = {i: self.splines[j] for i, j in enumerate(features) if j in self.splines}
        primitives = {i: self.primitives[j] for i, j in enumerate(features) if j in self.primitives}
        bits = self.zero_or_one[list(features)]
        return BasisFunctions(*identity, *moments, bits, splines, primitives)

    def keeping(self, used: Ints) -> tuple[BasisFunctions, Ints]:
        """Drop the curves and primitives that have no `used` function; codes always stay.

        Also return the old positions of the functions that are left.
        """
        curved = set(self.owner[used[self.kind[used] == Kind.COSINE]].tolist())
        kept = (self.kind != Kind.COSINE) | np.isin(self.owner, list(curved))
        splines = {
            j: spline if j in curved else replace(spline, values=spline.values[:0])
            for j, spline in self.splines.items()
        }
        primitives: dict[int, tuple[Primitive, ...]] = {}
        for j, primitive, span in self.spans:
            kept[span] = primitive.kind == CODE or np.isin(np.r_[span], used).any()
            if kept[span].all():
                primitives[j] = (*primitives.get(j, ()), primitive)
        names = "owner", "kind", "index", "centre", "scale", "mean"
        arrays = {name: getattr(self, name)[kept] for name in names}
        fewer = replace(self, splines=splines, primitives=primitives, **arrays)
        is_late = fewer.kind >= Kind.MISSING  # these are numbered after their feature's cosines
        fewer.index[is_late] = (np.arange(len(fewer)) - fewer.starts[fewer.owner])[is_late]
        return fewer, np.flatnonzero(kept)

    def names(self, schema: Schema) -> list[str]:
        features, names = schema.names, []
        for j, kind, index in zip(self.owner, self.kind, self.index, strict=True):
            levels = schema.levels[j]
            if kind == Kind.LEVEL and levels:
                names.append(f"{features[j]}={levels[index]}")
            elif kind == Kind.COSINE:
                names.append(f"s{index}({features[j]})")
            elif kind == Kind.MISSING:
                names.append(f"missing({features[j]})")
            else:
                names.append(features[j])
        return names
