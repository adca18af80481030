"""A warning for a pooled model that fails even on the rows that it was fitted to."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np

from gecpgm.common.messages import CollapseWarning
from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import Floats, Ints
from gecpgm.data import Sample
from gecpgm.fitting.solvers.loss import Targets, log_loss, probabilities
from gecpgm.model.outputs import prior_scores
from gecpgm.structure import Factorization
from gecpgm.structure.regions.convexity import shortfall

_ROWS, _ROWS_A_CLASS = 1000, 20  # enough to see a collapse, and a small part of the time to fit
_FAR_WORSE = 2.0  # times the prior's log loss. Short of it, the Brier score must be worse too
_MARGIN = 1.05  # more than the choice of rows explains
_SMALL_SCALE = 0.1
# After so small a scale, the least share of the prior's log loss that a sound model saves.
# Convex counts rightly get one when weak features repeat each other.
_LEAST_GAIN, _LEAST_CONVEX_GAIN = 0.25, 0.01
_NOT_CONVEX = (
    "Its counting numbers are not convex: they take back more evidence than they add. Use the "
    'approximation "convex_kikuchi", "convex_bethe" or "tree_reweighted", or '
    "gecpgm.structure.convexify on counts of your own."
)


def warn_of_collapse(
    scores_of: Callable[[Ints], Floats],
    sample: Sample,
    prior: Floats,
    factorization: Factorization,
    scale: float = 1.0,
    tempering: str = "",
    stacklevel: int = 3,
) -> None:
    """Warn if a pooled model does worse than the class prior, or tempering leaves little of it.

    `scores_of` returns the scores (outputs, rows) of some rows of `sample`. `tempering` is a
    sentence of advice on how to temper this model. Classes weigh as in the model's `prior`, which
    may include its sub-models' own class weights.
    """
    rows, weights = _spread_over_classes(sample)
    y = sample.y[rows]
    shares = prior[y] * weights / np.bincount(y, weights)[y]
    targets = Targets.of(y, shares, sample.n_classes)
    loss, brier = _losses(scores_of(rows), targets)
    prior_loss, prior_brier = _losses(prior_scores(prior), targets)
    figures = f"its log loss on training rows is {loss:.3g}, and the prior's {prior_loss:.3g}."
    if loss > _MARGIN * prior_loss and (brier > prior_brier or loss > _FAR_WORSE * prior_loss):
        too_sure = f"It is too sure, as when regions repeat each other's evidence. {tempering}"
        remedy = _NOT_CONVEX if shortfall(factorization) else too_sure
        message = f"The pooled model does worse than the class prior: {figures} {remedy}"
        warnings.warn(message, CollapseWarning, stacklevel=stacklevel)
    elif scale < _SMALL_SCALE and loss > (1 - _LEAST_GAIN) * prior_loss:
        is_convex = shortfall(factorization) is None
        if not is_convex or loss > (1 - _LEAST_CONVEX_GAIN) * prior_loss:
            no_signal = "Its regions say little about held-out rows. Try AutoGECClassifier."
            message = f"Tempering, by {scale:.2g}, has all but silenced the pooled model: {figures}"
            remedy = no_signal if is_convex else _NOT_CONVEX
            warnings.warn(f"{message} {remedy}", CollapseWarning, stacklevel=stacklevel)


def _losses(scores: Floats, targets: Targets) -> tuple[float, float]:
    """Return the log loss, and the Brier score up to a constant, which outliers sway less."""
    p = probabilities(scores)
    brier = (targets.totals * p**2 - 2 * targets.counts * p).sum()
    return float(log_loss(scores, targets)), float(brier)


def _spread_over_classes(sample: Sample) -> tuple[Ints, Floats]:
    """Return some rows drawn from each class, and weights with which they stand for the rest."""
    most = max(_ROWS // sample.n_classes, _ROWS_A_CLASS)
    order = np.argsort(sample.y, kind="stable")
    by_class = np.split(order, np.cumsum(np.bincount(sample.y))[:-1])
    weights = np.zeros(len(sample))
    for rows in by_class:
        drawn, raised = draw_rows(sample.weights[rows], most)
        weights[rows[drawn]] = raised
    chosen = np.flatnonzero(weights)
    return chosen, weights[chosen]
