"""The loss that all solvers share. Scores have shape (..., outputs, rows)."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gecpgm.common.types import TINY, Bools, Floats, Ints

_LEAST_EXPONENT = -40  # far below this lie denormal numbers, which make every later product slow


class Targets(NamedTuple):
    """The weighted class labels of some rows, in the shape of the scores."""

    counts: Floats  # (..., outputs, rows): the weight of each output's class
    totals: Floats  # (..., 1, rows): the weight of all classes

    @classmethod
    def of(cls, y: Ints, weights: Floats, n_classes: int) -> Targets:
        classes = np.arange(n_classes)[1 if n_classes == 2 else 0 :]
        return cls((y == classes[:, None]) * weights, weights[None])

    def log_prior(self) -> Floats:
        """Return the scores, of shape (..., outputs, 1), that predict the classes' shares."""
        counts = self.counts.sum(axis=-1, keepdims=True)
        if counts.shape[-2] > 1:
            return np.log(counts.clip(TINY))
        rest = (self.totals - self.counts).sum(axis=-1, keepdims=True)
        return np.log(counts.clip(TINY)) - np.log(rest.clip(TINY))


class Coefficients(NamedTuple):
    """A solver's answer. For a batch, the arrays have a first axis of problems."""

    weights: Floats  # (..., outputs, terms)
    intercepts: Floats  # (..., outputs), less the offset or the log prior
    converged: Bools
    n_steps: int


def probabilities(scores: Floats) -> Floats:
    if scores.shape[-2] == 1:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-scores))
    out = scores - scores.max(axis=-2, keepdims=True)
    np.exp(np.maximum(out, _LEAST_EXPONENT, out=out), out=out)
    out /= out.sum(axis=-2, keepdims=True)
    return out


def log_normaliser(scores: Floats) -> Floats:
    if scores.shape[-2] == 1:
        return np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
    top = scores.max(axis=-2, keepdims=True)
    odds = np.exp(np.maximum(scores - top, _LEAST_EXPONENT))
    return top + np.log(odds.sum(axis=-2, keepdims=True))


def log_loss(scores: Floats, targets: Targets) -> Any:
    """Return the weighted log loss summed over the rows, for each problem of a batch."""
    fit = (targets.counts * scores).sum(axis=-2, keepdims=True)
    return (targets.totals * log_normaliser(scores) - fit).sum(axis=(-2, -1), dtype=float)


def curvature_product(p: Floats, totals: Floats, change: Floats) -> Floats:
    """Multiply a `change` of scores by the loss's Hessian at the probabilities `p`."""
    weighted = p * change
    weighted -= p * (weighted if p.shape[-2] == 1 else weighted.sum(axis=-2, keepdims=True))
    weighted *= totals
    return weighted


def without_common_part(by_output: Floats) -> Floats:
    """Subtract the mean over the classes, since adding the same to every class changes nothing."""
    return by_output - by_output.mean(axis=0) if len(by_output) > 1 else by_output
