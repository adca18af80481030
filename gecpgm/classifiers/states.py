"""The discrete states that stand for each column in an exported network."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gecpgm._messages import listing
from gecpgm._types import Floats, Ints
from gecpgm.bases.functions import Kind
from gecpgm.encoding import Schema
from gecpgm.encoding.preprocessing import Preprocessor
from gecpgm.ensemble.additive import AdditiveModel

Bins = int | Mapping[Any, int | ArrayLike] | None

_N_BINS = 32  # eight to a half period of the fourth cosine; a triple has 32,768 cells
_PROBES = np.array([1e-9, 0.5, 1.0])  # a bin's ends and middle; it is open on the left
_SIGMAS = 3.0  # the range of a number of which only the moments are known
_BELOW_ONE = 1 - 1e-12  # keeps arctanh finite


class States(NamedTuple):
    names: list[Any]
    probes: Floats  # (states, probes a state): raw values, of which the middle one stands for it
    cuts: Floats | None = None  # between a number's bins

    def of(self, column: Floats) -> Ints:
        """Each value's state, or -1."""
        middles = self.probes[:, self.probes.shape[1] // 2]
        if self.cuts is None:
            return pd.Index(middles).get_indexer(column)
        missing = len(middles) - 1 if np.isnan(middles[-1]) else -1
        return np.where(np.isnan(column), missing, np.searchsorted(self.cuts, column))


def states_of(model: AdditiveModel, schema: Schema, bins: Bins) -> dict[int, States]:
    """For each feature that the score depends on."""
    if isinstance(bins, Mapping):
        numeric = {schema.labels[j] for j, levels in enumerate(schema.levels) if levels is None}
        if others := [label for label in bins if label not in numeric]:
            raise ValueError(f"bins names {listing(others)}. Name numeric columns only.")
    factors = np.concatenate(model.polynomial.terms.factors)
    used = set(model.functions.owner[factors[factors >= 0]].tolist())
    used.update(lookup.feature for lookup in model.polynomial.lookups)
    return {
        j: _states(
            model, schema, j, bins.get(schema.labels[j]) if isinstance(bins, Mapping) else bins
        )
        for j in sorted(used)
        if schema.levels[j] != ()
    }


def _states(model: AdditiveModel, schema: Schema, j: int, bins: Any) -> States:
    functions, preprocessor, levels = model.functions, model.preprocessor, schema.levels[j]
    codes = None if preprocessor is None else preprocessor.codes.get(j)
    if levels is not None:
        seen = np.arange(len(levels)) if codes is None else np.flatnonzero(~np.isnan(codes[:-1]))
        states = States([levels[code] for code in seen], seen[:, None] * 1.0)
    elif preprocessor is not None and codes is not None:  # two values, split at their middle
        cut = preprocessor.centre[j : j + 1]
        states = States(_intervals(cut), np.array([cut, np.nextafter(cut, np.inf)]), cut)
    elif preprocessor is None and functions.zero_or_one[j] and np.ndim(bins) == 0:
        states = States([0, 1], np.array([[0.0], [1.0]]))
    else:
        edges = _edges(model, j, schema.labels[j], _N_BINS if bins is None else bins)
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


def _intervals(cuts: Floats) -> list[pd.Interval]:
    return list(pd.IntervalIndex.from_breaks([-np.inf, *cuts, np.inf]))


def _edges(model: AdditiveModel, j: int, label: Any, bins: Any) -> Floats:
    if not (isinstance(bins, numbers.Integral) and int(bins) > 0):
        edges = np.atleast_1d(np.asarray(bins, float))
        rising = edges.ndim == 1 and np.isfinite(edges).all() and (np.diff(edges) > 0).all()
        if len(edges) < 2 or not rising:
            raise ValueError(
                f"bins for {label!r} must be a positive integer, or two or more finite edges "
                f"that rise; got {bins!r}."
            )
        return edges
    functions, preprocessor = model.functions, model.preprocessor
    first = functions.starts[j]
    if j in functions.splines:
        knots = functions.splines[j].knots
    elif functions.scale[first] != 1:
        sigmas = functions.mean[first] + np.array([-_SIGMAS, _SIGMAS])
        knots = functions.centre[first] + functions.scale[first] * sigmas
    else:
        knots = None
    if knots is None or (preprocessor is not None and preprocessor.for_sparse):
        raise ValueError(
            f"The model does not know the range of {label!r}. "
            f"Give each number's edges, as bins={{{label!r}: [low, ..., high]}}."
        )
    if preprocessor is not None:
        knots = _raw(preprocessor, j, knots)
    places = np.linspace(0, len(knots) - 1, int(bins) + 1)
    return np.unique(np.interp(places, np.arange(len(knots)), knots))


def _raw(preprocessor: Preprocessor, j: int, values: Floats) -> Floats:
    """The numbers that preprocessing turns into `values`."""
    clip, straight = preprocessor.clip, preprocessor.straight
    inner = (values * clip).clip(-straight, straight)
    excess = clip * np.arctanh((values - inner / clip).clip(-_BELOW_ONE, _BELOW_ONE))
    return preprocessor.centre[j] + preprocessor.width[j] * (inner + excess)
