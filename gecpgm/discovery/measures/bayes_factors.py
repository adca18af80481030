"""Score an edge between categorical columns by a Bayes factor, which suits sparse counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Sample
from gecpgm.discovery.measures.dependence import Dependence
from gecpgm.discovery.measures.parent_scores import parent_score
from gecpgm.discovery.measures.variables import Variable, read_class, read_column

_KEPT_COLUMNS = 1024  # each is held dense, so a wide sparse table must not keep them all


class BayesFactorMeasure:
    """A measure of dependence under which an edge's BIC score equals its log Bayes factor.

    It wraps another measure and replaces the number of parameters that it reports. BIC penalises a
    cell of three rows as much as one of thousands, and does so again in every class. The Bayes
    factor does neither, since the class is a parent only where it raises the score.
    """

    def __init__(self, dependence: Dependence, sample: Sample) -> None:
        self._dependence, self.n_features = dependence, dependence.n_features
        self._column = lru_cache(_KEPT_COLUMNS)(partial(read_column, sample))
        self._class = read_class(sample)
        self._weights = sample.weights

    def pairs(self, features: Ints, upper: bool = False) -> Floats:
        return self._dependence.pairs(features, upper)

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        a, b, *rest = map(self._column, (u, v, *given))
        weights = self._weights * np.all([each.seen for each in (a, b, *rest)], axis=0)

        def score(child: Variable, parents: list[Variable]) -> float:
            options = (parents, [self._class, *parents])
            return max(parent_score(child, option, weights) for option in options)

        # The edge may point either way, and one way often needs far fewer cells.
        log_factor = max(score(x, [z, *rest]) - score(x, rest) for x, z in ((a, b), (b, a)))
        nats, n = self._dependence.conditional(u, v, given)[0], max(self._weights.sum(), 2.0)
        nats = max(nats, log_factor / n)
        return nats, float(nats * n - log_factor) / (math.log(n) / 2)
