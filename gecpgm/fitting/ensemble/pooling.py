"""The weights that pool the regions, learned on held-out rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gecpgm.common.seeds import own_stream
from gecpgm.common.types import Floats
from gecpgm.fitting.folds import Folds
from gecpgm.fitting.solvers.loss import Targets, log_loss
from gecpgm.fitting.solvers.newton import blend
from gecpgm.structure.clique_tree import BALANCE
from gecpgm.structure.region import Region, incidence

_RIDGE = 1e-8  # features that always appear together make the constraints redundant
_REFINEMENTS = 3  # each solve removes most of the error that the ridge left in the last

_STACKING_PENALTIES = (1e3, 1e2, 1e1, 1.0)  # from the counts as they are to nearly free weights


class Balance:
    """The constraints on the counts of some regions: each feature's must sum to 1."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self._holds = incidence(regions)
        gram = self._holds @ self._holds.T + _RIDGE * sparse.eye_array(self._holds.shape[0])
        self._solve = splu(gram.tocsc()).solve

    def nearest(self, counts: Floats, total: float = 1.0) -> Floats:
        """Return the nearest counts under which each feature's sum to `total`.

        A `total` of 0 gives a direction in which balanced counts can move and stay balanced.
        """
        for _ in range(_REFINEMENTS):
            counts = counts + self._holds.T @ self._solve(total - self._holds @ counts)
        return counts

    def is_possible(self) -> bool:
        counts = self.nearest(np.zeros(self._holds.shape[1]))
        return bool(np.abs(self._holds @ counts - 1).max() <= BALANCE)


def weights_near(
    evidence: Floats,
    offset: Floats,
    targets: Targets,
    centre: Floats,
    penalty: float,
    balance: Balance | None = None,
) -> Floats:
    """Minimise the log loss plus ``penalty / 2 * |weights - centre|^2``, which is convex.

    `evidence` has shape (regions, outputs, rows). With `balance`, the weights count each feature
    once, as `centre` must.
    """

    def allowed(change: Floats) -> Floats:
        return change if balance is None else balance.nearest(change, total=0)

    scores = offset + np.tensordot(centre, evidence, 1)
    return centre + allowed(blend(evidence, scores, targets, penalty, allowed).parameters)


def stack(evidence: Floats, folds: Folds, centre: Floats, balance: Balance | None = None) -> Floats:
    """Return a weight for each region, shrunk toward `centre` as far as cross-validation says."""
    offset, targets, fold = folds.log_prior, folds.targets, folds.fold_of_rows

    def fit(rows: np.ndarray, penalty: float) -> Floats:
        part = Targets(targets.counts[:, rows], targets.totals[:, rows])
        precision = penalty / max(float(np.mean(centre**2)), 1e-6)
        return weights_near(evidence[:, :, rows], offset[:, rows], part, centre, precision, balance)

    if len(np.unique(fold)) < 2:
        fold = own_stream().permutation(len(fold)) % 3
    best, least = None, log_loss(offset + np.tensordot(centre, evidence, 1), targets)
    for penalty in _STACKING_PENALTIES:
        scores = offset.copy()
        for held in (fold == f for f in np.unique(fold)):
            scores[:, held] += np.tensordot(fit(~held, penalty), evidence[:, :, held], 1)
        if (loss := log_loss(scores, targets)) >= least:
            break
        best, least = penalty, loss
    return centre if best is None else fit(np.ones(len(fold), dtype=bool), best)
