"""Dependence given the class between numbers, straight or curved, and categories.

Like the measure for categories alone, it is information less one nat for each parameter.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.data import Sample
from gecpgm.data.table import NUMERIC, blocks
from gecpgm.discovery.measures.bases import bases, stacked_bases
from gecpgm.discovery.measures.corrected import bic_price, unpaid

_KEPT_BASES = 64  # of given features, which bounds their memory
_MAX_ROWS = 30_000  # shared among the classes; a correlation is then known to about 0.01
_MAX_CELLS = 2**24  # of the rows that are kept; their functions then take 800 MB
_FEW_ROWS = 10.0  # correlations in a class of about this size are shrunk towards 0
_RIDGE = 1e-6  # keeps the information between repeated columns finite
_BLOCK_ENTRIES = 2**18  # correlations computed at a time, over all the classes
_COPIED_ENTRIES = 2**24  # values of a block's functions, which are copied to be multiplied


class _Block(NamedTuple):
    """Features of one kind that have equally many functions, so that they fill one array."""

    features: Ints
    curved: bool  # numbers with more functions than the straight one
    functions: Ints  # (functions of a feature, features): their positions among all functions
    n_straight: Floats  # (classes, features): 1 where the first function varies in the class
    n_varying: Floats  # (classes, features): how many of the functions do


class SmoothDependence:
    """In each class, a number is a few functions of its rank and a category its indicators.

    A pair is scored by the best of four models under BIC: straight, either one a curve of
    the other, and every function against every function. Pairs are measured a block at a
    time, in the same way whatever the table's width, and whether it is dense or sparse.
    """

    def __init__(self, sample: Sample) -> None:
        table, present = sample.table, np.flatnonzero(sample.class_totals)
        self.n_features, self._n_rows = table.n_features, float(sample.weights.sum())
        self._shares = sample.class_totals[present] / self._n_rows
        members = _rows_by_class(sample, present)
        kept = sample.take(np.concatenate(members))
        splits = np.cumsum([len(rows) for rows in members])[:-1]
        weights = np.split(kept.weights, splits)
        self._totals = np.array([w.sum() for w in weights])
        self._constants = [np.sqrt(w / w.sum()) for w in weights]
        self._paid = self._shares / self._totals  # by a parameter of each class, in nats a row
        self._trust = 1 - _RIDGE - (_FEW_ROWS / (self._totals + _FEW_ROWS)) ** 2
        self._given = lru_cache(_KEPT_BASES)(partial(bases, kept, splits=splits, given=True))
        self._functions, self._varies, self._sizes = stacked_bases(kept, splits)
        self._curved = (table.n_levels == NUMERIC) & (self._sizes > 1)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._values_a_function = sum(own.size for own in self._functions) // self._sizes.sum()

    def _block(self, features: Ints) -> _Block:
        functions = self._starts[features] + np.arange(self._sizes[features[0]])[:, None]
        varies = self._varies[:, functions]
        curved = bool(self._curved[features[0]])
        return _Block(features, curved, functions, varies[:, 0], varies.sum(axis=1))

    def _blocks(self, features: Ints, n_functions: int) -> Iterator[_Block]:
        """Split features into blocks of at most about `n_functions` functions."""
        most = min(n_functions, _COPIED_ENTRIES // max(self._values_a_function, 1))
        kinds = np.where(self._curved, self._sizes, -self._sizes)[features]
        for kind in np.unique(kinds):
            alike = features[kinds == kind]
            for part in blocks(len(alike), abs(kind), most):
                yield self._block(alike[part])

    def _centred(self, functions: Ints) -> list[Floats]:
        """Return these functions in each class, as dense arrays of shape (functions, rows)."""
        return [
            _dense_and_centred(stored[functions.ravel()], constant)
            for stored, constant in zip(self._functions, self._constants, strict=True)
        ]

    def pairs(self, features: Ints, upper: bool = False) -> Floats:
        found = np.zeros((len(features), self.n_features))
        entries = _BLOCK_ENTRIES // len(self._shares)
        for left in self._blocks(features, math.isqrt(entries)):
            # A product of functions is their correlation as soon as one of them is centred.
            centred = self._centred(left.functions)
            shrunk = [
                np.ascontiguousarray(own.T * trust)
                for own, trust in zip(centred, self._trust, strict=True)
            ]
            rows = np.searchsorted(features, left.features)
            others = np.arange(left.features[0] if upper else 0, self.n_features)
            for right in self._blocks(others, entries // left.functions.size):
                theirs = (stored[right.functions.ravel()] for stored in self._functions)
                cross = np.array([a @ b for a, b in zip(theirs, shrunk, strict=True)])
                cross = cross.reshape(-1, *right.functions.shape, *left.functions.shape)
                found[np.ix_(rows, right.features)] = self._best(cross, right, left)[0].T
        return found

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        left, right = self._block(np.array([u])), self._block(np.array([v]))
        du, dv = len(left.functions), len(right.functions)
        pair = self._centred(np.vstack([left.functions, right.functions]))
        by_class = zip(*map(self._given, given), pair, strict=True)
        products = np.array([rows @ rows.T for rows in map(np.vstack, by_class)])
        products *= self._trust[:, None, None]
        diagonal = np.arange(products.shape[1])
        spent = np.count_nonzero(products[:, diagonal, diagonal][:, : -du - dv], axis=1)
        products[:, diagonal, diagonal] = 1
        # The last rows of the Cholesky factor hold the pair's covariance given the rest.
        tail = np.linalg.cholesky(products)[:, -dv:, -dv - du :]
        root = np.linalg.cholesky(tail @ tail.transpose(0, 2, 1))
        cross = np.linalg.solve(root, tail[:, :, :du]).transpose(0, 2, 1)
        # Each function regressed out costs a row, which inflates chance correlations.
        cross *= np.sqrt(np.maximum(1 - spent / self._totals, 0))[:, None, None]
        nats, paid = self._best(cross.reshape(-1, du, 1, dv, 1), left, right)
        return nats.item(), unpaid(paid.item() * self._n_rows, self._n_rows)

    def _best(self, cross: Floats, u: _Block, v: _Block) -> tuple[Floats, Floats]:
        """Return each pair's best model's net information, and what it paid.

        The axes of the correlations `cross` are: class, function of u, u, function of v, v.
        """
        squares = cross**2
        with_all_of_u = squares.sum(axis=1)
        # A straight number is one function, so its one canonical correlation is a sum of squares.
        straight = []
        if u.curved and v.curved:
            straight.append((squares[:, 0, :, 0], u.n_straight, v.n_straight))
        if u.curved:
            straight.append((squares[:, 0].sum(axis=2), u.n_straight, v.n_varying))
        if v.curved:
            straight.append((with_all_of_u[:, :, 0], u.n_varying, v.n_straight))
        nats = [self._nats(explained) for explained, _, _ in straight]
        paid = [(du.T * self._paid) @ dv for _, du, dv in straight]
        paid.append((u.n_varying.T * self._paid) @ v.n_varying)
        prices = bic_price(self._n_rows) * np.array(paid)
        total = with_all_of_u.sum(axis=2)
        if 1 in (len(u.functions), len(v.functions)):
            nats.append(self._nats(total))
        elif u.curved and v.curved:
            to_beat = (nats - prices[:-1]).max(axis=0) + prices[-1]
            nats.append(self._between_curves(cross, total, to_beat))
        else:
            by_pair = cross.transpose(0, 2, 4, 1, 3)
            nats.append(self._nats(np.linalg.eigvalsh(_gram(by_pair))).sum(axis=-1))
        best, its_payment, its_score = nats[0], paid[0], nats[0] - prices[0]
        for own, payment, price in zip(nats[1:], paid[1:], prices[1:], strict=True):
            better = own - price > its_score
            best, its_payment = np.where(better, own, best), np.where(better, payment, its_payment)
            its_score = np.maximum(its_score, own - price)
        return best - its_payment, its_payment

    def _between_curves(self, cross: Floats, total: Floats, to_beat: Floats) -> Floats:
        """Return the information between all functions of two numbers; 0 if below `to_beat`.

        Only the largest canonical correlation counts: the others repeat it, and would make
        two effects of one cause seem closer to each other than to the cause.
        """
        # No eigenvalue exceeds the trace `total`, nor the Frobenius norm, which is tighter but
        # dearer. Together they spare most pairs the decomposition.
        most = self._trust[:, None] ** 2
        us, vs = np.nonzero(self._nats(np.minimum(total, most[:, None])) >= to_beat)
        nats = np.zeros(to_beat.shape)
        if len(us):
            explained = _gram(cross.transpose(0, 2, 4, 1, 3)[:, us, vs])
            norms = np.linalg.norm(explained, axis=(2, 3))
            needed = self._nats(np.minimum(norms, most)) >= to_beat[us, vs]
            largest = np.linalg.eigvalsh(explained[:, needed])[..., -1]
            nats[us[needed], vs[needed]] = self._nats(largest)
        return nats

    def _nats(self, squared_correlations: Floats) -> Floats:
        """Return Gaussian information, averaged over the classes on the first axis."""
        return -0.5 * np.einsum("k,k...->...", self._shares, np.log1p(-squared_correlations))


def _gram(matrices: Floats) -> Floats:
    """Return matrices whose eigenvalues are the squared singular values of these."""
    if matrices.shape[-2] > matrices.shape[-1]:
        matrices = matrices.swapaxes(-1, -2)
    return matrices @ matrices.swapaxes(-1, -2)


def _dense_and_centred(functions: Matrix, constant: Floats) -> Floats:
    if not sparse.issparse(functions):
        return functions
    return functions.toarray() - np.outer(functions @ constant, constant)


def _rows_by_class(sample: Sample, classes: Ints) -> list[Ints]:
    """Return each class's rows, or a random draw of them if the table is large."""
    stored_in_a_row = max(sample.table.values.size / len(sample), 1)
    in_all = min(_MAX_ROWS, _MAX_CELLS / stored_in_a_row)
    most = max(int(in_all) // len(classes), int(_FEW_ROWS**2))
    members = [np.flatnonzero(sample.y == k) for k in classes]
    return [rows[draw_rows(np.ones(len(rows)), most)[0]] for rows in members]
