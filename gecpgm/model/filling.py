"""Imputing a column that training never saw missing, by ridge regression on the others.

Each basis function is filled by its own conditional mean, since the score needs E f(x), not
f(E x). With P the inverse of the regressors' penalised covariance, the missing regressors m
have the mean -inv(P[m, m]) P[m, o] x[o], so one inverse serves every pattern of missing columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gecpgm.common.types import Bools, Floats, Ints, Matrix
from gecpgm.data import Table
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.matrices import as_dense


@dataclass(frozen=True)
class Filling:
    """The regressions that impute a missing feature's basis functions from the observed ones."""

    features: Ints  # those that training never saw missing
    regressors: Ints  # functions
    targets: Ints  # functions
    precision: Floats  # (regressors, regressors)
    slopes: Floats  # (targets, regressors)

    def values(self, functions: BasisFunctions, table: Table) -> Matrix:
        """Return the function values (functions, rows) of a preprocessed table, after imputing."""
        values = functions.transform(table)
        for rows, is_missing in self.patterns(functions, table):
            values = as_dense(values)
            absent = is_missing[functions.owner]
            wanted = absent[self.targets]
            known = values[np.ix_(self.regressors, rows)] - functions.mean[self.regressors, None]
            slopes = self.on_observed(self.slopes[wanted], absent)
            values[np.ix_(self.targets[wanted], rows)] += slopes @ known
        return values

    def patterns(self, functions: BasisFunctions, table: Table) -> Iterator[tuple[Ints, Bools]]:
        """Yield each group of rows that lack the same features, and a mask of those features.

        Only rows that have something to impute are included.
        """
        if not table.has_missing:
            return
        absent = np.zeros(table.values.shape, bool)
        absent[:, self.features] = np.isnan(table.dense(self.features))
        alike: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(absent[:, functions.owner[self.targets]].any(axis=1)).tolist():
            alike.setdefault(absent[row].tobytes(), []).append(row)
        yield from ((np.array(rows), absent[rows[0]]) for rows in alike.values())

    def on_observed(self, slopes: Floats, absent: Bools) -> Floats:
        """Turn slopes on all the regressors into slopes on those that are not `absent`."""
        lost = absent[self.regressors]
        precision = self.precision[lost]
        through_lost = np.linalg.solve(precision[:, lost], slopes[:, lost].T).T @ precision
        return np.where(lost, 0, slopes - through_lost)
