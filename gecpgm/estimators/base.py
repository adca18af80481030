"""What every classifier shares: from scores to predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, ndtri
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from gecpgm.common.messages import check_level, listing
from gecpgm.common.types import Bools, Floats, TableLike
from gecpgm.data import Sample, Schema, Table
from gecpgm.data.chunks import Chunks, is_lazy
from gecpgm.data.columns import class_positions, label_list
from gecpgm.data.distributions import CHECKED, Surprises
from gecpgm.data.sample import checked_columns, read_weights, split_off
from gecpgm.data.text import match_levels
from gecpgm.estimators.decisions import Decision, decide
from gecpgm.inspection.explanation import HasEffects, HasExplanations
from gecpgm.inspection.networks import ExportsToPgmpy
from gecpgm.model.outputs import (
    against_the_rest,
    as_decision,
    as_log_probabilities,
    as_probabilities,
    count_outputs,
    per_class,
)


class Classifier(ClassifierMixin, BaseEstimator, ABC):
    """A classifier that turns a score for each class into labels and probabilities."""

    classes_: np.ndarray
    schema_: Schema
    target_name_: Any
    decision_ = Decision()  # `gecpgm fit` stores its --positive and --threshold here

    @abstractmethod
    def _scores(self, X: Any) -> Floats:
        """Return the scores (outputs, rows): the log odds for two classes, or else one a class."""

    def _keep_classes(self, target_name: Any, sample: Sample) -> None:
        self.target_name_, self.class_prior_ = target_name, sample.class_shares
        self.class_shares_ = sample.without_class_weights().class_shares

    @property
    def needed_(self) -> Bools:
        """Which columns a table must have to be scored.

        :meta private:
        """
        return self.schema_.n_levels != 0

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        schema, needed = self.schema_, self.needed_
        table = schema.encode(columns := checked_columns(self, schema, X, needed), needed=needed)
        if not (table.is_sparse or CHECKED in getattr(X, "attrs", ())):
            surprises = Surprises(schema, getattr(self, "distributions_", None), needed)
            unseen = {
                j: match_levels(columns.series(j), levels, "", schema.convention(j))[1]
                for j, levels in enumerate(schema.levels if table.has_missing else ())
                if levels and needed[j] and np.isnan(table.column(j)).any()
            }
            surprises.add(table, range(table.n_rows), "in row", unseen)
            surprises.warn()
        return table

    def _predicted(self, convert: Callable[[Floats], Any], X: Any, **more: Any) -> Any:
        """Return what a function makes of X's scores; for a Dask frame, as a Dask array."""
        if not is_lazy(X):
            return convert(self._scores(X, **more))
        check_is_fitted(self)
        empty = convert(np.zeros((count_outputs(len(self.classes_)), 0)))
        chunks = Chunks.of_partitions({"X": X, **more})
        return chunks.lazy_array(lambda part: self._predicted(convert, **part), empty)

    def decision_function(self, X: TableLike) -> Floats:
        """Return the log odds of ``classes_[1]``; with more classes, a score for each."""
        return self._predicted(as_decision, X)

    def predict_proba(self, X: TableLike) -> Floats:
        """Return probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._predicted(as_probabilities, X)

    def predict_log_proba(self, X: TableLike) -> Floats:
        """Return the logarithm of `predict_proba`, computed without underflow."""
        return self._predicted(as_log_probabilities, X)

    def predict(self, X: TableLike) -> np.ndarray:
        """Return each row's likeliest class, unless `gecpgm fit` stored a threshold."""
        return self._predicted(self._labels, X)

    def _labels(self, scores: Floats) -> np.ndarray:
        if self.decision_.threshold is not None:
            return self.classes_[decide(as_probabilities(scores), *self.decision_)]
        best = per_class(scores).argmax(axis=0)
        return self.classes_[best]

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of rows predicted correctly.

        A label outside `classes_` counts as wrong.
        """
        return self._accuracy(X, y, sample_weight)

    def _accuracy(self, X: Any, y: Any, sample_weight: Any, **more: Any) -> float:
        chunks = Chunks.of({"X": X, "y": y, "sample_weight": sample_weight, **more})
        right, total = chunks.add_up(
            "Scoring", lambda part: self._weight_right(**part), partial(np.sum, axis=0)
        )
        if not total:
            raise ValueError("All sample weights are zero; give a positive weight to some rows.")
        return float(right / total)

    def _weight_right(self, X: Any, y: Any, sample_weight: Any, **more: Any) -> Floats:
        """Return the weight of the rows that are predicted correctly, and that of all."""
        predicted = class_positions(self._labels(self._scores(X, **more)), self.classes_)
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
        check_consistent_length(truth, predicted)
        weights = read_weights(sample_weight, len(truth))
        return np.array([weights @ (truth == predicted), weights.sum()])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class AdditiveClassifier(Classifier, HasEffects, HasExplanations, ExportsToPgmpy):
    """A classifier whose score is a sum of small functions, which can be read out one by one."""

    def predict_interval(self, X: TableLike, level: float = 0.95) -> Floats:
        """Return an interval for each probability of `predict_proba`.

        It comes from the covariance that gives `effect` its bands, and has their conditions. It
        is the uncertainty of the weights, and not that of an imputed value or of a changed world.

        Parameters
        ----------
        X : array, frame or sparse matrix
        level : float
            The interval's probability, between 0 and 1.

        Returns
        -------
        ndarray of shape (n_samples, n_classes, 2)
            The lower and the upper end.

        Examples
        --------
        >>> from gecpgm import GECClassifier
        >>> model = GECClassifier().fit([[0], [1]] * 50, [0, 1, 0, 1, 1, 0, 0, 1, 0, 1] * 10)
        >>> model.predict_interval([[1]])[0, 1].round(1)
        array([0.6, 0.9])
        """
        return self._interval(X, level)

    def _interval(self, X: Any, level: float, **more: Any) -> Floats:
        model = self._additive_model("predict_interval")
        check_level(level)
        if self.bands_.joint is None:
            raise ValueError(
                "This model was saved before release 0.4, without the covariance of all its "
                "weights that predict_interval needs. Fit it again."
            )
        if is_lazy(X):
            chunks, empty = (
                Chunks.of_partitions({"X": X, **more}),
                np.zeros((0, len(self.classes_), 2)),
            )
            return chunks.lazy_array(lambda part: self._interval(level=level, **part), empty)
        table = model.preprocess(self._table(split_off(X, more.get("offset"))[0]))
        variances = self.bands_.score_variances(model, table)
        log_odds, deviations = against_the_rest(self._scores(X, **more), variances)
        margins = ndtri((1 + level) / 2) * deviations
        return expit(np.stack([log_odds - margins, log_odds + margins]).T)


def table_of(classifier: Classifier, X: Any) -> Table:
    """Return some rows as a fitted classifier reads them."""
    return classifier._table(X)
