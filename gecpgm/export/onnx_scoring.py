"""An additive model as an ONNX graph, from raw columns to probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data import Table
from gecpgm.estimators.decisions import Decision
from gecpgm.export.columns import Column
from gecpgm.export.onnx_filling import impute
from gecpgm.export.onnx_graph import Graph
from gecpgm.model.outputs import per_class
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.primitives import NUDGE


def _read(a: Graph, column: Column, horizons: list[Any], needed: bool) -> tuple[str, str]:
    """Return a column's basis functions; and whether it is missing, its horizons and lookups."""
    source, functions = column.source, column.functions

    def others(table: Table) -> Floats:
        rest = *(h.shares(table) for h in horizons), *(e.scores(table) for e in column.lookups)
        return np.vstack([np.isnan(table.column(column.j)), *rest])

    if not needed:
        table = column.at(np.empty(0))
        return a.constant(column.values(table)), a.constant(others(table))
    if source.levels:
        table, code = column.at(np.arange(len(source.levels))), a.code(source)
        own = a.row(code, np.roll(np.nan_to_num(table.dense([column.j]), nan=-1), 1))
        raw = a.add(
            a.equal(own, functions.index),
            a.times(
                a.equal(own, -1), a.constant(functions.centre + functions.mean * functions.scale)
            ),
        )
        values = a.affine(raw, 1 / functions.scale, -functions.centre / functions.scale)
        return values, a.row(code, np.roll(others(table).T, 1, axis=0))
    value, is_missing = a.number(source.name)
    for sentinel in source.sentinels:
        is_missing = a.node("Max", is_missing, a.equal(value, sentinel))
    if (tamer := column.clipping) is not None:
        centred = a.minus(value, a.constant(tamer.centre[column.j]))
        z, end = (
            a.over(centred, a.constant(tamer.width[column.j] * tamer.clip)),
            tamer.straight / tamer.clip,
        )
        value = a.add(inner := a.clip(z, -end, end), a.node("Tanh", a.minus(z, inner)))

    def or_missing(cell: str, n_cells: int) -> str:
        return a.node("Max", cell, a.times(is_missing, a.constant(n_cells)))

    knots, starts, heights, slopes = column.segments(
        lambda table: np.vstack([column.values(table) * column.is_trend[:, None], others(table)]),
        column.lookups,
    )
    cell = or_missing(a.cell(value, knots), len(knots) + 1)
    distance = a.minus(value, a.row(cell, starts[:, None]))
    both = a.add(a.row(cell, heights.T), a.times(a.row(cell, slopes.T), distance))
    values = a.take(both, np.arange(len(functions)))
    for cycle, span in column.cycles:
        count = a.node(
            "Floor", a.affine(value, 1 / cycle.cell_days, NUDGE - cycle.origin / cycle.cell_days)
        )
        turns = a.node("Floor", a.affine(count, 1 / (n_cells := len(cycle.names)), 0.5 / n_cells))
        cell = or_missing(a.add(count, a.affine(turns, -n_cells, 0)), n_cells)
        by_cell = column.values(column.at(cycle.middles)).T * np.isin(range(len(functions)), span)
        values = a.add(values, a.row(cell, by_cell))
    return values, a.take(both, np.arange(len(functions), len(heights)))


def probabilities(a: Graph, classifier: Any) -> str:
    model, columns = classifier.additive_model_, []
    polynomial, outputs = model.polynomial, np.arange(len(model.polynomial.intercept))
    shares, lookups = [], []
    for j, needed in enumerate(classifier.needed_):
        column, horizons = Column(classifier, j), [h for h in model.horizons if h.feature == j]
        values, rest = _read(a, column, horizons, needed)
        columns.append((values, a.take(rest, np.array([0]))))
        shares += [(horizon, a.take(rest, np.array([1]))) for horizon in horizons]
        for i, lookup in enumerate(column.lookups):
            lookups.append(
                (lookup.times, a.take(rest, 1 + len(horizons) + i * len(outputs) + outputs))
            )
    values, is_missing = map(a.join, zip(*columns, strict=True))
    if model.filling is not None:
        values = impute(a, model.filling, model.functions, values, is_missing)
    total = _sum(a, values, len(model.functions), polynomial)
    for times, weights in lookups:
        total = a.add(
            total, weights if times is None else a.times(weights, a.take(values, np.array([times])))
        )
    for own in polynomial.offsets:
        n_missing = a.linear(is_missing, own.regions.membership(len(columns)).toarray())
        is_empty = a.clip(a.add(n_missing, a.constant(1 - own.regions.sizes)), 0)
        total = a.add(total, a.linear(is_empty, -own.scores))
    for horizon, share in shares:
        total = a.add(total, a.times(share, a.affine(total, horizon.scale - 1, horizon.shift)))
    scores = a.linear(total, per_class(np.eye(len(outputs))))
    return a.node("Softmax", scores, axis=1)


def decided(a: Graph, chances: str, n_classes: int, decision: Decision) -> str:
    """Return the predicted class's position: the positive one, or else the likeliest other."""
    assert decision.position is not None and decision.threshold is not None
    chance = a.take(chances, np.array([decision.position]))
    is_below = a.cell(a.minus(a.constant(decision.threshold), chance), np.zeros(1))
    only = np.eye(n_classes)[decision.position]  # it is moved beyond every probability
    best = a.node("ArgMax", a.add(chances, a.affine(is_below, -4 * only, 2 * only)), axis=1)
    return a.as_double(best)


def _sum(a: Graph, values: str, n_functions: int, polynomial: Polynomial) -> str:
    """Return the weighted terms, multiplying once for those that share later factors."""
    (outputs, kept), terms = polynomial.weights.nonzero(), polynomial.terms
    keys = np.column_stack([outputs, terms.second[kept], terms.third[kept]])
    groups, group_of = np.unique(np.vstack([keys, [0, -1, -1]]), axis=0, return_inverse=True)
    inner = np.zeros((len(groups), n_functions))
    np.add.at(inner, (group_of.ravel()[:-1], terms.first[kept]), polynomial.weights[outputs, kept])
    with_one = a.join([values, a.constant(1)])  # ALONE is the last position
    products = a.linear(values, inner)
    for factor in groups.T[1:]:
        products = a.times(products, a.take(with_one, factor % (n_functions + 1)))
    by_output = (groups[:, 0] == np.arange(len(polynomial.intercept))[:, None]) * 1.0
    return a.add(a.linear(products, by_output), a.constant(polynomial.intercept))
