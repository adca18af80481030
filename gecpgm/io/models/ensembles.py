"""The records of discriminative models and their error bands."""

from __future__ import annotations

from typing import Any

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data.distributions import Distributions
from gecpgm.fitting.ensemble.model import Ensemble
from gecpgm.fitting.submodels.foreign import ForeignRegions
from gecpgm.io.models import records as form
from gecpgm.io.models.columns import FUNCTIONS, KNOTS, PREPROCESSING
from gecpgm.io.models.records import (
    Declaration,
    Derived,
    Field,
    Part,
    not_negative,
    nullable,
    require,
)
from gecpgm.model.additive import AdditiveModel, Horizon
from gecpgm.model.bands import Bands, Layout
from gecpgm.model.contributions import Filling, Purification
from gecpgm.model.polynomial import Curve, Lookup, MissingOffsets, Polynomial, RegionIndex
from gecpgm.model.submodels import LogisticRegions
from gecpgm.model.terms import ALONE, Terms

_QUANTILES = form.floats("n_features", "n_quantiles").must(
    "hold both ends of each column", lambda quantiles: quantiles.shape[1] > 1
)
# The share of the weight just below and just above each quantile, or up to 0 for a sparse table.
# It is 0 if it is unknown.
_CUMULATIVE = not_negative(form.floats(lambda so_far: so_far.cuts.shape))
DISTRIBUTIONS: list[form.Step] = [
    Field("n_quantiles", form.integer(), get=lambda seen: seen.quantiles.shape[1]),
    Field("has_quantiles", form.bools("n_features"), get=lambda d: ~np.isnan(d.quantiles[:, 0])),
    Field("quantiles", _QUANTILES, get=lambda seen: np.nan_to_num(seen.quantiles)),
    Derived(
        "quantiles",
        lambda quantiles, has_quantiles: np.where(has_quantiles[:, None], quantiles, np.nan),
    ),
    Field("whole", form.bools("n_features")),
    Field("missing", not_negative(form.floats("n_features"))),
    Derived("all_levels", lambda n_levels: int(n_levels.clip(0).sum())),  # they lie end to end
    Field("level_shares", not_negative(form.floats("all_levels"))),
    Field("level_ranks", form.ints("all_levels", stop="all_levels")),
    Field("why_guessed", form.typed(str)),  # empty, unless the model came from version 1
    Field("n_rows", nullable(form.positive(form.integer()))),  # null if from version 1 or 2
    Derived("so_far", Distributions),
    Field("cumulative", form.only_if(lambda n_rows: n_rows, _CUMULATIVE, "where n_rows is")),
    # Cuts near the score's deciles, and the share up to each.
    Field("scores", nullable(form.floats("n_outputs", 2, 9))),
]


def _sides(parts: Ints, additive_model: AdditiveModel, layout: Layout) -> Ints:
    """Return the side of each part's square matrix.

    Its rows are a constant, the basis functions if the part is an interaction, and its terms.
    """
    n_features = additive_model.contributions.n_features
    n_functions = [0 if part < n_features else len(layout.functions_of(part)) for part in parts]
    return 1 + np.array(n_functions, np.intp) + np.bincount(layout.part)[parts]


def count_cells(additive_model: AdditiveModel) -> int:
    return sum(len(lookup.edges) + 2 for lookup in additive_model.polynomial.lookups)


def _by_part(parts: Ints, covariances: Floats, sides: Ints, n_outputs: int) -> dict[int, Floats]:
    pieces = np.split(covariances, np.cumsum(n_outputs * sides**2))[:-1]
    every = zip(parts.tolist(), pieces, sides, strict=True)
    return {part: piece.reshape(n_outputs, side, side) for part, piece, side in every}


def end_to_end(matrices: list[Floats]) -> Floats:
    return np.concatenate([np.empty(0), *map(np.ravel, matrices)])


PARTS: list[form.Step] = [
    Field(
        "parts",
        form.ints(None, stop=lambda additive_model: additive_model.contributions.n_parts),
        get=lambda bands: np.array(list(bands.parts), np.int64),
    ),
    Derived("layout", lambda additive_model: Layout(additive_model)),
    Derived("sides", _sides),
]
_BANDS: list[form.Step] = [
    *PARTS,
    Field(
        "covariances",
        form.floats(lambda n_outputs, sides: n_outputs * int(sides @ sides)),
        get=lambda bands: end_to_end(list(bands.parts.values())),
    ),
    Derived("parts", _by_part),
    # For the other parts: of the functions, and then of the products.
    Derived("n_terms", lambda layout: len(layout.terms)),
    Field("term_variances", not_negative(form.floats("n_outputs", "n_terms"))),
    Field("cell_variances", not_negative(form.floats("n_outputs", count_cells))),
    # The covariance of the intercept and these terms, which is null if from before version 4.
    Field("joint_terms", form.ints(None, stop="n_terms")),
    Derived("joint_side", lambda joint_terms: 1 + len(joint_terms)),
    Field("joint", nullable(form.floats("n_outputs", "joint_side", "joint_side"))),
]
_EFFECTS = Declaration(
    "effects",
    lambda distributions_, bands_: (distributions_, bands_),
    Part("distributions_", Distributions, DISTRIBUTIONS),
    Part("bands_", Bands, _BANDS),
)
EFFECTS: list[form.Step] = [
    Field(
        "effects",
        form.only_if(
            lambda additive_model: additive_model, form.record(_EFFECTS), "for own sub-models"
        ),
        get=lambda model: None if model.additive_model_ is None else model,
    ),
    Derived(("distributions_", "bands_"), lambda effects: effects or (None, None)),
]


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
