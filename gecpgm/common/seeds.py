"""Conversion of `random_state` arguments, and subsampling of weighted rows."""

from __future__ import annotations

import numpy as np
from sklearn.utils import check_random_state

from gecpgm.common.types import Floats, Ints, Seed

_N_SEEDS = 2**31 - 1  # some libraries keep a seed in a signed 32-bit integer


def plain_seed(seed: Seed) -> int | np.random.RandomState | None:
    """Return a seed that scikit-learn accepts: a NumPy `Generator` is replaced by an integer."""
    return int(seed.integers(_N_SEEDS)) if isinstance(seed, np.random.Generator) else seed


def as_random_state(seed: Seed) -> np.random.RandomState:
    return check_random_state(plain_seed(seed))  # type: ignore[no-any-return]


def draw_rows(weights: Floats, most: float) -> tuple[Ints, Floats]:
    """Draw up to `most` rows, and return their positions and new weights of the same sum.

    If there are no more than `most` rows, all are kept. Otherwise heavy rows are kept for
    certain, and the others at random in proportion to their weight. Rows taken at even steps
    would be simpler, but the steps can fall in time with a cycle in the table's order.
    """
    if np.count_nonzero(weights) <= most:
        rows = np.flatnonzero(weights)
        return rows, weights[rows]
    # Priority sampling (Duffield, Lund and Thorup, 2007).
    priorities = weights / (1 - np.random.default_rng(0).random(len(weights)))
    ranked = np.argpartition(-priorities, int(most))
    rows = np.sort(ranked[: int(most)])
    raised = np.maximum(weights[rows], priorities[ranked[int(most)]])
    light = raised > weights[rows]
    if light.any():
        raised[light] *= (weights.sum() - raised[~light].sum()) / raised[light].sum()
    return rows, raised
