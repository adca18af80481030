"""The constraint that counting numbers count each feature once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gecpgm.common.types import Floats
from gecpgm.structure.factorization import BALANCE
from gecpgm.structure.region import Region, incidence

_RIDGE = 1e-8  # features that always appear together make the constraints redundant
_REFINEMENTS = 3  # each solve removes most of the error that the ridge left in the last


class Balance:
    """The constraints on the counts of some regions: each feature's must sum to 1."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self._holds = incidence(regions)
        gram = self._holds @ self._holds.T + _RIDGE * sparse.eye_array(self._holds.shape[0])
        self._solve = splu(gram.tocsc()).solve

    def nearest(self, counts: Floats, total: float = 1.0) -> Floats:
        """Return the nearest counts under which each feature's sum to `total`.

        A `total` of 0 gives a direction in which balanced counts can move and stay balanced.
        """
        for _ in range(_REFINEMENTS):
            counts = counts + self._holds.T @ self._solve(total - self._holds @ counts)
        return counts

    def is_possible(self) -> bool:
        counts = self.nearest(np.zeros(self._holds.shape[1]))
        return bool(np.abs(self._holds @ counts - 1).max() <= BALANCE)
