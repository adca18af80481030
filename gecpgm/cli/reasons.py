"""`gecpgm predict --reasons`: the features that contribute most to each row's prediction."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.types import Ints

_ROUNDING = 1e-12  # log odds; a contribution under this is no reason


def reason_names(classifier: Any, count: int) -> list[str]:
    if not count:
        return []
    if getattr(classifier, "additive_model_", None) is None:
        raise ValueError(
            "--reasons needs a model whose score is a sum of terms. "
            "Fit one with --model auto or --model gec."
        )
    ranks = range(1, min(count, len(classifier.schema_.labels)) + 1)
    return [f"reason_{rank}{end}" for rank in ranks for end in ("", "_value", "_contribution")]


def reason_columns(classifier: Any, X: pd.DataFrame, toward: Ints, count: int) -> list[list[Any]]:
    """Return the output columns of --reasons: each top feature, its value and its contribution.

    `toward` holds the position of the class to explain for each row. A feature that counts against
    the class is no reason, so a row may end in None.
    """
    by_feature = np.empty((len(X), len(classifier.schema_.labels)))
    for k in np.unique(toward):
        parts = classifier.explain(X[toward == k], classifier.classes_.tolist()[k], by="feature")
        by_feature[toward == k] = parts.to_numpy()[:, 1:]
    names, rows = np.array(classifier.schema_.names, object), np.arange(len(X))
    values = X.astype(object).where(X.notna(), None).to_numpy()
    columns = []
    for features in np.argsort(-by_feature, axis=1, kind="stable").T[:count]:
        contributions = by_feature[rows, features]
        for cells in (names[features], values[rows, features], contributions.astype(object)):
            cells[contributions <= _ROUNDING] = None
            columns.append(cells.tolist())
    return columns
