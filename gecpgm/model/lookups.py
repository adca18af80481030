"""A weight for each cell of one feature: each level of a wide category, or each bin of a number.

A row is in one cell, so the cost does not grow with their number, as that of indicators does.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.data import Schema, Table


def cells_of(column: Floats, edges: Floats) -> Ints:
    """Return each row's cell, from 0 to ``len(edges)``, or ``len(edges) + 1`` if it is missing."""
    return np.where(np.isnan(column), len(edges) + 1, np.searchsorted(edges, column))


@dataclass(frozen=True)
class Lookup:
    """A step function of one feature, with a weight for each of its levels or bins.

    The weights average 0 over the training rows, and a missing value adds 0. With `times`, they
    are slopes: each is multiplied by that basis function, of another feature.
    """

    feature: int
    edges: Floats  # (cells - 1,), rising; a category's lie between its codes
    weights: Floats  # (outputs, cells)
    times: int | None = None

    def scores(self, table: Table) -> Floats:
        """Return the weight of each row's cell, of shape (outputs, rows)."""
        padded = np.column_stack([self.weights, np.zeros(len(self.weights))])
        return padded.take(cells_of(table.column(self.feature), self.edges), axis=1)

    def on_rows(self, values: Matrix, table: Table) -> Floats:
        """Return what it adds to the scores of a table whose function `values` are known."""
        return self.scores(table) * (1 if self.times is None else values[self.times])

    @property
    def key(self) -> tuple[int, int]:
        return -1 if self.times is None else self.times, self.feature

    def scaled(self, factor: float) -> Lookup:
        return replace(self, weights=factor * self.weights)

    def names(self, schema: Schema) -> list[str]:
        name, levels = schema.names[self.feature], schema.levels[self.feature]
        if levels:
            return [f"lookup({name}={level})" for level in levels]
        return [f"bin{cell + 1}({name})" for cell in range(len(self.edges) + 1)]


@dataclass(frozen=True)
class Curve(Lookup):
    """A piecewise linear function of one feature, with a weight at each of its `edges`."""

    def scores(self, table: Table) -> Floats:
        column = table.column(self.feature)
        return np.nan_to_num([np.interp(column, self.edges, at_edges) for at_edges in self.weights])


def summed(lookups: Iterable[Lookup]) -> tuple[Lookup, ...]:
    """Add up the lookups of one feature and one `times`, which must have the same edges."""
    by_key: dict[tuple[int, int], Lookup] = {}
    for lookup in lookups:
        before = by_key[lookup.key].weights if lookup.key in by_key else 0
        by_key[lookup.key] = replace(lookup, weights=before + lookup.weights)
    return tuple(by_key[key] for key in sorted(by_key))
