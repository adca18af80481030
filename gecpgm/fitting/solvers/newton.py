"""Newton's method with conjugate gradients, and its use to weigh sources of evidence."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from gecpgm.common.types import Floats
from gecpgm.fitting.resources import NEVER, Deadline
from gecpgm.fitting.solvers.loss import Targets, curvature_product, log_loss, probabilities

_MAX_HALVINGS = 30
_ARMIJO = 1e-4  # the share of its predicted gain that a step must achieve
_ROUNDING = 1e-13  # of the loss, for each row
_DAMPING, _DAMPING_DECAY = 0.3, 3


class Problem(ABC):
    """A linear map from parameters to scores, a quadratic penalty, and a preconditioner.

    With `approximate`, a product only sets a direction, so it may be less precise.
    """

    # Conjugate gradients stop at this relative residual or less (Nocedal and Wright, 2006, 7.1).
    forcing = 0.3
    max_cg_steps = 300  # past this a new Newton step gains more than a better direction

    @abstractmethod
    def forward(self, parameters: Floats, approximate: bool = False) -> Floats:
        """Return the scores, of shape (outputs, rows)."""

    @abstractmethod
    def adjoint(self, residuals: Floats, approximate: bool = False) -> Floats:
        """Apply the transpose of `forward`."""

    @abstractmethod
    def precondition(self, gradient: Floats) -> Floats:
        """Apply an approximate inverse of the Hessian."""

    def shrinkage(self, parameters: Floats) -> Floats:
        """Return the gradient of the penalty."""
        return parameters

    def inner(self, left: Floats, right: Floats) -> float:
        """Return the inner product of two parameter arrays."""
        return float(np.vdot(left, right))

    def feasible(self, parameters: Floats) -> Floats:
        """Return the nearest parameters that obey the problem's constraints, if it has any."""
        return parameters

    def prepare(self, p: Floats, totals: Floats) -> None:  # noqa: B027
        """Update the preconditioner for the class probabilities `p` of a new Newton step."""

    def refactor(self) -> bool:
        """Let the preconditioner improve itself within a step, and return whether it did."""
        return False


class Solution(NamedTuple):
    """Where `minimise` stopped, and whether it had converged."""

    parameters: Floats
    scores: Floats  # with the offset
    converged: bool
    n_steps: int


def minimise(
    problem: Problem,
    targets: Targets,
    offset: Floats,
    start: Floats,
    least_gain: float,
    max_iter: int,
    guess: Floats | None = None,
    deadline: Deadline = NEVER,
) -> Solution:
    """Minimise the log loss of ``offset + problem.forward(parameters)``, plus the penalty.

    It has converged once a step's Newton decrement is at most `least_gain`. `guess` is a guess
    at the final scores, about which the first step expands the loss. It raises `OutOfTime` past
    the `deadline`.
    """
    (counts, totals), total = targets, targets.totals.sum()

    def objective(parameters: Floats, scores: Floats) -> float:
        penalty = problem.inner(parameters, problem.shrinkage(parameters)) / 2
        return float(log_loss(scores, targets)) + penalty

    parameters, scores = start, offset + problem.forward(start)
    value, gain, damping = objective(parameters, scores), np.inf, 0.0
    # A start that suited another penalty may lie far out, where Newton's method is slow.
    while (new := objective(parameters / 2, (scores + offset) / 2)) < value and parameters.any():
        parameters, scores, value = parameters / 2, (scores + offset) / 2, new
    if (moved := problem.feasible(parameters)) is not parameters:
        parameters, scores, guess = moved, offset + problem.forward(moved), None
        value = objective(parameters, scores)
    for n_steps in range(1, max_iter + 1):
        deadline.check()
        p = probabilities(scores if guess is None else guess)
        slopes = p * totals - counts
        if guess is not None:
            slopes += curvature_product(p, totals, scores - guess)
        gradient = problem.adjoint(slopes) + problem.shrinkage(parameters)
        if damping:
            p = probabilities((1 - damping) * scores)
        forcing = min(problem.forcing, (gain / total) ** 0.25)
        step = _direction(problem, p, totals, gradient, forcing, least_gain)
        if (moved := problem.feasible(target := parameters - step)) is not target:
            step = parameters - moved
        gain, change = max(problem.inner(gradient, step), 0.0), problem.forward(step)
        wanted = _ARMIJO * gain if guess is None else 0.0
        for length in 0.5 ** np.arange(_MAX_HALVINGS):
            trial = parameters - length * step, scores - length * change
            if (new := objective(*trial)) <= value - length * wanted + _ROUNDING * total:
                (parameters, scores), value = trial, new
                break
        else:
            if guess is None:  # only rounding error is left to follow
                return Solution(parameters, scores, gain <= least_gain, n_steps)
        # A confident prediction has no curvature, right or wrong, so steps overshoot.
        # After one does, curvature is taken at less confident scores.
        damping = _DAMPING if length < 1 and guess is None else damping / _DAMPING_DECAY
        if gain <= least_gain and length == 1:
            return Solution(parameters, scores, True, n_steps)
        guess = None
    return Solution(parameters, scores, False, max_iter)


def _direction(
    problem: Problem, p: Floats, totals: Floats, gradient: Floats, forcing: float, least_gain: float
) -> Floats:
    """Solve for the Newton step by conjugate gradients.

    SciPy's ``cg`` cannot take another inner product, nor a preconditioner that improves.
    """
    step, residual, goal = np.zeros_like(gradient), gradient.copy(), None
    direction, size = np.zeros_like(step), 1.0
    problem.prepare(p, totals)
    for _ in range(problem.max_cg_steps):
        if problem.refactor() and goal is not None:
            direction = 0 * direction
            goal = forcing**2 * problem.inner(gradient, problem.precondition(gradient))
        preconditioned = problem.precondition(residual)
        size, last = problem.inner(residual, preconditioned), size
        if goal is None:
            goal = max(forcing**2 * size, min(least_gain, size) / 10, 0)
        if size <= goal:
            break
        direction = preconditioned + size / last * direction
        bent = curvature_product(p, totals, problem.forward(direction, approximate=True))
        hessian_product = problem.adjoint(bent, approximate=True) + problem.shrinkage(direction)
        if (curvature := problem.inner(direction, hessian_product)) <= 0:
            break
        step += size / curvature * direction
        residual -= size / curvature * hessian_product
    return step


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
