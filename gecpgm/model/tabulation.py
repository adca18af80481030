"""An additive model as tables of scores, over a few states of each feature."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Table
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.contributions import interactions_of
from gecpgm.model.matrices import as_dense
from gecpgm.model.outputs import per_class


class ScoreTable(NamedTuple):
    """One part's score for each class, at each combination of its features' states."""

    features: tuple[int, ...]
    scores: Floats  # (classes, each feature's states)
    error: float  # the most that a log odds differs between a state's probes and its middle one


@dataclass(frozen=True)
class Tabulation:
    """Evaluates an additive model on discrete states of its features, to export it as tables.

    A state's probes are the raw values at which it is evaluated, such as a bin's ends and middle.
    """

    model: AdditiveModel
    n_levels: Ints  # of the raw table
    probes: Mapping[int, Floats]  # by feature, raw values of shape (states, probes a state)

    def tables(self) -> Iterator[ScoreTable]:
        """Yield tables of scores, one for each part of the model, which sum to its score."""
        polynomial = self.model.polynomial
        yield ScoreTable((), per_class(polynomial.intercept[:, None])[:, 0], 0.0)
        _, parts = interactions_of(polynomial.terms, self.model.functions)
        values, is_missing = {}, {}
        for j, probes in self.probes.items():
            table = self._table(j)
            functions = as_dense(self.model.functions.transform(table))
            values[j] = functions[self._own(j)].copy()
            is_missing[j] = np.isnan(table.column(j)).reshape(probes.shape)[:, 0]
            own = parts == j
            scores = polynomial.weights[:, own] @ polynomial.terms[own].evaluate(functions)
            scores += sum(each.scores(table) for each in polynomial.lookups if each.feature == j)
            yield self._at_middles((j,), scores)
        for part, features in enumerate(self.model.contributions.interactions, len(self.n_levels)):
            if not self.probes.keys() >= set(features):
                continue  # with an unused column, whose function is 0
            scores = self._weights(features, np.flatnonzero(parts == part))
            for j in features:
                scores = np.tensordot(scores, values[j], (1, 0))
            yield self._at_middles(features, scores)
        for offsets in polynomial.offsets:
            regions = np.split(offsets.regions.features, np.cumsum(offsets.regions.sizes)[:-1])
            for region, offset in zip(regions, per_class(offsets.scores).T, strict=False):
                features = tuple(region.tolist())
                if features and all(j in is_missing and is_missing[j].any() for j in features):
                    scores = -offset
                    for j in features:
                        scores = np.multiply.outer(scores, is_missing[j])
                    yield ScoreTable(features, scores, 0.0)

    def n_entries(self, features: tuple[int, ...]) -> int:
        return math.prod(len(self.probes[j]) for j in features if j in self.probes)

    def _own(self, feature: int) -> slice:
        return slice(*self.model.functions.starts[feature : feature + 2])

    def _table(self, feature: int) -> Table:
        rows = np.full((self.probes[feature].size, len(self.n_levels)), np.nan)
        rows[:, feature] = self.probes[feature].ravel()
        return self.model.preprocess(Table(rows, self.n_levels, has_missing=True))

    def _weights(self, features: tuple[int, ...], chosen: Ints) -> Floats:
        """Return an interaction's weights, with an axis for the outputs and one a feature."""
        polynomial, starts = self.model.polynomial, self.model.functions.starts
        weights = np.zeros((len(polynomial.intercept), *np.diff(starts)[list(features)]))
        factors = polynomial.terms[chosen].factors
        places = [own - starts[j] for j, own in zip(features, factors, strict=False)]
        weights[(slice(None), *places)] = polynomial.weights[:, chosen]
        return weights

    def _at_middles(self, features: tuple[int, ...], scores: Floats) -> ScoreTable:
        shapes = [self.probes[j].shape for j in features]
        scores = per_class(scores.reshape(len(scores), -1))
        middles = scores = scores.reshape(len(scores), *(n for shape in shapes for n in shape))
        for i, (_, n_probes) in enumerate(shapes):
            middles = middles.take([n_probes // 2], axis=2 + 2 * i)
        error = float(np.ptp(scores - middles, axis=0).max())
        return ScoreTable(features, middles.reshape(-1, *(shape[0] for shape in shapes)), error)
