"""Lower bounds on a two-class score's slope along a feature, for monotone constraints.

A preprocessed number is bounded, and its functions are linear between knots. An interaction is
linear in each feature's functions, so its extremes lie at its features' knots, levels or missing.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data import Table
from gecpgm.data.table import NUMERIC
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.matrices import as_dense
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import ALONE


def knots_of(model: AdditiveModel, feature: int) -> Floats:
    """Return the preprocessed values at which a feature's functions can bend.

    They are a category's codes, or a number's knots and the two bounds that no value can pass.
    """
    preprocessor, spline = model.preprocessor, model.functions.splines.get(feature)
    assert preprocessor is not None
    if preprocessor.n_levels[feature] != NUMERIC:
        return np.arange(float(preprocessor.n_levels[feature]))
    ends = [-preprocessor.bound, preprocessor.bound]
    return np.union1d(ends, [] if spline is None else spline.knots)


def functions_at(model: AdditiveModel, feature: int, points: Floats) -> Floats:
    """Return one feature's functions at some preprocessed values, of shape (functions, points)."""
    assert model.preprocessor is not None
    table = Table(points[:, None], model.preprocessor.n_levels[[feature]], has_missing=True)
    return as_dense(model.functions.select([feature]).transform(table))


def corners_of(model: AdditiveModel, feature: int) -> Floats:
    """Return the extreme values (functions, corners) that one feature's functions can take.

    Their values in any row are a weighted mean of these columns.
    """
    points = np.append(knots_of(model, feature), np.nan)
    return np.unique(functions_at(model, feature, points), axis=1)


@dataclass(frozen=True)
class Ascent:
    """A constrained feature's knots, in the order along which the score must not fall."""

    feature: int
    points: Floats
    values: Floats  # (the feature's functions, points)

    @classmethod
    def of(cls, model: AdditiveModel, feature: int, sign: int) -> Ascent:
        assert model.preprocessor is not None
        codes = model.preprocessor.codes.get(feature)  # of the lower value, the higher, and missing
        points = (knots_of(model, feature) if codes is None else codes[:2])[::sign]
        return cls(feature, points, functions_at(model, feature, points))

    def own_terms(self, model: AdditiveModel, values: Floats) -> Floats:
        """Return this feature's main effect at some points, given its functions' `values` there."""
        functions, polynomial = model.functions, model.polynomial
        own = polynomial.select(model.contributions.term_parts == self.feature)
        padded = np.zeros((len(functions), values.shape[1]))
        padded[functions.positions_of([self.feature])] = values
        return own.weights[0] @ own.terms.evaluate(padded)

    def least_own_rise(self, model: AdditiveModel) -> Floats:
        """Return the main effect's least slope between each two knots, times their distance.

        It is -inf if the feature has a lookup that steps the wrong way.
        """
        at_knots = self.own_terms(model, self.values)
        halfway = self.own_terms(model, (self.values[:, 1:] + self.values[:, :-1]) / 2)
        # A square makes the segment a parabola, whose slope is least at one end.
        least = np.diff(at_knots) - 2 * np.abs(at_knots[1:] - 2 * halfway + at_knots[:-1])
        direction = np.sign(self.points[-1] - self.points[0])
        for lookup in model.polynomial.lookups:
            if lookup.feature == self.feature and (direction * np.diff(lookup.weights) < 0).any():
                least[:] = -np.inf
        return least

    def least_rise(
        self, model: AdditiveModel, interaction: Polynomial, corners: dict[int, Floats]
    ) -> Floats:
        """Return an interaction's least rise between each two knots, over its other features.

        `corners` holds `corners_of` each of those features.
        """
        functions = model.functions
        factors = [factor for factor in interaction.terms.factors if factor[0] != ALONE]
        factors.sort(key=lambda factor: functions.owner[factor[0]] != self.feature)
        features = [functions.owner[factor[0]] for factor in factors]
        rises = np.zeros(np.diff(functions.starts)[features])
        places = tuple(f - functions.starts[j] for f, j in zip(factors, features, strict=True))
        np.add.at(rises, places, interaction.weights[0])
        for values in [np.diff(self.values), *(corners[j] for j in features[1:])]:
            rises = np.tensordot(rises, values, axes=(0, 0))
        return rises.reshape(len(rises), -1).min(axis=1)
