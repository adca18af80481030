"""Smooth main effects: linear splines, rotated into a cosine basis of rising frequency.

The knots are spaced half by rank and half by value, so that both a skewed bulk and a
long tail get some. Function k is cos(k pi u) at the knots, with u rising from 0 to 1.
Shrinking it by 1 / k under a ridge penalty penalises the squared slope, as P-splines do
(Eilers and Marx, 1996). Beyond the training range a function stays level.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data.privacy import round_rising
from gecpgm.model.cosines import cosine_basis, mid_ranks

_MAX_KNOTS = 40  # five to a half period of the eighth cosine


@dataclass(frozen=True)
class Spline:
    """The cosine basis functions of one number, interpolated linearly between knots."""

    knots: Floats
    values: Floats  # (cosines, knots)

    @property
    def n_cosines(self) -> int:
        return len(self.values)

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


def fit_spline(column: Floats, weights: Floats, n_cosines: int, keep_zero: bool) -> Spline | None:
    """Place knots on a column and return its cosines, or None if it has under three values.

    With `keep_zero` every function is 0 at 0, so that sparse input stays sparse.
    """
    seen = ~np.isnan(column)
    knots, inverse = np.unique(column[seen], return_inverse=True)
    if len(knots) <= 2:
        return None
    mass = np.bincount(inverse, weights[seen])
    rank = mid_ranks(mass)
    u = (rank + (knots - knots[0]) / (knots[-1] - knots[0])) / 2
    even = np.linspace(u[0], u[-1], _MAX_KNOTS) if len(knots) > _MAX_KNOTS else u
    kept = knots[np.unique(np.searchsorted(u, even).clip(max=len(u) - 1))]
    # The knots are stored, so they are rounded; in the column's own scale, so units do not matter.
    centre, scale = np.average(knots, weights=mass), kept.std()
    rounded = np.unique(centre + scale * round_rising((kept - centre) / scale))
    knots, u = rounded, np.interp(rounded, knots, u)
    spline = Spline(knots, np.sqrt(2) * cosine_basis(u, np.arange(1, n_cosines + 1)))
    return Spline(knots, spline.values - spline(np.zeros(1))) if keep_zero else spline
