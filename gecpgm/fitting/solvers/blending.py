"""The one optimiser of the weights on a few sources of evidence: a scale, or a weight a region."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from gecpgm.common.types import Floats
from gecpgm.fitting.solvers.loss import Targets, curvature_product, log_loss, probabilities

_MAX_STEPS = 200


class Blend(NamedTuple):
    """Scores of the form ``offset + weights @ evidence``, whose weights depend on a point."""

    evidence: Floats  # (sources, outputs, rows)
    offset: Floats  # (outputs, rows)
    targets: Targets
    weights_at: Callable[[Floats], Floats]
    # Multiplies a vector by the Jacobian of `weights_at` at a point. It must be symmetric.
    jacobian_times: Callable[[Floats, Floats], Floats]

    def scores(self, point: Floats) -> Floats:
        return self.offset + np.tensordot(self.weights_at(point), self.evidence, 1)


def best_point(blend: Blend, start: Floats, penalty: float, tol: float = 1e-7) -> Floats:
    """Minimise the log loss plus ``penalty / 2 * |point|^2``, to a gradient of `tol` a row.

    Gauss-Newton steps are kept in a trust region, since counts that collapse saturate the loss.
    """
    (counts, totals), total = blend.targets, float(blend.targets.totals.sum())
    by_source = blend.evidence.reshape(len(blend.evidence), -1)
    latest: dict[bytes, Floats] = {}  # the probabilities, for the many products at one point

    def objective(point: Floats) -> tuple[float, Floats]:
        scores = blend.scores(point)
        loss = log_loss(scores, blend.targets) + penalty / 2 * point @ point
        residuals = probabilities(scores) * totals - counts
        gradient = blend.jacobian_times(point, by_source @ residuals.ravel()) + penalty * point
        return float(loss) / total, gradient / total

    def hessian_times(point: Floats, direction: Floats) -> Floats:
        if (key := point.tobytes()) not in latest:
            latest.clear()
            latest[key] = probabilities(blend.scores(point))
        moved = np.tensordot(blend.jacobian_times(point, direction), blend.evidence, 1)
        bent = by_source @ curvature_product(latest[key], totals, moved).ravel()
        return (blend.jacobian_times(point, bent) + penalty * direction) / total

    options = {"gtol": tol, "maxiter": _MAX_STEPS}
    found = minimize(
        objective, start, method="trust-ncg", jac=True, hessp=hessian_times, options=options
    )
    return np.asarray(found.x)
