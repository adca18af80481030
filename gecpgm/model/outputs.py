"""A model of two classes has one output, the log odds. Any other has an output for each class."""

from __future__ import annotations

import numpy as np

from gecpgm.common.types import TINY, Floats


def per_class(scores: Floats) -> Floats:
    """Scores with one row a class, centred if there was one output."""
    return np.concatenate([-scores / 2, scores / 2], axis=-2) if scores.shape[-2] == 1 else scores


def as_outputs(by_class: Floats) -> Floats:
    """The reverse of `per_class`."""
    return by_class[..., 1:, :] - by_class[..., :1, :] if by_class.shape[-2] == 2 else by_class


def prior_scores(class_prior: Floats) -> Floats:
    """(outputs, 1). A class with no row gets a score that nothing can outweigh."""
    return as_outputs(np.log(class_prior.clip(TINY))[:, None])
