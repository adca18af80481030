"""The automatic model's nested fits, each started from the one before, and the choice of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from gecpgm.fitting.deadline import Deadline, OutOfTime
from gecpgm.fitting.ensemble.pooling import temper
from gecpgm.fitting.folds import Folds, HeldOut
from gecpgm.fitting.smooth.basis import Blocks, SmoothBasis
from gecpgm.fitting.smooth.cliques import CliqueSearch, Test
from gecpgm.fitting.smooth.held_out import held_out_evidence
from gecpgm.fitting.smooth.posterior import Candidate, Posterior
from gecpgm.fitting.smooth.prior_mean import PriorMean, Structure
from gecpgm.fitting.smooth.rules import Clique, Rules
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
    tests: dict[Clique, Test] = field(default_factory=dict)

    @classmethod
    def of(
        cls, name: str, posterior: Posterior, folds: Folds, tests: dict[Clique, Test]
    ) -> NestedFit:
        evidence = held_out_evidence(posterior, folds)
        scale = temper(evidence, folds.log_prior, folds.smoothed_targets, _SCALE_PENALTY)
        return cls(name, posterior, scale, HeldOut(folds, scale * evidence), tests)

    @cached_property
    def polynomial(self) -> Polynomial:
        """The score less the log prior."""
        return self.posterior.polynomial().scaled(self.scale)

    def prior_variances(self) -> Polynomial:
        return self.posterior.prior_variances().scaled(self.scale**2)

    def improves_on(self, simpler: NestedFit) -> bool:
        """Return whether this fit gains enough to be preferred to a simpler one."""
        gain = simpler.held_out.loss - self.held_out.loss
        if self.name == ALL_PAIRS:
            least = _ALL_PAIRS_GAIN * (self.held_out.loss + _LOSS_FLOOR)
            return gain > max(least, self.held_out.error_of_gap(simpler.held_out))
        return self.name == TESTED or gain > 0  # each tested clique has shown its worth already


def nested_fits(
    basis: SmoothBasis,
    prior_mean: PriorMean,
    rules: Rules,
    structure: Structure | None,
    folds: Folds,
    cutoff: Deadline,
) -> Iterator[NestedFit]:
    """Yield the additive fit, then each richer one that is allowed and that ends by `cutoff`."""
    deadline = cutoff.share(_LEARNING_SHARE)
    posterior = Posterior.empty(folds.sample).adding(basis.additive(), prior_mean.additive())
    fit = NestedFit.of(ADDITIVE, posterior.fitted(deadline), folds, {})
    yield fit
    with suppress(OutOfTime):
        start = replace(fit, posterior=replace(fit.posterior, cutoff=cutoff))
        yield from _richer_fits(start, basis, prior_mean, rules, structure, deadline)


def _richer_fits(
    fit: NestedFit,
    basis: SmoothBasis,
    prior_mean: PriorMean,
    rules: Rules,
    structure: Structure | None,
    deadline: Deadline,
) -> Iterator[NestedFit]:
    search, folds = CliqueSearch(basis, rules), fit.held_out.folds
    if (grown := search.grown(fit.posterior, deadline)) is not fit.posterior:
        fit = NestedFit.of(TESTED, grown, folds, search.tests(grown))
        yield fit

    if structure is not None and (candidates := prior_mean.given(structure, rules, fit.tests)):
        posterior = fit.posterior.adding(basis.products_in(candidates[0].model), candidates)
        given = NestedFit.of(GIVEN, posterior.fitted(deadline), folds, fit.tests)
        yield given
        fit = given if given.improves_on(fit) else fit

    if rules.is_unlimited and not deadline.passed:
        blocks = basis.all_pairs(fit.posterior.variances.relevance, rules.forbidden)
        candidates = prior_mean.pairwise(rules.forbidden) if blocks else []
        if blocks and not deadline.passed:
            yield _all_pairs(fit, blocks, candidates, deadline)


def _all_pairs(
    simpler: NestedFit, blocks: Blocks, candidates: list[Candidate], deadline: Deadline
) -> NestedFit:
    """Add the products of all pairs, and go on for as long as the held-out loss falls.

    Where classes are nearly separable, the marginal likelihood prefers the fewest terms that
    separate them, though more would predict better. So the products' variance is then raised.
    """

    def scored(posterior: Posterior) -> NestedFit:
        return NestedFit.of(ALL_PAIRS, posterior, simpler.held_out.folds, simpler.tests)

    fit = scored(simpler.posterior.adding(blocks, candidates).fitted(deadline, max_rounds=1))
    if deadline.passed or fit.held_out.loss > simpler.held_out.loss:
        return fit
    fit = scored(fit.posterior.fitted(deadline, _ALL_PAIRS_ROUNDS))
    for _ in range(_MAX_WIDENINGS):
        if deadline.passed or not fit.improves_on(simpler):
            break
        wider = scored(fit.posterior.widened(blocks, _WIDENING))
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
