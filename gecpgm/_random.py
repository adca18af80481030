"""Any `random_state`, in the forms that scikit-learn takes."""

from __future__ import annotations

import numpy as np
from sklearn.utils import check_random_state

from gecpgm._types import Seed

_N_SEEDS = 2**31 - 1  # some libraries keep a seed in a signed 32-bit integer


def plain_seed(seed: Seed) -> int | np.random.RandomState | None:
    """A `Generator`, which scikit-learn refuses, gives its next integer."""
    return int(seed.integers(_N_SEEDS)) if isinstance(seed, np.random.Generator) else seed


def as_random_state(seed: Seed) -> np.random.RandomState:
    return check_random_state(plain_seed(seed))  # type: ignore[no-any-return]
