"""Draw rows from a fitted Bayesian network, parents before children."""

from __future__ import annotations

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.densities.network import Network, cells_of
from gecpgm.inference.exact import draw


def sample_features(
    network: Network, y: Ints, n_features: int, rng: np.random.RandomState
) -> Floats:
    """Draw a row of features, as category codes and numbers, for each class code in `y`."""
    values = np.column_stack([np.full((len(y), n_features), np.nan), y])
    for table in network.tables:
        *shape, n_levels = table.log_table.shape
        cells = cells_of(values, (n_features, *table.parents), tuple(shape))
        values[:, table.child] = draw(np.exp(table.log_table).reshape(-1, n_levels), cells, rng)
    for gaussian in network.gaussians:
        cells = cells_of(values, (n_features, *gaussian.categories), gaussian.means.shape[:-1])
        means = gaussian.means.reshape(-1, len(gaussian.numbers))[cells]
        whiten = gaussian.whiten.reshape(-1, *gaussian.whiten.shape[-2:])
        for j in range(gaussian.n_given, len(gaussian.numbers)):
            row = whiten[cells, j - gaussian.n_given]
            from_parents = np.vecdot(row[:, :j], values[:, gaussian.numbers[:j]] - means[:, :j])
            deviation = (rng.normal(size=len(y)) - from_parents) / row[:, j]
            values[:, gaussian.numbers[j]] = means[:, j] + deviation
    return values[:, :-1]
