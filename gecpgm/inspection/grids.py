"""The points at which an effect is read, as codes and in the user's units."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats
from gecpgm.data import Schema, Table
from gecpgm.data.text import match_levels, match_numbers

# By the number of features in the effect, so that a grid has a few thousand points at most.
_EVEN_POINTS = {1: 41, 2: 15, 3: 5}
_QUANTILE_STEP = {1: 1, 2: 2, 3: 5}
_MOST_LEVELS = {1: None, 2: 50, 3: 15}
_SECONDS_A_DAY = 86_400


def shown_labels(schema: Schema) -> list[Any]:
    """Return what results call the columns: a frame's labels, or x0, x1 and so on."""
    return list(schema.labels if schema.from_frame else schema.names)


def feature_positions(schema: Schema, features: Any) -> list[int]:
    """Return the position of one feature, or those of an interaction's."""
    is_label = isinstance(features, tuple) and features in schema.positions
    several = isinstance(features, tuple | list) and not is_label
    return [schema.position(f, "features") for f in (features if several else [features])]


def usual_quantiles(classifier: Any, j: int) -> Floats:
    """Return a number's training quantiles without its codes."""
    functions, quantiles = classifier.additive_model_.functions, classifier.distributions_.quantiles
    if not (codes := functions.codes_of(j)):
        return quantiles[j]
    (low, high), inner = functions.splines[j].knots[[0, -1]], quantiles[j]
    inner = inner[(low <= inner) & (inner <= high) & ~np.isin(inner, codes)]
    return np.array([low, *inner[1:-1], high])


def axis(classifier: Any, j: int, n_axes: int) -> Floats:
    """Return the values or codes at which to evaluate feature `j`, in a grid of `n_axes`.

    A step has a point on each side. NaN comes last if training saw the feature missing.
    """
    model, schema, seen = classifier.additive_model_, classifier.schema_, classifier.distributions_
    if schema.levels[j] is None:
        points = usual_quantiles(classifier, j)
        # A number with just two values has codes, since the model reads it as a category.
        if model.preprocessor is None or j not in model.preprocessor.codes:
            even = np.linspace(points[0], points[-1], _EVEN_POINTS[n_axes])
            inner = points[:: _QUANTILE_STEP[n_axes]]
            points = np.append(inner, even.round() if seen.whole[j] else even)
        steps = np.array(model.functions.steps_of(j))
        above = steps + 1 / _SECONDS_A_DAY if j in schema.dates else np.nextafter(steps, np.inf)
        sides = [np.floor(steps), np.floor(steps) + 1] if seen.whole[j] else [steps, above]
        points = np.concatenate([points[~np.isnan(points)], *sides, model.functions.codes_of(j)])
        points = np.unique(points)
    else:
        codes, shares = seen.levels(schema, j)
        commonest = np.argsort(-shares, kind="stable")[: _MOST_LEVELS[n_axes]]
        points = codes[np.sort(commonest)].astype(float)
    return np.append(points, np.nan) if seen.missing[j] > 0 else points


def given_axes(grid: Any, schema: Schema, positions: list[int]) -> dict[int, Floats]:
    """Encode the `grid` of `effect`, by feature. A feature that it leaves out is left out here."""
    if grid is None:
        return {}
    if isinstance(grid, Mapping):
        given = {schema.position(name, "grid"): values for name, values in grid.items()}
        if strangers := [schema.labels[j] for j in given if j not in positions]:
            raise ValueError(f"grid names {listing(strangers)}, which is not among features.")
    elif len(positions) == 1:
        given = {positions[0]: grid}
    elif _is_sequence(grid) and len(grid) == len(positions):
        given = dict(zip(positions, grid, strict=True))
    else:
        raise ValueError(
            f"grid must be a dict, or hold a sequence for each of the {len(positions)} features."
        )
    return {j: _encoded(values, schema, j) for j, values in given.items()}


def _is_sequence(values: Any) -> bool:
    return pd.api.types.is_list_like(values, allow_sets=False) and hasattr(values, "__len__")


def _encoded(values: Any, schema: Schema, j: int) -> Floats:
    """Return a feature's values as numbers or codes, read as `predict` would read them."""
    label, levels, convention = schema.labels[j], schema.levels[j], schema.convention(j)
    if not (_is_sequence(values) and len(values)) or any(map(_is_sequence, values)):
        raise ValueError(f"grid must give {label!r} a flat sequence of values; got {values!r}.")
    series = pd.Series(list(values))
    if levels is None:
        points = match_numbers(series, label, convention, j in schema.dates, set())
        if np.isinf(points).any():
            raise ValueError(f"grid gives {label!r} an infinite value.")
        return points
    codes, unseen = match_levels(series, levels, label, convention)
    if unseen.any():
        raise ValueError(
            f"grid gives {label!r} the value {listing(series[unseen].tolist())}, but its levels "
            f"are {listing(levels)}."
        )
    return np.where(codes >= 0, codes, np.nan)


def table_at(schema: Schema, positions: list[int], points: Floats) -> Table:
    """Return a table with `points` in the columns at `positions`, and placeholders elsewhere."""
    values = np.tile(np.where(schema.n_levels == 0, np.nan, 0.0), (len(points), 1))
    values[:, positions] = points
    return Table(values, schema.n_levels, bool(np.isnan(values).any()))


def in_user_units(points: Floats, schema: Schema, j: int) -> Any:
    if (levels := schema.levels[j]) is not None:
        named = [None if np.isnan(code) else levels[int(code)] for code in points]
        return pd.Series(named, dtype=object)
    if j in schema.dates:
        return pd.Series((points * _SECONDS_A_DAY).round().astype("datetime64[s]"))
    return pd.Series(points)
