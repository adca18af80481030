"""Operations that NumPy arrays and SciPy sparse arrays spell differently."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gecpgm.common.types import Floats, Ints, Matrix


def as_dense(matrix: Matrix) -> Floats:
    """A dense matrix is not copied."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def take_columns(matrix: Matrix, columns: Ints) -> Matrix:
    """A dense result is in row-major order, which indexing would not give."""
    return matrix[:, columns] if sparse.issparse(matrix) else matrix.take(columns, axis=1)


def scale_rows(matrix: Matrix, scales: Floats) -> Matrix:
    """Each row times its scale. A dense matrix is overwritten."""
    if sparse.issparse(matrix):
        return sparse.diags_array(scales) @ matrix
    return np.multiply(matrix, scales[:, None], out=matrix)
