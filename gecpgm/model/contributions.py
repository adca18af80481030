"""Splitting a score exactly among a baseline, features and interactions, imputed ones included.

Each basis function of a missing column is filled by its own mean, since the score needs E f(x),
not f(E x). With P the inverse of the regressors' penalised covariance, the missing regressors m
have the mean -inv(P[m, m]) P[m, o] x[o], so one inverse serves every pattern of missing columns.

A "part" is one feature's main effect or one interaction. Parts are numbered with the features
first.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gecpgm.common.types import TINY, Bools, Floats, Ints, Matrix
from gecpgm.data import Table
from gecpgm.data.table import blocks
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.polynomial import Lookup, Polynomial
from gecpgm.model.terms import ALONE, Terms, as_dense

# The ridge penalty of purification's regressions, as a share of each function's variance. It is
# needed because a number and its first cosine are nearly collinear.
PURIFICATION_RIDGE = 1e-4


@dataclass(frozen=True)
class Filling:
    """The regressions that impute a missing feature's basis functions from the observed ones."""

    features: Ints  # those that training never saw missing
    regressors: Ints  # functions
    targets: Ints  # functions
    precision: Floats  # (regressors, regressors)
    slopes: Floats  # (targets, regressors)

    def values(self, functions: BasisFunctions, table: Table) -> Matrix:
        """Return the function values (functions, rows) of a preprocessed table, after imputing."""
        values = functions.transform(table)
        for rows, is_missing in self.patterns(functions, table):
            values = as_dense(values)
            absent = is_missing[functions.owner]
            wanted = absent[self.targets]
            known = values[np.ix_(self.regressors, rows)] - functions.mean[self.regressors, None]
            slopes = self.on_observed(self.slopes[wanted], absent)
            values[np.ix_(self.targets[wanted], rows)] += slopes @ known
        return values

    def patterns(self, functions: BasisFunctions, table: Table) -> Iterator[tuple[Ints, Bools]]:
        """Yield each group of rows that lack the same features, and a mask of those features.

        Only rows that have something to impute are included.
        """
        if not table.has_missing:
            return
        absent = np.zeros(table.values.shape, bool)
        absent[:, self.features] = np.isnan(table.dense(self.features))
        alike: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(absent[:, functions.owner[self.targets]].any(axis=1)).tolist():
            alike.setdefault(absent[row].tobytes(), []).append(row)
        yield from ((np.array(rows), absent[rows[0]]) for rows in alike.values())

    def on_observed(self, slopes: Floats, absent: Bools) -> Floats:
        """Turn slopes on all the regressors into slopes on those that are not `absent`."""
        lost = absent[self.regressors]
        precision = self.precision[lost]
        through_lost = np.linalg.solve(precision[:, lost], slopes[:, lost].T).T @ precision
        return np.where(lost, 0, slopes - through_lost)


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
    u, v, w = owner.astype(np.int64)[terms.factors]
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

    def own_slopes(self, output: int) -> Floats:
        """Return the weight of each centred function in its own feature's part."""
        pairs, mean = self.model.terms.is_pair, self.functions.mean
        terms, weights = self.model.terms[pairs], self.model.weights[output, pairs]
        slopes = self.model.linear_weights(len(mean))[output]
        slopes += np.bincount(terms.first, weights * mean[terms.second], len(mean))
        slopes += np.bincount(terms.second, weights * mean[terms.first], len(mean))
        if self.purification is not None:
            np.add.at(slopes, self.entries[1], self.purification.weights[output])
        return slopes

    def centred(self, values: Matrix) -> Floats:
        return as_dense(values) - self.functions.mean[:, None]

    def _linear(self, output: int) -> sparse.csr_array:
        """Return the weight (parts, functions) of each centred function in each part."""
        weights, parts = self.own_slopes(output), self.functions.owner
        functions = np.arange(len(parts))
        if self.purification is not None:
            weights = np.append(weights, -self.purification.weights[output])
            parts = np.append(parts, self.n_features + self.entries[0])
            functions = np.append(functions, self.entries[1])
        return sparse.csr_array((weights, (parts, functions)), (self.n_parts, len(self.functions)))

    def of_values(self, centred: Floats, output: int, by_feature: bool = False) -> Floats:
        """Return what the terms add to `of`, from centred function values.

        Lookups and the corrections for missing values are left out, since they need the table.
        """
        shares = self.by_feature if by_feature else sparse.eye_array(self.n_parts, format="csr")
        terms, mean = self.model.terms, self.functions.mean[:, None]
        scores = shares @ self._linear(output) @ centred
        if self.purification is not None:
            scores -= shares @ self.purification.means[output, :, None]
        if by_feature and self.model.forms is not None:
            used, forms = self.model.forms  # each factor gets half, so no pair needs a row
            owners = shares[:, self.functions.owner[used]]
            scores += owners @ (centred[used] * (forms[output] @ centred[used]))
        else:
            scores += self._products(terms.is_pair, centred, output, shares)
        if terms.is_triple.any():
            scores += self._products(terms.is_triple, centred + mean, output, shares)
            scores -= self._products(terms.is_triple, mean, output, shares)
        return scores

    def _products(self, chosen: Bools, values: Floats, output: int, shares: Matrix) -> Floats:
        """Sum some weighted products within each part, and multiply by `shares`.

        Products of one part that differ only in their first function are summed over it before they
        are multiplied by the others.
        """
        terms, parts = self.model.terms[chosen], self.term_parts[chosen]
        others, (other,) = Terms.merge([Terms.of(terms.second, terms.third)])
        keys = parts * len(others) + other
        _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
        weights = self.model.weights[output, chosen]
        summing = sparse.csr_array((weights, (group, terms.first)), (len(firsts), len(values)))
        gather, others = shares[:, parts[firsts]], others[other[firsts]]
        scores = np.empty((shares.shape[0], values.shape[1]))
        for rows in blocks(values.shape[1], len(firsts), 2**22):
            scores[:, rows] = gather @ (
                summing @ values[:, rows] * others.evaluate(values[:, rows])
            )
        return scores

    def of(self, table: Table, output: int, *, by_feature: bool = False) -> Floats:
        """Return each part's contribution to one output, of shape (parts, rows).

        With `by_feature` the shape is (features, rows), and each interaction is shared among its
        features.
        """
        scores = np.empty((self.n_features if by_feature else self.n_parts, table.n_rows))
        for rows in self.functions.row_blocks(table.n_rows, 2**20):
            piece = table.take(rows)
            centred = self.centred(self.values(piece))
            scores[:, rows] = self.on_rows(centred, piece, output, by_feature)
        return scores

    def on_rows(
        self, centred: Floats, table: Table, output: int, by_feature: bool = False
    ) -> Floats:
        """Return `of` for a table whose `centred` function values are known."""
        scores = self.of_values(centred, output, by_feature)
        for lookup in self.model.lookups:
            added, part = lookup.on_rows(centred, table)[output], self.part_of(lookup)
            if by_feature and part >= self.n_features:
                scores[self.members[part - self.n_features, :2]] += added / 2
            else:
                scores[part] += added
        for offsets in self.model.offsets if table.has_missing else ():
            regions = offsets.regions
            per_feature = sparse.diags_array(offsets.scores[output] / regions.sizes)
            shares = per_feature @ regions.unobserved(table)
            scores[: self.n_features] -= (regions.membership(self.n_features).T @ shares).toarray()
        return scores

    def weight_norms(self) -> Floats:
        """Return the norm of each interaction's weights, a measure of strength without data."""
        squares = (self.model.weights**2).mean(axis=0)
        return np.bincount(self.term_parts, squares, self.n_parts)[self.n_features :] ** 0.5


def credited(parts: Contributions, table: Table, output: int, *, by_feature: bool) -> Floats:
    """Return the contributions, with those of imputed features moved to the observed ones.

    A filled feature's own effect is linear in the observed basis functions, so it splits exactly
    among their features. Its share of any interaction follows, in proportion to those pieces.
    """
    contributions = parts.of(table, output, by_feature=by_feature)
    filling, functions, n_features = parts.filling, parts.functions, parts.n_features
    if filling is None:
        return contributions
    own_slopes = parts.own_slopes(output)[filling.targets]
    sum_by_feature = np.arange(n_features)[:, None] == functions.owner[filling.regressors]
    for rows, is_missing in filling.patterns(functions, table):
        filled = np.intersect1d(np.flatnonzero(is_missing), functions.owner[filling.targets])
        scores = contributions[:, rows]
        if not by_feature:
            touched = n_features + np.flatnonzero(np.isin(parts.members, filled).any(axis=1))
            scores[:n_features] += parts.by_feature[:, touched] @ scores[touched]
            scores[touched] = 0
        known = parts.centred(functions.transform(table.take(rows)))[filling.regressors]
        by_target = (filled[:, None] == functions.owner[filling.targets]) * own_slopes
        slopes = filling.on_observed(by_target @ filling.slopes, is_missing[functions.owner])
        for j, through in zip(filled, slopes, strict=True):
            pieces = sum_by_feature @ (through[:, None] * known)  # (features, rows)
            shares = np.abs(pieces) / np.abs(pieces).sum(axis=0).clip(TINY)
            moved = pieces + shares * (scores[j] - pieces.sum(axis=0))
            scores[:n_features] += moved
            scores[j] = np.where(shares.any(axis=0), 0, scores[j])
        contributions[:, rows] = scores
    return contributions
