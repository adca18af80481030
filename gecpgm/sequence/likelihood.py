"""The conditional likelihood of a linear chain with linear emissions, and its maximisation."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from sklearn.exceptions import ConvergenceWarning

from gecpgm.common.types import Floats, Ints
from gecpgm.sequence.chain import Packing, Transitions, forward_backward

LABEL_VARIANCE = 0.1  # a typical p (1 - p): a feature's sum of squares times this is its curvature

_PATIENCE = 10  # steps over which the gain is measured
_LEAST_CURVATURE = 1e-2  # keeps the scale of an unobserved parameter finite without a penalty
# The curvature is approximate, so the preconditioner's power is half of Jacobi's -0.5.
_PRECONDITIONER_POWER = -0.25
_LBFGS_TOLERANCES = {"ftol": 1e-14, "gtol": 1e-8}  # so tight that `tol` is what stops it
_OUT_OF_STEPS = 1  # L-BFGS-B's status


@dataclass(frozen=True)
class ChainLikelihood:
    """The L2-penalised negative conditional log likelihood of labels on a linear chain.

    Its parameter vector holds the emission weights, then the transition, start and end scores.
    """

    emit: Callable[[Floats], Floats]  # weights -> packed emissions
    adjoint: Callable[[Floats], Floats]  # its transpose
    curvature: Floats  # an approximate second derivative for each weight, to scale the search
    labels: Ints  # packed
    n_labels: int
    packing: Packing
    penalty: float

    @cached_property
    def observed(self) -> Floats:
        return _flat(self.packing.count(self.labels, self.n_labels))

    def split(self, parameters: Floats) -> tuple[Floats, Transitions]:
        k = self.n_labels
        cuts = np.cumsum([len(self.curvature), k * k, k])
        weights, matrix, start, end = np.split(parameters, cuts)
        return weights, Transitions(matrix.reshape(k, k), start, end)

    def loss_and_gradient(self, parameters: Floats) -> tuple[float, Floats]:
        weights, transitions = self.split(parameters)
        emissions, truth = self.emit(weights), (np.arange(len(self.labels)), self.labels)
        log_partition, residuals, expected = forward_backward(emissions, transitions, self.packing)
        fit = emissions[truth].sum(dtype=float) + _flat(transitions) @ self.observed
        residuals[truth] -= 1
        gradient = np.concatenate([self.adjoint(residuals), _flat(expected) - self.observed])
        ridge = 0.5 * self.penalty * parameters @ parameters
        return float(log_partition - fit + ridge), gradient + self.penalty * parameters

    def maximise(self, tol: float, max_iter: int) -> tuple[Floats, Transitions, int]:
        """Fit by L-BFGS, and return the emission weights, the transitions and the number of steps.

        It stops when ten steps together lower the loss by less than the share `tol`.
        """
        curvature = np.concatenate([self.curvature, LABEL_VARIANCE * self.observed])
        scale = (curvature + max(self.penalty, _LEAST_CURVATURE)) ** _PRECONDITIONER_POWER
        history: list[float] = []

        def scaled(point: Floats) -> tuple[float, Floats]:
            loss, gradient = self.loss_and_gradient(point * scale)
            return loss, gradient * scale

        def watch(intermediate_result: OptimizeResult) -> None:
            history.append(intermediate_result.fun)
            gain = history[-1 - _PATIENCE] - history[-1] if len(history) > _PATIENCE else np.inf
            if gain < tol * history[-1]:
                raise StopIteration

        options = {"maxiter": max_iter, **_LBFGS_TOLERANCES}
        result = minimize(
            scaled,
            np.zeros(len(scale)),
            jac=True,
            method="L-BFGS-B",
            callback=watch,
            options=options,
        )
        if result.status == _OUT_OF_STEPS:
            message = f"The chain did not converge in {max_iter} steps. Raise max_iter, or lower C."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return *self.split(result.x * scale), int(result.nit)


def _flat(transitions: Transitions) -> Floats:
    return np.concatenate([part.ravel() for part in transitions])
