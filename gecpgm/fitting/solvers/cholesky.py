"""The factorisation of a penalised Hessian, from which steps and covariances are both read."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from gecpgm.common.types import Floats


class Cholesky:
    """The lower factor L of a Gram matrix plus a diagonal, in the precision of that matrix.

    The diagonal gains `ridge`, and a share `jitter` of itself for what rounding has lost. `gram` is
    overwritten. It raises ``LinAlgError`` if the sum is not positive definite.
    """

    def __init__(self, gram: Floats, ridge: Floats | float, jitter: float) -> None:
        diagonal = np.einsum("ii->i", gram)
        diagonal += ridge + jitter * diagonal
        self._root = linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)

    def _lapack(self, routine: str, *arrays: Floats) -> Floats:
        """Call LAPACK directly, since SciPy's checks take longer than a small solve."""
        return linalg.get_lapack_funcs(routine, [self._root])(self._root, *arrays, lower=True)[0]

    def solve(self, vector: Floats) -> Floats:
        return self._lapack("potrs", vector)

    def whiten(self, columns: Floats) -> Floats:
        """Return ``inv(L) @ columns``, in double precision."""
        return self._lapack("trtrs", columns).astype(float)

    def inverse_root(self) -> Floats:
        return self._lapack("trtri")

    def inverse(self) -> Floats:
        lower = self._lapack("potri") if self._root.size else self._root
        inverse = lower + lower.T
        np.einsum("ii->i", inverse)[:] /= 2
        return inverse
