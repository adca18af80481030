"""Smooth main effects: linear splines, rotated into a cosine basis of rising frequency.

The knots are spaced half by rank and half by value, so that both a skewed bulk and a
long tail get some. Function k is cos(k pi u) at the knots, with u rising from 0 to 1.
Shrinking it by 1 / k under a ridge penalty penalises the squared slope, as P-splines do
(Eilers and Marx, 1996).

Beyond the training range a number says nothing new, so its functions stay level. A date is
different, since a model is always used on later dates than it saw. The last few days say little
about next month, so there its functions fade to their average.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from gecpgm.common.types import Floats, Ints
from gecpgm.data.privacy import round_rising

_MAX_KNOTS = 40  # five to a half period of the eighth cosine
_BULK, _FENCE = (0.05, 0.95), 3  # moments are taken within so many spans of these quantiles
_STRAY_DATES = 0.005  # of the rows at each end, so that a mistyped year does not stretch the range


def cosine_basis(positions: Floats, frequencies: Ints) -> Floats:
    """Return cos(pi k u) for each frequency k and each position u between 0 and 1.

    The result has one axis of frequencies, followed by the axes of `positions`.

    Examples
    --------
    >>> cosine_basis(np.array([0, 1 / 3, 1]), np.array([1, 2])).round(6).tolist()
    [[1.0, 0.5, -1.0], [1.0, -0.5, 1.0]]
    """
    return np.cos(np.multiply.outer(np.pi * frequencies, positions))


def mid_ranks(weights: Floats | Ints) -> Floats:
    """Return the ranks, between 0 and 1, of sorted distinct values that have these weights.

    A value's rank is the share of the weight below it, plus half of its own share.

    Examples
    --------
    >>> mid_ranks(np.array([1.0, 2.0, 1.0])).tolist()
    [0.125, 0.5, 0.875]
    """
    return (np.cumsum(weights) - weights / 2) / weights.sum()


@dataclass(frozen=True)
class Spline:
    """The basis functions of one number, interpolated linearly between knots."""

    knots: Floats
    values: Floats  # (cosines, knots)
    line: Floats | None = None  # (knots,): what stands for the number itself; None leaves it as is

    @property
    def n_cosines(self) -> int:
        return len(self.values)

    @property
    def fades(self) -> bool:
        """Whether its outer knots take it back to an average, as a date's do."""
        return self.line is not None and self.line[0] == self.line[-1]

    @cached_property
    def table(self) -> Floats:
        """Its functions at the knots: the line, if it has one, and then the cosines."""
        return self.values if self.line is None else np.vstack([self.line, self.values])

    def __call__(self, column: Floats) -> Floats:
        """Return the functions of `table` on a column (functions, rows); NaN where it is."""
        return interpolated(self.knots, self.table, column)

    def through_zero(self) -> Spline:
        """Return the spline whose functions are 0 at 0, so that sparse input stays sparse."""
        return Spline(self.knots, self.values - interpolated(self.knots, self.values, np.zeros(1)))


def interpolated(knots: Floats, table: Floats, column: Floats, out: Floats | None = None) -> Floats:
    """Interpolate each row of a table (functions, knots) at a column. It is level past the ends."""
    # With so few knots, comparing with all of them is quicker than a search.
    passed = (column >= knots[1:-1, None]).view(np.uint8)
    left = passed.sum(axis=0, dtype=np.min_scalar_type(len(knots))).astype(np.intp)
    with np.errstate(over="ignore"):
        fraction = ((column - knots.take(left)) / np.diff(knots).take(left)).clip(0, 1)
    out = np.diff(table).take(left, axis=1, out=out, mode="clip")
    out *= fraction.astype(out.dtype, copy=False)
    out += table.take(left, axis=1, mode="clip")
    return out


class Values(NamedTuple):
    """A number's distinct values, rising, and the weight of each."""

    distinct: Floats
    mass: Floats

    @classmethod
    def of(cls, column: Floats, weights: Floats) -> Values:
        seen = ~np.isnan(column)
        distinct, inverse = np.unique(column[seen], return_inverse=True)
        return cls(distinct, np.bincount(inverse, weights[seen]).astype(float))

    def without(self, codes: Collection[float]) -> Values:
        kept = ~np.isin(self.distinct, list(codes))
        return Values(self.distinct[kept], self.mass[kept])

    def moments(self) -> tuple[float, float]:
        """Return the mean and standard deviation, after clipping far outliers."""
        values, shares = self.distinct, self.mass / self.mass.sum()
        low, high = values[np.searchsorted(np.cumsum(shares), _BULK).clip(max=len(values) - 1)]
        if high > low:
            values = values.clip(low - _FENCE * (high - low), high + _FENCE * (high - low))
        mean = float(values @ shares)
        return mean, float(linalg.norm((values - mean) * np.sqrt(shares))) or 1.0  # no overflow


def _softly_clipped(standard: Floats) -> Floats:
    """Leave standardised numbers as they are up to 2, and let them go only 1.5 further."""
    inner = standard.clip(-2, 2)
    return inner + 1.5 * np.tanh((standard - inner) / 1.5)


def fit_spline(values: Values, n_cosines: int, *, clips: bool, fades: bool) -> Spline:
    """Place knots among two or more values, and return the spline on them.

    If it `clips`, its line levels off in the tails, so that outliers have little pull. A column
    that `fades` is a date.
    """
    (distinct, mass), rank = values, mid_ranks(values.mass)
    if fades and (is_usual := np.abs(rank - 0.5) < 0.5 - _STRAY_DATES).sum() > 2:
        distinct, mass, rank = distinct[is_usual], mass[is_usual], rank[is_usual]
    centre, scale = Values(distinct, mass).moments()
    standard = ((distinct - centre) / scale).clip(-1e100, 1e100)
    spaced = _softly_clipped(standard) if clips else standard
    u = (rank + (spaced - spaced[0]) / (spaced[-1] - spaced[0])) / 2
    even = np.linspace(u[0], u[-1], _MAX_KNOTS) if len(distinct) > _MAX_KNOTS else u
    kept = np.unique(np.searchsorted(u, even).clip(max=len(u) - 1))
    # The knots are stored, so they are rounded; in the column's own scale, so units do not matter.
    knots = np.unique(centre + scale * round_rising(standard[kept]))
    u = np.interp(knots, distinct, u)
    cosines = np.sqrt(2) * cosine_basis(u, np.arange(1, n_cosines * (len(distinct) > 2) + 1))
    # A little of the rank keeps a clipped line rising, as a monotone constraint needs.
    line = _softly_clipped((knots - centre) / scale) + u / 100 if clips else knots
    spline = Spline(knots, cosines, line)
    return _fading(spline, distinct, mass) if fades else spline


def _fading(spline: Spline, dates: Floats, mass: Floats) -> Spline:
    """Add a knot beyond each end, where the functions have their means."""
    first, last = spline.knots[[0, -1]]
    gap = (last - first) / _MAX_KNOTS
    means = np.average(spline(dates), axis=1, weights=mass)
    functions = np.column_stack([means, spline.table, means])
    return Spline(np.array([first - gap, *spline.knots, last + gap]), functions[1:], functions[0])
