"""The smooth model's posterior: weights, prior variances and trusts, learned together."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Sample
from gecpgm.fitting.deadline import NEVER, Deadline
from gecpgm.fitting.folds import log_prior_of, targets_of
from gecpgm.fitting.smooth.blocks import NO_TERMS, Block, Cells
from gecpgm.fitting.smooth.laplace import ByRows, Laplace, laplace
from gecpgm.fitting.smooth.variances import Variances
from gecpgm.fitting.solvers.loss import Targets, log_loss, probabilities
from gecpgm.fitting.solvers.newton import Solution, minimise
from gecpgm.model.polynomial import Polynomial

_MAX_ROUNDS, _MAX_NEWTON_STEPS, _STEPS_A_FACTOR = 12, 60, 6
# Tolerances, as shares of the log loss. Newton's method stops at a gain of `_COARSE` between
# updates of the variances, and of `_FINE` after the last. The updates stop at a gain of
# `_CONVERGED`, or of `_CONVERGED_NATS` nats.
_COARSE, _FINE, _CONVERGED, _CONVERGED_NATS = 2e-2, 3e-3, 3e-4, 0.15
_FINE_NATS = 2.0  # and the last solve leaves no more than this, so that it can test cliques
_MAX_FACTORINGS, _STALE = 4, 0.15  # the change in curvature that calls for a new factor
_TRUST_DEVIATION = 3.0  # of the prior on the deviation that a GEC adds to the scores
# Held-out evidence is noisier than that of the GEC fitted on all rows, which stands in for it.
_TRUST_SHARE = 0.6
_TRUST_DAMPING = 0.6  # of a step, since the curvature changes with the trusts
_PROBIT = np.pi / 8  # makes the normal distribution function match the logistic at 0


def flattening(variance: float) -> float:
    """Return the factor that shrinks log odds to allow for their variance (MacKay, 1992)."""
    return float((1 + _PROBIT * variance) ** -0.5)


class Candidate(NamedTuple):
    """A GEC whose evidence may enter the prior mean, multiplied by a learned trust."""

    name: str
    model: Polynomial  # fitted on all the rows
    evidence: Floats  # (outputs, rows): each row's, from a fit that did not see it


@dataclass(frozen=True, eq=False)
class Posterior:
    """A fit of the smooth model. Start from `empty`, then call `adding` and `fitted`.

    Scores include the log prior. `laplace` and `solution` are those of the last solve.
    """

    sample: Sample
    variances: Variances
    base: Floats  # (outputs, rows): the part of the scores that nothing here learns
    scores: Floats
    blocks: Mapping[Hashable, Block] = field(default_factory=dict)  # normalised, by name
    weights: Mapping[Hashable, Floats] = field(default_factory=dict)  # each (outputs, terms)
    candidates: Sequence[Candidate] = ()
    trusts: Floats = field(default_factory=lambda: np.zeros(0))
    laplace: Laplace = None  # type: ignore[assignment]
    solution: Solution = None  # type: ignore[assignment]
    cutoff: Deadline = NEVER  # past this, any solve is abandoned with `OutOfTime`

    @classmethod
    def empty(cls, sample: Sample, evidence: Floats | float = 0.0) -> Posterior:
        """Return a posterior with no terms, whose scores are the log prior plus `evidence`."""
        base = log_prior_of(sample).repeat(len(sample), axis=1) + evidence
        return cls(sample, Variances(np.zeros(sample.table.n_features)), base, base)

    def adding(
        self, blocks: Mapping[Hashable, Block], candidates: Sequence[Candidate] = ()
    ) -> Posterior:
        """Return a copy with more blocks and GECs, which is not yet fitted to them.

        Blocks of `Cells` are put last, as `ByTerms` needs.
        """
        every = {**self.blocks, **blocks}.items()
        return replace(
            self,
            blocks=dict(sorted(every, key=lambda each: isinstance(each[1], Cells))),
            candidates=[*self.candidates, *candidates],
            trusts=np.append(self.trusts, np.zeros(len(candidates))),
        )

    def fitted(self, deadline: Deadline = NEVER, max_rounds: int = _MAX_ROUNDS) -> Posterior:
        """Alternate Newton's method on the weights with updates of the variances and trusts."""
        state = self if self.weights else self._solved(_COARSE)
        for _ in range(max_rounds):
            if deadline.passed:
                break
            state, gain = state._solved(_COARSE)._updated()
            if gain < max(_CONVERGED * state._loss, _CONVERGED_NATS):
                break
        return state._converged(deadline)

    def widened(self, names: Collection[Hashable], factor: float) -> Posterior:
        """Return the posterior with the prior variances of some blocks times a factor."""
        return replace(self, variances=self.variances.times(names, factor))._converged()

    def without(self, name: Hashable) -> Posterior:
        """Return the posterior with a block taken out, at the same variances of the others."""
        blocks = {other: block for other, block in self.blocks.items() if other != name}
        return replace(self, blocks=blocks)._converged()

    @cached_property
    def objective(self) -> float:
        """The log loss plus the weights' penalty, which the weights minimise."""
        parameters = self.solution.parameters
        penalty = self.laplace.inner(parameters, parameters) / 2
        return float(log_loss(self.scores, self.targets)) + penalty

    def _converged(self, deadline: Deadline = NEVER) -> Posterior:
        """Solve for the weights and refactor the Hessian, until the curvature stops changing."""
        state = self
        for _ in range(_MAX_FACTORINGS):
            state, before = state._solved(min(_FINE, _FINE_NATS / state._loss)), state._curvature
            if deadline.passed or np.abs(state._curvature - before).sum() <= _STALE * before.sum():
                break
        return state

    @cached_property
    def _curvature(self) -> Floats:
        p = probabilities(self.scores)
        return self.targets.totals * p * (1 - p)

    def _solved(self, tolerance: float) -> Posterior:
        """Find the most probable weights, at the variances and trusts as they are."""
        state = self
        for _ in range(_MAX_NEWTON_STEPS // _STEPS_A_FACTOR):
            if (state := state._stepped(tolerance)).solution.converged:
                break
        return state

    def _stepped(self, tolerance: float) -> Posterior:
        """Factor the Hessian at the current scores, and take a few Newton steps."""
        self.cutoff.check()
        blocks = [self.variances.scaled(name, block) for name, block in self.blocks.items()]
        approximation = laplace(
            blocks, probabilities(self.scores), self.targets.totals, self.laplace
        )
        earlier = [
            self.weights.get(name, np.zeros((len(self.scores), len(block))))
            for name, block in self.blocks.items()
        ]
        # At the solution, the rows' coefficients are their residuals.
        is_by_rows = isinstance(self.laplace, ByRows)
        start = approximation.start(
            earlier, self.solution.parameters[0] if is_by_rows else self.residuals
        )
        solution = minimise(
            approximation,
            self.targets,
            self.offset,
            start,
            tolerance * self._loss,
            _STEPS_A_FACTOR,
            guess=self.scores,
            deadline=self.cutoff,
        )
        found = zip(
            self.blocks, blocks, approximation.standardised(solution.parameters), strict=True
        )
        weights = {name: own * block.scales for name, block, own in found}
        return replace(
            self, scores=solution.scores, weights=weights, laplace=approximation, solution=solution
        )

    @cached_property
    def targets(self) -> Targets:
        return targets_of(self.sample)

    @cached_property
    def _loss(self) -> float:
        """An estimate of `objective` that needs no solve; tolerances are relative to it."""
        penalty = abs(np.vdot(self.residuals, self.scores - self.offset)) / 2
        return float(log_loss(self.scores, self.targets) + penalty)

    @cached_property
    def offset(self) -> Floats:
        """The scores without the blocks: the log prior and the prior mean."""
        trusted = (t * each.evidence for t, each in zip(self.trusts, self.candidates, strict=True))
        return sum(trusted, self.base)

    @cached_property
    def residuals(self) -> Floats:
        """The slope of the log likelihood in the scores."""
        return self.targets.counts - probabilities(self.scores) * self.targets.totals

    @cached_property
    def usage(self) -> tuple[list[Floats], list[Floats]]:
        """For each block, its functions' squared standardised weights and degrees of freedom."""
        freedom = [own.clip(0) for own in self.laplace.freedom()]
        # The mode lies nearer 0 than the mean does, the more so the less sure the scores are, so
        # Laplace's approximation alone would make the variances too small.
        used = sum(own.sum() for own in freedom) * self.laplace.coupling**2
        flattened = flattening(used / self.laplace.curvature.sum())
        squares = [
            block.by_function(((own / block.scales) ** 2).sum(axis=0)) / flattened
            for block, own in zip(self.laplace.blocks, self.weights.values(), strict=True)
        ]
        return squares, freedom

    def _updated(self) -> tuple[Posterior, float]:
        variances, gain = self.variances.updated(self.blocks, *self.usage)
        trusts, more = self._updated_trusts()
        return replace(self, variances=variances, trusts=trusts), gain + more

    def _updated_trusts(self) -> tuple[Floats, float]:
        """Take a Newton step on the marginal likelihood, keeping each trust at 0 or more."""
        if not self.candidates:
            return self.trusts, 0.0
        evidence = np.stack([each.evidence for each in self.candidates], axis=1)
        precisions = evidence.var(axis=(0, 2)).clip(1e-12) / _TRUST_DEVIATION**2
        if len(evidence) > 1:  # only the differences between a row's rival classes count
            shares = self.laplace.curvature / self.laplace.curvature.sum(axis=0)
            evidence = evidence - (shares[:, None] * evidence).sum(axis=0)
        hessian = self.laplace.residual_gram(evidence).sum(axis=0)
        moments = np.einsum("kgn,kn->g", evidence, self.residuals) + hessian @ self.trusts
        root = linalg.cholesky(hessian + np.diag(precisions + 1e-9 * hessian.diagonal()))
        best = optimize.nnls(root, linalg.solve_triangular(root, moments, trans="T"))[0]
        trusts = _TRUST_SHARE * best
        if self.trusts.any():
            trusts = self.trusts + _TRUST_DAMPING * (trusts - self.trusts)
        return trusts, float(np.sum((root @ (trusts - self.trusts)) ** 2) / 2)

    def scores_from(self, rows: Ints) -> Floats:
        """Return all the rows' scores under weights refitted on some, at the same variances."""
        kept = np.bincount(rows, minlength=len(self.sample))
        targets = Targets(self.targets.counts * kept, self.targets.totals * kept)
        start, least_gain = self.solution.parameters, _FINE * self._loss
        return minimise(
            self.laplace,
            targets,
            self.offset,
            start,
            least_gain,
            _MAX_NEWTON_STEPS,
            deadline=self.cutoff,
        ).scores

    def correction(self) -> Polynomial:
        """Return the fitted blocks as one polynomial: what they add to the prior mean."""
        pairs = zip(self.laplace.blocks, self.weights.values(), strict=True)
        parts = [block.polynomial(weights) for block, weights in pairs]
        return Polynomial.combine(parts, np.ones(len(parts))).centred(self.sample)

    def prior_mean(self) -> Polynomial:
        """Return the sum of the GECs' evidence, each times its trust."""
        n_outputs, trusted = len(self.scores), np.flatnonzero(self.trusts).tolist()
        nothing = Polynomial(NO_TERMS, np.zeros((n_outputs, 0)), np.zeros(n_outputs))
        parts = [nothing, *(self.candidates[i].model for i in trusted)]
        return Polynomial.combine(parts, [1.0, *self.trusts[trusted]])

    def polynomial(self) -> Polynomial:
        """Return the score less the log prior."""
        return Polynomial.combine([self.correction(), self.prior_mean()], np.ones(2))

    def with_standardised(self, standardised: Floats) -> Posterior:
        """Return it with other weights, given standardised and end to end, to read its model."""
        blocks = self.laplace.blocks
        by_block = np.split(standardised, np.cumsum([len(block) for block in blocks])[:-1], axis=1)
        weights = (own * block.scales for own, block in zip(by_block, blocks, strict=True))
        return replace(self, weights=dict(zip(self.blocks, weights, strict=True)))

    def prior_variances(self) -> Polynomial:
        """Return a polynomial of one output whose weights are the prior variances of the terms.

        A term's is its block's variance, plus the square of its weight in the prior mean.
        """
        parts = [block.variances() for block in self.laplace.blocks]
        for trust, (_, model, _) in zip(self.trusts, self.candidates, strict=True):
            if trust:
                squares = ((trust * model.weights) ** 2).mean(axis=0, keepdims=True)
                parts.append(Polynomial(model.terms, squares, np.zeros(1)))
        return Polynomial.combine(parts, np.ones(len(parts)))
