"""A polynomial's score, split exactly among a baseline, features and pairs of features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gecpgm._types import Floats, Ints, Matrix
from gecpgm.bases.functions import BasisFunctions
from gecpgm.encoding import Table
from gecpgm.encoding.table import blocks
from gecpgm.ensemble.polynomial import Polynomial


@dataclass(frozen=True)
class Contributions:
    """Everything is measured from the mean row, so shifting a column changes nothing.

    w a b = w (a - A)(b - B) + w B (a - A) + w A (b - B) + w A B: a pair's part, two features'
    parts, and the baseline's. What a silent region takes back is shared among its features.
    """

    model: Polynomial
    functions: BasisFunctions

    @property
    def n_features(self) -> int:
        return len(self.functions.zero_or_one)

    @cached_property
    def _columns(self) -> tuple[Ints, Ints]:
        """The pairs (pairs, 2), and each product's column among the features and then the pairs."""
        products = self.model.terms[self.model.is_product]
        u, v = self.functions.owner[products.first], self.functions.owner[products.second]
        keys, at = np.unique((u * self.n_features + v)[u != v], return_inverse=True)
        columns = u.copy()
        columns[u != v] = self.n_features + at
        return np.column_stack(np.divmod(keys, self.n_features)), columns

    @property
    def pairs(self) -> Ints:
        return self._columns[0]

    @cached_property
    def baseline(self) -> Floats:
        return self.model.evaluate(self.functions.mean[:, None])[:, 0]

    def _form(self, output: int) -> Matrix:
        """A symmetric W with products = a' W a, over `_paired`."""
        halves, size = self.model.weights[output, self.model.is_product] / 2, len(self._paired[0])
        if size**2 > 50 * len(halves):
            upper = sparse.csr_array((halves, tuple(self._paired[1])), (size, size))
        else:
            upper = np.zeros((size, size))
            upper[tuple(self._paired[1])] = halves
        return upper + upper.T

    @cached_property
    def _paired(self) -> tuple[Ints, Ints]:
        return self.model.terms[self.model.is_product].paired_functions()

    def _slopes(self, output: int, form: Matrix) -> Floats:
        slopes, used = self.model.linear_weights(len(self.functions))[output], self._paired[0]
        slopes[used] += 2 * (form @ self.functions.mean[used])
        return slopes

    def _centred(self, values: Matrix) -> Floats:
        return (values.toarray() if sparse.issparse(values) else values) - self.functions.mean[
            :, None
        ]

    @cached_property
    def _by_feature(self) -> sparse.csr_array:
        ones = np.ones(len(self.functions))
        return sparse.csr_array((ones, np.arange(len(ones)), self.functions.starts))

    def of(self, table: Table, output: int) -> Floats:
        """(features + pairs, rows)."""
        slopes = self._slopes(output, self._form(output))
        products, weights = (
            self.model.terms[self.model.is_product],
            self.model.weights[output, self.model.is_product],
        )
        found = np.zeros((self.n_features + len(self.pairs), table.n_rows))
        gather = sparse.csr_array(
            (weights, (self._columns[1], np.arange(len(weights)))), (len(found), len(weights))
        )
        for rows in blocks(table.n_rows, len(self.functions) + len(products), 2**22):
            values = self._centred(self.functions.transform(table.take(rows)))
            found[:, rows] = gather @ products.evaluate(values)
            found[: self.n_features, rows] += self._by_feature @ (values * slopes[:, None])
        for offsets in self.model.offsets if table.has_missing else ():
            regions = offsets.regions
            shares = sparse.diags_array(offsets.scores[output] / regions.sizes) @ regions.silent(
                table
            )
            found[: self.n_features] -= (regions.membership(self.n_features).T @ shares).toarray()
        return found

    def feature_variances(self, values: Matrix, weights: Floats) -> Floats:
        """Over some rows: the variance of each feature's part, with half of its pairs'."""
        values, used, shares = self._centred(values), self._paired[0], weights / weights.sum()
        variances = np.zeros(self.n_features)
        for output in range(len(self.model.intercept)):
            form = self._form(output)
            parts = values * self._slopes(output, form)[:, None]
            parts[used] += values[used] * (form @ values[used])
            parts = self._by_feature @ parts
            variances += (parts - (parts @ shares)[:, None]) ** 2 @ shares
        return variances
