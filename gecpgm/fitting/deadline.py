"""The moment at which a time budget ends."""

from __future__ import annotations

import math
import time
from typing import NamedTuple


class OutOfTime(Exception):
    """Abandons work that cannot be finished within the time budget."""


class Deadline(NamedTuple):
    """A time at which to stop, by the wall clock, so that other processes can share it."""

    at: float = math.inf

    @classmethod
    def after(cls, seconds: float | None) -> Deadline:
        return cls() if seconds is None else cls(time.time() + seconds)

    @property
    def passed(self) -> bool:
        return time.time() > self.at

    def check(self) -> None:
        """Raise `OutOfTime` if the deadline has passed."""
        if self.passed:
            raise OutOfTime

    def share(self, fraction: float) -> Deadline:
        """Return the earlier deadline at which this fraction of the remaining time has gone."""
        now = time.time()
        return Deadline(now + fraction * (self.at - now))


NEVER = Deadline()
