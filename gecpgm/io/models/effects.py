"""The record of what `effect` needs: the columns' distributions and the error bands."""

from __future__ import annotations

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data.distributions import Distributions
from gecpgm.io.models import records as form
from gecpgm.io.models.records import Declaration, Derived, Field, Part, not_negative, nullable
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.bands import Bands, Layout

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
