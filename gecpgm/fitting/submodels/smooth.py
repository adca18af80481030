"""Sub-models in the smooth basis: each region chooses its own terms and their penalties."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gecpgm._parallel import run_tasks
from gecpgm._types import Floats
from gecpgm.encoding import Sample
from gecpgm.fitting.smooth.blocks import SmoothBasis, working_precision
from gecpgm.fitting.smooth.evidence import Problem, SmoothModel
from gecpgm.fitting.smooth.growth import grow
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.fitting.solvers.loss import Targets
from gecpgm.fitting.submodels.batches import UNOBSERVED
from gecpgm.fitting.submodels.fitter import Rows
from gecpgm.fitting.submodels.logistic import LogisticRegions
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.regions import RegionIndex
from gecpgm.model.terms import ALONE, Terms
from gecpgm.structure.regions import Region


class _Task(NamedTuple):
    """One region's columns. Lookups are cut on all rows, so that every fold's are alike."""

    sample: Sample
    functions: BasisFunctions
    rows: Rows


def _fit_region(task: _Task) -> tuple[SmoothModel, Floats]:
    values = working_precision(task.functions.transform(task.sample.table))
    basis, sample = SmoothBasis(task.sample, task.functions, values), task.sample.take(task.rows)
    silent = sample.table.missing().sum(axis=1) == sample.table.n_features
    weights = sample.weights * np.where(silent, UNOBSERVED, 1)
    targets = Targets.of(sample.y, weights, sample.n_classes)
    log_prior = targets.log_prior()
    problem = Problem.of(basis, values[:, task.rows], sample.table, targets, log_prior)
    return grow(problem, Rules()).model(problem), log_prior[:, 0]


def fit_smooth(
    regions: Sequence[Region],
    sample: Sample,
    functions: BasisFunctions,
    rows: Rows,
    n_jobs: int | None,
    verbose: int,
) -> LogisticRegions:
    columns = [sorted(region) for region in regions]
    tasks = (
        _Task(replace(sample, table=sample.table.select(own)), functions.select(own), rows)
        for own in columns
    )
    fits = run_tasks(_fit_region, tasks, [1] * len(regions), n_jobs, verbose)
    parts, lookups = [], []
    for region, (own, (model, _)) in enumerate(zip(columns, fits, strict=True)):
        renumbered = np.append(functions.positions_of(own), ALONE)
        parts.append(Terms(*renumbered[model.terms.factors]))
        lookups += [(region, replace(each, feature=own[each.feature])) for each in model.lookups]
    terms, places = Terms.merge(parts)
    orders = [np.argsort(place) for place in places]
    return LogisticRegions(
        functions,
        RegionIndex.of(regions),
        terms,
        starts=np.cumsum([0, *map(len, parts)]),
        positions=np.concatenate([np.sort(place) for place in places]),
        weights=np.hstack(
            [m.weights[:, order] for (m, _), order in zip(fits, orders, strict=True)]
        ),
        intercepts=np.array([model.intercept for model, _ in fits]),
        log_priors=np.array([log_prior for _, log_prior in fits]),
        lookups=tuple(lookups),
    )
