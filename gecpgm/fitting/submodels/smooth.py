"""Sub-models in the smooth basis: each region chooses its own terms and their penalties."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data import Sample
from gecpgm.data.repeats import merge_equal_rows
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.folds import log_prior_of
from gecpgm.fitting.resources import run_tasks
from gecpgm.fitting.smooth.basis import SmoothBasis
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.fitting.smooth.search import TermSearch
from gecpgm.fitting.smooth.selection import selected
from gecpgm.fitting.submodels.fitter import UNOBSERVED, FittedRegions, Rows
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.polynomial import Polynomial, RegionIndex
from gecpgm.model.submodels import LogisticRegions
from gecpgm.model.terms import Terms
from gecpgm.structure.region import Region


def _fit_region(task: tuple[Sample, BasisFunctions]) -> tuple[Polynomial, Polynomial, Floats]:
    """Fit one region's columns; return the model, its prior variances, and its log prior."""
    sample, functions = task
    unobserved = sample.table.missing().sum(axis=1) == sample.table.n_features
    sample = replace(sample, weights=sample.weights * np.where(unobserved, UNOBSERVED, 1))
    sample, _ = merge_equal_rows(sample)
    basis = SmoothBasis(Expansion(sample, functions))
    posterior = Posterior.empty(sample).adding(basis.additive()).fitted()
    posterior = selected(TermSearch(basis, Rules()).grown(posterior))
    return posterior.polynomial(), posterior.prior.term_variances(), log_prior_of(sample)[:, 0]


def fit_smooth(
    regions: Sequence[Region],
    counts: Floats,
    data: Expansion,
    rows: Rows,
    n_jobs: int | None,
    verbose: int,
) -> FittedRegions[LogisticRegions]:
    """Fit the smooth model to each region, on some rows. `counts` pool the prior variances."""
    scopes, sample = [sorted(region) for region in regions], data.sample.take(rows)
    tasks = (
        (replace(sample, table=sample.table.select(scope)), data.functions.select(scope))
        for scope in scopes
    )
    fits = run_tasks(_fit_region, tasks, [1] * len(regions), n_jobs, verbose)
    models, variances = [], []
    for scope, (model, variance, _) in zip(scopes, fits, strict=True):
        models.append(_renumbered(model, scope, data.functions))
        variances.append(_renumbered(variance, scope, data.functions))
    terms, places = Terms.merge([model.terms for model in models])
    pairs = zip(models, places, strict=True)
    submodels = LogisticRegions(
        data.functions,
        RegionIndex.of(regions),
        terms,
        starts=np.cumsum([0, *map(len, places)]),
        positions=np.concatenate([np.sort(place) for place in places]),
        weights=np.hstack([model.weights[:, np.argsort(place)] for model, place in pairs]),
        intercepts=np.array([model.intercept for model in models]),
        log_priors=np.array([log_prior for _, _, log_prior in fits]),
        lookups=tuple((r, each) for r, model in enumerate(models) for each in model.lookups),
    )
    return FittedRegions(submodels, Polynomial.combine(variances, np.abs(counts)))


def _renumbered(local: Polynomial, features: list[int], functions: BasisFunctions) -> Polynomial:
    """Return a polynomial over one region's functions as one over the whole table's."""
    lookups = tuple(replace(each, feature=features[each.feature]) for each in local.lookups)
    return replace(local.renumbered(functions.positions_of(features)), lookups=lookups)
