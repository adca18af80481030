"""Refinement in the smooth basis, which chooses its own terms and their penalties."""

from __future__ import annotations

from dataclasses import dataclass

from gecpgm._clock import Deadline
from gecpgm._types import Floats
from gecpgm.fitting.ensemble.refiners import Refiner, Task
from gecpgm.fitting.smooth.blocks import SmoothBasis
from gecpgm.fitting.smooth.evidence import Posterior, Problem, Selection
from gecpgm.fitting.smooth.growth import grow
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.model.polynomial import Polynomial


@dataclass(frozen=True)
class Smooth:
    """Poses the problem. A task's `earlier`, if any, is the selection to grow from."""

    basis: SmoothBasis
    rules: Rules

    def __call__(self, task: Task, is_final: bool) -> SmoothRefiner:
        return SmoothRefiner(task, self)


class SmoothRefiner(Refiner):
    """The penalty multiplies those that the evidence chose, so 1 leaves them as they are."""

    selection: Selection

    def __init__(self, task: Task, smooth: Smooth) -> None:
        super().__init__(task)
        self._smooth = smooth
        self._grown: dict[float, Selection] = {}

    def fit(self, share: float, penalty: float, deadline: Deadline) -> Floats:
        task, basis = self.task, self._smooth.basis
        problem = Problem.of(
            basis, task.values, task.sample.table, task.targets, task.offset(share)
        )
        if share not in self._grown:
            self._grown[share] = grow(problem, self._smooth.rules, task.earlier, deadline)
        self.selection = self._grown[share]
        if penalty != 1:
            self.selection = Posterior(problem, self.selection, {}).under(penalty)
        terms, weights, lookups, intercept = self.selection.model(problem)
        self._change = Polynomial(terms, weights, intercept, lookups=lookups)
        return self._change.on_rows(task.held_out_values, task.held_out_table)

    def change(self) -> Polynomial:
        return self._change
