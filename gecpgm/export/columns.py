"""From a raw column to its basis functions and lookups, in an `Algebra`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gecpgm.common.types import Floats
from gecpgm.data import Schema, Table
from gecpgm.data.preprocessing import Preprocessor
from gecpgm.export.algebra import Algebra
from gecpgm.export.spellings import level_codes
from gecpgm.inspection.grids import table_at
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.lookups import Curve
from gecpgm.model.matrices import as_dense

_FLAT_TANH = 20.0  # beyond this, tanh is 1 to double precision


class Column(NamedTuple):
    functions: Any
    is_missing: Any  # 1 or 0, as the model sees it after preprocessing
    lookups: Any  # what the column's lookups add to each output
    beyond: Any = None  # the share that its horizon has of the row, if it has one


def read_column(
    a: Algebra[Any], model: AdditiveModel, schema: Schema, j: int, needed: bool
) -> Column:
    name, levels, preprocessor = schema.names[j], schema.levels[j], model.preprocessor
    if not needed:
        return _by_code(a, model, schema, j, None, np.empty(0))
    if levels is not None:
        known = level_codes(levels, schema.convention(j))
        code = a.code(name, known, len(levels))
        return _by_code(a, model, schema, j, code, np.arange(float(len(levels))))
    value, is_missing = map(a.kept, a.number(name, j in schema.dates))
    for sentinel in pd.to_numeric(
        pd.Series(schema.convention(j).missing), errors="coerce"
    ).dropna():
        around = np.array([np.nextafter(sentinel, -np.inf), sentinel], float)
        is_sentinel = a.row(a.kept(a.cell(value, around)), np.array([[0.0], [1.0], [0.0]]))
        is_missing = a.kept(a.combine("greatest", is_missing, is_sentinel))

    def cell(number: Any, edges: Floats) -> Any:
        """Return the cell that a number lies in, or the one after the last if it is missing."""
        last = a.times(is_missing, a.constant(len(edges) + 1))
        return a.kept(a.combine("greatest", a.cell(number, edges), last))

    if preprocessor is not None and j in preprocessor.codes:  # a number of two values
        cut = preprocessor.centre[j : j + 1]
        return _by_code(
            a, model, schema, j, cell(value, cut), np.append(cut, np.nextafter(cut, np.inf))
        )
    if preprocessor is not None:
        value = _clipped(a, value, preprocessor, j)

    def broken_line(knots: Floats, function: Callable[[Table], Floats]) -> Any:
        """Return functions that are straight between the knots, and beyond the outer ones."""
        margin = max(np.abs(knots).max(), 1)
        points = np.array([knots[0] - margin, *knots, knots[-1] + margin, np.nan])
        heights = function(table_at(schema, [j], points[:, None]))
        slopes = np.diff(heights[:, :-1]) / np.diff(points[:-1])
        starts, at = np.array([1, *range(1, len(knots) + 1), -1]), cell(value, knots)
        distance = a.kept(a.minus(value, a.row(at, np.nan_to_num(points)[starts, None])))
        rise = a.times(a.row(at, np.vstack([slopes.T, np.zeros(len(slopes))])), distance)
        return a.add(a.row(at, heights.T[starts]), rise)

    spline, first = model.functions.splines.get(j), model.functions.starts[j]
    knots = model.functions.centre[first : first + 1] if spline is None else spline.knots
    functions = broken_line(knots, lambda table: _functions(model, j, table))
    added = a.constant(np.zeros(len(model.polynomial.intercept)))
    for lookup in model.polynomial.lookups:
        if lookup.feature == j and isinstance(lookup, Curve):
            added = a.add(added, broken_line(lookup.edges, lookup.scores))
        elif lookup.feature == j:
            weights = np.vstack([lookup.weights.T, np.zeros(len(lookup.weights))])
            added = a.add(added, a.row(cell(value, lookup.edges), weights))
    beyond = None
    for horizon in model.horizons:
        if horizon.feature == j:
            beyond = a.kept(broken_line(horizon.knots, lambda t, h=horizon: h.shares(t)[None]))  # type: ignore[misc]
    return Column(a.kept(functions), is_missing, a.kept(added), beyond)


def _functions(model: AdditiveModel, j: int, table: Table) -> Floats:
    return as_dense(model.functions.select([j]).transform(table.select([j])))


def _by_code(
    a: Algebra[Any], model: AdditiveModel, schema: Schema, j: int, code: Any, values: Floats
) -> Column:
    """Tabulate a column that takes one of some raw values, or else is missing."""
    table = model.preprocess(table_at(schema, [j], np.append(values, np.nan)[:, None]))
    added = np.zeros((len(model.polynomial.intercept), table.n_rows))
    added += sum(own.scores(table) for own in model.polynomial.lookups if own.feature == j)
    tables = _functions(model, j, table).T, np.isnan(table.dense([j])) * 1.0, added.T
    if code is None:  # an unused column is always missing
        return Column(*(a.constant(own[0]) for own in tables))
    code = a.kept(code)
    return Column(*(a.kept(a.row(code, own)) for own in tables))


def _clipped(a: Algebra[Any], value: Any, preprocessor: Preprocessor, j: int) -> Any:
    """Standardise a number and clip it softly, as `Preprocessor.apply` does."""
    centred = a.minus(value, a.constant(preprocessor.centre[j]))
    standard = a.kept(a.over(centred, a.constant(preprocessor.width[j])))
    inner = a.kept(a.clip(standard, -preprocessor.straight, preprocessor.straight))
    excess = a.over(a.minus(standard, inner), a.constant(preprocessor.clip))
    # Not every database has tanh, which is 1 - 2 / (exp(2 x) + 1).
    growth = a.exp(a.times(a.clip(excess, -_FLAT_TANH, _FLAT_TANH), a.constant(2)))
    saturated = a.over(a.constant(2), a.add(growth, a.constant(1)))
    return a.kept(a.minus(a.affine(inner, 1 / preprocessor.clip, 1), saturated))
