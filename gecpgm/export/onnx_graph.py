"""Building an ONNX graph. A vector is a tensor of doubles, of shape (rows or 1, entries)."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, TensorProto, helper, numpy_helper

from gecpgm.common.types import Floats, Ints
from gecpgm.export.columns import Source
from gecpgm.export.spellings import are_numbers, number_codes, text_codes

# From the named vectors of a loop's state, to new values for some of them.
Step = Callable[[Mapping[str, str]], dict[str, str]]

_OPSETS, _IR_VERSION = {"": 20, "ai.onnx.ml": 3}, 9  # the first that match text to a pattern
_DOUBLE = TensorProto.DOUBLE
_SPACE, _KEYS_A_PATTERN = r"[\s\xa0]", 512


class Graph:
    """Builds an ONNX graph, in which a vector is the name of a node's output.

    Read an input before joining vectors, since it gives the number of rows.
    """

    def __init__(self, taken: Sequence[str]) -> None:
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in taken):
            self._prefix += "_"
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._zero = ""  # of shape (rows, 1), to give a constant a copy for each row
        self._n_names = 0
        self._infinite: list[str] = []  # for each number, 1 where it is infinite

    def _name(self) -> str:
        self._n_names += 1
        return f"{self._prefix}{self._n_names}"

    def _array(self, values: ArrayLike, dtype: type = float) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), self._name()))
        return str(self._constants[-1].name)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._name()  # for the node too: onnxruntime 1.20 cannot fuse nameless ones
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _input(self, name: str, kind: int) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["rows"]))
        return self.node("Unsqueeze", name, self._array([1], np.int64))

    def as_double(self, vector: str) -> str:
        found = self.node("Cast", vector, to=_DOUBLE)
        self._zero = self._zero or self.take(self.minus(found, found), np.zeros(1, int))
        return found

    def number(self, name: str) -> tuple[str, str]:
        """Return a column of numbers with 0 for missing, and a 0/1 flag of missing."""
        value = self._input(name, _DOUBLE)
        is_missing, is_infinite = self.node("IsNaN", value), self.node("IsInf", value)
        self._infinite.append(self.as_double(is_infinite))
        found = self.node(
            "Where", self.node("Or", is_missing, is_infinite), self.constant(0), value
        )
        return found, self.as_double(is_missing)

    def unless_infinite(self, vector: str, otherwise: float) -> str:
        """Return a vector, with another value in the rows where any input is infinite."""
        count = self.node("Sum", self._zero, *self._infinite)
        is_infinite = self.node("Greater", count, self.constant(0))
        return self.node("Where", is_infinite, self.constant(otherwise), vector)

    def code(self, source: Source) -> str:
        """Return 1 more than the code of each row's level, or 0 if it has none."""
        levels = source.levels or ()
        if "" in levels or not (isinstance(levels[0], str) or are_numbers(levels)):
            level = (
                'the level "", which stands for missing' if "" in levels else "levels of over 2^53"
            )
            raise ValueError(
                f"In ONNX, column {source.name!r} cannot have {level}. Recode it and refit."
            )
        if are_numbers(levels):
            codes = number_codes(source)
            matches = self.equal(self._input(source.name, _DOUBLE), list(codes))
            return self.linear(matches, np.array([list(codes.values())]) + 1.0)
        text, (exact, *loose) = self._input(source.name, TensorProto.STRING), text_codes(source)
        mapping = {
            "keys_strings": list(exact),
            "values_int64s": [code + 1 for code in exact.values()],
        }
        found = self.as_double(
            self.node("LabelEncoder", text, domain="ai.onnx.ml", default_int64=0, **mapping)
        )
        for flags, keys in zip(("", "(?i)"), loose, strict=True):
            keys = {key.lower(): code for key, code in keys.items()} if flags else keys
            pairs = [
                (f"{_SPACE}+".join(map(re.escape, key.split())), keys[key] + 1) for key in keys
            ]
            tried = [self._zero]
            # One pattern for each bit of the code, so that a row takes few matches.
            for start, bit in product(
                range(0, len(pairs), _KEYS_A_PATTERN), range(len(levels).bit_length())
            ):
                if own := [key for key, code in pairs[start:][:_KEYS_A_PATTERN] if code >> bit & 1]:
                    pattern = f"{flags}{_SPACE}*(?:{'|'.join(own)}){_SPACE}*"
                    matches = self.as_double(self.node("RegexFullMatch", text, pattern=pattern))
                    tried.append(self.times(matches, self.constant(2**bit)))
            found = self.add(found, self.times(self.equal(found, 0), self.node("Sum", *tried)))
        return found

    def equal(self, vector: str, values: ArrayLike) -> str:
        return self.as_double(self.node("Equal", vector, self.constant(values)))

    def constant(self, values: ArrayLike) -> str:
        return self._array(np.reshape(values, (1, -1)))

    def add(self, left: str, right: str) -> str:
        return self.node("Add", left, right)

    def minus(self, left: str, right: str) -> str:
        return self.node("Sub", left, right)

    def times(self, left: str, right: str) -> str:
        return self.node("Mul", left, right)

    def over(self, left: str, right: str) -> str:
        return self.node("Div", left, right)

    def affine(self, vector: str, slope: ArrayLike, intercept: ArrayLike) -> str:
        return self.add(self.times(vector, self.constant(slope)), self.constant(intercept))

    def clip(self, vector: str, low: float, high: float = np.inf) -> str:
        raised = self.node("Max", vector, self.constant(low))
        return raised if high == np.inf else self.node("Min", raised, self.constant(high))

    def linear(self, vector: str, matrix: Floats) -> str:
        return self.node("MatMul", vector, self._array(matrix.T))

    def take(self, vector: str, positions: Ints) -> str:
        return self.node("Gather", vector, self._array(positions, np.int64), axis=1)

    def join(self, vectors: Sequence[str]) -> str:
        if not self._zero:
            raise ValueError("The model uses none of its columns, so there is nothing to export.")
        return self.node("Concat", *(self.add(own, self._zero) for own in vectors), axis=1)

    def cell(self, number: str, edges: Floats) -> str:
        """Return how many of the rising `edges` are below a number."""
        is_above = self.node("Cast", self.node("Greater", number, self.constant(edges)), to=_DOUBLE)
        return self.linear(is_above, np.ones((1, len(edges))))

    def row(self, position: str, table: Floats) -> str:
        index = self.node("Cast", position, to=TensorProto.INT64)
        return self.node("GatherND", self._array(table), index)

    def repeat(
        self, state: dict[str, str], steps: Sequence[Step], until: str, tol: float, most: int
    ) -> dict[str, str]:
        """Make a Loop, which runs for all rows until the last of them has finished."""

        def goes_on(size: str) -> str:
            largest = self.node("ReduceMax", size, keepdims=0)
            return self.node("Greater", largest, self._array(tol))

        def declared(names: Sequence[str], kind: int = _DOUBLE) -> list[Any]:
            shape = [None, None] if kind == _DOUBLE else []
            return [helper.make_tensor_value_info(name, kind, shape) for name in names]

        outer, self._nodes = self._nodes, []
        now = {key: self._name() for key in state}
        inputs = declared([self._name()], TensorProto.INT64)
        inputs += declared([self._name()], TensorProto.BOOL) + declared(list(now.values()))
        for step in steps:
            now |= step(now)
        outputs = declared([goes_on(now[until])], TensorProto.BOOL) + declared(list(now.values()))
        body, self._nodes = helper.make_graph(self._nodes, "step", inputs, outputs), outer
        arguments = [self._array(most, np.int64), goes_on(state[until]), *state.values()]
        results = {key: self._name() for key in state}
        self._nodes.append(helper.make_node("Loop", arguments, list(results.values()), body=body))
        return results

    def label(self, position: str, labels: Sequence[str]) -> str:
        """Return each row's label, of shape (rows,)."""
        index = self.node("Cast", position, to=TensorProto.INT64)
        return self.node("GatherND", self._array(labels, object), index)

    def output(self, name: str, tensor: str, length: int | None) -> None:
        """Make an output of a vector of some length, or with None of a `label`."""
        self._nodes.append(helper.make_node("Identity", [tensor], [name]))
        form = (TensorProto.STRING, ["rows"]) if length is None else (_DOUBLE, ["rows", length])
        self._outputs.append(helper.make_tensor_value_info(name, *form))

    def model(self, properties: dict[str, str]) -> ModelProto:
        graph = helper.make_graph(
            self._nodes, "gecpgm", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="gecpgm"
        )
        helper.set_model_props(model, properties)
        return model
