"""The path from few interactions to many, and the choice of a place on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np
import pandas as pd

from gecpgm._types import Floats
from gecpgm.classifiers.search.trials import Member
from gecpgm.fitting.ensemble.averaging import average_weights
from gecpgm.fitting.ensemble.scoring import HeldOut
from gecpgm.fitting.folds import Folds
from gecpgm.fitting.smooth.blocks import Clique
from gecpgm.fitting.smooth.rules import largest_clique
from gecpgm.model.contributions import Contributions
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.polynomial import Polynomial

PATH_COLUMNS = ["n_interactions", "largest_clique", "loss", "name", "chosen"]
_LEAST_SHARE = 0.05  # of its even weight, for a member that the user's arguments ask for
_LOSS_FLOOR = 0.005  # added to a loss, since a share of next to nothing is worth nothing
# Past this many rows the gain that a dense model must show falls with their root, to a floor.
_SURE_ROWS, _LEAST_DENSE_GAIN = 1000, 0.02


class Step(Enum):
    """From the easiest to read. To be taken, each must lower the held-out loss by `gain`, as
    a share of it, and by `errors` standard errors.

    Searched cliques have shown their evidence already. An average bends straight effects and
    revives noise; pruning fills its whole budget; and nobody can read every pair.
    """

    MAIN_EFFECTS = "main effects", 0.0, 0.0
    SEARCHED = "searched cliques", 0.0, 0.5
    MAIN_EFFECTS_AVERAGED = "main effects, averaged", 0.005, 0.25
    SEARCHED_AVERAGED = "searched cliques, averaged", 0.005, 0.25
    GIVEN = "given structure", 0.005, 0.0
    PRUNED = "strongest interactions", 0.015, 0.0
    DENSE = "all pairs", 0.05, 1.0

    def __init__(self, title: str, gain: float, errors: float) -> None:
        self.title, self.gain, self.errors = title, gain, errors


@dataclass(frozen=True, eq=False)
class Level:
    """An average of some members, with weights learned on the held-out rows."""

    step: Step
    members: Sequence[Member]
    weights: Floats
    held_out: HeldOut
    functions: BasisFunctions

    @classmethod
    def average(
        cls,
        step: Step,
        members: Sequence[Member],
        folds: Folds,
        functions: BasisFunctions,
        keep_all: bool,
    ) -> Level:
        evidence = np.array([member.evidence for member in members])
        weights: Floats = np.ones(1)
        if len(members) > 1:
            refined = np.isfinite([member.penalty for member in members])
            even = refined / refined.sum()
            weights = average_weights(evidence, folds.log_prior, folds.smoothed_targets, even)
            weights = np.maximum(weights, keep_all * _LEAST_SHARE * even)
        return cls(
            step, members, weights, HeldOut(folds, np.tensordot(weights, evidence, 1)), functions
        )

    @property
    def loss(self) -> float:
        return self.held_out.loss

    @cached_property
    def model(self) -> Polynomial:
        """Without the log prior."""
        used = np.flatnonzero(self.weights).tolist()
        parts = [self.members[i].model for i in used]
        return Polynomial.combine(parts, self.weights[used]).without_zeros()

    @cached_property
    def interactions(self) -> list[Clique]:
        return Contributions(self.model, self.functions).interactions


def choose(path: Sequence[Level]) -> Level:
    """The first level, unless a later one clearly pays for what it adds."""
    chosen, *later = sorted(path, key=lambda level: list(Step).index(level.step))
    for level in later:
        gain = level.step.gain
        if level.step == Step.DENSE:
            n_rows = max(level.held_out.folds.sample.weights.sum(), _SURE_ROWS)
            gain = max(gain * (_SURE_ROWS / n_rows) ** 0.5, _LEAST_DENSE_GAIN)
        elif level.step == Step.PRUNED and chosen.step == Step.SEARCHED and chosen.interactions:
            gain *= 2  # it would bury cliques that have shown their evidence among others
        error = level.step.errors * level.held_out.error_of_gap(chosen.held_out)
        if chosen.loss - level.loss > max(gain * (level.loss + _LOSS_FLOOR), error):
            chosen = level
    return chosen


def path_table(path: Sequence[Level], chosen: Level) -> pd.DataFrame:
    rows = [
        (
            len(level.interactions),
            largest_clique(level.interactions),
            level.loss,
            level.step.title,
            level is chosen,
        )
        for level in path
    ]
    table = pd.DataFrame(rows, columns=PATH_COLUMNS)
    return table.sort_values("n_interactions", kind="stable", ignore_index=True)


def candidates_table(members: Sequence[Member], chosen: Level) -> pd.DataFrame:
    shares = dict(zip(chosen.members, chosen.weights / chosen.weights.sum(), strict=True))
    rows = []
    for member in members:
        own = HeldOut(chosen.held_out.folds, member.evidence)
        rows.append((member.name, own.loss, own.accuracy, member.penalty, shares.get(member, 0.0)))
    return pd.DataFrame(rows, columns=["name", "loss", "accuracy", "penalty", "weight"])
