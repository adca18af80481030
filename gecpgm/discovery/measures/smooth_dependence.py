"""Measure linear and nonlinear dependence between numeric and categorical columns.

The measure is the mutual information given the class, less one nat for each parameter, as in
`corrected`.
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
from gecpgm.discovery.measures.corrected import bic_penalty, parameters_after_aic

_KEPT_BASES = 64  # of given features, which bounds their memory
_MAX_ROWS = 30_000  # shared among the classes; a correlation is then known to about 0.01
_MAX_CELLS = 2**24  # of the rows that are kept; their functions then take 800 MB
_FEW_ROWS = 10.0  # correlations in a class of about this size are shrunk towards 0
_RIDGE = 1e-6  # keeps the information between repeated columns finite
_BLOCK_ENTRIES = 2**18  # correlations computed at a time, over all the classes
_COPIED_ENTRIES = 2**24  # values of a block's functions, which are copied to be multiplied


class _Block(NamedTuple):
    """A batch of features of one kind, with equally many basis functions each."""

    features: Ints
    nonlinear: bool  # numbers with more functions than the linear one
    functions: Ints  # (functions of a feature, features): their positions among all functions
    n_linear: Floats  # (classes, features): 1 where the first function varies in the class
    n_varying: Floats  # (classes, features): how many of the functions do


class SmoothDependence:
    """Dependence between columns, from the correlations of their basis functions in each class.

    A number's basis is a few functions of its rank, and a category's is its indicators. A pair is
    scored by the best of four models under BIC: linear in both columns, nonlinear in the first,
    nonlinear in the second, and nonlinear in both. Pairs are measured a block at a time, in the
    same way whatever the table's width, and whether it is dense or sparse.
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
        self._aic_penalty = self._shares / self._totals  # per parameter of a class, in nats per row
        self._shrinkage = 1 - _RIDGE - (_FEW_ROWS / (self._totals + _FEW_ROWS)) ** 2
        self._given = lru_cache(_KEPT_BASES)(partial(bases, kept, splits=splits, given=True))
        self._functions, self._varies, self._sizes = stacked_bases(kept, splits)
        self._nonlinear = (table.n_levels == NUMERIC) & (self._sizes > 1)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._values_a_function = sum(own.size for own in self._functions) // self._sizes.sum()

    def _block(self, features: Ints) -> _Block:
        functions = self._starts[features] + np.arange(self._sizes[features[0]])[:, None]
        varies = self._varies[:, functions]
        nonlinear = bool(self._nonlinear[features[0]])
        return _Block(features, nonlinear, functions, varies[:, 0], varies.sum(axis=1))

    def _blocks(self, features: Ints, n_functions: int) -> Iterator[_Block]:
        """Split features into blocks of at most about `n_functions` functions."""
        most = min(n_functions, _COPIED_ENTRIES // max(self._values_a_function, 1))
        kinds = np.where(self._nonlinear, self._sizes, -self._sizes)[features]
        for kind in np.unique(kinds):
            alike = features[kinds == kind]
            for part in blocks(len(alike), abs(kind), most):
                yield self._block(alike[part])

    def _centred(self, functions: Ints) -> list[Floats]:
        """Return the chosen basis functions, centred: a (functions, rows) array for each class."""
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
                np.ascontiguousarray(own.T * shrinkage)
                for own, shrinkage in zip(centred, self._shrinkage, strict=True)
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
        products *= self._shrinkage[:, None, None]
        diagonal = np.arange(products.shape[1])
        n_given = np.count_nonzero(products[:, diagonal, diagonal][:, : -du - dv], axis=1)
        products[:, diagonal, diagonal] = 1
        # The last rows of the Cholesky factor hold the pair's covariance given the rest.
        tail = np.linalg.cholesky(products)[:, -dv:, -dv - du :]
        root = np.linalg.cholesky(tail @ tail.transpose(0, 2, 1))
        cross = np.linalg.solve(root, tail[:, :, :du]).transpose(0, 2, 1)
        # Each function regressed out costs a row, which inflates chance correlations.
        cross *= np.sqrt(np.maximum(1 - n_given / self._totals, 0))[:, None, None]
        nats, aic = self._best(cross.reshape(-1, du, 1, dv, 1), left, right)
        return nats.item(), parameters_after_aic(aic.item() * self._n_rows, self._n_rows)

    def _best(self, cross: Floats, u: _Block, v: _Block) -> tuple[Floats, Floats]:
        """Return each pair's corrected information under its best model, and the correction.

        The axes of the correlations `cross` are: class, function of u, u, function of v, v.
        """
        squares = cross**2
        with_all_of_u = squares.sum(axis=1)
        # A linear term is one function, so its one canonical correlation is a sum of squares.
        linear = []
        if u.nonlinear and v.nonlinear:
            linear.append((squares[:, 0, :, 0], u.n_linear, v.n_linear))
        if u.nonlinear:
            linear.append((squares[:, 0].sum(axis=2), u.n_linear, v.n_varying))
        if v.nonlinear:
            linear.append((with_all_of_u[:, :, 0], u.n_varying, v.n_linear))
        nats = [self._nats(explained) for explained, _, _ in linear]
        aic = [(du.T * self._aic_penalty) @ dv for _, du, dv in linear]
        aic.append((u.n_varying.T * self._aic_penalty) @ v.n_varying)
        bic = bic_penalty(self._n_rows) * np.array(aic)
        total = with_all_of_u.sum(axis=2)
        if 1 in (len(u.functions), len(v.functions)):
            nats.append(self._nats(total))
        elif u.nonlinear and v.nonlinear:
            to_beat = (nats - bic[:-1]).max(axis=0) + bic[-1]
            nats.append(self._nonlinear_information(cross, total, to_beat))
        else:
            by_pair = cross.transpose(0, 2, 4, 1, 3)
            nats.append(self._nats(np.linalg.eigvalsh(_gram(by_pair))).sum(axis=-1))
        best, best_aic, best_score = nats[0], aic[0], nats[0] - bic[0]
        for own, own_aic, penalty in zip(nats[1:], aic[1:], bic[1:], strict=True):
            better = own - penalty > best_score
            best, best_aic = np.where(better, own, best), np.where(better, own_aic, best_aic)
            best_score = np.maximum(best_score, own - penalty)
        return best - best_aic, best_aic

    def _nonlinear_information(self, cross: Floats, total: Floats, to_beat: Floats) -> Floats:
        """Return the nonlinear information between pairs of numbers; 0 if below `to_beat`.

        Only the largest canonical correlation counts: the others repeat it, and would make
        two effects of one cause seem closer to each other than to the cause.
        """
        # No eigenvalue exceeds the trace `total`, nor the Frobenius norm, which is tighter but
        # slower. Together they spare most pairs the decomposition.
        most = self._shrinkage[:, None] ** 2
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
        """Convert squared correlations to Gaussian mutual information, averaged over classes."""
        return -0.5 * np.einsum("k,k...->...", self._shares, np.log1p(-squared_correlations))


def _gram(matrices: Floats) -> Floats:
    """Return M M' or M' M, whichever is smaller, for each matrix M of a stack."""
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
