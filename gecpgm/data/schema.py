"""What training saw of each column, and how that turns later tables into numbers."""

from __future__ import annotations

import numbers
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gecpgm.common.messages import did_you_mean, listing
from gecpgm.common.types import Bools, Floats, Ints, Matrix
from gecpgm.data.columns import Columns, factorize, holds_categories, holds_dates, in_order
from gecpgm.data.privacy import COMMON_ROWS, are_few, storable_levels
from gecpgm.data.spelling import Convention
from gecpgm.data.table import NUMERIC, Table
from gecpgm.data.text import Text, is_text, match_levels, match_numbers

FEW_LEVELS = 20  # a column with no more values than this is not taken for measurements
_ID_SHARE = 0.8  # a column is taken for an ID if this share of its rows hold rare values
_MEASURED_SHARE = 0.25  # with more distinct values a row, digits are numbers and not codes

_PLAIN = Convention()


class ColumnWarning(UserWarning):
    """A column is unused, was converted, or holds values that training never saw.

    Examples
    --------
    >>> import pandas as pd
    >>> from gecpgm import GECClassifier
    >>> X = pd.DataFrame({"age": [30, 41], "notes": None})
    >>> with warnings.catch_warnings(action="ignore", category=ColumnWarning):
    ...     model = GECClassifier().fit(X, [0, 1])
    """


def warn(message: str) -> None:
    warnings.warn(message, ColumnWarning, stacklevel=3)


@contextmanager
def new_column_warnings(said: set[str]) -> Iterator[None]:
    """Let through only the column warnings that are not in `said`, and add them to it."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for each in caught:
        if each.category is not ColumnWarning or str(each.message) not in said:
            said.add(str(each.message))
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


class Kind(NamedTuple):
    """What a training column holds: its categories, or numbers, or dates, and their spelling."""

    levels: tuple[Any, ...] | None  # None for numbers and dates, and empty if unused
    dated: bool
    convention: Convention


UNUSED = Kind((), False, Convention())


def has_measurements(frame: pd.DataFrame) -> bool:
    """Return whether some numeric column has many values, which rules out a table of counts."""
    return any(
        not holds_categories(series) and series.nunique() > FEW_LEVELS
        for _, series in frame.items()
    )


def learn_kind(
    series: pd.Series,
    label: Any,
    convention: Convention | None,
    counts: Floats | None,
    in_table: Counter[Any],
    is_alone: bool,
) -> Kind:
    """Decide what a training column is, and which of its levels may be stored.

    A column that comes with a convention has been read already, and is not guessed again.
    In a table of counts, `counts` says how many observations each row stands for. If the
    rows were drawn from a longer table, `in_table` counts its values.
    """
    may_guess = convention is None and not isinstance(series.dtype, pd.CategoricalDtype)
    convention = convention or Convention()
    n_filled = len(series) - pd.isna(series.array).sum()
    if not holds_categories(series) or not n_filled:
        is_blank = are_few(n_filled, len(series))
        return UNUSED if is_blank else Kind(None, holds_dates(series), convention)
    codes, distinct = factorize(series, label)
    if may_guess and (kind := _spelled_kind(series, label, len(distinct))):
        return kind
    filled, n_rows = codes >= 0, len(series) if counts is None else counts.sum()
    # Beside other columns, values that mostly have one row are IDs or notes, whatever it weighs.
    if counts is None or (not is_alone and np.median(np.bincount(codes[filled])) == 1):
        counts = np.ones(len(series))
    totals = np.bincount(codes[filled], counts[filled]).astype(float)
    if in_table:
        distinct, totals = list(in_table), np.fromiter(in_table.values(), float)
    storable = storable_levels(totals, n_rows)
    if totals[~storable].sum() >= _ID_SHARE * totals.sum():
        return UNUSED
    return Kind(tuple(in_order(compress(distinct, storable))), False, convention)


def _spelled_kind(series: pd.Series, label: Any, n_distinct: int) -> Kind | None:
    """Return the kind of a text column that spells numbers or dates, and otherwise None."""
    spelled = is_text(series)
    if n_distinct <= FEW_LEVELS or not spelled.any():
        return None
    text, typed = Text.of(series, label), series[~spelled].dropna()
    mostly_typed = len(typed) > spelled.sum() and not holds_categories(typed)
    dated = holds_dates(typed) if mostly_typed else text.is_dates()
    leading_zero = np.strings.startswith(text.raw, "0") & (text.raw != "0")
    padded = leading_zero & np.strings.isdecimal(text.raw)  # 007 is a code
    if not (mostly_typed or dated or (text.is_numeric() and not padded.any())):
        return None
    noun = "dates" if dated else "numbers"
    marks = set() if dated else text.decimal_marks()
    if mostly_typed or marks or n_distinct > _MEASURED_SHARE * len(series):
        with suppress(ValueError):  # a stray word leaves it as text, which is reported below
            convention = Convention(decimal=min(marks) if len(marks) == 1 else None)
            if dated:
                convention = replace(convention, day_first=text.dates()[1])
            match_numbers(series, label, convention, dated, set())
            warn(
                f"Column {label!r} holds text, which is read as {noun}. "
                "If it holds categories, name it in categorical_features."
            )
            return Kind(None, dated, convention)
    warn(
        f"Column {label!r} looks like {noun}, but is taken for {n_distinct:,} categories. "
        "Convert it, or name it in categorical_features."
    )
    return None


@dataclass(frozen=True)
class Schema:
    """The columns that training saw: their labels, and what their codes stand for.

    Parameters
    ----------
    labels : tuple
        A frame's column labels; positions, for an array.
    levels : tuple
        For each column, None if it is numeric; otherwise its categories, in the order of
        their codes. An unused column (an ID, free text, or empty) has no categories.
    from_frame : bool
        Whether X had column labels.
    dates : tuple of int
        The positions of the numeric columns that count days since 1970.
    conventions : dict
        By position, a column's decimal mark, date order, case rule and spellings of missing.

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
    conventions: dict[int, Convention] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, labels: Iterable[Any]) -> Schema:
        """Make a schema of numeric columns with these labels.

        :meta private:
        """
        named = tuple(labels)
        return cls(named, (None,) * len(named), True)

    @classmethod
    def learn(
        cls,
        columns: Columns,
        categorical_features: Any = "from_dtype",
        counts: Floats | None = None,
        keep_text: bool = False,
        level_counts: Mapping[int, Counter[Any]] | None = None,
    ) -> Schema:
        """Learn each column's kind and levels. `keep_text` takes every text for a level.

        If the rows were drawn from a longer table, `level_counts` are that table's.

        :meta private:
        """
        width = columns.shape[1]
        labels = columns.labels or tuple(range(width))
        named = named_categories(categorical_features, columns)
        named |= {
            j
            for j, label in enumerate(labels)
            if (label in columns.categorical or (keep_text and columns.frame is not None))
            and holds_categories(columns.series(j))
        }
        if named and sparse.issparse(columns.matrix):
            raise ValueError("A sparse matrix holds numbers only; drop categorical_features.")
        levels: list[tuple[Any, ...] | None] = [None] * width
        dates = []
        conventions = {
            j: columns.conventions[v] for j, v in enumerate(labels) if v in columns.conventions
        }
        looked_at = set(range(width)) if columns.frame is not None else set(named)
        if isinstance(columns.matrix, np.ndarray):  # only these can be nearly empty
            looked_at.update(np.isnan(columns.matrix[:COMMON_ROWS]).nonzero()[1].tolist())
        for j in sorted(looked_at):
            series, in_table = columns.series(j), (level_counts or {}).get(j, Counter())
            if j in named:
                levels[j] = tuple(in_order({*factorize(series, labels[j])[1], *in_table}))
            else:
                levels[j], dated, conventions[j] = learn_kind(
                    series, labels[j], conventions.get(j), counts, in_table, is_alone=width == 1
                )
                if dated:
                    dates.append(j)
        unused = [label for label, each in zip(labels, levels, strict=True) if each == ()]
        if unused and not keep_text:
            warn(
                f"The model does not use column {listing(unused, len(unused))}: it is all but "
                "empty, or its values are too rare to store, as names and IDs are. "
                "To keep a category whole, name it in categorical_features."
            )
        special = {j: each for j, each in conventions.items() if each != Convention()}
        return cls(labels, tuple(levels), columns.labels is not None, tuple(dates), special)

    def convention(self, j: int) -> Convention:
        """Return how column `j` was spelled in training: its decimal mark, date order and so on.

        :meta private:
        """
        return self.conventions.get(j, _PLAIN)

    @cached_property
    def n_levels(self) -> Ints:
        """How many categories each column has; -1 if it is numeric."""
        return np.array([NUMERIC if each is None else len(each) for each in self.levels])

    @cached_property
    def is_plain(self) -> bool:
        """Whether every column is a number that is used as it is given.

        :meta private:
        """
        masked = any(each.missing for each in self.conventions.values())
        return not (self.dates or masked or (self.n_levels != NUMERIC).any())

    @cached_property
    def positions(self) -> dict[Any, int]:
        """Each label's position."""
        return {label: j for j, label in enumerate(self.labels)}

    @property
    def names(self) -> list[str]:
        """The labels as text; x0, x1 and so on for an array."""
        return [str(label) if self.from_frame else f"x{label}" for label in self.labels]

    def find(self, node: Any) -> int | None:
        """Return the position of the column with this label, or else at this position, or None."""
        if node in self.positions:
            return self.positions[node]
        is_position = isinstance(node, numbers.Integral) and 0 <= int(node) < len(self.labels)
        return int(node) if is_position else None

    def position(self, node: Any, where: str, advice: str = "") -> int:
        position = self.find(node)
        if position is None:
            hint = did_you_mean(node, self.labels)
            if not self.from_frame:
                hint = f" X has no column names, so use positions 0 to {len(self.labels) - 1}."
            raise ValueError(f"Feature {node!r} is in {where} but not in X.{hint}{advice}")
        return position

    def encode(self, columns: Columns, report: bool = True, needed: Bools | None = None) -> Table:
        """Encode some columns as a table of numbers and category codes, as in training.

        A category that training never saw becomes missing, with a warning if `report`. The
        columns that are not `needed` are not parsed.

        :meta private:
        """
        values = columns.matrix
        if values is None or not self.is_plain:
            if sparse.issparse(values):
                if self.dates or (self.n_levels > 0).any():
                    raise ValueError(
                        "X is sparse, but the model was fitted on categorical columns."
                    )
                columns = Columns(columns.labels, values.toarray(), None)  # type: ignore[union-attr]
            values = self._encode_columns(
                columns, report, self.n_levels != 0 if needed is None else needed
            )
        return Table(values, self.n_levels, self._has_missing(values, columns.rows))

    def _encode_columns(self, columns: Columns, report: bool, needed: Bools) -> Floats:
        values = np.full(columns.shape, np.nan, order="F")
        used = {j: columns.series(j) for j in np.flatnonzero(needed).tolist()}
        marks: set[str] = set()
        for j, series in used.items():
            may_be_text = (
                self.levels[j] is None and j not in self.dates and series.dtype.kind in "OSU"
            )
            if may_be_text and is_text(series).any():
                marks |= Text.of(series, self.labels[j]).decimal_marks()
        unmatched = []
        for j, series in used.items():
            levels, label, convention = self.levels[j], self.labels[j], self.convention(j)
            if levels is None:
                values[:, j] = match_numbers(series, label, convention, j in self.dates, marks)
                continue
            codes, unseen = match_levels(series, levels, label, convention)
            values[:, j] = np.where(codes >= 0, codes, np.nan)
            if unseen.any():
                unmatched.append(
                    f"Column {label!r}: {unseen.sum():,} of {len(unseen):,} rows hold new values, "
                    f"such as {series[unseen].tolist()[0]!r} (training had {listing(levels, 3)})."
                )
        if unmatched and report:
            warn(" ".join([*unmatched, "They count as missing, as do values too rare to store."]))
        return values

    def _has_missing(self, values: Matrix, rows: Ints | None) -> bool:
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
                f"X contains infinity: column {self.labels[j]!r}, "
                f"row {row if rows is None else rows[row]}. "
                "Replace it with a number, or with NaN if it is missing."
            )
        return bool(np.isnan(stored).any())


def named_categories(categorical_features: Any, columns: Columns) -> set[int]:
    """Return the positions of the columns that `categorical_features` names."""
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
    schema = Schema.of(columns.labels or range(columns.shape[1]))
    if given and all(isinstance(entry, bool | np.bool_) for entry in given):
        if len(given) != len(schema.labels):
            raise ValueError(
                f"categorical_features has {len(given)} flags for {len(schema.labels)} columns."
            )
        return set(np.flatnonzero(given).tolist())
    return {schema.position(entry, "categorical_features") for entry in given}
