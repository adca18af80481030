"""Reading a file's own weights, `--weight` and `--class-weight`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats
from gecpgm.data.labels import label_list
from gecpgm.io.tables.names import match


def row_weights(columns: Sequence[pd.Series]) -> Floats | None:
    weights = chunk_weights(columns)
    if weights is not None:
        check_some_weight(weights, columns[-1].name)
    return weights


def chunk_weights(columns: Sequence[pd.Series]) -> Floats | None:
    return np.prod([*map(_numbers, columns)], axis=0) if columns else None


def check_some_weight(weights: Floats, name: Any) -> None:
    if not weights.any():
        raise ValueError(f"--weight needs a row above 0, but column {name!r} has none.")


def class_weights(y: pd.Series, given: Sequence[str]) -> dict[Any, float] | str | None:
    """Return --class-weight as the argument ``class_weight``."""
    if not given or list(given) == ["balanced"]:
        return "balanced" if given else None
    classes = label_list(y.unique())
    factors = _named_factors(given, [str(label) for label in classes])
    return dict(zip(classes, factors.tolist(), strict=True))


def _numbers(column: pd.Series) -> Floats:
    weights = pd.to_numeric(
        column if column.dtype.kind in "fiu" else column.astype(object), errors="coerce"
    ).to_numpy(float)
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        raise ValueError(
            f"--weight needs a number of 0 or more in every row, but column {column.name!r} "
            f"holds {listing(column[wrong].drop_duplicates().tolist(), 3)}."
        )
    return np.asarray(weights)


def _named_factors(pairs: Sequence[str], labels: list[str]) -> Floats:
    factors: dict[int, float] = {}
    for pair in pairs:
        label, _, number = pair.rpartition("=")
        factor = float(pd.to_numeric(number, errors="coerce"))
        if not label or not 0 <= factor < math.inf:
            raise ValueError(
                "--class-weight takes balanced alone, or a label and a weight of 0 or more "
                f"each time, as in yes=5; got {pair!r}."
            )
        (k,) = match([label], labels)
        if k is None:
            raise ValueError(f"--class-weight names {label!r}; the classes are {listing(labels)}.")
        if k in factors:
            raise ValueError(f"--class-weight names {label!r} twice. Give it one weight.")
        factors[k] = factor
    return np.array([factors.get(k, 1.0) for k in range(len(labels))])
