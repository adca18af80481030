"""Colours, new axes, and text that is never read as mathematics."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREY, INK = "#2a6fb0", "#d1620a", "#8a8f98", "#22262b"
PALE_BLUE, PALE_ORANGE = "#dfecf8", "#fde8d4"
RED = "#b3182b"
# Text properties for users' names, in which a dollar sign is only that.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
MAX_INCHES = 30  # a side of a figure that grows with the classes
_DPI = 110
_PAD = 0.1  # inches: room for a reader's font, which may be wider
_OFF_SCREEN = ContextVar("off_screen", default=False)


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    """The axes given, or those of a new figure of this size in inches."""
    if ax is None and _OFF_SCREEN.get():
        ax = Figure((width, height), layout="constrained").subplots()
    elif ax is None:
        import matplotlib.pyplot as plt  # it picks a backend, which only a window needs

        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def short(name: Any, most: int = 28) -> str:
    """Shortened in the middle, since names often differ only at their ends."""
    text = str(name)
    return text if len(text) <= most else f"{text[: most // 2]}\u2026{text[1 - most // 2 :]}"


def legend(ax: Axes, handles: Iterable[Any], labels: Iterable[Any], **options: Any) -> None:
    handles = list(handles)
    box = ax.legend(handles, ["x"] * len(handles), frameon=False, fontsize=9, **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=short(label, 40), **LITERAL)


@contextmanager
def off_screen() -> Iterator[None]:
    """New figures inside this block belong to no window, and to no list that must be closed."""
    token = _OFF_SCREEN.set(True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            yield
    finally:
        _OFF_SCREEN.reset(token)


def image_bytes(ax: Axes, kind: str, *, cropped: bool = False) -> bytes:
    """The figure as a file's content. An SVG keeps its text as text, and has no date.

    If `cropped`, the picture is cut round its labels, so they are measured once. Fitting them
    into the figure's size measures them twice, and draws them twice.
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
