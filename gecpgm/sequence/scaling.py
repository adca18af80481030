"""Standardising CRF features so large that they stall L-BFGS, or so small that L2 erases them."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gecpgm.common.types import Floats, Matrix

_ORDINARY = 1e3  # flags, counts and pixels lie within this factor of 1, and keep their units
_FAR = 10  # deviations from 0, beyond which a column is all but a second intercept


def standardise_extremes(X: Matrix) -> tuple[Matrix, Floats, Floats]:
    """Return ``(X - shift) / unit``, `shift` and `unit`, standardising only extreme columns.

    A sparse column is shifted only if it stores a value in every row.
    """
    shift, unit = np.zeros(X.shape[1]), np.ones(X.shape[1])
    is_sparse = sparse.issparse(X)
    size = abs(X).max(axis=0).toarray().ravel() if is_sparse else np.abs(X).max(axis=0)
    extreme = (size > _ORDINARY) | ((size > 0) & (size < 1 / _ORDINARY))
    complete = np.full(X.shape[1], True)
    if is_sparse:
        complete = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    X = X.tocsc() if is_sparse else X.copy()
    # The caller centres dense columns itself.
    for j in np.flatnonzero(extreme | (complete & is_sparse)):
        values = X.data[X.indptr[j] : X.indptr[j + 1]] if is_sparse else X[:, j]
        varies = complete[j] and np.ptp(values) > 0
        if extreme[j]:
            unit[j] = values.std() if varies else size[j]
        if varies and (extreme[j] or abs(values.mean()) > _FAR * values.std()):
            shift[j] = values.mean()
        values[:] = (values - shift[j]) / unit[j]
    return X.tocsr() if is_sparse else X, shift, unit
