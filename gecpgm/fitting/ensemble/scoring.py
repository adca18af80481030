"""Held-out scores, judged by any of scikit-learn's scorers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import check_scoring

from gecpgm._labels import labels_for_sklearn
from gecpgm._types import Floats, Ints
from gecpgm.fitting.folds import Folds
from gecpgm.fitting.solvers.loss import log_loss, log_normaliser
from gecpgm.model.outputs import per_class


def score_held_out(folds: Folds, scores: Floats, scoring: Any, classes: np.ndarray) -> float:
    if scoring == "neg_log_loss":  # scikit-learn's fails on a fold that lacks a class
        return -float(log_loss(scores, folds.targets) / folds.targets.totals.sum())
    if not callable(scoring):
        classes = labels_for_sklearn(classes)
    model = _Scored(scores, classes)
    scorer, found, start = check_scoring(model, scoring), [], 0
    for _, test in folds.splits:
        weights, truth = folds.sample.weights[test], classes[folds.sample.y[test]]
        extra = {"sample_weight": weights} if np.ptp(weights) else {}
        found.append(scorer(model, start + np.arange(len(test)), truth, **extra))
        start += len(test)
    if np.isnan(found).all():
        raise ValueError(f"scoring={scoring!r} is undefined on every fold.")
    return float(np.nanmean(found))


class _Scored(ClassifierMixin, BaseEstimator):
    """Held-out scores behind a classifier's face, for scikit-learn's scorers. X is row numbers."""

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


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A model's evidence on the rows that some folds hold out."""

    folds: Folds
    evidence: Floats

    @property
    def _weights(self) -> Floats:
        return self.folds.targets.totals[0]

    @cached_property
    def _losses(self) -> Floats:
        """Of each row, times its weight."""
        scores = self.folds.log_prior + self.evidence
        fit = (self.folds.targets.counts * scores).sum(axis=0)
        return self._weights * log_normaliser(scores)[0] - fit

    @property
    def loss(self) -> float:
        return float(self._losses.sum() / self._weights.sum())

    @property
    def accuracy(self) -> float:
        predicted = per_class(self.folds.log_prior + self.evidence).argmax(axis=0)
        right = predicted == self.folds.sample.y[self.folds.rows]
        return float(np.average(right, weights=self._weights))

    def error_of_gap(self, other: HeldOut) -> float:
        """The standard error of the difference between two losses, paired row by row."""
        deviations = self._losses - other._losses - (self.loss - other.loss) * self._weights
        if self.folds.copies is not None:
            deviations = np.bincount(self.folds.copies[self.folds.rows], deviations).astype(float)
        return float(np.linalg.norm(deviations) / self._weights.sum())
