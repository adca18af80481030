"""The posterior uncertainty of each part of an additive model, which `effect` draws as a band.

Each of the strongest parts keeps a root of its terms' covariance. The terms of the other parts,
and the cells of lookups, are taken as independent. A constrained feature's curve has the band of
the nearest sum of that feature's functions, taken as unconstrained.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.data import Table
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.contributions import PURIFICATION_RIDGE, interactions_of
from gecpgm.model.lookups import Curve, cells_of
from gecpgm.model.matrices import as_dense
from gecpgm.model.slopes import functions_at
from gecpgm.model.terms import ALONE, Terms

JITTER = 1e-10  # added to a diagonal, since a category's indicators are collinear


def regularised(gram: Floats) -> Floats:
    """Return the Gram matrix of some basis functions, with the ridge that purification uses."""
    return gram + np.diag(PURIFICATION_RIDGE * gram.diagonal() + JITTER)


def _nearest_weights(model: AdditiveModel, curve: Curve) -> Floats:
    """Return the weights (outputs, functions) on a feature's functions that best match a curve.

    They are fitted by least squares, at the curve's knots and at a missing value.
    """
    values = functions_at(model, curve.feature, np.append(curve.edges, np.nan))
    values = values - values.mean(axis=1, keepdims=True)
    gram, moments = values @ values.T, values[:, :-1] @ curve.weights.T
    return np.linalg.solve(regularised(gram), moments).T


class Layout:
    """A model's terms and weights, with the feature or interaction that each belongs to."""

    def __init__(self, model: AdditiveModel) -> None:
        self.model, functions, polynomial = model, model.functions, model.polynomial
        products = polynomial.terms[polynomial.is_product]
        linear = polynomial.linear_weights(len(functions))
        if model.purification is not None:
            np.add.at(linear.T, model.contributions.entries[1], model.purification.weights.T)
        for curve in polynomial.lookups:
            if isinstance(curve, Curve):
                linear[:, functions.positions_of([curve.feature])] += _nearest_weights(model, curve)
        self.terms = Terms.join([Terms.of(np.arange(len(functions))), products])
        self.part = np.append(functions.owner, interactions_of(products, functions)[1])
        self.weights = np.hstack([linear, polynomial.weights[:, polynomial.is_product]])

    def functions_of(self, part: int) -> Ints:
        """Return the positions of the basis functions of an interaction's features."""
        parts = self.model.contributions
        members = parts.members[part - parts.n_features]
        return parts.functions.positions_of(members[members != ALONE].tolist())

    def centred(self, values: Matrix, own: Ints) -> Floats:
        found = as_dense(values[own]).astype(float, copy=False)
        found -= self.model.functions.mean[own, None]
        return found

    def design(self, values: Matrix, chosen: Ints) -> Floats:
        """Return the values (terms, rows) of the chosen terms, measured from the mean row."""
        factors = self.terms[chosen].factors
        used = np.unique(factors[factors != ALONE])
        terms = Terms(*np.where(factors == ALONE, ALONE, np.searchsorted(used, factors)))
        centred, mean = self.centred(values, used), self.model.functions.mean[used, None]
        found = terms.evaluate(centred)
        if (triple := terms.third != ALONE).any():
            found[triple] = terms[triple].evaluate(centred + mean) - terms[triple].evaluate(mean)
        return found

    def removed(self, values: Matrix, part: int) -> Floats:
        """Return the regressors (regressors, rows) whose fit purification subtracts from a part.

        They are a constant and, for an interaction, its features' centred functions.
        """
        ones = np.ones((1, values.shape[1]))
        if part < self.model.contributions.n_features:
            return ones
        return np.vstack([ones, self.centred(values, self.functions_of(part))])


@dataclass(frozen=True)
class Bands:
    """The stored posterior covariances from which `effect` computes its intervals.

    They are for the average output, and `class_factors` scales them to each class.
    """

    roots: dict[int, Floats]  # by part, its covariance's root: `Layout.removed`, then terms
    term_variances: Floats  # of each of `Layout.terms`, for the parts without a root
    cell_variances: Floats  # of each lookup's cells and its missing one, end to end
    class_factors: Floats  # (outputs,)

    def deviations(self, model: AdditiveModel, part: int, table: Table, output: int) -> Floats:
        """Return a part's posterior standard deviation at each row of a preprocessed table."""
        layout, values = Layout(model), model.functions.transform(table)
        chosen = np.flatnonzero(layout.part == part)
        design = layout.design(values, chosen)
        if part in self.roots:
            rows = np.vstack([layout.removed(values, part), design])
            variances = ((self.roots[part].T @ rows) ** 2).sum(axis=0)
        else:
            variances = self.term_variances[chosen] @ design**2
        first = 0
        for lookup in model.polynomial.lookups:
            if lookup.feature == part:
                cells = cells_of(table.column(part), lookup.edges)
                variances += self.cell_variances[first + cells]
            first += len(lookup.edges) + 2
        return np.sqrt(variances * self.class_factors[output])
