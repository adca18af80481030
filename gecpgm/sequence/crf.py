"""The linear-chain conditional random field."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.validation import check_array

from gecpgm.common.kernels import kernel
from gecpgm.common.messages import check_integer, check_positive
from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.sequence.chain import Transitions
from gecpgm.sequence.likelihood import LABEL_VARIANCE, ChainLikelihood
from gecpgm.sequence.tagger import Decoder, Tagger, Vocabulary

Unsigned = NDArray[np.uint32]  # spares a kernel the check for a negative index

_ORDINARY = 1e3  # flags, counts and pixels lie within this factor of 1, and keep their units
_FAR = 10  # deviations from 0, beyond which a column is all but a second intercept

_MAX_DENSE_WEIGHTS = 2**20  # past this, only the (feature, label) pairs seen in training get one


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


class CRFTagger(Tagger):
    """A linear-chain CRF with an L2 penalty (Lafferty, McCallum and Pereira, 2001).

    A feature that training never saw is ignored. Where sparse features times labels
    exceed 2^20, only the pairs that occur in training get a weight, as in CRFsuite.
    A feature whose largest size is above 1,000 or below 0.001 is penalised as if standardised.

    Parameters
    ----------
    C : float
        The inverse penalty, as in ``LogisticRegression``; CRFsuite's ``c2`` is 1 / (2 C).
    decoder : {"viterbi", "marginal"}
        The likeliest path, or each token's likeliest label.
    tol : float
        Stop when ten steps together gain less than this share of the loss.
    max_iter : int

    Attributes
    ----------
    classes_ : ndarray of shape (n_labels,)
    coef_ : ndarray of shape (n_labels, n_features)
    intercept_, start_, end_ : ndarray of shape (n_labels,)
    transitions_ : ndarray of shape (n_labels, n_labels)
        The score of going from the row's label to the column's.

    Examples
    --------
    >>> sentences = [[{"w": "the"}, {"w": "dog"}], [{"w": "a"}, {"w": "cat"}]]
    >>> tagger = CRFTagger().fit(sentences, [["DET", "NOUN"]] * 2)
    >>> tagger.predict([[{"w": "the"}, {"w": "yak"}]])
    [['DET', 'NOUN']]
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        decoder: Decoder = "viterbi",
        tol: float = 1e-4,
        max_iter: int = 500,
    ) -> None:
        self.C = C
        self.decoder = decoder
        self.tol = tol
        self.max_iter = max_iter

    def _fit(self, sequences: list[Any], y: Ints, lengths: Ints) -> Transitions:
        check_positive("C", self.C)
        check_integer("max_iter", self.max_iter)
        self.vocabulary_, X = Vocabulary.learn(sequences)
        X, shift, unit = standardise_extremes(_numbers(X))
        k = len(self.classes_)
        centre = np.zeros(X.shape[1]) if sparse.issparse(X) else X.mean(axis=0)
        if sparse.issparse(X):
            X = sparse.hstack([X, np.ones((len(y), 1))], format="csr")
        else:  # centring changes only what the intercept means, and speeds the search
            X = np.column_stack([X - centre, np.ones(len(y))])
        by_label = sparse.csr_array((np.ones(len(y)), (y, np.arange(len(y)))), (k, len(y)))
        squares = by_label @ (X * X)
        squares = (squares.toarray() if sparse.issparse(X) else squares).ravel()
        only_seen = sparse.issparse(X) and len(squares) > _MAX_DENSE_WEIGHTS
        support = np.flatnonzero(squares) if only_seen else np.arange(len(squares))
        linear = SparseEmissions(X, support, k) if sparse.issparse(X) else DenseEmissions(X)
        curvature = LABEL_VARIANCE * squares[support]
        chain = ChainLikelihood(linear.emit, linear.adjoint, curvature, y, k, lengths, 1 / self.C)
        weights, transitions, self.n_iter_ = chain.maximise(self.tol, self.max_iter)
        table = np.zeros((X.shape[1], k))
        table.T.flat[support] = weights
        self.coef_ = table[:-1].T / unit
        self.intercept_ = table[-1] - centre @ table[:-1] - self.coef_ @ shift
        return transitions

    def _emissions(self, sequences: list[Any]) -> Floats:
        return _numbers(self.vocabulary_.encode(sequences)[0]) @ self.coef_.T + self.intercept_


def _numbers(X: Matrix) -> Matrix:
    X = check_array(X, accept_sparse="csr", dtype=float, input_name="sequences")
    return sparse.csr_array(X) if sparse.issparse(X) else X
