"""Smooth main effects: linear splines, rotated into waves of rising frequency.

The knots are spaced half by rank and half by value, so that both a skewed bulk and a
long tail get some. Wave k is cos(k pi u) at the knots, with u rising from 0 to 1.
Shrinking wave k by 1 / k under a ridge penalty penalises the squared slope, as
P-splines do (Eilers and Marx, 1996). Beyond the training range a wave stays level.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gecpgm._types import Floats

_KNOTS = 40


@dataclass(frozen=True)
class Spline:
    knots: Floats
    waves: Floats  # (waves, knots)

    @property
    def n_waves(self) -> int:
        return len(self.waves)

    def __call__(self, values: Floats) -> Floats:
        """(waves, values); NaN where a value is."""
        position = np.interp(values, self.knots, np.arange(len(self.knots)))
        left = np.fmin(position, len(self.knots) - 2).astype(np.intp)
        start = self.waves.take(left, axis=1)
        return start + (self.waves.take(left + 1, axis=1) - start) * (position - left)


def fit_spline(column: Floats, weights: Floats, n_waves: int, keep_zero: bool) -> Spline | None:
    """None for a column of two values or fewer. `keep_zero` maps 0 to 0, for sparse input."""
    seen = ~np.isnan(column)
    values, inverse = np.unique(column[seen], return_inverse=True)
    if len(values) <= 2:
        return None
    mass = np.bincount(inverse, weights[seen])
    rank = (np.cumsum(mass) - mass / 2) / mass.sum()
    u = (rank + (values - values[0]) / (values[-1] - values[0])) / 2
    if len(values) > _KNOTS:
        kept = np.unique(np.searchsorted(u, np.linspace(u[0], u[-1], _KNOTS)).clip(max=len(u) - 1))
        values, u = values[kept], u[kept]
    spline = Spline(values, np.sqrt(2) * np.cos(np.pi * np.arange(1, n_waves + 1)[:, None] * u))
    return Spline(values, spline.waves - spline(np.zeros(1))) if keep_zero else spline
