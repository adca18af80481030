"""Saving and loading discriminative models: sub-models, terms and weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.fitting.ensemble.model import Ensemble
from gecpgm.fitting.submodels.foreign import ForeignRegions
from gecpgm.io.models.columns import (
    read_functions,
    read_preprocessing,
    write_functions,
    write_preprocessing,
)
from gecpgm.io.models.filling import read_filling, write_filling
from gecpgm.io.models.records import Fields, Record, require
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.contributions import Purification
from gecpgm.model.horizons import Horizon
from gecpgm.model.lookups import Curve, Lookup
from gecpgm.model.outputs import count_outputs
from gecpgm.model.polynomial import MissingOffsets, Polynomial
from gecpgm.model.regions import RegionIndex
from gecpgm.model.submodels import LogisticRegions
from gecpgm.model.terms import ALONE, Terms
from gecpgm.structure.region import Region


def _write_terms(terms: Terms) -> Record:
    third = terms.third if (terms.third != ALONE).any() else None
    return Record("terms", first=terms.first, second=terms.second, third=third)


def _read_terms(fields: Fields, n_functions: int) -> Terms:
    factors = [fields.ints("first", None, stop=n_functions)]
    factors.append(fields.ints("second", len(factors[0]), start=ALONE, stop=n_functions))
    if not fields.is_null("third"):
        factors.append(fields.ints("third", len(factors[0]), start=ALONE, stop=n_functions))
        require((factors[2][factors[1] == ALONE] == ALONE).all(), "third", "have a second")
    return Terms.of(*factors)


def _write_lookup(lookup: Lookup, **more: int) -> Record:
    kind = "curve" if isinstance(lookup, Curve) else "lookup"
    return Record(kind, more, feature=lookup.feature, edges=lookup.edges, weights=lookup.weights)


def _read_lookup(fields: Fields, n_features: int, n_outputs: int) -> Lookup:
    edges = fields.floats("edges", None)
    require((np.diff(edges) >= 0).all(), "edges", "rise")
    weights = fields.floats("weights", n_outputs, len(edges) + 1)
    return Lookup(fields.integer("feature", n_features), edges, weights)


def _read_curve(fields: Fields, n_features: int, n_outputs: int) -> Lookup:
    edges = fields.floats("edges", None)
    require(len(edges) > 1 and (np.diff(edges) > 0).all(), "edges", "be two or more, and rise")
    weights = fields.floats("weights", n_outputs, len(edges))
    return Curve(fields.integer("feature", n_features), edges, weights)


def _write_polynomial(polynomial: Polynomial) -> dict[str, Any]:
    return {
        "weights": polynomial.weights,
        "intercept": polynomial.intercept,
        "lookups": [_write_lookup(each) for each in polynomial.lookups if each.times is None],
    }


def _read_polynomial(fields: Fields, terms: Terms, n_features: int, n_outputs: int) -> Polynomial:
    weights = fields.floats("weights", n_outputs, len(terms))
    readers = {"lookup": _read_lookup, "curve": _read_curve}
    lookups = fields.records("lookups", readers, n_features, n_outputs)
    return Polynomial(terms, weights, fields.floats("intercept", n_outputs), lookups=lookups)


def _write_purification(purification: Purification | None) -> Record | None:
    if purification is None:
        return None
    return Record("purification", weights=purification.weights, means=purification.means)


def _read_purification(fields: Fields, model: AdditiveModel | None) -> Purification | None:
    if fields.is_null("purification"):
        return None
    require(model is not None, "purification", "be null for own sub-models")
    assert model is not None
    parts, n_outputs = model.contributions, len(model.polynomial.intercept)

    def read(own: Fields) -> Purification:
        weights = own.floats("weights", n_outputs, len(parts.entries[0]))
        return Purification(weights, own.floats("means", n_outputs, parts.n_parts))

    return fields.record("purification", {"purification": read})


def write_ensemble(ensemble: Ensemble) -> Record:
    submodels, change = ensemble.submodels, ensemble.refinement
    assert submodels is not None
    refinement = None
    if change is not None:
        assert isinstance(submodels, LogisticRegions)
        same = np.array_equal(change.terms.factors, submodels.terms.factors)
        terms = None if same else _write_terms(change.terms)
        refinement = Record(
            "refinement", _write_polynomial(change), terms=terms, share=ensemble.share
        )
    return Record(
        "ensemble",
        submodels=_write_logistic(submodels)
        if isinstance(submodels, LogisticRegions)
        else _write_foreign(submodels),
        region_weights=ensemble.region_weights,
        refinement=refinement,
        purification=_write_purification(ensemble.purification),
    )


def read_ensemble(
    fields: Fields, regions: Sequence[Region], n_levels: Ints, class_prior: Floats
) -> Ensemble:
    """Load a `GECClassifier`'s ensemble of sub-models. `regions` hold column positions."""
    submodels = fields.record("submodels", _SUBMODELS, regions, n_levels, len(class_prior))
    region_weights = fields.floats("region_weights", len(regions))
    change, share = None, 1.0
    if not fields.is_null("refinement"):
        require(isinstance(submodels, LogisticRegions), "refinement", "have logistic sub-models")
        change, share = fields.record("refinement", {"refinement": _read_refinement}, submodels)
    ensemble = Ensemble(submodels, region_weights, class_prior, change, share)
    return replace(ensemble, purification=_read_purification(fields, ensemble.additive_model))


def _read_refinement(fields: Fields, submodels: LogisticRegions) -> tuple[Polynomial, float]:
    terms, functions = submodels.terms, submodels.functions
    if not fields.is_null("terms"):
        terms = fields.record("terms", {"terms": _read_terms}, len(functions))
    change = _read_polynomial(fields, terms, len(functions.zero_or_one), len(submodels.weights))
    return change, fields.number("share")


def _write_logistic(submodels: LogisticRegions) -> Record:
    return Record(
        "logistic sub-models",
        functions=write_functions(submodels.functions),
        terms=_write_terms(submodels.terms),
        starts=submodels.starts,
        positions=submodels.positions,
        weights=submodels.weights,
        intercepts=submodels.intercepts,
        log_priors=submodels.log_priors,
        lookups=[_write_lookup(lookup, region=region) for region, lookup in submodels.lookups],
    )


def _read_logistic(
    fields: Fields, regions: Sequence[Region], n_levels: Ints, n_classes: int
) -> LogisticRegions:
    functions = fields.record("functions", {"basis functions": read_functions}, n_levels)
    terms = fields.record("terms", {"terms": _read_terms}, len(functions))
    positions = fields.ints("positions", None, stop=len(terms))
    starts = fields.ints("starts", len(regions) + 1)
    divides = starts[0] == 0 and starts[-1] == len(positions) and (np.diff(starts) >= 0).all()
    require(divides, "starts", "rise from 0 to the number of positions")
    descents = np.flatnonzero(np.diff(positions) <= 0) + 1
    require(np.isin(descents, starts).all(), "positions", "ascend within each region")
    n_outputs = count_outputs(n_classes)

    def read_lookup(own: Fields) -> tuple[int, Lookup]:
        return own.integer("region", len(regions)), _read_lookup(own, len(n_levels), n_outputs)

    return LogisticRegions(
        functions=functions,
        regions=RegionIndex.of(regions),
        terms=terms,
        starts=starts,
        positions=positions,
        weights=fields.floats("weights", n_outputs, len(positions)),
        intercepts=fields.floats("intercepts", len(regions), n_outputs),
        log_priors=fields.floats("log_priors", len(regions), n_outputs),
        lookups=fields.records("lookups", {"lookup": read_lookup}),
    )


def _write_foreign(submodels: ForeignRegions) -> Record:
    return Record(
        "own sub-models",
        functions=None if submodels.functions is None else write_functions(submodels.functions),
        models=submodels.models,
        labels=submodels.labels,
        log_priors=submodels.log_priors,
        probability_floor=submodels.floor,
    )


def _read_foreign(
    fields: Fields, regions: Sequence[Region], n_levels: Ints, n_classes: int
) -> ForeignRegions:
    functions = None
    if not fields.is_null("functions"):
        functions = fields.record("functions", {"basis functions": read_functions}, n_levels)
    models = fields.value("models", tuple)
    require(len(models) == len(regions), "models", "be in step with the regions")
    labels = (
        np.arange(n_classes) if fields.is_null("labels") else fields.value("labels", np.ndarray)
    )
    distinct = labels.shape == (n_classes,) and len(set(labels.tolist())) == n_classes
    require(distinct, "labels", "name each class once")
    for model in models:
        is_fitted = hasattr(model, "predict_proba") and hasattr(model, "classes_")
        usable = model is None or (is_fitted and set(model.classes_) <= set(labels))
        require(usable, "models", f"be null, or fitted to classes among {labels.tolist()}")
    return ForeignRegions(
        functions=functions,
        regions=tuple(regions),
        models=models,
        log_priors=fields.floats("log_priors", len(regions), n_classes),
        floor=fields.number("probability_floor", positive=True),
        labels=labels,
    )


_SUBMODELS: dict[str, Callable[..., LogisticRegions | ForeignRegions]] = {
    "logistic sub-models": _read_logistic,
    "own sub-models": _read_foreign,
}


def write_additive_model(model: AdditiveModel) -> Record:
    polynomial = model.polynomial
    assert model.preprocessor is not None
    return Record(
        "additive model",
        _write_polynomial(polynomial),
        slopes=[
            _write_lookup(each, times=each.times)
            for each in polynomial.lookups
            if each.times is not None
        ],
        purification=_write_purification(model.purification),
        filling=write_filling(model.filling),
        horizons=[Record("horizon", each._asdict()) for each in model.horizons],
        preprocessing=write_preprocessing(model.preprocessor),
        functions=write_functions(model.functions),
        terms=_write_terms(polynomial.terms),
        offsets=[
            Record(
                "offsets for missing regions",
                sizes=offsets.regions.sizes,
                features=offsets.regions.features,
                scores=offsets.scores,
            )
            for offsets in polynomial.offsets
        ],
    )


def read_additive_model(fields: Fields, n_levels: Ints, n_classes: int) -> AdditiveModel:
    n_outputs = count_outputs(n_classes)
    preprocessor = fields.record("preprocessing", {"preprocessing": read_preprocessing}, n_levels)
    functions = fields.record(
        "functions", {"basis functions": read_functions}, preprocessor.n_levels
    )
    terms = fields.record("terms", {"terms": _read_terms}, len(functions))
    offsets = fields.records(
        "offsets", {"offsets for missing regions": _read_offsets}, len(n_levels), n_outputs
    )

    def read_slopes(own: Fields) -> Lookup:
        lookup = _read_lookup(own, len(n_levels), n_outputs)
        return replace(lookup, times=own.integer("times", len(functions)))

    polynomial = _read_polynomial(fields, terms, len(n_levels), n_outputs)
    lookups = polynomial.lookups + fields.records("slopes", {"lookup": read_slopes})
    polynomial = replace(polynomial, offsets=offsets, lookups=lookups)
    model = AdditiveModel(
        functions, polynomial, preprocessor, filling=read_filling(fields, functions)
    )
    horizons = fields.records("horizons", {"horizon": _read_horizon}, len(n_levels), n_outputs)
    return replace(model, purification=_read_purification(fields, model), horizons=horizons)


def _read_horizon(fields: Fields, n_features: int, n_outputs: int) -> Horizon:
    knots, scale = fields.floats("knots", 4), fields.number("scale", positive=True)
    require((np.diff(knots) > 0).all(), "knots", "rise")
    return Horizon(
        fields.integer("feature", n_features), knots, scale, fields.floats("shift", n_outputs)
    )


def _read_offsets(fields: Fields, n_features: int, n_outputs: int) -> MissingOffsets:
    sizes = fields.ints("sizes", None, start=1, stop=n_features + 1)
    features = fields.ints("features", int(sizes.sum()), stop=n_features)
    scores = fields.floats("scores", n_outputs, len(sizes))
    return MissingOffsets(RegionIndex(sizes, features), scores)
