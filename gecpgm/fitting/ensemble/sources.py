"""One interface for fitting the three kinds of sub-model: logistic, smooth and a user's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data import Sample, Table
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.submodels.batches import SolverSettings
from gecpgm.fitting.submodels.fitter import RegionFitter, Rows
from gecpgm.fitting.submodels.foreign import ForeignRegions, Inputs, fit_foreign
from gecpgm.fitting.submodels.grouping import RegionTerms
from gecpgm.fitting.submodels.smooth import fit_smooth
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.submodels import LogisticRegions
from gecpgm.structure.region import Region

_FLAT_C = 1e12  # as good as no penalty, and finite


class Submodels(NamedTuple):
    """A fitted sub-model for each region, with what pooling needs to know about them."""

    fitted: LogisticRegions | ForeignRegions
    counts: Floats  # the regions' counting numbers
    prior_variances: Polynomial | None = None  # of the built-in sub-models' weights
    unconverged: Sequence[int] = ()  # the regions whose solver stopped short
    n_steps: int = 1
    prior_shift: Floats | None = None  # the factor by which a user's models tilt each class


class Source(Protocol):
    """Fits a sub-model to each region, on any subset of the training rows."""

    def fit(self, rows: Rows, C: float, verbose: int = 0) -> Submodels: ...

    def inputs(self, rows: Rows) -> Any:
        """Return some training rows in the form that the fitted sub-models read."""


@dataclass(frozen=True)
class LogisticSource:
    """Fits a ridge logistic regression to each region's listed terms."""

    fitter: RegionFitter
    terms: RegionTerms
    counts: Floats
    tol: float
    max_iter: int
    n_jobs: int | None = None

    def fit(self, rows: Rows, C: float, verbose: int = 0) -> Submodels:
        settings = SolverSettings(1 / C, self.tol, self.max_iter)
        fitted, converged, n_steps = self.fitter.fit(
            self.terms, settings, rows, self.n_jobs, verbose
        )
        variances = min(C, _FLAT_C) * self.terms.basis.scales(fitted.terms) ** 2
        prior = Polynomial(fitted.terms, variances[None], np.zeros(1))
        return Submodels(fitted, self.counts, prior, np.flatnonzero(~converged).tolist(), n_steps)

    def inputs(self, rows: Rows) -> Table:
        return self.fitter.data.sample.table.take(rows)


@dataclass(frozen=True)
class SmoothSource:
    """Fits the smooth model to each region. It learns its own penalties, and ignores C."""

    data: Expansion
    regions: Sequence[Region]
    counts: Floats
    n_jobs: int | None

    def fit(self, rows: Rows, C: float, verbose: int = 0) -> Submodels:
        sample, functions = self.data.sample, self.data.functions
        fitted, priors = fit_smooth(self.regions, sample, functions, rows, self.n_jobs, verbose)
        return Submodels(fitted, self.counts, Polynomial.combine(priors, np.abs(self.counts)))

    def inputs(self, rows: Rows) -> Table:
        return self.data.sample.table.take(rows)


@dataclass(frozen=True)
class ForeignSource:
    """Fits a user's own classifier to each region."""

    sample: Sample
    classes: np.ndarray
    models: list[Any]
    regions: Sequence[Region]
    counts: Floats
    all_inputs: Inputs
    n_jobs: int | None

    def fit(self, rows: Rows, C: float, verbose: int = 0) -> Submodels:
        inputs, sample = self.inputs(rows), self.sample.take(rows)
        fitted, shift = fit_foreign(
            self.models, self.regions, inputs, sample, self.classes, self.n_jobs, verbose
        )
        return Submodels(fitted, self.counts, prior_shift=shift)

    def inputs(self, rows: Rows) -> Inputs:
        return self.all_inputs.take(rows)
