"""Choosing a measure of dependence, such as correlation, and finding its spanning forest."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from scipy import sparse

from gecpgm.common.messages import check_choice
from gecpgm.common.types import TINY, Bools, Floats, Ints, Matrix
from gecpgm.data import Sample
from gecpgm.data.table import NUMERIC, blocks
from gecpgm.densities.estimation import Moments
from gecpgm.discovery.constraints import Constraints
from gecpgm.discovery.measures.information import CorrectedInformation, Information
from gecpgm.discovery.measures.smooth_dependence import SmoothDependence
from gecpgm.discovery.measures.variables import Variable, counted_in_rows, starts_of
from gecpgm.structure.spanning import maximum_spanning_forest

# Each class's covariance borrows this many rows from the pooled one, so that a class of
# two rows does not report perfect correlations.
_BORROWED_ROWS = 10.0
_RIDGE = 1e-6  # keeps the information between repeated columns finite
_CACHED_ENTRIES = 2**25
_BLOCK_ENTRIES = 2**23  # bounds the temporary arrays
# Below these, what is left is rounding error:
_FLAT_AXIS = 1e-9  # the variance along an axis of a category's indicators
_FLAT_SPARSE = 1e-12  # a scatter found by subtraction, relative to the square subtracted
_FLAT_DENSE = 1e-13  # a deviation, relative to the mean

MAX_MATRIX_FEATURES = 5000  # a matrix of all pairs then takes 200 MB
DECIMALS = 10  # strengths are rounded, so that ties break by position and not by rounding error

Measure: TypeAlias = Literal["auto", "correlation", "mutual_information"]


class Correlation:
    """The mutual information between columns given the class, if each class is Gaussian.

    A categorical feature enters as its whitened indicator columns.
    """

    batch = 32

    def __init__(self, sample: Sample) -> None:
        values, self.sizes = _numeric_columns(sample)
        self.n_features, self.starts = len(self.sizes), starts_of(self.sizes)
        present = np.flatnonzero(sample.class_totals)
        self._totals = sample.class_totals[present]
        self._shares = self._totals / self._totals.sum()
        parts = [_deviations(values[sample.y == k], sample.weights[sample.y == k]) for k in present]
        self._rows, offsets, diagonals = zip(*parts, strict=True)
        self._offsets, scatter = np.array(offsets), np.array(diagonals)
        spread = np.sqrt(scatter.sum(axis=0) / self._totals.sum())
        self._scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        self._variances = self._shrink(scatter * self._scale**2) + _RIDGE
        self._columns = [r.tocsc() if sparse.issparse(r) else r for r in self._rows]

    def _shrink(self, scatter: Floats) -> Floats:
        pooled = scatter.sum(axis=0) / self._totals.sum()
        totals = self._totals.reshape(-1, *[1] * pooled.ndim)
        scatter += _BORROWED_ROWS * pooled
        scatter /= totals + _BORROWED_ROWS
        return scatter

    def _scatter(self, left: Any, right: Any) -> Floats:
        """Return each class's scatter matrix between two sets of standardised columns."""
        scatters = []
        for rows, columns, offset in zip(self._rows, self._columns, self._offsets, strict=True):
            product = columns[:, left].T @ (rows if isinstance(right, slice) else columns[:, right])
            if sparse.issparse(product):
                product = product.toarray() - np.outer(offset[left], offset[right])
            scatters.append(product * self._scale[left, None] * self._scale[right])
        return np.array(scatters)

    @cached_property
    def _all(self) -> Floats | None:
        if self._variances.size * len(self._scale) > _CACHED_ENTRIES:
            return None
        return self._shrink(self._scatter(slice(None), slice(None)))

    def _covariances(self, left: Ints, right: Ints | slice) -> Floats:
        if self._all is None:
            return self._shrink(self._scatter(left, right))
        return self._all[:, left if isinstance(right, slice) else left[:, None], right]

    def _columns_of(self, features: Ints) -> Ints:
        if len(self._scale) == self.n_features:
            return features
        sizes = self.sizes[features]
        return np.repeat(self.starts[features] - starts_of(sizes), sizes) + np.arange(sizes.sum())

    def pooled(self) -> Floats:
        """Return the correlation matrix of all columns, pooled over the classes."""
        every = np.arange(len(self._scale))
        parts = blocks(len(every), self._variances.size, _BLOCK_ENTRIES)
        rows = [self._scatter(every[part], slice(None)).sum(axis=0) for part in parts]
        return np.vstack(rows) / self._totals.sum()

    def pairs(self, left: Ints, right: Ints) -> Floats:
        down, across = self._columns_of(left), self._columns_of(right)
        squares = self._covariances(down, slice(None)).take(across, axis=2) ** 2
        squares /= self._variances[:, down, None]
        squares /= self._variances[:, None, across]
        rank: Any = 1
        if len(self._scale) > self.n_features:
            rank = np.minimum.outer(self.sizes[left], self.sizes[right])
            squares = np.add.reduceat(squares, starts_of(self.sizes[left]), axis=1)
            squares = np.add.reduceat(squares, starts_of(self.sizes[right]), axis=2) / rank
        np.log(np.maximum(1 - squares, _RIDGE), out=squares)
        return -0.5 * rank * np.tensordot(self._shares, squares, axes=1)

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        columns = self._columns_of(np.array([*given, u, v]))
        covariances = self._covariances(columns, columns)
        root = np.linalg.cholesky(covariances + _RIDGE * np.eye(len(columns)))
        du, dv = int(self.sizes[u]), int(self.sizes[v])
        # v's rows of the Cholesky factor hold its covariance given the rest, with and without u.
        tail = root[:, -dv:, -dv - du :]
        without_u = np.linalg.slogdet(tail @ tail.mT)[1]
        with_u = 2 * np.log(np.diagonal(tail[:, :, du:], axis1=1, axis2=2)).sum(axis=1)
        return float(0.5 * self._shares @ (without_u - with_u)), len(self._shares) * du * dv


def _numeric_columns(sample: Sample) -> tuple[Matrix, Ints]:
    table = sample.table
    if (table.n_levels <= 2).all():
        return table.values, np.ones(table.n_features, dtype=int)
    parts = [
        table.dense([j]) if table.n_levels[j] == NUMERIC else _contrasts(sample, j)
        for j in range(table.n_features)
    ]
    return np.hstack(parts), np.array([part.shape[1] for part in parts])


def _contrasts(sample: Sample, feature: int) -> Floats:
    """Return a category's indicator columns, rotated to be uncorrelated given the class."""
    codes = Variable.of(sample, feature).levels()
    indicators = np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(codes.max() + 1))
    no_means = np.zeros((sample.n_classes, indicators.shape[1]))
    moments = Moments(indicators, sample.weights, sample.y, no_means)
    spreads, axes = np.linalg.eigh(moments.pooled_scatter())
    kept = spreads > _FLAT_AXIS * sample.weights.sum()
    return indicators @ axes[:, kept] if kept.any() else np.zeros((len(codes), 1))


def _deviations(rows: Matrix, weights: Floats) -> tuple[Matrix, Floats, Floats]:
    """Centre and weight one class's rows in place, ready for computing their scatter matrix.

    Returns the rows, an offset and the scatter's diagonal. The scatter matrix is ``rows.T @ rows -
    outer(offset, offset)``: sparse rows stay uncentred, and the offset makes up for it. A missing
    value takes the class mean, so it adds nothing.
    """
    rows = rows.astype(float, copy=False)
    if sparse.issparse(rows):
        row_weights = np.repeat(weights, np.diff(rows.indptr))
        absent, width = np.isnan(rows.data), rows.shape[1]
        seen = weights.sum() - np.bincount(rows.indices[absent], row_weights[absent], width)
        sums = np.bincount(rows.indices, np.nan_to_num(rows.data) * row_weights, width)
        mean = sums / np.maximum(seen, TINY)
        rows.data = np.where(absent, mean[rows.indices], rows.data) * np.sqrt(row_weights)
        offset = mean * np.sqrt(weights.sum())
        scatter = np.bincount(rows.indices, rows.data**2, width) - offset**2
        return rows, offset, np.where(scatter > _FLAT_SPARSE * offset**2, scatter, 0)
    absent = np.isnan(rows)
    gappy = np.flatnonzero(absent.any(axis=0))
    seen = np.full(rows.shape[1], weights.sum())
    for j in gappy:
        rows[absent[:, j], j] = 0
        seen[j] = max(weights[~absent[:, j]].sum(), TINY)
    mean = weights @ rows / seen
    rows -= mean
    rows[:, gappy] *= ~absent[:, gappy]
    rows *= np.sqrt(weights)[:, None]
    scatter = np.einsum("ij,ij->j", rows, rows)
    rounding = (_FLAT_DENSE * mean) ** 2 * weights.sum()
    return rows, np.zeros_like(mean), np.where(scatter > rounding, scatter, 0)


class Dependence(Protocol):
    """A measure of mutual information between features given the class, in nats per row."""

    n_features: int
    batch: int  # how many features to measure against all the others at a time

    def pairs(self, left: Ints, right: Ints) -> Floats:
        """Return the information between each feature of `left` and each of `right`."""

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        """Return the information between u and v given other features, and an edge's size.

        The size is the number of parameters that an edge between u and v would add to the model.
        """


def measure_dependence(sample: Sample, measure: Measure = "auto") -> Dependence:
    """Return the measure of dependence that `measure` names, prepared for this sample."""
    check_choice("measure", measure, ("auto", "correlation", "mutual_information"))
    if measure != "auto":
        return Correlation(sample) if measure == "correlation" else Information(sample)
    kind = CorrectedInformation if is_discrete(sample) else SmoothDependence
    return kind(counted_in_rows(sample))


def is_discrete(sample: Sample) -> bool:
    """Return whether every column is a category, or holds only 0 and 1."""
    return bool((sample.table.zero_or_one() | (sample.table.n_levels >= 0)).all())


def dependence_matrix(dependence: Dependence) -> Floats:
    """Return the symmetric matrix of the dependence between every two features."""
    n = dependence.n_features
    if n > MAX_MATRIX_FEATURES:
        raise ValueError(
            f"This needs every pair of {n:,} features in memory; the limit is "
            f"{MAX_MATRIX_FEATURES:,}. ChowLiu, ThinJunctionTree, ChordalSearch and "
            "RandomPartitions have none."
        )
    upper = np.zeros((n, n))
    for start in range(0, n, dependence.batch):
        later, stop = np.arange(start, n), start + dependence.batch
        upper[start:stop, start:] = dependence.pairs(later[: dependence.batch], later)
    upper = np.triu(upper, 1).round(DECIMALS).clip(min=0)
    return upper + upper.T


def spanning_forest(
    dependence: Dependence, constraints: Constraints
) -> dict[tuple[int, int], float]:
    """Return the edges and strengths of the Chow-Liu forest, which joins no independent pair."""

    def strengths(left: Ints, right: Ints) -> Floats:
        nats = dependence.pairs(left, right)
        return nats.round(DECIMALS, out=nats)

    required, forbidden = constraints.required.edges, constraints.forbidden.edges
    n, batch = dependence.n_features, dependence.batch
    edges = maximum_spanning_forest(strengths, n, batch, required, forbidden)
    for u, v in edges.keys() & constraints.required_pairs:
        edges[u, v] = max(strengths(np.array([u]), np.array([v])).item(), 0.0)
    return edges


def strong_forest(dependence: Dependence, discrete: Bools) -> dict[tuple[int, int], float]:
    """Return a spanning forest in which no path between discrete features passes a number.

    It is found by Kruskal's algorithm on the strengths of dependence. Such a forest is a strong
    junction tree as it stands (Edwards, de Abreu and Labouriau, 2010).
    """
    matrix = dependence_matrix(dependence)
    us, vs = np.nonzero(np.triu(matrix))
    order = np.argsort(-matrix[us, vs], kind="stable")
    tree, numeric_part = np.arange(len(matrix)), np.arange(len(matrix))
    attached = np.zeros(len(matrix), dtype=bool)  # numbers joined to a discrete feature
    edges = {}
    for u, v in zip(us[order].tolist(), vs[order].tolist(), strict=True):
        reach = [discrete[w] or attached[w] for w in (u, v)]
        if tree[u] == tree[v] or (all(reach) and not (discrete[u] and discrete[v])):
            continue
        edges[u, v] = float(matrix[u, v])
        tree[tree == tree[v]] = tree[u]
        attached[np.isin(numeric_part, numeric_part[[u, v]])] = any(reach)
        if not (discrete[u] or discrete[v]):
            numeric_part[numeric_part == numeric_part[v]] = numeric_part[u]
    return edges
