"""Encode a table's columns as the variables of a Bayesian network, ready for scoring."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.special import ndtri

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Sample
from gecpgm.data.table import NUMERIC
from gecpgm.discovery.measures.levels import binned, common_levels
from gecpgm.discovery.measures.scores import without_outliers
from gecpgm.model.cosines import cosine_basis

_FEW_VALUES = 5  # a number with no more distinct values is a category
_N_BINS = 5  # of a number that is a parent in a table
_KNOTS = np.array([0.01, 0.04, 0.12, 0.3, 0.5, 0.7, 0.88, 0.96, 0.99])  # even in normal scores
_N_LOW_COSINES = 3  # low-frequency cosines of the rank: enough for a U or an S
_N_COSINES = 8  # all cosines of the rank: enough for a few periods


class Variable:
    """One column, encoded to serve as a child or a parent in a Bayesian network.

    `codes` are its discrete levels, for probability tables, and `terms` are its regressors. A
    number also has two `scales` on which it can be predicted: standardised, and as normal scores.
    An outlier counts as missing, and a missing value has a code and a regressor of its own.
    """

    def __init__(self, column: Floats, weights: Floats, numeric: bool) -> None:
        self.is_number = numeric and _n_distinct(column) > _FEW_VALUES
        if self.is_number:
            column = without_outliers(column, weights)
        self.seen = ~np.isnan(column)
        self.complete = bool(self.seen.all())
        codes: Ints
        if not self.seen.any():
            codes = np.zeros(len(column), dtype=np.intp)
        else:
            codes = binned(column, weights, _N_BINS) if numeric else common_levels(column, weights)
        self.codes = np.unique(codes, return_inverse=True)[1]
        self.n_codes = int(self.codes.max()) + 1
        if self.is_number:
            self._read_number(column[self.seen], weights[self.seen])

    def _read_number(self, values: Floats, weights: Floats) -> None:
        values = values / np.abs(values).max()  # squares must not overflow
        values = values - np.average(values, weights=weights)
        values = values / np.sqrt(np.average(values**2, weights=weights))
        distinct, position = np.unique(values, return_inverse=True)
        shares = np.bincount(position, weights) / weights.sum()
        ranks = np.clip(np.cumsum(shares) - shares / 2, 1e-12, 1 - 1e-12)
        # Normal scores, linear between knots, so that the change of scale has a Jacobian.
        inner = np.minimum(np.searchsorted(ranks, _KNOTS), len(ranks) - 1)
        knots = np.unique([0, *inner, len(ranks) - 1])
        at, scores = distinct[knots], ndtri(ranks[knots])
        piece = np.clip(np.searchsorted(at, values) - 1, 0, len(at) - 2)
        slopes = np.maximum(np.diff(scores) / np.diff(at), 1e-12)
        self.scales = self._padded(np.array([values, np.interp(values, at, scores)]))
        self.log_slopes = self._padded(np.array([np.zeros(len(values)), np.log(slopes)[piece]]))
        self.scale_parameters = np.array([0, len(knots) - 2])
        self._ranks = ranks[position]

    def _padded(self, observed: Floats) -> Floats:
        full = np.zeros((len(observed), len(self.seen)))
        full[:, self.seen] = observed
        return full

    @cached_property
    def terms(self) -> list[Floats]:
        """Return the groups of regressors, each (terms, rows), by which it predicts others.

        They are a category's indicators, or a number's line and curves; then a flag for any gaps.
        """
        if not self.is_number:
            return [(self.codes == np.arange(1, self.n_codes)[:, None]).astype(float)]
        cosines = self._padded(cosine_basis(self._ranks, np.arange(1, _N_COSINES + 1)))
        line, scores = self.scales[:1], self.scales[1:]
        terms = [line, cosines[:_N_LOW_COSINES], scores, line**2, cosines[_N_LOW_COSINES:]]
        return terms if self.complete else [*terms, (~self.seen)[None].astype(float)]


def read_variables(sample: Sample) -> list[Variable]:
    """Return a network variable for each column, and a last one for the class."""
    return [*(read_column(sample, j) for j in range(sample.table.n_features)), read_class(sample)]


def read_column(sample: Sample, feature: int) -> Variable:
    numeric = sample.table.n_levels[feature] == NUMERIC
    return Variable(sample.table.column(feature), sample.weights, numeric)


def read_class(sample: Sample) -> Variable:
    return Variable(sample.y.astype(float), sample.weights, numeric=False)


def _n_distinct(column: Floats) -> int:
    return len(np.unique(column[~np.isnan(column)]))
