"""The two families of sub-models, behind one face: fit on some rows, and read some rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gecpgm._types import Floats, Ints
from gecpgm.bases.functions import Atoms
from gecpgm.bases.terms import Basis, Layout
from gecpgm.encoding import Sample, Table
from gecpgm.structure.regions import Region
from gecpgm.submodels.batches import Settings
from gecpgm.submodels.foreign_regions import ForeignRegions, Inputs, fit_foreign
from gecpgm.submodels.logistic_regions import LogisticRegions, RegionFitter


@dataclass(frozen=True)
class LogisticFamily:
    sample: Sample
    fitter: RegionFitter
    layout: Layout
    basis: Basis
    settings: Settings
    n_jobs: int | None

    @classmethod
    def of(
        cls,
        sample: Sample,
        atoms: Atoms,
        regions: Sequence[Region],
        basis_name: str,
        settings: Settings,
        n_jobs: int | None,
        describe: Callable[[int], str],
    ) -> LogisticFamily:
        fitter, basis = RegionFitter(sample, atoms), Basis.named(basis_name, atoms)
        return cls(
            sample, fitter, fitter.lay_out(regions, basis, describe), basis, settings, n_jobs
        )

    def fit(self, rows: Any, C: float, verbose: int = 0) -> LogisticRegions:
        settings = self.settings._replace(penalty=1 / C)
        return self.fitter.fit(self.layout, self.basis, settings, rows, self.n_jobs, verbose)

    def take(self, rows: Ints) -> Table:
        return self.sample.table.take(rows)


@dataclass(frozen=True)
class ForeignFamily:
    sample: Sample
    models: list[Any]
    regions: Sequence[Region]
    inputs: Inputs
    n_jobs: int | None

    def fit(self, rows: Any, C: float, verbose: int = 0) -> ForeignRegions:
        return fit_foreign(
            self.models, self.regions, self.take(rows), self.sample.take(rows), self.n_jobs, verbose
        )

    def take(self, rows: Any) -> Inputs:
        return self.inputs.take(rows)


@dataclass(frozen=True, eq=False)
class LogisticSubmodel:
    """One region's logistic regression, in the same units as the classifier's `coef_`."""

    region: Region
    term_names_: list[str]
    coef_: Floats
    intercept_: Floats

    @classmethod
    def all_of(
        cls, fitted: LogisticRegions, regions: Sequence[Region], names: Sequence[str]
    ) -> list[LogisticSubmodel]:
        terms, atoms, found = fitted.layout.terms, fitted.atoms, {}
        linear = (terms.second < 0).all()
        for group, weights in zip(fitted.layout.groups, fitted.weights, strict=True):
            for r, places, own in zip(group.members, group.terms, weights, strict=True):
                coef, places = own[:, np.argsort(places)], np.sort(places)
                intercept = fitted.intercepts[r] + fitted.log_priors[r]
                if linear:
                    coef = coef / atoms.scale[terms.first[places]]
                    intercept = intercept - coef @ atoms.centre[terms.first[places]]
                found[r] = cls(
                    regions[r],
                    [names[t] for t in places],
                    coef,
                    intercept - intercept.mean() * (len(coef) > 1),
                )
        return [found[r] for r in range(len(regions))]
