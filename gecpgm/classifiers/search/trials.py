"""Trying a candidate: everything that it learns, it learns again in every fold."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gecpgm._clock import Deadline
from gecpgm._parallel import Mapper
from gecpgm._types import Floats
from gecpgm.classifiers.search.anchors import Anchor, Naming
from gecpgm.classifiers.search.candidates import FINE, SMOOTH, Candidate
from gecpgm.classifiers.search.relevance import Ridge, fitted_relevance, is_long
from gecpgm.fitting.ensemble.fitting import Specification, fit_ensemble
from gecpgm.fitting.ensemble.path import Path
from gecpgm.fitting.ensemble.pruning import Pruning, Teacher
from gecpgm.fitting.ensemble.refinement import Refinement
from gecpgm.fitting.ensemble.refiners import Refiner, Task
from gecpgm.fitting.ensemble.smooth import Smooth, SmoothRefiner
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.folds import Folds
from gecpgm.fitting.smooth.blocks import SmoothBasis, working_precision
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import Basis

SHARE_OF_POOLED = 0.3  # a GEC fits its own rows too well, so refinement starts from part of it


@dataclass(frozen=True, eq=False)
class Member:
    """Something to average: evidence on the held-out rows, and the same model fitted on all.

    On each fold it is `of_anchor` times the GEC, plus `of_change` times the refiner's change.
    """

    name: str
    evidence: Floats
    model: Polynomial
    penalty: float
    refiners: list[Refiner]  # of each fold, and then of all the rows
    of_anchor: float
    of_change: float


class Trials:
    """`data` is preprocessed. Each method gives a candidate's members, the refined one last."""

    def __init__(
        self, folds: Folds, data: Expansion, naming: Naming, each: Mapper, deadline: Deadline
    ) -> None:
        self.folds, self.sample, self.data = folds, folds.sample, data
        self._naming, self._each, self.deadline = naming, each, deadline
        self._values = working_precision(data.values)
        # Of the user's structure, over column positions.
        self.given_edges: list[tuple[int, int]] = []
        # More classes share each row's evidence among more weights, so they need a wider prior.
        strongest = 4 / max(self.sample.n_classes / 4, 1)
        self._path = Path(strongest, n_penalties=8, price=0.5, patience=4.0)
        if is_long(self.sample):  # each step is dear, and the best penalty is seldom strong
            self._path = Path(strongest / 16, n_penalties=5, price=4.0)

    @cached_property
    def _basis(self) -> SmoothBasis:
        return SmoothBasis(self.sample, self.data.functions, self._values)

    def grown(self, name: str, rules: Rules, start: Member | None = None) -> list[Member]:
        """The smooth basis, with the cliques that `InteractionSearch` finds under some rules."""
        refiners = () if start is None else start.refiners
        earlier = [each.selection for each in refiners if isinstance(each, SmoothRefiner)]
        return self._fit(name, None, Smooth(self._basis, rules), Path(1.0, n_penalties=1), earlier)

    def refined(self, candidate: Candidate, before: Member | None = None) -> list[Member]:
        """The candidate's tempered GEC, if it has one, and its refinement."""
        functions, earlier, path = self.data.functions, [], self._path
        if before is not None:
            if not isinstance(before.refiners[0], SmoothRefiner):
                path = path.near(before.penalty)
            if candidate.relevance == "fitted":
                earlier = [fitted_relevance(refiner, functions) for refiner in before.refiners]
        anchor = None if candidate.structure is None else Anchor(self.data, candidate, self._naming)
        members = self._fit(candidate.name, anchor, Ridge(candidate, functions), path, earlier)
        if candidate.given and anchor is not None:
            self.given_edges = list(anchor.graph.edges)
        return members

    def pruned(
        self, name: str, members: Sequence[Member], weights: Floats, rules: Rules
    ) -> list[Member]:
        """An average, cut down to the interactions that some rules allow."""
        functions = self.data.functions
        teachers = [_teacher(members, weights, fold) for fold in range(len(members[0].refiners))]
        paired = FINE.paired_scales(functions, self.sample.weights.sum())
        pose = Pruning(functions, Basis(SMOOTH.scales(functions), paired), rules)
        penalty = min(member.penalty for member in members)
        return self._fit(name, None, pose, Path(penalty, n_penalties=1), teachers)

    def _fit(
        self,
        name: str,
        anchor: Anchor | None,
        pose: Callable[[Task, bool], Refiner],
        path: Path,
        earlier: Sequence[Any],
    ) -> list[Member]:
        refinement = Refinement(self._values, pose, path, (SHARE_OF_POOLED,), True, earlier)
        specification = Specification(anchor, pooling="tempered", refinement=refinement)
        ensemble, evidence, pooled, refined = fit_ensemble(
            self.sample, specification, self.folds, self._each, deadline=self.deadline
        )
        assert refined is not None
        scale, refiners = refined.scale, refined.refiners
        if not (refiners[-1].converged or self.deadline.passed):
            warnings.warn(
                f"The candidate {name!r} did not converge.", ConvergenceWarning, stacklevel=2
            )
        model = ensemble.polynomial.scaled(scale)
        member = Member(name, scale * evidence, model, refined.penalty, refiners, 0, scale)
        if pooled is None:
            return [member]
        anchored = pooled.ensemble.polynomial
        tempered = Member(f"{name}, tempered", pooled.evidence, anchored, np.inf, refiners, 1, 0)
        return [tempered, replace(member, name=f"{name}, refined", of_anchor=scale * refined.share)]


def _teacher(members: Sequence[Member], weights: Floats, fold: int) -> Teacher:
    parts, factors, scores = [], [], []
    for member, weight in zip(members, weights, strict=True):
        refiner = member.refiners[fold]
        if refiner.task.anchor is not None and weight * member.of_anchor:
            parts.append(refiner.task.anchor)
            factors.append(weight * member.of_anchor)
            scores.append(factors[-1] * refiner.task.anchor_evidence)
        if weight * member.of_change:
            parts.append(refiner.settled_change)
            factors.append(weight * member.of_change)
            scores.append(factors[-1] * refiner.training_scores())
    return Teacher(parts, factors, np.sum(scores, axis=0))
