"""The `Algebra` of ONNX: a vector is a tensor of doubles, of shape (rows or 1, entries)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, TensorProto, helper, numpy_helper

from gecpgm.common.types import Floats, Ints
from gecpgm.export.algebra import Algebra, Operation, Step

_OPERATORS = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
_OPERATORS |= {"least": "Min", "greatest": "Max"}
_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8  # those of 2022, which every runtime has
_DOUBLE = TensorProto.DOUBLE
_EXACT_INTEGERS = 2**53  # beyond this, two whole numbers can be the same double


class OnnxAlgebra(Algebra[str]):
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

    def _name(self) -> str:
        self._n_names += 1
        return f"{self._prefix}{self._n_names}"

    def _array(self, values: ArrayLike, dtype: type = float) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), self._name()))
        return str(self._constants[-1].name)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._name()  # for the node too: onnxruntime 1.20 cannot fuse nameless ones
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _input(self, name: str, kind: int) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["rows"]))
        return self._node("Unsqueeze", name, self._array([1], np.int64))

    def _as_double(self, vector: str) -> str:
        found = self._node("Cast", vector, to=_DOUBLE)
        self._zero = self._zero or self.minus(found, found)
        return found

    def number(self, name: str, is_date: bool) -> tuple[str, str]:
        value = self._input(name, _DOUBLE)
        is_seen = self._node("Equal", value, value)
        is_missing = self._as_double(self._node("Not", is_seen))
        return self._node("Where", is_seen, value, self.constant(0)), is_missing

    def code(self, name: str, codes: Mapping[Any, int], otherwise: int) -> str:
        keys, values = list(codes), list(codes.values())
        is_text = isinstance(keys[0], str)
        if "" in codes or not (is_text or max(map(abs, keys)) < _EXACT_INTEGERS):
            level = 'the level "", which stands for missing' if is_text else "levels of over 2^53"
            raise ValueError(f"In ONNX, column {name!r} cannot have {level}. Recode it and refit.")
        if is_text:
            mapping = {"keys_strings": keys, "values_int64s": values, "default_int64": otherwise}
            text = self._input(name, TensorProto.STRING)
            return self._as_double(self._node("LabelEncoder", text, domain="ai.onnx.ml", **mapping))
        matches = self._node("Equal", self._input(name, _DOUBLE), self.constant(keys))
        distances = np.array([values], float) - otherwise
        counted = self.linear(self._node("Cast", matches, to=_DOUBLE), distances)
        return self.add(self._as_double(counted), self.constant(otherwise))

    def constant(self, values: ArrayLike) -> str:
        return self._array(np.reshape(values, (1, -1)))

    def combine(self, operation: Operation, left: str, right: str) -> str:
        return self._node(_OPERATORS[operation], left, right)

    def exp(self, vector: str) -> str:
        return self._node("Exp", vector)

    def floor(self, vector: str) -> str:
        return self._node("Floor", vector)

    def linear(self, vector: str, matrix: Floats) -> str:
        return self._node("MatMul", vector, self._array(matrix.T))

    def take(self, vector: str, positions: Ints) -> str:
        return self._node("Gather", vector, self._array(positions, np.int64), axis=1)

    def join(self, vectors: Sequence[str]) -> str:
        if not self._zero:
            raise ValueError("The model uses none of its columns, so there is nothing to export.")
        return self._node("Concat", *(self.add(own, self._zero) for own in vectors), axis=1)

    def cell(self, number: str, edges: Floats) -> str:
        is_above = self._node(
            "Cast", self._node("Greater", number, self.constant(edges)), to=_DOUBLE
        )
        return self.linear(is_above, np.ones((1, len(edges))))

    def row(self, position: str, table: Floats) -> str:
        index = self._node("Cast", position, to=TensorProto.INT64)
        return self._node("GatherND", self._array(table), index)

    def repeat(
        self, state: dict[str, str], steps: Sequence[Step], until: str, tol: float, most: int
    ) -> dict[str, str]:
        """Make a Loop, which runs for all rows until the last of them has finished."""

        def goes_on(size: str) -> str:
            largest = self._node("ReduceMax", size, keepdims=0)
            return self._node("Greater", largest, self._array(tol))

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
        index = self._node("Cast", position, to=TensorProto.INT64)
        return self._node("GatherND", self._array(labels, object), index)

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
