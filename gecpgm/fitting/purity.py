"""Purifying interactions: what their features explain alone moves to those features.

Each interaction is regressed on its own features' basis functions over the training rows, as
in the functional ANOVA of Hooker (2007) and Lengerich and others (2020).
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Sample
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.contributions import PURIFICATION_RIDGE, Contributions, Purification
from gecpgm.model.terms import ALONE

_WORK = 2**26  # products of a weight and a row, past which rows are thinned
_PURIFYING_ROWS, _MEASURING_ROWS = (400, 50_000), (100, 5000)  # the least and the most
_MAX_ENTRIES = 2**24
_JITTER = 1e-12  # for a function that does not vary


class Strengths(NamedTuple):
    """The standard deviation of each contribution on the training rows.

    With several outputs it is their root mean square.
    """

    interactions: Floats
    features: Floats  # with their shares of the interactions


def _thinned(sample: Sample, parts: Contributions, limits: tuple[int, int]) -> Sample:
    affordable = _WORK // (parts.model.weights.size + 1)
    width = parts.n_parts + len(parts.functions)
    n_rows = min(np.clip(affordable, *limits), max(_MAX_ENTRIES // width, limits[0]))
    return sample.thinned(n_rows)


def purified(model: AdditiveModel, sample: Sample, monotone: Collection[int] = ()) -> AdditiveModel:
    """Return the model with its interactions purified over some preprocessed rows.

    Nothing moves to the `monotone` features, so that their own effects obey their constraints too.
    """
    parts = model.contributions
    sample = _thinned(sample, parts, _PURIFYING_ROWS)
    shares, starts = sample.weights / sample.weights.sum(), parts.functions.starts
    values = parts.centred(parts.functions.transform(sample.table))
    drift = values @ shares  # 0, unless rows were thinned
    weighted = values - drift[:, None]
    weighted *= shares
    weighted[np.isin(parts.functions.owner, list(monotone))] = 0
    interaction, slot = (parts.members != ALONE).nonzero()
    feature = parts.members[interaction, slot]
    sizes = np.diff(starts)[feature]
    firsts = np.cumsum(sizes) - sizes
    entry_interactions, entry_functions = parts.entries
    n_outputs = len(parts.model.intercept)
    moments = np.empty((len(entry_functions), n_outputs))
    means = np.empty((n_outputs, parts.n_parts))
    order = np.argsort(feature, kind="stable")
    by_feature = np.split(order, np.flatnonzero(np.diff(feature[order])) + 1) if len(order) else []
    for output in range(n_outputs):
        scores = parts.of_values(values, output)
        means[output] = scores @ shares
        for uses in by_feature:
            functions = weighted[starts[feature[uses[0]]] : starts[feature[uses[0]] + 1]]
            entries = firsts[uses, None] + np.arange(len(functions))
            moments[entries, output] = scores[parts.n_features + interaction[uses]] @ functions.T
    weights = _regress(entry_interactions, entry_functions, moments, weighted, values)
    moved = weights * drift[entry_functions]
    for mean, shifts in zip(means, moved, strict=True):
        mean -= np.bincount(parts.n_features + entry_interactions, shifts, parts.n_parts)
        mean += np.bincount(parts.functions.owner[entry_functions], shifts, parts.n_parts)
    return replace(model, purification=Purification(weights, means))


def _regress(
    interactions: Ints, functions: Ints, moments: Floats, weighted: Floats, values: Floats
) -> Floats:
    """Regress each interaction on its features' functions; return the weights (outputs, entries).

    Interactions with equally many functions are solved together.
    """
    used, places = np.unique(functions, return_inverse=True)
    covariance = weighted[used] @ values[used].T
    covariance[np.diag_indices(len(used))] += PURIFICATION_RIDGE * covariance.diagonal() + _JITTER
    sizes, weights = np.bincount(interactions), np.empty_like(moments)
    firsts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        entries = firsts[sizes == size, None] + np.arange(size)
        used_by = places[entries]
        grams = covariance[used_by[:, :, None], used_by[:, None]]
        weights[entries] = np.linalg.solve(grams, moments[entries])
    return weights.T.copy()


def strengths(parts: Contributions, sample: Sample) -> Strengths:
    sample = _thinned(sample, parts, _MEASURING_ROWS)
    shares, n_outputs = sample.weights / sample.weights.sum(), len(parts.model.intercept)
    variances = np.zeros(parts.n_parts)
    centred = parts.centred(parts.values(sample.table))
    for output in range(n_outputs):
        scores = parts.on_rows(centred, sample.table, output)
        scores[: parts.n_features] = parts.by_feature @ scores
        scores -= (scores @ shares)[:, None]
        variances += np.square(scores, out=scores) @ shares / n_outputs
    return Strengths(variances[parts.n_features :] ** 0.5, variances[: parts.n_features] ** 0.5)
