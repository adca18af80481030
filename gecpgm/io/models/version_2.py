"""Converts a document of format version 2 to today's records. Only this module knows that format.

Version 2 held no tests of interactions. Its bands held a recipe for the variances of the terms
outside the shared Hessian, where today's hold the variances.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gecpgm._types import Floats
from gecpgm.io.models.catalogue import from_records
from gecpgm.io.models.records import Fields, Record, require, within
from gecpgm.io.models.values import Decoder
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.bands import Layout
from gecpgm.model.functions import Kind

_RECIPE = "spreads", "curvature", "prior_variance"
_START, _EM_STEPS = 0.5, 3  # without a prior variance, each block's was found by these steps of EM


class Converter(Decoder):
    def decode(self, node: Any) -> Any:
        value = super().decode(node)
        if isinstance(value, Record) and isinstance(value.fields.get("fitted"), Record):
            if value.kind == "AutoGECClassifier":
                value.fields["fitted"].fields["tests"] = None
            if isinstance(value.fields["fitted"].fields.get("effects"), Record):
                _convert_bands(value)
        return value


def _convert_bands(estimator: Record) -> None:
    fitted = estimator.fields["fitted"]
    effects, bare = fitted.fields["effects"].fields, Record("fitted", fitted.fields, effects=None)
    model = from_records(Record(estimator.kind, estimator.fields, fitted=bare)).additive_model_
    with within("effects"):
        recipe = Record("effects", {name: effects.pop(name) for name in _RECIPE if name in effects})
        effects["term_variances"] = Fields(recipe, from_records).read(_term_variances, model)


def _term_variances(fields: Fields, model: AdditiveModel) -> Floats:
    layout, functions = Layout(model), model.functions
    factors, is_cosine = layout.terms.factors, functions.kind == Kind.COSINE
    spreads = fields.floats("spreads", len(functions))
    require((spreads >= 0).all(), "spreads", "not be negative")
    hessian = fields.number("curvature", positive=True) * np.append(spreads, 1)[factors].prod(
        axis=0
    )
    shapes = np.append(np.where(is_cosine, functions.index, 1), 1.0)[factors].prod(axis=0) ** -2
    if not fields.is_null("prior_variance"):
        return 1 / (hessian + 1 / (shapes * fields.number("prior_variance", positive=True)))
    # A part's straight terms were one block, and its curved ones another.
    keys = 2 * layout.part + np.append(is_cosine, False)[factors].any(axis=0)
    block, prior = np.unique(keys, return_inverse=True)[1], _START * shapes
    for _ in range(_EM_STEPS):
        moments = ((layout.weights**2).mean(axis=0) + 1 / (hessian + 1 / prior)) / shapes
        prior = (np.bincount(block, moments) / np.bincount(block))[block] * shapes
    return 1 / (hessian + 1 / prior)
