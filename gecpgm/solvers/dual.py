"""Newton-CG with one coefficient a row, for models with far more terms than rows.

The weights are ``coefficients @ terms.T``, so the terms enter only through products with
their Gram matrix (Kimeldorf and Wahba, 1971). Conjugate gradients in the inner product of
that matrix take the very steps that they would take on the weights, at one product each.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gecpgm._types import Floats
from gecpgm.solvers.loss import Targets, curvature_product, log_loss, probabilities


def solve_dual(
    gram: Callable[[Floats], Floats],
    targets: Targets,
    offset: Floats,
    penalty: float,
    start: Floats,
    tol: float,
) -> Floats:
    """Coefficients (outputs, rows). Stops when a step promises less than `tol` of the objective."""
    coefficients, scores = start, gram(start)

    def objective(at: Floats, scored: Floats) -> float:
        return float(log_loss(offset + scored, targets) + penalty / 2 * np.vdot(at, scored))

    value = objective(coefficients, scores)
    for _ in range(50):
        p = probabilities(offset + scores)
        residual = targets.counts - p * targets.totals - penalty * coefficients
        step, change, gain = _direction(gram, p, targets.totals, penalty, residual)
        for length in (0.5**halvings for halvings in range(12)):
            moved, rescored = coefficients + length * step, scores + length * change
            if (new := objective(moved, rescored)) <= value:
                coefficients, scores, value = moved, rescored, new
                break
        else:
            break
        if gain <= tol * value:
            break
    return coefficients


def _direction(
    gram: Callable[[Floats], Floats], p: Floats, totals: Floats, penalty: float, residual: Floats
) -> tuple[Floats, Floats, float]:
    step, change, gain = np.zeros_like(residual), np.zeros_like(residual), 0.0
    heading, image = residual, gram(residual)
    size = float(np.vdot(residual, image))
    for n_steps in range(1, 101):
        bent = curvature_product(p, totals, image) + penalty * heading
        curvature = float(np.vdot(image, bent))
        if size <= 0 or curvature <= 0:
            break
        length = size / curvature
        step += length * heading
        change += length * image
        gain += length * size
        if n_steps > 2 and n_steps * length * size < 0.3 * gain:  # Nash and Sofer (1990)
            break
        residual = residual - length * bent
        fresh = gram(residual)
        size, last = float(np.vdot(residual, fresh)), size
        heading, image = residual + size / last * heading, fresh + size / last * image
    return step, change, gain
