"""From the arguments of a `GECClassifier` to what `fit_ensemble` is asked to fit."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from gecpgm._messages import check_choice, check_integer, check_positive
from gecpgm.encoding import Sample
from gecpgm.encoding.columns import read_columns
from gecpgm.encoding.repeats import independent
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
from gecpgm.structure.regions import Region, show

if TYPE_CHECKING:
    from gecpgm.classifiers.gec import GECClassifier

_SPLINE_COSINES = 6  # three humps


def check_parameters(model: GECClassifier) -> list[float]:
    """Returns the values of C to try."""
    check_choice("basis", model.basis, get_args(BasisName))
    check_choice("pooling", model.pooling, get_args(Pooling))
    check_positive("tol", model.tol, zero=True)
    check_integer("max_iter", model.max_iter)
    given: Any = model.C
    Cs = list(given) if np.ndim(given) == 1 and len(given) else [given]
    for C in Cs:
        check_positive("C", C)
    if isinstance(model.refine, numbers.Real):
        check_positive("refine", model.refine)
    else:
        check_choice("refine, if not a number,", model.refine, (None, "cv"))
    if model.estimator is None and not model.encode:
        raise ValueError("encode=False needs an estimator: the built-in solver takes numbers only.")
    for name, default in (("basis", "linear"), ("C", [1.0]), ("refine", None)):
        if model.estimator is not None and (Cs if name == "C" else getattr(model, name)) != default:
            raise ValueError(
                f"{name} belongs to the built-in solver, so it clashes with estimator."
            )
    if model.basis == "smooth" and Cs != [1.0]:
        raise ValueError('basis="smooth" learns a penalty for each term, so it clashes with C.')
    return [float(C) for C in Cs]


def specify(
    model: GECClassifier, Cs: list[float], X: Any, sample: Sample, regions: list[Region]
) -> Specification:
    source, refinement = _source(model, X, sample, regions)
    return Specification(
        source, Cs, model.pooling, refinement, model.scoring, model.classes_, regions
    )


def _source(
    model: GECClassifier, X: Any, sample: Sample, regions: list[Region]
) -> tuple[Source, Refinement | None]:
    named, counts = model.factorization_.regions, np.array(model.factorization_.counting_numbers)
    if model.basis == "smooth":
        data = Expansion(independent(sample), learn_functions(sample, indicate_missing=False))
        smooth = SmoothSource(data, regions, counts, model.n_jobs)
        if model.refine is None:
            return smooth, None
        return smooth, Smooth(data, Rules.within(regions), _penalty(model.refine))
    if model.encode:
        n_cosines = _SPLINE_COSINES * (model.basis == "spline")
        functions = BasisFunctions.learn(sample, standardize=model.standardize, n_cosines=n_cosines)
        if model.estimator is None:
            fitter = RegionFitter(Expansion(sample, functions))
            basis = Basis.named(model.basis, functions)
            terms = fitter.list_terms(regions, basis, lambda r: show(named[r]))
            source = LogisticSource(fitter, terms, counts, model.tol, model.max_iter, model.n_jobs)
            return source, _refinement_of_terms(model, source)
        inputs = Inputs.encoded(sample.table, functions)
    else:
        inputs = Inputs.raw(read_columns(X)).take(sample.rows)
    models = choose_models(model.estimator, named, model.random_state)
    return ForeignSource(
        sample, model.classes_, models, regions, counts, inputs, model.n_jobs
    ), None


def _refinement_of_terms(model: GECClassifier, source: LogisticSource) -> Refinement | None:
    if model.refine is None:
        return None
    terms, data = source.terms.terms, source.fitter.data
    scales = source.terms.basis.scales(terms)
    return OfTerms(data, terms, scales, _penalty(model.refine), model.tol, model.max_iter)


def _penalty(refine: float | str) -> float | None:
    return None if refine == "cv" else float(refine)
