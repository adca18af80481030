"""What the smooth model assumes of the score, and how its variances are learned.

A weight's log variance is its block's, plus its features' relevance, plus a departure of its own.
Each of the three has a normal hyperprior. A variance is right when the squared standardised
weights under it equal the degrees of freedom that they use (MacKay, 1992; Wood and Fasiolo,
2017), and an update moves toward there.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.fitting.smooth.blocks import NO_TERMS, Block, Cells
from gecpgm.fitting.smooth.monotone import Signs
from gecpgm.model.polynomial import Polynomial

LEVEL_DEVIATION = 2.25  # of a block's log variance: a factor of 100 either way is two of them
_SPREAD_FEATURES = 3  # the weight, in features, of the belief that relevance has a deviation of 1
_SPREAD_RANGE = 0.3, 1.75  # with more, a few of many columns can fit any labels
_VARIANCE_RANGE = 1e-24, 1e5  # from no effect to certainty; beyond lies only rounding error
_OVERSHOOT = 1.5  # MacKay's step falls short where the rows say little, so it is lengthened
_LONGEST_STEP = 1.5
_LEAST_PRECISION = 0.25  # of a log variance's posterior, as a share of its hyperprior's
_NEWTON_STEPS = 5


class _Usage(NamedTuple):
    """For each prior variance, its weights' summed squares and their degrees of freedom."""

    squares: Floats
    freedom: Floats

    @classmethod
    def by_feature(cls, block: Block, squares: Floats, freedom: Floats, n_features: int) -> _Usage:
        assert block.features is not None
        sums = [
            np.bincount(block.features, by_function, n_features)
            for by_function in (squares, freedom)
        ]
        return cls(*block.degree * np.array(sums, float))

    def after(self, step: Floats) -> _Usage:
        """Return the sums as they would be after a step in the log variance."""
        return _Usage(self.squares * np.exp(-step), self.freedom)


@dataclass(frozen=True)
class Variances:
    """The learned prior variances of the weights, as logs relative to the hyperprior's median.

    `levels` has one for each block, by name; `relevance` one for each feature; and `departures`
    one for each feature within each block.
    """

    relevance: Floats  # (features,)
    spread: float = 1.0  # the deviation of relevance among the features
    levels: dict[Hashable, float] = field(default_factory=dict)
    departures: dict[Hashable, Floats] = field(default_factory=dict)  # each of shape (features,)

    def of_block(self, name: Hashable, block: Block) -> float:
        """Return the prior variance that a block adds to a score, before features' relevance."""
        return block.hyperprior.variance * float(np.exp(self.levels.get(name, 0.0)))

    def times(self, names: Collection[Hashable], factor: float) -> Variances:
        """Return a copy in which the variances of the named blocks are multiplied by a factor."""
        raised = {name: self.levels.get(name, 0.0) + np.log(factor) for name in names}
        return replace(self, levels=self.levels | raised)

    def scaled(self, name: Hashable, block: Block) -> Block:
        """Return a normalised block with the deviations that these variances give it."""
        prior = block.hyperprior
        logs: Floats = np.log(self.of_block(name, block)) / block.degree
        if block.features is not None:
            logs = (
                logs + (prior.tie * self.relevance + self.departures.get(name, 0.0))[block.features]
            )
        logs = np.clip(logs, *np.log(_VARIANCE_RANGE) / block.degree)
        return replace(block, deviations=block.deviations * np.exp(logs / 2))

    def updated(
        self, blocks: Mapping[Hashable, Block], squares: list[Floats], freedom: list[Floats]
    ) -> tuple[Variances, float]:
        """Return the variances after one update, and the log marginal likelihood that it gains.

        `squares` and `freedom` hold, for each block, its functions' squared standardised weights
        and their degrees of freedom.
        """
        levels = np.array([self.levels.get(name, 0.0) for name in blocks])
        totals = (
            np.array([by_function.sum() for by_function in each]) for each in (squares, freedom)
        )
        steps, gain = _step(_Usage(*totals), levels, LEVEL_DEVIATION)
        new_levels = dict(zip(blocks, levels + _lengthened(steps), strict=True))

        # What each block's own step leaves unexplained goes to its features' relevance.
        by_feature, n_features = {}, len(self.relevance)
        tied = np.zeros((2, n_features))
        every = zip(blocks.items(), steps, squares, freedom, strict=True)
        for (name, block), step, fit, used in every:
            if block.features is not None:
                by_feature[name] = _Usage.by_feature(block, fit, used, n_features).after(step)
                tied += block.hyperprior.tie * np.array(by_feature[name])
        shift, relevance_gain = _step(_Usage(*tied), self.relevance, self.spread)
        relevance, gain = self.relevance + _lengthened(shift), gain + relevance_gain

        # And what that leaves goes to each feature's own deviation in each block.
        departures: dict[Hashable, Floats] = {}
        for name, usage in by_feature.items():
            if (prior := blocks[name].hyperprior).departure:
                before = self.departures.get(name, np.zeros(n_features))
                step, more = _step(usage.after(prior.tie * shift), before, prior.departure)
                departures[name], gain = before + _lengthened(step), gain + more
        return Variances(relevance, self._spread(relevance, tied[1]), new_levels, departures), gain

    def uncertainties(self, block: Block, squares: Floats, freedom: Floats) -> Floats:
        """Return the posterior variance of each feature's log variance in a block."""
        prior = (block.hyperprior.tie * self.spread) ** 2 + block.hyperprior.departure**2
        usage = _Usage.by_feature(block, squares, freedom, len(self.relevance))
        # Where the squares exceed the freedom, the marginal likelihood is flatter than expected.
        excess = (usage.squares - usage.freedom) / (1 + usage.freedom)
        information = _information(usage.freedom) - excess / 2
        return prior / (1 + prior * information).clip(_LEAST_PRECISION)

    def _spread(self, relevance: Floats, freedom: Floats) -> float:
        """Return a new deviation of relevance among the features, by MacKay's update."""
        information = _information(freedom)
        determined = (information / (information + self.spread**-2)).sum()
        variance = (relevance @ relevance + _SPREAD_FEATURES) / (determined + _SPREAD_FEATURES)
        return float(np.clip(np.sqrt(variance), *_SPREAD_RANGE))


def _information(freedom: Any) -> Floats:
    """Approximate the Fisher information on a log variance from its degrees of freedom."""
    return freedom**2 / (freedom + 1) / 2


def log_variance_errors(freedom: Floats) -> Floats:
    """Return the posterior deviation of some log variances, from their degrees of freedom."""
    return (_information(freedom) + LEVEL_DEVIATION**-2) ** -0.5


def _lengthened(steps: Floats) -> Floats:
    return (_OVERSHOOT * steps).clip(-_LONGEST_STEP, _LONGEST_STEP)


def _step(usage: _Usage, logs: Floats, deviation: float) -> tuple[Floats, float]:
    """Return the best steps in some log variances, and the log marginal likelihood gained.

    Each maximises -(squares / exp(step) + freedom * step) / 2 under a normal hyperprior.
    """
    (squares, freedom), step, precision = usage, np.zeros(len(logs)), deviation**-2
    for _ in range(_NEWTON_STEPS):
        left = squares * np.exp(-step)
        slope = (left - freedom) / 2 - (logs + step) * precision
        step += (slope / (left / 2 + precision)).clip(-1, 1)
    return step, float(step @ ((squares - freedom) / 2 - logs * precision)) / 2


class Candidate(NamedTuple):
    """A GEC whose evidence may enter the prior mean, multiplied by a learned trust."""

    name: str
    model: Polynomial  # fitted on all the rows
    evidence: Floats  # (outputs, rows): each row's, from a fit that did not see it


@dataclass(frozen=True, eq=False)
class Prior:
    """A normal prior on the score, whose variances and trusts the marginal likelihood learns."""

    n_outputs: int
    variances: Variances
    blocks: Mapping[Hashable, Block] = field(default_factory=dict)  # normalised, by name
    candidates: Sequence[Candidate] = ()
    trusts: Floats = field(default_factory=lambda: np.zeros(0))
    signs: Signs | None = None

    def adding(self, blocks: Mapping[Hashable, Block], candidates: Sequence[Candidate]) -> Prior:
        """Return it with more blocks and GECs. Blocks of `Cells` come last, as `ByTerms` needs."""
        every = {**self.blocks, **blocks}.items()
        return replace(
            self,
            blocks=dict(sorted(every, key=lambda each: isinstance(each[1], Cells))),
            candidates=[*self.candidates, *candidates],
            trusts=np.append(self.trusts, np.zeros(len(candidates))),
        )

    @cached_property
    def scaled_blocks(self) -> list[Block]:
        """The blocks, with the deviations that the variances give them."""
        return [self.variances.scaled(name, block) for name, block in self.blocks.items()]

    @cached_property
    def mean(self) -> Polynomial:
        """The sum of the GECs' evidence, each times its trust."""
        trusted, zeros = np.flatnonzero(self.trusts).tolist(), np.zeros((self.n_outputs, 1))
        nothing = Polynomial(NO_TERMS, zeros[:, :0], zeros[:, 0])
        parts = [nothing, *(self.candidates[i].model for i in trusted)]
        return Polynomial.combine(parts, [1.0, *self.trusts[trusted]])

    def term_variances(self) -> Polynomial:
        """Return a polynomial of one output whose weights are the prior variances of the terms."""
        parts = [block.variances() for block in self.scaled_blocks]
        return Polynomial.combine(parts, np.ones(len(parts)))
