"""Converts a document of format version 2 to one of version 3. Only this module knows that format.

Version 2 held no tests of interactions, no positive class or threshold, and no DAG of a
`NetworkSearch`. Its bands held a recipe for the variances of the terms outside the shared Hessian,
where today's hold the variances. A model that it had read from version 1 had no path of fits, no
bands and no distributions of its columns.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.types import Floats
from gecpgm.data import Schema
from gecpgm.data.distributions import Distributions
from gecpgm.fitting.smooth.monotone import functions_at
from gecpgm.fitting.smooth.rules import largest_clique
from gecpgm.inspection.path import PATH_COLUMNS
from gecpgm.io.models import records as form
from gecpgm.io.models import version_3
from gecpgm.io.models.classifiers import PREDICTORS
from gecpgm.io.models.ensembles import DISTRIBUTIONS, count_cells
from gecpgm.io.models.records import Derived, Field, Record, Scope, within
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.bands import Layout, regularised
from gecpgm.model.functions import Kind
from gecpgm.model.polynomial import Curve

_RECIPE: list[form.Step] = [
    Derived("functions", lambda additive_model: additive_model.functions),
    Field("spreads", form.not_negative(form.floats("functions"))),
    Field("curvature", form.positive(form.NUMBER)),
    Field("prior_variance", form.nullable(form.positive(form.NUMBER))),
]
_START, _EM_STEPS = 0.5, 3  # without a prior variance, each block's was found by these steps of EM
_GUESSED_SIGMAS = 2.0  # half the range of a number whose distribution was not saved
_WHY_GUESSED = (
    "This model was saved in format version 1, which holds neither its uncertainty nor its "
    "columns' ranges."
)


def converted(record: Record) -> Record:
    """Change a record of version 2 in place to one of the current version, and return it."""
    if isinstance(fitted := record.fields.get("fitted"), Record):
        if record.kind in version_3.CLASSIFIERS:
            fitted.fields.update(positive=None, threshold=None)
        if record.kind == "NetworkSearch":
            fitted.fields["dag"] = None
        if record.kind in PREDICTORS:
            with within(record.kind), within("fitted"):
                scope = version_3.predictor_in(record)
                if scope["additive_model"] is not None:
                    _convert_effects(fitted.fields, scope)
                if record.kind == "AutoGECClassifier":
                    _convert_interactions(fitted.fields, scope["additive_model"])
    return version_3.converted(record)


def _convert_interactions(fitted: dict[str, Any], model: AdditiveModel) -> None:
    cliques = model.contributions.interactions
    untested = np.full(len(cliques), np.nan)
    fitted["tests"] = Record("tests", log_bayes_factors=untested, passed=untested > 0)
    del fitted["dependences"]  # a graph of the features' dependence, which no prediction read
    if fitted["path"] is None:
        row = len(cliques), largest_clique(cliques), fitted["cv_loss"], "saved model", True
        fitted["path"] = pd.DataFrame([row], columns=PATH_COLUMNS)
        fitted["interaction_strengths"] = model.contributions.weight_norms()


def _convert_effects(fitted: dict[str, Any], scope: Scope) -> None:
    model = scope["additive_model"]
    if fitted["effects"] is None:
        fitted["effects"] = Record(
            "effects",
            form.write_fields(DISTRIBUTIONS, _guessed(model, scope["columns"])),
            parts=np.empty(0, np.int64),
            roots=np.empty(0),
            term_variances=np.ones(len(Layout(model).terms)),
            cell_variances=np.ones(count_cells(model)),
            class_factors=np.ones(scope["n_outputs"]),
        )
        return
    with within("effects"):
        effects = fitted["effects"].fields
        form.read_fields(_RECIPE, effects, scope)
        effects["term_variances"] = scope.call(_term_variances, model)
        effects.update(why_guessed="", n_rows=None, cumulative=None)


def _guessed(model: AdditiveModel, schema: Schema) -> Distributions:
    """Guess unsaved column distributions: ranges from the scaling, levels as equally common."""
    functions, preprocessor = model.functions, model.preprocessor
    is_bit = functions.zero_or_one.copy()
    centre: Floats
    margin: Floats
    if preprocessor is None:
        first = functions.starts[:-1]
        margin = _GUESSED_SIGMAS * functions.scale[first]
        centre = functions.centre[first] + functions.scale[first] * functions.mean[first]
    else:
        centre, margin = preprocessor.centre, _GUESSED_SIGMAS * preprocessor.width
        margin[list(preprocessor.codes)] = 0.5  # a number of two values
        is_bit &= preprocessor.for_sparse
    ends = np.where(is_bit[:, None], [0.0, 1.0], centre[:, None] + np.outer(margin, [-1, 1]))
    ends[schema.n_levels >= 0] = np.nan
    sizes = schema.n_levels.clip(0)
    ranks = np.concatenate([np.arange(size) for size in sizes])
    shares = np.repeat(1 / sizes.clip(1), sizes)
    return Distributions(ends, is_bit, np.zeros(len(ends)), shares, ranks, _WHY_GUESSED)


def _term_variances(
    model: AdditiveModel, spreads: Floats, curvature: float, prior_variance: float | None
) -> Floats:
    layout, functions = Layout(model), model.functions
    factors, is_cosine = layout.terms.factors, functions.kind == Kind.COSINE
    hessian = curvature * np.append(spreads, 1)[factors].prod(axis=0)
    shapes = np.append(np.where(is_cosine, functions.index, 1), 1.0)[factors].prod(axis=0) ** -2
    if prior_variance is not None:
        return 1 / (hessian + 1 / (shapes * prior_variance))
    # A part's straight terms were one block, and its curved ones another.
    keys = 2 * layout.part + np.append(is_cosine, False)[factors].any(axis=0)
    block, prior = np.unique(keys, return_inverse=True)[1], _START * shapes
    weights = layout.weights.copy()
    for curve in model.polynomial.lookups:  # it counted as the nearest sum of its functions
        if isinstance(curve, Curve):
            values = functions_at(functions, curve.feature, np.append(curve.edges, np.nan))
            values = values - values.mean(axis=1, keepdims=True)
            nearest = np.linalg.solve(
                regularised(values @ values.T), values[:, :-1] @ curve.weights.T
            )
            weights[:, functions.positions_of([curve.feature])] += nearest.T
    for _ in range(_EM_STEPS):
        moments = ((weights**2).mean(axis=0) + 1 / (hessian + 1 / prior)) / shapes
        prior = (np.bincount(block, moments) / np.bincount(block))[block] * shapes
    return 1 / (hessian + 1 / prior)
