"""The nearest two-class model whose score is monotone in some features, for every row.

Each constrained feature's own terms give way to a piecewise linear curve, and each of its
interactions is multiplied by a factor. On a segment, the score rises by at least

    slack = the curve's rise + sum of factor * the interaction's least rise,

so slacks >= 0 and factors >= 0 are enough. With those as the unknowns, matching the model's
scores on the training rows is a non-negative least squares problem.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.data import Sample
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.lookups import Curve
from gecpgm.model.matrices import as_dense
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.slopes import Ascent, corners_of, knots_of
from gecpgm.model.terms import Terms

_MAX_FACTORS = 100  # the weaker interactions share the last, which bounds a dense model's cost
_MAX_ADJUSTED = 300  # main-effect terms that may make up for the change, the strongest first
_MAX_ENTRIES, _ROWS = 2**24, (2000, 20_000)  # rows are thinned to fit; the least and the most
# Penalties toward the unconstrained model, in the units of curvature (four rows at even odds).
_RIDGE = 1.0  # decides what few rows inform, such as the segments past the training range
_WEAK_RIDGE = 1e-6  # for the intercept and the effect of missing: it only keeps the system regular
_ROUNDING = 1e-12  # of a score: a fall this small is no violation
_MAX_PASSES = 30  # solver steps an unknown; it needs about one


class _Ramps(NamedTuple):
    """A basis for a constrained feature's curve, with one ramp between each two knots.

    A ramp rises by 1 between its knots, is flat elsewhere, and has a mean of 0 in training.
    """

    knots: Floats
    at_knots: Floats  # (segments, knots)

    @classmethod
    def of(cls, model: AdditiveModel, ascent: Ascent, sample: Sample) -> _Ramps:
        knots, n_points = knots_of(model, ascent.feature), len(ascent.points)
        places = np.searchsorted(knots, ascent.points)
        at_knots = np.zeros((n_points - 1, len(knots)))
        at_knots[:, places] = np.triu(np.ones((n_points - 1, n_points)), 1)
        observed = np.isin(knots, ascent.points) * 1.0  # a category may have a code for missing
        totals = Curve(ascent.feature, knots, np.vstack([at_knots, observed])).scores(sample.table)
        *sums, seen = totals @ sample.weights
        return cls(knots, at_knots - np.outer(sums, observed) / (seen or 1))


def monotone(model: AdditiveModel, sample: Sample, signs: dict[int, int]) -> AdditiveModel:
    """Return the nearest model whose score moves with each feature as `signs` says.

    `model` must not yet be purified, and `sample` must be preprocessed. A model that already obeys
    is returned unchanged.
    """
    if not signs:
        return model
    ascents = [Ascent.of(model, feature, sign) for feature, sign in signs.items()]
    groups, least = _interaction_groups(model, ascents)
    own_least = np.concatenate([ascent.least_own_rise(model) for ascent in ascents])
    if (own_least + least.sum(axis=1) >= -_ROUNDING).all():
        return model
    polynomial = model.polynomial
    sample = sample.thinned(np.clip(_MAX_ENTRIES // len(model.functions), *_ROWS))
    table, values = sample.table, model.functions.transform(sample.table)
    rest, of_missing = _without_constrained(model, ascents, groups)
    adjusted = np.append(of_missing, _strongest_main_effects(rest, of_missing))
    ramps = [_Ramps.of(model, ascent, sample) for ascent in ascents]
    bases = [Curve(a.feature, *own) for a, own in zip(ascents, ramps, strict=True)]
    n_groups, n_segments = least.shape[1], len(least)

    # The coefficients: the intercept's and main effects' changes, the factors, the curves' rises.
    design = np.vstack(
        [
            np.ones(table.n_rows),
            as_dense(values[adjusted]),
            *(_sum_of(polynomial.select(groups == group), values) for group in range(n_groups)),
            *(basis.scores(table) for basis in bases),
        ]
    )
    n_free = 1 + len(adjusted)
    old_rises = [np.diff(ascent.own_terms(model, ascent.values)) for ascent in ascents]
    before = np.concatenate([np.zeros(n_free), np.ones(n_groups), *old_rises])
    ridge = np.where(np.arange(len(design)) <= len(of_missing), _WEAK_RIDGE, _RIDGE)
    scores = polynomial.on_rows(values, table)[0]
    weighted = design * (sample.weights * special.expit(scores) * special.expit(-scores))
    gram = weighted @ design.T + np.diag(ridge)
    moments = weighted @ (scores - rest.on_rows(values, table)[0]) + ridge * before
    from_unknowns = np.eye(len(design))
    from_unknowns[-n_segments:, n_free : n_free + n_groups] = -least
    found = _minimise(gram, moments, from_unknowns, n_free)

    shift, changes, factors, rises = np.split(found, np.cumsum([1, len(adjusted), n_groups]))
    rises_of = np.split(rises, np.cumsum([len(basis.weights) for basis in bases])[:-1])
    curves = [replace(b, weights=r[None] @ b.weights) for b, r in zip(bases, rises_of, strict=True)]
    scaled = polynomial.weights * np.append(factors, 0)[groups]
    interactions = Polynomial(polynomial.terms, scaled, np.zeros(1)).without_zeros()
    adjustment = Polynomial(Terms.of(adjusted), changes[None], shift, lookups=tuple(curves))
    total = Polynomial.combine([rest, interactions, adjustment], np.ones(3))
    return replace(model, polynomial=total)


def has_curves(model: AdditiveModel) -> bool:
    """Return whether `monotone` had to change this model, which leaves curves in it."""
    return any(isinstance(lookup, Curve) for lookup in model.polynomial.lookups)


def _interaction_groups(model: AdditiveModel, ascents: list[Ascent]) -> tuple[Ints, Floats]:
    """Group the constrained features' interactions by the factor that will multiply them.

    Return each term's group (or -1), and each group's least rise, of shape (segments, groups).
    """
    parts, constrained = model.contributions, [ascent.feature for ascent in ascents]
    touched = np.flatnonzero(np.isin(parts.members, constrained).any(axis=1))
    touched = touched[np.argsort(-parts.weight_norms()[touched], kind="stable")]
    corners = {
        j: corners_of(model, j) for j in np.unique(parts.members[touched]).tolist() if j >= 0
    }
    groups = np.full(len(parts.term_parts), -1)
    least = [np.zeros((len(a.points) - 1, min(len(touched), _MAX_FACTORS))) for a in ascents]
    for rank, interaction in enumerate(touched):
        held = parts.term_parts == parts.n_features + interaction
        group = min(rank, _MAX_FACTORS - 1)
        groups[held] = group
        for ascent, own in zip(ascents, least, strict=True):
            if ascent.feature in parts.members[interaction]:
                own[:, group] += ascent.least_rise(model, model.polynomial.select(held), corners)
    return groups, np.vstack(least)


def _without_constrained(
    model: AdditiveModel, ascents: list[Ascent], groups: Ints
) -> tuple[Polynomial, Ints]:
    """Return the terms that no constrained value affects, and those features' missing flags."""
    polynomial, constrained = model.polynomial, [ascent.feature for ascent in ascents]
    is_level = np.concatenate([np.ptp(ascent.values, axis=1) == 0 for ascent in ascents])
    of_missing = model.functions.positions_of(constrained)[is_level]
    moves = np.isin(model.contributions.term_parts, constrained) | (groups >= 0)
    moves &= polynomial.is_product | ~np.isin(polynomial.terms.first, of_missing)
    lookups = tuple(each for each in polynomial.lookups if each.feature not in constrained)
    return replace(polynomial.select(~moves), lookups=lookups), of_missing


def _strongest_main_effects(polynomial: Polynomial, besides: Ints) -> Ints:
    alone = polynomial.select(~polynomial.is_product & ~np.isin(polynomial.terms.first, besides))
    alone = alone.without_zeros()
    return alone.terms.first[np.argsort(-np.abs(alone.weights[0]), kind="stable")[:_MAX_ADJUSTED]]


def _sum_of(polynomial: Polynomial, values: Matrix) -> Floats:
    return polynomial.evaluate(values)[0] - polynomial.intercept[0]


def _minimise(gram: Floats, moments: Floats, mapping: Floats, n_free: int) -> Floats:
    """Minimise x' gram x - 2 x' moments, for x = mapping @ z with z[n_free:] >= 0."""
    root = linalg.cholesky(gram)
    target = linalg.solve_triangular(root, moments, trans="T")
    # The mapping leaves the free unknowns alone, so their rows can be met exactly, afterwards.
    system, free, bounded = root @ mapping, slice(n_free), slice(n_free, None)
    found = optimize.nnls(
        system[bounded, bounded], target[bounded], maxiter=_MAX_PASSES * len(root)
    )[0]
    remainder = target[free] - system[free, bounded] @ found
    return mapping @ np.append(linalg.solve_triangular(system[free, free], remainder), found)
