"""The automatic model's nested fits, each started from the one before, and the choice of one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gecpgm.common.types import TINY, Bools
from gecpgm.data import Sample
from gecpgm.data.preprocessing import Preprocessor
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.folds import Folds, HeldOut
from gecpgm.fitting.resources import Deadline, Mapper, OutOfTime
from gecpgm.fitting.sizes import DENSE_ROWS
from gecpgm.fitting.smooth.basis import SmoothBasis, learn_functions
from gecpgm.fitting.smooth.laplace import MAX_FACTORED
from gecpgm.fitting.smooth.monotone import Bounded, Signs
from gecpgm.fitting.smooth.posterior import Posterior, held_out_evidence
from gecpgm.fitting.smooth.prior import Candidate
from gecpgm.fitting.smooth.prior_mean import MAX_ROWS, PriorMean
from gecpgm.fitting.smooth.rules import Clique, Rules
from gecpgm.fitting.smooth.screening import gain_of_all_pairs
from gecpgm.fitting.smooth.search import TermSearch, Test, threshold
from gecpgm.fitting.smooth.selection import FORGONE, selected
from gecpgm.fitting.solvers.newton import temper
from gecpgm.model.polynomial import Polynomial

ADDITIVE = "main effects"
TESTED = "tested cliques"
GIVEN = "given structure"
ALL_PAIRS = "all pairs"

Tests = dict[Clique, Test]

_PRIOR_MEAN_SHARE = 0.6  # of the time; after it no GEC of the prior mean is begun
_LEARNING_SHARE = 0.7  # of the time; after it no round begins, so that a fit can still be scored
_SCALE_PENALTY = 3.0  # on the squared log of the scale: a posterior is nearly calibrated already
_ALL_PAIRS_GAIN = 0.04  # of the held-out loss; all pairs are hard to read, so must gain this
_WIDENING, _MAX_WIDENINGS = 8.0, 4  # a factor on the variance of all pairs, and how often
_ALL_PAIRS_ROUNDS = 3  # after the first; each is slow, and raising the variance does the rest
_MOST_FORGONE = 0.1  # of the held-out loss, for dropping columns
_LOSS_FLOOR = 0.005  # added to a loss, since a share of next to nothing is worth nothing


class Rows(NamedTuple):
    """Some preprocessed rows: the folds that score a fit, and those that hold out each row once."""

    scoring: Folds
    partition: Folds


@dataclass(frozen=True, eq=False)
class Stage:
    """What some fits share: their rows, their basis functions, and the GECs of their prior mean."""

    folds: Folds
    basis: SmoothBasis
    signs: Signs
    prior_mean: PriorMean

    @property
    def width(self) -> float:
        """The columns to a row."""
        return self.basis.n_features / len(self.folds.sample)

    def candidates(self, used: Bools | bool = True) -> list[Candidate]:
        """Return the additive GECs, unless the rows are so many that the blocks need no help."""
        return self.prior_mean.additive(used) if len(self.folds.sample) <= MAX_ROWS else []

    def scored(
        self, name: str, free: Posterior, tests: Tests, scale: float | None = None
    ) -> NestedFit:
        """Impose the monotone constraints, and calibrate the result on held-out rows."""
        posterior, folds = free.constrained(self.signs), self.folds
        evidence = held_out_evidence(posterior, folds)
        # The rows that were not held out speak for a scale of 1, unless variances were widened.
        say = 1.0 if name == ALL_PAIRS else min(len(folds.rows) / len(folds.sample), 1.0)
        prior, targets = folds.log_prior, folds.smoothed_targets
        scale = scale or temper(evidence, prior, targets, _SCALE_PENALTY) ** say
        return NestedFit(
            name, posterior, scale, HeldOut(folds, scale * evidence), tests, free, self
        )


@dataclass(frozen=True, eq=False)
class NestedFit:
    """One of the automatic model's successive fits, calibrated, with its held-out evidence."""

    name: str
    posterior: Posterior
    scale: float  # calibrates the evidence
    held_out: HeldOut  # after that scale
    tests: dict[Clique, Test]
    free: Posterior  # before any monotone constraint
    stage: Stage
    is_kept: bool = True  # whether it improves on the fit that it grew from
    plain: Posterior | None = None  # without the prior mean, if its terms were all tested

    @cached_property
    def polynomial(self) -> Polynomial:
        """The score less the log prior."""
        return self.posterior.polynomial().scaled(self.scale)

    def costly_constraints(self) -> dict[int, float]:
        """Return the log loss that a constraint costs a row, where that is more than chance."""
        prior, signs = self.free.prior, self.posterior.prior.signs
        if signs is None:
            return {}
        # A free curve also wiggles where the truth is flat, which held-out rows do not reward.
        folds = self.stage.folds
        free = HeldOut(folds, self.scale * held_out_evidence(self.free, folds))
        if self.held_out.loss - free.loss <= 2 * self.held_out.error_of_gap(free):
            return {}
        problem = Bounded(self.posterior.laplace, prior.scaled_blocks, prior.mean, signs)
        costs = {
            a.feature: problem.projected(self.free.standardised, [a])[1] for a in problem.ascents
        }
        total = self.posterior.objective - self.free.objective  # the others are approximate
        share = total / max(sum(costs.values()), TINY)
        n_rows, least = self.posterior.sample.weights.sum(), threshold(len(costs))
        return {j: share * cost / n_rows for j, cost in costs.items() if share * cost > least}

    def improves_on(self, simpler: NestedFit) -> bool:
        """Return whether this fit gains enough to be preferred to a simpler one."""
        gain = simpler.held_out.loss - self.held_out.loss
        if self.name == ALL_PAIRS:
            # Its columns were chosen on these rows, which flatters it more the more there were.
            least = _ALL_PAIRS_GAIN * max(self.stage.width, 1) * (self.held_out.loss + _LOSS_FLOOR)
            return gain > max(least, self.held_out.error_of_gap(simpler.held_out))
        return gain > 0


@dataclass(frozen=True)
class Nesting:
    """Makes the additive fit, then each richer one that is allowed and that ends by `cutoff`."""

    rows: Callable[[float], Rows]  # at most so many
    preprocessor: Preprocessor
    dates: Collection[int]
    signs: Mapping[int, int]
    rules: Rules
    every_pair: bool
    structure: Callable[[Sample, Any], Any] | None  # from some rows to regions and their counts
    each: Mapper
    cutoff: Deadline

    def __iter__(self) -> Iterator[NestedFit]:
        deadline, rows = self.cutoff.share(_LEARNING_SHARE), self.rows(np.inf)
        sample, fading = rows.scoring.sample, set(self.dates) - set(self.signs)
        learn = partial(learn_functions, sample, fading, True)
        search = TermSearch(SmoothBasis(Expansion(sample, learn())), self.rules, learn)
        main = Posterior.empty(sample).adding(search.basis.additive()).fitted(deadline)
        fit = first = self._tested(ADDITIVE, main, search, rows, deadline)
        yield first
        with suppress(OutOfTime):
            tested = search.grown(main := replace(main, cutoff=self.cutoff), deadline)
            if tested is not main:
                yield (fit := self._tested(TESTED, tested, search, rows, deadline))
            wants_pairs = self.rules.is_unlimited and (
                self.every_pair or _pairs_may_pay(first, fit)
            )
            if deadline.passed or not (wants_pairs or self.structure):
                return
            if (
                few := self.rows(DENSE_ROWS)
            ) is not rows:  # so many products cost much for each row
                tested = search.moved(tested, few.scoring.sample, search.functions)
                fit = self._tested(TESTED, tested.fitted(deadline, 2), search, few, deadline)
            if self.structure and (given := self._given(fit, deadline)):
                yield given
                fit = given if given.is_kept else fit
            if wants_pairs and (pairs := self._all_pairs(fit, deadline)):
                yield replace(pairs, is_kept=self.every_pair or pairs.improves_on(fit))

    def _tested(
        self,
        name: str,
        plain: Posterior,
        search: TermSearch,
        rows: Rows,
        deadline: Deadline,
    ) -> NestedFit:
        """Add the prior mean to the terms that a search has kept, and score the result."""
        basis, last_start = search.basis, self.cutoff.share(_PRIOR_MEAN_SHARE)
        signs = Signs(self.signs, search.functions, self.preprocessor)
        prior_mean = PriorMean(basis, rows.partition.splits, self.each, last_start)
        stage = Stage(rows.scoring, basis, signs, prior_mean)
        candidates = stage.candidates()
        posterior = plain.adding({}, candidates).fitted(deadline) if candidates else plain
        return replace(stage.scored(name, posterior, search.tests(plain)), plain=plain)

    def _given(self, simpler: NestedFit, deadline: Deadline) -> NestedFit | None:
        """Add the GEC of the user's structure, and the products inside its regions."""
        assert self.structure is not None
        stage, structure = simpler.stage, partial(self.structure, simpler.free.sample)
        if not (given := stage.prior_mean.given(structure, self.rules, simpler.tests)):
            return None
        start = replace(simpler.free, cutoff=self.cutoff)
        posterior = start.adding(stage.basis.products_in(given[0].model), given).fitted(deadline)
        fit = stage.scored(GIVEN, posterior, simpler.tests)
        return replace(fit, is_kept=fit.improves_on(simpler))

    def _all_pairs(self, simpler: NestedFit, deadline: Deadline) -> NestedFit | None:
        """Fit the products of all pairs, and go on for as long as the held-out loss falls.

        Where classes are nearly separable, the marginal likelihood prefers the fewest terms that
        separate them, though more would predict better. So the products' variance is then raised.
        """
        stage, forbidden, start = simpler.stage, self.rules.forbidden, simpler.free
        scored = partial(stage.scored, ALL_PAIRS, tests=simpler.tests)
        blocks = stage.basis.all_pairs(start.prior.variances.relevance, forbidden)
        if deadline.passed or not blocks:
            return None
        start = replace(start, cutoff=self.cutoff).adding(
            blocks, stage.prior_mean.quadratic(forbidden)
        )
        fit = scored(start.fitted(deadline, max_rounds=1))
        if deadline.passed or fit.held_out.loss > simpler.held_out.loss:
            return fit
        bound = np.array([*self.signs, *np.ravel(list(forbidden))])
        whitened = stage.basis.whitened_pairs(
            np.setdiff1d(np.asarray(blocks[ALL_PAIRS].features), bound)
        )
        posterior = fit.free.adding(whitened, stage.prior_mean.tree(forbidden))
        fit = scored(posterior.fitted(deadline, _ALL_PAIRS_ROUNDS))
        for _ in range(_MAX_WIDENINGS):
            if deadline.passed or not fit.improves_on(simpler):
                break
            wider = scored(fit.free.widened(blocks | whitened, _WIDENING))
            if not wider.improves_on(fit):
                break
            fit = wider
        return fit


def _pairs_may_pay(additive: NestedFit, tested: NestedFit) -> bool:
    """Return whether all pairs are worth a trial: if the tested ones gained much, or the rest may.

    With few rows only a trial can tell, and it is cheap.
    """
    posterior, loss = tested.free, tested.held_out.loss
    if (
        len(posterior.sample) <= MAX_FACTORED
        or additive.held_out.loss > (1 + 3 * _ALL_PAIRS_GAIN) * loss
    ):
        return True
    gain = gain_of_all_pairs(
        tested.stage.basis, posterior.residuals, posterior.prior.variances.relevance
    )
    return gain > _ALL_PAIRS_GAIN / 2 * loss * posterior.sample.weights.sum()


def without_idle_columns(fit: NestedFit, cutoff: Deadline) -> NestedFit:
    """Return a fit without the columns and curves that the rows speak against.

    They are judged without the prior mean, which would hide their effects. The variances, the
    trusts and the scale stay as they are: learned again, they would take the survivors of a search
    for columns that had been named beforehand.
    """
    with suppress(OutOfTime):
        cutoff.check()
        if fit.plain is None or (fewer := selected(fit.plain)) is fit.plain:
            return fit
        stage, used = fit.stage, np.zeros(len(fit.stage.basis.owner), bool)
        for name in {"lines", "curves"} & set(fewer.blocks):
            used[fewer.blocks[name].terms.first] = True
        candidates = stage.candidates(used)[: len(fit.free.prior.trusts)]
        sparing = stage.scored(fit.name, fewer.like(fit.free, candidates), fit.tests, fit.scale)
        # Many columns flatter the full fit's loss, but they excuse no more than a tenth of it.
        allowed = min(FORGONE * (1 + stage.width), _MOST_FORGONE)
        if sparing.held_out.loss <= (1 + allowed) * fit.held_out.loss:
            return sparing
    return fit
