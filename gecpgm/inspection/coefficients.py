"""A fitted model's weights as the attributes of a scikit-learn linear model."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.inspection.base import Inspectable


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
