"""Weighing a few sources of evidence: one scale for all, or a weight for each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from gecpgm.common.types import Floats
from gecpgm.fitting.solvers.loss import Targets, log_loss
from gecpgm.fitting.solvers.newton import Problem, Solution, minimise


def temper(evidence: Floats, offset: Floats, targets: Targets, penalty: float = 0.5) -> float:
    """Return the scale on `evidence`, of shape (outputs, rows), with the least log loss.

    A penalty of `penalty` / 2 times its squared logarithm keeps it finite on separable rows.
    """

    def objective(log_scale: float) -> float:
        loss = log_loss(offset + np.exp(log_scale) * evidence, targets)
        return float(loss + penalty / 2 * log_scale**2)

    return float(np.exp(minimize_scalar(objective, bracket=(0, -0.2), tol=1e-5).x))


@dataclass
class _Blend(Problem):
    evidence: Floats  # (sources, outputs, rows)
    penalty: float
    allowed: Callable[[Floats], Floats]

    def forward(self, parameters: Floats, approximate: bool = False) -> Floats:
        return np.tensordot(self.allowed(parameters), self.evidence, 1)

    def adjoint(self, residuals: Floats, approximate: bool = False) -> Floats:
        return self.allowed(np.tensordot(self.evidence, residuals))

    def shrinkage(self, parameters: Floats) -> Floats:
        return self.penalty * parameters

    def precondition(self, gradient: Floats) -> Floats:
        return gradient


def blend(
    evidence: Floats,
    offset: Floats,
    targets: Targets,
    penalty: float = 0.0,
    allowed: Callable[[Floats], Floats] = np.asarray,
) -> Solution:
    """Minimise the log loss of ``offset + weights @ evidence``, plus ``penalty / 2 * |weights|^2``.

    `evidence` has shape (sources, outputs, rows). `allowed` projects weights on a subspace.
    """
    start, least_gain = np.zeros(len(evidence)), 1e-16 * targets.totals.sum()
    penalty = max(penalty, 1e-12 * targets.totals.sum())  # for a direction that changes no score
    return minimise(_Blend(evidence, penalty, allowed), targets, offset, start, least_gain, 200)
