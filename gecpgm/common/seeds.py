"""The package's random numbers, and subsampling of weighted rows."""

from __future__ import annotations

import numbers

import numpy as np
from sklearn.utils import check_random_state

from gecpgm.common.types import Floats, Ints, Seed

_N_SEEDS = 2**31 - 1  # some libraries keep a seed in a signed 32-bit integer
_OWN_KEY = int.from_bytes(b"gecpgm")


def plain_seed(seed: Seed) -> int | np.random.RandomState | None:
    """Return a seed that scikit-learn accepts: a NumPy `Generator` is replaced by an integer."""
    return int(seed.integers(_N_SEEDS)) if isinstance(seed, np.random.Generator) else seed


def as_random_state(seed: Seed) -> np.random.RandomState:
    """Return the stream that a seed names, for generating data that the user asked for."""
    return check_random_state(plain_seed(seed))  # type: ignore[no-any-return]


def own_stream(seed: Seed = 0) -> np.random.Generator:
    """Return a stream for choosing among a user's rows or columns.

    Generated data often comes from a small seed too. Rows chosen by that same stream would
    follow their own values, so the seed is mixed with a key that only this package uses.
    """
    if not isinstance(seed, numbers.Integral):
        seed = as_random_state(seed).randint(_N_SEEDS)
    return np.random.default_rng(np.random.SeedSequence(int(seed), spawn_key=[_OWN_KEY]))


def own_seed(seed: Seed) -> int:
    """Return a seed from `own_stream`, for a library that makes its own stream."""
    return int(own_stream(seed).integers(_N_SEEDS))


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
    priorities = weights / (1 - own_stream().random(len(weights)))
    ranked = np.argpartition(-priorities, int(most))
    rows = np.sort(ranked[: int(most)])
    raised = np.maximum(weights[rows], priorities[ranked[int(most)]])
    light = raised > weights[rows]
    if light.any():
        raised[light] *= (weights.sum() - raised[~light].sum()) / raised[light].sum()
    return rows, raised
