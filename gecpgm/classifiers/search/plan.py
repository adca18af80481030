"""Which candidates are tried, in what order, and which averages of them make the path."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from gecpgm._clock import OutOfTime
from gecpgm.classifiers.search.candidates import DENSE, LONG, SINGLETONS, given_candidate
from gecpgm.classifiers.search.levels import Level, Step, choose
from gecpgm.classifiers.search.relevance import is_long
from gecpgm.classifiers.search.request import Request
from gecpgm.classifiers.search.trials import Member, Trials
from gecpgm.fitting.smooth.rules import Rules

# If penalties that suit a few strong effects lose this much to an average with one shared
# penalty, the effects are many and weak, and no clique will have evidence of its own either.
_HOPELESS = 1.15


class Search:
    """Runs the candidates, cheapest first, so that a time budget leaves the best model so far."""

    def __init__(self, trials: Trials, request: Request, verbose: int) -> None:
        self._trials, self._request = trials, request
        self._is_long = is_long(trials.sample)
        self.members: list[Member] = []
        self._levels: list[Level] = []
        self._bar = tqdm(desc="Fitting", unit=" candidates", disable=not verbose)
        with self._bar, suppress(OutOfTime):
            self._dense(*self._sparse())
        self.path = [level for level in self._levels if request.rules.allow(level.interactions)]

    @property
    def chosen(self) -> Level:
        """A user who names the interactions gets them all, whatever the held-out rows say."""
        named = Step.DENSE if self._request.every_pair else Step.PRUNED
        if self._request.every_pair or self._request.rules.only:
            for level in self.path:
                if level.step == named:
                    return level
        return choose(self.path)

    def _try(self, attempt: Callable[..., list[Member]], *arguments: Any) -> list[Member]:
        """The first candidate always counts; a later one only if it ends in time."""
        if self.members and self._trials.deadline.passed:
            raise OutOfTime
        members = attempt(*arguments)
        if self.members and self._trials.deadline.passed:
            raise OutOfTime
        self.members += members
        self._bar.update()
        return members

    def _level(self, step: Step, members: list[Member]) -> Level:
        keep_all = step == Step.DENSE and self._request.every_pair
        level = Level.average(
            step, members, self._trials.folds, self._trials.data.functions, keep_all
        )
        self._levels.append(level)
        return level

    def _sparse(self) -> tuple[list[Member], Member]:
        """The members so far, and the one whose relevance the dense candidates start from."""
        trials, (rules, _, structure) = self._trials, self._request
        grown = self._try(trials.grown, "smooth main effects", Rules(max_interactions=0))
        alone = averaged = self._level(Step.MAIN_EFFECTS, grown)
        singletons = []
        if not self._is_long:
            singletons = self._try(trials.refined, SINGLETONS)
            averaged = self._level(Step.MAIN_EFFECTS_AVERAGED, grown + singletons)
        if alone.loss > _HOPELESS * averaged.loss:
            grown = []
        elif rules.max_order > 1:
            grown = self._try(trials.grown, "searched cliques", rules, grown[-1])
            self._level(Step.SEARCHED, grown)
            if singletons:
                self._level(Step.SEARCHED_AVERAGED, grown + singletons)
        members = grown + singletons
        if structure is not None:
            members = members + self._try(trials.refined, given_candidate(structure))
            self._level(Step.GIVEN, members)
        return members, (singletons or grown)[-1]

    def _dense(self, members: list[Member], before: Member) -> None:
        trials, (rules, every_pair, _) = self._trials, self._request
        if rules.max_order == 1 or trials.sample.table.n_features == 1:
            return
        n_sparse = len(members)
        with suppress(OutOfTime):
            for candidate in LONG if self._is_long else DENSE:
                members = members + self._try(trials.refined, candidate, before)
                before = members[-1]
        if len(members) == n_sparse:
            return
        dense = self._level(Step.DENSE, members)
        is_free = replace(rules, forbidden=frozenset()) == Rules()
        if is_free and not rules.allow(dense.interactions):
            self._level(
                Step.DENSE,
                self._try(trials.pruned, "all allowed pairs", dense.members, dense.weights, rules),
            )
        # On a long table the search has already found each clique that is worth having.
        if every_pair or (is_free and self._is_long):
            return
        if rules.max_interactions is None and rules.only is None:
            rules = replace(rules, max_interactions=trials.sample.table.n_features)
        pruned = self._try(
            trials.pruned, "strongest interactions", dense.members, dense.weights, rules
        )
        self._level(Step.PRUNED, pruned)
