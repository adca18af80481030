"""Where the data lies in the picture of an effect: densities, shares and supported cells."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy.ndimage import convolve1d

from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data.privacy import are_few
from gecpgm.estimators.base import table_of
from gecpgm.plot.grids import Grid, as_numbers, nearest

_DENSITY_BINS = 30


def density(grid: Grid) -> tuple[Floats, Floats] | None:
    """Return the heights and edges of a number's training histogram, or None if it is unknown.

    The bins are equally wide in the picture, also where its axis is compressed.
    """
    if not len(grid.quantiles):
        return None
    places = grid.scale.forward(grid.quantiles)
    steps = np.linspace(places[0], places[-1], _DENSITY_BINS + 1)
    below = np.interp(steps[1:], places, np.linspace(0, 1, len(places)))
    return np.diff(below, prepend=0), grid.scale.inverse(steps)


def training_shares(model: Any, grid: Grid) -> Floats | None:
    """Return the share of training rows at or nearest each value of a grid, or None if unknown.

    For a numeric feature the shares come from quantiles, and are good to about 5%.
    """
    seen, j = model.distributions_, grid.position
    if seen.why_guessed or not (grid.categorical or len(grid.quantiles)):
        return None
    if grid.categorical:
        codes, of_levels = seen.levels(model.schema_, j)
        places = _places(model, grid, codes)
        shares = np.bincount(places + 1, of_levels, len(grid.values) + 1)[1:]
    else:
        places = _places(model, grid, seen.quantiles[j])
        of_quantiles = np.full(len(places), (1 - seen.missing[j]) / len(places))
        shares = np.bincount(places, of_quantiles, len(grid.values))
    return np.where(grid.missing, seen.missing[j], shares)


def supported(model: Any, X: Any, grids: list[Grid]) -> Bools:
    """Say which points of an interaction's grid have more than a few rows at or beside them.

    The rows are those of X, scaled down to the training size if they are more. Without X they are
    the training rows, as if the features were independent: a model keeps no joint distribution.
    """
    n_rows = model.distributions_.n_rows or np.inf
    if any(grid.cells for grid in grids):  # rows go all round a cycle
        return np.ones(len(grids[0].codes), bool)
    if X is None:
        margins: Any = [training_shares(model, grid) for grid in grids]
        if np.isinf(n_rows) or any(margin is None for margin in margins):
            return np.ones(len(grids[0].codes), bool)
        shares = functools.reduce(np.multiply.outer, margins)
    else:
        table = table_of(model, X)
        cells = np.array([_places(model, grid, table.column(grid.position)) for grid in grids])
        shares = np.zeros([len(grid.values) for grid in grids])
        np.add.at(shares, tuple(cells[:, (cells >= 0).all(axis=0)]), 1 / table.n_rows)
        n_rows = min(n_rows, table.n_rows)
    for axis, grid in enumerate(grids):
        if grid.continuous:  # the effect is smooth, so rows inform the neighbouring values too
            along, drawn = np.moveaxis(shares, axis, 0), grid.bulk
            along[drawn] = convolve1d(along[drawn], np.ones(3), axis=0, mode="constant")
            along[np.setdiff1d(np.flatnonzero(~grid.aside), drawn)] = 0
    return ~are_few((shares * n_rows).round(6), n_rows)[tuple(grid.codes for grid in grids)]


def _places(model: Any, grid: Grid, column: np.ndarray) -> Ints:
    """Return the position in a grid of each encoded value, or -1 if the grid has none for it."""
    places = np.full(len(column), len(grid.values) - 1 if grid.missing.any() else -1)
    seen = ~np.isnan(column)
    if grid.categorical:
        place_of = {level: place for place, level in enumerate(grid.values.dropna())}
        by_code = [place_of.get(level, -1) for level in model.schema_.levels[grid.position]]
        places[seen] = np.array(by_code)[column[seen].astype(np.intp)]
    elif len(drawn := grid.bulk):
        places[seen] = drawn[nearest(as_numbers(grid.values)[drawn], column[seen])]
    for code in grid.coded:
        places[column == code] = np.argmax(as_numbers(grid.values) == code)
    return places
