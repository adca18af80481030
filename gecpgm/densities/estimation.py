"""Estimating a network's tables and Gaussians, and the transforms that unskew its numbers.

Each estimate uses the rows that observe the features that it needs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gecpgm.common.types import TINY, Bools, Floats, Ints
from gecpgm.data import Sample, Table
from gecpgm.data.privacy import are_few, round_rising, round_to_gaps
from gecpgm.densities.network import ConditionalGaussian, ConditionalTable, Network, Step, cells_of
from gecpgm.structure.region import show

# Scales are tried at these quantiles of the distances from the centre. A smaller scale
# would win without bound on a column with many ties at the centre.
_SCALE_QUANTILES = (0.01, 0.1, 0.5, 0.9)
_STRAIGHT = 100.0  # at this many times the greatest distance, asinh is a line to 5 digits

MAX_ENTRIES = 2**26
_LARGEST = 1e150  # the squares of larger numbers overflow
_CONSTANT = 1e-13  # a deviation, relative to the mean, that is only rounding error
_VARIANCE_FLOOR = 1e-9  # of the wider variance, as in scikit-learn's GaussianNB
_HIDING_ROWS = 3  # means of fewer rows are rounded, or the rows could be recovered from them
_LEAST_SHRINKAGE = 1e-10  # keeps the correlations of repeated columns positive definite


@dataclass(frozen=True)
class Unskewing:
    """The transform ``z = asinh((x - centre) / scale)``, which reduces a column's skew.

    This is Johnson's (1949) unbounded system. It is a logarithm far from the centre, and maps the
    whole line onto itself.
    """

    features: Ints
    centres: Floats
    scales: Floats

    def forward(self, values: Floats) -> Floats:
        result = values.astype(float)
        result[:, self.features] = np.arcsinh(self._standard(values))
        return result

    def inverse(self, values: Floats) -> Floats:
        result = values.copy()
        result[:, self.features] = self.centres + self.scales * np.sinh(values[:, self.features])
        return result

    def log_jacobian(self, values: Floats) -> Floats:
        """Return, for each row, the sum of log dz/dx over its observed numbers."""
        return -np.nansum(np.log(self.scales * np.hypot(1, self._standard(values))), axis=1)

    def apply(self, sample: Sample) -> Sample:
        table = sample.table
        values = self.forward(table.dense())
        return replace(sample, table=Table(values, table.n_levels, table.has_missing))

    def _standard(self, values: Floats) -> Floats:
        return (values[:, self.features] - self.centres) / self.scales


def learn_unskewing(sample: Sample, features: Ints) -> Unskewing:
    """Choose each feature's asinh transform by maximum likelihood.

    The transformed feature is taken to be Gaussian in each class, with one shared variance.
    """
    if sample.table.is_sparse:
        raise ValueError('numbers="skewed" needs a dense X. Pass X.toarray().')
    chosen = np.array([_likeliest(sample.table.column(j), sample) for j in features])
    centres, scales = chosen.reshape(-1, 2).T
    return Unskewing(features, centres, scales)


def _likeliest(column: Floats, sample: Sample) -> tuple[float, float]:
    seen = ~np.isnan(column)
    x, y, weights = column[seen].astype(float), sample.y[seen], sample.weights[seen]
    if not len(x) or np.ptp(x) == 0:
        return 0.0, 1.0
    weights = weights / weights.sum()
    totals = np.bincount(y, weights)

    def loss(candidate: tuple[float, float]) -> float:
        centre, scale = candidate
        standard = (x - centre) / scale
        z = np.arcsinh(standard)
        variance = weights @ (z - np.bincount(y, weights * z)[y] / totals[y]) ** 2
        return 0.5 * np.log(max(variance, TINY)) + weights @ np.log(scale * np.hypot(1, standard))

    candidates = []
    least, median, greatest = round_rising(np.quantile(x, np.linspace(0, 1, 21)))[::10]
    for centre in (0.0, median, least, greatest):
        distances = abs(x - centre)[x != centre]
        scales = np.append(_STRAIGHT * distances.max(), np.quantile(distances, _SCALE_QUANTILES))
        candidates += [(float(centre), float(scale)) for scale in round_to_gaps(scales, scales)]
    return min(candidates, key=loss)


@dataclass(frozen=True)
class Smoothing:
    """How estimates are regularised: a pseudo-count, tied covariances and shrinkage."""

    alpha: float
    tied: bool
    shrinkage: float | None  # None: from the data


class Moments:
    """The weighted means and scatter of columns in each cell: the core of a Gaussian classifier.

    `values` are (rows, columns), and a NaN adds nothing. `fallback` is (cells, columns), and gives
    the mean where a cell has no value. `counts` is the weight behind each of the `means`.
    """

    def __init__(self, values: Floats, weights: Floats, cells: Ints, fallback: Floats) -> None:
        self.seen, self._weights, self._cells = ~np.isnan(values), weights, cells
        self._values, self._n_cells = np.where(self.seen, values, 0), len(fallback)
        self.counts = self.totals(self.seen * weights[:, None])
        sums = self.totals(self._values * weights[:, None])
        self.means = np.where(self.counts > 0, sums / self.counts.clip(TINY), fallback)

    def totals(self, columns: np.ndarray) -> Floats:
        """Return the sum of each column over the rows of each cell, as (cells, columns)."""
        sums = [np.bincount(self._cells, column, self._n_cells) for column in columns.T]
        return np.array(sums, dtype=float).reshape(-1, self._n_cells).T

    @cached_property
    def deviations(self) -> Floats:
        """Each value less its cell's mean, times the root of its weight."""
        roots = self.seen * np.sqrt(self._weights)[:, None]
        return (self._values - self.means[self._cells]) * roots

    def pooled_variances(self) -> Floats:
        return (self.deviations**2).sum(axis=0) / self.counts.sum(axis=0).clip(TINY)

    def pooled_scatter(self) -> Floats:
        return self.deviations.T @ self.deviations

    def scatters(self) -> Floats:
        """Return each cell's scatter matrix, as (cells, columns, columns)."""
        scatters = np.zeros((*self.means.shape, self.means.shape[1]))
        for members in rows_by_cell(self._cells):
            deviations = self.deviations[members]
            scatters[self._cells[members[0]]] = deviations.T @ deviations
        return scatters


def rows_by_cell(cells: Ints) -> list[Ints]:
    """Return the rows of each cell that has any."""
    order = np.argsort(cells, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(cells[order])) + 1) if len(cells) else []


def states_of(table: Table) -> Ints:
    """Return each feature's number of states, which is negative for a continuous feature.

    A numeric column that holds only 0 and 1 has two states.
    """
    n_states = np.where(table.zero_or_one(), 2, table.n_levels)
    n_states[n_states == 0] = 1  # a column that was never observed
    return n_states


def count_entries(steps: list[Step], n_classes: int, sizes: Ints) -> list[int]:
    """Return how many parameters must be stored for each clique."""
    entries = []
    for step in steps:
        clique = step.given + step.new
        width = sum(1 for v in clique if sizes[v] < 0)
        cells = math.prod(int(sizes[v]) for v in clique if sizes[v] > 0)
        entries.append(n_classes * cells * max(width * width, 1))
    return entries


def check_size(steps: list[Step], sample: Sample, sizes: Ints, labels: tuple[object, ...]) -> None:
    """Raise a ValueError that names the largest clique, if the tables would be too large.

    `sizes` holds each feature's number of levels, and is negative for numbers.
    """
    entries = count_entries(steps, sample.n_classes, sizes)
    if sum(entries) > MAX_ENTRIES:
        step = steps[entries.index(max(entries))]
        raise ValueError(
            f"The table of clique {show(labels[v] for v in sorted(step.given + step.new))} is too "
            f"large: it needs 10^{math.log10(max(entries)):.1f} entries, and the limit is "
            f"{MAX_ENTRIES:,} in all. Use smaller cliques, or GECClassifier, which needs no tables."
        )


def huge_columns(table: Table) -> Ints:
    """Return the columns that hold a number whose square would overflow."""
    return np.flatnonzero((abs(table.values) > np.float64(_LARGEST)).sum(axis=0))


def check_squares(table: Table, labels: tuple[object, ...]) -> None:
    """Raise a ValueError that names the first column whose squares would overflow."""
    for column in huge_columns(table):
        raise ValueError(
            f"Column {labels[column]!r} holds numbers beyond {_LARGEST:g}, "
            "whose squares overflow. Rescale it."
        )


def estimate(steps: list[Step], sample: Sample, sizes: Ints, smoothing: Smoothing) -> Network:
    """Return the Bayesian network over these cliques, with parameters fitted to the sample."""
    tables, gaussians = [], []
    for given, new in steps:
        if sizes[new[0]] < 0:
            gaussians.append(_gaussians(Step(given, new), sample, sizes, smoothing))
        else:
            for i, child in enumerate(new):
                tables.append(_table(given + new[:i], child, sample, sizes, smoothing.alpha))
    return Network(sample.n_classes, tuple(tables), tuple(gaussians))


def _cells(
    features: tuple[int, ...], sample: Sample, sizes: Ints
) -> tuple[Bools | slice, Ints, tuple[int, ...]]:
    """Locate rows in the contingency table of the class and some categorical features.

    Returns the rows that observe all the features, each one's flat cell, and the table's shape.
    """
    values = sample.table.dense(list(features))
    rows: Any = ~np.isnan(values).any(axis=1) if sample.table.has_missing else slice(None)
    levels = tuple(int(sizes[v]) for v in features)
    cells = cells_of(values[rows], tuple(range(len(levels))), levels)
    cells += sample.y[rows].astype(np.intp) * math.prod(levels)
    return rows, cells, (sample.n_classes, *levels)


def _table(
    parents: tuple[int, ...], child: int, sample: Sample, sizes: Ints, alpha: float
) -> ConditionalTable:
    rows, cells, shape = _cells((*parents, child), sample, sizes)
    observed = np.bincount(cells, sample.weights[rows], math.prod(shape)).reshape(shape)
    counts = observed + float(alpha)
    counts += counts.sum(axis=-1, keepdims=True) == 0
    with np.errstate(divide="ignore"):
        return ConditionalTable(parents, child, np.log(counts / counts.sum(axis=-1, keepdims=True)))


def _gaussians(
    step: Step, sample: Sample, sizes: Ints, smoothing: Smoothing
) -> ConditionalGaussian:
    categories = tuple(v for v in step.given if sizes[v] > 0)
    numbers = tuple(v for v in step.given + step.new if sizes[v] < 0)
    rows, cells, shape = _cells(categories, sample, sizes)
    values, weights = sample.table.dense(list(numbers)), sample.weights
    cells_a_class = math.prod(shape[1:])
    overall = Moments(values, weights, np.zeros(len(sample), np.intp), np.zeros((1, len(numbers))))
    total = overall.pooled_variances()
    constant = total <= (_CONSTANT * overall.means[0]) ** 2
    by_class = Moments(values, weights, sample.y, overall.means.repeat(shape[0], axis=0))
    fallback = by_class.means.repeat(cells_a_class, axis=0)
    within = Moments(values[rows], weights[rows], cells, fallback) if categories else by_class
    within.deviations[:, constant] = 0
    pooled, counts = within.pooled_variances(), within.counts
    if len(cells) < len(sample):  # missing categories may leave no cell with two rows to compare
        pooled = np.where(within.seen.sum(axis=0) > (counts > 0).sum(axis=0), pooled, total)
    pooled = np.where(constant, 1, np.maximum(pooled, _VARIANCE_FLOOR * total))
    if smoothing.tied:
        scatter, counts = within.pooled_scatter()[None], counts.sum(axis=0, keepdims=True)
    else:
        scatter = within.scatters()
    whiten = _whitening(scatter, counts, pooled, constant, smoothing.shrinkage)[:, -len(step.new) :]
    whiten = np.broadcast_to(whiten, (len(within.means), *whiten.shape[1:])).copy()
    cell_rows = within.totals(within.seen)
    class_rows = by_class.totals(by_class.seen).repeat(cells_a_class, axis=0)
    is_small = are_few(np.where(cell_rows > 0, cell_rows, class_rows), len(sample), _HIDING_ROWS)
    spread = np.sqrt(np.where(pooled > _VARIANCE_FLOOR * total, pooled, total))
    means = np.where(constant, overall.means, round_to_gaps(within.means, spread * is_small))
    return ConditionalGaussian(
        categories, numbers, means.reshape(*shape, -1), whiten.reshape(*shape, *whiten.shape[1:])
    )


def _whitening(
    scatter: Floats, counts: Floats, pooled: Floats, constant: Bools, shrinkage: float | None
) -> Floats:
    """Return inverse Cholesky factors of covariances whose correlations are shrunk toward 0."""
    sums, eye = np.diagonal(scatter, axis1=1, axis2=2), np.eye(len(pooled))
    norms = np.sqrt(sums).clip(1e-150)
    correlation = scatter / norms[:, :, None] / norms[:, None, :] * (1 - eye)
    intensity, floor = np.full(len(scatter), shrinkage or 0.0), _VARIANCE_FLOOR * pooled
    if shrinkage is None:
        # Schafer and Strimmer (2005), with the Gaussian variance of a correlation.
        noise = ((1 - correlation**2) ** 2 * (1 - eye)).sum(axis=(1, 2))
        n = counts.mean(axis=1)
        intensity = noise / (n - 1).clip(1e-3) / (correlation**2).sum(axis=(1, 2)).clip(1e-200)
        intensity = np.maximum(intensity, 1 / (1 + n) ** 2)
        floor = pooled / (1 + counts)  # a cell of few rows cannot claim a tiny variance
    variances = np.where(
        (counts > 0) & ~constant, np.maximum(sums / counts.clip(TINY), floor), pooled
    )
    root = np.linalg.cholesky(
        correlation * (1 - intensity.clip(_LEAST_SHRINKAGE, 1))[:, None, None] + eye
    )
    return np.tril(np.linalg.inv(root)) / np.sqrt(variances)[:, None, :]
