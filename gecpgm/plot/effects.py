"""Plots of the function that a model has learned of one, two or three features."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from sklearn.utils import _safe_indexing

from gecpgm.common.types import TINY, Column, Floats, TableLike
from gecpgm.data.columns import read_columns
from gecpgm.data.table import blocks
from gecpgm.estimators.base import AdditiveClassifier
from gecpgm.inspection.effects import effects_of_classes
from gecpgm.plot.grids import MISSING, Grid, as_numbers
from gecpgm.plot.models import column_values, score_units
from gecpgm.plot.style import (
    BLUE,
    GREY,
    INK,
    LITERAL,
    MAX_INCHES,
    ORANGE,
    axes,
    legend_above,
    short,
)

_SIZE = (6.2, 3.9)  # inches
_DOTS = 400  # rows; more would hide the curve
_EXPLAINED_AT_ONCE = 100  # rows; an explanation has a column for every pair
_LEVELS, _CURVES, _PANELS, _CELLS = 25, 5, 3, 16  # the most that stay legible, besides missing
_VALUES_BY_ORDER = {1: _LEVELS, 2: 4, 3: 2}  # of each feature, where combinations share an axis
_DENSITY_BINS, _DENSITY_HEIGHT = 30, 0.14  # the height is a share of the picture's
_STAGGER = 1 / 80  # of the axis, between the curves' marks for missing
_DIVERGING = "RdBu"  # blue raises the score, as in an explanation


def effect(
    model: AdditiveClassifier,
    X: TableLike | None = None,
    feature: Column | tuple[Column, ...] | None = None,
    label: Hashable | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw what the model's `effect` returns, with its 95% band and the training density.

    A number is a curve, a category a point for each level, and missing has a place of its
    own. A pair is a heat map, or a family of curves if one feature has few values and the
    other is a number. A triple is a row of such pictures. Heat maps have no band.

    Parameters
    ----------
    model : fitted GECClassifier or AutoGECClassifier
    X : array, frame or sparse matrix, optional
        With a single feature that interacts, at most 400 of these rows are drawn as dots: its
        contribution with half of each pair and a third of each triple.
    feature : column label or position, or a tuple of two or three
    label : optional
        The class; by default the last.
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
    label = model.classes_.tolist()[-1] if label is None else label
    j, *partners = _positions(model, feature)
    if not partners and model.schema_.levels[j] == ():
        return _unused(axes(ax, *_SIZE), model.schema_.names[j], score_units(model, label))
    frame = model.effect(feature, label=label)
    grids, units = _grids(model, feature, frame), score_units(model, label)
    values = frame.iloc[:, -3:].to_numpy(float)  # effect, lower, upper; a feature may share a name
    if len(grids) == 3:
        return _triple(axes(ax, 1.7 * _SIZE[0], _SIZE[1]), grids, values, units)
    if len(grids) == 2:
        return _pair(axes(ax, *_SIZE), grids, values, np.ones(len(frame), bool), units)
    grid = grids[0]
    seen = None if X is None else column_values(X, j)
    dots = None if X is None else _with_interactions(model, X, j, label)
    if grid.continuous:
        return _curve(axes(ax, *_SIZE), grid, values, units, seen, dots, _density(model, j, grid))
    height = max(2.4, 1.2 + 0.22 * min(len(grid.values), _LEVELS))
    ax = axes(ax, _SIZE[0], height)
    return _levels(ax, grid, values, units, seen, dots, _shares(model, j, grid))


def effect_by_class(model: AdditiveClassifier, feature: Any) -> Axes:
    """Draw a feature's or an interaction's effect as one heat map, with a row for each class."""
    labels = model.classes_.tolist()
    grids = _grids(model, feature, model.effect(feature, label=labels[0]))
    scores = effects_of_classes(model, feature)
    most = _VALUES_BY_ORDER[len(grids)]
    chosen = [grid.choose(most, np.abs(scores).max(axis=0)) for grid in grids]
    kept = np.all([np.isin(g.codes, c) for g, c in zip(grids, chosen, strict=True)], axis=0)
    ax = axes(None, _SIZE[0], min(1.4 + 0.8 * len(grids) + 0.17 * len(labels), MAX_INCHES))
    if len(grids) == 1:
        _heat_map(ax, scores[:, chosen[0]], np.abs(scores).max(), "score")
        grids[0].mark_levels(ax.xaxis, chosen[0])
    else:
        _heat_map(ax, scores[:, kept], np.abs(scores).max(), "score")
        cells = zip(*(grid.texts(grid.codes[kept]) for grid in grids), strict=True)
        texts = [", ".join(short(text, 12) for text in cell) for cell in cells]
        ax.set_xticks(range(len(texts)), texts, rotation=90, size=8, **LITERAL)
        ax.set_xlabel(", ".join(short(grid.name, 20) for grid in grids), **LITERAL)
    ax.set_yticks(range(len(labels)), [short(label) for label in labels], size=8, **LITERAL)
    ax.invert_yaxis()
    return ax


def _positions(model: Any, feature: Any) -> list[int]:
    several = isinstance(feature, tuple | list) and feature not in list(model.schema_.labels)
    return [model.schema_.position(f, "the request") for f in (feature if several else [feature])]


def _unused(ax: Axes, name: str, units: str) -> Axes:
    ax.plot([0, 1], [0, 0], color=BLUE, linewidth=2)
    ax.text(0.5, 0.1, "The model does not use this column.", ha="center")
    ax.set(xticks=[], ylim=(-1, 1))
    ax.set_xlabel(short(name, 48), **LITERAL)
    ax.set_ylabel(units, **LITERAL)
    return ax


def _grids(model: Any, feature: Any, frame: pd.DataFrame) -> list[Grid]:
    return [
        Grid.of(frame.iloc[:, i], model.schema_.levels[j] is not None)
        for i, j in enumerate(_positions(model, feature))
    ]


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


def _density(model: Any, j: int, grid: Grid) -> tuple[Floats, Floats] | None:
    """Return the heights and bin edges of feature j's training histogram, or None if unknown."""
    if len(quantiles := model.distributions_.quantiles[j]) <= 2:
        return None
    scale = as_numbers(grid.values.dropna())
    steps = np.linspace(quantiles[0], quantiles[-1], _DENSITY_BINS + 1)
    below = np.interp(steps[1:], quantiles, np.linspace(0, 1, len(quantiles)))
    return np.diff(below, prepend=0), np.linspace(scale.min(), scale.max(), len(steps))


def _shares(model: Any, j: int, grid: Grid) -> Floats | None:
    """Return the share of training rows at each of feature j's values, or None if unknown.

    For a numeric feature the shares come from quantiles, and are good to about 5%.
    """
    if (seen := model.distributions_).why_guessed:
        return None
    if model.schema_.levels[j] is not None:
        shares = seen.levels(model.schema_, j)[1]
    elif len(quantiles := seen.quantiles[j]) > 2 and j not in model.schema_.dates:
        shares = (grid.values.dropna().to_numpy()[:, None] == quantiles).mean(axis=1)
        shares *= 1 - seen.missing[j]
    else:
        return None
    return np.append(shares, seen.missing[j])


def _scatter(ax: Axes, x: Any, y: Any) -> dict[str, Any]:
    dots = ax.scatter(x, y, s=8, color=GREY, alpha=0.45, linewidths=0, rasterized=True)
    return {"rows, with interactions": dots}


def _band(ax: Axes, grid: Grid, codes: Any, values: Floats, colour: Any, shift: float = 0) -> Any:
    """Draw an effect curve with its band, and a marker for missing values; return the line."""
    x, scale = as_numbers(grid.values)[codes], as_numbers(grid.values.dropna())
    gap = np.isnan(x)
    (line,) = ax.plot(x[~gap], values[~gap, 0], color=colour, linewidth=2, zorder=3)
    ax.fill_between(x[~gap], *values[~gap, 1:].T, color=colour, alpha=0.16, linewidth=0)
    for middle, lower, upper in values[gap]:
        at = scale.max() + (0.1 + shift) * np.ptp(scale)
        ax.plot([at, at], [lower, upper], color=colour, alpha=0.5, linewidth=2)
        ax.plot(at, middle, "D", color=colour, markersize=5)
    return line


def _frame_curves(ax: Axes, grid: Grid, units: str) -> None:
    scale = as_numbers(grid.values.dropna())
    low, high, span = scale.min(), scale.max(), np.ptp(scale)
    ax.axhline(0, color=INK, linewidth=0.6)
    ax.set_xlim(low - 0.02 * span, high + (0.2 if grid.missing.any() else 0.02) * span)
    grid.mark_scale(ax.xaxis)
    if grid.missing.any():
        ax.set_xticks([tick for tick in ax.get_xticks() if low - 0.02 * span <= tick <= high])
        ax.axvline(high + 0.03 * span, color=GREY, linewidth=0.6, linestyle=":")
        place: dict[str, Any] = {
            "transform": ax.get_xaxis_transform(),
            "ha": "center",
            "va": "bottom",
        }
        ax.text(high + 0.115 * span, 0.01, MISSING, size=8, **place)
    ax.set_ylabel(units, **LITERAL)


def _curve(
    ax: Axes, grid: Grid, values: Floats, units: str, seen: Any, dots: Any, density: Any
) -> Axes:
    entries = {}
    if seen is not None and grid.values.dtype.kind == "M":
        seen = pd.to_datetime(seen, errors="coerce", format="mixed", utc=seen.dtype.kind != "M")
    if dots is not None:
        entries = _scatter(ax, as_numbers(seen)[dots.index], dots)
    name = "effect" if np.isnan(values[:, 1]).all() else "effect, 95% band"
    entries = {name: _band(ax, grid, grid.codes, values, BLUE), **entries}
    if density is not None:
        mass, edges = density
        low, high = ax.get_ylim()
        ax.set_ylim(low - (high - low) * _DENSITY_HEIGHT / (1 - _DENSITY_HEIGHT), high)
        heights = _DENSITY_HEIGHT * mass / max(mass.max(), TINY)
        entries["density"] = ax.stairs(
            heights, edges, fill=True, color=GREY, alpha=0.35, transform=ax.get_xaxis_transform()
        )
    _frame_curves(ax, grid, units)
    legend_above(ax, entries)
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
        entries = _scatter(ax, dots, rows + np.random.default_rng(0).uniform(-0.3, 0.3, len(rows)))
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
    legend_above(
        ax, {"effect" if np.isnan(lower).all() else "effect, 95% interval": points, **entries}
    )
    return ax


def _heat_map(ax: Axes, scores: Floats, limit: float, units: str | None) -> None:
    limit = max(limit, TINY)
    style: dict[str, Any] = {"aspect": "auto", "origin": "lower", "interpolation": "nearest"}
    image = ax.imshow(scores, _DIVERGING, vmin=-limit, vmax=limit, **style)
    if units is not None:
        ax.figure.colorbar(image, ax.inset_axes((1.03, 0, 0.035, 1))).set_label(units, **LITERAL)


def _pair(
    ax: Axes, grids: list[Grid], values: Floats, rows: np.ndarray, units: str, key: bool = True
) -> Axes:
    along, across = sorted(grids, key=lambda grid: (not grid.continuous, -len(grid.values)))
    if along.continuous and across.values.count() <= _CURVES:
        lines, levels = {}, np.arange(len(across.values))
        colours = [BLUE, ORANGE, *colormaps["Dark2"]([0, 2, 3, 7])]
        for level, text in enumerate(across.texts(levels)):
            own = rows & (across.codes == level)
            shift = level * _STAGGER
            lines[text] = _band(ax, along, along.codes[own], values[own], colours[level], shift)
        _frame_curves(ax, along, units)
        if key:
            legend_above(ax, lines)
            ax.get_legend().set_title(across.name)  # type: ignore[union-attr]
            ax.get_legend().get_title().set(**LITERAL)  # type: ignore[union-attr]
        return ax
    scores = np.full((len(across.values), len(along.values)), np.nan)
    scores[across.codes[rows], along.codes[rows]] = values[rows, 0]
    x, y = (g.choose(_LEVELS if g.continuous else _CELLS, values[:, 0]) for g in (along, across))
    _heat_map(ax, scores[np.ix_(y, x)], np.abs(values[:, 0]).max(), units if key else None)
    for grid, chosen, axis, rule in (
        (along, x, ax.xaxis, ax.axvline),
        (across, y, ax.yaxis, ax.axhline),
    ):
        grid.mark_levels(axis, chosen)
        if grid.missing.any():
            rule(len(chosen) - 1.5, color="white", linewidth=3)
    return ax


def _triple(ax: Axes, grids: list[Grid], values: Floats, units: str) -> Axes:
    fixed, *others = sorted(grids, key=lambda grid: (grid.continuous, len(grid.values)))
    chosen = fixed.choose(_PANELS, values[:, 0])
    ax.set_axis_off()
    first = None
    for i, (level, text) in enumerate(zip(chosen, fixed.texts(chosen), strict=True)):
        panel = ax.inset_axes((i / len(chosen), 0, 0.92 / len(chosen), 1), sharey=first)
        _pair(axes(panel, 0, 0), others, values, fixed.codes == level, units, i == len(chosen) - 1)
        panel.set_xlabel(f"{panel.get_xlabel()}\nwhere {short(fixed.name)} = {text}", **LITERAL)
        if i:
            panel.tick_params(labelleft=False)
            panel.set_ylabel("")
        first = first or panel
    return ax
