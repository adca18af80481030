"""Laying a column's values along an axis: numbers, dates, levels, and a place for missing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import MaxNLocator

from gecpgm.common.types import Floats, Ints
from gecpgm.plot.style import LITERAL, short

MISSING = "(missing)"
_FEW = 6  # a column with no more values than this is drawn as levels
_AXIS_CHARACTERS = 48  # characters that fit side by side under a picture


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


@dataclass(frozen=True)
class Grid:
    """One feature's axis in an effect plot: its distinct values, and each row's code among them."""

    name: str
    values: pd.Series
    codes: Ints
    categorical: bool
    continuous: bool

    @classmethod
    def of(cls, column: pd.Series, categorical: bool) -> Grid:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        distinct = pd.Series(values).infer_objects()
        continuous = not categorical and distinct.count() > _FEW
        return cls(short(column.name, 48), distinct, codes, categorical, continuous)

    @property
    def missing(self) -> np.ndarray:
        return np.asarray(self.values.isna())

    def texts(self, chosen: Ints) -> list[str]:
        texts = [value_text(value) for value in self.values.iloc[chosen]]
        distinct = len(set(texts)) == len(set(chosen))
        return texts if distinct else [short(value, 32) for value in self.values.iloc[chosen]]

    def choose(self, most: int, strength: Floats) -> Ints:
        """Return the positions of up to `most` values to draw, followed by that of missing.

        A continuous feature's are evenly spread; otherwise the levels of greatest `strength` win.
        """
        present = np.flatnonzero(~self.missing)
        if len(present) > most and self.continuous:
            present = present[np.linspace(0, len(present) - 1, most).round().astype(int)]
        elif len(present) > most:
            peaks = pd.Series(np.abs(strength)).groupby(self.codes).max().to_numpy()
            present = np.sort(present[np.argsort(-peaks[present], kind="stable")[:most]])
        return np.append(present, np.flatnonzero(self.missing))

    def title(self, chosen: Ints) -> str:
        if self.continuous or len(chosen) == len(self.values):
            return self.name
        return f"{self.name} (the {len(chosen)} strongest of {len(self.values):,})"

    def mark_levels(self, axis: Axis, chosen: Ints) -> None:
        """Label an axis with the chosen values, placed at 0, 1, 2 and so on."""
        at = np.arange(len(chosen))
        if self.continuous:
            at = np.unique(np.linspace(0, len(chosen) - 1, _FEW).round().astype(int))
        texts = self.texts(chosen[at])
        crowded = isinstance(axis, XAxis) and max(map(len, texts)) * len(texts) > _AXIS_CHARACTERS
        slant: dict[str, Any] = (
            {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        )
        axis.set_ticks(at, texts, size=9, **slant, **LITERAL)
        axis.set_label_text(self.title(chosen), **LITERAL)

    def mark_scale(self, axis: Axis) -> None:
        """Give an axis ticks for numbers or dates, in the units of `as_numbers`."""
        if self.values.dtype.kind == "M":
            locator = dates.AutoDateLocator(minticks=3, maxticks=7)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        else:
            axis.set_major_locator(MaxNLocator(6))
        axis.set_label_text(self.name + " (days)" * (self.values.dtype.kind == "m"), **LITERAL)
