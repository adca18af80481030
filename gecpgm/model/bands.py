"""The posterior uncertainty of an additive model: of each part's effect, and of each row's score.

The strongest terms share one covariance, and each of their parts keeps its own view of it. The
other terms, and the cells of lookups, are taken as independent.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.data import Table
from gecpgm.data.table import blocks
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.contributions import PURIFICATION_RIDGE, interactions_of
from gecpgm.model.polynomial import cells_of
from gecpgm.model.terms import ALONE, Terms, as_dense

JITTER = 1e-10  # added to a diagonal, since a category's indicators are collinear


def regularised(gram: Floats) -> Floats:
    """Return the Gram matrix of some basis functions, with the ridge that purification uses."""
    return gram + np.diag(PURIFICATION_RIDGE * gram.diagonal() + JITTER)


class Layout:
    """A model's terms and weights, with the feature or interaction that each belongs to."""

    def __init__(self, model: AdditiveModel) -> None:
        self.model, functions, polynomial = model, model.functions, model.polynomial
        products = polynomial.terms[polynomial.terms.is_product]
        linear = polynomial.linear_weights(len(functions))
        if model.purification is not None:
            np.add.at(linear.T, model.contributions.entries[1], model.purification.weights.T)
        self.terms = Terms.join([Terms.of(np.arange(len(functions))), products])
        self.part = np.append(functions.owner, interactions_of(products, functions)[1])
        self.weights = np.hstack([linear, polynomial.weights[:, polynomial.terms.is_product]])

    def functions_of(self, part: int) -> Ints:
        """Return the positions of the basis functions of an interaction's features."""
        parts = self.model.contributions
        members = parts.members[part - parts.n_features]
        return parts.functions.positions_of(members[members != ALONE].tolist())

    def centred(self, values: Matrix, functions: Ints) -> Floats:
        centred = as_dense(values[functions]).astype(float, copy=False)
        centred -= self.model.functions.mean[functions, None]
        return centred

    def design(self, values: Matrix, chosen: Ints) -> Floats:
        """Return the values (terms, rows) of the chosen terms, measured from the mean row."""
        factors = self.terms[chosen].factors
        used = np.unique(factors[factors != ALONE])
        terms = Terms(*np.where(factors == ALONE, ALONE, np.searchsorted(used, factors)))
        centred, mean = self.centred(values, used), self.model.functions.mean[used, None]
        design = terms.evaluate(centred)
        if (triple := terms.is_triple).any():
            design[triple] = terms[triple].evaluate(centred + mean) - terms[triple].evaluate(mean)
        return design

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
    """The stored posterior covariances, from which `effect` and `predict_interval` are read.

    Each array has a first axis of outputs. Those of `joint` are independent of each other. In the
    others, a class's score is measured from the mean of all, as its effects are.
    """

    parts: dict[int, Floats]  # the covariance of a part's `Layout.removed`, and then its terms
    term_variances: Floats  # of each of `Layout.terms`, for the parts without a covariance
    cell_variances: Floats  # of each lookup's cells and its missing one, end to end
    joint_terms: Ints  # among `Layout.terms`
    joint: Floats | None  # of the intercept and `joint_terms`; a file before format 4 has none

    def deviations(self, model: AdditiveModel, part: int, table: Table, output: int) -> Floats:
        """Return a part's posterior standard deviation at each row of a preprocessed table."""
        layout, values = Layout(model), model.functions.transform(table)
        chosen = np.flatnonzero(layout.part == part)
        design = layout.design(values, chosen)
        if part in self.parts:
            rows = np.vstack([layout.removed(values, part), design])
            variances = (self.parts[part][output] @ rows * rows).sum(axis=0)
        else:
            variances = self.term_variances[output, chosen] @ design**2
        return np.sqrt((variances + self._of_cells(model, table, values, part)[output]).clip(0))

    def score_variances(self, model: AdditiveModel, table: Table) -> Floats:
        """Return the posterior variance of the scores (outputs, rows) of a preprocessed table."""
        layout, n_outputs = Layout(model), len(self.term_variances)
        others = np.setdiff1d(np.flatnonzero(self.term_variances.any(axis=0)), self.joint_terms)
        together, apart = np.empty((2, n_outputs, table.n_rows))
        for rows in blocks(table.n_rows, len(layout.terms), 2**22):
            values = model.contributions.values(table.take(rows))
            design = np.vstack([np.ones(values.shape[1]), layout.design(values, self.joint_terms)])
            together[:, rows] = [(joint @ design * design).sum(axis=0) for joint in self.joint]  # type: ignore[union-attr]
            apart[:, rows] = self._of_cells(model, table.take(rows), values, None)
            apart[:, rows] += self.term_variances[:, others] @ layout.design(values, others) ** 2
        flattened = np.prod([horizon.factors(table) for horizon in model.horizons], axis=0)
        return flattened**2 * (together.clip(0) + apart * n_outputs / max(n_outputs - 1, 1))

    def _of_cells(
        self, model: AdditiveModel, table: Table, values: Matrix, part: int | None
    ) -> Floats:
        variances, first = np.zeros((len(self.cell_variances), table.n_rows)), 0
        for lookup in model.polynomial.lookups:
            if part in (None, model.contributions.part_of(lookup)):
                cells = cells_of(table.column(lookup.feature), lookup.edges)
                times = 1 if lookup.times is None else values[lookup.times]
                variances += self.cell_variances[:, first + cells] * times**2
            first += len(lookup.edges) + 2
        return variances

    def scaled(self, factor: float) -> Bands:
        """Return the bands of the score times a factor."""
        return replace(
            self,
            parts={part: factor**2 * covariance for part, covariance in self.parts.items()},
            term_variances=factor**2 * self.term_variances,
            cell_variances=factor**2 * self.cell_variances,
            joint=None if self.joint is None else factor**2 * self.joint,
        )
