"""A chain's conditional likelihood, and its maximisation by L-BFGS.

SciPy's L-BFGS-B takes as many steps, but also handles bounds, which slows the fit of a large CRF.
"""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy
from sklearn.exceptions import ConvergenceWarning

from gecpgm.common.types import Floats, Ints
from gecpgm.sequence.chain import Transitions, count_transitions, forward_backward

_MEMORY = 10  # steps that shape the next direction
_SUFFICIENT_DECREASE = 1e-4  # Armijo's share of the gain that the slope promises
_ROUNDING = 1e-14  # a gain below this share of the loss cannot be measured

LABEL_VARIANCE = 0.1  # a typical p (1 - p): a feature's sum of squares times this is its curvature

_PATIENCE = 10  # steps over which the gain is measured
_LEAST_CURVATURE = 1e-2  # keeps the scale of an unobserved parameter finite without a penalty
# The curvature is approximate, so the preconditioner's power is a third of Jacobi's -1.
_PRECONDITIONER_POWER = -1 / 3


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


@dataclass(frozen=True)
class ChainLikelihood:
    """The L2-penalised negative conditional log likelihood of labels on a linear chain.

    Its parameter vector holds the emission weights, then the transition, start and end scores.
    """

    emit: Callable[[Floats], Floats]  # weights -> emissions, as (tokens, labels)
    adjoint: Callable[[Floats], Floats]  # its transpose
    curvature: Floats  # an approximate second derivative for each weight, to scale the search
    labels: Ints
    n_labels: int
    lengths: Ints
    penalty: float

    @cached_property
    def observed(self) -> Floats:
        return _flat(count_transitions(self.labels, self.lengths, self.n_labels))

    def split(self, parameters: Floats) -> tuple[Floats, Transitions]:
        k = self.n_labels
        cuts = np.cumsum([len(self.curvature), k * k, k])
        weights, matrix, start, end = np.split(parameters, cuts)
        return weights, Transitions(matrix.reshape(k, k), start, end)

    def loss_and_gradient(self, parameters: Floats) -> tuple[float, Floats]:
        weights, transitions = self.split(parameters)
        emissions, truth = self.emit(weights), (np.arange(len(self.labels)), self.labels)
        log_partition, residuals, expected = forward_backward(emissions, transitions, self.lengths)
        fit = emissions[truth].sum() + _flat(transitions) @ self.observed
        residuals[truth] -= 1
        gradient = np.concatenate([self.adjoint(residuals), _flat(expected) - self.observed])
        ridge = 0.5 * self.penalty * (parameters @ parameters)
        return float(log_partition - fit + ridge), gradient + self.penalty * parameters

    def maximise(self, tol: float, max_iter: int) -> tuple[Floats, Transitions, int]:
        """Fit by L-BFGS, and return the emission weights, the transitions and the number of steps.

        It stops when ten steps together lower the loss by less than the share `tol`.
        """
        curvature = np.concatenate([self.curvature, LABEL_VARIANCE * self.observed])
        preconditioner = (curvature + max(self.penalty, _LEAST_CURVATURE)) ** _PRECONDITIONER_POWER
        losses: list[float] = []
        for n_steps, (point, loss) in enumerate(descend(self.loss_and_gradient, preconditioner)):
            weights, transitions = self.split(point)
            losses.append(loss)
            if n_steps > _PATIENCE and losses[-1 - _PATIENCE] - loss < tol * loss:
                break
            if n_steps == max_iter:
                warnings.warn(
                    f"The chain did not converge in {max_iter} steps. Raise max_iter, or lower C.",
                    ConvergenceWarning,
                    stacklevel=4,
                )
                break
        return weights, transitions, n_steps


def _flat(transitions: Transitions) -> Floats:
    return np.concatenate([part.ravel() for part in transitions])
