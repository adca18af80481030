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

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data.privacy import round_rising
from gecpgm.model.cosines import cosine_basis, mid_ranks

_MAX_KNOTS = 40  # five to a half period of the eighth cosine
_STRAY_DATES = 0.005  # of the rows at each end, so that a mistyped year does not stretch the range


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
        return self.line is not None and not np.array_equal(self.line, self.knots)

    @cached_property
    def _positions(self) -> Floats:
        return np.arange(len(self.knots), dtype=float)

    @cached_property
    def _rises(self) -> Floats:
        return np.diff(self.values)

    def __call__(self, column: Floats) -> Floats:
        """Return the cosines of a column, of shape (cosines, rows); NaN where it is missing."""
        position = np.interp(column, self.knots, self._positions)
        left = np.fmin(position, len(self.knots) - 2).astype(np.intp)
        return self.values.take(left, axis=1) + self._rises.take(left, axis=1) * (position - left)

    def straight(self, column: Floats) -> Floats:
        """Return the line of a column: its own values, within the training range."""
        return column if self.line is None else np.interp(column, self.knots, self.line)


def fit_spline(
    column: Floats, weights: Floats, n_cosines: int, keep_zero: bool, fades: bool
) -> Spline | None:
    """Place knots on a column and return its functions, or None if it has under three values.

    With `keep_zero` every function is 0 at 0, so that sparse input stays sparse. A column that
    `fades` is a date.
    """
    seen = ~np.isnan(column)
    distinct, inverse = np.unique(column[seen], return_inverse=True)
    if len(distinct) <= 2:
        return None
    mass = np.bincount(inverse, weights[seen])
    rank = mid_ranks(mass)
    if fades and (is_usual := np.abs(rank - 0.5) < 0.5 - _STRAY_DATES).sum() > 2:
        distinct, mass, rank = distinct[is_usual], mass[is_usual], rank[is_usual]
    u = (rank + (distinct - distinct[0]) / (distinct[-1] - distinct[0])) / 2
    even = np.linspace(u[0], u[-1], _MAX_KNOTS) if len(distinct) > _MAX_KNOTS else u
    kept = distinct[np.unique(np.searchsorted(u, even).clip(max=len(u) - 1))]
    # The knots are stored, so they are rounded; in the column's own scale, so units do not matter.
    centre, scale = np.average(distinct, weights=mass), kept.std()
    knots = np.unique(centre + scale * round_rising((kept - centre) / scale))
    cosines = np.sqrt(2) * cosine_basis(np.interp(knots, distinct, u), np.arange(1, n_cosines + 1))
    spline = Spline(knots, cosines, knots)
    if keep_zero:
        return Spline(knots, cosines - spline(np.zeros(1)))
    return _fading(spline, distinct, mass) if fades else spline


def _fading(spline: Spline, dates: Floats, mass: Floats) -> Spline:
    """Add a knot beyond each end, where the functions have their means."""
    first, last = spline.knots[[0, -1]]
    gap = (last - first) / _MAX_KNOTS
    means = np.average(np.vstack([dates, spline(dates)]), axis=1, weights=mass)
    line, *cosines = np.column_stack([means, np.vstack([spline.knots, spline.values]), means])
    return Spline(np.array([first - gap, *spline.knots, last + gap]), np.array(cosines), line)
