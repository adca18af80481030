"""Describing how a model was trained: its rows, arguments and constraints."""

from __future__ import annotations

import inspect
import reprlib
from typing import Any

from sklearn.base import BaseEstimator

from gecpgm.data.labels import label_list
from gecpgm.estimators.monotone import constrained_positions

_MOST_ITEMS, _MOST_CHARACTERS = 12, 200  # of one argument, such as a long list of interactions


class _Brief(reprlib.Repr):
    """Writes an argument briefly, and the same in every run: without a memory address."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlist = self.maxtuple = self.maxdict = self.maxset = _MOST_ITEMS
        self.maxstring = self.maxother = _MOST_CHARACTERS

    def repr_instance(self, x: Any, level: int) -> str:
        if isinstance(x, BaseEstimator):
            given = [f"{name}={text}" for name, text, is_set in _arguments(x) if is_set]
            return f"{type(x).__name__}({', '.join(given)})"
        if " at 0x" in repr(x):
            return str(getattr(x, "__name__", type(x).__name__))
        return super().repr_instance(x, level)


def _arguments(model: Any) -> list[tuple[str, str, bool]]:
    """Return each argument's name, its value as text, and whether it differs from the default."""
    defaults, write = inspect.signature(type(model)).parameters, _Brief().repr
    return [
        (name, write(value), name not in defaults or write(value) != write(defaults[name].default))
        for name, value in model.get_params(deep=False).items()
    ]


def training(model: Any, positive: int | None) -> dict[str, Any]:
    """Return what the report says of a model's training."""
    seen = getattr(model, "distributions_", None)
    signs = constrained_positions(getattr(model, "monotonic_cst", None), model.schema_)
    turn = -1 if positive == 0 else 1  # the signs are those of the last class
    return {
        "constrained_class": model.classes_[1 if positive is None else positive],
        "n_rows": getattr(seen, "n_rows", None),
        "shares": list(zip(label_list(model.classes_), model.class_shares_, strict=True)),
        "arguments": _arguments(model),
        "constraints": [(model.schema_.names[j], turn * sign) for j, sign in signs.items()],
    }
