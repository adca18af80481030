"""Weights for an average of whole models, judged on held-out rows."""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls

from gecpgm._types import Floats
from gecpgm.fitting.solvers.loss import Targets, curvature_product, log_loss, probabilities

# Prior precisions. A few rows can move a weight by about 0.4, and the sum by about 0.3.
_SHARE_PRECISION, _SUM_PRECISION = 6.0, 10.0
_MAX_STEPS = 30
_SAFE_STEP, _TOL = 1e-4, 1e-8  # of a weight: a step too short to check, and one that ends the fit
_LEAST_SUM = 1e-9  # below this the weights would have no shares


def average_weights(evidence: Floats, offset: Floats, targets: Targets, centre: Floats) -> Floats:
    """Non-negative weights for calibrated models: near `centre`, and their sum nearer."""
    precision = _SHARE_PRECISION * (np.eye(len(centre)) - 1 / len(centre)) + _SUM_PRECISION
    flat, weights = evidence.reshape(len(centre), -1), centre

    def objective(at: Floats) -> float:
        fit = log_loss(offset + np.tensordot(at, evidence, 1), targets)
        return float(fit + (at - centre) @ precision @ (at - centre) / 2)

    for _ in range(_MAX_STEPS):  # Newton's method, each step a non-negative least squares
        p = probabilities(offset + np.tensordot(weights, evidence, 1))
        gradient = flat @ (p * targets.totals - targets.counts).ravel()
        gradient += precision @ (weights - centre)
        curved = curvature_product(p, targets.totals, evidence).reshape(flat.shape)
        root = np.linalg.cholesky(curved @ flat.T + precision)
        step = nnls(root.T, root.T @ weights - np.linalg.solve(root, gradient))[0] - weights
        while np.abs(step).max() > _SAFE_STEP and objective(weights + step) > objective(weights):
            step /= 2
        weights = weights + step
        if np.abs(step).max() < _TOL:
            break
    return weights if weights.sum() > _LEAST_SUM else centre
