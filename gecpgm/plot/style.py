"""What all plots share: colours, new axes, labels, legends and export to an image."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREY, INK = "#2a6fb0", "#d1620a", "#8a8f98", "#22262b"
RED = "#b3182b"
# Text properties that stop matplotlib from reading a dollar sign in a name as mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_ABOVE = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
EFFECT_SIZE = (6.2, 3.9)  # inches
MAX_INCHES = 30  # a side of a figure that grows with the classes
_DPI = 110
_PAD = 0.1  # inches: room for a reader's font, which may be wider
_OFF_SCREEN = ContextVar("off_screen", default=False)


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Return `ax`, or if it is None the axes of a new figure of this size in inches."""
    if ax is None and _OFF_SCREEN.get():
        ax = Figure((width, height), layout="constrained").subplots()
    elif ax is None:
        import matplotlib.pyplot as plt  # it picks a backend, which only a window needs

        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def short(name: Any, most: int = 28) -> str:
    """Return a name shortened to about `most` characters by cutting out its middle."""
    text = str(name)
    return text if len(text) <= most else f"{text[: most // 2]}\u2026{text[1 - most // 2 :]}"


def legend(ax: Axes, entries: dict[Any, Any], loc: str = "above", **options: Any) -> None:
    """Add a legend from a dict of label to artist, with the labels shown literally."""
    options |= {**_ABOVE, "ncols": 3, "columnspacing": 1} if loc == "above" else {"loc": loc}
    handles = list(entries.values())
    box = ax.legend(handles, ["x"] * len(handles), frameon=False, fontsize=9, **options)
    for text, label in zip(box.get_texts(), entries, strict=True):
        text.set(text=short(label, 40), **LITERAL)
    box.get_title().set(**LITERAL)


@contextmanager
def off_screen() -> Iterator[None]:
    """Make this block's figures without pyplot, so they open no window and need no closing."""
    token = _OFF_SCREEN.set(True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            yield
    finally:
        _OFF_SCREEN.reset(token)


def image_bytes(ax: Axes, kind: str, *, cropped: bool = False) -> bytes:
    """Return the figure of `ax` as the bytes of an image file of the given kind, such as "svg".

    An SVG keeps its text as text, and has no date. `cropped` trims the picture to its labels, which
    is quicker than fitting the labels into the figure's size.
    """
    buffer, box = io.BytesIO(), None
    figure: Any = ax.figure
    if cropped:
        figure.set_layout_engine(None)
        box = figure.get_tightbbox().padded(_PAD)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gecpgm"}):
        metadata = {"Date": None, "Creator": None} if kind == "svg" else None
        figure.savefig(buffer, format=kind, dpi=_DPI, metadata=metadata, bbox_inches=box)
    return buffer.getvalue()
