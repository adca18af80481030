"""Saving and loading what `effect` needs: the columns' distributions and the error bands."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data.distributions import Distributions
from gecpgm.io.models.records import Fields, Record, require
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.bands import Bands, Layout


def write_effects(model: Any) -> Record | None:
    """Return the record of a model's column distributions and bands, or None if not additive."""
    if model.additive_model_ is None:
        return None
    parts = model.bands_.parts
    return Record(
        "effects",
        distribution_fields(model.distributions_) | vars(model.bands_),
        parts=np.array(list(parts), np.int64),
        covariances=np.concatenate([np.empty(0), *(each.ravel() for each in parts.values())]),
    )


def distribution_fields(distributions: Distributions) -> dict[str, Any]:
    quantiles = distributions.quantiles
    return vars(distributions) | {
        "quantiles": np.nan_to_num(quantiles),
        "n_quantiles": quantiles.shape[1],
        "has_quantiles": ~np.isnan(quantiles[:, 0]),
    }


def read_effects(fields: Fields, model: Any) -> None:
    if model.additive_model_ is None:
        require(fields.is_null("effects"), "effects", "be null for own sub-models")
        return

    def read(own: Fields) -> None:
        model.distributions_ = _read_distributions(own, model.schema_.n_levels)
        if not own.is_null("scores"):
            scores = own.floats("scores", len(model.additive_model_.polynomial.intercept), 2, 9)
            model.distributions_ = replace(model.distributions_, scores=scores)
        model.bands_ = _read_bands(own, model.additive_model_)

    fields.record("effects", {"effects": read})


def _read_distributions(fields: Fields, n_levels: Ints) -> Distributions:
    width, total = len(n_levels), int(n_levels.clip(0).sum())
    quantiles = fields.floats("quantiles", width, fields.integer("n_quantiles"))
    require(quantiles.shape[1] > 1, "quantiles", "hold both ends of each column")
    seen = Distributions(
        np.where(fields.bools("has_quantiles", width)[:, None], quantiles, np.nan),
        fields.bools("whole", width),
        not_negative(fields, "missing", width),
        not_negative(fields, "level_shares", total),
        fields.ints("level_ranks", total, stop=total),
        fields.value("why_guessed", str),
    )
    if fields.is_null("n_rows"):
        require(fields.is_null("cumulative"), "cumulative", "be null where n_rows is")
        return seen
    n_rows, cumulative = fields.integer("n_rows"), fields.floats("cumulative", *seen.cuts.shape)
    require(n_rows > 0, "n_rows", "be positive")
    require((cumulative >= 0).all(), "cumulative", "not be negative")
    return replace(seen, n_rows=n_rows, cumulative=cumulative)


def read_parts(fields: Fields, model: AdditiveModel, name: str, *leading: int) -> dict[int, Floats]:
    """Read a square matrix for each part that has one, each with these `leading` axes.

    Its rows are a constant, the basis functions if the part is an interaction, and its terms.
    """
    layout, n_features = Layout(model), model.contributions.n_features
    parts = fields.ints("parts", None, stop=model.contributions.n_parts).tolist()
    n_removed = [1 if part < n_features else 1 + len(layout.functions_of(part)) for part in parts]
    widths = np.bincount(layout.part)[parts] + np.array(n_removed, np.intp)
    sizes = math.prod(leading) * widths**2
    pieces = np.split(fields.floats(name, int(sizes.sum())), np.cumsum(sizes))[:-1]
    every = zip(parts, pieces, widths, strict=True)
    return {part: piece.reshape(*leading, width, width) for part, piece, width in every}


def _read_bands(fields: Fields, model: AdditiveModel) -> Bands:
    n_outputs, n_terms = len(model.polynomial.intercept), len(Layout(model).terms)
    n_cells = sum(len(lookup.edges) + 2 for lookup in model.polynomial.lookups)
    terms = fields.ints("joint_terms", None, stop=n_terms)
    shape = n_outputs, 1 + len(terms), 1 + len(terms)
    return Bands(
        read_parts(fields, model, "covariances", n_outputs),
        not_negative(fields, "term_variances", n_outputs, n_terms),
        not_negative(fields, "cell_variances", n_outputs, n_cells),
        terms,
        None if fields.is_null("joint") else fields.floats("joint", *shape),
    )


def not_negative(fields: Fields, name: str, *shape: int | None) -> Floats:
    found = fields.floats(name, *shape)
    require((found >= 0).all(), name, "not be negative")
    return found
