"""The weights by which the regions' evidence is pooled, learned on held-out rows."""

from __future__ import annotations

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.fitting.ensemble.balancing import Balance
from gecpgm.fitting.solvers.blending import Blend, best_point
from gecpgm.fitting.solvers.loss import Targets, log_loss

_STACKING_PENALTIES = (1e3, 1e2, 1e1, 1.0)  # from the counts as they are to nearly free weights
_START_SPREAD = 5.0  # scores larger than this saturate the loss, so the search starts below


def temper(evidence: Floats, offset: Floats, targets: Targets, penalty: float = 0.5) -> float:
    """Return the scale on `evidence`, of shape (outputs, rows), with the least log loss.

    A penalty of `penalty` / 2 times its squared logarithm keeps it finite on separable rows.
    """
    spread = np.average(np.mean(evidence**2, axis=0), weights=targets.totals[0]) ** 0.5
    start = -np.log([max(spread / _START_SPREAD, 1)])
    blend = Blend(evidence[None], offset, targets, np.exp, lambda at, change: np.exp(at) * change)
    return float(np.exp(best_point(blend, start, penalty)[0]))


def weights_near(
    evidence: Floats,
    offset: Floats,
    targets: Targets,
    centre: Floats,
    penalty: float,
    balance: Balance | None = None,
    tol: float = 1e-7,
) -> Floats:
    """Minimise the log loss plus ``penalty / 2 * |weights - centre|^2``, which is convex.

    `evidence` has shape (regions, outputs, rows). With `balance`, the weights count each feature
    once, as `centre` must.
    """

    def allowed(change: Floats) -> Floats:
        return change if balance is None else balance.nearest(change, total=0)

    blend = Blend(
        evidence, offset, targets, lambda at: centre + allowed(at), lambda _, step: allowed(step)
    )
    return blend.weights_at(best_point(blend, np.zeros(len(centre)), penalty, tol))


def stack(
    evidence: Floats,
    offset: Floats,
    targets: Targets,
    centre: Floats,
    fold: Ints,
    balance: Balance | None = None,
) -> Floats:
    """Return a weight for each region, shrunk toward `centre` as far as cross-validation says."""

    def fit(rows: np.ndarray, penalty: float) -> Floats:
        part = Targets(targets.counts[:, rows], targets.totals[:, rows])
        precision = penalty / max(float(np.mean(centre**2)), 1e-6)
        return weights_near(evidence[:, :, rows], offset[:, rows], part, centre, precision, balance)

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
