"""Newton-CG with one coefficient a row, for models with far more terms than rows.

The weights are ``coefficients @ terms.T``, so the terms enter only through products with
their Gram matrix (Kimeldorf and Wahba, 1971). Conjugate gradients in the inner product of
that matrix take the very steps that they would take on the weights, at one product each.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gecpgm._clock import NEVER, Deadline
from gecpgm._types import Floats
from gecpgm.fitting.solvers.loss import Targets, curvature_product, log_loss, probabilities
from gecpgm.fitting.solvers.newton import STEP_LENGTHS, TRUNCATION

_MAX_CG_STEPS = 100  # past this a new Newton step gains more than a better direction


class DualSolution(NamedTuple):
    coefficients: Floats  # (outputs, rows)
    scores: Floats  # their product with the Gram matrix
    converged: bool


class _Step(NamedTuple):
    coefficients: Floats
    scores: Floats  # their product with the Gram matrix
    decrement: float  # twice what the quadratic model promises


def solve_dual(
    gram: Callable[[Floats], Floats],
    targets: Targets,
    offset: Floats,
    penalty: float,
    start: Floats,
    tol: float,
    max_iter: int,
    deadline: Deadline = NEVER,
) -> DualSolution:
    """It has converged once the Newton decrement is under `tol` times the objective."""
    coefficients, scores = start, gram(start)

    def objective(at: Floats, scored: Floats) -> float:
        return float(log_loss(offset + scored, targets) + penalty / 2 * np.vdot(at, scored))

    value = objective(coefficients, scores)
    for _ in range(max_iter):
        p = probabilities(offset + scores)
        residual = targets.counts - p * targets.totals - penalty * coefficients
        step = _newton_step(gram, p, targets.totals, penalty, residual, deadline)
        for length in STEP_LENGTHS:
            moved = coefficients + length * step.coefficients
            rescored = scores + length * step.scores
            if (new := objective(moved, rescored)) <= value:
                coefficients, scores, value = moved, rescored, new
                break
        else:
            return DualSolution(coefficients, scores, True)  # the minimum, up to rounding
        if step.decrement <= tol * value:
            return DualSolution(coefficients, scores, True)
        if deadline.passed:
            break
    return DualSolution(coefficients, scores, False)


def _newton_step(
    gram: Callable[[Floats], Floats],
    p: Floats,
    totals: Floats,
    penalty: float,
    residual: Floats,
    deadline: Deadline,
) -> _Step:
    step, step_scores, decrement = np.zeros_like(residual), np.zeros_like(residual), 0.0
    direction, direction_scores = residual, gram(residual)
    norm = float(np.vdot(residual, direction_scores))
    for n_steps in range(1, _MAX_CG_STEPS + 1):
        hessian_product = curvature_product(p, totals, direction_scores) + penalty * direction
        curvature = float(np.vdot(direction_scores, hessian_product))
        if norm <= 0 or curvature <= 0:
            break
        length = norm / curvature
        step += length * direction
        step_scores += length * direction_scores
        decrement += length * norm
        if deadline.passed or (n_steps > 2 and n_steps * length * norm < TRUNCATION * decrement):
            break
        residual = residual - length * hessian_product
        residual_scores = gram(residual)
        norm, last = float(np.vdot(residual, residual_scores)), norm
        direction = residual + norm / last * direction
        direction_scores = residual_scores + norm / last * direction_scores
    return _Step(step, step_scores, decrement)
