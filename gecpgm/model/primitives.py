"""What a number or a date can hold beside its line and curve: steps, codes and cycles."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gecpgm.common.types import Bools, Floats, Ints

STEP, CODE = "step", "code"
TREND = "trend"  # all of a date's functions but its cycles
WHOLE_CYCLES = 146_097  # days in 400 years, after which every cycle is where it was
NUDGE = 1e-6  # of a cell, so that rounding never puts ten o'clock in the ninth hour


class Cycle(NamedTuple):
    """A period of the calendar, cut into equal cells. Its `days` must divide `WHOLE_CYCLES`."""

    days: float
    names: list[str]  # of the cells
    n_harmonics: int  # 0 gives each cell an indicator instead
    origin: float = 0.0  # where a first cell begins, in days since 1970

    @property
    def cell_days(self) -> float:
        return self.days / len(self.names)

    def cells(self, dates: Floats) -> Ints:
        count = np.floor((np.nan_to_num(dates) - self.origin) / self.cell_days + NUDGE)
        return (count % len(self.names)).astype(np.intp)

    @property
    def middles(self) -> Floats:
        """A date in the middle of each cell."""
        return self.origin + (np.arange(len(self.names)) + 0.5) * self.cell_days

    @property
    def frequencies(self) -> Ints:
        if not self.n_harmonics:
            return np.ones(len(self.names), np.intp)
        return np.arange(1, self.n_harmonics + 1).repeat(2)

    @property
    def table(self) -> Floats:
        """Its functions at each cell: (functions, cells)."""
        if not self.n_harmonics:
            return np.eye(len(self.names))
        turns = np.outer(self.frequencies, self.middles / self.days)
        return np.sqrt(2) * np.cos(2 * np.pi * (turns - np.arange(len(turns))[:, None] % 2 / 4))


_FIFTH_DAYS = np.arange(0, 365, 5).astype("datetime64[D]")
CYCLES = {
    "hour of the day": Cycle(1, [f"{hour:02}:00" for hour in range(24)], 6),
    "day of the week": Cycle(
        7, ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"], 0, 4
    ),
    "time of the year": Cycle(WHOLE_CYCLES / 400, [str(day)[5:] for day in _FIFTH_DAYS], 4),
}
KINDS = (STEP, CODE, *CYCLES)


@dataclass(frozen=True)
class Primitive:
    """A step ``x > at``, a code ``x == at``, or one of the `CYCLES` of a date.

    A code is no quantity, so the rest of its column's functions treat it as missing.
    """

    kind: str  # one of KINDS
    at: float = 0.0
    log_bayes_factor: float = field(default=0.0, compare=False)

    @property
    def cycle(self) -> Cycle | None:
        return CYCLES.get(self.kind)

    @property
    def is_in_curve(self) -> bool:
        """Whether it is part of its column's curve, as a step is, and so levels off with it."""
        return self.kind != CODE and self.cycle is None

    @property
    def frequencies(self) -> Ints:
        """For each of its functions, how often it rises and falls; 1 for an indicator."""
        return np.ones(1, np.intp) if self.cycle is None else self.cycle.frequencies

    @property
    def slack(self) -> float:
        """How far a value may lie from a code: a fraction can be held in single precision."""
        return abs(self.at) * 2.0**-23 if self.at % 1 else 0.0

    def holds(self, column: Floats) -> Bools:
        """Return which values are above a step, or are a code."""
        return column > self.at if self.kind == STEP else np.abs(column - self.at) <= self.slack

    def __call__(self, column: Floats) -> Floats:
        """Return its functions (functions, rows) of a column, with NaN where that is missing."""
        if self.cycle is not None:
            values = self.cycle.table[:, self.cycle.cells(column)]
        else:
            values = 1.0 * self.holds(column)[None]
        return np.where(np.isnan(column), np.nan, values)

    def describe(self, feature: str, is_date: bool) -> str:
        """Return it in words, such as "amount > 3,000" or "opened: day of the week"."""
        if self.cycle is not None:
            return f"{feature}: {self.kind}"
        at = f"{self.at:,.12g}"
        if is_date:
            at = str(np.datetime64(round(self.at * 86_400), "s")).removesuffix("T00:00:00")
        return f"{feature} {'>' if self.kind == STEP else '='} {at}"
