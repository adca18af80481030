"""Saving and loading what `effect` needs: the columns' distributions and the error bands."""

from __future__ import annotations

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
    return (
        None
        if model.additive_model_ is None
        else effects_record(model.distributions_, model.bands_)
    )


def effects_record(distributions: Distributions, bands: Bands) -> Record:
    quantiles = distributions.quantiles
    return Record(
        "effects",
        vars(distributions) | vars(bands),
        quantiles=np.nan_to_num(quantiles),
        n_quantiles=quantiles.shape[1],
        has_quantiles=~np.isnan(quantiles[:, 0]),
        parts=np.array(list(bands.roots), np.int64),
        roots=np.concatenate([np.empty(0), *(root.ravel() for root in bands.roots.values())]),
    )


def read_effects(fields: Fields, model: Any) -> None:
    if model.additive_model_ is None:
        require(fields.is_null("effects"), "effects", "be null for own sub-models")
        return

    def read(own: Fields) -> None:
        model.distributions_ = _read_distributions(own, model.schema_.n_levels)
        model.bands_ = _read_bands(own, model.additive_model_)

    fields.record("effects", {"effects": read})


def _read_distributions(fields: Fields, n_levels: Ints) -> Distributions:
    width, total = len(n_levels), int(n_levels.clip(0).sum())
    quantiles = fields.floats("quantiles", width, fields.integer("n_quantiles"))
    require(quantiles.shape[1] > 1, "quantiles", "hold both ends of each column")
    seen = Distributions(
        np.where(fields.bools("has_quantiles", width)[:, None], quantiles, np.nan),
        fields.bools("whole", width),
        _not_negative(fields, "missing", width),
        _not_negative(fields, "level_shares", total),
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


def _read_bands(fields: Fields, model: AdditiveModel) -> Bands:
    layout, n_features = Layout(model), model.contributions.n_features
    parts = fields.ints("parts", None, stop=model.contributions.n_parts).tolist()
    # Each part's covariance has a square root matrix. Its rows are a constant, the basis functions
    # if the part is an interaction, and the part's terms.
    n_removed = [1 if part < n_features else 1 + len(layout.functions_of(part)) for part in parts]
    widths = np.bincount(layout.part)[parts] + np.array(n_removed, np.intp)
    sizes = widths**2
    pieces = np.split(fields.floats("roots", int(sizes.sum())), np.cumsum(sizes))[:-1]
    n_cells = sum(len(lookup.edges) + 2 for lookup in model.polynomial.lookups)
    return Bands(
        {p: piece.reshape(-1, w) for p, piece, w in zip(parts, pieces, widths, strict=True)},
        _not_negative(fields, "term_variances", len(layout.terms)),
        _not_negative(fields, "cell_variances", n_cells),
        _not_negative(fields, "class_factors", len(model.polynomial.intercept)),
    )


def _not_negative(fields: Fields, name: str, length: int) -> Floats:
    found = fields.floats(name, length)
    require((found >= 0).all(), name, "not be negative")
    return found
