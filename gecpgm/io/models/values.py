"""Encoding values as JSON and arrays for a model file, and decoding them.

This module knows none of the library's classes, which reach it as records. Anything but a scalar or
a list is written as ``{tag: content}``:

- record: [kind, {field: value}]; array and skops: the member's name.
- tuple, set and frozenset: a list; dict: [keys, values]; frame: {column: values}.
- graph: [directed, nodes, [[u, v, weight or null], ...]].
- objects, for an array of labels: [shape, values]; scalar, for NumPy's: [dtype, value].
- range: [start, stop, step]; interval: [left, right, closed]; period: [text, frequency].
- generator and random_state: NumPy's state; splitter: [scikit-learn's class, {argument: value}].
- The tags of `AS_TEXT`: text, which for dates and times is ISO 8601.
"""

from __future__ import annotations

import datetime
import decimal
import importlib
import inspect
import io
import math
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from sklearn import model_selection

from gecpgm.io.models.records import Invalid, Record, within
from gecpgm.structure.region import in_fixed_order

SPLITTERS = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAX_SCALAR_BYTES = 2**20  # a text dtype names its own size, which could fill the memory

# Labels and categories that are stored as text: their type, how to write one, how to read it.
AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "timestamp": (pd.Timestamp, pd.Timestamp.isoformat, pd.Timestamp),
    "timedelta": (pd.Timedelta, pd.Timedelta.isoformat, pd.Timedelta),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
}

# Types that skops does not trust by default, but that hold only numbers. The first two come from
# gecpgm's own calibration of sub-models.
_HARMLESS = (
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "numpy.dtype",
)


class Encoder:
    """Turns values into JSON, and collects in `members` the arrays to be stored beside it."""

    def __init__(self) -> None:
        self.members: dict[str, np.ndarray | bytes] = {}

    def _member(self, content: np.ndarray | bytes, extension: str) -> str:
        name = f"data/{len(self.members)}.{extension}"
        self.members[name] = content
        return name

    def _foreign(self, value: Any) -> dict[str, str]:
        return {"skops": self._member(_import_skops().dumps(value), "skops")}

    def _list(self, values: Any) -> list[Any]:
        return [self.encode(value) for value in values]

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in values.items()}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind in (list, tuple) and _are_foreign_models(value):
            return self._foreign(value)
        if kind is list:
            return self._list(value)
        if isinstance(value, tuple):
            return {"tuple": self._list(value)}
        if kind in (set, frozenset):
            return {kind.__name__: self._list(in_fixed_order(value))}
        if kind is range:
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, dict):
            return {"dict": [self._list(value), self._list(value.values())]}
        for tag, (text_type, write, _) in AS_TEXT.items():
            if kind is text_type:
                return {tag: write(value)}
        return self._array_like(value) or self._object(value)

    def _array_like(self, value: Any) -> dict[str, Any] | None:
        if isinstance(value, np.generic):
            return {"scalar": [value.dtype.str, self.encode(value.item())]}
        if isinstance(value, pd.Index | pd.Series):
            value = value.to_numpy()
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OT":
                return {"objects": [list(value.shape), self._list(value.ravel())]}
            contiguous = value.flags.c_contiguous or value.flags.f_contiguous
            return {"array": self._member(value if contiguous else value.copy(order="K"), "npy")}
        if isinstance(value, pd.DataFrame):
            return {"frame": {name: self._list(value[name].tolist()) for name in value}}
        return None

    def _object(self, value: Any) -> dict[str, Any]:
        name = type(value).__name__
        if isinstance(value, Record):
            return {"record": [value.kind, self._named(value.fields)]}
        if isinstance(value, nx.Graph):
            edges = [
                [u, v, None if w is None else float(w)] for u, v, w in value.edges(data="weight")
            ]
            return {"graph": [value.is_directed(), self._list(value), self._list(edges)]}
        if isinstance(value, pd.Interval):
            return {"interval": self._list([value.left, value.right, value.closed])}
        if isinstance(value, pd.Period):
            return {"period": [str(value), value.freqstr]}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.encode(value.get_state())}
        if isinstance(value, np.random.Generator):
            return {"generator": self.encode(value.bit_generator.state)}
        if name in SPLITTERS:
            arguments = inspect.signature(type(value)).parameters
            return {"splitter": [name, self._named({a: getattr(value, a) for a in arguments})]}
        if hasattr(value, "fit"):
            return self._foreign(value)
        raise TypeError(
            f"A model file cannot hold {value!r}, a {name}. Use text or numbers in its place."
        )


def _are_foreign_models(values: Sequence[Any]) -> bool:
    """Return whether `values` are a user's estimators, with None for a region that has none."""
    present = [value for value in values if value is not None]
    return bool(present) and all(hasattr(value, "fit") for value in present)


class Refusal(Exception):
    """Raised for a file that is foreign, too large, too new or untrusted. `load` adds the path."""


class Decoder:
    """Turns a model file's JSON and arrays back into values and records.

    `convert` brings a record of the file's version up to date. Each member may be read only once,
    so that a small archive cannot fill memory by referring to one member many times.
    """

    def __init__(
        self, archive: zipfile.ZipFile, trusted: Sequence[str], convert: Callable[[Record], Record]
    ) -> None:
        self._archive, self._unread = archive, set(archive.namelist())
        self._trusted, self.convert = [*_HARMLESS, *trusted], convert

    def _member(self, name: str) -> bytes:
        if name not in self._unread:
            raise Invalid(f"names {name}, which is missing or is used twice")
        self._unread.remove(name)
        return read_member(self._archive, name)

    def named(self, values: dict[str, Any]) -> dict[str, Any]:
        decoded = {}
        for name, value in values.items():
            with within(name):
                decoded[name] = self.decode(value)
        return decoded

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag in AS_TEXT:
            return AS_TEXT[tag][2](content)
        match tag, content:
            case _, list() if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](self.decode(content))
            case "range", [start, stop, step]:
                return range(start, stop, step)
            case "dict", [keys, values]:
                return dict(zip(self.decode(keys), self.decode(values), strict=True))
            case "scalar", [dtype, value] if np.dtype(dtype).itemsize < _MAX_SCALAR_BYTES:
                return np.array(self.decode(value), dtype)[()]
            case "objects", [shape, items]:
                return np.fromiter(self.decode(items), object).reshape(shape)
            case "array", str():
                return _array(self._member(content), content)
            case "frame", dict():
                return pd.DataFrame(self.named(content))
            case "interval", list():
                return pd.Interval(*self.decode(content))
            case "period", [text, frequency]:
                return pd.Period(text, frequency)
            case "random_state", _:
                state = np.random.RandomState(0)
                state.set_state(self.decode(content))
                return state
            case "generator", _:
                return _generator(self.decode(content))
            case "splitter", [name, arguments] if name in SPLITTERS:
                return getattr(model_selection, name)(**self.named(arguments))
            case "graph", [directed, nodes, edges]:
                return _graph(directed, self.decode(nodes), self.decode(edges))
            case "record", [str() as kind, dict() as fields]:
                return self.convert(Record(kind, self.named(fields)))
            case "skops", str():
                return self._foreign(self._member(content))
        raise Invalid(f"holds an unknown kind of value, {tag!r}")

    def _foreign(self, data: bytes) -> Any:
        skops = _import_skops()
        if unknown := [t for t in skops.get_untrusted_types(data=data) if t not in self._trusted]:
            raise Refusal(
                "holds sub-models with types that skops does not vouch for. If you trust the "
                f"file, open it with load(path, trusted={unknown})."
            )
        return skops.loads(data, trusted=self._trusted)


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Return a member's bytes, but no more than the archive declares, whatever it unpacks to."""
    with archive.open(name) as stream:
        return stream.read(archive.getinfo(name).file_size + 1)


def _array(data: bytes, name: str) -> np.ndarray:
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.hasobject or math.prod(shape) * max(dtype.itemsize, 1) > len(data) - stream.tell():
        raise ValueError(f"{name} is not the plain array that its header describes.")
    flat = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
    return flat.reshape(shape, order="F" if fortran else "C").copy(order="K")


def _generator(state: dict[str, Any]) -> np.random.Generator:
    if (name := state["bit_generator"]) not in _BIT_GENERATORS:
        raise Invalid(f"holds an unknown kind of generator, {name!r}")
    bits = getattr(np.random, name)(0)
    bits.state = state
    return np.random.Generator(bits)


def _graph(directed: bool, nodes: list[Any], edges: list[Any]) -> nx.Graph:
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((u, v, {} if w is None else {"weight": w}) for u, v, w in edges)
    return graph


def _import_skops() -> Any:
    try:
        return importlib.import_module("skops.io")
    except ImportError:
        raise ImportError("A model with your own sub-models needs the 'skops' extra.") from None
