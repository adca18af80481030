"""Pruning a dense model to its strongest interactions, and refitting to make up for the rest.

The refit learns from the dense model's softened probabilities rather than from the labels
(Hinton, Vinyals and Dean, 2015), so it keeps what that model knew of every row.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gecpgm._clock import Deadline
from gecpgm._types import Floats, Ints
from gecpgm.fitting.ensemble.priors import Listed, balanced, relevance_scales
from gecpgm.fitting.ensemble.refiners import Refiner, Start, Task, rough_refiner
from gecpgm.fitting.smooth.blocks import Clique
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.fitting.solvers.loss import Targets, probabilities
from gecpgm.model.contributions import interactions_of
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import ALONE, Basis, Terms

_TEMPERATURE = 2.0  # at 1 the sure rows would teach nothing
_MAX_TERMS, _MAX_ENTRIES = 20_000, 2**26  # the refit moves at most so many products
_LEAST_TERMS = 500
_TRIES = 4  # times the budget: how far down the ranking the rules are asked


class Teacher(NamedTuple):
    """The dense model of some training rows, without the log prior."""

    parts: list[Polynomial]  # large, so they are added only once they are pruned
    factors: list[float]
    scores: Floats  # on those rows


class _Effects(NamedTuple):
    """A teacher's main effects and then its interactions, numbered in one run."""

    teacher: Teacher
    members: Ints  # a row of features for each interaction, padded with ALONE
    owners: list[Ints]  # for each part, the effect that each term belongs to
    of_features: Floats  # variances on the training rows, as is the next
    of_interactions: Floats

    @classmethod
    def measure(cls, task: Task, functions: BasisFunctions) -> _Effects:
        teacher, weights = task.earlier, task.sample.weights
        n_features = len(functions.zero_or_one)
        found = [interactions_of(part.terms, functions) for part in teacher.parts]
        merged, places = Terms.merge([Terms(*members.T) for members, _ in found])
        owners = [
            np.append(np.arange(n_features), n_features + place)[own]
            for place, (_, own) in zip(places, found, strict=True)
        ]
        mean_squares = (task.values * task.values) @ weights / weights.sum()
        deviations = np.zeros(n_features + len(merged))  # the parts mostly agree, so these add
        for part, factor, owner in zip(teacher.parts, teacher.factors, owners, strict=True):
            variances = np.bincount(owner, _term_variances(part, mean_squares), len(deviations))
            deviations += abs(factor) * variances**0.5
        return cls(teacher, merged.factors.T, owners, *np.split(deviations**2, [n_features]))

    def keep(self, interactions: Iterable[int]) -> Polynomial:
        """The teacher with its main effects, and only these rows of `members`."""
        n_features = len(self.of_features)
        is_kept = np.arange(n_features + len(self.members)) < n_features
        is_kept[[n_features + i for i in interactions]] = True
        parts = zip(self.teacher.parts, self.owners, strict=True)
        cut = [part.select(is_kept[owner]) for part, owner in parts]
        return replace(Polynomial.combine(cut, self.teacher.factors), offsets=())

    def relevance(self) -> Floats:
        """Each feature's variance, with an even share of each of its interactions."""
        held = self.members != ALONE
        sizes = held.sum(axis=1)
        shares = np.repeat(self.of_interactions / sizes, sizes)
        return self.of_features + np.bincount(self.members[held], shares, len(self.of_features))


def _term_variances(part: Polynomial, mean_squares: Floats) -> Floats:
    """Summed over the classes, as if a term's factors were independent."""
    sizes, terms = np.append(mean_squares, 1.0), part.terms  # the last is for ALONE
    squares = np.einsum("ij,ij->j", part.weights, part.weights)
    squares *= sizes[terms.first] * sizes[terms.second] * sizes[terms.third]
    return squares


@dataclass(frozen=True)
class Pruning:
    """Poses the problem. A task's `earlier` is its `Teacher`."""

    functions: BasisFunctions
    basis: Basis
    rules: Rules

    def __call__(self, task: Task, is_final: bool) -> Refiner:
        teacher, totals = task.earlier, task.targets.totals
        effects = _Effects.measure(task, self.functions)
        kept = self._strongest(effects.members, effects.of_interactions)
        pruned = effects.keep(kept.values())
        softened = probabilities(task.log_prior + teacher.scores / _TEMPERATURE)
        posed = replace(
            task,
            targets=Targets(softened * totals, totals),
            anchor_evidence=pruned.on_rows(task.values, task.sample.table),
            earlier=None,
        )
        cliques = list(kept) if self.rules.only is None else self.rules.only
        priors = self._priors(cliques, effects.relevance(), len(task.sample))
        prior = balanced(priors, [1.0, 1.0], task.values, task.sample.weights)
        return _Student(rough_refiner(posed, prior), pruned)

    def _strongest(self, members: Ints, variances: Floats) -> dict[Clique, int]:
        """Those that the rules admit, strongest first, each with its position in `members`."""
        rules, kept = self.rules, dict[Clique, int]()
        budget = len(members) if rules.max_interactions is None else rules.max_interactions
        tries = len(members) if rules.only is not None else _TRIES * budget + len(rules.forbidden)
        for i in np.argsort(-variances, kind="stable")[:tries].tolist():
            clique = tuple(j for j in members[i].tolist() if j != ALONE)
            if len(kept) < budget and variances[i] > 0 and rules.admit(clique, kept):
                kept[clique] = i
        return kept

    def _priors(self, cliques: Sequence[Clique], relevance: Floats, n_rows: int) -> list[Listed]:
        starts = self.functions.starts
        scale = relevance_scales(relevance, sharpness=0.5)[self.functions.owner]
        basis = Basis(self.basis.alone * scale, self.basis.paired * scale)
        paired = [
            start + basis.paired[start:stop].nonzero()[0]
            for start, stop in itertools.pairwise(starts)
        ]
        products, spare_terms = [], np.clip(_MAX_ENTRIES // n_rows, _LEAST_TERMS, _MAX_TERMS)
        for clique in cliques:
            if spare_terms > 0 or self.rules.only is not None:
                products.append(Terms.products([paired[j] for j in clique]))
                spare_terms -= len(products[-1])
        listed = Terms.of(np.flatnonzero(basis.alone)), Terms.join(products)
        return [Listed(terms, basis.scales(terms)) for terms in listed if len(terms)]


class _Student(Refiner):
    """It learns at the temperature, and answers at 1."""

    def __init__(self, refiner: Refiner, pruned: Polynomial) -> None:
        super().__init__(refiner.task)
        self._refiner, self._pruned = refiner, pruned

    def fit(self, share: float, penalty: float, deadline: Deadline) -> Floats:
        change = self._refiner.fit(1 / _TEMPERATURE, penalty, deadline)
        self.converged = self._refiner.converged
        kept = self._pruned.on_rows(self.task.held_out_values, self.task.held_out_table)
        return kept + _TEMPERATURE * change

    def settle(self, penalty: float) -> Start | None:
        self._refiner.settle(penalty)
        return None  # the next fit prunes differently

    def change(self) -> Polynomial:
        return Polynomial.combine([self._pruned, self._refiner.change()], [1, _TEMPERATURE])
