"""Features on scales that would stall the search, or that the penalty would erase."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gecpgm._types import Floats, Matrix

_ORDINARY = 1e3  # flags, counts and pixels lie within this factor of 1, and keep their units


def standardise_extremes(X: Matrix) -> tuple[Matrix, Floats, Floats]:
    """``(X - shift) / unit``, the shift and the unit. A sparse column with gaps is not shifted."""
    shift, unit = np.zeros(X.shape[1]), np.ones(X.shape[1])
    is_sparse = sparse.issparse(X)
    size = abs(X).max(axis=0).toarray().ravel() if is_sparse else np.abs(X).max(axis=0)
    extreme = np.flatnonzero((size > _ORDINARY) | ((size > 0) & (size < 1 / _ORDINARY)))
    if not len(extreme):
        return X, shift, unit
    X = X.tocsc() if is_sparse else X.copy()
    for j in extreme:
        values = X.data[X.indptr[j] : X.indptr[j + 1]] if is_sparse else X[:, j]
        unit[j] = size[j]
        if len(values) == X.shape[0]:
            shift[j] = values.mean()
            unit[j] = values.std() if np.ptp(values) else size[j]
        values[:] = (values - shift[j]) / unit[j]
    return X.tocsr() if is_sparse else X, shift, unit
