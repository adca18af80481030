"""A model of two classes has one output, the log odds. Any other has an output for each class."""

from __future__ import annotations

import numpy as np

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
