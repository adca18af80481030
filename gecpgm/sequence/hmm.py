"""The supervised hidden Markov model."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.messages import check_integer, check_positive
from gecpgm.common.seeds import as_random_state
from gecpgm.common.types import Floats, Ints, Matrix, Seed
from gecpgm.data.columns import label_list
from gecpgm.densities.network import draw
from gecpgm.discovery.resolution import StructureChoice
from gecpgm.estimators.clique_bayes import CliqueBayesClassifier, draw_features
from gecpgm.sequence.chain import Transitions, count_transitions
from gecpgm.sequence.tagger import WORD, Decoder, Tagger, Vocabulary

_FARTHEST = 1e6  # deviations; keeps the score of a wild value finite


class HMMTagger(Tagger):
    """A hidden Markov model, fitted by smoothed counts.

    Each template of a token (its word, or each key of its dict) is an independent
    categorical draw. A value that training never saw is scored by how often each label
    produced a value seen only once. A key that holds floats, other than a few codes,
    is Gaussian. Arrays are emitted by a `CliqueBayesClassifier`:
    integers as symbols, floats as Gaussians.

    Parameters
    ----------
    alpha : float
        Added to every count.
    structure : optional
        For arrays: how their columns depend on each other, as in `CliqueBayesClassifier`.
    decoder : {"viterbi", "marginal"}
        The likeliest path, or each token's likeliest label.

    Attributes
    ----------
    classes_ : ndarray of shape (n_labels,)
    start_ : ndarray of shape (n_labels,)
        Log probabilities of the first label.
    transitions_ : ndarray of shape (n_labels, n_labels)
        Log probabilities of going from the row's label to the column's.

    Examples
    --------
    >>> tagger = HMMTagger().fit([["the", "dog"], ["the", "cat"]], [["DET", "NOUN"]] * 2)
    >>> tagger.predict([["the", "yak"]])
    [['DET', 'NOUN']]
    """

    def __init__(
        self,
        alpha: float = 0.1,
        *,
        structure: StructureChoice = "independent",
        decoder: Decoder = "viterbi",
    ) -> None:
        self.alpha = alpha
        self.structure = structure
        self.decoder = decoder

    def _fit(self, sequences: list[Any], y: Ints, lengths: Ints) -> Transitions:
        check_positive("alpha", self.alpha)
        self.vocabulary_, X = Vocabulary.learn(sequences, numbers_are_symbols=True)
        if self.vocabulary_.form == "array":
            symbols = isinstance(X, np.ndarray) and X.dtype.kind != "f"
            self.classifier_ = CliqueBayesClassifier(
                self.structure,
                alpha=self.alpha,
                categorical_features=[True] * X.shape[1] if symbols else "from_dtype",
            ).fit(X, y)
        else:
            self._count_emissions(X, y)
        k = len(self.classes_)
        counts = count_transitions(y, lengths, k)
        return Transitions(
            self._log_shares(counts.matrix), self._log_shares(counts.start), np.zeros(k)
        )

    def _log_shares(self, counts: Floats) -> Floats:
        smoothed = counts + self.alpha
        return np.log(smoothed / smoothed.sum(axis=-1, keepdims=True))

    def _count_emissions(self, X: Matrix, y: Ints) -> None:
        counts = (sparse.csr_array((np.ones(len(y)), (y, np.arange(len(y))))) @ X).toarray()
        self.emissions_ = np.zeros_like(counts)
        self.unseen_: dict[str, Floats] = {}
        self.gaussians_: dict[str, Floats] = {}
        for template, known in self.vocabulary_.columns.items():
            if None in known:
                rows, values = _stored(X, known[None])
                self.gaussians_[template] = _gaussians(values, y[rows], len(self.classes_))
                self.unseen_[template] = np.zeros(len(self.classes_))
                continue
            seen = counts[:, list(known.values())]
            self.emissions_[:, list(known.values())] = self._log_shares(seen)
            # Good-Turing: the chance of a new value is the share of those seen once.
            once = seen[:, seen.sum(axis=0) == 1].sum(axis=1)
            self.unseen_[template] = self._log_shares(np.c_[once, seen.sum(axis=1) - once])[:, 0]

    def _emissions(self, sequences: list[Any]) -> Floats:
        X, unseen = self.vocabulary_.encode(sequences)
        if self.vocabulary_.form == "array":
            return self.classifier_.predict_log_proba(X) - np.log(self.classifier_.class_prior_)
        scores = X @ self.emissions_.T
        for template, column in self.vocabulary_.numeric.items():
            (rows, values), (mean, deviation) = _stored(X, column), self.gaussians_[template]
            distance = np.abs((values[:, None] - mean) / deviation).clip(max=_FARTHEST)
            scores[rows] -= distance**2 / 2 + np.log(deviation)
        for row, template in unseen:
            scores[row] += self.unseen_.get(template, 0)
        return scores

    def sample(self, length: int, random_state: Seed = None) -> tuple[Any, list[Any]]:
        """Draw one sequence.

        Parameters
        ----------
        length : int
        random_state : int, RandomState or Generator, optional

        Returns
        -------
        sequence
            In the form that `fit` was given, with one value for each template.
        labels : list

        Examples
        --------
        >>> tagger = HMMTagger().fit([["the", "dog"]] * 50, [["DET", "NOUN"]] * 50)
        >>> tagger.sample(2, random_state=0)
        (['the', 'dog'], ['DET', 'NOUN'])
        """
        check_is_fitted(self, "transitions_")
        check_integer("length", length, least=0)
        rng = as_random_state(random_state)
        # A row for each label's transitions. The start probabilities come last, at index -1.
        cumulative = np.exp([*self.transitions_, self.start_]).cumsum(axis=1)[:, :-1]
        path, state = np.empty(length, dtype=np.intp), -1
        for t, chance in enumerate(rng.uniform(size=length)):
            path[t] = state = int(np.searchsorted(cumulative[state], chance))
        return self._emit(path, rng), label_list(self.classes_[path])

    def _emit(self, path: Ints, rng: np.random.RandomState) -> Any:
        form = self.vocabulary_.form
        if form == "array":
            return draw_features(self.classifier_, path, rng)
        drawn = {}
        for template, known in self.vocabulary_.columns.items():
            if None in known:
                mean, deviation = self.gaussians_[template][:, path]
                drawn[template] = (mean + deviation * rng.normal(size=len(path))).tolist()
                continue
            symbols = list(known)
            picks = draw(np.exp(self.emissions_[:, list(known.values())]), path, rng)
            drawn[template] = [symbols[pick] for pick in picks]
        if form == "words":
            return drawn[WORD]
        rows = zip(*drawn.values(), strict=True)
        return [
            dict(zip(drawn, row, strict=True)) if form == "dicts" else list(row) for row in rows
        ]


def _stored(X: Matrix, column: int) -> tuple[Ints, Floats]:
    """Return the rows and values that a CSR matrix stores in a column, with explicit zeros."""
    entries = np.flatnonzero(X.indices == column)
    return np.searchsorted(X.indptr, entries, side="right") - 1, X.data[entries]


def _gaussians(values: Floats, y: Ints, n_labels: int) -> Floats:
    """Return each label's mean and standard deviation of `values`, as two rows.

    Each variance is smoothed by one token's worth of the overall variance, so that none is 0.
    """
    centre, spread = values.mean(), values.std()
    standard, counts = (values - centre) / spread, np.bincount(y, minlength=n_labels)
    mean = np.bincount(y, standard, n_labels) / counts.clip(1)
    variance = (np.bincount(y, (standard - mean[y]) ** 2, n_labels) + 1) / (counts + 1)
    return np.array([centre + spread * mean, spread * np.sqrt(variance)])
