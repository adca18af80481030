"""Held-out scores, judged by any of scikit-learn's scorers."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import check_scoring

from gecpgm.common.types import Floats, Ints
from gecpgm.data.labels import labels_for_sklearn
from gecpgm.fitting.folds import Folds
from gecpgm.fitting.solvers.loss import log_loss
from gecpgm.model.outputs import per_class


def score_held_out(scoring: Any, classes: np.ndarray, folds: Folds, scores: Floats) -> float:
    if scoring == "neg_log_loss":  # scikit-learn's fails on a fold that lacks a class
        return -float(log_loss(scores, folds.targets) / folds.targets.totals.sum())
    if not callable(scoring):
        classes = labels_for_sklearn(classes)
    model = _Scored(scores, classes)
    scorer, by_fold, start = check_scoring(model, scoring), [], 0
    for _, test in folds.splits:
        weights, truth = folds.sample.weights[test], classes[folds.sample.y[test]]
        extra = {"sample_weight": weights} if np.ptp(weights) else {}
        by_fold.append(scorer(model, start + np.arange(len(test)), truth, **extra))
        start += len(test)
    if np.isnan(by_fold).all():
        raise ValueError(f"scoring={scoring!r} is undefined on every fold.")
    return float(np.nanmean(by_fold))


class _Scored(ClassifierMixin, BaseEstimator):
    """A stand-in classifier that hands stored scores to a scorer. Its X is row numbers."""

    def __init__(self, scores: Floats, classes_: np.ndarray) -> None:
        self.scores = scores
        self.classes_ = classes_

    def fit(self, X: Any, y: Any) -> _Scored:
        return self

    def decision_function(self, X: Ints) -> Floats:
        return self.scores[0, X] if len(self.scores) == 1 else self.scores[:, X].T

    def predict_proba(self, X: Ints) -> Floats:
        return softmax(per_class(self.scores[:, X]).T, axis=1)

    def predict(self, X: Ints) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
