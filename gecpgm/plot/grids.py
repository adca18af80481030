"""Laying a column's values along an axis, and finding where rows lie on it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import convolve1d

from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data.privacy import are_few, round_to_gaps
from gecpgm.estimators.base import table_of
from gecpgm.inspection.grids import feature_positions, usual_quantiles
from gecpgm.plot.style import LITERAL, short

MISSING = "(missing)"
_FEW = 6  # a column with no more values than this is drawn as levels
# If the middle 90% of the rows would fill less of an axis than this, its tails are compressed.
# A normal column fills more, up to about a million rows.
_LEAST_BULK = 1 / 3
_AXIS_CHARACTERS = 48  # characters that fit side by side under a picture
_SLANT: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}

_DENSITY_BINS = 30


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


def density(grid: Grid) -> tuple[Floats, Floats] | None:
    """Return the heights and edges of a number's training histogram, or None if it is unknown.

    The bins are equally wide in the picture, also where its axis is compressed.
    """
    if not len(grid.quantiles):
        return None
    places = grid.scale.forward(grid.quantiles)
    steps = np.linspace(places[0], places[-1], _DENSITY_BINS + 1)
    below = np.interp(steps[1:], places, np.linspace(0, 1, len(places)))
    return np.diff(below, prepend=0), grid.scale.inverse(steps)


def training_shares(model: Any, grid: Grid) -> Floats | None:
    """Return the share of training rows at or nearest each value of a grid, or None if unknown.

    For a numeric feature the shares come from quantiles, and are good to about 5%.
    """
    seen, j = model.distributions_, grid.position
    if seen.why_guessed or not (grid.categorical or len(grid.quantiles)):
        return None
    if grid.categorical:
        codes, of_levels = seen.levels(model.schema_, j)
        places = _places(model, grid, codes)
        shares = np.bincount(places + 1, of_levels, len(grid.values) + 1)[1:]
    else:
        places = _places(model, grid, seen.quantiles[j])
        of_quantiles = np.full(len(places), (1 - seen.missing[j]) / len(places))
        shares = np.bincount(places, of_quantiles, len(grid.values))
    return np.where(grid.missing, seen.missing[j], shares)


def supported(model: Any, X: Any, grids: list[Grid]) -> Bools:
    """Say which points of an interaction's grid have more than a few rows at or beside them.

    The rows are those of X, scaled down to the training size if they are more. Without X they are
    the training rows, as if the features were independent: a model keeps no joint distribution.
    """
    n_rows = model.distributions_.n_rows or np.inf
    if any(grid.cells for grid in grids):  # rows go all round a cycle
        return np.ones(len(grids[0].codes), bool)
    if X is None:
        margins: Any = [training_shares(model, grid) for grid in grids]
        if np.isinf(n_rows) or any(margin is None for margin in margins):
            return np.ones(len(grids[0].codes), bool)
        shares = functools.reduce(np.multiply.outer, margins)
    else:
        table = table_of(model, X)
        cells = np.array([_places(model, grid, table.column(grid.position)) for grid in grids])
        shares = np.zeros([len(grid.values) for grid in grids])
        np.add.at(shares, tuple(cells[:, (cells >= 0).all(axis=0)]), 1 / table.n_rows)
        n_rows = min(n_rows, table.n_rows)
    for axis, grid in enumerate(grids):
        if grid.continuous:  # the effect is smooth, so rows inform the neighbouring values too
            along, drawn = np.moveaxis(shares, axis, 0), grid.bulk
            along[drawn] = convolve1d(along[drawn], np.ones(3), axis=0, mode="constant")
            along[np.setdiff1d(np.flatnonzero(~grid.aside), drawn)] = 0
    return ~are_few((shares * n_rows).round(6), n_rows)[tuple(grid.codes for grid in grids)]


def _places(model: Any, grid: Grid, column: np.ndarray) -> Ints:
    """Return the position in a grid of each encoded value, or -1 if the grid has none for it."""
    places = np.full(len(column), len(grid.values) - 1 if grid.missing.any() else -1)
    seen = ~np.isnan(column)
    if grid.categorical:
        place_of = {level: place for place, level in enumerate(grid.values.dropna())}
        by_code = [place_of.get(level, -1) for level in model.schema_.levels[grid.position]]
        places[seen] = np.array(by_code)[column[seen].astype(np.intp)]
    elif len(drawn := grid.bulk):
        places[seen] = drawn[nearest(as_numbers(grid.values)[drawn], column[seen])]
    for code in grid.coded:
        places[column == code] = np.argmax(as_numbers(grid.values) == code)
    return places
