"""The report's scores: of the model, of each subgroup, and of a challenger."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats, Ints
from gecpgm.data.columns import read_columns
from gecpgm.data.kinds import ColumnWarning
from gecpgm.data.labels import class_positions, label_list
from gecpgm.data.privacy import COMMON_ROWS
from gecpgm.estimators.decisions import decide
from gecpgm.evaluation.comparison import baselines
from gecpgm.evaluation.metrics import SHARES, calibration_scores, scorecard
from gecpgm.report.subgroups import split

_NAMES = {"auc": "AUC", "brier": "Brier score"}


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
