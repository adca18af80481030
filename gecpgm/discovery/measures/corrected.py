"""Mutual information corrected for its upward bias, which is what ``measure="auto"`` uses.

One nat is subtracted for each parameter, as in Akaike's criterion, so a strength estimates the gain
on new rows and may be negative. `conditional` reports fewer parameters to allow for that: a further
penalty of log(rows) / 2 for each of them brings the total to BIC's.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.discovery.measures.information import Information


def parameters_after_aic(parameters: float, n_rows: float) -> float:
    """Return the part of a parameter count that BIC still has to penalise after AIC has."""
    return parameters * (1 - 1 / bic_penalty(n_rows))


def bic_penalty(n_rows: float) -> float:
    """Return BIC's penalty for one parameter, log(n) / 2, but at least 1."""
    return max(float(np.log(n_rows)) / 2, 1.0)


class CorrectedInformation(Information):
    """Mutual information between discrete columns, less one nat for each free parameter.

    Only the levels that occur in a class count as parameters there.
    """

    @cached_property
    def _free(self) -> Floats:
        """The number of levels that occur, less one, as a (classes, features) array."""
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
        return nats - parameters / n_rows, parameters_after_aic(parameters, n_rows)
