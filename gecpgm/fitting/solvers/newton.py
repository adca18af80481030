"""What the Newton solvers share."""

from __future__ import annotations

# For backtracking in single precision: a shorter step changes the objective by less than it shows.
STEP_LENGTHS = tuple(0.5**halvings for halvings in range(12))
TRUNCATION = 0.3  # stop when a CG step gains under this share of the mean (Nash and Sofer, 1990)
