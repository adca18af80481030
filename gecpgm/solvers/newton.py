"""What the Newton solvers share."""

from __future__ import annotations

import numpy as np

from gecpgm._types import Floats, Ints

# For backtracking in single precision: a shorter step changes the objective by less than it shows.
STEP_LENGTHS = tuple(0.5**halvings for halvings in range(12))
TRUNCATION = 0.3  # stop when a CG step gains under this share of the mean (Nash and Sofer, 1990)


def systematic_sample(chances: Floats) -> Ints:
    """Evenly spaced rows, each kept at the rate of its chance, to estimate a Hessian from."""
    n_drawn = np.floor(np.cumsum(chances, dtype=float))
    return np.flatnonzero(np.diff(n_drawn, prepend=0))
