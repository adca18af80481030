"""Building the smooth model's blocks of terms from a table. Nothing here looks at the classes."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data import Sample
from gecpgm.data.privacy import round_between
from gecpgm.data.table import quantiles
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.smooth.blocks import (
    NO_TERMS,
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
from gecpgm.model.functions import BasisFunctions, Kind, Primitives
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.primitives import Primitive
from gecpgm.model.terms import Terms, as_dense

N_COSINES = 8
MAX_INDICATORS = 48  # a category with more levels gets a lookup
MAX_MULTIPLIED = 256  # functions that are multiplied with each other

# Most of a score is expected to be straight. The rows can overrule each of these many times over.
_CONSTANT = Hyperprior(2.0)
_LINES = Hyperprior(5.0, tie=1.0, departure=0.5)
_CURVES = Hyperprior(1.0, tie=1.0, departure=1.25)
_CELLS = Hyperprior(0.5)
_CLIQUE = Hyperprior(0.5)
_PRODUCTS = Hyperprior(1.0, tie=0.67, departure=0.5)

_PAIRED_COSINES = 4  # of a number, in the products of all pairs
PAIRED_LEVELS = 16  # the commonest of a category, which enter products; all of them have `Slopes`
# A curved clique gets as many cosines as leave this many rows for each term, up to so many terms.
_ROWS_A_TERM, _CURVED_TERMS = 10, 81
_JUMP = 2.0  # the prior deviation of a step or a code, in log odds, under a variance of 1
_LEAST_PAIRED_ROWS = 3  # a rarer level says nothing about a product
_VALUE_BESIDE_COSINES = 0.5  # the first cosine is nearly a second value
_MAX_BINS, _ROWS_A_BIN = 255, 16
_FLAT = 1e-9  # the variance of a function that only rounding moves
# A component is divided by its variance to this power, where 0.5 would whiten it fully, after
# this share of the mean variance is added, so that no direction of pure noise is blown up.
_WHITENING_POWER, _WHITENING_FLOOR = 0.4, 0.02

STRAIGHT, CURVED, BINS = "straight", "curved", "bins"
Blocks = dict[Hashable, Block]


class Name(NamedTuple):
    """The key of a tested block: the features that it is of, and its form.

    A single feature's form is a `Primitive` or BINS. That of a pair or a triple is STRAIGHT, CURVED
    if its products include cosines, or `Slopes`.
    """

    clique: Clique
    form: Hashable


class Slopes(NamedTuple):
    """A slope for each level of a category, on one straight function of another feature."""

    category: int
    place: int  # of the function, among its feature's


def learn_functions(
    sample: Sample,
    dates: Collection[int],
    indicate_missing: bool,
    primitives: Primitives | None = None,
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
        clips=True,
        dates=dates,
        primitives=primitives,
    )


class SmoothBasis:
    """Builds the blocks of terms that the smooth model can use on one sample.

    A `shape` in its methods is an array with a relative prior deviation for each basis function,
    where 0 leaves the function out.
    """

    def __init__(self, data: Expansion) -> None:
        self.data, functions, sample = data, data.functions, data.sample
        self.values = functions.transform(sample.table, SINGLE)
        self.owner, self.n_features = functions.owner, sample.table.n_features
        self._shares = sample.weights / sample.weights.sum()
        squares, means = (v @ self._shares.astype(SINGLE) for v in (self.values**2, self.values))
        varies = squares - means**2 > _FLAT + 1e-5 * means**2
        # One indicator stands for two levels, so it counts for both.
        is_alone = np.diff(functions.starts)[self.owner] == 1
        levels = np.where(is_alone, np.sqrt(2), 1.0)
        self.straight = varies * np.choose(functions.kind, [1.0, levels, 0.0, np.sqrt(2), 0.0])
        self.straight /= np.sqrt(squares.clip(1))  # only a sparse column can be large
        # Dividing cosine k by k penalises a curve's squared slope.
        self._curved = varies * (functions.kind == Kind.COSINE) / functions.index.clip(1)
        self.is_curved = np.bincount(self.owner, self._curved, self.n_features) > 0
        self._pairable = _is_pairable(functions, sample.weights.sum())
        if sparse.issparse(self.values):  # two rare columns are hardly ever non-zero together
            filled = (self.values != 0) @ self._shares
            self._pairable &= filled**2 * sample.weights.sum() >= _LEAST_PAIRED_ROWS
        self._of_primitives, self._of_cycles = (
            np.zeros(len(functions)),
            np.zeros(len(functions), bool),
        )
        for _, primitive, span in functions.spans:
            self._of_primitives[span] = (primitive.frequencies <= 2) / primitive.frequencies
            self._of_cycles[span] = primitive.cycle is not None
        self._shapes: dict[int, Floats] = {}
        self._binned: dict[int, Cells | None] = {}

    def paired(self, n_cosines: int) -> Floats:
        """Return each function's relative prior deviation in products, with up to `n_cosines`."""
        if n_cosines not in self._shapes:
            has_cosines = self.is_curved[self.owner] & (n_cosines > 0)
            straight = (
                self._pairable * self.straight * np.where(has_cosines, _VALUE_BESIDE_COSINES, 1)
            )
            cosines = self._curved * (self.data.functions.index <= n_cosines)
            self._shapes[n_cosines] = straight + cosines + self._of_primitives
        return self._shapes[n_cosines]

    @cached_property
    def plain(self) -> Floats:
        """The shape of the straight functions that may enter products, without primitives."""
        return self._pairable * self.straight

    def additive(self) -> Blocks:
        """Return the blocks of main effects: intercept, lines, curves and wide categories."""
        n_levels = self.data.sample.table.n_levels
        lines = self.straight * (n_levels[self.owner] <= MAX_INDICATORS)
        main_effects: Blocks = {"constant": self._constant()}
        for name, shape, prior in (("lines", lines, _LINES), ("curves", self._curved, _CURVES)):
            if len(used := np.flatnonzero(shape)):
                block = Block(
                    self.values[used], shape[used], prior, Terms.of(used), self.owner[used]
                )
                main_effects[name] = block.normalised(self._shares)
        for j in np.flatnonzero(n_levels > MAX_INDICATORS).tolist():
            main_effects["cells", j] = self._cells(j)
        return main_effects

    def _constant(self) -> Block:
        return Constant(np.ones((1, len(self._shares)), SINGLE), np.ones(1), _CONSTANT)

    def block(self, name: Name, most_terms: float, cycles: bool) -> Block | None:
        """Return a tested block; or None if it has no term, or more than `most_terms`.

        A pair or a triple multiplies its features' cycles only if `cycles`.
        """
        (j, *others), form = name
        if isinstance(form, Primitive):
            return self._primitive(j, form)
        if isinstance(form, Slopes):
            starts = self.data.functions.starts
            times = starts[sum(name.clique) - form.category] + form.place
            return self._cells(form.category, times=int(times))
        if form == BINS:
            return self._bins(j)
        n_terms = min(self.data.sample.weights.sum() / _ROWS_A_TERM, _CURVED_TERMS)
        n_cosines = max(round(n_terms ** (1 / (1 + len(others)))) - 1, 4 - len(others))
        shape = self.paired(n_cosines * (form == CURVED)) * (cycles | ~self._of_cycles)
        factors = [np.flatnonzero((self.owner == each) & (shape > 0)) for each in name.clique]
        if not 0 < math.prod(map(len, factors)) <= most_terms:
            return None
        deviations = reduce(np.multiply.outer, [shape[positions] for positions in factors]).ravel()
        return self._clique_block(Terms.products(factors), deviations)

    def _primitive(self, feature: int, primitive: Primitive) -> Block:
        """Return a primitive's block. Until it is among the basis functions, it has no terms."""
        functions = self.data.functions
        held = [
            np.r_[span] for j, each, span in functions.spans if (j, each) == (feature, primitive)
        ]
        if held:
            values, terms = self.values[held[0]], Terms.of(held[0])
        else:
            column = self.data.sample.table.column(feature)
            values = primitive(
                np.where(np.isin(column, functions.codes_of(feature)), np.nan, column)
            )
            values, terms = np.nan_to_num(values - np.nanmean(values, 1, keepdims=True)), NO_TERMS
        block = Block(
            values.astype(SINGLE, copy=False), _JUMP / primitive.frequencies, _CLIQUE, terms
        )
        return block if primitive.cycle is None else block.normalised(self._shares)

    def _cells(self, feature: int, edges: Floats | None = None, times: int | None = None) -> Cells:
        table, terms = self.data.sample.table, NO_TERMS
        edges = np.arange(table.n_levels[feature] - 1) + 0.5 if edges is None else edges
        if times is not None:
            terms = Terms.of(*np.sort([self.data.functions.starts[feature], times])[:, None])
        ones = np.ones(len(edges) + 1)
        empty = Cells(None, ones, _CELLS, terms, feature=feature, edges=edges, times=times)
        return empty.on_table(table, self.values)

    def _bins(self, feature: int) -> Cells | None:
        """Return a number's bins, if it has enough values for them to be finer than its cosines."""
        if feature not in self._binned:
            sample, spline = self.data.sample, self.data.functions.splines[feature]
            edges = _bin_edges(sample.table.column(feature), sample.weights)
            ends = spline.knots[[0, -1] if spline.fades else []]  # later dates are in no bin
            is_fine = len(edges) > N_COSINES
            self._binned[feature] = (
                self._cells(feature, np.union1d(edges, ends)) if is_fine else None
            )
        return self._binned[feature]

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
        shape = shape * ~self._of_cycles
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
        shape = self.plain * np.isin(self.owner, features)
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
    """Return which functions may enter products: all but rare levels."""
    is_level = functions.kind == Kind.LEVEL
    share = functions.centre + functions.mean
    by_share = np.lexsort((-share * is_level, functions.owner))
    rank = np.argsort(by_share) - functions.starts[functions.owner]
    rare = (share * n_rows < _LEAST_PAIRED_ROWS) | (rank >= PAIRED_LEVELS)
    return ~(is_level & rare)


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
