"""Exact sampling and marginal probabilities for discrete factors, by the junction tree method."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from gecpgm.common.types import Floats, Ints
from gecpgm.data.table import blocks
from gecpgm.densities.network import Step, cells_of, steps_of
from gecpgm.densities.sampling import draw
from gecpgm.structure import CliqueTree
from gecpgm.structure.libraries.pgmpy_models import FactorTable, spread
from gecpgm.structure.region import holders

_CLASS, _ROW = "class", "row"  # the names of axes that are not features, which are positions


class _Clique(NamedTuple):
    step: Step
    parent: int
    conditional: Floats  # P(new | given, class): (classes, *given, *new)
    separator: Floats  # P(given | class): (classes, *given)


class CalibratedTree:
    """A discrete distribution for each class, calibrated on a junction tree for exact queries.

    Each clique holds its distribution given its separator towards the root (Lauritzen and
    Spiegelhalter, 1988). Features are positions. `log_factors` holds each class's factors, as
    logarithms, and each must lie in a clique of `tree`. Clique 0 is empty, and joins a forest into
    one tree.
    """

    def __init__(
        self, tree: CliqueTree, n_states: Sequence[int], log_factors: Sequence[list[FactorTable]]
    ) -> None:
        self.n_states = n_states
        steps = [Step((), ()), *steps_of(tree, set(tree.features))]
        self._home = {v: i for i, step in enumerate(steps) for v in step.new}
        self._holders = {v: set(at) for v, at in holders(map(_scope, steps)).items()}
        parents = [self._last_home(step.given) for step in steps]
        logs = [np.zeros((len(log_factors), *self._shape(_scope(step)))) for step in steps]
        for label, factors in enumerate(log_factors):
            for factor in factors:
                home = self._last_home(factor[0])
                logs[home][label] += spread(factor, _scope(steps[home]))
        for i in range(len(steps) - 1, 0, -1):
            given, new = steps[i]
            message = logsumexp(logs[i], axis=tuple(range(-len(new), 0)))
            logs[i] -= spread(((_CLASS, *given), message), (_CLASS, *given, *new))
            np.exp(logs[i], out=logs[i])
            onto = (_CLASS, *_scope(steps[parents[i]]))
            logs[parents[i]] += spread(((_CLASS, *given), message), onto)
        self.log_normalisers: Floats = logs[0]  # for each class, of the product of its factors
        certain = np.ones(len(log_factors))
        self._cliques = [_Clique(steps[0], 0, certain, certain)]
        for step, parent, conditional in zip(steps[1:], parents[1:], logs[1:], strict=True):
            separator = _summed_onto(self._belief(parent), (_CLASS, *step.given))
            self._cliques.append(_Clique(step, parent, conditional, separator))

    def _last_home(self, features: Sequence[int]) -> int:
        """Return the index of a clique that holds these features, given that some clique does."""
        return max((self._home[v] for v in features), default=0)

    def _shape(self, features: Sequence[int]) -> tuple[int, ...]:
        return tuple(self.n_states[v] for v in features)

    def _belief(self, i: int) -> FactorTable:
        step, _, conditional, separator = self._cliques[i]
        scope = (_CLASS, *_scope(step))
        return scope, conditional * spread(((_CLASS, *step.given), separator), scope)

    def sample(self, y: Ints, rng: np.random.RandomState) -> Ints:
        """Draw the states of all features for each class code in `y`, as (rows, features)."""
        rows = np.column_stack([np.zeros((len(y), len(self.n_states)), dtype=int), y])
        for (given, new), _, conditional, separator in self._cliques[1:]:
            cells = cells_of(rows, (-1, *given), separator.shape)
            drawn = draw(conditional.reshape(separator.size, -1), cells, rng)
            rows[:, new] = np.transpose(np.unravel_index(drawn, self._shape(new)))
        return rows[:, :-1]

    def log_marginal(self, region: Sequence[int], rows: Ints) -> Floats:
        """Return log P(x[region] | class) as (classes, rows); the region may span cliques."""
        patterns, pattern_of = np.unique(rows[:, region], axis=0, return_inverse=True)
        subtree, observed = self._subtree(region), set(region)
        hidden = ([v for v in _scope(self._cliques[i].step) if v not in observed] for i in subtree)
        widest = len(self.log_normalisers) * max(math.prod(self._shape(each)) for each in hidden)
        logs = [
            self._eliminate(subtree, dict(zip(region, patterns[part].T, strict=True)))
            for part in blocks(len(patterns), widest)
        ]
        return np.vstack(logs)[pattern_of.ravel()].T

    def _subtree(self, region: Sequence[int]) -> list[int]:
        """Return the indices of a connected set of cliques covering a region, children first."""
        pending, passed, left = {self._home[v] for v in region}, [], set(region)
        waiting: set[int] = set()  # for a message from below
        while True:
            i = max(pending)
            passed.append(i)
            if waiting <= {i} and all(i in self._holders[v] for v in left):
                return passed
            step, parent, *_ = self._cliques[i]
            pending, waiting = pending - {i} | {parent}, waiting - {i} | {parent}
            left.difference_update(step.new)

    def _eliminate(self, subtree: list[int], observed: Mapping[int, Ints]) -> Floats:
        """Return the log probability of observed states, as (patterns, classes).

        Messages are rescaled as they pass up the subtree, so that long regions do not underflow.
        """
        inbox: dict[int, list[FactorTable]] = {}
        total: Floats = np.zeros(())
        for i in subtree:
            step, parent, conditional, _ = self._cliques[i]
            is_top = i == subtree[-1]
            whole = self._belief(i) if is_top else ((_CLASS, *_scope(step)), conditional)
            scope, table = _at(whole, observed)
            for message in inbox.pop(i, ()):
                table = table * spread(message, scope)
            kept = (_ROW, _CLASS, *(v for v in step.given if v not in observed and not is_top))
            summed = _summed_onto((scope, table), kept)
            scale = summed.max(axis=tuple(range(2, summed.ndim)), keepdims=True)
            with np.errstate(divide="ignore"):
                total = total + np.log(scale).reshape(summed.shape[:2])
            inbox.setdefault(parent, []).append((kept, summed / np.where(scale > 0, scale, 1)))
        return total


def _scope(step: Step) -> tuple[int, ...]:
    return step.given + step.new


def _summed_onto(table: FactorTable, kept: Sequence[object]) -> Floats:
    scope, values = table
    summed = values.sum(axis=tuple(axis for axis, v in enumerate(scope) if v not in kept))
    return spread((tuple(v for v in scope if v in kept), summed), kept)


def _at(table: FactorTable, observed: Mapping[int, Ints]) -> FactorTable:
    """Return a factor at the observed states: one axis of rows replaces the observed axes.

    That axis has length 1 if none of the factor's features is observed.
    """
    scope, values = table
    axes = [axis for axis, v in enumerate(scope) if v in observed]
    index = tuple(observed[scope[axis]] for axis in axes) or None
    rest = tuple(v for v in scope if v not in observed)
    return (_ROW, *rest), np.moveaxis(values, axes, range(len(axes)))[index]
