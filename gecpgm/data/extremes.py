"""Finding values so far outside a column's training range that they are probably mistakes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.types import Floats, Ints
from gecpgm.data.columns import as_numbers
from gecpgm.data.distributions import Distributions
from gecpgm.data.kinds import warn
from gecpgm.data.schema import Schema

# A value is far if it lies so many training ranges beyond an end, for the shortest tail and for
# the longest. Between them the margin grows with the square of the tail's length.
_LEAST_MARGIN, _MOST_MARGIN = 2, 1000
_FEW_ROWS = 300  # the margin doubles at this many training rows, since few rows show little tail


def plausible_limits(seen: Distributions) -> Floats:
    """Return the limits (features, 2) that ordinary values of each column stay within.

    A tail's length is the distance from the median to the end of the range, over that to the
    outermost decile: 1.25 for a uniform column, about 2.5 for a normal one, and 10 or more for
    incomes. A category, and a number that never varied, have the limits NaN.
    """
    last = seen.quantiles.shape[1] - 1
    ends, deciles = seen.quantiles[:, [0, last]], seen.quantiles[:, [last // 10, last - last // 10]]
    median, span = seen.quantiles[:, [last // 2]], np.diff(ends)
    with np.errstate(all="ignore"):
        length = np.fmax((ends - median) / (deciles - median), 1)
        length[(deciles == median) & (ends != median) | (last == 1)] = np.inf  # no decile shows it
        margin = _LEAST_MARGIN * length**2 * (1 + _FEW_ROWS / (seen.n_rows or _FEW_ROWS))
        return np.where(span > 0, ends + margin.clip(max=_MOST_MARGIN) * span * [-1, 1], np.nan)


@dataclass
class _Found:
    count: int
    example: float
    line: int


class FarValues:
    """Counts, over the chunks of a file, each column's values that are beyond plausible limits."""

    def __init__(self, schema: Schema, seen: Distributions | None) -> None:
        self._schema, self._seen = schema, seen
        self._limits: dict[int, Floats] = {}
        self._found: dict[int, _Found] = {}
        if seen is not None and not seen.why_guessed:
            limits = enumerate(plausible_limits(seen))
            self._limits = {j: own for j, own in limits if schema.levels[j] is None}

    def add(self, X: pd.DataFrame, lines: Ints) -> None:
        """Look through a chunk that has the model's columns, read from these lines."""
        for j, (low, high) in self._limits.items():
            values = as_numbers(X.iloc[:, j], self._schema.labels[j])
            if len(far := np.flatnonzero((values < low) | (values > high))):
                first = _Found(0, values[far[0]], lines[far[0]])
                self._found.setdefault(j, first).count += len(far)

    def warn(self) -> None:
        """Issue a `ColumnWarning` for each column that held far values."""
        for j, found in sorted(self._found.items()):
            assert self._seen is not None
            low, high = (self._shown(j, end) for end in self._seen.quantiles[j, [0, -1]])
            counted = "1 value lies" if found.count == 1 else f"{found.count:,} values lie"
            warn(
                f"Column {self._schema.names[j]!r}: {counted} far outside the training range of "
                f"about {low} to {high}, such as {self._shown(j, found.example)} on line "
                f"{found.line}. Check for a change of units, or a code for missing values."
            )

    def _shown(self, j: int, value: Any) -> str:
        if j in self._schema.dates:
            return str(np.datetime64(int(np.floor(value)), "D"))
        return f"{value:.12g}"
