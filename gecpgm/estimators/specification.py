"""From the arguments of a `GECClassifier` to what `fit_ensemble` is asked to fit."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, fields
from typing import Any, get_args

import numpy as np

from gecpgm.common.messages import check_choice, check_integer, check_positive
from gecpgm.data import Sample
from gecpgm.data.columns import read_columns
from gecpgm.data.repeats import independent
from gecpgm.fitting.ensemble.fitting import Pooling, Specification
from gecpgm.fitting.ensemble.refinement import OfTerms, Refinement, Smooth
from gecpgm.fitting.ensemble.sources import ForeignSource, LogisticSource, SmoothSource, Source
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.smooth.basis import learn_functions
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.fitting.submodels.fitter import RegionFitter
from gecpgm.fitting.submodels.foreign import Inputs, choose_models
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.terms import Basis, BasisName
from gecpgm.structure import Factorization
from gecpgm.structure.region import Region, show

_SPLINE_COSINES = 6  # three humps


@dataclass(frozen=True)
class Arguments:
    """The arguments of a `GECClassifier` that say how its sub-models are fitted and pooled."""

    Cs: list[float]  # the values of C to try
    basis: BasisName
    pooling: Pooling
    refine: float | str | None
    estimator: Any
    encode: bool
    standardize: bool
    tol: float
    max_iter: int
    scoring: Any
    n_jobs: int | None
    random_state: Any

    @classmethod
    def read(cls, given: dict[str, Any]) -> Arguments:
        """Check the result of ``get_params``, and keep what fitting needs."""
        Cs = list(given["C"]) if np.ndim(given["C"]) == 1 and len(given["C"]) else [given["C"]]
        for C in Cs:
            check_positive("C", C)
        return cls([float(C) for C in Cs], *(given[field.name] for field in fields(cls)[1:]))

    def __post_init__(self) -> None:
        check_choice("basis", self.basis, get_args(BasisName))
        check_choice("pooling", self.pooling, get_args(Pooling))
        check_positive("tol", self.tol, zero=True)
        check_integer("max_iter", self.max_iter)
        if isinstance(self.refine, numbers.Real):
            check_positive("refine", self.refine)
        else:
            check_choice("refine, if not a number,", self.refine, (None, "cv"))
        if self.estimator is None and not self.encode:
            raise ValueError(
                "encode=False needs an estimator: the built-in solver takes numbers only."
            )
        is_set = {"basis": self.basis != "linear", "C": self.Cs != [1.0], "refine": self.refine}
        if self.estimator is not None and (name := next(filter(is_set.get, is_set), None)):
            raise ValueError(
                f"{name} belongs to the built-in solver, so it clashes with estimator."
            )
        if self.basis == "smooth" and is_set["C"]:
            raise ValueError('basis="smooth" learns a penalty for each term, so it clashes with C.')

    def specify(
        self,
        X: Any,
        sample: Sample,
        classes: np.ndarray,
        factorization: Factorization,
        regions: list[Region],
        dates: tuple[int, ...],
    ) -> Specification:
        """Build the specification to fit. `regions` are `factorization`'s, as column positions."""
        counts, labelled = np.array(factorization.counting_numbers), factorization.regions
        source: Source
        refinement: Refinement
        penalty = float(self.refine) if isinstance(self.refine, numbers.Real) else None
        if self.estimator is not None:
            models = choose_models(self.estimator, labelled, self.random_state)
            inputs = self._own_inputs(X, sample)
            source = ForeignSource(sample, classes, models, regions, counts, inputs, self.n_jobs)
        elif self.basis == "smooth":
            data = Expansion(
                independent(sample), learn_functions(sample, dates, indicate_missing=False)
            )
            source = SmoothSource(data, regions, counts, self.n_jobs)
            refinement = Smooth(data, Rules.within(regions), penalty)
        else:
            data = Expansion(sample, self._functions(sample, dates))
            fitter, basis = RegionFitter(data), Basis.named(self.basis, data.functions)
            listed = fitter.list_terms(regions, basis, lambda r: show(labelled[r]))
            source = LogisticSource(fitter, listed, counts, self.tol, self.max_iter, self.n_jobs)
            scales = basis.scales(listed.terms)
            refinement = OfTerms(data, listed.terms, scales, penalty, self.tol, self.max_iter)
        wanted = None if self.refine is None else refinement
        return Specification(source, self.Cs, self.pooling, wanted, self.scoring, classes, regions)

    def _functions(self, sample: Sample, dates: tuple[int, ...] = ()) -> BasisFunctions:
        n_cosines = _SPLINE_COSINES if self.basis == "spline" else 0
        return BasisFunctions.learn(
            sample, standardize=self.standardize, n_cosines=n_cosines, dates=dates
        )

    def _own_inputs(self, X: Any, sample: Sample) -> Inputs:
        if self.encode:
            return Inputs.encoded(sample.table, self._functions(sample))
        return Inputs.raw(read_columns(X)).take(sample.rows)
