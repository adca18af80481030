"""An additive model as tables of scores, over a few states of each feature."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Table
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.outputs import per_class
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import ALONE, as_dense


def regional_offsets(polynomial: Polynomial) -> Iterator[tuple[list[int], Floats]]:
    """Yield each region's features, and the scores that a row loses if it lacks them all."""
    for offsets in polynomial.offsets:
        regions = np.split(offsets.regions.features, np.cumsum(offsets.regions.sizes)[:-1])
        for region, scores in zip(regions, offsets.scores.T, strict=False):
            if len(region):
                yield region.tolist(), scores


class ScoreTable(NamedTuple):
    """One part's score for each class, at each combination of its features' states."""

    features: tuple[int, ...]
    scores: Floats  # (classes, each feature's states)
    error: float  # the most that a log odds differs between a state's probes and its middle one


@dataclass(frozen=True)
class Tabulation:
    """Evaluates an additive model on discrete states of its features, to export it as tables.

    A state's probes are the raw values at which it is evaluated, such as a bin's ends and middle.
    A date's cycles count as further features, numbered after the last column.
    """

    model: AdditiveModel
    n_levels: Ints  # of the raw table
    probes: Mapping[int, Floats]  # by feature, raw values of shape (states, probes a state)

    @cached_property
    def groups(self) -> dict[tuple[int, ...], Ints]:
        """The positions of the terms of each feature, and of each set that interacts."""
        groups: dict[tuple[int, ...], Ints] = {(j,): np.empty(0, np.intp) for j in self.probes}
        functions = self.model.functions
        owner = np.append(functions.owner, ALONE)
        for j, (_, _, span) in enumerate(functions.cycles, len(self.n_levels)):
            owner[span] = j
        held = pd.DataFrame(owner[self.model.polynomial.terms.factors].T)
        for key, terms in held.groupby([0, 1, 2]).indices.items():
            features = tuple(dict.fromkeys(int(j) for j in key if j != ALONE))
            if self.probes.keys() >= set(features):  # or else one is unused, and its function is 0
                groups[features] = np.append(groups.get(features, terms[:0]), terms)
        return groups

    @property
    def n_entries(self) -> int:
        return sum(math.prod(len(self.probes[j]) for j in features) for features in self.groups)

    def tables(self) -> Iterator[ScoreTable]:
        """Yield tables of scores, one for each of the `groups`, which sum to the model's score."""
        polynomial, functions = self.model.polynomial, self.model.functions
        yield ScoreTable((), per_class(polynomial.intercept[:, None])[:, 0], 0.0)
        columns = [*range(len(self.n_levels)), *(j for j, _, _ in functions.cycles)]
        values, cells, is_missing = {}, {}, {}
        for j, probes in self.probes.items():
            rows = np.full((probes.size, len(self.n_levels)), np.nan)
            rows[:, columns[j]] = probes.ravel()
            table = self.model.preprocess(Table(rows, self.n_levels, has_missing=True))
            every, terms = as_dense(functions.transform(table)), self.groups[j,]
            values[j] = every[functions.positions_of([columns[j]])]
            is_missing[j] = np.isnan(table.column(columns[j])).reshape(probes.shape)[:, 0]
            cells[j] = {e.times: e.scores(table) for e in polynomial.lookups if e.feature == j}
            scores = polynomial.weights[:, terms] @ polynomial.terms[terms].evaluate(every)
            yield self._at_middles((j,), scores + cells[j].pop(None, 0))
        for features, terms in (group for group in self.groups.items() if len(group[0]) > 1):
            starts = [functions.starts[columns[j]] for j in features]
            scores = np.zeros((len(polynomial.intercept), *(len(values[j]) for j in features)))
            places = polynomial.terms[terms].factors[: len(features)] - np.array(starts)[:, None]
            scores[(slice(None), *places)] = polynomial.weights[:, terms]
            for j in features:
                scores = np.tensordot(scores, values[j], (1, 0))
            for i, j in enumerate(features if len(features) == 2 else ()):
                for times, slopes in cells[j].items():
                    if functions.owner[times] == features[1 - i]:
                        line = values[features[1 - i]][times - starts[1 - i]]
                        scores += np.multiply.outer(slopes, line).swapaxes(1, 1 + i)
            yield self._at_middles(features, scores)
        for region, offset in regional_offsets(polynomial):
            if all(j in is_missing and is_missing[j].any() for j in region):
                scores = -per_class(offset[:, None])[:, 0]
                for j in region:
                    scores = np.multiply.outer(scores, is_missing[j])
                yield ScoreTable(tuple(region), scores, 0.0)

    def _at_middles(self, features: tuple[int, ...], scores: Floats) -> ScoreTable:
        shapes = [self.probes[j].shape for j in features]
        scores = per_class(scores.reshape(len(scores), -1))
        middles = scores = scores.reshape(len(scores), *(n for shape in shapes for n in shape))
        for i, (_, n_probes) in enumerate(shapes):
            middles = middles.take([n_probes // 2], axis=2 + 2 * i)
        error = float(np.ptp(scores - middles, axis=0).max())
        return ScoreTable(features, middles.reshape(-1, *(shape[0] for shape in shapes)), error)
