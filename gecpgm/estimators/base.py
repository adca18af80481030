"""What every classifier shares: from scores to predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats, TableLike
from gecpgm.data import Schema, Table, encode_table
from gecpgm.data.labels import class_positions, label_list
from gecpgm.estimators.decisions import Decision, decide
from gecpgm.inspection.effects import HasEffects
from gecpgm.inspection.explanation import HasExplanations
from gecpgm.inspection.networks import ExportsToPgmpy
from gecpgm.model.outputs import per_class


class Classifier(ClassifierMixin, BaseEstimator, ABC):
    """A classifier that turns a score for each class into labels and probabilities."""

    classes_: np.ndarray
    schema_: Schema
    target_name_: Any
    decision_ = Decision()  # `gecpgm fit` stores its --positive and --threshold here

    @abstractmethod
    def _scores(self, X: Any) -> Floats:
        """Return the scores (outputs, rows): the log odds for two classes, or else one a class."""

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        seen = getattr(self, "distributions_", None)
        return encode_table(self, self.schema_, X, 0.0 if seen is None else seen.missing)

    def decision_function(self, X: TableLike) -> Floats:
        """Return the log odds of ``classes_[1]``; with more classes, a score for each."""
        scores = self._scores(X)
        return scores[0] if len(scores) == 1 else scores.T

    def predict_proba(self, X: TableLike) -> Floats:
        """Return probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        scores = self._scores(X)
        if len(scores) == 1:
            return expit(np.column_stack([-scores[0], scores[0]]))
        return softmax(scores.T, axis=1)

    def predict_log_proba(self, X: TableLike) -> Floats:
        """Return the logarithm of `predict_proba`, computed without underflow."""
        return log_softmax(per_class(self._scores(X)).T, axis=1)

    def predict(self, X: TableLike) -> np.ndarray:
        """Return each row's likeliest class, unless `gecpgm fit` stored a threshold."""
        if self.decision_.threshold is not None:
            return self.classes_[decide(self.predict_proba(X), *self.decision_)]
        best = per_class(self._scores(X)).argmax(axis=0)
        return self.classes_[best]

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of rows predicted correctly.

        A label outside `classes_` counts as wrong.
        """
        predicted = class_positions(self.predict(X), self.classes_)
        given, known = label_list(y), label_list(self.classes_)
        truth = class_positions(given, known)
        if pd.Series(given, dtype=object).isna().any():
            raise ValueError("y contains NaN: some of its labels are missing. Drop those rows.")
        is_text = [{isinstance(label, str) for label in labels} for labels in (given, known)]
        if given and is_text[0].isdisjoint(is_text[1]):
            raise ValueError(
                f"y holds labels such as {given[0]!r}, but the classes are {listing(known)}. "
                "Convert y to their type."
            )
        return float(accuracy_score(truth, predicted, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class AdditiveClassifier(Classifier, HasEffects, HasExplanations, ExportsToPgmpy):
    """A classifier whose score is a sum of small functions, which can be read out one by one."""


def name_of(y: Any) -> Any:
    """Return the name of the target `y` if it is a named series, or else None."""
    name = getattr(y, "name", None)
    return None if isinstance(name, str) and not name else name
