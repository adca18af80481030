"""What training saw of each column, and how that turns later tables into numbers."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gecpgm._messages import did_you_mean
from gecpgm._types import Floats, Ints, Matrix
from gecpgm.encoding.columns import (
    Columns,
    as_numbers,
    factorize,
    holds_categories,
    holds_dates,
    in_order,
)
from gecpgm.encoding.table import NUMERIC, Table


@dataclass(frozen=True)
class Schema:
    """The columns that training saw: their labels, and what their codes stand for.

    Parameters
    ----------
    labels : tuple
        A frame's column labels; positions, for an array.
    levels : tuple
        For each column, None if it is numeric; otherwise its categories, in the order of
        their codes. A column of a frame that held no value has no categories.
    from_frame : bool
        Whether X had column labels.
    dates : tuple of int
        The positions of the numeric columns that count days since 1970.

    Examples
    --------
    >>> import pandas as pd
    >>> from gecpgm.discovery import StructureLearner
    >>> class Show(StructureLearner):
    ...     def learn(self, sample, schema):
    ...         print(schema.levels, sample.table.column(schema.positions["job"]))
    ...         return [schema.labels]
    >>> _ = Show().fit(pd.DataFrame({"age": [30, 41], "job": ["vet", "cook"]}), [0, 1])
    (None, ('cook', 'vet')) [1. 0.]
    """

    labels: tuple[Any, ...]
    levels: tuple[tuple[Any, ...] | None, ...]
    from_frame: bool
    dates: tuple[int, ...] = ()

    @classmethod
    def of(cls, labels: Iterable[Any]) -> Schema:
        """Numeric columns with these labels.

        :meta private:
        """
        named = tuple(labels)
        return cls(named, (None,) * len(named), True)

    @classmethod
    def learn(cls, columns: Columns, categorical_features: Any = "from_dtype") -> Schema:
        width = columns.shape[1]
        labels = columns.labels or tuple(range(width))
        named = _chosen(categorical_features, cls.of(labels))
        if named and sparse.issparse(columns.matrix):
            raise ValueError("A sparse matrix holds numbers only; drop categorical_features.")
        levels: list[tuple[Any, ...] | None] = [None] * width
        dates = []
        for j in sorted(named) if columns.frame is None else range(width):
            series = columns.series(j)
            if j in named or holds_categories(series):
                levels[j] = tuple(in_order(factorize(series, labels[j])[1]))
            elif series.isna().all():
                levels[j] = ()  # whatever comes later is unseen, be it number or word
            elif holds_dates(series):
                dates.append(j)
        return cls(labels, tuple(levels), columns.labels is not None, tuple(dates))

    @cached_property
    def n_levels(self) -> Ints:
        """How many categories each column has; -1 if it is numeric."""
        return np.array([NUMERIC if each is None else len(each) for each in self.levels])

    @cached_property
    def positions(self) -> dict[Any, int]:
        """Each label's position."""
        return {label: j for j, label in enumerate(self.labels)}

    @property
    def names(self) -> list[str]:
        """The labels as text; x0, x1 and so on for an array."""
        return [str(label) if self.from_frame else f"x{label}" for label in self.labels]

    def find(self, node: Any) -> int | None:
        """The column that a label or a position names; a label wins."""
        if node in self.positions:
            return self.positions[node]
        is_position = isinstance(node, numbers.Integral) and 0 <= int(node) < len(self.labels)
        return int(node) if is_position else None

    def position(self, node: Any, where: str, advice: str = "") -> int:
        found = self.find(node)
        if found is None:
            hint = did_you_mean(node, self.labels)
            if not self.from_frame:
                hint = f" X has no column names, so use positions 0 to {len(self.labels) - 1}."
            raise ValueError(f"Feature {node!r} is in {where} but not in X.{hint}{advice}")
        return found

    def encode(self, columns: Columns) -> Table:
        """A category that training never saw becomes missing.

        :meta private:
        """
        values = columns.matrix
        if values is None or self.dates or (self.n_levels != NUMERIC).any():
            if sparse.issparse(values):
                raise ValueError("X is sparse, but the model was fitted on categorical columns.")
            values = np.empty(columns.shape, order="F")
            for j in range(len(self.labels)):
                values[:, j] = self._encode_column(columns, j)
        return Table(values, self.n_levels, self._has_missing(values))

    def _encode_column(self, columns: Columns, j: int) -> Floats:
        levels, series, label = self.levels[j], columns.series(j), self.labels[j]
        if levels is None:
            if holds_dates(series) != (j in self.dates) and series.notna().any():
                raise ValueError(
                    f"Column {label!r} held {'dates' if j in self.dates else 'numbers'} in "
                    f"training, but now holds {series.dropna().tolist()[0]!r}. Convert it."
                )
            return as_numbers(series, label)
        codes, distinct = factorize(series, label)
        known = {level: code for code, level in enumerate(levels)}
        return np.array([*(known.get(value, np.nan) for value in distinct), np.nan])[codes]

    def _has_missing(self, values: Matrix) -> bool:
        stored = values.data if sparse.issparse(values) else values
        with np.errstate(over="ignore", invalid="ignore"):
            if stored.dtype.kind != "f" or np.isfinite(stored.sum()):
                return False
        if np.isinf(stored).any():
            if sparse.issparse(values):
                entries = values.tocoo()
                first = np.isinf(entries.data).argmax()
                row, j = entries.row[first], entries.col[first]
            else:
                row, j = np.argwhere(np.isinf(values))[0]
            raise ValueError(
                f"X contains infinity: column {self.labels[j]!r}, row {row}. "
                "Replace it with a number, or with NaN if it is missing."
            )
        return bool(np.isnan(stored).any())


def _chosen(categorical_features: Any, schema: Schema) -> set[int]:
    """Columns to treat as categories, beyond those whose type says so."""
    if categorical_features is None or (
        isinstance(categorical_features, str) and categorical_features == "from_dtype"
    ):
        return set()
    if isinstance(categorical_features, str) or not isinstance(categorical_features, Iterable):
        raise ValueError(
            'categorical_features must be "from_dtype", a list of columns or a boolean mask; '
            f"got {categorical_features!r}."
        )
    given: Sequence[Any] = list(categorical_features)
    if given and all(isinstance(entry, bool | np.bool_) for entry in given):
        if len(given) != len(schema.labels):
            raise ValueError(
                f"categorical_features has {len(given)} flags for {len(schema.labels)} columns."
            )
        return set(np.flatnonzero(given).tolist())
    return {schema.position(entry, "categorical_features") for entry in given}
