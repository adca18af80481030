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
from gecpgm.model.lookups import Curve, Lookup
from gecpgm.model.matrices import as_dense
from gecpgm.model.primitives import CYCLES, NUDGE, Cycle

_FLAT_TANH = 20.0  # beyond this, tanh is 1 to double precision


class Column(NamedTuple):
    functions: Any
    is_missing: Any  # 1 or 0, as the model sees it after preprocessing
    lookups: list[tuple[Lookup, Any]]  # each of the column's, with its weight for each output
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
    if preprocessor is not None and preprocessor.straight is not None:
        value = _clipped(a, value, preprocessor, j)

    def at(points: Floats) -> Table:
        return table_at(schema, [j], np.append(points, np.nan)[:, None])

    functions, codes = model.functions.select([j]), np.array(model.functions.codes_of(j))

    def broken_line(knots: Floats, function: Callable[[Table], Floats]) -> Any:
        """Return functions that are straight in each cell of the knots, and may jump above one."""
        margin, starts = max(np.abs(knots).max(), 1), np.append(knots[0], knots)
        far = np.array([knots[0] - margin, *knots[1:], knots[-1] + margin])
        near = np.where(np.isin(far, codes), far, [knots[0], *np.nextafter(knots, np.inf)])
        heights, place = function(at(near)), cell(value, knots)
        slopes = (function(at(far)) - heights) / np.append(far - starts, 1)
        distance = a.kept(a.minus(value, a.row(place, np.append(starts, 0)[:, None])))
        return a.add(a.row(place, heights.T), a.times(a.row(place, slopes.T), distance))

    def repeating(cycle: Cycle, span: slice) -> Any:
        n_cells, start = len(cycle.names), NUDGE - cycle.origin / cycle.cell_days
        count = a.kept(a.floor(a.affine(value, 1 / cycle.cell_days, start)))
        turns = a.floor(a.affine(count, 1 / n_cells, 0.5 / n_cells))
        place = cell(a.kept(a.add(count, a.affine(turns, -n_cells, 0))), np.arange(n_cells - 1.0))
        return a.row(place, _functions(model, j, at(cycle.middles))[span].T)

    # A code gets a cell of its own, as narrow as every database can tell.
    jumps = [*functions.steps_of(0), *codes, *(codes - 1e-14 * np.abs(codes).clip(1e-200))]
    knots = np.union1d(
        functions.splines[0].knots if functions.splines else functions.centre[:1], jumps
    )
    spans = [np.r_[span] for _, _, span in functions.cycles]
    trend = np.setdiff1d(np.arange(len(functions)), np.concatenate([[], *spans]))
    pieces = [broken_line(knots, lambda table: _functions(model, j, table)[trend])]
    pieces += [repeating(CYCLES[each.kind], span) for _, each, span in functions.cycles]
    values = a.take(a.join(pieces), np.argsort(np.concatenate([trend, *spans])))
    lookups = []
    for lookup in (each for each in model.polynomial.lookups if each.feature == j):
        if isinstance(lookup, Curve):
            added = broken_line(lookup.edges, lookup.scores)
        else:
            weights = np.vstack([lookup.weights.T, np.zeros(len(lookup.weights))])
            added = a.row(cell(value, lookup.edges), weights)
        lookups.append((lookup, a.kept(added)))
    beyond = None
    for horizon in model.horizons:
        if horizon.feature == j:
            beyond = a.kept(broken_line(horizon.knots, lambda t, h=horizon: h.shares(t)[None]))  # type: ignore[misc]
    return Column(a.kept(values), is_missing, lookups, beyond)


def _functions(model: AdditiveModel, j: int, table: Table) -> Floats:
    return as_dense(model.functions.select([j]).transform(table.select([j])))


def _by_code(
    a: Algebra[Any], model: AdditiveModel, schema: Schema, j: int, code: Any, values: Floats
) -> Column:
    """Tabulate a column that takes one of some raw values, or else is missing."""
    table = model.preprocess(table_at(schema, [j], np.append(values, np.nan)[:, None]))
    code = None if code is None else a.kept(code)

    def chosen(by_value: Floats) -> Any:  # an unused column is always missing
        return a.constant(by_value[0]) if code is None else a.kept(a.row(code, by_value))

    lookups = [
        (own, chosen(own.scores(table).T)) for own in model.polynomial.lookups if own.feature == j
    ]
    is_missing = chosen(np.isnan(table.dense([j])) * 1.0)
    return Column(chosen(_functions(model, j, table).T), is_missing, lookups)


def _clipped(a: Algebra[Any], value: Any, preprocessor: Preprocessor, j: int) -> Any:
    """Standardise a number and clip it softly, as `Preprocessor.apply` does."""
    assert preprocessor.straight is not None
    centred = a.minus(value, a.constant(preprocessor.centre[j]))
    standard = a.kept(a.over(centred, a.constant(preprocessor.width[j])))
    inner = a.kept(a.clip(standard, -preprocessor.straight, preprocessor.straight))
    excess = a.over(a.minus(standard, inner), a.constant(preprocessor.clip))
    # Not every database has tanh, which is 1 - 2 / (exp(2 x) + 1).
    growth = a.exp(a.times(a.clip(excess, -_FLAT_TANH, _FLAT_TANH), a.constant(2)))
    saturated = a.over(a.constant(2), a.add(growth, a.constant(1)))
    return a.kept(a.minus(a.affine(inner, 1 / preprocessor.clip, 1), saturated))
