"""Splitting an additive model's score exactly among a baseline, features and interactions.

A "part" is one feature's main effect or one interaction. Parts are numbered with the features
first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.data import Table
from gecpgm.data.table import blocks
from gecpgm.model.filling import Filling
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.lookups import Lookup
from gecpgm.model.matrices import as_dense
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import ALONE, Terms

# The ridge penalty of purification's regressions, as a share of each function's variance. It is
# needed because a number and its first cosine are nearly collinear.
PURIFICATION_RIDGE = 1e-4
_DENSE_FORM = 50  # a matrix of product weights is dense if one entry in this many is used


class Purification(NamedTuple):
    """The shifts that leave in each interaction only what its features cannot explain alone.

    Each of `Contributions.entries` moves its weight times a centred function from an
    interaction to the function's own feature. The score stays as it is.
    """

    weights: Floats  # (outputs, entries)
    means: Floats  # (outputs, parts)


def interactions_of(terms: Terms, functions: BasisFunctions) -> tuple[Ints, Ints]:
    """Return the sets of features that some terms multiply, and the part of each term.

    The sets have the shape (interactions, 3), padded with ALONE. Parts number the features first,
    and then these sets.
    """
    n_features, owner = len(functions.zero_or_one), np.append(functions.owner, ALONE)
    u, v, w = (
        owner[factor].astype(np.int64, copy=False)
        for factor in (terms.first, terms.second, terms.third)
    )
    base = n_features + 1
    keys = np.where((v != ALONE) & (u != v), base + (u * base + v) * base + w + 1, u)
    # Neighbouring terms are mostly of one set, so only the first of each run is sorted.
    runs = np.flatnonzero(np.diff(keys, prepend=-1))
    distinct, at = np.unique(np.append(np.arange(n_features), keys[runs]), return_inverse=True)
    sets = np.column_stack(np.unravel_index(distinct[n_features:] - base, (base, base, base)))
    parts = np.repeat(at[n_features:], np.diff(runs, append=len(keys)))
    return sets - np.array([0, 0, 1], np.intp), parts


@dataclass(frozen=True)
class Contributions:
    """Computes what each feature and each interaction adds to a row's score.

    Everything is measured from the mean row, so shifting a column changes nothing. With A and B the
    means of a and b:

    w a b = w (a - A)(b - B) + w B (a - A) + w A (b - B) + w A B: a pair's part, two features'
    parts, and the baseline's. The correction for a region with no observed feature is shared
    among that region's features.
    """

    model: Polynomial
    functions: BasisFunctions
    purification: Purification | None = None
    filling: Filling | None = None

    def values(self, table: Table) -> Matrix:
        """Return the basis functions' values (functions, rows), with missing columns filled in."""
        if self.filling is None:
            return self.functions.transform(table)
        return self.filling.values(self.functions, table)

    def scores(self, table: Table) -> Floats:
        """Return the scores (outputs, rows), which the baseline and the parts sum to."""
        if self.filling is None or not table.has_missing:
            return self.model.scores(self.functions, table)
        pieces = (table.take(rows) for rows in self.functions.row_blocks(table.n_rows, 2**21))
        return np.hstack([self.model.on_rows(self.values(piece), piece) for piece in pieces])

    @property
    def n_features(self) -> int:
        return len(self.functions.zero_or_one)

    @cached_property
    def _places(self) -> tuple[Ints, Ints]:
        return interactions_of(self.model.terms, self.functions)

    @property
    def members(self) -> Ints:
        """The features of each interaction, of shape (interactions, 3), padded with ALONE."""
        return self._places[0]

    @property
    def term_parts(self) -> Ints:
        """For each term, the number of the feature or interaction that it belongs to."""
        return self._places[1]

    @property
    def interactions(self) -> list[tuple[int, ...]]:
        return [(u, v) if w == ALONE else (u, v, w) for u, v, w in self.members.tolist()]

    def part_of(self, lookup: Lookup) -> int:
        """Return a lookup's feature; or for slopes their pair, which has a term to mark it."""
        if lookup.times is None:
            return lookup.feature
        pair = sorted([lookup.feature, self.functions.owner[lookup.times]])
        return self.n_features + int((self.members == [*pair, ALONE]).all(axis=1).argmax())

    @property
    def n_parts(self) -> int:
        return self.n_features + len(self.members)

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """Two arrays that pair each interaction with each basis function of its features."""
        interaction, slot = (self.members != ALONE).nonzero()
        features, starts = self.members[interaction, slot], self.functions.starts
        sizes = np.diff(starts)[features]
        shifts = np.repeat(starts[features] - (np.cumsum(sizes) - sizes), sizes)
        return np.repeat(interaction, sizes), shifts + np.arange(sizes.sum())

    @cached_property
    def baseline(self) -> Floats:
        at_mean = self.model.evaluate(self.functions.mean[:, None])[:, 0]
        return at_mean + (0 if self.purification is None else self.purification.means.sum(axis=1))

    @cached_property
    def by_feature(self) -> sparse.csr_array:
        """The (features, parts) matrix that shares each interaction evenly among its features."""
        held = self.members != ALONE
        shares = np.repeat(1 / held.sum(axis=1), held.sum(axis=1))
        shape = (self.n_features, len(self.members))
        shared = sparse.csr_array((shares, (self.members[held], held.nonzero()[0])), shape)
        return sparse.hstack([sparse.eye_array(self.n_features), shared], format="csr")

    @cached_property
    def _paired(self) -> tuple[Ints, Ints]:
        return self.model.terms[self.model.terms.is_pair].paired_functions()

    def _upper(self, output: int) -> Matrix:
        """Return the upper triangular W for which the products of two functions sum to a' W a.

        Here a holds the values of the functions in `_paired`.
        """
        weights, size = self.model.weights[output, self.model.terms.is_pair], len(self._paired[0])
        if size**2 > _DENSE_FORM * len(weights):
            return sparse.csr_array((weights, tuple(self._paired[1])), (size, size))
        upper = np.zeros((size, size))
        upper[tuple(self._paired[1])] = weights
        return upper

    def _slopes(self, output: int, upper: Matrix) -> Floats:
        slopes, used = self.model.linear_weights(len(self.functions))[output], self._paired[0]
        slopes[used] += upper @ self.functions.mean[used] + self.functions.mean[used] @ upper
        return slopes

    def own_slopes(self, output: int) -> Floats:
        """Return the weight of each centred function in its own feature's part."""
        slopes = self._slopes(output, self._upper(output))
        if self.purification is not None:
            np.add.at(slopes, self.entries[1], self.purification.weights[output])
        return slopes

    def centred(self, values: Matrix) -> Floats:
        return as_dense(values) - self.functions.mean[:, None]

    @cached_property
    def _sum_by_owner(self) -> sparse.csr_array:
        ones = np.ones(len(self.functions))
        return sparse.csr_array((ones, np.arange(len(ones)), self.functions.starts))

    def of_values(self, centred: Floats, output: int) -> Floats:
        """Return the contributions (parts, rows) of the terms, from centred function values.

        Lookups and the corrections for missing values are left out, since they need the table.
        """
        upper, terms = self._upper(output), self.model.terms
        slopes, found = self._slopes(output, upper), np.zeros((self.n_parts, centred.shape[1]))
        if sparse.issparse(upper):
            self._add_terms(found, terms.is_pair, centred, output)
        else:
            self._add_form(found, upper, centred)
        if (triples := terms.third != ALONE).any():
            mean = self.functions.mean[:, None]
            self._add_terms(found, triples, centred + mean, output)
            at_mean = np.zeros((self.n_parts, 1))
            self._add_terms(at_mean, triples, mean, output)
            found -= at_mean
        if self.purification is not None:
            weights, means = self.purification
            shape = (len(self.members), len(centred))
            moved = sparse.csr_array((weights[output], self.entries), shape)
            found[self.n_features :] -= moved @ centred
            slopes += moved.sum(axis=0)
            found -= means[output, :, None]
        found[: self.n_features] += (self._sum_by_owner * slopes).tocsr() @ centred
        return found

    def _of_values_by_feature(self, centred: Floats, output: int) -> Floats:
        """Return each feature's contribution, (features, rows), with interactions shared evenly.

        It equals ``by_feature @ of_values``, but builds no row for each pair.
        """
        upper, used, terms = self._upper(output), self._paired[0], self.model.terms
        slopes, found = self._slopes(output, upper), np.zeros((self.n_features, centred.shape[1]))
        if (triples := terms.third != ALONE).any():
            shares = self.by_feature[:, self.term_parts[triples]]
            weights, mean = self.model.weights[output, triples, None], self.functions.mean[:, None]
            at_mean = terms[triples].evaluate(mean)
            for rows in blocks(centred.shape[1], len(weights), 2**22):
                products = terms[triples].evaluate(centred[:, rows] + mean) - at_mean
                found[:, rows] += shares @ (weights * products)
        if self.purification is not None:
            shape = (len(self.members), len(centred))
            moved = sparse.csr_array((self.purification.weights[output], self.entries), shape)
            found -= (self.by_feature[:, self.n_features :] @ moved) @ centred
            found -= (self.by_feature @ self.purification.means[output])[:, None]
            slopes += moved.sum(axis=0)
        by_function = centred * slopes[:, None]
        by_function[used] += centred[used] * ((upper + upper.T) @ centred[used]) / 2
        return found + self._sum_by_owner @ by_function

    def _add_terms(self, found: Floats, chosen: np.ndarray, values: Floats, output: int) -> None:
        terms, weights = self.model.terms[chosen], self.model.weights[output, chosen]
        places = self.term_parts[chosen], np.arange(len(terms))
        gather = sparse.csr_array((weights, places), (self.n_parts, len(terms)))
        for rows in blocks(values.shape[1], len(terms), 2**22):
            found[:, rows] += gather @ terms.evaluate(values[:, rows])

    @cached_property
    def _stretches(self) -> list[tuple[slice, Ints]]:
        """For each feature in `_paired`, its slice of those functions and its products' parts.

        The parts are those of its products with each function from its own first one on, or -1 for
        none.
        """
        owner, (i, j) = self.functions.owner[self._paired[0]], self._paired[1]
        part = np.full((len(owner), len(owner)), -1)
        part[i, j] = self.term_parts[self.model.terms.is_pair]
        starts = np.flatnonzero(np.diff(owner, prepend=-1, append=-1))
        parts = np.maximum.reduceat(part, starts[:-1]) if len(owner) else part
        return [
            (slice(a, b), own[a:]) for a, b, own in zip(starts, starts[1:], parts, strict=False)
        ]

    def _add_form(self, found: Floats, upper: Floats, centred: Floats) -> None:
        values = centred[self._paired[0]]
        for own, parts in self._stretches:
            if len(partners := np.flatnonzero(parts >= 0)):
                rows = own.start + partners
                products = (upper[own, rows].T @ values[own]) * values[rows]
                firsts = np.flatnonzero(np.diff(parts[partners], prepend=-1))
                gather = sparse.csr_array(
                    (np.ones(len(rows)), np.arange(len(rows)), np.append(firsts, len(rows)))
                )
                found[parts[partners[firsts]]] += gather @ products

    def of(self, table: Table, output: int, *, by_feature: bool = False) -> Floats:
        """Return each part's contribution to one output, of shape (parts, rows).

        With `by_feature` the shape is (features, rows), and each interaction is shared among its
        features.
        """
        return self._of_blocks(table, self._centred_blocks(table), output, by_feature)

    def of_each_output(self, table: Table) -> Iterator[Floats]:
        """Yield the contributions (parts, rows) to each output in turn.

        The basis functions are evaluated once, and held in memory for all the rows.
        """
        centred = list(self._centred_blocks(table))
        for output in range(len(self.model.intercept)):
            yield self._of_blocks(table, centred, output, by_feature=False)

    def _centred_blocks(self, table: Table) -> Iterator[tuple[slice, Floats]]:
        for rows in self.functions.row_blocks(table.n_rows, 2**20):
            yield rows, self.centred(self.values(table.take(rows)))

    def _of_blocks(
        self, table: Table, centred: Iterable[tuple[slice, Floats]], output: int, by_feature: bool
    ) -> Floats:
        found = np.zeros((self.n_features if by_feature else self.n_parts, table.n_rows))
        split = self._of_values_by_feature if by_feature else self.of_values
        for rows, values in centred:
            found[:, rows] = split(values, output)
            for lookup in self.model.lookups:
                added, part = lookup.on_rows(values, table.take(rows))[output], self.part_of(lookup)
                if by_feature and part >= self.n_features:
                    found[self.members[part - self.n_features, :2], rows] += added / 2
                else:
                    found[part, rows] += added
        for offsets in self.model.offsets if table.has_missing else ():
            regions = offsets.regions
            each = sparse.diags_array(offsets.scores[output] / regions.sizes)
            shares = each @ regions.unobserved(table)
            found[: self.n_features] -= (regions.membership(self.n_features).T @ shares).toarray()
        return found

    def weight_norms(self) -> Floats:
        """Return the norm of each interaction's weights, a measure of strength without data."""
        squares = (self.model.weights**2).mean(axis=0)
        return np.bincount(self.term_parts, squares, self.n_parts)[self.n_features :] ** 0.5
