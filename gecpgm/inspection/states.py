"""The discrete states that stand for each column in an exported network."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats, Ints
from gecpgm.data import Schema
from gecpgm.data.distributions import Distributions
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.functions import Kind

Bins = int | Mapping[Any, int | ArrayLike] | None

_N_BINS = 32  # eight to a half period of the fourth cosine; a triple has 32,768 cells
_PROBES = np.array([1e-9, 0.5, 1.0])  # a bin's ends and middle; it is open on the left


class States(NamedTuple):
    """The discrete states of one column: its categories, or the bins of a number."""

    names: list[Any]
    probes: Floats  # (states, probes a state): raw values, of which the middle one stands for it
    cuts: Floats | None = None  # between a number's bins

    def of(self, column: Floats) -> Ints:
        """Return the position of each value's state, or -1 if it has none."""
        middles = self.probes[:, self.probes.shape[1] // 2]
        if self.cuts is None:
            return pd.Index(middles).get_indexer(column)
        missing = len(middles) - 1 if np.isnan(middles[-1]) else -1
        return np.where(np.isnan(column), missing, np.searchsorted(self.cuts, column))


def states_of(
    model: AdditiveModel, schema: Schema, seen: Distributions, bins: Bins
) -> dict[int, States]:
    """Return the discrete states of each feature that the score depends on, by position."""
    if isinstance(bins, Mapping):
        numeric = {schema.labels[j] for j, levels in enumerate(schema.levels) if levels is None}
        if others := [label for label in bins if label not in numeric]:
            raise ValueError(f"bins names {listing(others)}. Name numeric columns only.")
    found = {}
    for j in model.polynomial.features(model.functions):
        own = bins.get(schema.labels[j]) if isinstance(bins, Mapping) else bins
        if schema.levels[j] != ():
            found[j] = _states(model, schema, seen, j, own)
    return found


def _states(model: AdditiveModel, schema: Schema, seen: Distributions, j: int, bins: Any) -> States:
    functions, preprocessor, levels = model.functions, model.preprocessor, schema.levels[j]
    codes = None if preprocessor is None else preprocessor.codes.get(j)
    is_bit = functions.zero_or_one[j] and (preprocessor is None or preprocessor.for_sparse)
    if levels is not None:
        kept = np.arange(len(levels)) if codes is None else np.flatnonzero(~np.isnan(codes[:-1]))
        states = States([levels[code] for code in kept], kept[:, None] * 1.0)
    elif preprocessor is not None and codes is not None:  # two values, split at their middle
        cut = preprocessor.centre[j : j + 1]
        states = States(_intervals(cut), np.array([cut, np.nextafter(cut, np.inf)]), cut)
    elif is_bit and _spans_bits(seen, j) and np.ndim(bins) == 0:
        states = States([0, 1], np.array([[0.0], [1.0]]))
    else:
        edges = _edges(seen, j, schema.labels[j], _N_BINS if bins is None else bins)
        probes = edges[:-1, None] + np.diff(edges)[:, None] * _PROBES
        states = States(_intervals(edges[1:-1]), probes, edges[1:-1])
    is_indicated = (functions.kind[functions.owner == j] == Kind.MISSING).any()
    if not is_indicated and (codes is None or np.isnan(codes[-1])):
        return states
    name = "missing"
    while name in states.names:
        name = f"<{name}>"
    probes = np.vstack([states.probes, np.full(states.probes.shape[1], np.nan)])
    return States([*states.names, name], probes, states.cuts)


def _spans_bits(seen: Distributions, j: int) -> bool:
    """Return whether a column's raw quantiles are all 0 or 1.

    The model alone cannot tell, since preprocessing also turns a sparse column of 0 and any one
    number into 0 and 1.
    """
    return bool(np.isin(seen.quantiles[j], (0, 1)).all())


def _intervals(cuts: Floats) -> list[pd.Interval]:
    return list(pd.IntervalIndex.from_breaks([-np.inf, *cuts, np.inf]))


def _edges(seen: Distributions, j: int, label: Any, bins: Any) -> Floats:
    if not (isinstance(bins, numbers.Integral) and int(bins) > 0):
        edges = np.atleast_1d(np.asarray(bins, float))
        rising = edges.ndim == 1 and np.isfinite(edges).all() and (np.diff(edges) > 0).all()
        if len(edges) < 2 or not rising:
            raise ValueError(
                f"bins for {label!r} must be a positive integer, or two or more finite edges "
                f"that rise; got {bins!r}."
            )
        return edges
    if seen.why_guessed:
        raise ValueError(
            f"{seen.why_guessed} So it cannot bin {label!r}. "
            f"Fit it again, or give each number's edges, as bins={{{label!r}: [low, ..., high]}}."
        )
    quantiles = seen.quantiles[j]
    if quantiles[0] == quantiles[-1]:
        return quantiles[:2]
    # Half by rank and half by value, so that both a skewed bulk and a long tail get bins.
    by_value = (quantiles - quantiles[0]) / (quantiles[-1] - quantiles[0])
    places = (np.linspace(0, 1, len(quantiles)) + by_value) / 2
    return np.unique(np.interp(np.linspace(0, 1, int(bins) + 1), places, quantiles))
