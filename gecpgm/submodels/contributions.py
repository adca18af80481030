"""A polynomial's score, split exactly among a baseline, features and pairs of features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gecpgm._types import Floats, Ints, Matrix
from gecpgm.encoding import Table
from gecpgm.encoding.table import blocks
from gecpgm.submodels.atoms import Atoms
from gecpgm.submodels.polynomial import Polynomial


@dataclass(frozen=True)
class Contributions:
    """Everything is measured from the mean row, so shifting a column changes nothing.

    w a b = w (a - A)(b - B) + w B (a - A) + w A (b - B) + w A B: a pair's part, two features'
    parts, and the baseline's. What a silent region takes back is shared among its features.
    """

    model: Polynomial
    atoms: Atoms

    @property
    def n_features(self) -> int:
        return len(self.atoms.zero_or_one)

    @cached_property
    def _columns(self) -> tuple[Ints, Ints]:
        """The pairs (pairs, 2), and each product's column among the features and then the pairs."""
        products = self.model.terms[self.model.is_product]
        u, v = self.atoms.owner[products.first], self.atoms.owner[products.second]
        keys, at = np.unique((u * self.n_features + v)[u != v], return_inverse=True)
        columns = u.copy()
        columns[u != v] = self.n_features + at
        return np.column_stack(np.divmod(keys, self.n_features)), columns

    @property
    def pairs(self) -> Ints:
        return self._columns[0]

    @cached_property
    def baseline(self) -> Floats:
        return self.model.evaluate(self.atoms.mean[:, None])[:, 0]

    def _form(self, output: int) -> sparse.csr_array:
        """A symmetric W with products = a' W a."""
        products = self.model.terms[self.model.is_product]
        halves = self.model.weights[output, self.model.is_product] / 2
        upper = sparse.csr_array((halves, (products.first, products.second)), (len(self.atoms),) * 2)
        return upper + upper.T

    def of(self, table: Table, output: int, pairs: bool = True) -> Floats:
        """(features + pairs, rows). Without `pairs`, each pair's two features share its part."""
        form, mean = self._form(output), self.atoms.mean
        slopes = self.model.linear_weights(len(self.atoms))[output] + 2 * (form @ mean)
        products, weights = self.model.terms[self.model.is_product], self.model.weights[output, self.model.is_product]
        n_columns = self.n_features + (len(self.pairs) if pairs else 0)
        found = np.zeros((n_columns, table.n_rows))
        if pairs:
            gather = sparse.csr_array((weights, (self._columns[1], np.arange(len(weights)))), (n_columns, len(weights)))
        for rows in blocks(table.n_rows, len(self.atoms) + pairs * len(products), 2**22):
            values: Matrix = self.atoms.transform(table.take(rows))
            values = (values.toarray() if sparse.issparse(values) else values) - mean[:, None]
            rates = slopes[:, None] if pairs else slopes[:, None] + form @ values
            found[: self.n_features, rows] = np.add.reduceat(values * rates, self.atoms.starts[:-1])
            if pairs:
                found[:, rows] += gather @ products.evaluate(values)
        for votes in self.model.votes if table.has_missing else ():
            shares = sparse.diags_array(votes.scores[output] / votes.sizes) @ votes.silent(table)
            found[: self.n_features] -= (votes.membership(self.n_features).T @ shares).toarray()
        return found
