"""A CRF's emission scores as a linear map of its weights, for dense and for sparse features."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gecpgm.common.kernels import kernel
from gecpgm.common.types import Floats, Ints

Unsigned = NDArray[np.uint32]  # spares a kernel the check for a negative index


class DenseEmissions:
    """Emissions with a weight for every (label, feature) pair, label by label."""

    def __init__(self, X: Floats) -> None:
        self._X = X

    def emit(self, weights: Floats) -> Floats:
        """Return the scores, as (tokens, labels)."""
        return self._X @ weights.reshape(-1, self._X.shape[1]).T

    def adjoint(self, residuals: Floats) -> Floats:
        """Return the gradient for the weights, given the gradient for the scores."""
        return (residuals.T @ self._X).ravel()


class SparseEmissions:
    """Emissions with a weight for each pair in `support`, the flat positions in (label, feature).

    The work is done one label at a time, so that the label's scores stay in the processor's cache.
    """

    def __init__(self, X: sparse.csr_array, support: Ints, n_labels: int) -> None:
        columns = X.tocsc()
        labels, features = np.divmod(support, X.shape[1])
        starts = columns.indptr.astype(np.uint32)
        pairs = np.column_stack([labels, starts[features], starts[features + 1]])
        self._pairs = pairs.astype(np.uint32, order="C")
        self._tokens, self._values = columns.indices.astype(np.uint32), columns.data
        self._shape = n_labels, X.shape[0]

    def emit(self, weights: Floats) -> Floats:
        """Return the scores, as (tokens, labels)."""
        scores = np.zeros(self._shape)
        _scatter(self._pairs, self._tokens, self._values, weights, scores)
        return scores.T

    def adjoint(self, residuals: Floats) -> Floats:
        """Return the gradient for the weights, given the gradient for the scores."""
        gradient, by_label = np.empty(len(self._pairs)), np.ascontiguousarray(residuals.T)
        _gather(self._pairs, self._tokens, self._values, by_label, gradient)
        return gradient


@kernel
def _scatter(
    pairs: Unsigned, tokens: Unsigned, values: Floats, weights: Floats, scores: Floats
) -> None:
    """Add each weight times its feature's column to its label's row of `scores`.

    A row of `pairs` holds a weight's label, and where its column starts and stops in `tokens`.
    """
    for p in range(len(pairs)):
        label, weight = pairs[p, 0], weights[p]
        for entry in range(pairs[p, 1], pairs[p, 2]):
            scores[label, tokens[entry]] += weight * values[entry]


@kernel
def _gather(
    pairs: Unsigned, tokens: Unsigned, values: Floats, residuals: Floats, gradient: Floats
) -> None:
    """Fill `gradient` with each weight's feature column times its label's row of `residuals`."""
    for p in range(len(pairs)):
        label, total = pairs[p, 0], 0.0
        for entry in range(pairs[p, 1], pairs[p, 2]):
            total += residuals[label, tokens[entry]] * values[entry]
        gradient[p] = total
