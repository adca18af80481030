"""Sub-models in the smooth basis: each region chooses its own terms and their penalties."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data import Sample
from gecpgm.data.repeats import merge_equal_rows
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.folds import log_prior_of
from gecpgm.fitting.parallel import run_tasks
from gecpgm.fitting.smooth.basis import SmoothBasis
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.fitting.smooth.search import TermSearch
from gecpgm.fitting.smooth.selection import selected
from gecpgm.fitting.submodels.batches import UNOBSERVED
from gecpgm.fitting.submodels.fitter import Rows
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.regions import RegionIndex
from gecpgm.model.submodels import LogisticRegions
from gecpgm.model.terms import Terms
from gecpgm.structure.region import Region


class _Task(NamedTuple):
    """One region's columns, on the rows to be fitted."""

    sample: Sample
    functions: BasisFunctions


class _Fit(NamedTuple):
    model: Polynomial
    log_prior: Floats  # (outputs,)
    variances: Polynomial


def _fit_region(task: _Task) -> _Fit:
    table = task.sample.table
    unobserved = table.missing().sum(axis=1) == table.n_features
    sample = replace(task.sample, weights=task.sample.weights * np.where(unobserved, UNOBSERVED, 1))
    sample, _ = merge_equal_rows(sample)
    basis = SmoothBasis(Expansion(sample, task.functions))
    posterior = Posterior.empty(sample).adding(basis.additive()).fitted()
    posterior = selected(TermSearch(basis, Rules()).grown(posterior))
    return _Fit(
        posterior.polynomial(), log_prior_of(sample)[:, 0], posterior.prior.term_variances()
    )


def fit_smooth(
    regions: Sequence[Region],
    sample: Sample,
    functions: BasisFunctions,
    rows: Rows,
    n_jobs: int | None,
    verbose: int,
) -> tuple[LogisticRegions, list[Polynomial]]:
    """Return the sub-models, and the prior variances of each one's weights."""
    columns, sample = [sorted(region) for region in regions], sample.take(rows)
    tasks = (
        _Task(replace(sample, table=sample.table.select(own)), functions.select(own))
        for own in columns
    )
    fits = run_tasks(_fit_region, tasks, [1] * len(regions), n_jobs, verbose)
    models, priors = (
        [_renumbered(each, own, functions) for each, own in zip(found, columns, strict=True)]
        for found in ([fit.model for fit in fits], [fit.variances for fit in fits])
    )
    terms, places = Terms.merge([model.terms for model in models])
    pairs = zip(models, places, strict=True)
    submodels = LogisticRegions(
        functions,
        RegionIndex.of(regions),
        terms,
        starts=np.cumsum([0, *map(len, places)]),
        positions=np.concatenate([np.sort(place) for place in places]),
        weights=np.hstack([model.weights[:, np.argsort(place)] for model, place in pairs]),
        intercepts=np.array([model.intercept for model in models]),
        log_priors=np.array([fit.log_prior for fit in fits]),
        lookups=tuple((r, each) for r, model in enumerate(models) for each in model.lookups),
    )
    return submodels, priors


def _renumbered(local: Polynomial, features: list[int], functions: BasisFunctions) -> Polynomial:
    """Return a polynomial over one region's functions as one over the whole table's."""
    lookups = tuple(replace(each, feature=features[each.feature]) for each in local.lookups)
    return replace(local.renumbered(functions.positions_of(features)), lookups=lookups)
