"""Preconditioned L-BFGS for a smooth convex loss (Nocedal and Wright, 2006, algorithm 7.5).

SciPy's L-BFGS-B takes as many steps, but also handles bounds, which slows the fit of a large CRF.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from gecpgm.common.types import Floats

_MEMORY = 10  # steps that shape the next direction
_SUFFICIENT_DECREASE = 1e-4  # Armijo's share of the gain that the slope promises
_ROUNDING = 1e-14  # a gain below this share of the loss cannot be measured


class _Step(NamedTuple):
    move: Floats
    change: Floats  # of the gradient
    curvature: float  # move @ change


def descend(
    loss_and_gradient: Callable[[Floats], tuple[float, Floats]], preconditioner: Floats
) -> Iterator[tuple[Floats, float]]:
    """Yield the origin and then each step's point, with its loss, until no step can lower it.

    `preconditioner` is a guess at the diagonal of the inverse Hessian, up to a factor.
    """
    point = np.zeros(len(preconditioner))
    loss, gradient = loss_and_gradient(point)
    steps: deque[_Step] = deque(maxlen=_MEMORY)
    while True:
        yield point, loss
        move = _direction(gradient, steps, preconditioner)
        while (promised := -(gradient @ move)) > _ROUNDING * max(abs(loss), 1):
            new_point = point + move
            new_loss, new_gradient = loss_and_gradient(new_point)
            if new_loss <= loss - _SUFFICIENT_DECREASE * promised:
                break
            move /= 2
        else:
            return
        change = new_gradient - gradient
        if (curvature := float(move @ change)) > 0:
            steps.append(_Step(move, change, curvature))
        point, loss, gradient = new_point, new_loss, new_gradient


def _direction(gradient: Floats, steps: Sequence[_Step], preconditioner: Floats) -> Floats:
    """Return the quasi-Newton step by the two-loop recursion. The first has length 1."""
    if not steps:
        downhill = -preconditioner * gradient
        return downhill / (np.sqrt(-gradient @ downhill) or 1.0)
    direction, shares = -gradient, []
    for step in reversed(steps):
        shares.append(step.move @ direction / step.curvature)
        direction = daxpy(step.change, direction, a=-shares[-1])  # adds a multiple, in place
    last = steps[-1]
    direction *= preconditioner
    direction *= last.curvature / (last.change @ (preconditioner * last.change))
    for step, share in zip(steps, reversed(shares), strict=True):
        direction = daxpy(step.move, direction, a=share - step.change @ direction / step.curvature)
    return direction
