"""What the inspection methods need from the classifier that they are mixed into."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.messages import listing
from gecpgm.data import Schema, Table
from gecpgm.data.distributions import Distributions
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.bands import Bands


class Inspectable(ABC):
    """A fitted classifier that is one additive model, unless it has the user's own sub-models."""

    classes_: np.ndarray
    schema_: Schema
    target_name_: Any
    additive_model_: AdditiveModel | None
    distributions_: Distributions  # these two exist wherever the additive model does
    bands_: Bands

    @abstractmethod
    def _table(self, X: Any) -> Table:
        """Encode the user's rows as training did."""

    def _additive_model(self, wanted: str, error: type[Exception] = ValueError) -> AdditiveModel:
        """Return the additive model, or refuse the method or attribute named `wanted`."""
        check_is_fitted(self)
        if self.additive_model_ is None:
            raise error(
                f"{wanted} needs the built-in solver; with estimator, use region_scores "
                "or submodels_."
            )
        return self.additive_model_


def position_of(classes: np.ndarray, label: Any) -> int:
    known = classes.tolist()
    if label not in known:
        raise ValueError(f"label must be one of the classes {listing(known, 20)}; got {label!r}.")
    return int(known.index(label))


def output_of(classes: np.ndarray, label: Any) -> tuple[int, int]:
    """Return the output that holds a class's score, and the sign to multiply it by."""
    if len(classes) != 2:
        return position_of(classes, label), 1
    return 0, 1 if label is None or position_of(classes, label) == 1 else -1
