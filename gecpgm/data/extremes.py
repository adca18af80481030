"""Warning of rows unlike any in training: far values, gaps in a full column, and empty rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gecpgm.common.messages import listing
from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data.distributions import Distributions
from gecpgm.data.kinds import warn
from gecpgm.data.schema import Schema
from gecpgm.data.table import Table

# A value is far if it lies so many training ranges beyond an end, for the shortest tail and for
# the longest. Between them the margin grows with the square of the tail's length.
_LEAST_MARGIN, _MOST_MARGIN = 2, 1000
_UNLIKELY = 1e-3  # that chance leaves a column empty
CHECKED = "gecpgm.checked"  # in `DataFrame.attrs`: its rows have had these warnings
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


class Surprises:
    """Counts what training gives no ground for, over one table or the chunks of a file."""

    def __init__(self, schema: Schema, seen: Distributions | None, needed: Bools) -> None:
        self._schema, self._needed, self._n_rows, self._n_empty = schema, needed, 0, 0
        self._seen = None if seen is None or seen.why_guessed else seen
        self._n_far, self._n_gaps = np.zeros((2, len(needed)), np.intp)
        self._examples: dict[int, str] = {}

    def add(
        self, table: Table, lines: Ints | range, place: str, unseen: Mapping[int, Bools]
    ) -> None:
        """Look through some encoded rows. `unseen` levels have had a warning already."""
        self._n_rows += len(values := table.values)
        if table.has_missing and self._needed.any():
            absent = np.isnan(values) & self._needed
            for j, rows in unseen.items():
                absent[rows, j] = False
            self._n_gaps += absent.sum(axis=0)
            self._n_empty += int(absent[:, self._needed].all(axis=1).sum())
        if self._seen is not None and len(values):
            low, high = plausible_limits(self._seen).T
            is_far = (np.fmin.reduce(values) < low) | (np.fmax.reduce(values) > high)
            for j in np.flatnonzero(is_far & self._needed).tolist():
                far = np.flatnonzero((values[:, j] < low[j]) | (values[:, j] > high[j]))
                self._n_far[j] += len(far)
                example = f"{self._shown(j, values[far[0], j])} {place} {lines[far[0]]}"
                self._examples.setdefault(j, example)

    def warn(self) -> None:
        """Issue a `ColumnWarning` for each kind of surprise."""
        names, n_rows = self._schema.names, self._n_rows
        for j, example in sorted(self._examples.items()):
            assert self._seen is not None
            low, high = (self._shown(j, end) for end in self._seen.quantiles[j, [0, -1]])
            counted = "1 value lies" if self._n_far[j] == 1 else f"{self._n_far[j]:,} values lie"
            warn(
                f"Column {names[j]!r}: {counted} far outside the training range of about {low} to "
                f"{high}, such as {example}. Check for a change of units, or a code for missing "
                "values."
            )
        if self._n_empty and self._needed.sum() > 1:
            warn(f"{self._n_empty:,} of {n_rows:,} rows have no value that the model can use.")
        if not self._n_gaps.any():
            return
        shares = np.zeros(len(names)) if self._seen is None else self._seen.missing
        is_lost = (self._n_gaps == n_rows) & (shares**n_rows < _UNLIKELY) & (n_rows > 1)
        if is_lost.any():
            warn(
                f"Column {listing(self._schema.labels[j] for j in np.flatnonzero(is_lost))} has no "
                "value in any row, so the predictions rest on the other columns. If it is gone for "
                "good, fit again without it."
            )
        is_new = (
            (self._n_gaps > self._n_empty) & (shares == 0) & ~is_lost & (self._seen is not None)
        )
        if gaps := [f"{names[j]!r} in {self._n_gaps[j]:,}" for j in np.flatnonzero(is_new)]:
            warn(
                f"Values are missing where training had no gap: column {', '.join(gaps[:10])} of "
                f"{n_rows:,} rows. Those predictions rest on the other columns."
            )

    def _shown(self, j: int, value: Any) -> str:
        if j in self._schema.dates:
            return str(np.datetime64(int(np.floor(value)), "D"))
        return f"{value:.12g}"
