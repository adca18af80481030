"""The linear-chain conditional random field."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array

from gecpgm.common.messages import check_integer, check_positive
from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.sequence.chain import Transitions
from gecpgm.sequence.emissions import DenseEmissions, SparseEmissions
from gecpgm.sequence.likelihood import LABEL_VARIANCE, ChainLikelihood
from gecpgm.sequence.scaling import standardise_extremes
from gecpgm.sequence.tagger import Decoder, Tagger
from gecpgm.sequence.tokens import Vocabulary

_MAX_DENSE_WEIGHTS = 2**20  # past this, only the (feature, label) pairs seen in training get one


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
