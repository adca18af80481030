"""Reading a file's own weights, `--weight` and `--class-weight`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.cli.decisions import class_named
from gecpgm.common.messages import listing
from gecpgm.common.types import Floats
from gecpgm.data.labels import label_list


def row_weights(columns: Sequence[pd.Series]) -> Floats | None:
    return np.prod([*map(_numbers, columns)], axis=0) if columns else None


def check_some_weight(weights: Floats | None, name: Any) -> None:
    if weights is not None and not weights.any():
        raise ValueError(f"--weight needs a row above 0, but column {name!r} has none.")


def class_weights(y: pd.Series, given: Sequence[str]) -> dict[Any, float] | str | None:
    """Return --class-weight as the argument ``class_weight``."""
    if not given or list(given) == ["balanced"]:
        return "balanced" if given else None
    classes, factors = label_list(y.unique()), {}
    for pair in given:
        text, _, number = pair.rpartition("=")
        factor = float(pd.to_numeric(number, errors="coerce"))
        if not text or not 0 <= factor < math.inf:
            raise ValueError(
                "--class-weight takes balanced alone, or a label and a weight of 0 or more "
                f"each time, as in yes=5; got {pair!r}."
            )
        if (label := class_named("--class-weight", text, classes)) in factors:
            raise ValueError(f"--class-weight names {text!r} twice. Give it one weight.")
        factors[label] = factor
    return dict.fromkeys(classes, 1.0) | factors


def _numbers(column: pd.Series) -> Floats:
    cells = column if column.dtype.kind in "fiu" else column.astype(object)
    weights = pd.to_numeric(cells, errors="coerce").to_numpy(float)
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        raise ValueError(
            f"--weight needs a number of 0 or more in every row, but column {column.name!r} "
            f"holds {listing(column[wrong].drop_duplicates().tolist(), 3)}."
        )
    return np.asarray(weights)
