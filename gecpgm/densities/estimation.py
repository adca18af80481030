"""Estimate the probability tables and Gaussians of a Bayesian network from a sample.

Each estimate uses the rows that observe the features that it needs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gecpgm.common.types import TINY, Floats, Ints
from gecpgm.data import Sample, Table
from gecpgm.data.privacy import are_few, round_to_gaps
from gecpgm.densities.network import ConditionalGaussian, ConditionalTable, Network, Step, cells_of
from gecpgm.structure.region import show

MAX_ENTRIES = 2**26
LARGEST = 1e150  # the squares of larger numbers overflow
_CONSTANT = 1e-13  # a deviation, relative to the mean, that is only rounding error
_VARIANCE_FLOOR = 1e-9  # of the wider variance, as in scikit-learn's GaussianNB
_HIDING_ROWS = 3  # means of fewer rows are rounded, or the rows could be recovered from them
_LEAST_SHRINKAGE = 1e-10  # keeps the correlations of repeated columns positive definite


@dataclass(frozen=True)
class Smoothing:
    """How estimates are regularised: a pseudo-count, tied covariances and shrinkage."""

    alpha: float
    tied: bool
    shrinkage: float | None  # None: from the data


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
) -> tuple[Ints | slice, Ints, tuple[int, ...]]:
    """Locate rows in the contingency table of the class and some categorical features.

    Returns the rows that observe all the features, each one's flat cell, and the table's shape.
    """
    values = sample.table.dense(list(features))
    rows = (
        np.flatnonzero(~np.isnan(values).any(axis=1)) if sample.table.has_missing else slice(None)
    )
    levels = tuple(int(sizes[v]) for v in features)
    cells = cells_of(values[rows], tuple(range(len(levels))), levels)
    return (
        rows,
        sample.y[rows].astype(np.intp) * math.prod(levels) + cells,
        (sample.n_classes, *levels),
    )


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
    values = sample.table.dense(list(numbers))
    seen = ~np.isnan(values)
    values[~seen] = 0
    everyone = np.zeros(len(values), dtype=np.intp)
    overall, _ = _means(values, seen, sample.weights, everyone, np.zeros((1, len(numbers))))
    total = sample.weights @ ((values - overall) ** 2 * seen) / (sample.weights @ seen).clip(TINY)
    constant = total <= (_CONSTANT * overall[0]) ** 2
    by_class, _ = _means(values, seen, sample.weights, sample.y, overall.repeat(shape[0], axis=0))
    class_rows = _totals(seen, sample.y, shape[0]).repeat(math.prod(shape[1:]), axis=0)
    values, seen, weights = values[rows], seen[rows], sample.weights[rows]
    means, counts = _means(
        values, seen, weights, cells, by_class.repeat(math.prod(shape[1:]), axis=0)
    )
    deviations = (values - means[cells]) * seen * np.sqrt(weights)[:, None] * ~constant
    pooled = (deviations**2).sum(axis=0) / counts.sum(axis=0).clip(TINY)
    if len(values) < len(sample):  # missing categories may leave no cell with two rows to compare
        pooled = np.where(seen.sum(axis=0) > (counts > 0).sum(axis=0), pooled, total)
    pooled = np.where(constant, 1, np.maximum(pooled, _VARIANCE_FLOOR * total))
    if smoothing.tied:
        scatter, counts = (deviations.T @ deviations)[None], counts.sum(axis=0, keepdims=True)
    else:
        scatter = np.zeros((len(means), len(numbers), len(numbers)))
        order = np.argsort(cells, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
            scatter[cells[members[:1]]] = deviations[members].T @ deviations[members]
    whiten = _whitening(scatter, counts, pooled, constant, smoothing.shrinkage)[:, -len(step.new) :]
    whiten = np.broadcast_to(whiten, (len(means), *whiten.shape[1:])).copy()
    cell_rows = _totals(seen, cells, len(means))
    is_small = are_few(np.where(cell_rows > 0, cell_rows, class_rows), len(sample), _HIDING_ROWS)
    spread = np.sqrt(np.where(pooled > _VARIANCE_FLOOR * total, pooled, total))
    means = round_to_gaps(means, spread * is_small)
    means[:, constant] = overall[0, constant]
    return ConditionalGaussian(
        categories, numbers, means.reshape(*shape, -1), whiten.reshape(*shape, *whiten.shape[1:])
    )


def _means(
    values: Floats, seen: np.ndarray, weights: Floats, cells: Ints, fallback: Floats
) -> tuple[Floats, Floats]:
    counts = _totals(seen * weights[:, None], cells, len(fallback))
    sums = _totals(values * weights[:, None], cells, len(fallback))
    return np.where(counts > 0, sums / counts.clip(TINY), fallback), counts


def _totals(columns: np.ndarray, cells: Ints, n_cells: int) -> Floats:
    """Return the sum of each column over the rows of each cell, as (cells, columns)."""
    return np.column_stack([np.bincount(cells, column, n_cells) for column in columns.T])


def _whitening(
    scatter: Floats, counts: Floats, pooled: Floats, constant: np.ndarray, shrinkage: float | None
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
