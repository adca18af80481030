"""What inspection needs of a classifier, and its linear attributes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats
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


class HasCoefficients(Inspectable):
    """Gives a classifier the attributes `coef_`, `intercept_` and `term_names_`."""

    def _linear_part(self, wanted: str) -> tuple[Floats, Floats]:
        model = self._additive_model(wanted, AttributeError)
        weights, intercept = model.polynomial.coefficients(model.functions)
        of_cells = (lookup.weights for lookup in model.polynomial.lookups)
        return np.hstack([weights, *of_cells]), intercept

    @property
    def coef_(self) -> Floats:
        """The pooled weights, of shape (1 or n_classes, n_terms), in step with `term_names_`.

        For the linear basis they are in the units of X. They are exact for complete rows.
        """
        return self._linear_part("coef_")[0]

    @property
    def intercept_(self) -> Floats:
        """The pooled intercept, of shape (1 or n_classes,), with the log prior in it."""
        return self._linear_part("intercept_")[1]

    @cached_property
    def term_names_(self) -> list[str]:
        """Names such as ``age``, ``job=clerk``, ``age^2``, ``age * job=clerk`` and ``s1(age)``."""
        model = self._additive_model("term_names_", AttributeError)
        cells = [name for lookup in model.polynomial.lookups for name in lookup.names(self.schema_)]
        return model.polynomial.terms.names(model.functions.names(self.schema_)) + cells
