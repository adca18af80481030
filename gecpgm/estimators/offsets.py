"""Building on a known score: an `offset`, as in a generalised linear model, and recalibration."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gecpgm.common.types import Floats, TableLike
from gecpgm.data import Sample, Table
from gecpgm.data.sample import known_labels, read_offset, split_off
from gecpgm.estimators.base import AdditiveClassifier
from gecpgm.fitting.folds import base_scores, targets_of
from gecpgm.fitting.recalibration import best_scale_and_shift, best_shift, recalibrated_bands
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.outputs import as_decision, as_log_probabilities, as_probabilities, count_outputs

Offset = ArrayLike | str | None


def without_offset(model: Any, X: Any) -> Any:
    """Return X without the column that a fitted model takes its offset from, if it has that."""
    name = getattr(model, "offset_column_", None)
    return split_off(X, name)[0] if name in getattr(X, "columns", ()) else X


def offset_scores(offset: Any, n_rows: int, n_classes: int) -> Floats:
    """Check an offset, and return it with the shape of scores: (outputs, rows)."""
    values = read_offset(offset, n_rows).T
    if len(values) != count_outputs(n_classes):
        expected = (n_rows,) if n_classes == 2 else (n_rows, n_classes)
        raise ValueError(f"offset has shape {np.shape(offset)}; expected {expected}.")
    return values


def with_centred_offset(sample: Sample) -> tuple[Sample, Floats]:
    """Shift a sample's offset, if it has one, to where it suits the classes' shares.

    Also return the shift, which belongs to the model's intercept.
    """
    if sample.offset is None:
        return sample, np.zeros(1)
    whole = sample.as_whole()
    shift = best_shift(base_scores(whole), targets_of(whole))
    return replace(sample, offset=sample.offset + shift[:, None]), shift


class Adjustable(AdditiveClassifier):
    """A classifier whose score can be added to an offset, and moved to a new population."""

    additive_model_: AdditiveModel
    offset_sign_: int  # 0 without an offset; -1 if its column holds the first class's log odds
    offset_column_: str | None
    scale_: float
    interaction_strengths_: Floats

    def _table(self, X: Any) -> Table:
        return super()._table(without_offset(self, X))

    def _offset(self, X: Any, offset: Offset, n_rows: int) -> Floats:
        offset = self.offset_column_ if offset is None else offset
        is_own_column = isinstance(offset, str) and offset == self.offset_column_
        sign, offset = self.offset_sign_ if is_own_column else 1, split_off(X, offset)[1]
        if offset is None and self.offset_sign_:
            raise ValueError("The model was fitted with an offset, so give these rows theirs too.")
        n_classes = len(self.classes_)
        return (
            np.zeros((1, 1)) if offset is None else sign * offset_scores(offset, n_rows, n_classes)
        )

    def _scores(self, X: Any, offset: Offset = None) -> Floats:
        table = self._table(split_off(X, offset)[0])
        return self.additive_model_.scores(table) + self._offset(X, offset, table.n_rows)

    def decision_function(self, X: TableLike, offset: Offset = None) -> Floats:
        """Return the log odds of ``classes_[1]``; with more classes, a score for each."""
        return self._predicted(as_decision, X, offset=offset)

    def predict_proba(self, X: TableLike, offset: Offset = None) -> Floats:
        """Return probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._predicted(as_probabilities, X, offset=offset)

    def predict_log_proba(self, X: TableLike, offset: Offset = None) -> Floats:
        """Return the logarithm of `predict_proba`, computed without underflow."""
        return self._predicted(as_log_probabilities, X, offset=offset)

    def predict(self, X: TableLike, offset: Offset = None) -> np.ndarray:
        """Return each row's likeliest class, unless `gecpgm fit` stored a threshold."""
        return self._predicted(self._labels, X, offset=offset)

    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: Offset = None,
    ) -> float:
        """Return the share of rows predicted correctly. A label outside `classes_` is wrong."""
        return self._accuracy(X, y, sample_weight, offset=offset)

    def predict_interval(self, X: TableLike, level: float = 0.95, offset: Offset = None) -> Floats:
        """Return an interval for each probability, of shape (n_samples, n_classes, 2).

        It is as `GECClassifier.predict_interval`. An `offset` is taken as exact.
        """
        return self._interval(X, level, offset=offset)

    def recalibrated(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: Offset = None,
    ) -> Self:
        """Return a copy whose intercepts and scale fit new rows, such as another population's.

        It is logistic regression on the model's own score, so every effect keeps its shape, and
        is multiplied by one factor. `class_shares_` and `scale_` follow. `cv_loss_`, `path_` and
        the distributions that `drift` compares with remain those of training.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`. Each class must occur. The offset is not scaled.

        Returns
        -------
        AutoGECClassifier

        Examples
        --------
        >>> from gecpgm import AutoGECClassifier
        >>> rng = np.random.RandomState(0)
        >>> X, noise = rng.normal(size=(2000, 2)), rng.logistic(size=2000)
        >>> model = AutoGECClassifier().fit(X, X[:, 0] + noise > 0)
        >>> rarer = X[:, 0] + noise > 2
        >>> moved = model.recalibrated(X, rarer)
        >>> bool(np.isclose(moved.predict_proba(X)[:, 1].mean(), rarer.mean()))
        True
        """
        table = self._table(split_off(X, offset)[0])
        new = known_labels(table, y, sample_weight, self.classes_)
        offsets = self._offset(X, offset, table.n_rows)
        scale, shift = best_scale_and_shift(
            self.additive_model_.scores(table), offsets, targets_of(new)
        )
        moved = deepcopy(self)
        moved.additive_model_ = self.additive_model_.rescaled(scale, shift)
        moved.bands_ = recalibrated_bands(
            self.bands_.scaled(scale), moved.additive_model_, new, offsets
        )
        moved.scale_, moved.interaction_strengths_ = (
            scale * self.scale_,
            scale * self.interaction_strengths_,
        )
        moved.distributions_ = self.distributions_.rescaled(scale, shift)
        moved.class_prior_ = moved.class_shares_ = new.class_shares
        moved.__dict__.pop("graph_", None)  # its weights are the strengths
        return moved
