"""Sequences of arrays, feature dicts, lists of strings or words, as one matrix of tokens."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gecpgm._types import Ints, Matrix

WORD = "word"


@dataclass
class Vocabulary:
    """How tokens map to columns. A feature is a (template, value) pair."""

    form: str  # "array", "dicts", "lists" or "words"
    width: int = 0
    columns: dict[str, dict[Any, int]] = field(default_factory=dict)
    numbers_are_symbols: bool = False

    @classmethod
    def learn(
        cls, sequences: list[Any], numbers_are_symbols: bool = False
    ) -> tuple[Vocabulary, Matrix]:
        i, first = next((i, each) for i, each in enumerate(sequences) if length_of(each))
        vocabulary = cls(_form_of(first), numbers_are_symbols=numbers_are_symbols)
        if vocabulary.form == "array":
            vocabulary.width = _as_matrix(first, i).shape[1]
        return vocabulary, vocabulary.encode(sequences, grow=True)[0]

    def encode(
        self, sequences: list[Any], grow: bool = False
    ) -> tuple[Matrix, list[tuple[int, str]]]:
        """The tokens as rows, and the row and template of each feature never seen before."""
        filled = [(i, sequence) for i, sequence in enumerate(sequences) if length_of(sequence)]
        for i, sequence in filled:
            if (form := _form_of(sequence)) != self.form and "array" in (form, self.form):
                raise ValueError(f"Sequence {i} is given as {form}, but training had {self.form}.")
        if self.form == "array":
            return self._stack(filled), []
        columns: list[int] = []
        values: list[float] = []
        starts, unseen = [0], []
        for i, sequence in filled:
            for token in sequence:
                for template, symbol, value in self._features(token, i):
                    known = self.columns.get(template)
                    column = None if known is None else known.get(symbol)
                    if column is None:
                        if not grow:
                            unseen.append((len(starts) - 1, template))
                            continue
                        column = self.columns.setdefault(template, {})[symbol] = self.width
                        self.width += 1
                    columns.append(column)
                    values.append(value)
                starts.append(len(columns))
        shape = (len(starts) - 1, max(self.width, 1))
        matrix = sparse.csr_array(
            (np.array(values, float), np.array(columns, np.int32), np.array(starts, np.int32)),
            shape,
        )
        matrix.sum_duplicates()
        return matrix, unseen

    def _stack(self, filled: list[tuple[int, Any]]) -> Matrix:
        parts = [_as_matrix(sequence, i) for i, sequence in filled]
        for (i, _), part in zip(filled, parts, strict=True):
            if part.shape[1] != self.width:
                raise ValueError(
                    f"Sequence {i} has {part.shape[1]} features; expected {self.width}."
                )
        if any(map(sparse.issparse, parts)):
            return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
        if all(isinstance(part, pd.DataFrame) for part in parts):
            return pd.concat(parts, ignore_index=True)
        return np.concatenate(parts)

    def _features(self, token: Any, i: int, prefix: str = "") -> Iterator[tuple[str, Any, float]]:
        if isinstance(token, str):
            yield WORD, str(token), 1.0
        elif isinstance(token, Mapping):
            for key, value in token.items():
                name = f"{prefix}{key}"
                if isinstance(value, str):
                    yield name, value, 1.0
                elif isinstance(value, numbers.Real | np.bool_):
                    if not math.isfinite(value):
                        raise ValueError(f"Sequence {i}: feature {name!r} is {value}.")
                    if self.numbers_are_symbols:
                        yield name, np.asarray(value).item(), 1.0
                    else:
                        yield name, None, float(value)
                elif isinstance(value, Mapping):
                    yield from self._features(value, i, f"{name}:")
                elif value is not None:
                    yield from ((name, text, 1.0) for text in _strings(value, i))
        else:
            for text in _strings(token, i):
                # "w[0]=the" and "w[0]:the" belong to the template "w[0]"; a bare flag, to "".
                cut = _TEMPLATE_END.search(text)
                yield text[: cut.start()] if cut else "", text, 1.0


_TEMPLATE_END = re.compile(r"=|:(?![^\[]*\])")


def _strings(value: Any, i: int) -> list[str]:
    texts = list(value) if isinstance(value, Iterable) else [value]
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(
                f"Sequence {i}: a token must be a word, a list of strings or a dict of "
                f"features; found {text!r}."
            )
    return sorted(texts) if isinstance(value, set | frozenset) else texts


def _form_of(sequence: Any) -> str:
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
        array = np.asarray(sequence)
    except ValueError:
        raise ValueError(
            f"The tokens of sequence {i} differ in their number of features."
        ) from None
    if array.ndim > 2 or array.dtype.kind not in "fiub":
        raise ValueError(f"Sequence {i} must be a 2-D array of numbers, a row a token.")
    return array.reshape(len(array), -1)


def length_of(sequence: Any) -> int:
    return int(sequence.shape[0]) if sparse.issparse(sequence) else len(sequence)


def read_sequences(sequences: Iterable[Any]) -> tuple[list[Any], Ints]:
    listed = list(sequences)
    for i, sequence in enumerate(listed):
        if isinstance(sequence, str | Mapping) or not hasattr(sequence, "__len__"):
            raise TypeError(
                f"Sequence {i} is a {type(sequence).__name__}. Pass a list of sequences, each a "
                "list of tokens; wrap a single sequence in a list."
            )
    return listed, np.array([length_of(sequence) for sequence in listed], dtype=np.intp)


def read_labels(label_sequences: Iterable[Any], lengths: Ints) -> list[Any]:
    """All the labels in a row, once each sequence is known to have one a token."""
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
