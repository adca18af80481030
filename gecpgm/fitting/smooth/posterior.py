"""The smooth model's posterior: weights, prior variances and trusts, learned together.

Everything that a user is told comes from it: the score, its bands, the Bayes factors of its terms,
and the scores of rows that are held out.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse

from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data import Sample
from gecpgm.data.table import blocks
from gecpgm.fitting.folds import Folds, base_scores, log_prior_of, targets_of
from gecpgm.fitting.resources import NEVER, Deadline
from gecpgm.fitting.smooth.blocks import Block
from gecpgm.fitting.smooth.laplace import ByRows, ByTerms, Laplace, laplace
from gecpgm.fitting.smooth.monotone import Bounded, Signs
from gecpgm.fitting.smooth.prior import Candidate, Prior, Variances, log_variance_errors
from gecpgm.fitting.solvers.loss import Targets, log_loss, probabilities
from gecpgm.fitting.solvers.newton import Problem, Solution, minimise
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import Terms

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

_LEAST_UNEXPLAINED = 1e-3  # one less the greatest leverage that a row is given


@dataclass(frozen=True, eq=False)
class Posterior:
    """A fit of the smooth model. Start from `empty`, then call `adding` and `fitted`.

    Scores include the log prior. `laplace` and `solution` are those of the last solve.
    """

    sample: Sample
    prior: Prior
    base: Floats  # (outputs, rows): the part of the scores that nothing here learns
    scores: Floats
    weights: Mapping[Hashable, Floats] = field(default_factory=dict)  # each (outputs, terms)
    laplace: Laplace = None  # type: ignore[assignment]
    solution: Solution = None  # type: ignore[assignment]
    cutoff: Deadline = NEVER  # past this, any solve is abandoned with `OutOfTime`

    @classmethod
    def empty(cls, sample: Sample, evidence: Floats | float = 0.0) -> Posterior:
        """Return a posterior with no terms, whose scores are the log prior plus `evidence`."""
        base = base_scores(sample) + evidence
        prior = Prior(len(base), Variances(np.zeros(sample.table.n_features)))
        return cls(sample, prior, base, base)

    @property
    def blocks(self) -> Mapping[Hashable, Block]:
        return self.prior.blocks

    def adding(
        self, blocks: Mapping[Any, Block], candidates: Sequence[Candidate] = ()
    ) -> Posterior:
        """Return a copy with more blocks and GECs, which is not yet fitted to them."""
        return replace(self, prior=self.prior.adding(blocks, candidates))

    def moved(self, sample: Sample, blocks: Mapping[Hashable, Block]) -> Posterior:
        """Return a posterior with the same variances, on other blocks or rows, not yet fitted."""
        moved = Posterior.empty(sample)._under(variances=self.prior.variances).adding(blocks)
        scores = self.scores if sample is self.sample else moved.scores
        return replace(moved, scores=scores, cutoff=self.cutoff)

    def fitted(self, deadline: Deadline = NEVER, max_rounds: int = _MAX_ROUNDS) -> Posterior:
        """Alternate Newton's method on the weights with updates of the variances and trusts."""
        state = self if self.weights or self.scores is not self.base else self._solved(_COARSE)
        for _ in range(max_rounds):
            if deadline.passed:
                break
            state, gain = state._solved(_COARSE)._updated()
            if gain < max(_CONVERGED * state._loss, _CONVERGED_NATS):
                break
        return state._converged(deadline)

    def like(self, other: Posterior, candidates: Sequence[Candidate]) -> Posterior:
        """Return the posterior with another's variances, and its trusts in some GECs."""
        variances, trusts = other.prior.variances, other.prior.trusts[: len(candidates)]
        return self._under(variances=variances, trusts=trusts, candidates=candidates)._converged()

    def widened(self, names: Collection[Hashable], factor: float) -> Posterior:
        """Return the posterior with the prior variances of some blocks times a factor."""
        return self._under(variances=self.prior.variances.times(names, factor))._converged()

    def without(self, name: Hashable) -> Posterior:
        """Return the posterior with a block taken out, at the same variances of the others."""
        blocks = {other: block for other, block in self.blocks.items() if other != name}
        return self._under(blocks=blocks)._converged()

    def keeping(self, kept: Mapping[Hashable, Bools]) -> Posterior:
        """Return the posterior with only some functions of some blocks, at the same variances."""
        blocks, weights = dict(self.blocks), dict(self.weights)
        for name, mask in kept.items():
            if not mask.any():
                del blocks[name], weights[name]
            elif not mask.all():
                blocks[name], weights[name] = blocks[name].select(mask), weights[name][:, mask]
        return replace(self._under(blocks=blocks), weights=weights)._solved(_COARSE)

    def constrained(self, signs: Signs) -> Posterior:
        """Return the posterior under monotone constraints; the same object if it obeys already."""
        if signs.are_met_by(self.polynomial()):
            return self
        return self._under(signs=signs)._converged()

    def _under(self, **changes: Any) -> Posterior:
        return replace(self, prior=replace(self.prior, **changes))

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
        blocks, form = self.prior.scaled_blocks, laplace if self.prior.signs is None else ByTerms
        approximation = form(blocks, probabilities(self.scores), self.targets.totals, self.laplace)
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
            self.bounded(approximation),
            self.targets,
            self.offset,
            start,
            tolerance * self._loss,
            _STEPS_A_FACTOR,
            guess=self.scores,
            deadline=self.cutoff,
        )
        stepped = self.at(approximation, solution.parameters)
        return replace(stepped, scores=solution.scores, solution=solution)

    def at(self, approximation: Laplace, parameters: Floats) -> Posterior:
        """Return the posterior with the weights that some parameters stand for."""
        standardised = approximation.standardised(parameters)
        every = zip(self.blocks, approximation.blocks, standardised, strict=True)
        weights = {name: scaled * block.scales for name, block, scaled in every}
        return replace(self, weights=weights, laplace=approximation)

    def bounded(self, problem: Problem) -> Problem:
        """Return a problem in this posterior's weights, under its monotone constraints."""
        prior = self.prior
        if prior.signs is None:
            return problem
        return Bounded(problem, prior.scaled_blocks, prior.mean, prior.signs)

    @cached_property
    def standardised(self) -> Floats:
        """The weights over their prior deviations, end to end: (outputs, weights)."""
        pairs = zip(self.weights.values(), self.laplace.blocks, strict=True)
        return np.hstack([weights / block.scales for weights, block in pairs])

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
        pairs = zip(self.prior.trusts, self.prior.candidates, strict=True)
        return sum((trust * candidate.evidence for trust, candidate in pairs), self.base)

    @cached_property
    def residuals(self) -> Floats:
        """The slope of the log likelihood in the scores."""
        return self.targets.counts - probabilities(self.scores) * self.targets.totals

    @cached_property
    def usage(self) -> tuple[list[Floats], list[Floats]]:
        """For each block, its functions' squared standardised weights and degrees of freedom."""
        freedom = [values.clip(0) for values in self.laplace.freedom()]
        squares = [
            block.by_function(((values / block.scales) ** 2).sum(axis=0))
            for block, values in zip(self.laplace.blocks, self.weights.values(), strict=True)
        ]
        return squares, freedom

    def _updated(self) -> tuple[Posterior, float]:
        variances, gain = self.prior.variances.updated(self.blocks, *self.usage)
        trusts, more = self._updated_trusts()
        return self._under(variances=variances, trusts=trusts), gain + more

    def _updated_trusts(self) -> tuple[Floats, float]:
        """Take a Newton step on the marginal likelihood, keeping each trust at 0 or more."""
        candidates, before = self.prior.candidates, self.prior.trusts
        if not candidates:
            return before, 0.0
        evidence = np.stack([each.evidence for each in candidates], axis=1)
        precisions = evidence.var(axis=(0, 2)).clip(1e-12) / _TRUST_DEVIATION**2
        if len(evidence) > 1:  # only the differences between a row's rival classes count
            shares = self.laplace.curvature / self.laplace.curvature.sum(axis=0)
            evidence = evidence - (shares[:, None] * evidence).sum(axis=0)
        hessian = self.laplace.residual_gram(evidence).sum(axis=0)
        moments = np.einsum("kgn,kn->g", evidence, self.residuals) + hessian @ before
        root = linalg.cholesky(hessian + np.diag(precisions + 1e-9 * hessian.diagonal()))
        best = optimize.nnls(root, linalg.solve_triangular(root, moments, trans="T"))[0]
        trusts = _TRUST_SHARE * best
        if before.any():
            trusts = before + _TRUST_DAMPING * (trusts - before)
        return trusts, float(np.sum((root @ (trusts - before)) ** 2) / 2)

    def scores_from(self, rows: Ints) -> Floats:
        """Return all the rows' scores under weights refitted on some, at the same variances."""
        kept = np.bincount(rows, minlength=len(self.sample))
        targets = Targets(self.targets.counts * kept, self.targets.totals * kept)
        start, least_gain = self.solution.parameters, _FINE * self._loss
        offset = self.offset + log_prior_of(self.sample, rows) - log_prior_of(self.sample)
        return minimise(
            self.bounded(self.laplace),
            targets,
            offset,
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

    def polynomial(self) -> Polynomial:
        """Return the score less the log prior."""
        score = Polynomial.combine([self.correction(), self.prior.mean], np.ones(2))
        return score if self.prior.signs is None else self.prior.signs.exactly(score)

    def covariance(self, terms: Terms) -> Floats:
        """Return the covariance of the intercept and some terms' weights, for each output.

        A term's weight is the sum of its weights in the blocks that hold it.
        """
        blocks = self.laplace.blocks
        merged, (wanted, *places) = Terms.merge([terms, *(block.model_terms for block in blocks)])
        row_of = np.full(len(merged), -1)
        row_of[wanted] = 1 + np.arange(len(terms))
        rows = np.concatenate(
            [
                row_of[place]
                if len(place)
                else np.full(len(block), 0 if name == "constant" else -1)
                for name, block, place in zip(self.blocks, blocks, places, strict=True)
            ]
        )
        held = np.flatnonzero(rows >= 0)
        sums = np.zeros((1 + len(terms), len(held)))
        sums[rows[held], np.arange(len(held))] = np.concatenate([b.scales for b in blocks])[held]
        return sums @ self._allowing_for_variances(held) @ sums.T

    def _allowing_for_variances(self, held: Ints) -> Floats:
        """Return the covariance of some standardised weights, given that the variances are learned.

        The weights move with the log variance of their feature in their block, and with all the
        variances together (Kass and Steffey, 1989). And a variance's mean exceeds its mode, by
        about half, which widens the weights that the rows say little of.
        """
        blocks, covariance = self.laplace.blocks, self.laplace.covariances(held[None])[:, 0]
        owners = [b.features if b.degree == 1 and b.features is not None else 0 for b in blocks]
        keys = [np.full(len(b), i) + len(blocks) * owners[i] for i, b in enumerate(blocks)]
        members = np.concatenate(keys)[held, None] == np.unique(np.concatenate(keys)[held])
        freedom = (
            (1 - np.einsum("kii->ki", covariance)).sum(axis=0) @ members / self.laplace.coupling
        )
        moves = np.column_stack([members * log_variance_errors(freedom), np.ones(len(held))])
        slopes = covariance @ (self.standardised[:, held, None] * moves)
        return covariance + covariance @ covariance / 2 + slopes @ slopes.mT


def held_out_evidence(posterior: Posterior, folds: Folds) -> Floats:
    """Return the evidence on the rows that `folds` holds out, had the fit not seen them."""
    evidence = (
        _left_out(posterior, folds.copies)
        if folds.one_at_a_time
        else _out_of_fold(posterior, folds)
    )
    return evidence - _influence_through_variances(posterior, folds.rows)


def _influence_through_variances(posterior: Posterior, rows: Ints) -> Floats:
    """Return how far some rows moved their own scores, by moving the features' variances.

    It is one Newton step in those variances. Among many columns, a few always suit a row by
    chance, so without it a wide table of noise would seem predictable.
    """
    influence, n_features = (
        np.zeros((len(posterior.scores), len(rows))),
        len(posterior.prior.variances.relevance),
    )
    # The other weights make up for most of a change in one feature's. About as much of it is
    # retained as the posterior retains of a score's prior variance.
    shares = posterior.laplace.curvature.sum(axis=0) / posterior.laplace.curvature.sum()
    prior = sum(block.mean_variance(shares) for block in posterior.laplace.blocks)
    used = sum(freedom.sum() for freedom in posterior.usage[1]) * posterior.laplace.coupling
    retained = min(used / posterior.laplace.curvature.sum() / prior, 1)
    every = zip(posterior.laplace.blocks, posterior.weights.values(), *posterior.usage, strict=True)
    for block, weights, squares, freedom in every:
        if block.features is None:
            continue
        uncertainties = posterior.prior.variances.uncertainties(block, squares, freedom)
        if block.degree == 1:  # a weight that the rows determine does not follow its variance
            weights = weights * (1 - freedom * posterior.laplace.coupling / len(weights)).clip(0, 1)
        for part in blocks(len(rows), n_features * len(weights), 2**21):
            on_rows, residuals = block.take(rows[part]), posterior.residuals[:, rows[part]]
            slopes = [on_rows.by_feature(each, n_features) for each in weights]
            pull = sum(slope * each for slope, each in zip(slopes, residuals, strict=True))
            steps: Any = pull * (retained * uncertainties[:, None])
            # However far a variance falls, it takes away no more than the feature's part.
            steps = steps.tanh() if sparse.issparse(steps) else np.tanh(steps)
            influence[:, part] += [(slope * steps).sum(axis=0) for slope in slopes]
    return influence


def _left_out(posterior: Posterior, copies: Ints | None) -> Floats:
    """Return each row's evidence had it, and its copies, been left out of the fit.

    It is one Newton step from the fitted weights (Rad and Maleki, 2020).
    """
    residuals, curvature = posterior.residuals, posterior.laplace.factored_curvature()
    if copies is not None:
        residuals, curvature = (
            np.array([np.bincount(copies, by_row)[copies] for by_row in each], float)
            for each in (residuals, curvature)
        )
    variances = posterior.laplace.score_variances()
    unexplained = (1 - variances * curvature).clip(_LEAST_UNEXPLAINED)
    return posterior.scores - variances * residuals / unexplained - posterior.base


def _out_of_fold(posterior: Posterior, folds: Folds) -> Floats:
    """Return the evidence on the held-out rows, refitting the weights but not the variances."""
    by_fold = [posterior.scores_from(train)[:, test] for train, test in folds.splits]
    return np.hstack(by_fold) - folds.log_prior
