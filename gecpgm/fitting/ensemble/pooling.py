"""How much to trust each source of evidence, judged on held-out rows. Arrays in, weights out."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from gecpgm._types import Floats, Ints
from gecpgm.fitting.ensemble.balancing import Balance
from gecpgm.fitting.solvers.loss import Targets, curvature_product, log_loss, probabilities

_STACKING_PENALTIES = (1e3, 1e2, 1e1, 1.0)  # from the counts as they are to nearly free weights
_MAX_STEPS = 40
_START_SPREAD = 5.0  # scores larger than this saturate the loss, so the search starts below

_Blend = Callable[[Floats, Floats, Targets, Floats, float], Floats]


def temper(
    evidence: Floats, offset: Floats, targets: Targets, penalty: float = 0.5
) -> tuple[float, float]:
    """The scale on `evidence` (outputs, rows) with the least log loss, and that loss.

    A penalty of `penalty` / 2 times its squared logarithm keeps it finite on separable rows.
    """

    def loss(log_scale: float) -> float:
        return (
            float(log_loss(offset + np.exp(log_scale) * evidence, targets))
            + penalty / 2 * log_scale**2
        )

    spread = np.average(np.mean(evidence**2, axis=0), weights=targets.totals[0]) ** 0.5
    at = -float(np.log(max(spread / _START_SPREAD, 1)))
    value = loss(at)
    for _ in range(_MAX_STEPS):  # Gauss-Newton in the logarithm
        scaled = np.exp(at) * evidence
        p = probabilities(offset + scaled)
        gradient = np.vdot(p * targets.totals - targets.counts, scaled)
        curvature = np.vdot(curvature_product(p, targets.totals, scaled), scaled) + max(gradient, 0)
        step = float(np.clip((gradient + penalty * at) / (curvature + penalty), -1, 1))
        while (new := loss(at - step)) > value and abs(step) > 1e-4:
            step /= 2
        at, value = at - step, new
        if abs(step) <= 1e-4:
            break
    return float(np.exp(at)), value


def _blend(
    evidence: Floats, offset: Floats, targets: Targets, centre: Floats, penalty: float
) -> Floats:
    """A weight for each source in `evidence` (sources, outputs, rows), shrunk toward `centre`."""
    flat = evidence.reshape(len(evidence), -1)
    unit = 1 / np.sqrt(np.vecdot(flat, flat) / 20 + penalty)

    def objective(point: Floats) -> tuple[float, Floats]:
        weights = point * unit
        scores = offset + (weights @ flat).reshape(evidence.shape[1:])
        shrinkage = penalty * (weights - centre)
        gradient = flat @ (probabilities(scores) * targets.totals - targets.counts).ravel()
        loss = log_loss(scores, targets) + shrinkage @ (weights - centre) / 2
        return float(loss), (gradient + shrinkage) * unit

    start, options = centre / unit, {"maxiter": 200}
    return minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x * unit


def rebalance(
    evidence: Floats, offset: Floats, targets: Targets, counts: Floats, fold: Ints, balance: Balance
) -> Floats:
    """Stacking that keeps the counts balanced."""
    return stack(evidence, offset, targets, balance.nearest(counts), fold, balance.fit)


def stack(
    evidence: Floats,
    offset: Floats,
    targets: Targets,
    centre: Floats,
    fold: Ints,
    blend: _Blend = _blend,
) -> Floats:
    """A weight for each region. The shrinkage toward `centre` is itself cross-validated."""

    def fit(rows: np.ndarray, penalty: float) -> Floats:
        part = Targets(targets.counts[:, rows], targets.totals[:, rows])
        precision = penalty / max(float(np.mean(centre**2)), 1e-6)
        return blend(evidence[:, :, rows], offset[:, rows], part, centre, precision)

    if len(np.unique(fold)) < 2:
        fold = np.random.default_rng(0).permutation(len(fold)) % 3
    best, least = None, log_loss(offset + np.tensordot(centre, evidence, 1), targets)
    for penalty in _STACKING_PENALTIES:
        scores = offset.copy()
        for held in (fold == f for f in np.unique(fold)):
            scores[:, held] += np.tensordot(fit(~held, penalty), evidence[:, :, held], 1)
        if (loss := log_loss(scores, targets)) >= least:
            break
        best, least = penalty, loss
    return centre if best is None else fit(np.ones(len(fold), dtype=bool), best)
