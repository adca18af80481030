"""Arrays, frames and sparse matrices, seen alike as labelled columns; and class labels."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.data.spelling import CATEGORICAL, CONVENTIONS, Convention

# What pandas's `infer_dtype` calls each kind of column.
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_DATES = ("datetime", "datetime64", "date")
_TIMES = (*_DATES, "timedelta", "timedelta64")
_SNIFFED_ROWS = 1000  # of a list of rows, those searched for text


def label_list(labels: Any) -> list[Any]:
    """Return labels as a list. Unlike ``tolist``, this does not turn dates into integers."""
    if not hasattr(labels, "__array__"):
        return list(labels)
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    return list(pd.Index(array)) if array.dtype.kind in "mM" else list(array.tolist())


def _by_value(label: Any) -> Any:
    """Convert a date or a duration to pandas' type, so that equal labels hash alike."""
    if isinstance(label, datetime.date | np.datetime64):
        return pd.Timestamp(label)
    return pd.Timedelta(label) if isinstance(label, np.timedelta64) else label


def class_positions(y: Any, classes: Collection[Hashable]) -> Ints:
    """Return each label's position among `classes`, or -1."""
    position = {_by_value(label): k for k, label in enumerate(label_list(classes))}
    return np.array([position.get(_by_value(label), -1) for label in label_list(y)], dtype=np.intp)


def labels_for_sklearn(classes: np.ndarray) -> np.ndarray:
    """Return the classes if they are text, booleans or whole numbers, or else their positions."""
    kind = classes.dtype.kind
    is_whole = kind in "biu" or (kind == "f" and (classes % 1 == 0).all())
    is_text = all(isinstance(label, str) for label in classes)
    return classes if is_whole or is_text else np.arange(len(classes))


@dataclass(frozen=True)
class Columns:
    """A user's X before encoding: a `matrix` if it is all numbers, and otherwise a `frame`."""

    labels: tuple[Any, ...] | None
    matrix: Matrix | None
    frame: pd.DataFrame | None
    conventions: dict[Any, Convention] = field(default_factory=dict)  # by label, from the reader
    categorical: tuple[Any, ...] = ()  # the labels that the reader was told hold categories
    rows: Ints | None = None  # where they stand in the user's table, if some are left out

    @property
    def shape(self) -> tuple[int, int]:
        return (self.matrix if self.frame is None else self.frame).shape  # type: ignore[union-attr]

    def take(self, rows: Ints) -> Columns:
        return replace(
            self,
            matrix=None if self.matrix is None else self.matrix[rows],
            frame=None if self.frame is None else self.frame.iloc[rows],
            rows=rows if self.rows is None else self.rows[rows],
        )

    def series(self, position: int) -> pd.Series:
        if self.frame is not None:
            return self._series[position]
        return pd.Series(np.asarray(self.matrix)[:, position])

    @cached_property
    def _series(self) -> list[pd.Series]:
        """The frame's columns, cached because pandas is slow to hand one out."""
        assert self.frame is not None
        return [series for _, series in self.frame.items()]


def joined(parts: list[Columns]) -> Columns:
    """Return the rows of several chunks, whose types and categories may differ."""
    first = replace(parts[0], rows=None)
    if all(part.frame is None for part in parts):
        return replace(first, matrix=np.vstack([np.asarray(part.matrix) for part in parts]))
    frames = [
        pd.DataFrame(part.matrix, columns=part.labels) if part.frame is None else part.frame
        for part in parts
    ]
    labels, frames = frames[0].columns, [each.dropna(axis=1, how="all") for each in frames]
    frame = pd.concat(frames, ignore_index=True).reindex(columns=labels)  # gaps have no type
    for label in {label for each in frames for label in each.select_dtypes("category")}:
        frame[label] = frame[label].astype("category")
    return replace(first, matrix=None, frame=frame)


def read_columns(X: Any, by_column: bool = False) -> Columns:
    """Check that X is a table, and return its labels and columns.

    A frame of numbers becomes one matrix, unless the caller will read it `by_column` anyway.
    """
    if isinstance(X, Columns):
        return X
    X = _frame_as_pandas(unmasked(X))
    if isinstance(X, pd.DataFrame):
        labels = tuple(X.columns.tolist())
        conventions = {k: Convention(**v) for k, v in X.attrs.get(CONVENTIONS, {}).items()}
        if X.columns.has_duplicates:
            repeated = listing(X.columns[X.columns.duplicated()].unique())
            raise ValueError(f"X has more than one column named {repeated}. Rename them.")
        if 0 in X.shape:
            raise ValueError(f"X has no {'columns' if len(X) else 'rows'} (shape={X.shape}).")
        if not by_column and all(isinstance(t, np.dtype) and t.kind in "fiu" for t in X.dtypes):
            return Columns(labels, X.to_numpy(), None, conventions)
        categorical = tuple(X.attrs.get(CATEGORICAL, ()))
        return _with_pandas_categories(Columns(labels, None, X, conventions, categorical))
    if isinstance(X, list | tuple) and np.asarray(X[:_SNIFFED_ROWS]).dtype.kind in "US":
        X = np.array(X, dtype=object)  # NumPy would turn the numbers beside strings into text
    X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")
    if sparse.issparse(X):
        X = sparse.csr_array(X, dtype=float)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    elif X.dtype.kind not in "fiub":
        return Columns(None, None, pd.DataFrame(X))
    return Columns(None, X, None)


def unmasked(values: Any) -> Any:
    """Return a NumPy masked array with NaN under its mask, and anything else as it is."""
    if not (isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)):
        return values
    return np.ma.filled(values.astype(float if values.dtype.kind in "fiub" else object), np.nan)


def _with_pandas_categories(columns: Columns) -> Columns:
    """Return a frame's columns, with Arrow's categorical ones converted to pandas' own type."""
    assert columns.frame is not None
    frame = columns.frame
    for j, series in enumerate(map(columns.series, range(frame.shape[1]))):
        is_arrow = isinstance(series.dtype, pd.ArrowDtype)
        if is_arrow and nw.from_native(series, series_only=True).dtype == nw.Categorical:
            frame = frame.copy(deep=False)
            frame.isetitem(j, pd.Categorical(series.tolist()))
    return columns if frame is columns.frame else replace(columns, frame=frame)


def _frame_as_pandas(X: Any) -> Any:
    """Return any library's frame as a pandas one, and anything else as it is."""
    if isinstance(X, pd.DataFrame):
        return X
    if type(X).__module__.startswith("pyarrow"):
        return X.to_pandas()  # it knows which columns were a pandas index
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            "X is a lazy frame. Collect it into a DataFrame first; only AutoGECClassifier fits "
            "a Dask frame as it is."
        )
    if not isinstance(frame, nw.DataFrame):
        return X
    return pd.DataFrame({column.name: _values_of(column) for column in frame.iter_columns()})


def _values_of(column: nw.Series[Any]) -> Any:
    if isinstance(column.dtype, nw.Enum):
        return pd.Categorical(column.to_numpy(), column.dtype.categories, ordered=True)
    values = column.to_numpy()
    return pd.Categorical(values) if column.dtype == nw.Categorical else values


def holds_categories(series: pd.Series) -> bool:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return True
    return pd.api.types.infer_dtype(series, skipna=True) not in (*_NUMBERS, *_TIMES, "complex")


def holds_dates(series: pd.Series) -> bool:
    return pd.api.types.infer_dtype(series, skipna=True) in _DATES


def as_instant(date: Any) -> pd.Timestamp:
    """Return a date or a time as a timestamp without a zone, in UTC if it had one."""
    instant = pd.Timestamp(date)
    return instant if instant.tz is None else instant.tz_convert(None)


def as_numbers(series: pd.Series, label: Any) -> Floats:
    """Return a column as floats, with dates as days since 1970 and durations as days."""
    kind = pd.api.types.infer_dtype(series, skipna=True)
    if kind == "complex":
        raise ValueError(f"Complex data not supported: column {label!r} is complex.")
    if kind.startswith("timedelta"):
        series = pd.to_timedelta(series) / pd.Timedelta(days=1)
    elif kind in _DATES:
        # Microseconds reach the year 9999, which nanoseconds do not.
        if series.dtype == object:
            codes, distinct = pd.factorize(series)
            series = pd.Series([*map(as_instant, distinct), None], dtype="datetime64[us]")
            series = series.take(codes)
        instants = pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
        return np.asarray((instants - np.datetime64(0, "us")) / np.timedelta64(1, "D"))
    elif not pd.api.types.is_numeric_dtype(series):
        parsed = pd.to_numeric(series.astype(object), errors="coerce")
        words = series[parsed.isna() & series.notna()]
        if len(words):
            raise ValueError(
                f"Column {label!r} should hold numbers, but holds {words.iloc[0]!r}. "
                "Correct it, or name the column in categorical_features when fitting."
            )
        series = parsed
    return np.asarray(series.to_numpy(dtype=float, na_value=np.nan))


def factorize(series: pd.Series, label: Any) -> tuple[Any, list[Any]]:
    """Return each row's code (-1 if missing), and the distinct values as Python objects."""
    try:
        is_coded = isinstance(series.dtype, pd.CategoricalDtype)
        codes, distinct = _renumbered(series.array) if is_coded else series.array.factorize()
    except TypeError as error:
        raise TypeError(
            f"In column {label!r}, each argument must be a string or a number ({error})."
        ) from None
    return codes, [v.item() if isinstance(v, np.generic) else v for v in distinct]


def _renumbered(column: pd.Categorical) -> tuple[Ints, pd.Index]:
    """Do what `pandas.factorize` does, but faster, by reusing a categorical's own codes."""
    used = pd.unique(column.codes[column.codes >= 0])
    new_codes = np.full(len(column.categories) + 1, -1)
    new_codes[used] = np.arange(len(used))
    return new_codes[column.codes], column.categories[used]


def in_order(values: Any) -> list[Any]:
    """Sort values of any types: numbers by size, then the rest as text."""

    def key(value: Any) -> tuple[int, Any, str]:
        if isinstance(value, numbers.Real):
            return 0, value, ""
        return 1, str(value).casefold(), repr(value)

    return sorted(values, key=key)
