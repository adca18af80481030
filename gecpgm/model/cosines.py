"""The cosine basis in which smooth functions of a numeric column are expanded."""

from __future__ import annotations

import numpy as np

from gecpgm.common.types import Floats, Ints


def cosine_basis(positions: Floats, frequencies: Ints) -> Floats:
    """Return cos(pi k u) for each frequency k and each position u between 0 and 1.

    The result has one axis of frequencies, followed by the axes of `positions`.

    Examples
    --------
    >>> cosine_basis(np.array([0, 1 / 3, 1]), np.array([1, 2])).round(6).tolist()
    [[1.0, 0.5, -1.0], [1.0, -0.5, 1.0]]
    """
    return np.cos(np.multiply.outer(np.pi * frequencies, positions))


def mid_ranks(weights: Floats | Ints) -> Floats:
    """Return the ranks, between 0 and 1, of sorted distinct values that have these weights.

    A value's rank is the share of the weight below it, plus half of its own share.

    Examples
    --------
    >>> mid_ranks(np.array([1.0, 2.0, 1.0])).tolist()
    [0.125, 0.5, 0.875]
    """
    return (np.cumsum(weights) - weights / 2) / weights.sum()
