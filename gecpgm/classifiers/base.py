"""What every classifier shares: from scores to predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.special import expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gecpgm._types import Floats, TableLike
from gecpgm.encoding import Schema, Table, encode_table
from gecpgm.solvers.loss import per_class


class Classifier(ClassifierMixin, BaseEstimator, ABC):
    classes_: np.ndarray
    schema_: Schema
    target_name_: Any

    @abstractmethod
    def _scores(self, X: Any) -> Floats:
        """(outputs, rows): the second class's log odds, or a score a class if there are more."""

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        return encode_table(self, self.schema_, X)

    def decision_function(self, X: TableLike) -> Floats:
        """The log odds of ``classes_[1]``; with more classes, a score for each."""
        scores = self._scores(X)
        return scores[0] if len(scores) == 1 else scores.T

    def predict_proba(self, X: TableLike) -> Floats:
        """Probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        scores = self._scores(X)
        if len(scores) == 1:
            return expit(np.column_stack([-scores[0], scores[0]]))
        return softmax(scores.T, axis=1)

    def predict_log_proba(self, X: TableLike) -> Floats:
        """The logarithm of `predict_proba`, computed without underflow."""
        return log_softmax(per_class(self._scores(X)).T, axis=1)

    def predict(self, X: TableLike) -> np.ndarray:
        """The likeliest class of each row."""
        best = per_class(self._scores(X)).argmax(axis=0)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def name_of(y: Any) -> Any:
    """The name that a series gives the class, if it has one."""
    name = getattr(y, "name", None)
    return None if isinstance(name, str) and not name else name
