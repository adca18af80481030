"""Comparing class labels of any type, and converting them to types that scikit-learn takes."""

from __future__ import annotations

import datetime
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.types import Ints


def label_list(labels: Any) -> list[Any]:
    """Return labels as a list. Unlike ``tolist``, this does not turn dates into integers."""
    if not hasattr(labels, "__array__"):
        return list(labels)
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    return list(pd.Index(array)) if array.dtype.kind in "mM" else list(array.tolist())


def _by_value(label: Any) -> Any:
    """Convert a date or a duration to pandas' type, so that equal labels hash alike."""
    if isinstance(label, datetime.date | np.datetime64):
        return pd.Timestamp(label)
    return pd.Timedelta(label) if isinstance(label, np.timedelta64) else label


def class_positions(y: Any, classes: Collection[Hashable]) -> Ints:
    """Return each label's position among `classes`, or -1."""
    position = {_by_value(label): k for k, label in enumerate(label_list(classes))}
    return np.array([position.get(_by_value(label), -1) for label in label_list(y)], dtype=np.intp)


def labels_for_sklearn(classes: np.ndarray) -> np.ndarray:
    """Return the classes if they are text, booleans or whole numbers, or else their positions."""
    kind = classes.dtype.kind
    is_whole = kind in "biu" or (kind == "f" and (classes % 1 == 0).all())
    is_text = all(isinstance(label, str) for label in classes)
    return classes if is_whole or is_text else np.arange(len(classes))
