"""Compute log P(observed features | class), summing or integrating out the missing ones."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data.table import NUMERIC, Table, blocks
from gecpgm.densities.network import ConditionalGaussian, Network, cells_of
from gecpgm.inference.exact import ROW, eliminate
from gecpgm.structure.region import FactorTable

_CLASS = -2  # the name of the axis of classes


def dense_blocks(table: Table, n_states: Ints) -> Iterator[tuple[slice, Floats]]:
    """Yield a table's rows in dense blocks, each with the slice that it covers.

    In a column that held only 0 and 1 in training, any other value becomes missing.
    """
    bits = np.flatnonzero((n_states != NUMERIC) & (table.n_levels == NUMERIC))
    for rows in blocks(table.n_rows, table.n_features, 2**21):
        values = table.take(rows).dense()
        values[:, bits] = np.where(np.isin(values[:, bits], (0, 1)), values[:, bits], np.nan)
        yield rows, values


def log_density(network: Network, values: Floats) -> Floats:
    """Return log P(observed features | class) for dense rows, as (rows, classes)."""
    features = [t.child for t in network.tables] + [v for g in network.gaussians for v in g.numbers]
    incomplete = np.isnan(values)[:, features].any(axis=1)
    if not incomplete.any():
        return _complete(network, values)
    scores = np.empty((len(values), network.n_classes))
    scores[~incomplete] = _complete(network, values[~incomplete])
    sizes = [t.log_table.size for t in network.tables]
    sizes += [g.means.size * len(g.numbers) for g in network.gaussians]
    rows = np.flatnonzero(incomplete)
    for part in blocks(len(rows), max(sizes)):
        scores[rows[part]] = _incomplete(network, values[rows[part]])
    return scores


def _complete(network: Network, values: Floats) -> Floats:
    k = network.n_classes
    scores = np.zeros((k, len(values)))
    for table in network.tables:
        cells = cells_of(values, (*table.parents, table.child), table.log_table.shape[1:])
        scores += table.log_table.reshape(k, -1).take(cells, axis=1)
    for gaussian in network.gaussians:
        cells = cells_of(values, gaussian.categories, gaussian.means.shape[1:-1])
        means = gaussian.means.reshape(k, -1, 1, len(gaussian.numbers))
        whiten = gaussian.whiten.reshape(k, -1, *gaussian.whiten.shape[-2:])
        scores += gaussian.log_scales().sum(axis=-1).reshape(k, -1).take(cells, axis=1)
        numbers = values[:, gaussian.numbers]
        for cell in np.unique(cells):
            rows = cells == cell
            whitened = (numbers[rows] - means[:, cell]) @ whiten[:, cell].transpose(0, 2, 1)
            scores[:, rows] -= 0.5 * np.vecdot(whitened, whitened)
    return scores.T


@dataclass
class _Potential:
    """A conditional Gaussian factor in canonical form, exp(g + h z - z' J z / 2).

    z is the missing numbers, shifted toward their means. Arrays start with the axes (rows, classes,
    *categories). Scopes are in the network's order. An observed number's entries of h and J are 0.
    """

    categories: tuple[int, ...]
    numbers: tuple[int, ...]
    g: Floats
    h: Floats
    J: Floats

    def absorb(self, other: _Potential) -> None:
        axes = tuple(2 + i for i, v in enumerate(self.categories) if v not in other.categories)
        self.g = self.g + np.expand_dims(other.g, axes)
        at = np.array([self.numbers.index(v) for v in other.numbers])
        self.h[..., at] += np.expand_dims(other.h, axes)
        self.J[..., at[:, None], at] += np.expand_dims(other.J, axes)

    def integrate_last(self, missing: np.ndarray) -> None:
        absent = missing.reshape(-1, *[1] * (self.g.ndim - 1))
        precision, h_last = np.where(absent, self.J[..., -1, -1], 1), self.h[..., -1]
        self.g = self.g + absent * 0.5 * (h_last**2 / precision + np.log(2 * math.pi / precision))
        slopes = self.J[..., :-1, -1] / precision[..., None]
        self.h = self.h[..., :-1] - slopes * h_last[..., None]
        self.J = self.J[..., :-1, :-1] - slopes[..., None] * self.J[..., None, -1, :-1]
        self.numbers = self.numbers[:-1]


def _incomplete(network: Network, values: Floats) -> Floats:
    """Integrate out the missing numbers, and then sum out the missing categories."""
    tables = _integrated(network, values)
    tables += [((_CLASS, *t.parents, t.child), t.log_table) for t in reversed(network.tables)]
    discrete = [table.child for table in network.tables]
    codes = np.nan_to_num(values.T[discrete], nan=-1).astype(np.intp)
    return eliminate(tables, dict(zip(discrete, codes, strict=True)), (_CLASS,))


def _integrated(network: Network, values: Floats) -> list[FactorTable]:
    """Return the log density of the observed numbers, as tables over the categories."""
    origin: dict[int, float] = {}
    for gaussian in network.gaussians:
        centres = gaussian.means.reshape(-1, len(gaussian.numbers)).mean(axis=0)
        origin.update(zip(gaussian.numbers, centres, strict=True))
    buckets: dict[int, list[_Potential]] = {}
    tables: dict[tuple[int, ...], Floats] = {}
    for gaussian in reversed(network.gaussians):
        potential = _gaussian_potential(gaussian, values, origin)
        for child in reversed(gaussian.numbers[gaussian.n_given :]):
            for message in buckets.pop(child, ()):
                potential.absorb(message)
            potential.integrate_last(np.isnan(values[:, child]))
        if potential.numbers:
            buckets.setdefault(potential.numbers[-1], []).append(potential)
        else:
            scope = (ROW, _CLASS, *potential.categories)
            tables[scope] = potential.g + tables.get(scope, 0)
    return list(tables.items())


def _gaussian_potential(
    gaussian: ConditionalGaussian, values: Floats, origin: dict[int, float]
) -> _Potential:
    numbers = values[:, gaussian.numbers].reshape(len(values), *[1] * (gaussian.means.ndim - 1), -1)
    absent = np.isnan(numbers)
    filled = np.where(absent, [origin[v] for v in gaussian.numbers], numbers)
    whitened = np.vecdot(gaussian.whiten, (filled - gaussian.means)[..., None, :])
    precision = np.swapaxes(gaussian.whiten, -1, -2) @ gaussian.whiten
    return _Potential(
        gaussian.categories,
        gaussian.numbers,
        g=gaussian.log_scales().sum(axis=-1) - 0.5 * np.vecdot(whitened, whitened),
        h=-(whitened[..., None, :] @ gaussian.whiten)[..., 0, :] * absent,
        J=precision * (absent[..., None] & absent[..., None, :]),
    )
