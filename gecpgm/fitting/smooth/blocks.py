"""Blocks: the groups of terms that share one prior variance, and enter or leave together."""

from __future__ import annotations

from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import numpy as np

from gecpgm._types import Floats, Ints, Matrix
from gecpgm.encoding import Sample
from gecpgm.encoding.table import NUMERIC, quantiles
from gecpgm.model.functions import BasisFunctions, Kind
from gecpgm.model.terms import Terms

N_COSINES = 8
MAX_INDICATORS = 48  # a category with more levels gets a lookup
PAIRED_LEVELS = 16  # the commonest levels of a category, which alone enter products
_LEAST_PAIRED_ROWS = 3  # a rarer level says nothing about a product
_COARSE_COSINES = 3
_MAX_BINS = 255
_FEW_ROWS = 300  # single precision saves no time on so few
_ROWS_FOR_BINS = 2000  # with fewer, the cosines resolve all that the rows can
_CONSTANT = 1e-9  # the variance of a function that only rounding moves

Clique = tuple[int, ...]


class Detail(IntEnum):
    STRAIGHT = 0  # a number's value, or a category's levels
    COARSE = 1  # the first cosines
    FINE = 2  # the other cosines
    LOOKUP = 3
    MISSING = 4


class Block(NamedTuple):
    features: Clique
    detail: Detail


class Factor(NamedTuple):
    """Some functions of one feature, scaled so that their variances sum to 1."""

    functions: Ints
    scales: Floats


def learn_functions(sample: Sample, indicate_missing: bool) -> BasisFunctions:
    """Centred and standardised. Sparse columns are only scaled, and get no curves."""
    dense = not sample.table.is_sparse
    return BasisFunctions.learn(
        sample,
        standardize=dense,
        n_cosines=N_COSINES * dense,
        centre_levels=True,
        indicate_missing=indicate_missing and dense,
        max_levels=MAX_INDICATORS,
    )


class SmoothBasis:
    """Every block that a table offers. Nothing here looks at the classes.

    Cosine k is scaled by 1 / k, which penalises a function's squared slope.
    """

    def __init__(self, sample: Sample, functions: BasisFunctions, values: Matrix) -> None:
        self.functions, self.n_features = functions, sample.table.n_features
        shares = (sample.weights / sample.weights.sum()).astype(values.dtype)
        self._variances = ((values * values) @ shares - (values @ shares) ** 2).astype(float)
        kind, index, owner = functions.kind, functions.index, functions.owner
        self._scales = np.where(kind == Kind.COSINE, 1 / index.clip(1), 1.0)
        varies = self._variances > _CONSTANT
        is_wide = sample.table.n_levels[owner] > MAX_INDICATORS
        straight = varies & np.isin(kind, (Kind.VALUE, Kind.LEVEL))
        cosine = varies & (kind == Kind.COSINE)
        coarse = cosine & (index <= _COARSE_COSINES)
        self.mains = {
            Detail.STRAIGHT: self._normalised(straight & ~is_wide),
            Detail.COARSE: self._normalised(coarse),
            Detail.FINE: self._normalised(cosine & ~coarse),
            Detail.MISSING: self._normalised(varies & (kind == Kind.MISSING)),
        }
        straight &= is_pairable(functions, sample.weights.sum())
        self.is_curved = np.bincount(owner[cosine], minlength=self.n_features) > 0
        uncurved = straight & ~self.is_curved[owner]
        self.paired = {
            Detail.STRAIGHT: self._normalised(straight),
            Detail.COARSE: self._normalised(uncurved | coarse),
            Detail.FINE: self._normalised(uncurved | cosine),
        }
        self.edges = _lookup_edges(sample, self.is_curved)
        self._terms: dict[Block, tuple[Terms, Floats]] = {}

    def _normalised(self, chosen: np.ndarray) -> Floats:
        """A scale for each function, 0 if it is not chosen."""
        scales, owner = self._scales * chosen, self.functions.owner
        totals = np.bincount(owner, scales**2 * self._variances)
        return scales / np.sqrt(totals.clip(_CONSTANT))[owner]

    def factor(self, feature: int, scales: Floats) -> Factor:
        start, stop = self.functions.starts[feature : feature + 2]
        own = start + scales[start:stop].nonzero()[0]
        return Factor(own, scales[own])

    def terms(self, block: Block) -> tuple[Terms, Floats]:
        """A dense block's terms, and their prior scales."""
        if block not in self._terms:
            self._terms[block] = self._product(block)
        return self._terms[block]

    def _product(self, block: Block) -> tuple[Terms, Floats]:
        table = self.mains if len(block.features) == 1 else self.paired
        factors = [self.factor(j, table[block.detail]) for j in block.features]
        terms = Terms.products([factor.functions for factor in factors])
        scales = reduce(np.multiply.outer, [factor.scales for factor in factors]).ravel()
        if block.detail == Detail.FINE and len(factors) > 1:
            # The products of coarse functions alone are the COARSE block's.
            is_fine = self.paired[Detail.COARSE][terms.factors[: len(factors)]] == 0
            new = is_fine.any(axis=0)
            return terms[new], scales[new]
        return terms, scales


def is_pairable(functions: BasisFunctions, n_rows: float) -> np.ndarray:
    """Products leave out missing indicators and rare levels, which too few rows inform."""
    is_level = functions.kind == Kind.LEVEL
    share = functions.centre + functions.mean
    by_share = np.lexsort((-share * is_level, functions.owner))
    rank = np.argsort(by_share) - functions.starts[functions.owner]
    rare = (share * n_rows < _LEAST_PAIRED_ROWS) | (rank >= PAIRED_LEVELS)
    return (functions.kind != Kind.MISSING) & ~(is_level & rare)


def working_precision(values: Matrix) -> Matrix:
    """Single, unless the rows are so few that it would save nothing."""
    return values.astype(float if values.shape[1] <= _FEW_ROWS else np.float32, copy=False)


def _lookup_edges(sample: Sample, is_curved: np.ndarray) -> dict[int, Floats]:
    """Between the levels of each wide category; and on a long table, bins of each number."""
    table, edges = sample.table, dict[int, Floats]()
    for j in np.flatnonzero(table.n_levels > MAX_INDICATORS).tolist():
        edges[j] = np.arange(table.n_levels[j] - 1) + 0.5
    binned = is_curved & (table.n_levels == NUMERIC) & (len(sample) >= _ROWS_FOR_BINS)
    for j in np.flatnonzero(binned).tolist():
        column = table.column(j)
        seen = ~np.isnan(column)
        distinct, inverse = np.unique(column[seen], return_inverse=True)
        last = np.arange(len(distinct) - 1)  # the last value of each bin but the last
        if len(distinct) > _MAX_BINS:
            mass = np.bincount(inverse, sample.weights[seen])
            heavy = np.flatnonzero(mass > mass.sum() / _MAX_BINS)  # each gets a bin to itself
            mass[heavy] = 0
            levels = np.arange(1, _MAX_BINS - 2 * len(heavy)) / max(_MAX_BINS - 2 * len(heavy), 1)
            cuts = quantiles(np.arange(float(len(distinct))), mass + _CONSTANT, levels).astype(int)
            last = np.intersect1d(last, np.concatenate([cuts, heavy, heavy - 1]))
        edges[j] = distinct[last] / 2 + distinct[last + 1] / 2
    return edges
