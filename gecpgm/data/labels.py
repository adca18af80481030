"""Class labels of any type: matched by value, and shown to scikit-learn."""

from __future__ import annotations

import datetime
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.types import Ints


def label_list(labels: Any) -> list[Any]:
    """Like ``tolist``, which would turn nanosecond dates into integers."""
    if not hasattr(labels, "__array__"):
        return list(labels)
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    return list(pd.Index(array)) if array.dtype.kind in "mM" else list(array.tolist())


def _by_value(label: Any) -> Any:
    """Dates and durations in one type each, so that equal ones hash alike."""
    if isinstance(label, datetime.date | np.datetime64):
        return pd.Timestamp(label)
    return pd.Timedelta(label) if isinstance(label, np.timedelta64) else label


def class_positions(y: Any, classes: Collection[Hashable]) -> Ints:
    """Each label's position among `classes`, or -1."""
    position = {_by_value(label): k for k, label in enumerate(label_list(classes))}
    return np.array([position.get(_by_value(label), -1) for label in label_list(y)], dtype=np.intp)


def labels_for_sklearn(classes: np.ndarray) -> np.ndarray:
    """The classes, if they are all text, booleans or whole numbers; otherwise their positions."""
    kind = classes.dtype.kind
    is_whole = kind in "biu" or (kind == "f" and (classes % 1 == 0).all())
    is_text = all(isinstance(label, str) for label in classes)
    return classes if is_whole or is_text else np.arange(len(classes))
