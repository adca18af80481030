"""The reverse of `encoding`. Only what the registry names is ever built."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

import networkx as nx
import numpy as np
import pandas as pd
from sklearn import model_selection

from gecpgm.io.models.registry import AS_TEXT, CLASSES, SPLITTERS, import_skops

# Plain holders of numbers that skops has no opinion on. gecpgm itself adds the first two.
_HARMLESS = (
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "numpy.dtype",
)


class Untrusted(Exception):
    pass


class Members(Protocol):
    def read(self, name: str) -> bytes: ...

    def array(self, name: str) -> np.ndarray: ...


class Decoder:
    def __init__(self, members: Members, trusted: Sequence[str]) -> None:
        self._members, self._trusted = members, [*_HARMLESS, *trusted]

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in values.items()}

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag in AS_TEXT:
            return AS_TEXT[tag][2](content)
        match tag, content:
            case "tuple" | "set" | "frozenset", list():
                return {"tuple": tuple, "set": set, "frozenset": frozenset}[tag](
                    self.decode(content)
                )
            case "range", [start, stop, step]:
                return range(start, stop, step)
            case "dict", [keys, values]:
                return dict(zip(self.decode(keys), self.decode(values), strict=True))
            case "scalar", [dtype, value] if np.dtype(dtype).itemsize < 2**20:
                return np.array(self.decode(value), dtype)[()]
            case "objects", [shape, items]:
                return np.fromiter(self.decode(items), object).reshape(shape)
            case "array", str():
                return self._members.array(content)
            case "frame", dict():
                return pd.DataFrame(self._named(content))
            case "interval", list():
                return pd.Interval(*self.decode(content))
            case "period", [text, frequency]:
                return pd.Period(text, frequency)
            case "random_state", _:
                state = np.random.RandomState(0)
                state.set_state(self.decode(content))
                return state
            case "splitter", [name, arguments] if name in SPLITTERS:
                return getattr(model_selection, name)(**self._named(arguments))
            case "graph", [directed, nodes, edges]:
                return _graph(directed, self.decode(nodes), self.decode(edges))
            case "estimator", [name, params, fitted] if name in CLASSES:
                estimator = CLASSES[name](**self._named(params))
                vars(estimator).update(self._named(fitted))
                return estimator
            case "record", [name, fields] if name in CLASSES:
                return _record(CLASSES[name], self._named(fields))
            case "skops", str():
                return self._foreign(self._members.read(content))
        raise ValueError(f"it holds an unknown kind of value, {tag!r}.")

    def _foreign(self, data: bytes) -> Any:
        skops = import_skops()
        if unknown := [t for t in skops.get_untrusted_types(data=data) if t not in self._trusted]:
            raise Untrusted(
                "holds sub-models with types that skops does not vouch for. If you trust the "
                f"file, open it with load(path, trusted={unknown})."
            )
        return skops.loads(data, trusted=self._trusted)


def _graph(directed: bool, nodes: list[Any], edges: list[Any]) -> nx.Graph:
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((u, v, {} if w is None else {"weight": w}) for u, v, w in edges)
    return graph


def _record(kind: Any, values: dict[str, Any]) -> Any:
    if values.keys() != {field.name for field in dataclasses.fields(kind)}:
        raise ValueError(f"its {kind.__name__} has the wrong fields.")
    record = object.__new__(kind)
    vars(record).update(values)
    return record
