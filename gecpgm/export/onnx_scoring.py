"""An additive model as an ONNX graph.

In imputing, each pattern of gaps has its own linear system, and ONNX cannot solve one.
So conjugate gradients solve it, row by row. Each column's functions are first whitened, so that a
row with one gap takes one step, and a complete row takes none.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, TensorProto, helper, numpy_helper

from gecpgm.common.types import TINY, Floats
from gecpgm.data import Table
from gecpgm.estimators.decisions import Decision
from gecpgm.export.columns import Column, Source, are_numbers, number_codes, text_codes
from gecpgm.model.contributions import Filling
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.outputs import per_class
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.primitives import NUDGE

_OPSETS, _IR_VERSION = {"": 20, "ai.onnx.ml": 3}, 9  # the first that match text to a pattern
_DOUBLE = TensorProto.DOUBLE
_SPACE, _KEYS_A_PATTERN = r"[\s\xa0]", 512
_RECODE = "Recode it and refit."

_SOLVED = 1e-22  # the squared length of a residual, against functions of about unit size
_STEPS_PER_UNKNOWN = 5  # exact arithmetic needs one, and rounding needs more


@dataclass(frozen=True)
class Vector:
    """A node's output, as a rule doubles of shape (rows or 1, entries). Arithmetic adds nodes."""

    graph: Graph
    name: str

    def __add__(self, other: Vector | ArrayLike) -> Vector:
        return self.graph.node("Add", self, other)

    def __sub__(self, other: Vector | ArrayLike) -> Vector:
        return self.graph.node("Sub", self, other)

    def __mul__(self, other: Vector | ArrayLike) -> Vector:
        return self.graph.node("Mul", self, other)

    def __truediv__(self, other: Vector | ArrayLike) -> Vector:
        return self.graph.node("Div", self, other)

    def __matmul__(self, matrix: Floats) -> Vector:
        return self.graph.node("MatMul", self, self.graph.array(matrix))

    def take(self, positions: ArrayLike) -> Vector:
        return self.graph.node("Gather", self, self.graph.array(positions, np.int64), axis=1)


class Graph:
    """Builds an ONNX graph. Read an input before joining vectors: it gives the number of rows."""

    def __init__(self, taken: Sequence[str]) -> None:
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in taken):
            self._prefix += "_"
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._zero: Any = None  # of shape (rows, 1), to give a constant a copy for each row
        self._numbers = count(1)
        self._infinite: list[Vector] = []  # for each number, 1 where it is infinite

    def _new(self) -> Vector:
        return Vector(self, f"{self._prefix}{next(self._numbers)}")

    def array(self, values: ArrayLike, dtype: type = float) -> Vector:
        array = self._new()
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), array.name))
        return array

    def constant(self, values: Any) -> Vector:
        return self.array(np.reshape(values, (1, -1)))

    def node(self, operator: str, *inputs: Vector | ArrayLike, **attributes: Any) -> Vector:
        """Add a node, and return its output. An input that is no vector is a constant."""
        names = [(v if isinstance(v, Vector) else self.constant(v)).name for v in inputs]
        name = self._new().name  # for the node too: onnxruntime 1.20 cannot fuse nameless ones
        self._nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return Vector(self, name)

    def _input(self, name: str, kind: int) -> Vector:
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["rows"]))
        return self.node("Unsqueeze", Vector(self, name), self.array([1], np.int64))

    def double(self, operator: str, *inputs: Vector | ArrayLike, **attributes: Any) -> Vector:
        """Add a node that gives flags or whole numbers for each row, and return them as doubles."""
        doubles = self.node("Cast", self.node(operator, *inputs, **attributes), to=_DOUBLE)
        self._zero = self._zero or (doubles - doubles).take([0])
        return doubles

    def number(self, name: str) -> tuple[Vector, Vector]:
        """Return a column of numbers with 0 for missing, and a 0/1 flag of missing."""
        value = self._input(name, _DOUBLE)
        self._infinite.append(self.double("IsInf", value))
        is_finite = self.node("Less", self.node("Abs", value), np.inf)
        return self.node("Where", is_finite, value, 0), self.double("IsNaN", value)

    def unless_infinite(self, vector: Vector, otherwise: float) -> Vector:
        """Return a vector, with another value in the rows where any input is infinite."""
        n_infinite = self.node("Sum", self._zero, *self._infinite)
        return self.node("Where", self.node("Greater", n_infinite, 0), otherwise, vector)

    def code(self, source: Source) -> Vector:
        """Return 1 more than the code of each row's level, or 0 if it has none."""
        levels = source.levels or ()
        refusal = f"In ONNX, column {source.name!r} cannot have"
        if "" in levels:
            raise ValueError(f'{refusal} the level "", which stands for missing. {_RECODE}')
        if are_numbers(levels):
            codes = number_codes(source)
            matches = self.double("Equal", self._input(source.name, _DOUBLE), list(codes))
            return matches @ (np.vstack(list(codes.values())) + 1.0)
        if not isinstance(levels[0], str):
            raise ValueError(f"{refusal} levels of over 2^53. {_RECODE}")
        text, (exact, *loose) = self._input(source.name, TensorProto.STRING), text_codes(source)
        mapping = {"keys_strings": list(exact), "values_int64s": [k + 1 for k in exact.values()]}
        code = self.double("LabelEncoder", text, domain="ai.onnx.ml", default_int64=0, **mapping)
        for flags, keys in zip(("", "(?i)"), loose, strict=True):
            keys = {key.lower(): k for key, k in keys.items()} if flags else keys
            pairs = [
                (f"{_SPACE}+".join(map(re.escape, key.split())), keys[key] + 1) for key in keys
            ]
            starts, tried = range(0, len(pairs), _KEYS_A_PATTERN), [self._zero]
            # One pattern for each bit of the code, so that a row takes few matches.
            for start, bit in product(starts, range(len(levels).bit_length())):
                if with_bit := [key for key, k in pairs[start:][:_KEYS_A_PATTERN] if k >> bit & 1]:
                    pattern = f"{flags}{_SPACE}*(?:{'|'.join(with_bit)}){_SPACE}*"
                    tried.append(self.double("RegexFullMatch", text, pattern=pattern) * 2**bit)
            code += self.double("Equal", code, 0) * self.node("Sum", *tried)
        return code

    def join(self, vectors: Sequence[Vector]) -> Vector:
        if not self._zero:
            raise ValueError("The model uses none of its columns, so there is nothing to export.")
        return self.node("Concat", *(vector + self._zero for vector in vectors), axis=1)

    def row(self, position: Vector, table: ArrayLike, dtype: type = float) -> Vector:
        """Return the entry of a table at each row's position."""
        index = self.node("Cast", position, to=TensorProto.INT64)
        return self.node("GatherND", self.array(table, dtype), index)

    def repeat(
        self, step: Callable[..., list[Vector]], state: list[Vector], tol: float, most: int
    ) -> list[Vector]:
        """Make a Loop that steps a state, until its first vector is within `tol` in every row."""

        def goes_on(size: Vector) -> Vector:
            largest = self.node("ReduceMax", size, keepdims=0)
            return self.node("Greater", largest, self.array(tol))

        def declared(vectors: list[Vector], kind: int = _DOUBLE) -> list[Any]:
            shape = [None, None] if kind == _DOUBLE else []
            return [helper.make_tensor_value_info(vector.name, kind, shape) for vector in vectors]

        outer, self._nodes = self._nodes, []
        before, results = [self._new() for _ in state], [self._new() for _ in state]
        after = step(*before)
        inputs = declared([self._new()], TensorProto.INT64)
        inputs += declared([self._new()], TensorProto.BOOL) + declared(before)
        outputs = declared([goes_on(after[0])], TensorProto.BOOL) + declared(after)
        body, self._nodes = helper.make_graph(self._nodes, "step", inputs, outputs), outer
        names = [v.name for v in (self.array(most, np.int64), goes_on(state[0]), *state)]
        self._nodes.append(helper.make_node("Loop", names, [v.name for v in results], body=body))
        return results

    def output(self, name: str, vector: Vector, length: int | None) -> None:
        """Make an output of a vector of some length, or with None of a text for each row."""
        self._nodes.append(helper.make_node("Identity", [vector.name], [name]))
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


def impute(
    filling: Filling, functions: BasisFunctions, values: Vector, is_missing: Vector
) -> Vector:
    """Return the basis functions, with those of the missing columns imputed."""
    owners = functions.owner[filling.regressors]
    means, regressors = functions.mean[filling.regressors], values.take(filling.regressors)
    slopes = np.zeros((len(functions), len(owners)))
    slopes[filling.targets] = filling.slopes
    # A missing regressor is its own imputed value: its slopes differ from that by a multiple of its
    # row of the precision, which the solution makes 0.
    is_target = np.isin(filling.regressors, filling.targets)
    slopes[filling.regressors[is_target]] = np.eye(len(owners))[is_target]
    if len(unknown := np.flatnonzero(np.isin(owners, filling.features))):
        same_column = owners[unknown, None] == owners[unknown]
        within = filling.precision[np.ix_(unknown, unknown)] * same_column
        unwhitening = np.zeros((len(owners), len(unknown)))
        unwhitening[unknown] = np.triu(np.linalg.inv(np.linalg.cholesky(within)).T)
        whitened, is_unknown = unwhitening.T @ filling.precision, is_missing.take(owners[unknown])
        target = is_unknown * ((regressors - means) @ -whitened.T)
        regressors += _solved(whitened @ unwhitening, is_unknown, target) @ unwhitening.T
    return values + is_missing.take(functions.owner) * ((regressors - means) @ slopes.T)


def _solved(matrix: np.ndarray, is_unknown: Vector, target: Vector) -> Vector:
    """Solve ``matrix @ x = target`` over the unknown entries; the others stay 0."""
    graph, ones = target.graph, np.ones((len(matrix), 1))

    def step(size: Vector, x: Vector, residual: Vector, direction: Vector) -> list[Vector]:
        product = is_unknown * (direction @ matrix.T)
        length = size / graph.node("Max", (direction * product) @ ones, TINY)
        residual -= length * product
        new_size = (residual * residual) @ ones
        kept = new_size / graph.node("Max", size, TINY)
        return [new_size, x + length * direction, residual, residual + kept * direction]

    start = [(target * target) @ ones, target - target, target, target]
    return graph.repeat(step, start, _SOLVED, _STEPS_PER_UNKNOWN * len(matrix))[1]


def _read(graph: Graph, column: Column, horizons: list[Any], needed: bool) -> tuple[Vector, Vector]:
    """Return a column's basis functions; and whether it is missing, its horizons and lookups."""
    source, functions = column.source, column.functions

    def others(table: Table) -> Floats:
        rest = *(h.shares(table) for h in horizons), *(e.scores(table) for e in column.lookups)
        return np.vstack([np.isnan(table.column(column.j)), *rest])

    if not needed:
        table = column.at(np.empty(0))
        return graph.constant(column.values(table)), graph.constant(others(table))
    if source.levels:  # a table of `column.values` would grow with the square of the levels
        table, code = column.at(np.arange(len(source.levels))), graph.code(source)
        level = graph.row(code, np.roll(np.nan_to_num(table.dense([column.j]), nan=-1), 1))
        shares = functions.centre + functions.mean * functions.scale
        raw = graph.double("Equal", level, functions.index)
        raw += graph.double("Equal", level, -1) * shares
        values = (raw - functions.centre) / functions.scale
        return values, graph.row(code, np.roll(others(table).T, 1, axis=0))
    value, is_missing = graph.number(source.name)
    for sentinel in source.sentinels:
        is_missing = graph.node("Max", is_missing, graph.double("Equal", value, sentinel))
    if clip := column.clipping:
        z = (value - clip.centre) / clip.width
        inner = graph.node("Min", graph.node("Max", z, -clip.end), clip.end)
        value = inner + graph.node("Tanh", z - inner)
    knots, starts, heights, slopes = column.segments(
        lambda table: np.vstack([column.values(table) * column.is_trend[:, None], others(table)]),
        column.lookups,
    )
    n_below = graph.double("Greater", value, knots) @ np.ones((len(knots), 1))
    cell = graph.node("Max", n_below, is_missing * (len(knots) + 1))
    distance = value - graph.row(cell, starts[:, None])
    both = graph.row(cell, heights.T) + graph.row(cell, slopes.T) * distance
    values = both.take(np.arange(len(functions)))
    for cycle, span in column.cycles:
        n_cells = len(cycle.names)
        count = graph.node("Floor", (value - cycle.origin) / cycle.cell_days + NUDGE)
        turns = graph.node("Floor", (count + 0.5) / n_cells)
        cell = graph.node("Max", count - turns * n_cells, is_missing * n_cells)
        by_cell = column.values(column.at(cycle.middles)).T * np.isin(range(len(functions)), span)
        values += graph.row(cell, by_cell)
    return values, both.take(np.arange(len(functions), len(heights)))


def probabilities(graph: Graph, classifier: Any) -> Vector:
    model, columns = classifier.additive_model_, []
    polynomial, outputs = model.polynomial, np.arange(len(model.polynomial.intercept))
    shares, lookups = [], []
    for j, needed in enumerate(classifier.needed_):
        column, horizons = Column(classifier, j), [h for h in model.horizons if h.feature == j]
        values, rest = _read(graph, column, horizons, needed)
        columns.append((values, rest.take([0])))
        shares += [(horizon, rest.take([1])) for horizon in horizons]
        for i, lookup in enumerate(column.lookups):
            lookups.append(
                (lookup.times, rest.take(1 + len(horizons) + i * len(outputs) + outputs))
            )
    values, is_missing = map(graph.join, zip(*columns, strict=True))
    if model.filling is not None:
        values = impute(model.filling, model.functions, values, is_missing)
    total = _sum(graph, values, len(model.functions), polynomial)
    for times, weights in lookups:
        total += weights if times is None else weights * values.take([times])
    for offsets in polynomial.offsets:
        n_missing = is_missing @ offsets.regions.membership(len(columns)).toarray().T
        is_empty = graph.double("Equal", n_missing, offsets.regions.sizes)
        total -= is_empty @ offsets.scores.T
    for horizon, share in shares:
        total += share * (total * (horizon.scale - 1) + horizon.shift)
    return graph.node("Softmax", total @ per_class(np.eye(len(outputs))).T, axis=1)


def decided(graph: Graph, chances: Vector, n_classes: int, decision: Decision) -> Vector:
    """Return the predicted class's position: the positive one, or else the likeliest other."""
    assert decision.position is not None and decision.threshold is not None
    is_below = graph.double("Less", chances.take([decision.position]), decision.threshold)
    only = np.eye(n_classes)[decision.position]  # it is moved beyond every probability
    return graph.double("ArgMax", chances + (is_below * -4 + 2) * only, axis=1)


def _sum(graph: Graph, values: Vector, n_functions: int, polynomial: Polynomial) -> Vector:
    """Return the weighted terms, multiplying once for those that share later factors."""
    (outputs, kept), terms = polynomial.weights.nonzero(), polynomial.terms
    keys = np.column_stack([outputs, terms.second[kept], terms.third[kept]])
    groups, group_of = np.unique(np.vstack([keys, [0, -1, -1]]), axis=0, return_inverse=True)
    inner = np.zeros((len(groups), n_functions))
    np.add.at(inner, (group_of.ravel()[:-1], terms.first[kept]), polynomial.weights[outputs, kept])
    with_one = graph.join([values, graph.constant(1)])  # ALONE is the last position
    products = values @ inner.T
    for factor in groups.T[1:]:
        products *= with_one.take(factor % (n_functions + 1))
    by_output = (groups[:, :1] == np.arange(len(polynomial.intercept))) * 1.0
    return products @ by_output + polynomial.intercept
