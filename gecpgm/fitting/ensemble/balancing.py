"""The counting numbers of least log loss among those that count each feature once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.linalg import splu

from gecpgm._types import Floats
from gecpgm.fitting.solvers.loss import Targets, curvature_product, log_loss, probabilities
from gecpgm.structure.factorization import BALANCE, NEGLIGIBLE
from gecpgm.structure.regions import Region, incidence

_RIDGE = 1e-8  # features that always appear together make the constraints redundant
_REFINEMENTS = 3  # each solve removes most of the error that the ridge left in the last
_MAX_STEPS = 200


class Balance:
    """The constraints on the counts of some regions: each feature's must sum to 1."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self._holds = incidence(regions)
        gram = self._holds @ self._holds.T + _RIDGE * sparse.eye_array(self._holds.shape[0])
        self._solve = splu(gram.tocsc()).solve

    def nearest(self, counts: Floats, total: float = 1.0) -> Floats:
        """The orthogonal projection. A `total` of 0 gives a change that keeps counts balanced."""
        for _ in range(_REFINEMENTS):
            counts = counts + self._holds.T @ self._solve(total - self._holds @ counts)
        return counts

    def is_possible(self) -> bool:
        counts = self.nearest(np.zeros(self._holds.shape[1]))
        return bool(np.abs(self._holds @ counts - 1).max() <= BALANCE)

    def fit(
        self,
        evidence: Floats,
        offset: Floats,
        targets: Targets,
        centre: Floats,
        penalty: float,
        tol: float = 1e-5,
    ) -> Floats:
        """Minimise the log loss plus ``penalty / 2 * |counts - centre|^2``, which is convex.

        `evidence` is (regions, outputs, rows), and `centre` is balanced. Newton's steps are
        kept in a trust region, since counts that collapse saturate the loss where it starts.
        """
        flat, weight = evidence.reshape(len(evidence), -1), float(targets.totals.sum())
        start = offset + np.tensordot(centre, evidence, 1)
        latest: dict[bytes, Floats] = {}  # the probabilities, for the many products at one point

        def moved(change: Floats) -> Floats:
            return np.tensordot(self.nearest(change, 0), evidence, 1)

        def pulled_back(by_row: Floats, change: Floats) -> Floats:
            return self.nearest(flat @ by_row.ravel() + penalty * change, 0) / weight

        def objective(change: Floats) -> tuple[float, Floats]:
            scores = start + moved(change)
            loss = log_loss(scores, targets) + penalty / 2 * change @ change
            residuals = probabilities(scores) * targets.totals - targets.counts
            return float(loss) / weight, pulled_back(residuals, change)

        def curvature(change: Floats, direction: Floats) -> Floats:
            if (key := change.tobytes()) not in latest:
                latest.clear()
                latest[key] = probabilities(start + moved(change))
            product = curvature_product(latest[key], targets.totals, moved(direction))
            return pulled_back(product, direction)

        options = {"gtol": tol, "maxiter": _MAX_STEPS}
        found = minimize(
            objective, 0 * centre, method="trust-ncg", jac=True, hessp=curvature, options=options
        )
        return self.nearest(centre + found.x)


def never_zero(counts: Floats) -> Floats:
    """A `Factorization` drops a region of count 0, but its sub-model must keep its place."""
    return np.where(np.abs(counts) < NEGLIGIBLE, NEGLIGIBLE, counts)
