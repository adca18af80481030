"""The report's scores of the model, its subgroups and a challenger."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats, Ints
from gecpgm.data import Schema
from gecpgm.data.columns import (
    as_numbers,
    class_positions,
    factorize,
    holds_categories,
    holds_dates,
    in_order,
    label_list,
    read_columns,
)
from gecpgm.data.privacy import COMMON_ROWS, round_between, round_rising
from gecpgm.data.schema import ColumnWarning
from gecpgm.estimators.decisions import decide
from gecpgm.evaluation.comparison import baselines
from gecpgm.evaluation.metrics import SHARES, calibration_scores, scorecard
from gecpgm.plot.grids import MISSING
from gecpgm.plot.models import column_values

_MOST_LEVELS = 20  # lines that a reader can still compare; smaller groups are pooled
_MOST_NUMBERS, _N_RANGES = 10, 5  # a column with more distinct numbers is cut into ranges

_NAMES = {"auc": "AUC", "brier": "Brier score"}


def subgroup_column(X: Any, by: Any) -> pd.Series:
    """Return the value of `by` for each row of X. It is a column of X, or the values themselves."""
    columns = read_columns(X)
    n_rows, width = columns.shape
    labels = columns.labels or tuple(range(width))
    if not pd.api.types.is_list_like(by) or (isinstance(by, tuple) and by in labels):
        schema = Schema(labels, (None,) * width, columns.labels is not None)
        j = schema.position(by, "by")
        return column_values(X, j).rename(schema.names[j])
    if getattr(by, "ndim", 1) != 1 or len(by) != n_rows:
        raise ValueError(
            f"by must be one column of X, or one value for each of its {n_rows:,} rows; "
            f"got shape {getattr(by, 'shape', (len(by),))}."
        )
    return pd.Series(by, name=getattr(by, "name", None) or "subgroup").reset_index(drop=True)


def split(column: pd.Series) -> list[tuple[str, Ints]]:
    """Return each subgroup's label and rows: by level, or by range for many numbers or dates.

    Rare levels, and all but the 20 commonest, form one subgroup. So do the missing values.
    """
    if holds_categories(column) or column.nunique() <= _MOST_NUMBERS:
        members = _by_level(column)
    else:
        members = _by_range(as_numbers(column, column.name), holds_dates(column))
    members.append((MISSING, np.flatnonzero(column.isna())))
    return [(label, rows) for label, rows in members if len(rows)]


def _by_level(column: pd.Series) -> list[tuple[str, Ints]]:
    codes, levels = factorize(column, column.name)
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    largest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    named = {levels[k]: k for k in largest if counts[k] >= COMMON_ROWS}
    is_ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered
    order = [v for v in column.cat.categories if v in named] if is_ordered else in_order(named)
    members = [(_label(level), np.flatnonzero(codes == named[level])) for level in order]
    pooled = (codes >= 0) & ~np.isin(codes, list(named.values()))
    return [*members, ("(other values)", np.flatnonzero(pooled))]


def _by_range(values: Floats, are_dates: bool) -> list[tuple[str, Ints]]:
    """Cut numbers at rounded quantiles. The outer ranges are open, so no extreme is shown."""
    finite = values[np.isfinite(values)]
    edges = round_rising(np.quantile(finite, np.linspace(0, 1, _N_RANGES + 1)))[1:-1]
    # An edge at the greatest value, which many rows may hold, would cut nothing off.
    under_greatest = round_between(*np.unique(finite)[-2:])
    edges = np.unique(np.where(edges < finite.max(), edges, under_greatest))
    texts = [_label(pd.Timestamp(round(e * 86_400), unit="s") if are_dates else e) for e in edges]
    inner = [f"over {texts[i - 1]}, up to {texts[i]}" for i in range(1, len(texts))]
    labels = [f"up to {texts[0]}", *inner, f"over {texts[-1]}"]
    places = np.where(np.isnan(values), -1, np.searchsorted(edges, values))
    return [(label, np.flatnonzero(places == k)) for k, label in enumerate(labels)]


def _label(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return f"{value:.12g}" if isinstance(value, float) else str(value)


class Figure(NamedTuple):
    """One metric as text: its value, the ends of its 95% interval, and the class prior's value."""

    name: str
    value: str
    lower: str
    upper: str
    prior: str
    of_decisions: bool  # whether it depends on the threshold


@dataclass(frozen=True)
class Scored:
    """Labelled rows with their predicted probabilities, the positive class and its threshold."""

    truth: Ints  # each row's class, by position
    probabilities: Floats
    prior: Floats
    position: int | None
    threshold: float | None
    weights: Floats

    @property
    def called(self) -> Ints:
        return decide(self.probabilities, self.position, self.threshold)

    def take(self, rows: Ints) -> Scored:
        truth, probabilities = self.truth[rows], self.probabilities[rows]
        return replace(self, truth=truth, probabilities=probabilities, weights=self.weights[rows])

    def figures(self) -> dict[str, Figure]:
        """Return every metric by its key in `scorecard` or `calibration_scores`."""
        given = self.truth, self.probabilities, range(len(self.prior)), self.prior
        how: dict[str, Any] = {"positive": self.position, "sample_weight": self.weights}
        card = scorecard(*given, threshold=self.threshold, **how)
        card = pd.concat([card, calibration_scores(*given, **how)])
        figures = {}
        for key, *values in card.itertuples():
            value, lower, upper, prior = (_text(key, value) for value in values)
            name = _NAMES.get(key, key.replace("_", " "))
            figures[key] = Figure(name, value, lower, upper, prior, key in SHARES)
        return figures


def _text(key: str, value: float) -> str:
    if np.isnan(value):
        return "undefined"
    return f"{value:.1%}" if key in SHARES else f"{value:.3f}"


def subgroup_scores(scored: Scored, column: pd.Series) -> dict[str, Any]:
    """Return each subgroup's size and scores. One of very few rows has no scores.

    Its scores would give away those rows' labels.
    """
    lines = []
    for label, rows in split(column):
        line: dict[str, Any] = {"label": label, "n_rows": len(rows), "figures": None}
        if np.count_nonzero(scored.weights[rows]) >= COMMON_ROWS:
            group = scored.take(rows)
            line["figures"] = group.figures()
            if group.position is not None:
                line["rates"] = (
                    np.average(group.truth == group.position, weights=group.weights),
                    np.average(group.probabilities[:, group.position], weights=group.weights),
                    np.average(group.called == group.position, weights=group.weights),
                )
        lines.append(line)
    return {"name": str(column.name), "lines": lines}


def challenger_scores(model: Any, train: Any, X: Any, scored: Scored) -> dict[str, Any]:
    """Fit logistic regression on the pair `train`, and score it on the rows of `scored`."""
    X_train, truth = train[0], class_positions(train[1], model.classes_)
    if len(truth) != (n_rows := read_columns(X_train).shape[0]):
        raise ValueError(f"train has {n_rows:,} rows but {len(truth):,} labels.")
    if absent := [c for k, c in enumerate(label_list(model.classes_)) if k not in truth]:
        raise ValueError(
            f"train has no row of class {listing(absent)}. Give the model's training data."
        )
    rows = np.flatnonzero(truth >= 0)
    X_train = _safe_indexing(_features(model, X_train, X), rows)
    challenger = baselines()["logistic regression"]
    challenger.set_params(
        categorical_features=model.categorical_features,
        class_weight=getattr(model, "class_weight", None),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ColumnWarning)  # the model has given the same ones
        challenger.fit(X_train, model.classes_[truth[rows]])
        probabilities = challenger.predict_proba(_features(model, X, X))
    return {"n_rows": len(rows), "figures": replace(scored, probabilities=probabilities).figures()}


def _features(model: Any, X: Any, scored: Any) -> Any:
    """Return a frame's columns that the model was fitted on, and that the `scored` rows have."""
    if not (model.schema_.from_frame and isinstance(X, pd.DataFrame)):
        return X
    shared = getattr(scored, "columns", X)
    return X[[label for label in model.schema_.labels if label in X and label in shared]]
