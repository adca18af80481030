"""How much to trust each source of evidence, judged on held-out rows. Arrays in, weights out."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize, nnls

from gecpgm._types import Floats, Ints
from gecpgm.solvers.loss import Targets, curvature_product, log_loss, probabilities

_STACKING_PENALTIES = (1e3, 1e2, 1e1, 1.0)


def temper(
    evidence: Floats, offset: Floats, targets: Targets, pull: float = 0.5
) -> tuple[float, float]:
    """The scale on `evidence` (outputs, rows) with the least log loss, and that loss.

    A penalty of `pull` / 2 times its squared logarithm keeps it finite on separable rows.
    """

    def loss(log_scale: float) -> float:
        return (
            float(log_loss(offset + np.exp(log_scale) * evidence, targets))
            + pull / 2 * log_scale**2
        )

    spread = np.average(np.mean(evidence**2, axis=0), weights=targets.totals[0]) ** 0.5
    at = -float(np.log(max(spread / 5, 1)))
    value = loss(at)
    for _ in range(40):  # Gauss-Newton in the logarithm
        scaled = np.exp(at) * evidence
        p = probabilities(offset + scaled)
        slope = np.vdot(p * targets.totals - targets.counts, scaled)
        curvature = np.vdot(curvature_product(p, targets.totals, scaled), scaled) + max(slope, 0)
        step = float(np.clip((slope + pull * at) / (curvature + pull), -1, 1))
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
        pull = penalty * (weights - centre)
        slope = flat @ (probabilities(scores) * targets.totals - targets.counts).ravel()
        loss = log_loss(scores, targets) + pull @ (weights - centre) / 2
        return float(loss), (slope + pull) * unit

    start, options = centre / unit, {"maxiter": 200}
    return minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x * unit


def stack(evidence: Floats, offset: Floats, targets: Targets, centre: Floats, fold: Ints) -> Floats:
    """A weight for each region. The shrinkage toward `centre` is itself cross-validated."""

    def fit(rows: np.ndarray, penalty: float) -> Floats:
        part = Targets(targets.counts[:, rows], targets.totals[:, rows])
        precision = penalty / max(float(np.mean(centre**2)), 1e-6)
        return _blend(evidence[:, :, rows], offset[:, rows], part, centre, precision)

    if len(np.unique(fold)) < 2:
        fold = np.arange(len(fold)) % 3
    best, least = None, log_loss(offset + np.tensordot(centre, evidence, 1), targets)
    for penalty in _STACKING_PENALTIES:
        scores = offset.copy()
        for held in (fold == f for f in np.unique(fold)):
            scores[:, held] += np.tensordot(fit(~held, penalty), evidence[:, :, held], 1)
        if (loss := log_loss(scores, targets)) >= least:
            break
        best, least = penalty, loss
    return centre if best is None else fit(np.ones(len(fold), dtype=bool), best)


def average_weights(evidence: Floats, offset: Floats, targets: Targets, centre: Floats) -> Floats:
    """Non-negative weights for calibrated models: near `centre`, and their sum nearer."""
    precision = 6.0 * (np.eye(len(centre)) - 1 / len(centre)) + 10.0
    flat, weights = evidence.reshape(len(centre), -1), centre

    def objective(at: Floats) -> float:
        fit = log_loss(offset + np.tensordot(at, evidence, 1), targets)
        return float(fit + (at - centre) @ precision @ (at - centre) / 2)

    for _ in range(30):  # Newton's method, each step a non-negative least squares
        p = probabilities(offset + np.tensordot(weights, evidence, 1))
        slope = flat @ (p * targets.totals - targets.counts).ravel()
        slope += precision @ (weights - centre)
        bent = curvature_product(p, targets.totals, evidence).reshape(flat.shape)
        root = np.linalg.cholesky(bent @ flat.T + precision)
        step = nnls(root.T, root.T @ weights - np.linalg.solve(root, slope))[0] - weights
        while np.abs(step).max() > 1e-4 and objective(weights + step) > objective(weights):
            step /= 2
        weights = weights + step
        if np.abs(step).max() < 1e-8:
            break
    return weights if weights.sum() > 1e-9 else centre
