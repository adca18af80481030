"""The moment at which a time budget ends."""

from __future__ import annotations

import math
import time
from typing import NamedTuple


class Deadline(NamedTuple):
    """By the wall clock, which other processes and machines share."""

    at: float = math.inf

    @classmethod
    def after(cls, seconds: float | None) -> Deadline:
        return cls() if seconds is None else cls(time.time() + seconds)

    @property
    def passed(self) -> bool:
        return time.time() > self.at

    def share(self, fraction: float) -> Deadline:
        """When this much of the time that is left has gone."""
        now = time.time()
        return Deadline(now + fraction * (self.at - now))


NEVER = Deadline()
