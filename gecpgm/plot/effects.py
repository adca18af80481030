"""Curves and heat maps of what a model has learned of up to three features."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle
from sklearn.utils import _safe_indexing

from gecpgm.common.seeds import own_stream
from gecpgm.common.types import TINY, Column, Floats, TableLike
from gecpgm.data.columns import read_columns
from gecpgm.data.table import blocks
from gecpgm.estimators.base import AdditiveClassifier
from gecpgm.inspection.explanation import components_of, effects_of_classes
from gecpgm.inspection.grids import feature_positions
from gecpgm.plot.grids import Grid, as_numbers, density, grids_of, supported, training_shares
from gecpgm.plot.models import score_units, training_column
from gecpgm.plot.style import (
    BLUE,
    EFFECT_SIZE,
    GREY,
    INK,
    LITERAL,
    MAX_INCHES,
    ORANGE,
    axes,
    legend,
    short,
)

_STEPS, _CELLS = 25, 16  # the most values of a number, and levels, that stay legible
_VALUES_BY_ORDER = {1: _STEPS, 2: 4, 3: 2}  # of each feature, where combinations share an axis
_DIVERGING = "RdBu"  # blue raises the score, as in an explanation
_BLANK: dict[str, Any] = {"facecolor": "white", "edgecolor": GREY, "hatch": "///", "linewidth": 0}

_DOTS = 400  # rows; more would hide the curve
_EXPLAINED_AT_ONCE = 100  # rows; an explanation has a column for every pair
_LEVELS, _CURVES, _PANELS = 25, 5, 3  # the most that stay legible, besides missing
_CURVE_POINTS = 41  # added along a compressed axis, where the model's own grid is coarse
_DENSITY_HEIGHT = 0.14  # a share of the picture's
_MARGIN = 0.08  # of the scores' range, on either side of given limits
_ASIDE = 0.18  # of the axis, for missing and for each code
_STAGGER = 1 / 80  # of the axis, between the curves' marks for missing


def pair_map(
    ax: Axes, along: Grid, across: Grid, effects: Floats, rows: Any, units: str | None, limit: float
) -> Axes:
    """Draw the `rows` of a pair's effects as a heat map. NaN is blank. `units` asks for a key."""
    scores = np.full((len(across.values), len(along.values)), np.nan)
    scores[across.codes[rows], along.codes[rows]] = effects[rows]
    strength = np.nan_to_num(effects)
    x = along.choose(_STEPS if along.continuous else _CELLS, strength)
    y = across.choose(_STEPS if across.continuous else _CELLS, strength)
    _heat_map(ax, scores[np.ix_(y, x)], limit, units)
    along.mark_levels(ax.xaxis, x)
    across.mark_levels(ax.yaxis, y)
    for grid, chosen, rule in ((along, x, ax.axvline), (across, y, ax.axhline)):
        if grid.missing.any():
            rule(len(chosen) - 1.5, color="white", linewidth=3)
    return ax


def supported_effects(model: Any, X: Any, feature: Any) -> tuple[list[Grid], Floats]:
    """Return an effect's grids, and its values (classes, points): NaN where rows are too few."""
    grids = grids_of(model, feature, model.effect(feature, label=model.classes_.tolist()[0]))
    scores = effects_of_classes(model, feature)
    return grids, np.where(supported(model, X, grids), scores, np.nan) if grids[1:] else scores


def effect_by_class(model: Any, feature: Any, X: Any = None, limit: float | None = None) -> Axes:
    """Draw a feature's or an interaction's effect as one heat map, with a row for each class."""
    labels = model.classes_.tolist()
    grids, scores = supported_effects(model, X, feature)
    strength = np.nan_to_num(np.abs(scores).max(axis=0))
    chosen = [grid.choose(_VALUES_BY_ORDER[len(grids)], strength) for grid in grids]
    kept = np.all([np.isin(g.codes, c) for g, c in zip(grids, chosen, strict=True)], axis=0)
    ax = axes(None, EFFECT_SIZE[0], min(1.4 + 0.8 * len(grids) + 0.17 * len(labels), MAX_INCHES))
    _heat_map(ax, scores[:, kept], strength[kept].max() if limit is None else limit, "score")
    if len(grids) == 1:
        grids[0].mark_levels(ax.xaxis, chosen[0])
    else:
        cells = zip(*(grid.texts(grid.codes[kept]) for grid in grids), strict=True)
        texts = ["; ".join(short(text, 12) for text in cell) for cell in cells]
        ax.set_xticks(range(len(texts)), texts, rotation=90, size=8, **LITERAL)
        ax.set_xlabel("; ".join(short(grid.name, 20) for grid in grids), **LITERAL)
    ax.set_yticks(range(len(labels)), [short(label) for label in labels], size=8, **LITERAL)
    ax.invert_yaxis()
    return ax


def _heat_map(ax: Axes, scores: Floats, limit: float, units: str | None) -> None:
    limit = max(limit, TINY)
    style: dict[str, Any] = {"aspect": "auto", "origin": "lower", "interpolation": "nearest"}
    image = ax.imshow(scores, colormaps[_DIVERGING], vmin=-limit, vmax=limit, **style)
    if has_blanks := np.isnan(scores).any():
        ax.add_patch(Rectangle((0, 0), 1, 1, transform=ax.transAxes, zorder=-1, **_BLANK))
    if units is not None:
        ax.figure.colorbar(image, ax.inset_axes((1.03, 0, 0.035, 1))).set_label(units, **LITERAL)
        if has_blanks:
            legend(ax, {"too few rows": Patch(**_BLANK)})


def effect(
    model: AdditiveClassifier,
    X: TableLike | None = None,
    feature: Column | tuple[Column, ...] | None = None,
    label: Hashable | None = None,
    *,
    component: str | None = None,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw what the model's `effect` returns, with its 95% band and the training density.

    A number is a curve, a category a point for each level, and missing and codes have places of
    their own. A date with cycles has a panel for its trend and one for each cycle. A pair is a
    heat map, or a family of curves if one feature has few values and the other is a number. A
    triple is a row of such pictures.

    A heat map has no band. It spans the middle 90% of each number, and is hatched where hardly any
    rows lie. A curve's axis is compressed in the tails if the
    middle 90% of the training rows would fill less than a third of it.

    Parameters
    ----------
    model : fitted GECClassifier or AutoGECClassifier
    X : array, frame or sparse matrix, optional
        With a single feature that interacts, at most 400 of these rows are drawn as dots: its
        contribution with half of each pair and a third of each triple. With a pair or a triple,
        they show where rows lie. Without them, the features are taken to be independent.
    feature : column label or position, or a tuple of two or three
    label : optional
        The class; by default the last.
    component : str, optional
        Draws only that panel, as in the model's `effect`.
    limits : (low, high), optional
        The range of scores to show, so that several pictures can share one scale.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gecpgm import GECClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = GECClassifier(basis="quadratic").fit(X, y)
    >>> ax = effect(model, X, "petal width (cm)", label=1)
    >>> ax = effect(model, feature=("petal width (cm)", "petal length (cm)"))
    """
    if feature is None:
        raise ValueError("Name the column to draw, as in effect(model, feature='age').")
    if limits is not None and not (
        np.shape(limits) == (2,) and -np.inf < limits[0] < limits[1] < np.inf
    ):
        raise ValueError(f"limits must be two rising numbers, such as (-2, 2); got {limits!r}.")
    label = model.classes_.tolist()[-1] if label is None else label
    j, *partners = feature_positions(model.schema_, feature)
    if not partners and model.schema_.levels[j] == ():
        return _unused(axes(ax, *EFFECT_SIZE), model.schema_.names[j], score_units(model, label))
    components = components_of(model, [j, *partners])
    if component is None and len(components) > 1:
        ax = axes(ax, 1.7 * EFFECT_SIZE[0], EFFECT_SIZE[1] * (1 + 2 * bool(partners)))
        ax.set_axis_off()
        if limits is None:
            every = (model.effect(feature, label=label, component=name) for name in components)
            ends = np.concatenate([frame.to_numpy()[:, -2:].astype(float) for frame in every])
            limits = (ends.min() - TINY, ends.max() + TINY)
        for i, name in enumerate(components):
            place, size = i / len(components), 0.75 / len(components)
            bounds = (0, 1 - place - size, 0.9, size) if partners else (place, 0, size, 1)
            panel = ax.inset_axes(bounds)
            effect(model, X, feature, label, component=name, limits=limits, ax=panel)
            panel.set_title(name, size=10, pad=6 if partners else 24)
        return ax
    frame = model.effect(feature, label=label, component=component)
    grids, units = grids_of(model, feature, frame), score_units(model, label)
    if not partners and grids[0].continuous and grids[0].scale.width is not None:
        frame = model.effect(feature, grid=grids[0].spread(_CURVE_POINTS), label=label)
        grids = grids_of(model, feature, frame)
    values = frame.iloc[:, -3:].to_numpy(float)  # effect, lower, upper; a feature may share a name
    if partners:  # a fourth column: the effect where rows support it
        shown = np.where(supported(model, X, grids), values[:, 0], np.nan)
        values = np.column_stack([values, shown])
        if len(grids) == 3:
            ax = axes(ax, 1.7 * EFFECT_SIZE[0], EFFECT_SIZE[1])
            return _triple(ax, grids, values, units, limits)
        return _pair(
            axes(ax, *EFFECT_SIZE), grids, values, np.ones(len(frame), bool), units, limits
        )
    grid = grids[0]
    seen = None if X is None else training_column(model, X, j)
    dots = None if X is None or component else _with_interactions(model, X, j, label)
    if grid.continuous:
        return _curve(axes(ax, *EFFECT_SIZE), grid, values, units, seen, dots, limits)
    ax = axes(ax, EFFECT_SIZE[0], max(2.4, 1.2 + 0.22 * min(len(grid.values), _LEVELS)))
    _levels(ax, grid, values, units, seen, dots, training_shares(model, grid))
    ax.set_xlim(_padded(limits))
    return ax


def _padded(limits: Any) -> Any:
    """Return limits with a margin around them, or None for an axis to keep its own."""
    return limits if limits is None else limits + _MARGIN * np.ptp(limits) * np.array([-1, 1])


def _unused(ax: Axes, name: str, units: str) -> Axes:
    ax.plot([0, 1], [0, 0], color=BLUE, linewidth=2)
    ax.text(0.5, 0.1, "The model does not use this column.", ha="center")
    ax.set(xticks=[], ylim=(-1, 1))
    ax.set_xlabel(short(name, 48), **LITERAL)
    ax.set_ylabel(units, **LITERAL)
    return ax


def _with_interactions(model: Any, X: Any, j: int, label: Any) -> pd.Series | None:
    """Return feature j's contribution plus its share of interactions, for a sample of X's rows.

    The result is indexed by row position. It is None if the feature has no interaction.
    """
    shares = model.additive_model_.contributions.by_feature[[j]].toarray()[0]
    if np.count_nonzero(shares) == 1:
        return None
    n_rows = read_columns(X).shape[0]
    rows = np.arange(0, n_rows, math.ceil(n_rows / _DOTS))
    totals = [
        model.explain(_safe_indexing(X, rows[part]), label).to_numpy()[:, 1:] @ shares
        for part in blocks(len(rows), 1, _EXPLAINED_AT_ONCE)
    ]
    return pd.Series(np.concatenate(totals), rows)


def _scatter(ax: Axes, x: Any, y: Any) -> dict[str, Any]:
    dots = ax.scatter(x, y, s=8, color=GREY, alpha=0.45, linewidths=0, rasterized=True)
    return {"rows, with interactions": dots}


def _band(ax: Axes, grid: Grid, codes: Any, values: Floats, colour: Any, shift: float = 0) -> Any:
    """Draw an effect curve with its band, and a marker for each value aside; return the line."""
    x = as_numbers(grid.values)[codes]
    gap = grid.aside[codes]
    (line,) = ax.plot(x[~gap], values[~gap, 0], color=colour, linewidth=2, zorder=3)
    ax.fill_between(x[~gap], *values[~gap, 1:3].T, color=colour, alpha=0.16, linewidth=0)
    for i, (middle, lower, upper) in enumerate(values[gap, :3]):
        at = grid.at(1.1 + i * _ASIDE + shift)
        ax.plot([at, at], [lower, upper], color=colour, alpha=0.5, linewidth=2)
        ax.plot(at, middle, "D", color=colour, markersize=5)
    return line


def _frame_curves(ax: Axes, grid: Grid, units: str) -> None:
    ax.axhline(0, color=INK, linewidth=0.6)
    grid.mark_scale(ax)
    aside = grid.texts(np.flatnonzero(grid.aside))
    ax.set_xlim(grid.at(-0.02), grid.at(1.02 + _ASIDE * len(aside)))
    if aside:
        ax.set_xticks([t for t in ax.get_xticks() if grid.at(-0.02) <= t <= grid.at(1.001)])
        ax.axvline(grid.at(1.03), color=GREY, linewidth=0.6, linestyle=":")
    for i, text in enumerate(aside):
        at, where = grid.at(1.115 + i * _ASIDE), ax.get_xaxis_transform()
        ax.text(at, 0.01, text, size=8, transform=where, ha="center", va="bottom")
    ax.set_ylabel(units, **LITERAL)


def _curve(
    ax: Axes, grid: Grid, values: Floats, units: str, seen: Any, dots: Any, limits: Any
) -> Axes:
    entries = {}
    if seen is not None and grid.values.dtype.kind == "M":
        seen = pd.to_datetime(seen, errors="coerce", format="mixed", utc=seen.dtype.kind != "M")
    if dots is not None:
        entries = _scatter(ax, as_numbers(seen)[dots.index], dots)
    name = "effect" if np.isnan(values[:, 1]).all() else "effect, 95% band"
    entries = {name: _band(ax, grid, grid.codes, values, BLUE), **entries}
    ax.set_ylim(_padded(limits))
    if (histogram := density(grid)) is not None:
        mass, edges = histogram
        low, high = ax.get_ylim()
        ax.set_ylim(low - (high - low) * _DENSITY_HEIGHT / (1 - _DENSITY_HEIGHT), high)
        heights = _DENSITY_HEIGHT * mass / max(mass.max(), TINY)
        entries["density"] = ax.stairs(
            heights, edges, fill=True, color=GREY, alpha=0.35, transform=ax.get_xaxis_transform()
        )
    _frame_curves(ax, grid, units)
    legend(ax, entries)
    return ax


def _levels(
    ax: Axes, grid: Grid, values: Floats, units: str, seen: Any, dots: Any, shares: Any
) -> Axes:
    chosen = grid.choose(_LEVELS, values[:, 0])
    at, (middle, lower, upper) = np.arange(len(chosen)), values[chosen].T
    entries = {}
    if dots is not None:
        known = pd.Index(grid.values.iloc[chosen], dtype=object)
        places = known.get_indexer(pd.Index(seen, dtype=object))
        places[seen.isna()] = len(chosen) - 1 if grid.missing.any() else -1
        rows = np.where(places >= 0, places, np.nan)[dots.index]
        entries = _scatter(ax, dots, rows + own_stream().uniform(-0.3, 0.3, len(rows)))
    (points,) = ax.plot(middle, at, "o", color=BLUE, zorder=3)
    ax.hlines(at, lower, upper, color=BLUE, alpha=0.5, linewidth=2.5)
    ax.axvline(0, color=INK, linewidth=0.6)
    grid.mark_levels(ax.yaxis, chosen)
    if shares is not None:
        for place, share in enumerate(shares[chosen]):
            step = 0.01 if grid.categorical else 0.05
            text = f"<{step:.0%}" if share < step else f"{round(share / step) * step:.0%}"
            text = text if grid.categorical or share < step else f"about {text}"
            where = ax.get_yaxis_transform()
            ax.text(1.02, place, f"{text} of rows", size=8, va="center", transform=where)
    ax.set_ylim(len(at) - 0.4, -0.6)
    ax.set_xlabel(units, **LITERAL)
    name = "effect" if np.isnan(lower).all() else "effect, 95% interval"
    legend(ax, {name: points, **entries})
    return ax


def _pair(
    ax: Axes,
    grids: list[Grid],
    values: Floats,
    rows: Any,
    units: str,
    limits: Any,
    key: bool = True,
) -> Axes:
    along, across = sorted(grids, key=lambda grid: (not grid.continuous, -len(grid.values)))
    if along.continuous and across.values.count() <= _CURVES:
        lines, levels = {}, np.arange(len(across.values))
        colours = [BLUE, ORANGE, *colormaps["Dark2"]([0, 2, 3, 7])]
        for level, text in enumerate(across.texts(levels)):
            at_level = rows & (across.codes == level)
            codes, shift = along.codes[at_level], level * _STAGGER
            lines[text] = _band(ax, along, codes, values[at_level], colours[level], shift)
        _frame_curves(ax, along, units)
        if limits is not None:
            ax.set_ylim(_padded(limits))
        if key:
            legend(ax, lines, title=across.name)
        return ax
    limit = np.nan_to_num(np.abs(values[:, 3] if limits is None else limits)).max()
    return pair_map(ax, along, across, values[:, 3], rows, units if key else None, limit)


def _triple(ax: Axes, grids: list[Grid], values: Floats, units: str, limits: Any) -> Axes:
    fixed, *others = sorted(grids, key=lambda grid: (grid.continuous, len(grid.values)))
    chosen = fixed.choose(_PANELS, values[:, 0])
    ax.set_axis_off()
    first = None
    for i, (level, text) in enumerate(zip(chosen, fixed.texts(chosen), strict=True)):
        panel = ax.inset_axes((i / len(chosen), 0, 0.92 / len(chosen), 1), sharey=first)
        is_last = i == len(chosen) - 1
        _pair(axes(panel, 0, 0), others, values, fixed.codes == level, units, limits, is_last)
        panel.set_xlabel(f"{panel.get_xlabel()}\nwhere {short(fixed.name)} = {text}", **LITERAL)
        if i:
            panel.tick_params(labelleft=False)
            panel.set_ylabel("")
        first = first or panel
    return ax
