"""Measure linear and nonlinear dependence between numeric and categorical columns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import TINY, Floats, Ints, Matrix
from gecpgm.data import Sample
from gecpgm.data.table import NUMERIC, blocks
from gecpgm.densities.estimation import rows_by_cell
from gecpgm.discovery.measures.information import bic_penalty, parameters_after_aic
from gecpgm.discovery.measures.variables import MAX_LEVELS, Variable, recoded, starts_of
from gecpgm.model.terms import as_dense

_KEPT_BASES = 64  # of given features, which bounds their memory
_MAX_ROWS = 30_000  # shared among the classes; a correlation is then known to about 0.01
_MAX_CELLS = 2**24  # of the rows that are kept; their functions then take 800 MB
_FEW_ROWS = 10.0  # correlations in a class of about this size are shrunk towards 0
_RIDGE = 1e-6  # keeps the information between repeated columns finite
_BLOCK_ENTRIES = 2**18  # correlations computed at a time, over all the classes
_COPIED_ENTRIES = 2**24  # values of a block's functions, which are copied to be multiplied
_SPARSE_PRODUCT = 0.05  # with a larger share of values stored, a dense factor is the faster
_BATCH = 64, 400  # the least and most features measured against all the others at a time


class _Block(NamedTuple):
    """A batch of features of one kind, with equally many basis functions each."""

    places: Ints  # among the features that were split into blocks
    nonlinear: bool  # numbers with more functions than the linear one
    functions: Ints  # (classes, functions of a feature, features): positions in the class's stack
    n_varying: Ints  # (classes, features): how many of the functions are not 0 in the class


class SmoothDependence:
    """Dependence between columns, from the correlations of their basis functions in each class.

    A number's basis is a few functions of its rank, and a category's is its indicators. A pair is
    scored by the best of four models under BIC: linear in both columns, nonlinear in the first,
    nonlinear in the second, and nonlinear in both. Its strength is that model's mutual information,
    less one nat for each parameter, whatever the table's width and whether it is dense or sparse.
    """

    def __init__(self, sample: Sample) -> None:
        table, present = sample.table, np.flatnonzero(sample.class_totals)
        self.n_features, self._n_rows = table.n_features, float(sample.weights.sum())
        self.batch = int(np.clip(self.n_features // 16, *_BATCH))
        self._shares = sample.class_totals[present] / self._n_rows
        self._classes = _by_class(sample)
        self._totals = np.array([rows.weights.sum() for rows in self._classes])
        self._roots = [np.sqrt(rows.weights) for rows in self._classes]
        self._aic_penalty = self._shares / self._totals  # per parameter of a class, in nats per row
        self._shrinkage = 1 - _RIDGE - (_FEW_ROWS / (self._totals + _FEW_ROWS)) ** 2
        self._given = lru_cache(_KEPT_BASES)(self._given_bases)
        self._stacks, n_varying = zip(*map(_stacked_bases, self._classes), strict=True)
        self._n_varying = np.array(n_varying)
        self._starts, self._sizes = starts_of(self._n_varying), self._n_varying.max(axis=0).clip(1)
        self._nonlinear = (table.n_levels == NUMERIC) & (self._sizes > 1)
        self._values_a_function = sum(stack.size // stack.shape[0] for stack in self._stacks)

    def _given_bases(self, feature: int) -> list[Floats]:
        variables = (Variable.of(rows, feature).trimmed() for rows in self._classes)
        return [variable.basis(given=True) * np.sqrt(variable.weights) for variable in variables]

    def _blocks(self, features: Ints, n_functions: int) -> Iterator[_Block]:
        """Split features into blocks of at most about `n_functions` functions."""
        most = min(n_functions, _COPIED_ENTRIES // max(self._values_a_function, 1))
        kinds = np.where(self._nonlinear[features], self._sizes[features], -self._sizes[features])
        for kind in np.unique(kinds):
            alike = np.flatnonzero(kinds == kind)
            for part in blocks(len(alike), abs(kind), most):
                yield self._block(features, alike[part])

    def _block(self, features: Ints, places: Ints) -> _Block:
        chosen = features[places]
        steps, n_varying = np.arange(self._sizes[chosen[0]])[:, None], self._n_varying[:, chosen]
        # Where a feature has fewer functions in a class, the stack's last, which is 0, pads them.
        functions = np.where(steps < n_varying[:, None], self._starts[:, None, chosen] + steps, -1)
        return _Block(places, bool(self._nonlinear[chosen[0]]), functions, n_varying)

    def _gather(self, functions: Ints) -> Iterator[Matrix]:
        """Yield the chosen basis functions of each class, as (functions, rows)."""
        return (stack[rows.ravel()] for stack, rows in zip(self._stacks, functions, strict=True))

    def pairs(self, left: Ints, right: Ints) -> Floats:
        nats = np.zeros((len(left), len(right)))
        entries = _BLOCK_ENTRIES // len(self._shares)
        for v in self._blocks(left, math.isqrt(entries)):
            by_class = map(_factor, self._gather(v.functions), self._roots, self._shrinkage)
            factors, means = zip(*by_class, strict=True)
            for u in self._blocks(right, entries // v.functions[0].size):
                cross = np.empty((*u.functions.shape, *v.functions.shape[1:]))
                for k, functions in enumerate(self._gather(u.functions)):
                    product = as_dense(functions @ factors[k])
                    if sparse.issparse(functions):  # then they are not centred
                        product -= np.outer(functions @ self._roots[k], means[k])
                    cross[k] = product.reshape(cross.shape[1:])
                nats[np.ix_(v.places, u.places)] = self._best(cross, u, v)[0].T
        return nats

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        left, right = (self._block(np.array([u, v]), np.array([place])) for place in (0, 1))
        du, dv = self._sizes[u], self._sizes[v]
        functions = self._gather(np.hstack([left.functions, right.functions]))
        pair = map(_dense_and_centred, functions, self._roots)
        by_class = [np.vstack(rows) for rows in zip(*map(self._given, given), pair, strict=True)]
        n_given = np.array([len(rows) for rows in by_class]) - du - dv
        size = n_given.max() + du + dv
        products = np.zeros((len(by_class), size, size))
        for product, rows in zip(products, by_class, strict=True):
            product[-len(rows) :, -len(rows) :] = rows @ rows.T
        products *= self._shrinkage[:, None, None]
        products[:, range(size), range(size)] = 1
        # The last rows of the Cholesky factor hold the pair's covariance given the rest.
        tail = np.linalg.cholesky(products)[:, -dv:, -dv - du :]
        root = np.linalg.cholesky(tail @ tail.mT)
        cross = np.linalg.solve(root, tail[:, :, :du]).mT
        # Each function regressed out costs a row, which inflates chance correlations.
        cross *= np.sqrt(np.maximum(1 - n_given / self._totals, 0))[:, None, None]
        nats, aic = self._best(cross.reshape(-1, du, 1, dv, 1), left, right)
        return nats.item(), parameters_after_aic(aic.item() * self._n_rows, self._n_rows)

    def _best(self, cross: Floats, u: _Block, v: _Block) -> tuple[Floats, Floats]:
        """Return each pair's corrected information under its best model, and the correction.

        The axes of the correlations `cross` are: class, function of u, u, function of v, v.
        """
        squares, penalty = np.square(cross), bic_penalty(self._n_rows)
        with_all_of_u = squares.sum(axis=1)
        u_linear, v_linear = np.minimum(u.n_varying, 1), np.minimum(v.n_varying, 1)
        # A linear term is one function, so its one canonical correlation is a sum of squares.
        linear = []
        if u.nonlinear and v.nonlinear:
            linear.append((squares[:, 0, :, 0], u_linear, v_linear))
        if u.nonlinear:
            linear.append((squares[:, 0].sum(axis=2), u_linear, v.n_varying))
        if v.nonlinear:
            linear.append((with_all_of_u[:, :, 0], u.n_varying, v_linear))
        models = [(self._nats(explained), self._aic(du, dv)) for explained, du, dv in linear]
        total, full_aic = with_all_of_u.sum(axis=2), self._aic(u.n_varying, v.n_varying)
        if 1 in (cross.shape[1], cross.shape[3]):
            full = self._nats(total)
        elif u.nonlinear and v.nonlinear:
            to_beat = np.max([nats + penalty * (full_aic - aic) for nats, aic in models], axis=0)
            full = self._nonlinear_information(cross, total, to_beat)
        else:
            by_pair = cross.transpose(0, 2, 4, 1, 3)
            full = self._nats(np.linalg.eigvalsh(_gram(by_pair))).sum(axis=-1)
        (best, best_aic), *others = *models, (full, full_aic)
        for nats, aic in others:
            better = nats - best > penalty * (aic - best_aic)
            best, best_aic = np.where(better, nats, best), np.where(better, aic, best_aic)
        return best - best_aic, best_aic

    def _aic(self, du: Ints, dv: Ints) -> Floats:
        """Return each pair's correction, from the numbers of its functions in each class."""
        return (du.T * self._aic_penalty) @ dv.astype(float)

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
        return np.einsum("k,k...->...", -0.5 * self._shares, np.log(1 - squared_correlations))


def _gram(matrices: Floats) -> Floats:
    """Return M M' or M' M, whichever is smaller, for each matrix M of a stack."""
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    return matrices.mT @ matrices if is_tall else matrices @ matrices.mT


def _factor(functions: Matrix, roots: Floats, shrinkage: float) -> tuple[Matrix, Floats]:
    """Return shrunk functions as (rows, functions), ready to be multiplied, and their means."""
    shrunk = functions.T * shrinkage
    means = roots @ shrunk / (roots @ roots)
    if shrunk.size < _SPARSE_PRODUCT * math.prod(shrunk.shape):
        return shrunk.tocsr(), means
    return np.ascontiguousarray(as_dense(shrunk)), means


def _dense_and_centred(functions: Matrix, roots: Floats) -> Floats:
    if not sparse.issparse(functions):
        return functions
    return functions.toarray() - np.outer(functions @ roots / (roots @ roots), roots)


def _by_class(sample: Sample) -> list[Sample]:
    """Return each class's rows, or a random draw of them if the table is large."""
    classes = rows_by_cell(sample.y)
    stored_in_a_row = max(sample.table.values.size / len(sample), 1)
    in_all = min(_MAX_ROWS, _MAX_CELLS / stored_in_a_row)
    most = max(int(in_all) // len(classes), int(_FEW_ROWS**2))
    drawn = [rows[draw_rows(np.ones(len(rows)), most)[0]] for rows in classes]
    kept = sample.take(np.concatenate(drawn))
    if (sample.table.n_levels > MAX_LEVELS).any():
        kept = recoded(kept, lambda feature: Variable.of(kept, feature).merged())
    return [kept.take(rows) for rows in rows_by_cell(kept.y)]


def _stacked_bases(sample: Sample) -> tuple[Matrix, list[int]]:
    """Return every feature's basis and a last function of 0, as (functions, rows), and their sizes.

    A sparse table's functions are not centred, but shifted to be 0 where the table is. The zeros
    of a column count as one weighted row, so only its stored values take time.
    """
    table, weights, roots = sample.table, sample.weights, np.sqrt(sample.weights)
    if not table.is_sparse:
        bases = [Variable.of(sample, j).trimmed().basis() * roots for j in range(table.n_features)]
        return np.vstack([*bases, 0 * roots]), [len(basis) for basis in bases]
    columns, total = table.values.tocsc(), weights.sum()
    columns.sum_duplicates()
    bases, indices = [], []
    for j, (start, stop) in enumerate(itertools.pairwise(columns.indptr)):
        rows, values = columns.indices[start:stop], columns.data[start:stop].astype(float)
        stored, has_zeros = weights[rows], len(rows) < len(weights)
        if has_zeros:
            values = np.append(values, 0)
            stored = np.append(stored, max(total - stored.sum(), TINY))
        basis = Variable(values, stored, table.n_levels[j] == NUMERIC).trimmed().basis()
        bases.append((basis[:, :-1] - basis[:, -1:] if has_zeros else basis) * roots[rows])
        indices += [rows] * len(basis)
    indices.append(columns.indices[:0])
    starts = np.cumsum([0, *map(len, indices)])
    entries = np.concatenate(bases, axis=None), np.concatenate(indices), starts
    return sparse.csr_array(entries, (len(indices), len(weights))), [len(basis) for basis in bases]
