"""Rows, classes and weights, checked once at the edge of `fit` and `predict`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from gecpgm.common.messages import listing
from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data.columns import (
    Columns,
    class_positions,
    factorize,
    in_order,
    read_columns,
    unmasked,
)
from gecpgm.data.schema import Schema, has_measurements
from gecpgm.data.spelling import tidy
from gecpgm.data.table import Table, is_table_of_counts

_CONTINUOUS_SHARE = 0.5  # distinct floats a row, past which y may be a regression's target


@dataclass(frozen=True)
class Sample:
    """Training rows, with their classes and weights.

    Parameters
    ----------
    table : Table
    y : ndarray of shape (n_rows,)
        Each row's position among the sorted classes.
    weights : ndarray of shape (n_rows,)
        Sample weight times class weight. All are positive: rows of weight 0 are left out.
    n_classes : int
        A class may have no row.
    rows : ndarray of shape (n_rows,)
        Where each row stands in the user's X.
    class_weights : ndarray of shape (n_classes,), optional
        The factor that each class's weights were multiplied by.
    offset : ndarray of shape (n_outputs, n_rows), optional
        A known part of each row's score: its log odds, or one for each of three or more classes.
    groups : ndarray of shape (n_rows,), optional
    stands_for : ndarray of shape (n_rows,), optional
        If the rows were drawn from a longer table, how many of its rows each stands for.

    Examples
    --------
    >>> from gecpgm.discovery import StructureLearner
    >>> class Show(StructureLearner):
    ...     def learn(self, sample, schema):
    ...         print(sample.y, sample.rows, sample.class_shares)
    ...         return [schema.labels]
    >>> _ = Show().fit([[5], [6], [7]], ["yes", "yes", "no"], sample_weight=[3, 0, 1])
    [1 0] [0 2] [0.25 0.75]
    """

    table: Table
    y: Ints
    weights: Floats
    n_classes: int
    rows: Ints
    class_weights: Floats | None = None
    offset: Floats | None = None
    groups: np.ndarray | None = None
    stands_for: Floats | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Any) -> Sample:
        """Return the sample of some rows, given as positions, a mask or a slice."""
        names = ("y", "weights", "rows", "offset", "groups", "stands_for")
        arrays = {name: getattr(self, name) for name in names}
        taken = {name: each[..., rows] for name, each in arrays.items() if each is not None}
        return replace(self, table=self.table.take(rows), **taken)

    def as_whole(self) -> Sample:
        """Return the sample with each row weighing as much as all those that it stands for.

        :meta private:
        """
        if self.stands_for is None:
            return self
        return replace(self, weights=self.weights * self.stands_for, stands_for=None)

    def without_class_weights(self) -> Sample:
        """Return the sample with its sample weights alone, so that it describes the population.

        :meta private:
        """
        if self.class_weights is None:
            return self
        return replace(self, weights=self.weights / self.class_weights[self.y], class_weights=None)

    def thinned(self, most: float) -> Sample:
        """Return at most `most` random rows, reweighted to stand for the whole sample.

        :meta private:
        """
        if len(self) <= most:
            return self
        rows, weights = draw_rows(self.weights, most)
        return replace(self.take(rows), weights=weights)

    @cached_property
    def class_totals(self) -> Floats:
        """The weight of each class."""
        return np.bincount(self.y, self.weights, self.n_classes).astype(float)

    @property
    def class_shares(self) -> Floats:
        """Each class's share of the weight."""
        return self.class_totals / self.weights.sum()


def encode_sample(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    categorical_features: Any = "from_dtype",
    class_weight: Any = None,
    keep_text: bool = False,
    optional_y: bool = False,
    stands_for: Floats | None = None,
    level_counts: Mapping[int, Counter[Any]] | None = None,
) -> tuple[Schema, np.ndarray, Sample]:
    """Check and encode what `fit` was given, and record X's columns on `estimator`.

    The last two arguments describe a longer table, if the rows were drawn from one.
    """
    if not optional_y:
        require_y(estimator, y)
    columns = read_columns(X)
    _sync_names(estimator, columns, reset=True)
    codes: Ints
    classes, codes = np.zeros(1, dtype=int), np.zeros(columns.shape[0], dtype=np.intp)
    if y is not None:
        classes, codes = encode_labels(read_labels(y, len(codes)))
    given = read_weights(sample_weight, len(codes))
    in_table = given if stands_for is None else given * stands_for
    class_weights = _class_weights(class_weight, classes, codes, in_table)
    weights = given * class_weights[codes]
    rows = np.flatnonzero(weights)
    columns = columns if len(rows) == len(codes) else columns.take(rows)
    counts = _row_counts(columns, codes[rows], given[rows])
    schema = Schema.learn(columns, categorical_features, counts, keep_text, level_counts)
    table = schema.encode(columns, report=False)
    sample = Sample(table, codes[rows], weights[rows], len(classes), rows, class_weights)
    if stands_for is not None:
        sample = replace(sample, stands_for=stands_for[rows])
    return schema, classes, sample


def require_y(estimator: Any, y: Any) -> None:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")


def known_labels(table: Table, y: Any, sample_weight: Any, classes: np.ndarray) -> Sample:
    """Return the sample of some rows whose labels are all a fitted model's `classes`."""
    given, codes = encode_labels(y)
    if len(codes) != table.n_rows:
        raise ValueError(f"X has {table.n_rows:,} rows, but y has {len(codes):,} labels.")
    positions = class_positions(given, classes)
    if sorted(positions) != list(range(len(classes))):
        raise ValueError(
            f"y must hold each of the model's classes, {listing(classes.tolist())}, and no "
            f"others; it holds {listing(given.tolist())}."
        )
    weights = read_weights(sample_weight, len(codes))
    _class_weights(None, classes, positions[codes], weights)
    return Sample(table, positions[codes], weights, len(classes), np.arange(len(codes)))


def _row_counts(columns: Columns, y: Ints, weights: Floats) -> Floats | None:
    """Return the rows' weights if they count observations, which makes a level common."""
    frame = columns.frame
    vary = np.ptp(weights) > 0 and pd.Series(weights).groupby(y).nunique().max() > 1
    if frame is None or not vary or weights.mean() <= 1 or has_measurements(frame):
        return None
    cells = pd.factorize(pd.util.hash_pandas_object(frame.astype(str), index=False))[0]
    return weights if is_table_of_counts(cells, y) else None


def encode_table(estimator: Any, schema: Schema, X: Any) -> Table:
    """Encode the rows given to a fitted estimator."""
    return schema.encode(checked_columns(estimator, schema, X))


def checked_columns(estimator: Any, schema: Schema, X: Any, needed: Bools | None = None) -> Columns:
    """Return X's columns, after checking that they are those that `fit` saw.

    Where a frame lacks a column that is not `needed`, an empty one is put in its place.
    """
    columns = read_columns(X, by_column=not schema.is_plain)
    if schema.from_frame and columns.labels not in (None, schema.labels):
        strays = set(columns.labels or ()) - set(schema.labels)
        if spelled := {label: tidy(label) for label in strays if tidy(label) in schema.labels}:
            frame: Any = read_columns(X, by_column=True).frame
            columns = read_columns(X := frame.rename(columns=spelled), not schema.is_plain)
    if columns.labels is not None and schema.from_frame and columns.shape[1] < len(schema.labels):
        needed, given = schema.n_levels != 0 if needed is None else needed, set(columns.labels)
        pairs = zip(schema.labels, needed, strict=True)
        if columns.labels == tuple(label for label, must in pairs if must or label in given):
            frame = read_columns(X, by_column=True).frame
            columns = read_columns(frame.reindex(columns=list(schema.labels)), not schema.is_plain)
    if columns.labels != schema.labels or not schema.from_frame:  # scikit-learn words the error
        try:
            _sync_names(estimator, columns, reset=False)
        except ValueError as error:
            if not (schema.from_frame and set(schema.labels) <= set(columns.labels or ())):
                raise
            raise ValueError(
                f"{str(error).rstrip()}\nThe model takes {listing(schema.labels, 12)}, in that "
                "order. Select them with X[model.feature_names_in_]."
            ) from None
    differ = schema.from_frame and columns.labels not in (None, schema.labels)
    if differ and not _are_all_text(schema.labels):  # scikit-learn has compared those that are
        raise ValueError(
            f"X has columns {listing(columns.labels or ())}, "
            f"but the model was fitted on {listing(schema.labels)}."
        )
    return columns


def _are_all_text(labels: tuple[Any, ...] | None) -> bool:
    return labels is not None and all(isinstance(label, str) for label in labels)


def _sync_names(estimator: Any, columns: Columns, reset: bool) -> None:
    # scikit-learn rejects labels of mixed types, so it is shown only those that it tracks.
    header: Any = np.empty((1, columns.shape[1]))
    if _are_all_text(columns.labels):
        header = pd.DataFrame(header, columns=[str(label) for label in columns.labels or ()])
    validate_data(estimator, header, reset=reset, skip_check_array=True)


def read_labels(y: Any, n_rows: int | None = None) -> np.ndarray:
    """Return the labels as an array, after checking that no row lacks one."""
    if isinstance(y, list | tuple) and y:
        mixed = len({type(label) for label in y}) > 1
        if mixed or isinstance(y[0], tuple):
            y = pd.Series(y).to_numpy()  # NumPy would turn [1, "a"] into text, and tuples into rows
    labels = np.asarray(unmasked(y))
    if labels.ndim != 1 or labels.dtype.kind == "c":
        labels = column_or_1d(labels, warn=True)
    if (absent := pd.isna(labels)).any():
        raise ValueError(
            f"y contains NaN: {absent.sum()} of its labels are missing, the first in row "
            f"{absent.argmax()}. Drop those rows."
        )
    if n_rows is not None and len(labels) != n_rows:
        raise ValueError(f"Inconsistent numbers of samples: X has {n_rows} rows, y {len(labels)}.")
    return labels


def encode_labels(y: Any) -> tuple[np.ndarray, Ints]:
    """Return the sorted classes, and each row's position among them."""
    labels = read_labels(y)
    if labels.dtype == object:
        codes, distinct = factorize(pd.Series(labels, dtype=object), "y")
        ordered = in_order(distinct)
        rank = {label: k for k, label in enumerate(ordered)}
        classes = pd.Series(ordered, dtype=object).to_numpy()
        if len(kinds := set(map(type, ordered))) == 1 and kinds <= {bool, int, float}:
            classes = np.array(ordered)
        codes = np.array([rank[label] for label in distinct], dtype=np.intp)[codes]
    else:
        classes, codes = np.unique(labels, return_inverse=True)
    if classes.dtype.kind == "f" and (
        len(classes) > _CONTINUOUS_SHARE * len(codes) or np.isinf(classes).any()
    ):
        check_classification_targets(labels)  # a few repeated floats are labels like any other
    if len(classes) < 2:
        held = f"only one class, {classes.tolist()[0]!r}" if len(classes) else "no rows"
        raise ValueError(f"A classifier needs two or more classes, but y has {held}.")
    return classes, codes


def read_weights(sample_weight: Any, n_rows: int) -> Floats:
    weights = np.asarray(1.0 if sample_weight is None else unmasked(sample_weight), dtype=float)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected {(n_rows,)}.")
    _check_weights("sample_weight", weights)
    return weights


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    if groups is not None and len(groups) != n_rows:
        raise ValueError(f"groups has {len(groups)} entries, but X has {n_rows} rows.")
    return None if groups is None else np.asarray(groups).reshape(n_rows)


def _check_weights(name: str, weights: Floats) -> None:
    if not (np.isfinite(weights).all() and (weights >= 0).all()):
        raise ValueError(f"{name} must be finite and not negative.")


def _class_weights(class_weight: Any, classes: np.ndarray, y: Ints, weights: Floats) -> Floats:
    """Return the factor on each class's weights, after checking that two classes keep some."""
    factors = np.ones(len(classes))
    if isinstance(class_weight, dict):
        known = classes.tolist()
        unknown = [label for label in class_weight if label not in known]
        if unknown and not all(label in class_weight for label in known):
            raise ValueError(
                f"class_weight names {listing(unknown)}, but the classes are {listing(known)}."
            )
        factors = np.array([class_weight.get(label, 1.0) for label in known])
    elif class_weight is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = compute_class_weight(
                class_weight, classes=np.arange(len(classes)), y=y, sample_weight=weights
            )
        factors = np.where(np.isfinite(shares), shares, 0)
    _check_weights("class_weight", weights := weights * factors[y])
    if not weights.any():
        raise ValueError("All sample weights are zero; give a positive weight to some rows.")
    if len(classes) > 1 and len(np.unique(y[weights > 0])) < 2:
        raise ValueError("Only one class has rows of positive weight; a classifier needs two.")
    return factors


def split_off(X: Any, offset: Any) -> tuple[Any, Any]:
    """If `offset` names a column of X, return X without it and its values; else both as given."""
    if not isinstance(offset, str):
        return X, offset
    frame = read_columns(X, by_column=True).frame
    if frame is None or offset not in frame:
        raise ValueError(f"The offset is the column {offset!r}, which X lacks.")
    return frame.drop(columns=offset), frame[offset]


def read_offset(offset: Any, n_rows: int) -> Floats:
    """Check an offset, and return it with the shape (rows, outputs)."""
    try:
        values = pd.DataFrame(offset).to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise ValueError("offset must hold numbers, in log odds, for each row.") from None
    if len(values) != n_rows:
        raise ValueError(f"offset has shape {np.shape(offset)}; expected {n_rows:,} rows.")
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        raise ValueError(
            f"offset is missing or infinite in {(~is_finite).sum():,} of {n_rows:,} rows, first in "
            f"row {is_finite.argmin()}. It must be finite log odds."
        )
    return values
