"""Pruning a dense model to its strongest interactions, and refitting to make up for the rest.

The refit learns from the dense model's softened probabilities rather than from the labels
(Hinton, Vinyals and Dean, 2015), so it keeps what that model knew of every row.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gecpgm._clock import Deadline
from gecpgm._types import Floats
from gecpgm.bases.functions import BasisFunctions
from gecpgm.bases.terms import ALONE, Basis, Terms
from gecpgm.ensemble.contributions import interactions_of
from gecpgm.ensemble.polynomial import Polynomial
from gecpgm.ensemble.priors import Listed, balanced, relevance_scales
from gecpgm.ensemble.refiners import Refiner, Start, Task, rough_refiner
from gecpgm.smooth.blocks import Clique
from gecpgm.smooth.rules import Rules
from gecpgm.solvers.loss import Targets, probabilities

_TEMPERATURE = 2.0  # at 1 the sure rows would teach nothing
_MAX_TERMS, _MAX_ENTRIES = 20_000, 2**26  # the refit moves at most so many products
_LEAST_TERMS = 500
_TRIES = 4  # times the budget: how far down the ranking the rules are asked


class Teacher(NamedTuple):
    """The dense model of some training rows, without the log prior."""

    parts: list[Polynomial]  # large, so they are added only once they are pruned
    factors: list[float]
    scores: Floats  # on those rows


@dataclass(frozen=True)
class Pruning:
    """Poses the problem. A task's `earlier` is its `Teacher`."""

    functions: BasisFunctions
    basis: Basis
    rules: Rules

    def __call__(self, task: Task, is_final: bool) -> Refiner:
        teacher, weights = task.earlier, task.sample.weights
        sizes = np.append((task.values * task.values) @ weights / weights.sum(), 1.0)
        found = [interactions_of(part.terms, self.functions) for part in teacher.parts]
        n_features = len(self.functions.zero_or_one)
        merged, places = Terms.merge([Terms(*members.T) for members, _ in found])
        members = merged.factors.T
        owners = [
            np.append(np.arange(n_features), n_features + place)[own]
            for place, (_, own) in zip(places, found, strict=True)
        ]
        deviations = np.zeros(n_features + len(members))  # the parts mostly agree, so these add
        for part, factor, owner in zip(teacher.parts, teacher.factors, owners, strict=True):
            terms = part.terms
            by_term = np.einsum("ij,ij->j", part.weights, part.weights)
            by_term *= sizes[terms.first] * sizes[terms.second] * sizes[terms.third]
            deviations += abs(factor) * np.bincount(owner, by_term, len(deviations)) ** 0.5
        of_features, of_interactions = np.split(deviations**2, [n_features])
        kept = self._strongest(members, of_interactions)
        is_kept = np.arange(len(deviations)) < n_features
        is_kept[[n_features + i for i in kept.values()]] = True
        cut = [
            part.select(is_kept[owner]) for part, owner in zip(teacher.parts, owners, strict=True)
        ]
        pruned = replace(Polynomial.combine(cut, teacher.factors), offsets=())
        held = members != ALONE
        shares = np.repeat(of_interactions / held.sum(axis=1), held.sum(axis=1))
        relevance = of_features + np.bincount(members[held], shares, n_features)
        softened = (
            probabilities(task.log_prior + teacher.scores / _TEMPERATURE) * task.targets.totals
        )
        posed = replace(
            task,
            targets=Targets(softened, task.targets.totals),
            anchor_evidence=pruned.on_rows(task.values, task.sample.table),
            earlier=None,
        )
        cliques = list(kept) if self.rules.only is None else self.rules.only
        priors = self._priors(cliques, relevance, len(task.sample))
        return _Student(
            rough_refiner(posed, balanced(priors, [1.0, 1.0], posed.values, weights)),
            pruned,
        )

    def _strongest(self, members: np.ndarray, variances: Floats) -> dict[Clique, int]:
        """Those that the rules admit, strongest first, each with its position in `members`."""
        rules, kept = self.rules, dict[Clique, int]()
        budget = len(members) if rules.max_interactions is None else rules.max_interactions
        tries = len(members) if rules.only is not None else _TRIES * budget + len(rules.forbidden)
        for i in np.argsort(-variances, kind="stable")[:tries].tolist():
            clique = tuple(j for j in members[i].tolist() if j != ALONE)
            if len(kept) < budget and variances[i] > 0 and rules.admit(clique, kept):
                kept[clique] = i
        return kept

    def _priors(
        self, cliques: list[Clique] | tuple[Clique, ...], relevance: Floats, n_rows: int
    ) -> list[Listed]:
        starts = self.functions.starts
        scale = relevance_scales(relevance, sharpness=0.5)[self.functions.owner]
        basis = Basis(self.basis.alone * scale, self.basis.paired * scale)
        paired = [
            start + basis.paired[start:stop].nonzero()[0]
            for start, stop in itertools.pairwise(starts)
        ]
        products, room = [], np.clip(_MAX_ENTRIES // n_rows, _LEAST_TERMS, _MAX_TERMS)
        for clique in cliques:
            if room > 0 or self.rules.only is not None:
                products.append(Terms.products([paired[j] for j in clique]))
                room -= len(products[-1])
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
