"""The records of discriminative models: sub-models, terms and weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from gecpgm.common.types import Ints
from gecpgm.fitting.ensemble.model import Ensemble
from gecpgm.fitting.submodels.foreign import ForeignRegions
from gecpgm.io.models import records as form
from gecpgm.io.models.columns import FUNCTIONS, KNOTS, PREPROCESSING
from gecpgm.io.models.records import Declaration, Derived, Field, Part, nullable, require
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.contributions import Purification
from gecpgm.model.filling import Filling
from gecpgm.model.horizons import Horizon
from gecpgm.model.lookups import Curve, Lookup
from gecpgm.model.polynomial import MissingOffsets, Polynomial
from gecpgm.model.regions import RegionIndex
from gecpgm.model.submodels import LogisticRegions
from gecpgm.model.terms import ALONE, Terms


def _rising(values: form.Form) -> form.Form:
    return values.must("rise", lambda array: (array[1:] > array[:-1]).all())


_FEATURE = Field("feature", form.integer("n_features"))
_AMONG_FUNCTIONS = form.ints(None, stop="functions")
_FACTOR = form.ints("first", start=ALONE, stop="functions")
_THIRD = _FACTOR.must("have a second", lambda third, second: all(third[second == ALONE] == ALONE))
_TERMS = Declaration(  # the basis functions of each product
    "terms",
    Terms,
    Field("first", _AMONG_FUNCTIONS),
    Field("second", _FACTOR),
    Field("third", nullable(_THIRD), get=lambda t: t.third if (t.third != ALONE).any() else None),
    Derived("third", lambda first, third: np.full_like(first, ALONE) if third is None else third),
)
_LOOKUP = Declaration(  # a value between two edges adds that cell's weight
    "lookup",
    Lookup,
    _FEATURE,
    Field("edges", form.floats(None).must("rise", lambda edges: (np.diff(edges) >= 0).all())),
    Field("weights", form.floats("n_outputs", lambda edges: len(edges) + 1)),
)
# A lookup whose weight multiplies a basis function.
_SLOPE = Declaration("lookup", Lookup, *_LOOKUP.steps, Field("times", form.integer("functions")))
# A column with a monotone constraint, in a model from version 2 or 3. The weights are interpolated
# linearly between the edges, and a missing value adds 0.
_CURVE = Declaration(
    "curve",
    Curve,
    _FEATURE,
    Field("edges", KNOTS),
    Field("weights", form.floats("n_outputs", "edges")),
)
_POLYNOMIAL = [
    Field("weights", form.floats("n_outputs", "terms")),
    Field("intercept", form.floats("n_outputs")),
    Field(
        "lookups",
        form.records(_LOOKUP, _CURVE),
        get=lambda polynomial: [lookup for lookup in polynomial.lookups if lookup.times is None],
    ),
]
# It moves parts of the score between the columns of `explain`. It has a weight for each function of
# each feature of each interaction. Interactions are in the order of their features.
_PURIFICATION = Declaration(
    "purification",
    Purification,
    Derived("parts", lambda additive_model: additive_model.contributions),
    Field("weights", form.floats("n_outputs", lambda parts: len(parts.entries[0]))),
    Field("means", form.floats("n_outputs", lambda parts: parts.n_parts)),
)


def _dividing(starts: Ints, positions: Ints) -> Ints:
    divides = starts[0] == 0 and starts[-1] == len(positions) and (np.diff(starts) >= 0).all()
    require(divides, "rise from 0 to the number of positions", "starts")
    descents = np.flatnonzero(np.diff(positions) <= 0) + 1
    require(np.isin(descents, starts).all(), "ascend within each region", "positions")
    return starts


# Region r has the weights from starts[r] up to starts[r + 1], and `positions` gives their terms.
_LOGISTIC = Declaration(
    "logistic sub-models",
    LogisticRegions,
    Derived("regions", lambda scopes: RegionIndex.of(scopes)),
    Field("functions", FUNCTIONS),
    Field("terms", form.record(_TERMS)),
    Field("positions", form.ints(None, stop="terms")),
    Field("starts", form.ints(lambda scopes: len(scopes) + 1)),
    Derived("starts", _dividing),
    Field("weights", form.floats("n_outputs", "positions")),
    Field("intercepts", form.floats("scopes", "n_outputs")),
    Field("log_priors", form.floats("scopes", "n_outputs")),
    Field("lookups", form.keyed("region", "scopes", _LOOKUP)),
)


def _usable(models: tuple[Any, ...], labels: np.ndarray, scopes: Any) -> tuple[Any, ...]:
    require(len(models) == len(scopes), "be in step with the regions")
    for model in models:
        is_fitted = hasattr(model, "predict_proba") and hasattr(model, "classes_")
        usable = model is None or (is_fitted and set(model.classes_) <= set(labels))
        require(usable, f"be null, or fitted to classes among {labels.tolist()}")
    return models


_LABELS = form.typed(np.ndarray).must(
    "name each class once",
    lambda labels, n_classes: labels.shape == (n_classes,) and form.are_distinct(labels.tolist()),
)
_FOREIGN = Declaration(
    "own sub-models",
    ForeignRegions,
    Derived("regions", lambda scopes: tuple(scopes)),
    Field("functions", nullable(FUNCTIONS)),  # null with encode=False
    Field("labels", nullable(_LABELS)),  # what the models call each class
    Derived("labels", lambda labels, n_classes: np.arange(n_classes) if labels is None else labels),
    Field("models", form.typed(tuple).then(_usable)),
    Field("log_priors", form.floats("scopes", "n_classes")),
    Field("probability_floor", form.positive(form.NUMBER), "floor"),
)


def _changed_terms(ensemble: Any) -> Terms | None:
    terms = ensemble.refinement.terms
    return None if np.array_equal(terms.factors, ensemble.submodels.terms.factors) else terms


def _if_logistic(declaration: Declaration) -> form.Form:
    return form.only_if(
        lambda submodels: isinstance(submodels, LogisticRegions),
        nullable(form.record(declaration)),
        "for own sub-models",
    )


# The score is the log prior, plus `share` times the weighted sub-models, plus this polynomial.
_REFINEMENT = Declaration(
    "refinement",
    lambda refinement, share: (refinement, share),
    Field("share", form.NUMBER),
    Derived("functions", lambda submodels: submodels.functions),
    Field("terms", nullable(form.record(_TERMS)), get=_changed_terms),
    Derived("terms", lambda terms, submodels: submodels.terms if terms is None else terms),
    Part("refinement", Polynomial, _POLYNOMIAL),
)
ENSEMBLE = Declaration(
    "ensemble",
    Ensemble,
    Field("submodels", form.record(_LOGISTIC, _FOREIGN)),
    Field("region_weights", form.floats("scopes")),
    Field("refinement", _if_logistic(_REFINEMENT), get=lambda whole: whole.refinement and whole),
    Derived(("refinement", "share"), lambda refinement: refinement or (None, 1.0)),
    Derived("unpurified", Ensemble),
    Derived("additive_model", lambda unpurified: unpurified.additive_model),
    Field("purification", _if_logistic(_PURIFICATION)),
)

_REGIONS = [
    Field("sizes", form.ints(None, start=1, stop=lambda n_features: n_features + 1)),
    Field("features", form.ints(lambda sizes: int(sizes.sum()), stop="n_features")),  # end to end
]
_OFFSETS = Declaration(  # they are subtracted where a region has no observed feature
    "offsets for missing regions",
    MissingOffsets,
    Part("regions", RegionIndex, _REGIONS),
    Field("scores", form.floats("n_outputs", "sizes")),
)
# With x the centred regressors, of which o are observed, the missing ones m become
# -solve(precision[m, m], precision[m, o] @ x[o]). A missing target is its mean plus slopes @ x.
_FILLING = Declaration(
    "filling",
    Filling,
    Field("features", _rising(form.ints(None, stop="n_features"))),  # never missing in training
    Field("regressors", _AMONG_FUNCTIONS),
    Field("targets", _AMONG_FUNCTIONS),
    Field("precision", form.floats("regressors", "regressors")),
    Field("slopes", form.floats("targets", "regressors")),
)
# With t interpolated through 1, 0, 0, 1 at the knots of the preprocessed date, and 0 if that is
# missing, the scores s become s + t ((scale - 1) s + shift).
_HORIZON = Declaration(
    "horizon",
    Horizon,
    _FEATURE,
    Field("knots", _rising(form.floats(4))),
    Field("scale", form.positive(form.NUMBER)),
    Field("shift", form.floats("n_outputs")),
)
_SCORE: list[form.Step] = [
    Field("terms", form.record(_TERMS)),
    Field("offsets", form.records(_OFFSETS)),
    *_POLYNOMIAL,
    Field(
        "slopes",
        form.records(_SLOPE),
        get=lambda polynomial: [slope for slope in polynomial.lookups if slope.times is not None],
    ),
    Derived("lookups", lambda lookups, slopes: lookups + slopes),
]
ADDITIVE_MODEL = Declaration(
    "additive model",
    AdditiveModel,
    Field("preprocessing", form.record(PREPROCESSING), "preprocessor"),
    Derived("n_levels", lambda preprocessor: preprocessor.n_levels),
    Field("functions", FUNCTIONS),
    Part("polynomial", Polynomial, _SCORE),
    Field("filling", nullable(form.record(_FILLING))),
    Field("horizons", form.records(_HORIZON)),
    Derived("additive_model", AdditiveModel),
    Field("purification", nullable(form.record(_PURIFICATION))),
)
