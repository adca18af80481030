"""Monotone constraints, as linear inequalities on the weights that Newton's method obeys.

A feature's functions are linear between its knots, so the score is monotone if it rises over each
segment. An interaction is linear in each of its other features' functions, so it rises least where
those are at a knot, a level or missing: a corner. Each choice of corners gives one inequality, and
only those that some weights break are ever listed, as cutting planes (Kelley, 1960).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Table
from gecpgm.data.preprocessing import Preprocessor
from gecpgm.data.table import NUMERIC
from gecpgm.fitting.smooth.blocks import Block
from gecpgm.fitting.solvers.newton import Problem
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import ALONE, Terms, as_dense

_FLAT = 1e-5  # log odds: a slope or a weight below this is what the solver left of 0
_MAX_CUTS, _CUTS_AT_ONCE = 200, 8  # for one projection


def knots_of(functions: BasisFunctions, preprocessor: Preprocessor, feature: int) -> Floats:
    """Return the preprocessed values at which a feature's functions can bend.

    They are a category's codes, or a number's knots, its codes and both sides of its steps.
    """
    if preprocessor.n_levels[feature] != NUMERIC:
        return np.arange(float(preprocessor.n_levels[feature]))
    if (spline := functions.splines.get(feature)) is None:
        return np.array([-preprocessor.bound, preprocessor.bound])
    steps, knots = np.array(functions.steps_of(feature)), spline.knots
    above = steps + 1e-5 * np.diff(knots)[np.searchsorted(knots, steps).clip(1, len(knots) - 1) - 1]
    return np.unique(np.concatenate([knots, steps, above, functions.codes_of(feature)]))


def functions_at(functions: BasisFunctions, feature: int, points: Floats) -> Floats:
    """Return one feature's functions at some preprocessed values, of shape (functions, points)."""
    table = Table(points[:, None], np.array([NUMERIC]), has_missing=True)
    return as_dense(functions.select([feature]).transform(table))


@dataclass(frozen=True)
class Signs:
    """The way in which a two-class score must move with each constrained feature: 1 or -1."""

    signs: Mapping[int, int]
    functions: BasisFunctions
    preprocessor: Preprocessor

    def segments(self, feature: int) -> tuple[Floats, Floats]:
        """Return the slopes and values (points, functions) of a feature's functions.

        The points are both ends of each segment. A slope is in the direction in which the score
        must rise, and per unit of the first function, which is the feature's line.
        """
        codes = self.preprocessor.codes.get(feature)  # of the lower value, the higher, and missing
        knots = knots_of(self.functions, self.preprocessor, feature) if codes is None else codes[:2]
        values = functions_at(self.functions, feature, knots[:: self.signs[feature]]).T
        rises = np.diff(values, axis=0)
        moving = np.flatnonzero(np.abs(rises[:, 0]) > 1e-14)
        slopes = rises[moving] / np.abs(rises[moving, :1])
        return slopes.repeat(2, axis=0), values[np.column_stack([moving, moving + 1]).ravel()]

    def corners(self, factors: Ints) -> Floats:
        """Return the values (factors, corners) of some functions of one feature, or of ALONE."""
        if factors[0] == ALONE:
            return np.ones((len(factors), 1))
        feature = self.functions.owner[factors[0]]
        points = np.append(knots_of(self.functions, self.preprocessor, feature), np.nan)
        values = functions_at(self.functions, feature, points)
        return values[factors - self.functions.starts[feature]]

    def ascents(self, terms: Terms) -> list[Ascent]:
        """Return the slope along each constrained feature that some terms hold."""
        held = np.append(self.functions.owner, ALONE)[terms.factors]
        return [Ascent.of(self, j, terms, held) for j in self.signs if (held == j).any()]

    def are_met_by(self, polynomial: Polynomial) -> bool:
        ascents, weights = self.ascents(polynomial.terms), polynomial.weights[0]
        return all((ascent.least(weights) @ weights >= 0).all() for ascent in ascents)

    def exactly(self, polynomial: Polynomial) -> Polynomial:
        """Return a polynomial that nearly obeys, without the solver's rounding errors."""
        owners = np.append(self.functions.owner, ALONE)[polynomial.terms.factors]
        is_bound = np.isin(owners, list(self.signs)).any(axis=0)
        polynomial = polynomial.select(~is_bound | (np.abs(polynomial.weights[0]) > _FLAT))
        parts, weights = [polynomial], polynomial.weights[0]
        for ascent in self.ascents(polynomial.terms):
            if tilt := ascent.tilt(weights):
                line = Terms.of(self.functions.starts[[ascent.feature]])
                parts.append(Polynomial(line, np.array([[tilt]]), np.zeros(1)))
        return Polynomial.combine(parts, np.ones(len(parts)))


class Ascent(NamedTuple):
    """The slope of a sum of terms along one constrained feature."""

    feature: int
    line_slope: float  # 1 or -1
    # For each set of other features in its terms: those terms' positions, the slopes of the
    # feature's own factors (points, terms), and the other factors' products (terms, corners).
    parts: list[tuple[Ints, Floats, Floats]]

    @classmethod
    def of(cls, signs: Signs, feature: int, terms: Terms, owners: Ints) -> Ascent:
        (slopes, values), factors = signs.segments(feature), terms.factors
        slots, positions = (owners == feature).nonzero()
        start = signs.functions.starts[feature]
        places = factors[slots, positions] - start
        others = np.array([[1, 2], [0, 2], [0, 1]])[slots].T, positions
        partners = np.unique(owners[others], axis=1, return_inverse=True)[1].ravel()
        parts: list[tuple[Ints, Floats, Floats]] = []
        for chosen in (partners == each for each in range(partners.max() + 1)):
            (first, second), own_slopes = factors[others][:, chosen], slopes[:, places[chosen]]
            if owners[others][0, chosen][0] == feature:  # a square, whose slope follows its value
                own_slopes, first = own_slopes * values[:, first - start], second
            first, second = signs.corners(first), signs.corners(second)
            products = (first[:, :, None] * second[:, None]).reshape(len(first), -1)
            parts.append((positions[chosen], own_slopes, products))
        return cls(feature, slopes[0, 0] if len(slopes) else 0.0, parts)

    def least(self, weights: Floats) -> Floats:
        """Return the matrix (points, terms) that gives the least slope at each point."""
        matrix = np.zeros((len(self.parts[0][1]), len(weights)))
        for positions, slopes, products in self.parts:
            worst = (slopes * weights[positions] @ products).argmin(axis=1)
            np.add.at(matrix.T, positions, slopes.T * products[:, worst])
        return matrix

    def tilt(self, weights: Floats) -> float:
        """Return the least weight on the feature's line that would leave no slope negative."""
        return -self.line_slope * float((self.least(weights) @ weights).min(initial=0))


class Bounded(Problem):
    """A problem in some blocks' standardised weights, under monotone constraints.

    Each step follows the preconditioned gradient, and is projected on the constraints in the
    preconditioner's own metric. So the steps end at the constrained optimum (Bertsekas, 1982).
    """

    max_cg_steps = 1

    def __init__(
        self, free: Problem, blocks: Sequence[Block], prior_mean: Polynomial, signs: Signs
    ) -> None:
        self._free, self._prior_mean = free, prior_mean.weights[0]
        is_term = np.concatenate([np.full(len(b), len(b.model_terms) > 0) for b in blocks])
        self._places, terms = np.flatnonzero(is_term), Terms.join([b.model_terms for b in blocks])
        self._scales = np.concatenate([block.scales for block in blocks])[is_term]
        self.ascents = signs.ascents(Terms.join([terms, prior_mean.terms]))
        is_line = terms.first[:, None] == signs.functions.starts[[a.feature for a in self.ascents]]
        self._lines = (is_line & ~terms.is_product[:, None]).argmax(axis=0)

    def forward(self, parameters: Floats, approximate: bool = False) -> Floats:
        return self._free.forward(parameters)

    def adjoint(self, residuals: Floats, approximate: bool = False) -> Floats:
        return self._free.adjoint(residuals)

    def precondition(self, gradient: Floats) -> Floats:
        return self._free.precondition(gradient)

    def _weights(self, parameters: Floats) -> Floats:
        return np.append(parameters[0, self._places] * self._scales, self._prior_mean)

    def feasible(self, parameters: Floats) -> Floats:
        nearest = self.projected(parameters, self.ascents)[0].copy()
        for ascent, line in zip(self.ascents, self._lines, strict=True):  # if the cuts ran out
            nearest[0, self._places[line]] += (
                ascent.tilt(self._weights(nearest)) / self._scales[line]
            )
        return nearest

    def projected(self, parameters: Floats, ascents: Sequence[Ascent]) -> tuple[Floats, float]:
        """Return the nearest parameters that obey some constraints, and the nats that it costs."""
        cuts = moves = np.zeros((0, parameters.size))
        slacks, nearest, cost = np.zeros(0), parameters, 0.0
        for _ in range(_MAX_CUTS // _CUTS_AT_ONCE if ascents else 0):
            weights = self._weights(nearest)
            least = np.vstack([ascent.least(weights) for ascent in ascents])
            broken = np.flatnonzero(least @ weights < -_FLAT / 1000)
            if not len(broken):
                break
            broken = broken[:: -(-len(broken) // _CUTS_AT_ONCE)]
            new = np.zeros((len(broken), parameters.size))
            new[:, self._places] = least[broken, : len(self._places)] * self._scales
            cuts = np.vstack([cuts, new])
            moves = np.vstack([moves, *(self.precondition(cut[None]) for cut in new)])
            slacks = np.append(slacks, least[broken] @ self._weights(parameters))
            multipliers = _multipliers(cuts @ moves.T, slacks)
            nearest, cost = parameters + multipliers @ moves, float(-multipliers @ slacks / 2)
        return nearest, cost


def _multipliers(gram: Floats, slacks: Floats) -> Floats:
    """Minimise ``m @ gram @ m / 2 + slacks @ m`` over m >= 0: the dual of a projection."""
    units = np.sqrt(gram.diagonal().clip(1e-300))
    sizes, vectors = np.linalg.eigh((gram + gram.T) / 2 / np.outer(units, units))
    roots = np.sqrt(np.abs(sizes) + 1e-11)  # many cuts may meet in few weights
    target = -(slacks / units) @ vectors / roots
    return optimize.nnls((vectors * roots).T, target, maxiter=100 * len(slacks))[0] / units
