"""One weight matrix over terms: what pooling, refinement and averaging all produce."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from gecpgm._types import Bools, Floats, Ints, Matrix
from gecpgm.bases.functions import Atoms
from gecpgm.bases.terms import ALONE, Terms
from gecpgm.encoding import Table
from gecpgm.encoding.table import blocks


@dataclass(frozen=True)
class Votes:
    """What each region adds when all its features are imputed; such a row gets it taken back."""

    sizes: Ints  # (regions,)
    features: Ints  # the regions' features, end to end
    scores: Floats  # (outputs, regions)

    def membership(self, n_features: int) -> sparse.csr_array:
        starts = np.append(0, np.cumsum(self.sizes))
        shape = (len(self.sizes), n_features)
        return sparse.csr_array((np.ones(len(self.features)), self.features, starts), shape)

    def silent(self, table: Table) -> sparse.csr_array:
        """(regions, rows): 1 where a region has no observed feature."""
        counts = (self.membership(table.n_features) @ table.missing().T).tocsr()
        counts.data = (counts.data == np.repeat(self.sizes, np.diff(counts.indptr))) * 1.0
        return counts


@dataclass(frozen=True)
class Polynomial:
    terms: Terms
    weights: Floats  # (outputs, terms)
    intercept: Floats  # (outputs,)
    votes: tuple[Votes, ...] = field(default=())

    @classmethod
    def combine(cls, parts: Sequence[Polynomial], factors: Sequence[float] | Floats) -> Polynomial:
        terms, places = Terms.merge([part.terms for part in parts])
        weights = np.zeros((len(parts[0].intercept), len(terms)))
        intercept, votes = np.zeros(len(weights)), []
        for part, place, factor in zip(parts, places, factors, strict=True):
            weights[:, place] += factor * part.weights
            intercept += factor * part.intercept
            votes += [Votes(v.sizes, v.features, factor * v.scores) for v in part.votes]
        return cls(terms, weights, intercept, tuple(votes))

    @cached_property
    def is_product(self) -> Bools:
        return self.terms.second != ALONE

    def linear_weights(self, n_atoms: int) -> Floats:
        weights = np.zeros((len(self.intercept), n_atoms))
        weights[:, self.terms.first[~self.is_product]] = self.weights[:, ~self.is_product]
        return weights

    @cached_property
    def _forms(self) -> tuple[Ints, Floats] | None:
        """If products are dense among some atoms: those atoms, and a symmetric matrix an output."""
        products = self.terms[self.is_product]
        used, at = products.paired_atoms()
        if len(self.intercept) * len(used) ** 2 > min(
            (100 + 4 * len(self.intercept)) * len(products), 2**25
        ):
            return None
        forms = np.zeros((len(self.intercept), len(used), len(used)))
        i, j = at
        forms[:, i, j] = self.weights[:, self.is_product] / 2
        return used, forms + forms.transpose(0, 2, 1)

    def evaluate(self, values: Matrix) -> Floats:
        """(outputs, rows) from atoms, without the correction for silent regions."""
        scores = self.linear_weights(values.shape[0]) @ values + self.intercept[:, None]
        if not self.is_product.any():
            return scores
        if not sparse.issparse(values) and self._forms is not None:
            used, forms = self._forms
            for rows in blocks(values.shape[1], len(used), 2**18):
                block = values[used, rows]
                scores[:, rows] += [np.einsum("ij,ij->j", form @ block, block) for form in forms]
            return scores
        products, weights = self.terms[self.is_product], self.weights[:, self.is_product]
        if sparse.issparse(values):
            return scores + weights @ products.evaluate(values)
        for rows in blocks(values.shape[1], 1, 1024):
            block = values[:, rows]
            for part in blocks(len(products), block.shape[1], 2**16):
                scores[:, rows] += weights[:, part] @ (
                    block[products.first[part]] * block[products.second[part]]
                )
        return scores

    def correction(self, table: Table) -> Floats | float:
        """What to add to `evaluate` so that a region with no observed feature says nothing."""
        if not table.has_missing:
            return 0.0
        return -sum(votes.scores @ votes.silent(table) for votes in self.votes)

    def coefficients(self, atoms: Atoms) -> tuple[Floats, Floats]:
        """Weights and intercept; without products, on the atoms before centring and scaling."""
        if self.is_product.any():
            return self.weights, self.intercept
        weights = self.linear_weights(len(atoms)) / atoms.scale
        return weights, self.intercept - weights @ atoms.centre

    def scores(self, atoms: Atoms, table: Table) -> Floats:
        """(outputs, rows), built a block of rows at a time."""
        if atoms.is_identity and not table.has_missing and not self.is_product.any():
            weights, intercept = self.coefficients(atoms)
            if table.values.dtype == float:
                return (table.values @ weights.T + intercept).T
            parts = blocks(table.n_rows, table.n_features, 2**16)
            return (np.vstack([table.values[part] @ weights.T for part in parts]) + intercept).T
        width = table.values.nnz // table.n_rows + 1 if table.is_sparse else len(atoms)
        pieces = (table.take(part) for part in blocks(table.n_rows, width, 2**21))
        return np.hstack([self.evaluate(atoms.transform(t)) + self.correction(t) for t in pieces])
