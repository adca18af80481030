"""The discrete states that stand for each column in an exported network."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats, Ints
from gecpgm.data import Table
from gecpgm.inspection.grids import usual_quantiles
from gecpgm.model.functions import BasisFunctions, Kind
from gecpgm.model.primitives import CYCLES, Cycle

Bins = int | Mapping[Any, int | ArrayLike] | None

_N_BINS = 32  # eight to a half period of the fourth cosine; a triple has 32,768 cells
_PROBES = np.array([1e-9, 0.5, 1.0])  # a bin's ends and middle; it is open on the left


class States(NamedTuple):
    """The discrete states of one column: its levels, its bins and codes, or a cycle's cells."""

    names: list[Any]
    probes: Floats  # (states, probes a state): raw values, of which the middle one stands for it
    cuts: Floats | None = None  # between a number's bins
    column: int = 0
    cycle: Cycle | None = None

    def of(self, table: Table) -> Ints:
        """Return the position of each row's state, or -1 if it has none."""
        middles, values = self.probes[:, self.probes.shape[1] // 2], table.column(self.column)
        if self.cycle is not None:
            values = np.where(np.isnan(values), np.nan, middles[self.cycle.cells(values)])
        if self.cuts is None:
            return pd.Index(middles).get_indexer(values)
        n_bins = len(self.cuts) + 1
        aside = pd.Index(middles[n_bins:]).get_indexer(values)  # a code, or missing
        binned = np.where(np.isnan(values), -1, np.searchsorted(self.cuts, values))
        return np.where(aside < 0, binned, n_bins + aside)

    def adding(self, value: float) -> States:
        """Return the states with one more, for a code or for NaN, which comes last and once."""
        if np.isnan(self.probes[-1, 0]):
            return self
        name: Any = "missing" if np.isnan(value) else value
        while name in self.names:
            name = f"<{name}>"
        probes = np.vstack([self.probes, np.full(self.probes.shape[1], value)])
        return self._replace(names=[*self.names, name], probes=probes)


def states_of(classifier: Any, bins: Bins) -> dict[int, States]:
    """Return the discrete states of each feature that the score depends on, by position.

    Those of the cycles come after the last column's, as in `Tabulation`.
    """
    model, schema = classifier.additive_model_, classifier.schema_
    if isinstance(bins, Mapping):
        numeric = {schema.labels[j] for j, levels in enumerate(schema.levels) if levels is None}
        if others := [label for label in bins if label not in numeric]:
            raise ValueError(f"bins names {listing(others)}. Name numeric columns only.")
    by_position = {}
    for j in model.polynomial.features(model.functions):
        if schema.levels[j] != ():
            states = _states(classifier, j, bins_of(bins, schema.labels[j]))
            by_position[j] = states._replace(column=j)
    for place, (j, primitive, _) in enumerate(model.functions.cycles, len(schema.labels)):
        cycle = CYCLES[primitive.kind]
        states = States(cycle.names, cycle.middles[:, None], None, j, cycle)
        has_gaps = np.isnan(by_position[j].probes).any()
        by_position[place] = states.adding(np.nan) if has_gaps else states
    return by_position


def bins_of(bins: Bins, label: Any) -> Any:
    return bins.get(label) if isinstance(bins, Mapping) else bins


def state_labels(classifier: Any) -> tuple[Any, ...]:
    """Return the columns' labels, and then one for each cycle."""
    functions, schema = classifier.additive_model_.functions, classifier.schema_
    cycles = (primitive.describe(schema.names[j], True) for j, primitive, _ in functions.cycles)
    return (*schema.labels, *cycles)


def _states(classifier: Any, j: int, bins: Any) -> States:
    model, levels = classifier.additive_model_, classifier.schema_.levels[j]
    functions, preprocessor = model.functions, model.preprocessor
    codes = None if preprocessor is None else preprocessor.codes.get(j)
    is_bit = functions.zero_or_one[j] and (preprocessor is None or preprocessor.for_sparse)
    # Preprocessing also turns a sparse column of 0 and any one number into 0 and 1.
    is_bit = is_bit and np.isin(classifier.distributions_.quantiles[j], (0, 1)).all()
    if levels is not None:
        kept = np.arange(len(levels)) if codes is None else np.flatnonzero(~np.isnan(codes[:-1]))
        states = States([levels[code] for code in kept], kept[:, None] * 1.0)
    elif preprocessor is not None and codes is not None:  # two values, split at their middle
        cut = preprocessor.centre[j : j + 1]
        states = States(_intervals(cut), np.array([cut, np.nextafter(cut, np.inf)]), cut)
    elif is_bit and np.ndim(bins) == 0:
        states = States([0, 1], np.array([[0.0], [1.0]]))
    else:
        edges = _edges(classifier, j, _N_BINS if bins is None else bins)
        probes = edges[:-1, None] + np.diff(edges)[:, None] * _PROBES
        states = States(_intervals(edges[1:-1]), probes, edges[1:-1])
        states = reduce(States.adding, functions.codes_of(j), states)
    is_indicated = (functions.kind[functions.owner == j] == Kind.MISSING).any()
    if not is_indicated and (codes is None or np.isnan(codes[-1])):
        return states
    return states.adding(np.nan)


def jumps_of(functions: BasisFunctions, j: int) -> Floats:
    """Return the cuts that any bins of a number need: its steps, and where a date has faded."""
    spline = functions.splines.get(j)
    ends: Any = spline.knots[[0, -1]] if spline and spline.fades else []
    return np.append(functions.steps_of(j), ends)


def _intervals(cuts: Floats) -> list[pd.Interval]:
    return list(pd.IntervalIndex.from_breaks([-np.inf, *cuts, np.inf]))


def _edges(classifier: Any, j: int, bins: Any) -> Floats:
    label = classifier.schema_.labels[j]
    if not (isinstance(bins, numbers.Integral) and int(bins) > 0):
        edges = np.atleast_1d(np.asarray(bins, float))
        rising = edges.ndim == 1 and np.isfinite(edges).all() and (np.diff(edges) > 0).all()
        if len(edges) < 2 or not rising:
            raise ValueError(
                f"bins for {label!r} must be a positive integer, or two or more finite edges "
                f"that rise; got {bins!r}."
            )
        return edges
    if why := classifier.distributions_.why_guessed:
        raise ValueError(
            f"{why} So it cannot bin {label!r}. "
            f"Fit it again, or give each number's edges, as bins={{{label!r}: [low, ..., high]}}."
        )
    quantiles = usual_quantiles(classifier, j)
    if quantiles[0] == quantiles[-1]:
        return quantiles[:2]
    # Half by rank and half by value, so that both a skewed bulk and a long tail get bins.
    by_value = (quantiles - quantiles[0]) / (quantiles[-1] - quantiles[0])
    places = (np.linspace(0, 1, len(quantiles)) + by_value) / 2
    edges = np.interp(np.linspace(0, 1, int(bins) + 1), places, quantiles)
    jumps = jumps_of(classifier.additive_model_.functions, j)
    # A jump at an end needs a bin beyond it.
    below, above = jumps[jumps <= edges[0]] - 1, jumps[jumps >= edges[-1]] + 1
    return np.unique([*edges, *jumps, *below, *above])
