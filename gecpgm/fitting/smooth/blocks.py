"""Blocks: groups of terms whose weights have one kind of normal prior.

A block holds the values of some functions on the training rows, and a prior deviation for each.
The solvers see standardised weights, which are the weights divided by their prior deviations.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from gecpgm.common.types import Bools, Floats, Ints, Matrix
from gecpgm.data.table import Table, blocks
from gecpgm.model.polynomial import Lookup, Polynomial, cells_of
from gecpgm.model.terms import Terms, as_dense, take_columns

SINGLE = np.float32  # of the functions' values: it halves the time and the memory
NO_TERMS = Terms.of(np.empty(0, np.intp))
_ROUNDING = 1e-7  # of single precision
_IN_CACHE = 2**17  # entries


class Hyperprior(NamedTuple):
    """The prior on a block's variances, before any label is seen."""

    variance: float  # the median of what the whole block adds to the variance of a score
    tie: float = 0.0  # the share of a feature's relevance that its log variance takes
    departure: float = 0.0  # the deviation of a feature's log variance from there


@dataclass(frozen=True, eq=False)
class Block:
    """A group of terms, one for each row of `values`, with a normal prior on their weights."""

    degree: ClassVar[int] = 1  # functions in a term

    values: Matrix  # (functions, rows)
    deviations: Floats  # (functions,)
    hyperprior: Hyperprior
    terms: Terms = NO_TERMS  # what the functions are in the finished model
    features: Ints | None = None  # each function's, if its variance depends on its feature
    centres: Floats | None = None  # (functions,), if each has had this taken off

    def __len__(self) -> int:
        return len(self.deviations)

    @property
    def scales(self) -> Floats:
        """The prior deviation of each weight."""
        return self.deviations

    @property
    def model_terms(self) -> Terms:
        """The term of each weight. The intercept and cells are no terms, and have none."""
        return self.terms

    def select(self, kept: Bools) -> Self:
        """Return the block of some of its functions. It must have `features`."""
        assert self.features is not None
        values, deviations = self.values[kept], self.deviations[kept]
        terms, features = self.terms[kept], self.features[kept]
        return replace(self, values=values, deviations=deviations, terms=terms, features=features)

    def take(self, rows: Ints) -> Self:
        return replace(self, values=take_columns(self.values, rows))

    def renumbered(self, positions: Ints) -> Self:
        """Return the block over other basis functions, given each old one's position."""
        return replace(self, terms=self.terms.renumbered(positions))

    def on_table(self, table: Table, functions: Matrix) -> Self:
        """Return the block on the rows of a table, whose basis functions are given."""
        return replace(self, values=self.terms.evaluate(functions))

    def mean_squares(self, shares: Floats) -> Floats:
        """Return the prior variance that each function adds to the rows' scores, on average."""
        return ((self.values**2 @ shares.astype(SINGLE)).T * self.deviations**2).T

    def mean_variance(self, shares: Floats) -> float:
        """Return the prior variance that the block adds to the score of the average row."""
        return float(self.mean_squares(shares).sum()) ** self.degree

    def normalised(self, shares: Floats) -> Self:
        """Return the block rescaled to add a prior variance of 1 to the average row's score."""
        size = self.mean_variance(shares) ** (0.5 / self.degree)
        return replace(self, deviations=self.deviations / (size or 1.0))

    @property
    def _scaled(self) -> Matrix:
        scaled = self.values * self.deviations.astype(SINGLE)[:, None]
        return scaled.tocsr() if sparse.issparse(scaled) else scaled

    def design(self, chosen: Ints | slice = slice(None)) -> Floats:
        """Return the chosen terms times their prior deviations, of shape (terms, rows)."""
        return as_dense(self.values[chosen]) * self.deviations[chosen, None].astype(SINGLE)

    def forward(self, standardised: Floats, wanted: Bools | None = None) -> Floats:
        """Return the scores, of shape (outputs, rows). Those that are not `wanted` may be 0."""
        return (standardised * self.scales).astype(SINGLE) @ self.values

    def adjoint(self, residuals: Floats) -> Floats:
        return self.values.dot(residuals.T.astype(SINGLE)).T * self.scales

    def kernel(self) -> Floats:
        """Return the prior covariance of the rows' scores."""
        scaled = self._scaled
        return as_dense(scaled.T @ scaled)

    def by_function(self, by_term: Floats) -> Floats:
        """Convert a number for each term to one for each function, by sharing among its factors."""
        return by_term

    def quadratic(self, matrix: Floats) -> Floats:
        """Return the diagonal of ``design @ matrix @ design.T``, summed for each function."""
        scaled = self._scaled
        parts = (scaled[group] for group in blocks(len(self), len(matrix), 2**20))
        return np.concatenate([(part * (part @ matrix)).sum(axis=1) for part in parts])

    def by_feature(self, weights: Floats, n_features: int) -> Matrix:
        """Return the sum of one output's terms that hold each feature: (features, rows)."""
        entries = weights.astype(SINGLE), (self.features, np.arange(len(weights)))
        return sparse.csr_array(entries, (n_features, len(weights))) @ self.values

    def polynomial(self, weights: Floats) -> Polynomial:
        intercept = np.zeros(len(weights)) if self.centres is None else -weights @ self.centres
        return Polynomial(self.model_terms, weights, intercept)

    def variances(self) -> Polynomial:
        """Return a polynomial whose weights are the prior variances of the model's terms."""
        return self.polynomial(self.scales[None] ** 2)


class Constant(Block):
    """The block that holds only the intercept."""

    def on_table(self, table: Table, functions: Matrix) -> Self:
        return replace(self, values=np.ones((1, functions.shape[1]), SINGLE))

    def polynomial(self, weights: Floats) -> Polynomial:
        return Polynomial(NO_TERMS, weights[:, :0], weights[:, 0])


@dataclass(frozen=True, eq=False)
class Cells(Block):
    """A block with a weight for each level of a wide category, or for each bin of a number.

    With `times`, the weights are slopes on that function, and one term of weight 0 marks the pair.
    """

    feature: int = field(kw_only=True)
    edges: Floats = field(kw_only=True)
    times: int | None = field(default=None, kw_only=True)

    @property
    def model_terms(self) -> Terms:
        return NO_TERMS

    def polynomial(self, weights: Floats) -> Polynomial:
        lookup, zeros = Lookup(self.feature, self.edges, weights, self.times), 0 * weights
        return Polynomial(self.terms, zeros[:, : len(self.terms)], zeros[:, 0], lookups=(lookup,))

    def renumbered(self, positions: Ints) -> Self:
        return self if self.times is None else replace(self, times=int(positions[self.times]))

    def on_table(self, table: Table, functions: Matrix) -> Self:
        """Return the block on a table's rows. A row whose value is missing is in no cell."""
        cells = cells_of(table.column(self.feature), self.edges)
        is_seen = cells < len(self)
        starts = np.append(0, np.cumsum(is_seen)).astype(np.int32)
        values = np.ones(starts[-1]) if self.times is None else functions[self.times, is_seen]
        entries = values.astype(SINGLE), cells[is_seen].astype(np.int32), starts
        return replace(self, values=sparse.csc_array(entries, (len(self), len(cells))))


@dataclass(frozen=True, eq=False)
class Products(Block):
    """A block with a weight for each product of two functions. The products are never stored.

    The kernel is the square of the functions' own, less the products that are not `allowed`.
    """

    degree: ClassVar[int] = 2

    allowed: Bools = field(kw_only=True)  # (functions, functions), symmetric

    def __len__(self) -> int:
        return len(self._pairs[0])

    @cached_property
    def _pairs(self) -> tuple[Ints, ...]:
        return np.triu(self.allowed).nonzero()

    @cached_property
    def scales(self) -> Floats:
        i, j = self._pairs
        return self.deviations[i] * self.deviations[j] * np.where(i == j, 1, np.sqrt(2))

    @property
    def model_terms(self) -> Terms:
        return Terms.of(*(self.terms.first[factor] for factor in self._pairs))

    def design(self, chosen: Ints | slice = slice(None)) -> Floats:
        i, j = (factor[chosen] for factor in self._pairs)
        return self.values[i] * self.values[j] * self.scales[chosen, None].astype(SINGLE)

    def _forms(self, weights: Floats) -> Floats:
        """Return a triangular W for each output, where W[i, j] weighs function i times j."""
        forms = np.zeros((len(weights), *self.allowed.shape), weights.dtype)
        i, j = self._pairs
        forms[:, i, j] = weights
        return forms

    @cached_property
    def _by_row(self) -> Floats:
        return self.values.T.copy()

    def _pieces(self, wanted: Bools) -> Iterator[tuple[Ints, Floats]]:
        """Yield the `wanted` rows and their function values, in chunks that fit in the cache."""
        rows = np.flatnonzero(wanted)
        for part in blocks(len(rows), len(self.values), _IN_CACHE):
            yield rows[part], self._by_row.take(rows[part], axis=0)

    def forward(self, standardised: Floats, wanted: Bools | None = None) -> Floats:
        forms = self._forms((standardised * self.scales).astype(SINGLE))
        scores = np.zeros((len(forms), self.values.shape[1]), SINGLE)
        wanted = np.ones(scores.shape, bool) if wanted is None else wanted
        for by_row, form, is_wanted in zip(scores, forms, wanted, strict=True):
            for rows, values in self._pieces(is_wanted):
                by_row[rows] = np.einsum("ij,ij->i", values @ form, values)
        return scores

    def adjoint(self, residuals: Floats) -> Floats:
        sums = np.zeros((len(residuals), *self.allowed.shape), SINGLE)
        for total, by_row in zip(sums, residuals.astype(SINGLE), strict=True):
            for rows, values in self._pieces(np.abs(by_row) > _ROUNDING * np.abs(by_row).max()):
                total += values.T @ (values * by_row[rows, None])
        i, j = self._pairs
        return sums[:, i, j] * self.scales

    @cached_property
    def _gram(self) -> Floats:
        return super().kernel()

    def _denied(self) -> list[tuple[Bools, Floats]]:
        """Return groups of functions, each with the values of those that it may not multiply."""
        patterns = {row.tobytes(): row for row in self.allowed[~self.allowed.all(axis=1)]}
        return [
            ((self.allowed == row).all(axis=1), self._scaled[~row]) for row in patterns.values()
        ]

    def kernel(self) -> Floats:
        kernel = self._gram**2
        for group, denied in self._denied():
            kernel -= (self._scaled[group].T @ self._scaled[group]) * (denied.T @ denied)
        return kernel

    def by_function(self, by_term: Floats) -> Floats:
        first, second = (np.bincount(factor, by_term, len(self.values)) for factor in self._pairs)
        return (first + second) / 2

    def quadratic(self, matrix: Floats) -> Floats:
        diagonal = np.vecdot(self._scaled @ (matrix * self._gram), self._scaled)
        for group, denied in self._denied():
            values = self._scaled[group]
            diagonal[group] -= np.vecdot(values @ (matrix * (denied.T @ denied)), values)
        return diagonal

    def by_feature(self, weights: Floats, n_features: int) -> Matrix:
        form = self._forms(weights[None].astype(SINGLE))[0]
        held = Block(
            (form + form.T) @ self.values * self.values,
            self.deviations,
            self.hyperprior,
            features=self.features,
        )
        return held.by_feature(np.ones(len(form)), n_features)


@dataclass(frozen=True, eq=False)
class Whitened(Products):
    """The products of some principal components, each of which is a sum of basis functions.

    Its weights are not those of the model's terms, which they only sum to.
    """

    mixing: Floats = field(kw_only=True)  # (components, `terms`)

    @property
    def model_terms(self) -> Terms:
        return NO_TERMS

    def on_table(self, table: Table, functions: Matrix) -> Self:
        return replace(self, values=self.mixing.astype(SINGLE) @ self.terms.evaluate(functions))

    def polynomial(self, weights: Floats) -> Polynomial:
        forms = self.mixing.T @ self._forms(weights) @ self.mixing
        i, j = np.triu_indices(len(self.terms))
        weights = (forms[:, i, j] + forms[:, j, i]) / np.where(i == j, 2, 1)
        terms = Terms.of(self.terms.first[i], self.terms.first[j])
        return Polynomial(terms, weights, np.zeros(len(weights)))

    def variances(self) -> Polynomial:
        return replace(self, mixing=self.mixing**2).polynomial(self.scales[None] ** 2)


def merged(separate: Sequence[Block]) -> list[Block]:
    """Join neighbouring dense blocks, so that one product serves them. Large ones gain nothing."""

    def is_plain(block: Block) -> bool:
        is_dense = block.degree == 1 and not sparse.issparse(block.values)
        return is_dense and block.values.size <= _IN_CACHE

    joined: list[Block] = []
    for plain, run in itertools.groupby(separate, is_plain):
        alike = list(run)
        if plain and len(alike) > 1:
            values = np.vstack([block.values for block in alike])
            deviations = np.concatenate([block.deviations for block in alike])
            alike = [Block(values, deviations, alike[0].hyperprior)]
        joined += alike
    return joined
