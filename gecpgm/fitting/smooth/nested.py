"""The automatic model's nested fits, each started from the one before, and the choice of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gecpgm.common.types import TINY
from gecpgm.fitting.deadline import Deadline, OutOfTime
from gecpgm.fitting.folds import Folds, HeldOut
from gecpgm.fitting.smooth.basis import Blocks, SmoothBasis
from gecpgm.fitting.smooth.cliques import CliqueSearch, Test, threshold
from gecpgm.fitting.smooth.held_out import held_out_evidence
from gecpgm.fitting.smooth.monotone import Bounded, Signs
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.smooth.prior import Candidate
from gecpgm.fitting.smooth.prior_mean import PriorMean, Structure
from gecpgm.fitting.smooth.rules import Clique, Rules
from gecpgm.fitting.smooth.selection import FORGONE, selected
from gecpgm.fitting.solvers.blending import temper
from gecpgm.model.polynomial import Polynomial

ADDITIVE = "main effects"
TESTED = "tested cliques"
GIVEN = "given structure"
ALL_PAIRS = "all pairs"

_LEARNING_SHARE = 0.7  # of the time; after it no round begins, so that a fit can still be scored
_SCALE_PENALTY = 3.0  # on the squared log of the scale: a posterior is nearly calibrated already
_ALL_PAIRS_GAIN = 0.04  # of the held-out loss; all pairs are hard to read, so must gain this
_WIDENING, _MAX_WIDENINGS = 8.0, 4  # a factor on the variance of all pairs, and how often
_ALL_PAIRS_ROUNDS = 3  # after the first; each is slow, and raising the variance does the rest
_LOSS_FLOOR = 0.005  # added to a loss, since a share of next to nothing is worth nothing


@dataclass(frozen=True, eq=False)
class NestedFit:
    """One of the automatic model's successive fits, calibrated, with its held-out evidence."""

    name: str
    posterior: Posterior
    scale: float  # calibrates the evidence
    held_out: HeldOut  # after that scale
    tests: dict[Clique, Test]
    free: Posterior  # before any monotone constraint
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
            least = _ALL_PAIRS_GAIN * (self.held_out.loss + _LOSS_FLOOR)
            return gain > max(least, self.held_out.error_of_gap(simpler.held_out))
        return self.name == TESTED or gain > 0  # each tested clique has shown its worth already


@dataclass(frozen=True)
class Nesting:
    """Makes the additive fit, then each richer one that is allowed and that ends by `cutoff`."""

    basis: SmoothBasis
    prior_mean: PriorMean
    rules: Rules
    signs: Signs
    structure: Structure | None
    folds: Folds
    cutoff: Deadline

    def __iter__(self) -> Iterator[NestedFit]:
        deadline = self.cutoff.share(_LEARNING_SHARE)
        main = Posterior.empty(self.folds.sample).adding(self.basis.additive()).fitted(deadline)
        yield (fit := self._around_prior_mean(ADDITIVE, main, {}, deadline))
        with suppress(OutOfTime):
            search, main = CliqueSearch(self.basis, self.rules), replace(main, cutoff=self.cutoff)
            if (tested := search.grown(main, deadline)) is not main:
                yield (
                    fit := self._around_prior_mean(TESTED, tested, search.tests(tested), deadline)
                )
            yield from self._untested(fit, replace(fit.free, cutoff=self.cutoff), deadline)

    def _untested(
        self, fit: NestedFit, start: Posterior, deadline: Deadline
    ) -> Iterator[NestedFit]:
        rules = self.rules
        if self.structure and (given := self.prior_mean.given(self.structure, rules, fit.tests)):
            posterior = start.adding(self.basis.products_in(given[0].model), given)
            yield (richer := self._scored(GIVEN, posterior.fitted(deadline), fit.tests))
            if richer.improves_on(fit):
                fit, start = richer, richer.free

        if rules.is_unlimited and not deadline.passed:
            blocks = self.basis.all_pairs(start.prior.variances.relevance, rules.forbidden)
            candidates = self.prior_mean.quadratic(rules.forbidden) if blocks else []
            if blocks and not deadline.passed:
                yield self._all_pairs(fit, start.adding(blocks, candidates), blocks, deadline)

    @cached_property
    def _candidates(self) -> list[Candidate]:
        return self.prior_mean.additive()

    def _around_prior_mean(
        self, name: str, plain: Posterior, tests: dict[Clique, Test], deadline: Deadline
    ) -> NestedFit:
        posterior = (
            plain.adding({}, self._candidates).fitted(deadline) if self._candidates else plain
        )
        return replace(self._scored(name, posterior, tests), plain=plain)

    def without_idle_columns(self, fit: NestedFit) -> NestedFit:
        """Return a fit without the columns and curves that the rows speak against.

        They are judged without the prior mean, which would hide their effects. The variances, the
        trusts and the scale stay as they are: learned again, they would take the survivors of a
        search for columns that had been named beforehand.
        """
        with suppress(OutOfTime):
            self.cutoff.check()
            if fit.plain is None or (fewer := selected(fit.plain)) is fit.plain:
                return fit
            used = np.zeros(len(self.basis.owner), bool)
            for name in {"lines", "curves"} & set(fewer.blocks):
                used[fewer.blocks[name].terms.first] = True
            candidates = self.prior_mean.additive(used)[: len(fit.free.prior.trusts)]
            sparing = self._scored(fit.name, fewer.like(fit.free, candidates), fit.tests, fit.scale)
            # The more columns there are to a row, the more the full fit's own loss flatters it.
            allowed = FORGONE * (1 + self.basis.n_features / len(self.folds.sample))
            if sparing.held_out.loss <= (1 + allowed) * fit.held_out.loss:
                return sparing
        return fit

    def _scored(
        self, name: str, free: Posterior, tests: dict[Clique, Test], scale: float | None = None
    ) -> NestedFit:
        """Impose the monotone constraints, and calibrate the result on held-out rows."""
        posterior, folds = free.constrained(self.signs), self.folds
        evidence = held_out_evidence(posterior, folds)
        scale = scale or temper(evidence, folds.log_prior, folds.smoothed_targets, _SCALE_PENALTY)
        return NestedFit(name, posterior, scale, HeldOut(folds, scale * evidence), tests, free)

    def _all_pairs(
        self, simpler: NestedFit, start: Posterior, blocks: Blocks, deadline: Deadline
    ) -> NestedFit:
        """Fit the products of all pairs, and go on for as long as the held-out loss falls.

        Where classes are nearly separable, the marginal likelihood prefers the fewest terms that
        separate them, though more would predict better. So the products' variance is then raised.
        """
        scored = partial(self._scored, ALL_PAIRS, tests=simpler.tests)
        fit = scored(start.fitted(deadline, max_rounds=1))
        if deadline.passed or fit.held_out.loss > simpler.held_out.loss:
            return fit
        tree = self.prior_mean.tree(self.rules.forbidden)
        bound = [*self.signs.signs, *np.ravel(list(self.rules.forbidden))]
        whitened = self.basis.whitened_pairs(
            np.setdiff1d(np.asarray(blocks["all pairs"].features), np.array(bound))
        )
        blocks = blocks | whitened
        fit = scored(fit.free.adding(whitened, tree).fitted(deadline, _ALL_PAIRS_ROUNDS))
        for _ in range(_MAX_WIDENINGS):
            if deadline.passed or not fit.improves_on(simpler):
                break
            wider = scored(fit.free.widened(blocks, _WIDENING))
            if not wider.improves_on(fit):
                break
            fit = wider
        return fit


def choose(fits: Sequence[NestedFit]) -> NestedFit:
    """Return the simplest fit that no later one improves on."""
    chosen = fits[0]
    for fit in fits[1:]:
        if fit.improves_on(chosen):
            chosen = fit
    return chosen
