"""Reading `monotonic_cst`: which columns are constrained, and which way."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gecpgm.common.messages import listing
from gecpgm.data import Schema

MonotonicConstraints = Mapping[Any, int] | ArrayLike | None


def constrained_positions(monotonic_cst: MonotonicConstraints, schema: Schema) -> dict[int, int]:
    """Return the sign, 1 or -1, of each constrained column, by rising position.

    A column that is unused, or a boolean with one value, obeys either sign and is left out.
    """
    signs = {}
    for j, sign in sorted(_by_position(monotonic_cst, schema).items()):
        label, levels = schema.labels[j], schema.levels[j]
        if not isinstance(sign, numbers.Real) or sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst takes 1, -1 or 0; got {sign!r} for column {label!r}.")
        if sign and levels and not all(isinstance(level, bool | np.bool_) for level in levels):
            raise ValueError(
                f"Column {label!r} holds categories ({listing(levels, 3)}), and a monotone "
                "constraint needs numbers, booleans or dates. Replace them with their ranks."
            )
        if sign and (levels is None or len(levels) == 2):
            signs[j] = 1 if sign == 1 else -1
    return signs


def checked_signs(
    monotonic_cst: MonotonicConstraints, schema: Schema, n_classes: int
) -> dict[int, int]:
    """Return the sign of each constrained column, refusing constraints on over two classes."""
    signs = constrained_positions(monotonic_cst, schema)
    if signs and n_classes != 2:
        raise ValueError(
            f"Monotone constraints need two classes, and there are {n_classes}. "
            "Fit one class against the rest, or drop the constraints."
        )
    return signs


def _by_position(monotonic_cst: Any, schema: Schema) -> dict[int, Any]:
    if monotonic_cst is None:
        return {}
    if hasattr(monotonic_cst, "items"):  # a Series too, whose order need not be that of X
        named = {schema.position(key, "monotonic_cst"): s for key, s in monotonic_cst.items()}
        if len(named) < len(monotonic_cst):
            raise ValueError("monotonic_cst names a column twice. Give each column one sign.")
        return named
    signs = np.asarray(monotonic_cst, object)
    if signs.shape != (len(schema.labels),):
        raise ValueError(
            "monotonic_cst must be a dict from columns to signs, or hold a sign for each of the "
            f"{len(schema.labels)} columns; got {monotonic_cst!r}."
        )
    return dict(enumerate(signs))
