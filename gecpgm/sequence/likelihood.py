"""The conditional likelihood of a linear chain with linear emissions, and its maximisation."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gecpgm.common.types import Floats, Ints
from gecpgm.sequence.chain import Transitions, count_transitions, forward_backward
from gecpgm.sequence.lbfgs import descend

LABEL_VARIANCE = 0.1  # a typical p (1 - p): a feature's sum of squares times this is its curvature

_PATIENCE = 10  # steps over which the gain is measured
_LEAST_CURVATURE = 1e-2  # keeps the scale of an unobserved parameter finite without a penalty
# The curvature is approximate, so the preconditioner's power is a third of Jacobi's -1.
_PRECONDITIONER_POWER = -1 / 3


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
