"""The base class of the taggers, which differ only in their emissions and their fitting."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.messages import check_choice
from gecpgm.common.types import Floats, Ints, TableLike
from gecpgm.data import encode_labels
from gecpgm.data.labels import class_positions, label_list
from gecpgm.fitting.refitting import refitting
from gecpgm.sequence.chain import Transitions, forward_backward, viterbi
from gecpgm.sequence.tokens import read_labels, read_sequences

Decoder: TypeAlias = Literal["viterbi", "marginal"]
# One sequence: a row a token, or tokens that are feature dicts, lists of strings, or words.
Tokens: TypeAlias = "TableLike | Sequence[Mapping[str, Any] | Iterable[str] | str]"


class Tagger(BaseEstimator, ABC):
    """The base of the taggers. A subclass supplies emission scores and fits transitions."""

    decoder: str

    @abstractmethod
    def _fit(self, sequences: list[Any], y: Ints, lengths: Ints) -> Transitions:
        """Fit the emissions, and return the transitions."""

    @abstractmethod
    def _emissions(self, sequences: list[Any]) -> Floats:
        """Return emission scores of shape (tokens, labels) for the concatenated sequences."""

    def fit(
        self, sequences: Iterable[Tokens], label_sequences: Iterable[Iterable[Hashable]]
    ) -> Self:
        """Fit the tagger.

        Parameters
        ----------
        sequences : list of sequences
            Each is a 2-D array with a row a token, or a list of tokens that are feature
            dicts, lists of strings, or words.
        label_sequences : list of lists
            A label for each token.

        Returns
        -------
        self
        """
        check_choice("decoder", self.decoder, ("viterbi", "marginal"))
        listed, lengths = read_sequences(sequences)
        with refitting(self):
            self.classes_, y = encode_labels(read_labels(label_sequences, lengths))
            self.transitions_, self.start_, self.end_ = self._fit(listed, y, lengths)
        return self

    def _infer(self, sequences: Any, decoder: str) -> list[np.ndarray]:
        check_is_fitted(self, "transitions_")
        listed, lengths = read_sequences(sequences)
        emissions = self._emissions(listed) if lengths.sum() else np.empty((0, len(self.classes_)))
        chain = emissions, Transitions(self.transitions_, self.start_, self.end_), lengths
        by_token = viterbi(*chain) if decoder == "viterbi" else forward_backward(*chain).marginals
        return np.split(by_token, np.cumsum(lengths))[:-1]

    def predict(self, sequences: Iterable[Tokens]) -> list[list[Any]]:
        """Return a list of predicted labels for each sequence."""
        paths = self._infer(sequences, self.decoder)
        if self.decoder != "viterbi":
            paths = [marginals.argmax(axis=1) for marginals in paths]
        return [label_list(self.classes_[path]) for path in paths]

    def predict_marginals(self, sequences: Iterable[Tokens]) -> list[Floats]:
        """Return each sequence's label probabilities, as (tokens, labels) in `classes_` order.

        Examples
        --------
        >>> from gecpgm.sequence import HMMTagger
        >>> tagger = HMMTagger().fit([["the", "dog"]], [["DET", "NOUN"]])
        >>> tagger.predict_marginals([["the", "dog", "dog"]])[0].shape
        (3, 2)
        """
        return self._infer(sequences, "marginal")

    def score(
        self, sequences: Iterable[Tokens], label_sequences: Iterable[Iterable[Hashable]]
    ) -> float:
        """Return the share of tokens that are tagged correctly."""
        predicted = self.predict(sequences)
        truth = read_labels(label_sequences, np.array([len(path) for path in predicted], int))
        guesses = class_positions([label for path in predicted for label in path], self.classes_)
        return float(np.mean(guesses == class_positions(truth, self.classes_)))
