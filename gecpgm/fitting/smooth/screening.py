"""A quick ranking of all pairs and triples, so that only a few need a proper test."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.fitting.smooth.basis import SmoothBasis
from gecpgm.fitting.smooth.blocks import SINGLE
from gecpgm.fitting.smooth.rules import Clique
from gecpgm.model.matrices import as_dense

# The products of functions that are screened, over all outputs. The time is linear in the rows.
_MAX_PRODUCTS = {2: 2**21, 3: 2**16}
_MAX_VALUES = 2**26  # held at once


def ranked_cliques(
    basis: SmoothBasis, shape: Floats, size: int, residuals: Floats, relevance: Floats
) -> Iterator[Clique]:
    """Yield the cliques of a size, by how well their products fit the residuals.

    A clique's statistic is the sum of its products' squared scores, standardised by what the
    residuals themselves lead one to expect. A wide table has its most relevant features screened.
    """
    n_outputs, n_rows = residuals.shape
    most = min((_MAX_PRODUCTS[size] / n_outputs) ** (1 / size), _MAX_VALUES / n_rows)
    used = np.flatnonzero(basis.strongest(shape, relevance, most))
    features, starts = np.unique(basis.owner[used], return_index=True)
    if len(features) < size:
        return
    values = as_dense(basis.values[used]) * shape[used, None].astype(SINGLE)
    residuals = residuals.astype(SINGLE)
    if size == 2:
        excess, variance = _moments(values, residuals[:, None], starts)
        statistics = excess / np.sqrt(variance + 1e-12)
    else:
        statistics = np.full((len(features),) * 3, -np.inf)
        for first, (start, end) in enumerate(itertools.pairwise(starts[:-1].tolist())):
            weighted = residuals[:, None] * values[start:end]
            excess, variance = _moments(values[end:], weighted, starts[first + 1 :] - end)
            statistics[first, first + 1 :, first + 1 :] = excess / np.sqrt(variance + 1e-12)
    *_, second_last, last = np.indices(statistics.shape, sparse=True)
    places = np.flatnonzero((second_last < last) & np.isfinite(statistics))
    for place in places[np.argsort(-statistics.ravel()[places], kind="stable")]:
        yield tuple(features[list(np.unravel_index(place, statistics.shape))].tolist())


def _moments(values: Floats, residuals: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """Return how far each pair of features' squared scores exceed chance, and the variance.

    `residuals` has the shape (outputs, factors, rows), and is already times any third factor.
    """
    excess, variance = np.zeros((2, len(values), len(values)), SINGLE)
    squares = values**2
    for by_output in residuals.transpose(1, 0, 2):
        expected = (squares * (by_output**2).sum(axis=0)) @ squares.T
        excess += sum(((values * own) @ values.T) ** 2 for own in by_output) - expected
        variance += expected**2
    by_row = np.add.reduceat([excess, variance], starts, axis=1)
    return tuple(np.add.reduceat(by_row, starts, axis=2))
