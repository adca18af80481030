"""Building the smooth model's blocks of terms from a table. Nothing here looks at the classes."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data import Sample
from gecpgm.data.privacy import round_between
from gecpgm.data.table import quantiles
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.smooth.blocks import (
    SINGLE,
    Block,
    Cells,
    Constant,
    Hyperprior,
    Products,
    Whitened,
)
from gecpgm.fitting.smooth.laplace import MAX_FACTORED
from gecpgm.fitting.smooth.rules import Clique
from gecpgm.model.functions import BasisFunctions, Kind
from gecpgm.model.matrices import as_dense
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import Terms

N_COSINES = 8
MAX_INDICATORS = 48  # a category with more levels gets a lookup
MAX_MULTIPLIED = 256  # functions that are multiplied with each other

# Most of a score is expected to be straight. The rows can overrule each of these many times over.
_CONSTANT = Hyperprior(2.0)
_LINES = Hyperprior(5.0, tie=1.0, own=0.5)
_CURVES = Hyperprior(1.0, tie=1.0, own=1.25)
_CELLS = Hyperprior(0.5)
_CLIQUE = Hyperprior(0.5)
_PRODUCTS = Hyperprior(1.0, tie=0.67, own=0.5)

_PAIRED_COSINES = 4  # of a number, in the products of all pairs
_PAIRED_LEVELS = 16  # the commonest levels of a category, which alone enter products
_LEAST_PAIRED_ROWS = 3  # a rarer level says nothing about a product
_VALUE_BESIDE_COSINES = 0.5  # the first cosine is nearly a second value
_MAX_BINS, _ROWS_A_BIN = 255, 16
_FLAT = 1e-9  # the variance of a function that only rounding moves
# A component is divided by its variance to this power, where 0.5 would whiten it fully, after
# this share of the mean variance is added, so that no direction of pure noise is blown up.
_WHITENING_POWER, _WHITENING_FLOOR = 0.4, 0.02

Blocks = dict[Hashable, Block]


def learn_functions(
    sample: Sample, dates: Collection[int], indicate_missing: bool, least_scale: float = 0
) -> BasisFunctions:
    """Learn centred, standardised functions. Sparse columns are left as they are."""
    dense = not sample.table.is_sparse
    return BasisFunctions.learn(
        sample,
        standardize=dense,
        n_cosines=N_COSINES * dense,
        centre_levels=True,
        indicate_missing=indicate_missing and dense,
        max_levels=MAX_INDICATORS,
        least_scale=least_scale,
        dates=dates,
    )


class SmoothBasis:
    """Builds the blocks of terms that the smooth model can use on one sample.

    A `shape` in its methods is an array with a relative prior deviation for each basis function,
    where 0 leaves the function out.
    """

    def __init__(self, data: Expansion) -> None:
        self.data, functions, sample = data, data.functions, data.sample
        self.values = data.values.astype(SINGLE)
        self.owner, self.n_features = functions.owner, sample.table.n_features
        self._shares = sample.weights / sample.weights.sum()
        squares = data.values**2 @ self._shares
        varies = squares - (data.values @ self._shares) ** 2 > _FLAT
        # One indicator stands for two levels, so it counts for both.
        is_alone = np.diff(functions.starts)[self.owner] == 1
        levels = np.where(is_alone, np.sqrt(2), 1.0)
        self.straight = varies * np.choose(functions.kind, [1.0, levels, 0.0, np.sqrt(2)])
        self.straight /= np.sqrt(squares.clip(1))  # only a sparse column can be large
        # Dividing cosine k by k penalises a curve's squared slope.
        self._curved = varies * (functions.kind == Kind.COSINE) / functions.index.clip(1)
        self.is_curved = np.bincount(self.owner, self._curved, self.n_features) > 0
        self._pairable = _is_pairable(functions, sample.weights.sum())
        if sparse.issparse(data.values):  # two rare columns are hardly ever non-zero together
            filled = (data.values != 0) @ self._shares
            self._pairable &= filled**2 * sample.weights.sum() >= _LEAST_PAIRED_ROWS
        self._shapes: dict[int, Floats] = {}

    def paired(self, n_cosines: int) -> Floats:
        """Return each function's relative prior deviation in products, with up to `n_cosines`."""
        if n_cosines not in self._shapes:
            has_cosines = self.is_curved[self.owner] & (n_cosines > 0)
            straight = (
                self._pairable * self.straight * np.where(has_cosines, _VALUE_BESIDE_COSINES, 1)
            )
            cosines = self._curved * (self.data.functions.index <= n_cosines)
            self._shapes[n_cosines] = straight + cosines
        return self._shapes[n_cosines]

    def additive(self) -> Blocks:
        """Return the blocks of main effects: intercept, lines, curves and wide categories."""
        n_levels = self.data.sample.table.n_levels
        lines = self.straight * (n_levels[self.owner] <= MAX_INDICATORS)
        found: Blocks = {"constant": self._constant()}
        for name, shape, prior in (("lines", lines, _LINES), ("curves", self._curved, _CURVES)):
            if len(used := np.flatnonzero(shape)):
                block = Block(
                    self.values[used], shape[used], prior, Terms.of(used), self.owner[used]
                )
                found[name] = block.normalised(self._shares)
        for j in np.flatnonzero(n_levels > MAX_INDICATORS).tolist():
            found["cells", j] = self._cells(j, np.arange(n_levels[j] - 1) + 0.5)
        return found

    def _constant(self) -> Block:
        return Constant(np.ones((1, len(self._shares)), SINGLE), np.ones(1), _CONSTANT)

    def _cells(self, feature: int, edges: Floats) -> Cells:
        empty = Cells(None, np.ones(len(edges) + 1), _CELLS, feature=feature, edges=edges)
        return empty.on_table(self.data.sample.table)

    @cached_property
    def bins(self) -> Blocks:
        """A block of bins for each number that has enough values to be finer than its cosines."""
        sample, found = self.data.sample, Blocks()
        for j in np.flatnonzero(self.is_curved).tolist():
            if len(edges := _bin_edges(sample.table.column(j), sample.weights)) > N_COSINES:
                if (spline := self.data.functions.splines[j]).fades:  # later dates are in no bin
                    edges = np.union1d(edges, spline.knots[[0, -1]])
                found["cells", j] = self._cells(j, edges)
        return found

    def clique(self, clique: Clique, n_cosines: int, most_terms: float) -> Block | None:
        """Return the block of products of one function from each feature of a clique.

        It is None if there is no such product, or more than `most_terms`.
        """
        starts, shape = self.data.functions.starts, self.paired(n_cosines)
        factors = [starts[j] + np.flatnonzero(shape[starts[j] : starts[j + 1]]) for j in clique]
        if not 0 < math.prod(map(len, factors)) <= most_terms:
            return None
        deviations = reduce(np.multiply.outer, [shape[own] for own in factors]).ravel()
        return self._clique_block(Terms.products(factors), deviations)

    def products_in(self, polynomial: Polynomial) -> Blocks:
        """Return a block of the products of two features that a polynomial holds."""
        terms = polynomial.terms[polynomial.is_product]
        terms = terms[self.owner[terms.first] != self.owner[terms.second]]
        return {"given": self._clique_block(terms, np.ones(len(terms)))} if len(terms) else {}

    def ridge(self, terms: Terms, deviations: Floats) -> Blocks:
        """Return an intercept and some terms under one variance, as ridge regression has."""
        values = terms.evaluate(self.data.values)
        centres = None if sparse.issparse(values) else values @ self._shares
        if centres is not None:
            values -= centres[:, None]
        tamed = deviations / np.sqrt((values**2 @ self._shares).clip(1))  # columns may be unscaled
        block = Block(values.astype(SINGLE), tamed, _LINES, terms, centres=centres)
        return {"constant": self._constant(), "terms": block.normalised(self._shares)}

    def _clique_block(self, terms: Terms, deviations: Floats) -> Block:
        block = Block(terms.evaluate(self.values), deviations, _CLIQUE, terms)
        return block.normalised(self._shares)

    def strongest(self, shape: Floats, relevance: Floats, most: float) -> Floats:
        """Return `shape` with 0 for all but the most relevant features, up to `most` functions."""
        order = np.argsort(-relevance, kind="stable")
        sizes = np.bincount(self.owner, shape > 0, self.n_features)[order]
        return shape * np.isin(self.owner, order[np.cumsum(sizes) <= most])

    def all_pairs(self, relevance: Floats, forbidden: Collection[Clique]) -> Blocks:
        """Return the products of all pairs of functions.

        A wide table gives up its finest cosines first, and then its least relevant features.
        """
        shapes = (self.paired(n_cosines) for n_cosines in range(_PAIRED_COSINES, 0, -1))
        shape = next((s for s in shapes if np.count_nonzero(s) <= MAX_MULTIPLIED), self.paired(0))
        used = np.flatnonzero(self.strongest(shape, relevance, MAX_MULTIPLIED))
        features = self.owner[used]
        if len(np.unique(features)) < 2:
            return {}
        allowed = np.ones((len(used), len(used)), bool)
        for u, v in forbidden:
            allowed[np.ix_(features == u, features == v)] = False
        values, allowed = as_dense(self.values[used]), allowed & allowed.T
        block = Products(values, shape[used], _PRODUCTS, Terms.of(used), features, allowed=allowed)
        return {"all pairs": block.normalised(self._shares)}

    def whitened_pairs(self, features: Ints) -> Blocks:
        """Return the products of the principal components of some features' lines.

        The components are scaled toward equal variance, so that the small differences between
        correlated columns can interact too.
        """
        shape = self.paired(0) * np.isin(self.owner, features)
        if len(used := np.flatnonzero(shape)) < 2:
            return {}
        values, (rows, shares) = as_dense(self.values[used]), draw_rows(self._shares, MAX_FACTORED)
        drawn = values[:, rows] * shape[used, None] * np.sqrt(shares)
        vectors, sizes, _ = np.linalg.svd(drawn, full_matrices=False)
        floor = _WHITENING_FLOOR * (sizes @ sizes) / len(used)
        mixing = (vectors * (sizes**2 + floor) ** -_WHITENING_POWER).T * shape[used]
        components, ones = mixing.astype(SINGLE) @ values, np.ones(len(sizes))
        every = np.ones((len(sizes), len(sizes)), bool)
        block = Whitened(components, ones, _CLIQUE, Terms.of(used), allowed=every, mixing=mixing)
        return {"whitened pairs": block.normalised(self._shares)}


def _is_pairable(functions: BasisFunctions, n_rows: float) -> Bools:
    """Return which functions may enter products: not missing indicators, nor rare levels."""
    is_level = functions.kind == Kind.LEVEL
    share = functions.centre + functions.mean
    by_share = np.lexsort((-share * is_level, functions.owner))
    rank = np.argsort(by_share) - functions.starts[functions.owner]
    rare = (share * n_rows < _LEAST_PAIRED_ROWS) | (rank >= _PAIRED_LEVELS)
    return (functions.kind != Kind.MISSING) & ~(is_level & rare)


def _bin_edges(column: Floats, weights: Floats) -> Floats:
    """Return bin edges at a column's quantiles, giving any very common value its own bin."""
    seen = ~np.isnan(column)
    n_bins = min(round(weights[seen].sum()) // _ROWS_A_BIN, _MAX_BINS)
    if n_bins <= N_COSINES:
        return np.empty(0)
    distinct, inverse = np.unique(column[seen], return_inverse=True)
    last: Ints = np.arange(len(distinct) - 1)  # the last value of each bin but the last
    if len(distinct) > n_bins:
        mass = np.bincount(inverse, weights[seen])
        heavy = np.flatnonzero(mass > mass.sum() / n_bins)
        mass[heavy] = 0
        n_others = max(n_bins - 2 * len(heavy), 1)
        levels = np.arange(1, n_others) / n_others
        cuts = quantiles(np.arange(float(len(distinct))), mass + _FLAT, levels).astype(int)
        last = np.intersect1d(last, np.concatenate([cuts, heavy, heavy - 1]))
    return round_between(distinct[last], distinct[last + 1])
