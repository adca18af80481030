"""Laying a column's values along an axis: numbers, dates, levels, and a place for missing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import MaxNLocator

from gecpgm.common.types import Floats, Ints
from gecpgm.data.privacy import round_to_gaps
from gecpgm.inspection.grids import feature_positions, usual_quantiles
from gecpgm.plot.style import LITERAL, short

MISSING = "(missing)"
_FEW = 6  # a column with no more values than this is drawn as levels
# If the middle 90% of the rows would fill less of an axis than this, its tails are compressed.
# A normal column fills more, up to about a million rows.
_LEAST_BULK = 1 / 3
_AXIS_CHARACTERS = 48  # characters that fit side by side under a picture
_SLANT: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}


def value_text(value: Any) -> str:
    if pd.isna(value):
        return MISSING
    if isinstance(value, pd.Timestamp):
        return value.strftime("%Y-%m-%d")
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.3g}"
    return short(value, 24)


def as_numbers(values: pd.Series) -> Floats:
    """Return values as floats for an axis: dates and durations in days, non-numbers as NaN."""
    if values.dtype.kind == "M":
        return np.asarray(dates.date2num(values.dt.tz_localize(None).to_numpy()))
    if values.dtype.kind == "m":
        return np.asarray(values / pd.Timedelta(days=1), float)
    return np.asarray(pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan))


def nearest(points: Floats, values: Floats) -> Ints:
    """Return the position of the nearest of some rising `points` to each value."""
    return np.searchsorted(points[:-1] / 2 + points[1:] / 2, values)


class Scale(NamedTuple):
    """Places numbers on an axis: evenly within `width` of `centre`, and logarithmically beyond.

    Without a width, the whole axis is linear.
    """

    centre: float = 0.0
    width: float | None = None

    @classmethod
    def of(cls, quantiles: Floats) -> Scale:
        """Return a linear scale, unless long tails would leave most of it without data."""
        if not len(quantiles) or np.ptp(quantiles[1:-1]) >= _LEAST_BULK * np.ptp(quantiles):
            return cls()
        distances = np.abs(quantiles - (median := np.median(quantiles)))
        return cls(float(median), float(np.median(distances[distances > 0])))

    def forward(self, values: Any) -> Any:
        return values if self.width is None else np.arcsinh((values - self.centre) / self.width)

    def inverse(self, places: Any) -> Any:
        return places if self.width is None else self.centre + self.width * np.sinh(places)


@dataclass(frozen=True)
class Grid:
    """One feature's axis in an effect plot: its distinct values, and each row's code among them."""

    name: str
    values: pd.Series
    codes: Ints
    categorical: bool
    continuous: bool
    position: int  # of the feature, among the model's
    quantiles: Floats  # of a number in training; empty if they are unknown
    coded: list[float]  # the number's codes, which stand aside as missing does
    cells: list[str]  # the names of a cycle's cells, if `values` counts those

    @classmethod
    def of(cls, column: pd.Series, model: Any, j: int) -> Grid:
        name = short(column.name, 48)
        if isinstance(column.dtype, pd.CategoricalDtype):
            cells = column.cat.categories.tolist()
            places, at = pd.Series(np.arange(float(len(cells)))), column.cat.codes.to_numpy()
            return cls(name, places, at, False, True, j, np.empty(0), [], cells)
        codes, values = pd.factorize(column, use_na_sentinel=False)
        distinct = pd.Series(values).infer_objects()
        categorical = model.schema_.levels[j] is not None
        continuous = not categorical and distinct.count() > _FEW
        quantiles = usual_quantiles(model, j)
        if len(quantiles) <= 2 or np.isnan(quantiles).any():
            quantiles = np.empty(0)
        coded = model.additive_model_.functions.codes_of(j)
        return cls(name, distinct, codes, categorical, continuous, j, quantiles, coded, [])

    @property
    def whole(self) -> bool:
        return not np.any(as_numbers(self.values.dropna()) % 1)

    @property
    def scale(self) -> Scale:
        return Scale() if self.values.dtype.kind == "M" else Scale.of(self.quantiles)

    @property
    def bulk(self) -> Ints:
        """The positions of the values that a heat map draws, besides those `aside`.

        Of a continuous feature they are those nearest its inner quantiles, so that no cell stands
        for an empty stretch or for an outlier. If those are all one value, every value is drawn.
        """
        present = np.flatnonzero(~self.aside)
        if not self.continuous:
            return present
        inner = np.unique(nearest(as_numbers(self.values)[present], self.quantiles[1:-1]))
        return present[inner] if len(inner) > 1 else present

    def at(self, share: float) -> float:
        """Return the number drawn at this share of the way from the least to the greatest."""
        ends = self.scale.forward(as_numbers(self.values[~self.aside]))
        return float(self.scale.inverse(ends.min() + share * np.ptp(ends)))

    @property
    def missing(self) -> np.ndarray:
        return np.asarray(self.values.isna())

    @property
    def aside(self) -> np.ndarray:
        """Which values are no quantities, and have a place of their own: codes and missing."""
        return np.asarray(self.missing | np.isin(as_numbers(self.values), self.coded))

    def spread(self, n_points: int) -> Floats:
        """Return the numbers, with more that are evenly spaced in the picture, and missing last."""
        even = np.array([self.at(share) for share in np.linspace(0, 1, n_points)[1:-1]])
        return np.unique(np.append(as_numbers(self.values), even.round() if self.whole else even))

    def texts(self, chosen: Ints) -> list[str]:
        if self.cells:
            return [self.cells[i] for i in chosen]
        texts = [value_text(value) for value in self.values.iloc[chosen]]
        distinct = len(set(texts)) == len(set(chosen))
        return texts if distinct else [short(value, 32) for value in self.values.iloc[chosen]]

    def choose(self, most: int, strength: Floats) -> Ints:
        """Return the positions of up to `most` values to draw, followed by those `aside`.

        A continuous feature's are evenly spread; otherwise the levels of greatest `strength` win.
        """
        present = self.bulk
        if len(present) > most and self.continuous:
            present = present[np.linspace(0, len(present) - 1, most).round().astype(int)]
        elif len(present) > most:
            peaks = pd.Series(np.abs(strength)).groupby(self.codes).max().to_numpy()
            present = np.sort(present[np.argsort(-peaks[present], kind="stable")[:most]])
        return np.append(present, np.flatnonzero(self.aside))

    def mark_levels(self, axis: Axis, chosen: Ints) -> None:
        """Label an axis with the chosen values, placed at 0, 1, 2 and so on."""
        at = np.arange(len(chosen))
        if self.continuous and len(chosen) > _FEW + 1:
            even = np.linspace(0, len(chosen) - 1, _FEW).round().astype(int)
            even = at[:: len(at) // 4] if self.cells else even
            at = np.union1d(even, at[self.aside[chosen]])
        texts = self.texts(chosen[at])
        crowded = isinstance(axis, XAxis) and max(map(len, texts)) * len(texts) > _AXIS_CHARACTERS
        axis.set_ticks(at, texts, size=9, **(_SLANT if crowded else {}), **LITERAL)
        title = self.name
        if not self.continuous and len(chosen) != len(self.values):
            title += f" (the {len(chosen)} strongest of {len(self.values):,})"
        axis.set_label_text(title, **LITERAL)

    def mark_scale(self, ax: Axes) -> None:
        """Give the x axis a scale and ticks for numbers or dates, in the units of `as_numbers`."""
        if self.cells:
            return self.mark_levels(ax.xaxis, np.arange(len(self.cells)))
        name = self.name + " (days)" * (self.values.dtype.kind == "m")
        if self.values.dtype.kind == "M":
            locator = dates.AutoDateLocator(minticks=3, maxticks=7)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif self.scale.width is None:
            ax.xaxis.set_major_locator(MaxNLocator(6))
        else:
            ax.set_xscale("function", functions=(self.scale.forward, self.scale.inverse))
            even = np.array([self.at(share) for share in np.linspace(0, 1, _FEW)])
            inner = round_to_gaps(even[1:-1], 2 * np.minimum(np.diff(even)[:-1], np.diff(even)[1:]))
            inner = inner.round() if self.whole else inner
            ax.set_xticks(np.unique([self.quantiles[0], *inner, self.quantiles[-1]]))
            ax.xaxis.set_major_formatter("{x:,.10g}")
            name += " (tails compressed)"
        ax.set_xlabel(name, **LITERAL)


def grids_of(model: Any, feature: Any, frame: pd.DataFrame) -> list[Grid]:
    """Return the axes of the frame that the model's `effect` returned for `feature`."""
    positions = feature_positions(model.schema_, feature)
    return [Grid.of(frame.iloc[:, i], model, j) for i, j in enumerate(positions)]
