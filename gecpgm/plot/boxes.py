"""Labelled boxes joined by lines, on a figure as large as the labels need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from gecpgm.common.types import Floats
from gecpgm.plot import layout
from gecpgm.plot.style import BLUE, GREY, INK, LITERAL, ORANGE, axes, legend, short
from gecpgm.structure.region import Region

MAX_BOXES = 600
BLUE_BOX: dict[str, Any] = {"facecolor": "#dfecf8", "edgecolor": BLUE}
ORANGE_BOX: dict[str, Any] = {"facecolor": "#fde8d4", "edgecolor": ORANGE}
_TEXT: dict[str, Any] = {"ha": "center", "va": "center", "color": INK, "zorder": 3, **LITERAL}
_FONT = 9
_POINTS_AN_INCH, _LINE_HEIGHT, _PADDING = 72, 1.2, 5  # the last two in font sizes and in points
_MARGIN, _LEGEND_HEIGHT, _LEGEND_WIDTH = 0.25, 0.3, 5.6  # inches
_LEGEND_COLUMNS = 3  # more entries in one row would pass that width
_LABEL_WIDTH = 12  # characters
LINE = 1.1  # an edge's width, in points


def label_of(region: Region, width: int = _LABEL_WIDTH) -> str:
    names = [short(feature, 22) for feature in region]
    names = names if len(names) <= 6 else [*names[:4], f"+ {len(names) - 4} more"]
    lines = [names[0]]
    for name in names[1:]:
        if len(lines[-1]) + len(name) < width:
            lines[-1] += f", {name}"
        else:
            lines.append(name)
    return "\n".join(lines)


def box_sizes(labels: Sequence[str]) -> Floats:
    """Return the width and height, in inches, of the box that each label needs."""
    if not 0 < len(labels) <= MAX_BOXES:
        raise ValueError(
            f"This picture would have {len(labels):,} boxes; 1 to {MAX_BOXES} can be drawn."
        )
    font = FontProperties(size=_FONT)

    def width(line: str) -> float:
        return float(text_to_path.get_text_width_height_descent(line, font, False)[0])

    points = [
        (max(map(width, text.split("\n"))), _LINE_HEIGHT * _FONT * (1 + text.count("\n")))
        for text in labels
    ]
    return (np.array(points) + _PADDING) / _POINTS_AN_INCH


def draw_boxes(
    ax: Axes | None,
    centres: Floats,
    sizes: Floats,
    labels: Sequence[str],
    is_blue: Sequence[bool],
    edges: Any,
    widths: float | list[float] = LINE,
    legend_rows: int = 1,
) -> Axes:
    """Draw labelled boxes joined by lines: blue where `is_blue` is true, and orange elsewhere."""
    low = (centres - sizes / 2).min(axis=0) - _MARGIN
    high = (centres + sizes / 2).max(axis=0) + _MARGIN
    low[1] -= _LEGEND_HEIGHT * legend_rows
    spare = max(_LEGEND_WIDTH - (high[0] - low[0]), 0) / 2
    low[0], high[0] = low[0] - spare, high[0] + spare
    room = high - low if ax is None else np.divide(ax.bbox.size, ax.figure.dpi)
    font = _FONT * layout.largest_scale((centres - low) * room / (high - low), sizes, room)
    ax = axes(ax, *(high - low + 0.1))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_axis_off()
    lines = [centres[list(edge)] for edge in edges]
    ax.add_collection(LineCollection(lines, colors=GREY, linewidths=widths, zorder=2))
    for (x, y), text, blue in zip(centres, labels, is_blue, strict=True):
        box = {"boxstyle": "round,pad=0.25", "linewidth": 0.8, **(BLUE_BOX if blue else ORANGE_BOX)}
        ax.text(x, y, text, size=font, bbox=box, in_layout=False, **_TEXT)
    return ax


def add_legend(ax: Axes, entries: dict[str, Any]) -> Axes:
    rows = 1 if len(entries) <= _LEGEND_COLUMNS else 2
    columns = -(-len(entries) // rows)
    legend(ax, entries, loc="lower center", ncols=columns, borderaxespad=0)
    return ax
