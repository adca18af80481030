"""The taggers' base class, and the encoding of their tokens."""

from __future__ import annotations

import itertools
import math
import numbers
import re
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.messages import check_choice, listing
from gecpgm.common.types import Floats, Ints, Matrix, TableLike
from gecpgm.data import encode_labels
from gecpgm.data.columns import class_positions, label_list, read_columns, unmasked
from gecpgm.fitting.refitting import refitting
from gecpgm.sequence.chain import Transitions, forward_backward, viterbi

Form = Literal["array", "dicts", "lists", "words"]
Feature = tuple[str, Any, float]  # a template, a symbol or None for a number, and the entry

WORD = "word"  # the template of a token that is a bare string
_UNKNOWN = -1  # the column of a feature that training never saw
_MOST_CODES = 20  # whole floats with no more values than this are taken for codes
_TEMPLATE_END = re.compile(r"=|:(?![^\[]*\])")  # a colon within brackets, as in w[-2:], is not

Decoder: TypeAlias = Literal["viterbi", "marginal"]
# One sequence: a row a token, or tokens that are feature dicts, lists of strings, or words.
Tokens: TypeAlias = "TableLike | Sequence[Mapping[str, Any] | Iterable[str] | str]"


@dataclass
class Vocabulary:
    """The mapping from token features to matrix columns.

    A feature is a (template, value) pair, such as ("suffix", "ing"). A numeric template has a
    single column, under the value None.
    """

    form: Form
    width: int = 0
    columns: dict[str, dict[Any, int]] = field(default_factory=dict)
    numbers_are_symbols: bool = False  # except in the `numeric` templates
    names: tuple[Any, ...] | None = None  # the columns of the frames that training saw

    @property
    def numeric(self) -> dict[str, int]:
        """The matrix column of each numeric template, by the template's name."""
        return {name: known[None] for name, known in self.columns.items() if None in known}

    @classmethod
    def learn(
        cls, sequences: list[Any], numbers_are_symbols: bool = False
    ) -> tuple[Vocabulary, Matrix]:
        i, first = _filled(sequences)[0]
        vocabulary = cls(_form_of(first), numbers_are_symbols=numbers_are_symbols)
        if vocabulary.form == "array":
            vocabulary.width = _as_matrix(first, i).shape[1]
            vocabulary.names = tuple(first.columns) if isinstance(first, pd.DataFrame) else None
        elif numbers_are_symbols:
            for template in vocabulary._numeric_templates(sequences):
                vocabulary.columns[template] = {None: vocabulary.width}
                vocabulary.width += 1
        return vocabulary, vocabulary.encode(sequences, grow=True)[0]

    def _numeric_templates(self, sequences: list[Any]) -> list[str]:
        """Return the templates whose values are continuous: floats that are not flags or codes."""
        seen: dict[str, set[Any]] = {}
        for i, sequence in _filled(sequences):
            if _form_of(sequence) == "dicts":
                for token in sequence:
                    for template, symbol, _ in map(_parsed, self._features(token, i)):
                        seen.setdefault(template, set()).add(symbol)
        return [template for template, values in seen.items() if _are_measurements(values)]

    def encode(
        self, sequences: list[Any], grow: bool = False
    ) -> tuple[Matrix, list[tuple[int, str]]]:
        """Return a matrix with a row per token, and the (row, template) of each unknown feature.

        With `grow`, unknown features are given new columns instead.
        """
        filled = _filled(sequences)
        forms = {i: _form_of(sequence) for i, sequence in filled}
        for i, form in forms.items():
            if form != self.form and "array" in (form, self.form):
                raise ValueError(f"Sequence {i} is given as {form}, but training had {self.form}.")
        if self.form == "array":
            return self._stack(filled), []
        # Each distinct feature is numbered as it appears, and is looked up only once.
        distinct: dict[Feature | str, int] = defaultdict(itertools.count().__next__)
        numbered: list[int] = []
        starts = [0]
        for i, sequence in filled:
            for token in sequence:
                numbered.extend(map(distinct.__getitem__, self._features(token, i)))
                starts.append(len(numbered))
        codes, features = np.array(numbered, np.intp), list(map(_parsed, distinct))
        entries = [self._entry(feature, grow) for feature in features]
        columns = np.array([column for column, _ in entries], np.int32)[codes]
        values = np.array([value for _, value in entries], float)[codes]
        known, unknown = columns != _UNKNOWN, np.flatnonzero(columns == _UNKNOWN)
        rows = np.searchsorted(starts, unknown, side="right") - 1
        templates = [features[code][0] for code in codes[unknown].tolist()]
        unseen = list(zip(rows.tolist(), templates, strict=True))
        if not grow:
            self._check_match(set(forms.values()), bool(known.any()), unseen)
        known_starts = (starts - np.searchsorted(unknown, starts)).astype(np.int32)
        shape = (len(starts) - 1, max(self.width, 1))
        matrix = sparse.csr_array((values[known], columns[known], known_starts), shape)
        matrix.sum_duplicates()
        return matrix, unseen

    def _entry(self, feature: Feature, grow: bool) -> tuple[int, float]:
        """Return a feature's column and its value there. With `grow`, a new feature is added."""
        template, symbol, value = feature
        known = self.columns.get(template, {})
        column = known.get(symbol)
        if column is None and grow:
            column = self.columns.setdefault(template, known)[symbol] = self.width
            self.width += 1
        elif column is None and known:
            column, value = _match_by_value(known, symbol, value)
        return _UNKNOWN if column is None else column, value

    def _check_match(self, forms: set[Form], matched: bool, unseen: list[tuple[int, str]]) -> None:
        for form in sorted(forms - {self.form}):
            # A word is the dict {"word": word}, so it will do where training had no other key.
            if not matched or (form == "words" and set(self.columns) != {WORD}):
                raise ValueError(
                    f"The tokens are given as {form}, but training had {self.form}, with the "
                    f"templates {listing(self.columns)}. Build them as for fit."
                )
        templates = {template for _, template in unseen}
        if templates and not matched and templates.isdisjoint(self.columns):
            warnings.warn(
                f"The tokens have only the templates {listing(sorted(templates))}, but training "
                f"had {listing(self.columns)}. Build them as for fit.",
                stacklevel=6,
            )

    def _in_order(self, part: Matrix, i: int) -> Matrix:
        """Check sequence i's width, and if it is a frame put its columns in the training order."""
        if part.shape[1] != self.width:
            raise ValueError(f"Sequence {i} has {part.shape[1]} features; expected {self.width}.")
        if self.names is None or not isinstance(part, pd.DataFrame):
            return part
        given = tuple(part.columns)
        if given == self.names:
            return part
        if set(given) == set(self.names):
            return part.iloc[:, [given.index(name) for name in self.names]]
        if tuple(range(self.width)) in (given, self.names):  # unnamed, like an array
            return part.set_axis(list(self.names), axis=1)
        raise ValueError(
            f"Sequence {i} has the columns {listing(given)}, but training had "
            f"{listing(self.names)}. Rename them."
        )

    def _stack(self, filled: list[tuple[int, Any]]) -> Matrix:
        parts = [self._in_order(_as_matrix(sequence, i), i) for i, sequence in filled]
        if any(map(sparse.issparse, parts)):
            return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
        if all(isinstance(part, pd.DataFrame) for part in parts):
            return pd.concat(parts, ignore_index=True)
        return np.concatenate(parts)

    def _features(self, token: Any, i: int) -> Iterable[Feature | str]:
        """Return a token's features. Those of a list of strings are left for `_parsed`."""
        if isinstance(token, str):
            return [(WORD, str(token), 1.0)]
        return self._items(token, i) if isinstance(token, Mapping) else _strings(token, i)

    def _items(self, token: Mapping[Any, Any], i: int, prefix: str = "") -> Iterator[Feature]:
        for key, value in token.items():
            name = f"{prefix}{key}"
            if isinstance(value, str):
                yield name, value, 1.0
            elif isinstance(value, numbers.Real | np.bool_):
                if not math.isfinite(value):
                    raise ValueError(f"Sequence {i}: feature {name!r} is {value}.")
                if self.numbers_are_symbols and None not in self.columns.get(name, ()):
                    yield name, np.asarray(value).item(), 1.0
                else:
                    yield name, None, float(value)
            elif isinstance(value, Mapping):
                yield from self._items(value, i, f"{name}:")
            elif value is not None:
                yield from ((name, text, 1.0) for text in _strings(value, i))


def _parsed(feature: Feature | str) -> Feature:
    """Give a string its template: "w[0]" for "w[0]=the" or "w[0]:the", and "" for a bare flag."""
    if not isinstance(feature, str):
        return feature
    cut = _TEMPLATE_END.search(feature)
    return feature[: cut.start()] if cut else "", feature, 1.0


def _are_measurements(values: set[Any]) -> bool:
    floats = [value for value in values if isinstance(value, float)]
    if not floats or any(isinstance(value, str) for value in values):
        return False
    return len(values) > (_MOST_CODES if all(map(float.is_integer, floats)) else 2)


def _match_by_value(known: dict[Any, int], symbol: Any, value: float) -> tuple[int | None, float]:
    """Return the column and entry for a number that training saw as text, or the reverse."""
    if not isinstance(symbol, str):
        number = float(value if symbol is None else symbol)
        spellings = [repr(number).removesuffix(".0"), repr(number)]
        spellings += [str(bool(number))] if number in (0, 1) else []
        return next((known[text] for text in spellings if text in known), None), 1.0
    try:
        number = float({"True": "1", "False": "0"}.get(symbol, symbol))
    except ValueError:
        return None, value
    if None in known and math.isfinite(number):
        return known[None], number
    return known.get(number), value


def _strings(value: Any, i: int) -> list[str]:
    texts = list(value) if isinstance(value, Iterable) else [value]
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(
                f"Sequence {i}: a token must be a word, a list of strings or a dict of "
                f"features; found {text!r}."
            )
    return sorted(texts) if isinstance(value, set | frozenset) else texts


def _form_of(sequence: Any) -> Form:
    if sparse.issparse(sequence) or isinstance(sequence, pd.DataFrame):
        return "array"
    token = next(iter(sequence))
    if isinstance(token, str):
        return "words"
    if isinstance(token, Mapping):
        return "dicts"
    entries = list(token) if isinstance(token, Iterable) else [token]
    return "lists" if not entries or isinstance(entries[0], str) else "array"


def _as_matrix(sequence: Any, i: int) -> Matrix:
    if sparse.issparse(sequence) or isinstance(sequence, pd.DataFrame):
        return sequence
    try:
        array = np.asarray(unmasked(sequence))
    except ValueError:
        raise ValueError(
            f"The tokens of sequence {i} differ in their number of features."
        ) from None
    if array.ndim > 2 or array.dtype.kind not in "fiub":
        raise ValueError(f"Sequence {i} must be a 2-D array of numbers, a row a token.")
    return array.reshape(len(array), -1)


def _filled(sequences: list[Any]) -> list[tuple[int, Any]]:
    return [(i, sequence) for i, sequence in enumerate(sequences) if length_of(sequence)]


def length_of(sequence: Any) -> int:
    return int(sequence.shape[0]) if sparse.issparse(sequence) else len(sequence)


def _as_pandas(sequence: Any) -> Any:
    """Return another library's data frame as a pandas frame, and anything else unchanged."""
    if isinstance(sequence, pd.DataFrame) or not hasattr(sequence, "columns") or not len(sequence):
        return sequence
    columns = read_columns(sequence)
    if columns.frame is not None:
        return columns.frame
    return pd.DataFrame(columns.matrix, columns=columns.labels)


def read_sequences(sequences: Iterable[Any]) -> tuple[list[Any], Ints]:
    listed = [_as_pandas(sequence) for sequence in sequences]
    for i, sequence in enumerate(listed):
        if isinstance(sequence, str | Mapping) or not hasattr(sequence, "__len__"):
            raise TypeError(
                f"Sequence {i} is a {type(sequence).__name__}. Pass a list of sequences, each a "
                "list of tokens; wrap a single sequence in a list."
            )
    return listed, np.array([length_of(sequence) for sequence in listed], dtype=np.intp)


def read_labels(label_sequences: Iterable[Any], lengths: Ints) -> list[Any]:
    """Return all labels in one flat list, checking that each token has exactly one."""
    listed = list(label_sequences)
    if len(listed) != len(lengths):
        raise ValueError(f"There are {len(lengths)} sequences but {len(listed)} label sequences.")
    for i, (labels, length) in enumerate(zip(listed, lengths, strict=True)):
        if not hasattr(labels, "__len__"):
            raise TypeError(f"The labels of sequence {i} must be a list; got {labels!r}.")
        if len(labels) != length:
            raise ValueError(f"Sequence {i} has {length} tokens but {len(labels)} labels.")
    if not lengths.sum():
        raise ValueError("There are no tokens: every sequence is empty.")
    return [label for labels in listed for label in labels]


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
