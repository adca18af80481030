"""Operations that NumPy arrays and SciPy sparse arrays spell differently."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gecpgm.common.types import Floats, Ints, Matrix


def as_dense(matrix: Matrix) -> Floats:
    """Return a matrix as a dense array, without copying one that is dense already."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def take_columns(matrix: Matrix, columns: Ints) -> Matrix:
    """Return some columns of a matrix, in row-major order if it is dense."""
    return matrix[:, columns] if sparse.issparse(matrix) else matrix.take(columns, axis=1)


def scale_rows(matrix: Matrix, scales: Floats) -> Matrix:
    """Multiply each row of a matrix by its scale. A dense matrix is overwritten."""
    if sparse.issparse(matrix):
        return sparse.diags_array(scales) @ matrix
    return np.multiply(matrix, scales[:, None], out=matrix)


def weighted_squares(matrix: Matrix, weights: Floats) -> Floats:
    """Return ``matrix**2 @ weights``, without a second dense matrix."""
    if sparse.issparse(matrix):
        return matrix.power(2) @ weights
    return np.einsum("ij,ij,j->i", matrix, matrix, weights)
