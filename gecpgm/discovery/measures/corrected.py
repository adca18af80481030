"""The correction behind "auto": information less what its parameters would gain from noise.

Each parameter pays one nat, as in Akaike's criterion, so a strength estimates the gain
on new rows and may be negative. `conditional` reports the parameters net of that
payment: charging them log(rows) / 2 each brings the total to BIC.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.discovery.measures.information import Information


def unpaid(parameters: float, n_rows: float) -> float:
    """Return how many parameters BIC has still to charge, after each has paid one nat."""
    return parameters * (1 - 1 / bic_price(n_rows))


def bic_price(n_rows: float) -> float:
    """Return BIC's penalty for one parameter, log(n) / 2, but at least 1."""
    return max(float(np.log(n_rows)) / 2, 1.0)


class CorrectedInformation(Information):
    """For tables of categories and flags. Only the levels that a class shows cost anything."""

    @cached_property
    def _free(self) -> Floats:
        """(classes, features): the levels that occur, less one."""
        n_classes, width = self._sample.n_classes, int(self._sizes.max()) + 1
        offsets = self._sample.y * width + 1
        columns = map(self._codes.column, range(self.n_features))
        counts = np.array([np.bincount(offsets + c, None, n_classes * width) for c in columns])
        levels = np.count_nonzero(counts.reshape(-1, n_classes, width)[:, :, 1:], axis=2)
        return np.maximum(levels.T - 1.0, 0)

    def pairs(self, features: Ints, upper: bool = False) -> Floats:
        parameters = self._free[:, features].T @ self._free
        return super().pairs(features) - parameters / self._sample.weights.sum()

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        nats, parameters = super().conditional(u, v, given)
        n_rows = float(self._sample.weights.sum())
        return nats - parameters / n_rows, unpaid(parameters, n_rows)
