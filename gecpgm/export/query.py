"""Writing a SELECT as a few named steps, of which the first reads the user's columns.

It is plain text. Names and levels enter it only through `name`, `string` and `comment`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from gecpgm.common.messages import check_choice, listing
from gecpgm.export.columns import Source
from gecpgm.export.dialects import DIALECTS
from gecpgm.export.spellings import are_numbers, number_codes, text_codes
from gecpgm.model.primitives import NUDGE, Cycle

_STEPS = "inputs", "cells", "functions", "scores", "largest", "odds", "probabilities"
_BLANKS = "'', '?', '.', 'na', 'n/a', 'nan', 'nat', 'null', 'none'"
_LINE_BREAK = "\0"  # stands for one of the user's, which must not be indented
_RUN = 64  # terms are summed in runs of so many, since databases limit an expression's depth
_MAX_COLUMNS = 1600  # in one step: PostgreSQL's limit


def number(value: float, digits: int | None = None) -> str:
    """Return a number with an exponent, without which some databases take it for a decimal."""
    text = repr(float(value) + 0.0) if digits is None else f"{value + 0.0:.{digits}g}"
    return text if "e" in text else text.removesuffix(".0") + "e0"


def comment(text: Any) -> str:
    return f"-- {text}" if str(text).isprintable() else f"-- {text!r}"


def indented(lines: Iterable[str]) -> str:
    return "".join("\n" + line for line in lines).replace("\n", "\n  ")


def case(branches: Iterable[tuple[str, str]], otherwise: str = "", subject: str = "") -> str:
    lines = [f"WHEN {condition} THEN {value}" for condition, value in branches]
    if not lines:
        return otherwise or "NULL"
    if otherwise:
        lines.append(f"ELSE {otherwise}")
    return f"CASE {subject}".rstrip() + indented(lines) + "\nEND"


def total(terms: Sequence[str]) -> str:
    """Return a sum with a term on each line. A term may start with a comment."""
    if len(terms) > _RUN:
        runs = (total(terms[i : i + _RUN]) for i in range(0, len(terms), _RUN))
        return total([f"({indented([run])}\n)" for run in runs])
    signed = (re.sub(r"^(-- .*\n)?", r"\g<0>+ ", term, count=1) for term in terms[1:])
    return "\n".join([*(terms[:1] or ["0e0"]), *signed])


class Query:
    """A query that is being written. Each computed column has a short name, such as x3."""

    def __init__(self, table: str | Sequence[str], dialect: str, keep: Sequence[str]) -> None:
        check_choice("dialect", dialect, tuple(DIALECTS))
        parts = [table] if isinstance(table, str) else list(table)
        if not 1 <= len(parts) <= 3:
            raise ValueError(f"table is a name, or up to three parts of one; got {table!r}.")
        self.dialect = DIALECTS[dialect]
        self._table = ".".join(map(self.name, parts))
        self._steps: dict[str, dict[str, str]] = {step: {} for step in _STEPS}
        self._aliases: dict[tuple[str, str], str] = {}
        self._sources: set[str] = set()
        self.faults: list[str] = []  # conditions under which a row gets no score
        self.results = [
            (name, self.add("inputs", f"t.{self.name(name)}"))
            for name in ([keep] if isinstance(keep, str) else keep)
        ]

    def name(self, text: str) -> str:
        return self.dialect.name(text).replace("\n", _LINE_BREAK)

    def string(self, text: str) -> str:
        return self.dialect.string(text).replace("\n", _LINE_BREAK)

    def double(self, expression: str) -> str:
        return f"CAST({expression} AS {self.dialect.double})"

    def add(self, step: str, expression: str, about: str = "") -> str:
        """Compute an expression in a step, once, and return the name that later steps use."""
        if (step, expression) not in self._aliases:
            alias = f"{'x' if step == 'inputs' else step[0]}{len(self._steps[step]) + 1}"
            self._aliases[step, expression] = alias
            self._steps[step][alias] = (comment(about) + "\n") * bool(about) + expression
        return self._aliases[step, expression]

    def read(self, source: Source, may_be_missing: bool = True) -> str:
        """Read a column as a number, as days or as a level's code. Missing is NULL."""
        alias, is_readable = self._read(source)
        if not may_be_missing:
            self.faults.append(f"{alias} IS NULL")
        elif is_readable:
            self.faults.append(f"{self.add('inputs', is_readable)} = 0")
        return alias

    def _read(self, source: Source) -> tuple[str, str]:
        self._sources.add(source.name)
        # With the table's name, SQLite cannot take a column that is absent for a string.
        dialect, column = self.dialect, f"t.{self.name(source.name)}"
        text = dialect.text.format(column)
        if source.levels and not are_numbers(source.levels):
            return self.add("inputs", self._level(source, text)), ""
        raw = text if source.is_flag else column
        is_valid = (dialect.is_date if source.is_date else dialect.is_number).format(raw)
        value = dialect.days.format(raw) if source.is_date else self.double(raw)
        for sentinel in source.sentinels:
            value = f"NULLIF({value}, {number(sentinel)})"
        words = [("'true'", "1e0"), ("'false'", "0e0")] * source.is_flag
        branches = [*((f"LOWER({text}) = {word}", v) for word, v in words), (is_valid, value)]
        alias = self.add("inputs", case(branches))
        if source.levels:
            codes = ((number(key), str(code)) for key, code in number_codes(source).items())
            return self.add("cells", case(codes, subject=alias), source.name), ""
        blanks = ", ".join([_BLANKS, *(self.string(t.lower()) for t in source.convention.missing)])
        readable = [*(test for test, _ in branches), f"{column} IS NULL"]
        readable.append(f"LOWER(TRIM({text})) IN ({blanks})")
        return alias, case(((test, "1") for test in readable), "0")

    def _level(self, source: Source, text: str) -> str:
        tidied, exact, expression = text, self.dialect.exact.format, ""
        characters = [self.dialect.character.format(ord(c)) for c in "\t\n\r\xa0"]
        for spaces in characters + ["'  '"] * 3:
            tidied = f"REPLACE({tidied}, {spaces}, ' ')"
        subjects = [f"LOWER(TRIM({tidied}))", f"TRIM({tidied})", text]  # the last try comes first
        for subject, codes in zip(subjects, reversed(text_codes(source)), strict=True):
            keys = ((exact(self.string(key)), str(code)) for key, code in codes.items())
            expression = case(keys, expression, exact(subject))
        return expression

    def cell(self, cycle: Cycle, days: str) -> str:
        """Return the name of a date's cell in a cycle, which is as `Cycle.cells` finds it."""
        shifted = f"({days} - {number(cycle.origin)}) / {number(cycle.cell_days)}"
        count, n_cells = f"FLOOR({shifted} + {number(NUDGE)})", len(cycle.names)
        return self.add("cells", f"{count} - {n_cells} * FLOOR(({count} + 5e-1) / {n_cells})")

    def unless_faulty(self) -> str:
        """Return the name of a column that is 0, or NULL for a row that can have no score."""
        about = "NULL where a value cannot be read, or is missing where training had no gap"
        return self.add("functions", case(((f, "NULL") for f in self.faults), "0"), about)

    def text(self) -> str:
        """Return the query. Each step passes on only what a later one reads."""
        for names in ([name for name, _ in self.results], sorted(self._sources)):
            folded = [name.casefold() for name in names]
            if same := [name for name in names if folded.count(name.casefold()) > 1]:
                raise ValueError(
                    f"A database cannot tell the columns {listing(same)} apart. Rename them."
                )
        columns = [f"{value} AS {self.name(name)}" for name, value in self.results]
        known = [alias for step in self._steps.values() for alias in step]
        names, selects = [], []  # from the last step to the first
        for step, expressions in reversed(self._steps.items()):
            words = set(re.findall(r"\b[a-z]\d+\b", "\n".join(columns)))
            if not words.isdisjoint(expressions):
                names.append(f"gecpgm_{step}")
                selects.append(_select(columns, names[-1]))
                read = [alias for alias in known if alias in words]
                columns = [f"{expressions[a]} AS {a}" if a in expressions else a for a in read]
            known = [alias for alias in known if alias not in expressions]
        selects.append(_select(columns, f"{self._table} AS t"))
        named = zip(names, selects[1:], strict=True)
        steps = [f"{name} AS (\n{select} {self.dialect.fence}\n)" for name, select in named]
        return ("WITH " + ",\n".join(steps[::-1]) + "\n" + selects[0]).replace(_LINE_BREAK, "\n")


def _select(columns: list[str], table: str) -> str:
    if len(columns) > _MAX_COLUMNS:
        raise ValueError(
            f"The model is too wide for SQL: a step needs {len(columns):,} columns, and the "
            f"limit is {_MAX_COLUMNS:,}. Use to_onnx, or fewer features."
        )
    return "SELECT" + indented([",\n".join(columns)]) + f"\nFROM {table}"
