"""Reading `offset`: a known part of each row's score, as in a generalised linear model."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gecpgm.common.types import Floats
from gecpgm.data.columns import read_columns
from gecpgm.model.outputs import count_outputs

Offset = ArrayLike | str | None


def split_off(X: Any, offset: Offset) -> tuple[Any, Any]:
    """If `offset` names a column of X, return X without it and its values; else both as given."""
    if not isinstance(offset, str):
        return X, offset
    frame = read_columns(X, by_column=True).frame
    if frame is None or offset not in frame:
        raise ValueError(f"The offset is the column {offset!r}, which X lacks.")
    return frame.drop(columns=offset), frame[offset]


def without_offset(model: Any, X: Any) -> Any:
    """Return X without the column that a fitted model takes its offset from, if it has that."""
    name = getattr(model, "offset_column_", None)
    return split_off(X, name)[0] if name in getattr(X, "columns", ()) else X


def offset_scores(offset: Any, n_rows: int, n_classes: int) -> Floats:
    """Check an offset, and return it with the shape of scores: (outputs, rows)."""
    try:
        values = pd.DataFrame(offset).to_numpy(float, na_value=np.nan).T
    except (TypeError, ValueError):
        raise ValueError("offset must hold numbers, in log odds, for each row.") from None
    if values.shape != (count_outputs(n_classes), n_rows):
        expected = (n_rows,) if n_classes == 2 else (n_rows, n_classes)
        raise ValueError(f"offset has shape {np.shape(offset)}; expected {expected}.")
    if not (is_finite := np.isfinite(values).all(axis=0)).all():
        raise ValueError(
            f"offset is missing or infinite in {(~is_finite).sum():,} of {n_rows:,} rows, first in "
            f"row {is_finite.argmin()}. It must be finite log odds."
        )
    return values
