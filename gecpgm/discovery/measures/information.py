"""Mutual information from counts, and the scores of a node given its parents."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln, log_softmax, ndtri

from gecpgm.common.types import TINY, Bools, Floats, Ints, Matrix
from gecpgm.data import Sample
from gecpgm.data.table import blocks
from gecpgm.discovery.measures.variables import FEW_VALUES, Variable, stacked, starts_of
from gecpgm.model.splines import cosine_basis, mid_ranks
from gecpgm.model.terms import as_dense, take_columns

_ROWS_A_CELL = 10  # in the table of a pair of binned numbers, in each class
_MIN_BINS, _MAX_BINS = 2, 8
_BLOCK_ENTRIES = 2**22  # of indicators, which bounds the temporary arrays
_BLOCK_PAIRS = 2**18  # measured at a time, for the same reason

# Prior rows in each row of a table, from nearly deterministic to nearly independent.
_CONCENTRATIONS = np.array([0.25, 1.0, 4.0, 16.0, 64.0])
_RIDGE = 1e-3  # in rows: keeps collinear terms and separable levels solvable
_MIN_VARIANCE = 1e-4  # of a standardised column, so that an exact copy gains a finite amount
_ROWS_A_TERM = 5  # with fewer, BIC is no guide and a regression interpolates
_MAX_COEFFICIENTS = 120  # a larger logistic regression is slow, so only the table is scored
_NEWTON_STEPS, _NEWTON_NATS = 8, 0.1  # a smaller gain changes no choice of parents
_N_BINS = 5  # of a number that is a parent in a table
_KNOTS = np.array([0.01, 0.04, 0.12, 0.3, 0.5, 0.7, 0.88, 0.96, 0.99])  # even in normal scores
_N_LOW_COSINES = 3  # low-frequency cosines of the rank: enough for a U or an S
_N_COSINES = 8  # all cosines of the rank: enough for a few periods
_KEPT_NODES = 1024  # each is held dense, so a wide sparse table must not keep them all


class Coded(NamedTuple):
    """A discrete column: each row's code, from 0 to `size` - 1."""

    codes: Ints
    size: int

    @classmethod
    def of(cls, column: np.ndarray) -> Coded:
        distinct, codes = np.unique(column, return_inverse=True)
        return cls(codes, len(distinct))


def strata(columns: Sequence[Coded]) -> Coded:
    """Number the combinations of some columns' codes, with no more numbers than rows."""
    cells, size = columns[0] if columns else (np.zeros(1, np.intp), 1)
    for column in columns[1:]:
        cells, size = cells * column.size + column.codes, size * column.size
        if size > len(cells):
            cells, size = Coded.of(cells)
    return Coded(cells, size)


def contingency(given: Sequence[Coded], columns: Sequence[Coded], weights: Floats) -> Floats:
    """Return weighted counts, with an axis for the strata of `given` and one for each column."""
    cells, *shape = strata(given)
    for column in columns:
        cells = cells * column.size + column.codes
        shape.append(column.size)
    return np.bincount(cells, weights, math.prod(shape)).reshape(shape).astype(float, copy=False)


def bic_penalty(n_rows: float) -> float:
    """Return BIC's penalty for one parameter, log(n) / 2, but at least AIC's, which is 1."""
    return max(math.log(n_rows) / 2, 1.0)


def parameters_after_aic(parameters: float, n_rows: float) -> float:
    """Return the part of a parameter count that BIC still has to penalise after AIC has."""
    return parameters * (1 - 1 / bic_penalty(n_rows))


def _xlogx(counts: Floats) -> Floats:
    return counts * np.log(np.maximum(counts, TINY))


def _n_free(margins: Floats) -> Ints:
    """Return how many levels occur in each row of counts, less one: only those cost parameters."""
    return np.maximum(np.count_nonzero(margins, axis=1) - 1, 0)


class Information:
    """The mutual information between columns given the class, estimated from counts.

    Numbers go into quantile bins, and each pair uses the rows that observe both columns.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample, self._n_rows = sample, float(sample.weights.sum())
        self.n_features = sample.table.n_features
        self._classes = Coded(sample.y.astype(np.intp), sample.n_classes)
        self.batch = max(_BLOCK_PAIRS // self.n_features, 1)
        rows_a_class = self._n_rows / np.count_nonzero(sample.class_totals)
        self._n_bins = int(np.clip(np.sqrt(rows_a_class / _ROWS_A_CELL), _MIN_BINS, _MAX_BINS))
        self._levels = stacked(sample.table, self._encode)
        self._sizes = as_dense(self._levels.max(axis=1)).ravel().clip(0).astype(np.intp) + 1

    def _encode(self, feature: int) -> np.ndarray:
        levels = Variable.of(self._sample, feature).levels(self._n_bins)
        if self._sample.table.is_sparse:  # the commonest level becomes 0, which is not stored
            commonest = np.bincount(levels.clip(0)).argmax()
            levels = np.where(levels == commonest, 0, np.where(levels == 0, commonest, levels))
        return levels.astype(np.int8)

    def _column(self, feature: int) -> Coded:
        """Return a feature's levels plus one, so that 0 is a missing value."""
        levels = as_dense(self._levels[feature : feature + 1])[0]
        return Coded(np.add(levels, 1, dtype=np.intp), int(self._sizes[feature]) + 1)

    def _indicators(self, features: Ints, rows: Ints) -> tuple[Matrix, Floats]:
        """Return the levels' indicators, each less an offset that keeps it sparse, and the offsets.

        The indicators are (levels, rows), and are multiplied by the roots of the weights.
        """
        sizes, roots = self._sizes[features], np.sqrt(self._sample.weights[rows])
        level = np.arange(sizes.sum()) - np.repeat(starts_of(sizes), sizes)
        marks = take_columns(self._levels, rows)[np.repeat(features, sizes)]
        if sparse.issparse(marks):
            wanted = np.repeat(level, np.diff(marks.indptr))
            marks.data = ((marks.data == wanted) - 1.0 * (wanted == 0)) * roots[marks.indices]
            marks.eliminate_zeros()
            return marks, 1.0 * (level == 0)
        marks = marks == level[:, None].astype(np.int8)
        # A block has under 2^24 rows, which single precision counts exactly and twice as fast.
        return marks.astype(np.float32) if (roots == 1).all() else marks * roots, 0.0 * level

    def _joint(self, left: Ints, right: Ints, members: Ints) -> Floats:
        """Return the weighted counts, in some rows, of the levels of `left` by those of `right`."""
        counts = np.zeros((self._sizes[left].sum(), self._sizes[right].sum()))
        is_square = np.array_equal(left, right)  # then the product takes half the time
        stored_a_row = self._levels.size * self._sizes.mean() / len(self._sample)
        for chunk in blocks(len(members), int(stored_a_row), _BLOCK_ENTRIES):
            rows = members[chunk]
            b, b_offsets = self._indicators(right, rows)
            a, a_offsets = (b, b_offsets) if is_square else self._indicators(left, rows)
            counts += as_dense(a @ b.T)
            if a_offsets.any():
                roots = np.sqrt(self._sample.weights[rows])
                counts += np.outer(a @ roots, b_offsets)
                counts += np.outer(a_offsets, b @ roots + roots @ roots * b_offsets)
        return np.maximum(counts, 0)

    def pairs(self, left: Ints, right: Ints) -> Floats:
        down, across = starts_of(self._sizes[left]), starts_of(self._sizes[right])
        nats, add = np.zeros((len(left), len(right))), np.add.reduceat
        for k in np.flatnonzero(self._sample.class_totals):
            counts = self._joint(left, right, np.flatnonzero(self._sample.y == k))
            of_left, of_right = add(counts, across, axis=1), add(counts, down, axis=0)
            nats += add(add(_xlogx(counts), across, axis=1) - _xlogx(of_left), down, axis=0)
            nats += _xlogx(add(of_right, across, axis=1)) - add(_xlogx(of_right), across, axis=1)
        return nats / self._n_rows

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        a, b, *rest = map(self._column, (u, v, *given))
        weights = self._sample.weights
        for column in rest if self._sample.table.has_missing else ():
            weights = weights * (column.codes > 0)
        counts = contingency([self._classes, *rest], [a, b], weights)[:, 1:, 1:]
        of_u, of_v = counts.sum(axis=2), counts.sum(axis=1)
        nats = _xlogx(counts).sum() + _xlogx(of_u.sum(axis=1)).sum()
        nats -= _xlogx(of_u).sum() + _xlogx(of_v).sum()
        return float(nats / self._n_rows), float(_n_free(of_u) @ _n_free(of_v))


class CorrectedInformation(Information):
    """Mutual information between discrete columns, less one nat for each free parameter.

    That is Akaike's correction, so a strength estimates the gain on new rows and may be negative.
    `conditional` reports fewer parameters to allow for it.
    """

    @cached_property
    def _free(self) -> Floats:
        """The number of free parameters, as (features, classes)."""
        columns = map(self._column, range(self.n_features))
        tables = (contingency([self._classes], [coded], self._sample.weights) for coded in columns)
        return np.array([_n_free(counts[:, 1:]) for counts in tables], dtype=float)

    def pairs(self, left: Ints, right: Ints) -> Floats:
        return super().pairs(left, right) - self._free[left] @ self._free[right].T / self._n_rows

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        nats, parameters = super().conditional(u, v, given)
        return nats - parameters / self._n_rows, parameters_after_aic(parameters, self._n_rows)


class Node:
    """A variable as a child or a parent in a Bayesian network.

    Its `levels` are for probability tables, and `terms` are its regressors. A number also
    has two `scales` on which it can be predicted: standardised, and as normal scores. An outlier
    counts as missing, and a missing value has a code and a regressor of its own.
    """

    def __init__(self, variable: Variable) -> None:
        self.is_number = variable.numeric and len(variable.values) > FEW_VALUES
        variable = variable.trimmed() if self.is_number else variable
        self.seen, self.complete = variable.seen, variable.seen.all()
        self.levels = Coded.of(variable.levels(_N_BINS))
        if self.is_number:
            self._variable = variable
            self._read_scales(variable)

    def _read_scales(self, variable: Variable) -> None:
        values = variable.values / np.abs(variable.values).max()  # squares must not overflow
        values -= np.average(values, weights=variable.mass)
        values /= np.sqrt(np.average(values**2, weights=variable.mass))
        # Normal scores, linear between knots, so that the change of scale has a Jacobian.
        ranks = mid_ranks(variable.mass).clip(1e-12, 1 - 1e-12)
        knots = np.array([0, *ranks[:-1].searchsorted(_KNOTS), len(ranks) - 1])
        at, firsts = np.unique(values[knots], return_index=True)
        scores = ndtri(ranks[knots[firsts]])
        piece = np.clip(at.searchsorted(values) - 1, 0, len(at) - 2)
        log_slopes = np.log(np.maximum(np.diff(scores) / np.diff(at), 1e-12))
        self.scales = variable.at_rows(np.array([values, np.interp(values, at, scores)]), 0)
        self.log_slopes = variable.at_rows(np.array([0 * values, log_slopes[piece]]), 0)
        self.scale_parameters = np.array([0, len(at) - 2])

    @cached_property
    def terms(self) -> list[Floats]:
        """Return the groups of regressors, each (terms, rows), by which it predicts others.

        They are a category's indicators, or a number's line and curves; then a flag for any gaps.
        """
        if not self.is_number:
            return [1.0 * (self.levels.codes == np.arange(1, self.levels.size)[:, None])]
        by_value = cosine_basis(mid_ranks(self._variable.mass), np.arange(1, _N_COSINES + 1))
        cosines = self._variable.at_rows(by_value, 0)
        line, scores = self.scales[:1], self.scales[1:]
        terms = [line, cosines[:_N_LOW_COSINES], scores, line**2, cosines[_N_LOW_COSINES:]]
        return terms if self.complete else [*terms, 1.0 * ~self.seen[None]]


def class_node(sample: Sample) -> Node:
    return Node(Variable(sample.y.astype(float), sample.weights, numeric=False))


class BayesFactors(CorrectedInformation):
    """A measure for discrete columns under which an edge's BIC score is its log Bayes factor.

    It replaces the number of parameters that is reported. BIC penalises a cell of three rows as
    much as one of thousands, and does so again in every class. The Bayes factor does neither,
    since the class is a parent only where it raises the score.
    """

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        self._node = lru_cache(_KEPT_NODES)(lambda feature: Node(Variable.of(sample, feature)))
        self._class_node = class_node(sample)

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        a, b, *rest = map(self._node, (u, v, *given))
        weights = self._sample.weights * np.all([node.seen for node in (a, b, *rest)], axis=0)

        def score(child: Node, parents: list[Node]) -> float:
            options = (parents, [self._class_node, *parents])
            return max(parent_score(child, option, weights) for option in options)

        # The edge may point either way, and one way often needs far fewer cells.
        log_factor = max(score(x, [z, *rest]) - score(x, rest) for x, z in ((a, b), (b, a)))
        n = max(self._n_rows, 2.0)
        nats = max(super().conditional(u, v, given)[0], log_factor / n)
        return nats, (nats * n - log_factor) / (math.log(n) / 2)


def parent_score(child: Node, parents: Sequence[Node], weights: Floats) -> float:
    """Return the log marginal likelihood of a column given its parents, in nats.

    Only the rows that observe `child` count. A number is scored by a linear regression, and a
    category by the better of a probability table and a logistic regression.
    """
    weights = weights if child.complete else weights * child.seen
    if not weights.any():
        return 0.0
    if child.is_number:
        return _regression(child, parents, weights)
    score = _table(child, parents, weights)
    if any(parent.is_number for parent in parents):
        score = max(score, _logistic(child, parents, weights))
    return score


def _table(child: Node, parents: Sequence[Node], weights: Floats) -> float:
    """Return the log marginal likelihood of a conditional probability table.

    The Dirichlet prior is centred on the child's marginal distribution, and its concentration is
    the best of a few. A combination of parents that never occurs costs nothing.
    """
    counts = contingency([parent.levels for parent in parents], [child.levels], weights)
    totals, margin = counts.sum(axis=1), counts.sum(axis=0)
    rows, levels = np.nonzero(counts)
    rows_prior = _CONCENTRATIONS[:, None]
    prior = rows_prior * (margin / margin.sum())[levels]
    log_marginal = (gammaln(prior + counts[rows, levels]) - gammaln(prior)).sum(axis=1)
    log_marginal -= (gammaln(rows_prior + totals[totals > 0]) - gammaln(rows_prior)).sum(axis=1)
    return float(log_marginal.max())


def _bic_penalty(total: float) -> float:
    """Return BIC's penalty for one coefficient, log(n) / 2, but at least 1/2."""
    return math.log(max(total, math.e)) / 2


def _regression(child: Node, parents: Sequence[Node], weights: Floats) -> float:
    """Return the BIC score of a linear regression of a numeric child on its parents.

    Terms are selected stepwise. The child is taken as it is or as normal scores, whichever scores
    better.
    """
    groups = [np.ones((1, len(weights))), *(term for parent in parents for term in parent.terms)]
    for a, b in itertools.combinations(parents, 2):
        if a.is_number or b.is_number:
            groups.append(a.terms[0] * b.terms[0])
    total = float(weights.sum())
    design = np.vstack([*groups, child.scales])
    gram = (design * weights) @ design.T
    owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    n_terms, penalty = len(owner), _bic_penalty(total)
    gram[range(n_terms), range(n_terms)] += _RIDGE
    offsets = child.log_slopes @ weights - penalty * child.scale_parameters

    def bic(kept: Bools) -> float:
        terms = np.flatnonzero(kept[owner])
        if len(terms) > max(total / _ROWS_A_TERM, 1):
            return -math.inf
        cross = gram[terms, n_terms:]
        explained = (cross * np.linalg.solve(gram[terms][:, terms], cross)).sum(axis=0)
        variance = np.maximum((gram.diagonal()[n_terms:] - explained) / total, _MIN_VARIANCE)
        return float((offsets - total / 2 * np.log(variance)).max() - penalty * len(terms))

    # Backward selection, least smooth terms first; forward, if the rows are too few for all terms.
    kept, order = np.ones(len(groups), dtype=bool), range(len(groups) - 1, 0, -1)
    if (best := bic(kept)) == -math.inf:
        kept[1:], order = False, order[::-1]
        best = bic(kept)
    for group in order:
        kept[group] ^= True
        if (score := bic(kept)) > best:
            best = score
        else:
            kept[group] ^= True
    return best


def _logistic(child: Node, parents: Sequence[Node], weights: Floats) -> float:
    """Return the BIC score of a logistic regression of a categorical child on its parents.

    Numeric parents enter either linearly or with a few cosines, whichever scores better.
    """
    present = np.flatnonzero(np.bincount(child.levels.codes, weights))
    targets, total = child.levels.codes == present[:, None], float(weights.sum())
    best = -math.inf
    for depth in (1, 2):
        terms = [term for parent in parents for term in parent.terms[:depth]]
        design = np.vstack([np.ones(len(weights)), *terms])
        size = len(design) * (len(present) - 1)
        if 0 < size <= min(_MAX_COEFFICIENTS, total / _ROWS_A_TERM):
            best = max(best, _log_likelihood(design, targets, weights) - _bic_penalty(total) * size)
    return best


def _log_likelihood(design: Floats, targets: Bools, weights: Floats) -> float:
    """Fit a multinomial logistic regression by Newton's method; return its log likelihood."""
    n_free, n_terms = len(targets) - 1, len(design)
    coefficients, best = np.zeros((n_free + 1, n_terms)), -math.inf
    for _ in range(_NEWTON_STEPS):
        log_p = log_softmax(coefficients @ design, axis=0)
        reached = float((log_p * targets).sum(axis=0) @ weights)
        if reached < best + _NEWTON_NATS:
            break
        best, p = reached, np.exp(log_p[1:])
        spread = (p[:, None] * design).reshape(n_free * n_terms, -1)
        hessian = _RIDGE * np.eye(len(spread)) - (spread * weights) @ spread.T
        for k in range(n_free):
            span = slice(k * n_terms, (k + 1) * n_terms)
            hessian[span, span] += (spread[span] * weights) @ design.T
        gradient = ((targets[1:] - p) * weights) @ design.T
        coefficients[1:] += np.linalg.solve(hessian, gradient.ravel()).reshape(n_free, -1)
    return best
