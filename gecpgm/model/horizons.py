"""What becomes of the score on dates beyond those of training.

There a date's own effect has faded to its average. But the other effects were fitted beside it,
and are too sure without it. So the whole score is flattened, as far as suits the training rows
when their dates are hidden.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data import Table


class Horizon(NamedTuple):
    """Beyond one date column's range, the scores become ``scale * scores + shift``."""

    feature: int
    knots: Floats  # (4,): where the change is whole, begins, begins and is whole again
    scale: float
    shift: Floats  # (outputs,)

    def shares(self, table: Table) -> Floats:
        """Return how much of the change each row of a preprocessed table gets, from 0 to 1."""
        return np.nan_to_num(np.interp(table.column(self.feature), self.knots, [1, 0, 0, 1]))

    def factors(self, table: Table) -> Floats:
        return 1 + (self.scale - 1) * self.shares(table)

    def applied(self, scores: Floats, table: Table) -> Floats:
        return scores * self.factors(table) + np.outer(self.shift, self.shares(table))
