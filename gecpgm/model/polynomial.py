"""A weighted sum of terms and lookups: the form of every built-in model."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from gecpgm.common.types import Bools, Floats, Ints, Matrix
from gecpgm.data import Sample, Schema, Table
from gecpgm.data.table import blocks
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.terms import ALONE, Terms
from gecpgm.structure.region import Region

# The time to evaluate one product, and each weight on it, in entries of a dense quadratic form.
_PRODUCT_COST, _WEIGHT_COST = 100, 4
_MAX_FORM_ENTRIES = 2**25


@dataclass(frozen=True)
class RegionIndex:
    """A list of regions, as their sizes and one flat array of their features."""

    sizes: Ints  # (regions,)
    features: Ints  # the regions' features, end to end

    @classmethod
    def of(cls, regions: Sequence[Region]) -> RegionIndex:
        sizes = np.fromiter(map(len, regions), np.intp)
        return cls(sizes, np.fromiter(itertools.chain.from_iterable(regions), np.intp))

    def __len__(self) -> int:
        return len(self.sizes)

    def membership(self, n_features: int) -> sparse.csr_array:
        """Return a sparse (regions, features) array that is 1 where a region holds a feature."""
        starts = np.append(0, np.cumsum(self.sizes))
        shape = (len(self.sizes), n_features)
        return sparse.csr_array((np.ones(len(self.features)), self.features, starts), shape)

    @cached_property
    def _membership(self) -> sparse.csr_array:
        return self.membership(self.features.max(initial=0) + 1)

    def sum_unobserved(self, scores: Floats, table: Table) -> Floats:
        """Sum `scores` (outputs, regions) over each row's regions that have no observed feature."""
        if table.is_sparse:
            return scores @ self.unobserved(table)
        absent = np.isnan(table.values[:, : self._membership.shape[1]])
        incomplete = np.flatnonzero(absent.any(axis=1))
        sums, least = np.zeros((len(scores), table.n_rows)), np.maximum(self.sizes, 1)[:, None]
        for part in blocks(len(incomplete), len(self)):
            rows = incomplete[part]
            sums[:, rows] = scores @ (self._membership @ absent[rows].T == least)
        return sums

    def unobserved(self, table: Table) -> sparse.csr_array:
        """Return a sparse (regions, rows) array, 1 where a region has no observed feature."""
        counts = (self.membership(table.n_features) @ table.missing().T).tocsr()
        counts.data = (counts.data == np.repeat(self.sizes, np.diff(counts.indptr))) * 1.0
        return counts


def cells_of(column: Floats, edges: Floats) -> Ints:
    """Return each row's cell, from 0 to ``len(edges)``, or ``len(edges) + 1`` if it is missing."""
    return np.where(np.isnan(column), len(edges) + 1, np.searchsorted(edges, column))


@dataclass(frozen=True)
class Lookup:
    """A step function of one feature, with a weight for each of its levels or bins.

    A row is in one cell, so the cost does not grow with their number, as that of indicators does.
    The weights average 0 over the training rows, and a missing value adds 0. With `times`, they
    are slopes: each is multiplied by that basis function, of another feature.
    """

    feature: int
    edges: Floats  # (cells - 1,), rising; a category's lie between its codes
    weights: Floats  # (outputs, cells)
    times: int | None = None

    def scores(self, table: Table) -> Floats:
        """Return the weight of each row's cell, of shape (outputs, rows)."""
        padded = np.column_stack([self.weights, np.zeros(len(self.weights))])
        return padded.take(cells_of(table.column(self.feature), self.edges), axis=1)

    def on_rows(self, values: Matrix, table: Table) -> Floats:
        """Return what it adds to the scores of a table whose function `values` are known."""
        return self.scores(table) * (1 if self.times is None else values[self.times])

    @property
    def key(self) -> tuple[int, int]:
        return -1 if self.times is None else self.times, self.feature

    def scaled(self, factor: float) -> Lookup:
        return replace(self, weights=factor * self.weights)

    def names(self, schema: Schema) -> list[str]:
        name, levels = schema.names[self.feature], schema.levels[self.feature]
        if levels:
            return [f"lookup({name}={level})" for level in levels]
        return [f"bin{cell + 1}({name})" for cell in range(len(self.edges) + 1)]


@dataclass(frozen=True)
class Curve(Lookup):
    """A piecewise linear function of one feature, with a weight at each of its `edges`."""

    def scores(self, table: Table) -> Floats:
        column = table.column(self.feature)
        return np.nan_to_num([np.interp(column, self.edges, at_edges) for at_edges in self.weights])


def summed(lookups: Iterable[Lookup]) -> tuple[Lookup, ...]:
    """Add up the lookups of one feature and one `times`, which must have the same edges."""
    by_key: dict[tuple[int, int], Lookup] = {}
    for lookup in lookups:
        before = by_key[lookup.key].weights if lookup.key in by_key else 0
        by_key[lookup.key] = replace(lookup, weights=before + lookup.weights)
    return tuple(by_key[key] for key in sorted(by_key))


@dataclass(frozen=True)
class MissingOffsets:
    """What each region scores when all its features are imputed.

    It is subtracted from a row that observes none of the region, so that the region gives no
    evidence there.
    """

    regions: RegionIndex
    scores: Floats  # (outputs, regions)


@dataclass(frozen=True)
class Polynomial:
    """A score: an intercept, weighted terms, lookups, and corrections for missing values."""

    terms: Terms
    weights: Floats  # (outputs, terms)
    intercept: Floats  # (outputs,)
    offsets: tuple[MissingOffsets, ...] = ()
    lookups: tuple[Lookup, ...] = ()

    @classmethod
    def combine(cls, parts: Sequence[Polynomial], factors: Sequence[float] | Floats) -> Polynomial:
        """Return the sum of some polynomials, each times its factor."""
        parts = [part.scaled(factor) for part, factor in zip(parts, factors, strict=True)]
        terms, places = Terms.merge([part.terms for part in parts])
        weights = np.zeros((len(parts[0].intercept), len(terms)))
        for part, place in zip(parts, places, strict=True):
            weights[:, place] += part.weights
        offsets = tuple(offset for part in parts for offset in part.offsets)
        lookups = summed(lookup for part in parts for lookup in part.lookups)
        return cls(terms, weights, np.sum([p.intercept for p in parts], axis=0), offsets, lookups)

    def scaled(self, factor: float) -> Polynomial:
        offsets = tuple(MissingOffsets(o.regions, factor * o.scores) for o in self.offsets)
        lookups = tuple(lookup.scaled(factor) for lookup in self.lookups)
        weights, intercept = factor * self.weights, factor * self.intercept
        return Polynomial(self.terms, weights, intercept, offsets, lookups)

    def centred(self, sample: Sample) -> Polynomial:
        """Return the same score, with each lookup's mean over a sample moved to the intercept.

        The mean of a lookup of slopes moves to the function that they multiply.
        """
        lookups, means = [], []
        for lookup in self.lookups:
            seen = sample.weights @ ~np.isnan(sample.table.column(lookup.feature))
            mean = lookup.scores(sample.table) @ sample.weights / (seen or 1)
            lookups.append(replace(lookup, weights=lookup.weights - mean[:, None]))
            terms = Terms.of(np.array([] if lookup.times is None else [lookup.times], np.intp))
            means.append(Polynomial(terms, mean[:, None][:, : len(terms)], mean * (not len(terms))))
        parts = [replace(self, lookups=tuple(lookups)), *means]
        return Polynomial.combine(parts, np.ones(len(parts))) if means else self

    def without_zeros(self) -> Polynomial:
        return self.select(np.count_nonzero(self.weights, axis=0) > 0)

    def renumbered(self, positions: Ints) -> Polynomial:
        """Return the polynomial over other basis functions, given each old one's position."""
        lookups = tuple(
            lookup if lookup.times is None else replace(lookup, times=int(positions[lookup.times]))
            for lookup in self.lookups
        )
        return replace(self, terms=self.terms.renumbered(positions), lookups=lookups)

    def select(self, used: Bools) -> Polynomial:
        return replace(self, terms=self.terms[used], weights=self.weights.compress(used, axis=1))

    def shifted(self, offset: Floats) -> Polynomial:
        """Return the polynomial with `offset`, of shape (outputs, 1), added to every score."""
        return replace(self, intercept=self.intercept + offset[:, 0])

    @cached_property
    def is_product(self) -> Bools:
        return self.terms.is_product

    def features(self, functions: BasisFunctions) -> list[int]:
        """Return the sorted positions of the features that the polynomial uses."""
        factors = self.terms.factors
        in_terms = functions.owner[factors[factors != ALONE]].tolist()
        return sorted({*in_terms, *(lookup.feature for lookup in self.lookups)})

    def linear_weights(self, n_functions: int) -> Floats:
        weights = np.zeros((len(self.intercept), n_functions))
        weights[:, self.terms.first[~self.is_product]] = self.weights[:, ~self.is_product]
        return weights

    @cached_property
    def forms(self) -> tuple[Ints, Floats] | None:
        """The products of two functions as quadratic forms, or None if listing them is cheaper.

        It is the functions that they use, and a symmetric matrix over those for each output.
        """
        products = self.terms[self.terms.is_pair]
        used, (i, j) = products.paired_functions()
        n_outputs = len(self.intercept)
        listed_cost = (_PRODUCT_COST + _WEIGHT_COST * n_outputs) * len(products)
        if n_outputs * len(used) ** 2 > min(listed_cost, _MAX_FORM_ENTRIES):
            return None
        forms = np.zeros((len(self.intercept), len(used), len(used)))
        forms[:, i, j] = self.weights[:, self.terms.is_pair] / 2
        return used, forms + forms.transpose(0, 2, 1)

    def evaluate(self, values: Matrix) -> Floats:
        """Return the intercept plus the terms (outputs, rows), from the functions' values.

        `on_rows` adds the rest of the score.
        """
        linear = self.linear_weights(values.shape[0]).astype(values.dtype, copy=False)
        scores = linear @ values + self.intercept[:, None]
        if not self.is_product.any():
            return scores
        listed = self.is_product
        if not sparse.issparse(values) and self.forms is not None:
            used, forms = self.forms
            for rows in blocks(values.shape[1], len(used), 2**18):
                block = values[used, rows]
                scores[:, rows] += [np.einsum("ij,ij->j", form @ block, block) for form in forms]
            listed = self.terms.is_triple
        if not listed.any():
            return scores
        products, weights = self.terms[listed], self.weights[:, listed]
        if sparse.issparse(values):
            return scores + weights @ products.evaluate(values)
        for rows in blocks(values.shape[1], 1, 1024):
            block = values[:, rows]
            for part in blocks(len(products), block.shape[1], 2**16):
                scores[:, rows] += weights[:, part] @ products[part].evaluate(block)
        return scores

    def on_rows(self, values: Matrix, table: Table) -> Floats:
        """Return the scores (outputs, rows) of a table whose function `values` are known."""
        scores = self.evaluate(values) + sum(
            lookup.on_rows(values, table) for lookup in self.lookups
        )
        for offsets in self.offsets if table.has_missing else ():
            scores = scores - offsets.regions.sum_unobserved(offsets.scores, table)
        return scores

    def coefficients(self, functions: BasisFunctions) -> tuple[Floats, Floats]:
        """Return the weights and the intercept, in the units of X if there are no products."""
        if self.is_product.any():
            return self.weights, self.intercept
        weights = self.weights / functions.scale[self.terms.first]
        return weights, self.intercept - weights @ functions.centre[self.terms.first]

    def scores(self, functions: BasisFunctions, table: Table) -> Floats:
        """Return the scores (outputs, rows) of a table, working on a block of rows at a time."""
        is_linear = functions.is_identity and self.terms.are_the_functions(len(functions))
        if is_linear and not (table.has_missing or self.lookups):
            weights, intercept = self.coefficients(functions)
            if table.values.dtype == float:
                return (table.values @ weights.T + intercept).T
            parts = blocks(table.n_rows, table.n_features, 2**16)
            return (np.vstack([table.values[part] @ weights.T for part in parts]) + intercept).T
        width = table.values.nnz // table.n_rows + 1 if table.is_sparse else len(functions)
        pieces = (table.take(part) for part in blocks(table.n_rows, width, 2**21))
        return np.hstack([self.on_rows(functions.transform(piece), piece) for piece in pieces])
