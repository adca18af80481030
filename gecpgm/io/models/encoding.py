"""Objects to JSON values and arrays. Anything but a JSON scalar or a list is ``{tag: content}``."""

from __future__ import annotations

import dataclasses
import inspect
import math
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from gecpgm.io.models.portable import state_of
from gecpgm.io.models.registry import AS_TEXT, SPLITTERS, import_skops, is_ours
from gecpgm.structure.regions import in_fixed_order


class Encoder:
    def __init__(self) -> None:
        self.members: dict[str, np.ndarray | bytes] = {}

    def _member(self, content: np.ndarray | bytes, extension: str) -> str:
        name = f"data/{len(self.members)}.{extension}"
        self.members[name] = content
        return name

    def _each(self, values: Any) -> list[Any]:
        return [self.encode(value) for value in values]

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in values.items()}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if (
            kind in (list, tuple)
            and value
            and all(map(_is_foreign_model, value))
            and any(v is not None for v in value)
        ):
            return {"skops": self._member(import_skops().dumps(value), "skops")}
        if kind is list:
            return self._each(value)
        if isinstance(value, tuple):
            return {"tuple": self._each(value)}
        if kind in (set, frozenset):
            return {kind.__name__: self._each(in_fixed_order(value))}
        if kind is range:
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, dict):
            return {"dict": [self._each(value), self._each(value.values())]}
        for tag, (own, write, _) in AS_TEXT.items():
            if kind is own:
                return {tag: write(value)}
        return self._array_like(value) or self._object(value)

    def _array_like(self, value: Any) -> dict[str, Any] | None:
        if isinstance(value, np.generic):
            return {"scalar": [value.dtype.str, self.encode(value.item())]}
        if isinstance(value, pd.Index | pd.Series):
            value = value.to_numpy()
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OT":
                return {"objects": [list(value.shape), self._each(value.ravel())]}
            contiguous = value.flags.c_contiguous or value.flags.f_contiguous
            return {"array": self._member(value if contiguous else value.copy(order="K"), "npy")}
        if isinstance(value, pd.DataFrame):
            return {"frame": {name: self._each(value[name].tolist()) for name in value}}
        return None

    def _object(self, value: Any) -> dict[str, Any]:
        name = type(value).__name__
        if is_ours(value) and isinstance(value, BaseEstimator):
            params, fitted = state_of(value)
            return {"estimator": [name, self._named(params), self._named(fitted)]}
        if is_ours(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return {"record": [name, self._named(fields)]}
        if isinstance(value, nx.Graph):
            edges = [
                [u, v, None if w is None else float(w)] for u, v, w in value.edges(data="weight")
            ]
            return {"graph": [value.is_directed(), self._each(value), self._each(edges)]}
        if isinstance(value, pd.Interval):
            return {"interval": self._each([value.left, value.right, value.closed])}
        if isinstance(value, pd.Period):
            return {"period": [str(value), value.freqstr]}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.encode(value.get_state())}
        if name in SPLITTERS:
            arguments = inspect.signature(type(value)).parameters
            return {"splitter": [name, self._named({a: getattr(value, a) for a in arguments})]}
        if value is not None and _is_foreign_model(value):
            return {"skops": self._member(import_skops().dumps(value), "skops")}
        raise TypeError(
            f"A model file cannot hold {value!r}, a {name}. Use text or numbers in its place."
        )


def _is_foreign_model(value: Any) -> bool:
    return value is None or (hasattr(value, "fit") and not is_ours(value))
