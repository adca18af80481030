"""The `Algebra` of SQL: a vector is a list of expressions, computed in a chain of CTEs.

Everything goes through sqlglot's syntax trees, so names and levels stay text in every dialect.
"""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sqlglot import exp
from sqlglot.dialects import Dialect, DuckDB, Postgres, SQLite

from gecpgm.common.types import Floats, Ints
from gecpgm.data.spelling import tidy
from gecpgm.export.algebra import Algebra, Operation, Step

_ARITHMETIC = {"add": exp.Add, "subtract": exp.Sub, "multiply": exp.Mul, "divide": exp.Div}
_FOLDED = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}
_FOLDED |= {"least": np.minimum, "greatest": np.maximum}  # type: ignore[dict-item]
_RUN = 32  # terms are summed in runs of so many, since databases limit an expression's depth
_LISTED = 4  # a shorter sum is quicker as it is
_JULIAN_1970, _SECONDS_A_DAY = 2440587.5, 86_400.0
MAX_COLUMNS = 2000  # in one SELECT: SQLite's limit


class Value(NamedTuple):
    """An expression. It is built anew for each use, since a node of a tree has one parent."""

    build: Callable[[], Any]
    reads: frozenset[str] = frozenset()  # the computed columns in it
    number: float | None = None  # if it is a constant
    is_column: bool = False


Values = list[Value]


def literal(number: float) -> Any:
    """Return a number with an exponent, which no database takes for a short decimal."""
    size = exp.Literal.number(np.format_float_scientific(abs(number), trim="0"))
    return exp.Paren(this=exp.Neg(this=size)) if number < 0 else size


def _constant(number: float) -> Value:
    return Value(lambda: literal(number), number=float(number))


def _named(name: str) -> Value:
    return Value(lambda: exp.column(name), frozenset([name]), is_column=True)


def _of(build: Callable[..., Any], *parts: Value) -> Value:
    reads = frozenset().union(*(part.reads for part in parts))
    return Value(lambda: build(*(part.build() for part in parts)), reads)


def _case(subject: Any, branches: Sequence[tuple[Any, Any]], otherwise: Any) -> Any:
    ifs = [exp.If(this=when, true=then) for when, then in branches]
    return exp.Case(this=subject, ifs=ifs, default=otherwise) if ifs else otherwise


def _double(expression: Any) -> Any:
    return exp.Cast(this=expression, to=exp.DataType.build("double"))


def _tidied(text: Any) -> Any:
    """Return text without spaces at its ends, and with runs of up to eight as one."""
    for _ in range(3):
        text = exp.Replace(this=text, expression=exp.convert("  "), replacement=exp.convert(" "))
    return exp.Trim(this=text)


def _total(*terms: Any) -> Any:
    if len(terms) > _RUN:
        return _total(*(_total(*terms[i : i + _RUN]) for i in range(0, len(terms), _RUN)))
    total = terms[0]
    for term in terms[1:]:
        total = exp.Add(this=total, expression=term)
    return exp.Paren(this=total) if len(terms) > 1 else total


def _combined(operation: Operation, left: Value, right: Value) -> Value:
    if left.number is not None and right.number is not None:
        return _constant(_FOLDED[operation](left.number, right.number))
    if operation == "multiply" and 0 in (left.number, right.number):
        return _constant(0)
    neutral = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}.get(operation, math.nan)
    if right.number == neutral:
        return left
    if left.number == neutral and operation in ("add", "multiply"):
        return right
    if operation in _ARITHMETIC:
        # With `typed`, sqlglot adds no casts to a division, whose sides are already doubles.
        extra = {"typed": True} if operation == "divide" else {}
        kind = _ARITHMETIC[operation]
        return _of(lambda u, v: exp.Paren(this=kind(this=u, expression=v, **extra)), left, right)
    extreme = exp.Least if operation == "least" else exp.Greatest
    return _of(lambda u, v: extreme(this=u, expressions=[v], ignore_nulls=True), left, right)


class _Loop(NamedTuple):
    updates: dict[str, Value]  # every column of the state, one step later
    is_done: Value


class SqlAlgebra(Algebra[Values]):
    """Builds a query. A computed column goes in the first CTE after those of all that it reads."""

    def __init__(self, table: str | Sequence[str], dialect: str) -> None:
        parts: Any = [table] if isinstance(table, str) else list(table)
        if not 1 <= len(parts) <= 3:
            raise ValueError(f"table is a name, or up to three parts of one; got {table!r}.")
        named = dict(zip(("table", "db", "catalog"), parts[::-1], strict=False))
        self._table = exp.table_(**named, quoted=True, alias="t")
        self._dialect = Dialect.get_or_raise(dialect)
        self._columns: dict[str, Value] = {}
        self._levels: dict[str, int] = {}
        self._loops: dict[int, _Loop] = {}
        self.position = self._stored(Value(lambda: exp.Window(this=exp.RowNumber())))

    def _stored(self, value: Value, level: int | None = None) -> Value:
        name = f"v{len(self._columns)}"
        self._columns[name] = value
        self._levels[name] = 1 + max(map(self._levels.__getitem__, value.reads), default=-1)
        while self._levels[name] in self._loops:
            self._levels[name] += 1
        self._levels[name] = self._levels[name] if level is None else level
        return _named(name)

    def raw(self, name: str) -> Value:
        """Return one of the table's own columns, as it is."""
        return self._stored(Value(lambda: self._source(name)))

    def _source(self, name: str) -> Any:
        # With the table's name, SQLite cannot take a column that is absent for a string.
        return exp.Column(this=exp.to_identifier(name, quoted=True), table=exp.to_identifier("t"))

    def kept(self, vector: Values) -> Values:
        return [
            own if own.is_column or own.number is not None else self._stored(own) for own in vector
        ]

    def label(self, position: Values, labels: Sequence[Any]) -> Value:
        """Return the label at a position; as text, unless all are numbers."""
        plain = all(isinstance(label, numbers.Real) for label in labels)
        shown = list(enumerate(labels if plain else map(str, labels)))
        return _of(
            lambda k: _case(k, [(literal(i), exp.convert(x)) for i, x in shown], exp.Null()),
            position[0],
        )

    def number(self, name: str, is_date: bool) -> tuple[Values, Values]:
        def read() -> Any:
            column = self._source(name)
            if is_date and isinstance(self._dialect, SQLite):
                days = exp.Anonymous(this="JULIANDAY", expressions=[column])
                return exp.Sub(this=days, expression=literal(_JULIAN_1970))
            if is_date:  # a cast to a timestamp would bring in the session's time zone
                seconds = _double(exp.TimeToUnix(this=column))
                return exp.Div(this=seconds, expression=literal(_SECONDS_A_DAY), typed=True)
            if isinstance(self._dialect, DuckDB | Postgres):  # they have NaN as well as NULL
                return exp.Nullif(
                    this=_double(column), expression=_double(exp.Literal.string("NaN"))
                )
            return _double(column)

        value = self._stored(Value(read))
        is_null = _of(lambda x: exp.Is(this=x, expression=exp.Null()), value)
        return (
            [_of(lambda x: exp.Coalesce(this=x, expressions=[literal(0)]), value)],
            [_of(lambda test: _double(_case(None, [(test, literal(1))], literal(0))), is_null)],
        )

    def code(self, name: str, codes: Mapping[Any, int], otherwise: int) -> Values:
        def branches(keys: Iterable[Any]) -> list[tuple[Any, Any]]:
            return [(exp.convert(key), literal(codes[key])) for key in keys]

        def read() -> Any:
            if not isinstance(next(iter(codes)), str):
                return _case(self._source(name), branches(codes), literal(otherwise))
            text = exp.Cast(this=self._source(name), to=exp.DataType.build("text"))
            found = _case(_tidied(text.copy()), branches(codes), literal(otherwise))
            return _case(text, branches(key for key in codes if key != tidy(key)), found)

        return [self._stored(Value(read))]

    def constant(self, values: ArrayLike) -> Values:
        return [_constant(number) for number in np.ravel(values).tolist()]

    def combine(self, operation: Operation, left: Values, right: Values) -> Values:
        size = max(len(left), len(right))
        pairs = zip(left * (size // len(left)), right * (size // len(right)), strict=True)
        return [_combined(operation, u, v) for u, v in pairs]

    def exp(self, vector: Values) -> Values:
        return [_of(lambda x: exp.Exp(this=x), own) for own in vector]

    def floor(self, vector: Values) -> Values:
        return [_of(lambda x: exp.Floor(this=x), own) for own in vector]

    def linear(self, vector: Values, matrix: Floats) -> Values:
        fixed = matrix @ [own.number or 0 for own in vector]
        varying = [i for i in np.flatnonzero(matrix.any(axis=0)) if vector[i].number is None]
        found = []
        for row, constant in zip(matrix[:, varying], fixed, strict=True):
            pairs = [(row[k], vector[varying[k]]) for k in row.nonzero()[0]]
            terms = [_combined("multiply", _constant(w), x) for w, x in pairs if not x.is_column]
            named = {min(x.reads): 0.0 for _, x in pairs if x.is_column}
            for weight, x in (pair for pair in pairs if pair[1].is_column):
                named[min(x.reads)] += weight
            reads = frozenset(named)
            terms += [Value(partial(exp.Var, this=text), reads) for text in self._sums(named)]
            total = _of(_total, *terms) if terms else _constant(0)
            found.append(_combined("add", total, _constant(constant)))
        return found

    def _sums(self, weights: dict[str, float]) -> list[str]:
        """Return parts of a weighted sum of computed columns, as text.

        A model can have 300,000 such terms, and they hold nothing of the user's. Over so many,
        DuckDB's optimiser is slow unless they are lists, and SQLite's unless no weight is constant.
        """
        if isinstance(self._dialect, DuckDB) and len(weights) > _LISTED:
            numbers = ", ".join(f"{weight:.16e}" for weight in weights.values())
            return [f"LIST_DOT_PRODUCT(CAST('[{numbers}]' AS DOUBLE[]), [{', '.join(weights)}])"]
        weight = "IFNULL({0:.16e}, {1})" if isinstance(self._dialect, SQLite) else "{0:.16e}"
        terms = [(weight + " * {1}").format(own, name) for name, own in weights.items()]
        return ["(" + " + ".join(terms[i : i + _RUN]) + ")" for i in range(0, len(terms), _RUN)]

    def take(self, vector: Values, positions: Ints) -> Values:
        return [vector[i] for i in positions]

    def join(self, vectors: Sequence[Values]) -> Values:
        return [own for vector in vectors for own in vector]

    def cell(self, number: Values, edges: Floats) -> Values:
        def build() -> Any:
            tests = (exp.LTE(this=number[0].build(), expression=literal(edge)) for edge in edges)
            return _case(None, [(t, literal(k)) for k, t in enumerate(tests)], literal(len(edges)))

        return [Value(build, number[0].reads)]

    def row(self, position: Values, table: Floats) -> Values:
        def chosen(entries: list[float]) -> Value:
            usual = Counter(entries).most_common(1)[0][0]
            if not (others := [pair for pair in enumerate(entries) if pair[1] != usual]):
                return _constant(usual)
            return _of(
                lambda k: _case(k, [(literal(i), literal(x)) for i, x in others], literal(usual)),
                position[0],
            )

        return [chosen(entries) for entries in table.T.tolist()]

    def repeat(
        self, state: dict[str, Values], steps: Sequence[Step], until: str, tol: float, most: int
    ) -> dict[str, Values]:
        """Make a recursive CTE. It cannot hold a subquery, so each recursion takes one step."""
        level = 1 + max(self._levels.values())
        state = state | {"phase": [_constant(0)], "round": [_constant(0)]}
        now = {k: [self._stored(_of(_double, x), level) for x in own] for k, own in state.items()}
        changes = [
            step(now) | {"phase": [_constant((i + 1) % len(steps))]} for i, step in enumerate(steps)
        ]
        changes[-1]["round"] = self.add(now["round"], [_constant(1)])

        def updated(key: str, i: int) -> Value:
            phases = [phase for phase, change in enumerate(changes) if key in change]
            return _of(
                lambda phase, old, *new: _case(
                    phase, [*zip(map(literal, phases), new, strict=True)], old
                ),
                now["phase"][0],
                now[key][i],
                *(changes[phase][key][i] for phase in phases),
            )

        def is_done(size: Any, rounds: Any) -> Any:
            is_small = exp.LTE(this=size, expression=literal(tol))
            return exp.Paren(
                this=exp.Or(
                    this=is_small, expression=exp.GTE(this=rounds, expression=literal(most))
                )
            )

        updates = {min(x.reads): updated(k, i) for k, own in now.items() for i, x in enumerate(own)}
        self._loops[level + 1] = _Loop(updates, _of(is_done, now[until][0], now["round"][0]))
        return now

    def query(self, results: dict[str, Value]) -> str:
        """Return a SELECT of these results, in the order of the table's rows."""
        n_levels = 1 + max([*self._levels.values(), *self._loops])
        needed = set(self.position.reads).union(*(own.reads for own in results.values()))
        named = [
            exp.Alias(this=v.build(), alias=exp.to_identifier(k, True)) for k, v in results.items()
        ]
        outer, ctes = self._select(named, n_levels - 1), []
        for level in reversed(range(n_levels)):
            if loop := self._loops.get(level):
                needed.update(loop.updates, *(own.reads for own in loop.updates.values()))
                body = self._recursion(sorted(needed), loop, level)
            else:
                fresh = {name for name in needed if self._levels[name] == level}
                body = self._select(
                    self._listed(sorted(needed), {k: self._columns[k] for k in fresh}), level - 1
                )
                needed = (needed - fresh).union(*(self._columns[name].reads for name in fresh))
            # Otherwise these databases would paste each expression into all that use it.
            is_kept = isinstance(self._dialect, DuckDB | Postgres | SQLite) and not loop
            alias = exp.TableAlias(this=exp.to_identifier(_step(level)))
            ctes.append(exp.CTE(this=body, alias=alias, materialized=is_kept or None))
        outer.set("with_", exp.With(expressions=ctes[::-1], recursive=bool(self._loops)))
        outer.set("order", exp.Order(expressions=[exp.Ordered(this=self._qualified(n_levels - 1))]))
        return str(outer.sql(self._dialect, copy=False))

    def _qualified(self, level: int) -> Any:
        return exp.column(min(self.position.reads), table=_step(level))

    def _listed(self, names: list[str], computed: dict[str, Value]) -> list[Any]:
        if len(names) > MAX_COLUMNS:
            raise ValueError(
                f"The model is too wide for SQL: a step needs {len(names):,} columns, and the "
                f"limit is {MAX_COLUMNS:,}. Use to_onnx, or fewer features."
            )
        return [
            exp.Alias(this=computed[k].build(), alias=exp.to_identifier(k))
            if k in computed
            else exp.column(k)
            for k in names
        ]

    def _select(self, columns: list[Any], source: int) -> Any:
        """Select from a level: from the user's table at -1, and from a loop its finished rows."""
        table = self._table.copy() if source < 0 else exp.table_(_step(source))
        select = exp.Select(expressions=columns).from_(table, copy=False)
        loop = self._loops.get(source)
        return select.where(loop.is_done.build(), copy=False) if loop else select

    def _recursion(self, names: list[str], loop: _Loop, level: int) -> Any:
        step = exp.Select(expressions=self._listed(names, loop.updates))
        step.from_(_step(level), copy=False).where(exp.Not(this=loop.is_done.build()), copy=False)
        start = self._select(self._listed(names, {}), level - 1)
        return exp.Union(this=start, expression=step, distinct=False)


def _step(level: int) -> str:
    return f"gecpgm_step_{level}"
