"""A column that training never saw missing, filled from the others by ridge regression.

Each basis function is filled by its own conditional mean, since the score needs E f(x), not
f(E x). With P the inverse of the regressors' penalised covariance, the missing regressors m
have the mean -inv(P[m, m]) P[m, o] x[o], so one inverse serves every pattern of missing columns.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gecpgm._types import Bools, Floats, Ints, Matrix
from gecpgm.encoding import Table
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.matrices import as_dense


@dataclass(frozen=True)
class Filling:
    """Moments of some centred basis functions."""

    features: Ints  # those that training never saw missing
    regressors: Ints  # functions
    targets: Ints  # functions
    precision: Floats  # (regressors, regressors)
    slopes: Floats  # (targets, regressors)

    def values(self, functions: BasisFunctions, table: Table) -> Matrix:
        """(functions, rows) of a preprocessed table, with the missing ones filled."""
        values = functions.transform(table)
        if not table.has_missing:
            return values
        absent = np.zeros(table.values.shape, bool)
        absent[:, self.features] = np.isnan(table.dense(self.features))
        incomplete = np.flatnonzero(absent[:, functions.owner[self.targets]].any(axis=1))
        if not len(incomplete):
            return values
        values = as_dense(values)
        alike: dict[bytes, list[int]] = {}
        for row in incomplete.tolist():
            alike.setdefault(absent[row].tobytes(), []).append(row)
        for rows in alike.values():
            self._fill(values, np.array(rows), absent[rows[0]][functions.owner], functions.mean)
        return values

    def _fill(self, values: Floats, rows: Ints, absent: Bools, mean: Floats) -> None:
        known = values[np.ix_(self.regressors, rows)] - mean[self.regressors, None]
        lost = absent[self.regressors]  # these stand at their means, so they are 0 in `known`
        precision = self.precision[lost]
        known[lost] = -np.linalg.solve(precision[:, lost], precision @ known)
        wanted = absent[self.targets]
        values[np.ix_(self.targets[wanted], rows)] += self.slopes[wanted] @ known
