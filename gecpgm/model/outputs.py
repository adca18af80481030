"""A model of two classes has one output, the log odds. Any other has an output for each class."""

from __future__ import annotations

import numpy as np
from scipy.special import expit, log_softmax, logsumexp, softmax

from gecpgm.common.types import TINY, Floats


def count_outputs(n_classes: int) -> int:
    """Return how many scores a model computes: one log odds for two classes, else one a class."""
    return 1 if n_classes == 2 else n_classes


def per_class(scores: Floats) -> Floats:
    """Convert scores from (..., outputs, rows) to (..., classes, rows).

    A single output, the log odds s, becomes -s / 2 and s / 2.
    """
    return np.concatenate([-scores / 2, scores / 2], axis=-2) if scores.shape[-2] == 1 else scores


def as_outputs(by_class: Floats) -> Floats:
    """Convert scores from (..., classes, rows) to (..., outputs, rows), undoing `per_class`."""
    return by_class[..., 1:, :] - by_class[..., :1, :] if by_class.shape[-2] == 2 else by_class


def prior_scores(class_prior: Floats) -> Floats:
    """Return the class prior as scores, of shape (outputs, 1).

    A class of probability 0 gets a score so low that no evidence can outweigh it.
    """
    return as_outputs(np.log(class_prior.clip(TINY))[:, None])


def as_decision(scores: Floats) -> Floats:
    """Convert scores to the shape of scikit-learn's ``decision_function``."""
    return scores[0] if len(scores) == 1 else scores.T


def as_probabilities(scores: Floats) -> Floats:
    """Convert scores (outputs, rows) to probabilities (rows, classes)."""
    if len(scores) == 1:
        return expit(np.column_stack([-scores[0], scores[0]]))
    return softmax(scores.T, axis=1)


def as_log_probabilities(scores: Floats) -> Floats:
    return log_softmax(per_class(scores).T, axis=1)


def against_the_rest(scores: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """Return each class's log odds against all others (classes, rows), and their deviation.

    `variances` are those of the scores, whose outputs are independent. It is the delta method.
    """
    if len(scores) == 1:
        return np.vstack([-scores, scores]), np.sqrt(variances).repeat(2, axis=0)
    log_odds, spread = np.empty_like(scores), variances.copy()
    for k in range(len(scores)):
        rivals = np.delete(scores, k, axis=0)
        log_odds[k] = scores[k] - logsumexp(rivals, axis=0)
        spread[k] += (softmax(rivals, axis=0) ** 2 * np.delete(variances, k, axis=0)).sum(axis=0)
    return log_odds, np.sqrt(spread)
