"""Heat maps of effects, left blank where there are hardly any rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from gecpgm.common.types import TINY, Floats
from gecpgm.inspection.effects import effects_of_classes
from gecpgm.plot.grids import Grid, grids_of
from gecpgm.plot.style import EFFECT_SIZE, GREY, LITERAL, MAX_INCHES, axes, legend, short
from gecpgm.plot.support import supported

_STEPS, _CELLS = 25, 16  # the most values of a number, and levels, that stay legible
_VALUES_BY_ORDER = {1: _STEPS, 2: 4, 3: 2}  # of each feature, where combinations share an axis
_DIVERGING = "RdBu"  # blue raises the score, as in an explanation
_BLANK: dict[str, Any] = {"facecolor": "white", "edgecolor": GREY, "hatch": "///", "linewidth": 0}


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
