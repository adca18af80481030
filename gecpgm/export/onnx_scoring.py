"""An additive model as an ONNX graph, from raw columns to probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data import Table
from gecpgm.estimators.decisions import Decision
from gecpgm.export.columns import Column
from gecpgm.export.onnx_filling import impute
from gecpgm.export.onnx_graph import Graph, Vector
from gecpgm.model.outputs import per_class
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.primitives import NUDGE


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
