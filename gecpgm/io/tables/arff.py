"""Reading Weka's ARFF files.

liac-arff truncates `integer` values, and refuses dates, weights, trailing comments and tabs,
all of which Weka allows. The format is small enough to tokenize here.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.data.spelling import in_utc, tidy
from gecpgm.io.tables.locating import (
    Chunk,
    RawTable,
    check_names,
    rows_a_chunk,
)

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{}]|[^\s,{}%]+|(?<=,)(?=\s*,)""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC = ("numeric", "real", "integer")  # all one to Weka
_DATE_FIELD = re.compile(r"'[^']*'|([A-Za-z])\1*")
# Java's SimpleDateFormat in strptime's terms: by the whole field, or else by its letter.
_STRPTIME = {
    **{"yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j"},
    **{"EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f"},
    **{"a": "%p", "z": "%Z", "Z": "%z", "X": "%z"},
}
_YEARS_BACK = 80  # Java puts a two-digit year within the century that starts this long ago


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str  # numeric, nominal, string or date
    levels: tuple[str, ...] = ()
    date_format: str | None = None  # None is ISO 8601

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.levels)

    def value(self, token: str | None) -> Any:
        """Parse one cell of this attribute. `token` is None where a sparse row omits the value."""
        if token is None:
            zeros = {"numeric": 0.0, "date": datetime(1970, 1, 1)}
            return self.levels[0] if self.levels else zeros.get(self.kind)
        if token in ("?", ""):
            return None
        text = _unquoted(token)
        try:
            if self.kind == "numeric":
                return float(text)
            if self.date_format:
                return _java_date(text, self.date_format)
            if self.kind == "date":
                return _utc_time(datetime.fromisoformat(text))
            if self.kind == "string" or text in self._known:
                return text
        except ValueError:
            pass
        raise ValueError(f"{text!r} is not a value of the {self.kind} attribute {self.name!r}")

    def column(self, values: tuple[Any, ...]) -> pd.Series:
        if self.kind == "nominal":
            return pd.Series(pd.Categorical(values, self.levels))
        if self.kind == "date":
            return pd.Series(np.array(values, "datetime64[us]"))
        return pd.Series(values, dtype=float if self.kind == "numeric" else object)


def _utc_time(moment: datetime, zone: str = "") -> np.datetime64:
    return in_utc(moment.replace(tzinfo=None), zone or moment.strftime("%z"))


def _java_date(text: str, form: str) -> np.datetime64:
    """Read a date as Java's SimpleDateFormat does, where strptime differs from it."""
    zone = ""
    if form.endswith((" %Z", " %z")):  # strptime knows no zone by name but UTC
        form, (text, _, zone) = form[:-3], text.rpartition(" ")
    try:
        moment = datetime.strptime(text, form)
    except ValueError:  # "yy" takes a year in full too
        return _utc_time(datetime.strptime(text, form.replace("%y", "%Y")), zone)
    if "%y" in form:
        now = datetime.now()
        first = now.year - _YEARS_BACK + ((moment.month, moment.day) < (now.month, now.day))
        moment = moment.replace(year=first + (moment.year - first) % 100)
    return _utc_time(moment, zone)


def _unquoted(token: str) -> str:
    if not token.startswith(("'", '"')):
        return token
    if len(token) < 2 or token[-1] != token[0]:
        raise ValueError("a quote is not closed")
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _date_field(match: re.Match[str]) -> str:
    field = match[0]
    if field.startswith("'"):
        return field[1:-1] or "'"
    if field[0] not in _STRPTIME:
        raise ValueError(f"the date field {field!r} cannot be read; write dates as yyyy-MM-dd")
    return _STRPTIME.get(field, _STRPTIME[field[0]])


def _attribute(tokens: list[str]) -> _Attribute:
    if len(tokens) < 3 or tokens[0].lower() != "@attribute":
        raise ValueError("expected @attribute with a name and a type, or @data")
    name, kind, rest = _unquoted(tokens[1]), tokens[2].lower(), tokens[3:]
    if kind == "{" and rest[-1:] == ["}"]:
        return _Attribute(name, "nominal", tuple(dict.fromkeys(map(_unquoted, rest[:-1]))))
    if kind == "date" and rest:
        return _Attribute(name, kind, date_format=_DATE_FIELD.sub(_date_field, _unquoted(rest[0])))
    if kind in (*_NUMERIC, "string", "date"):
        return _Attribute(name, "numeric" if kind in _NUMERIC else kind)
    raise ValueError(f"the type of {name!r} is not numeric, string, date or a list in braces")


def _row(tokens: list[str], attributes: list[_Attribute]) -> tuple[list[Any], float]:
    tokens, weight = _split_weight(tokens)
    cells: list[str | None] = list(tokens)
    if tokens[0] == "{":
        if tokens[-1] != "}" or len(tokens) % 2:
            raise ValueError("a sparse row holds pairs of a position and a value, in braces")
        cells = [None] * len(attributes)
        for position, token in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
            if not position.isdecimal() or int(position) >= len(cells):
                raise ValueError(f"there is no attribute at position {position}")
            cells[int(position)] = token
    if len(cells) != len(attributes):
        raise ValueError(f"there are {len(cells)} values for {len(attributes)} attributes")
    return list(map(_Attribute.value, attributes, cells)), weight


def _split_weight(tokens: list[str]) -> tuple[list[str], float]:
    """Return a row's tokens, and the weight that follows them in braces, or 1."""
    if len(tokens) <= 3 or (tokens[-3], tokens[-1]) != ("{", "}"):
        return tokens, 1.0
    weight = float(pd.to_numeric(tokens[-2], errors="coerce"))
    if not 0 <= weight < math.inf:
        raise ValueError(f"the weight {tokens[-2]!r} is not a number of 0 or more")
    return tokens[:-3], weight


def _parsed(parse: Callable[..., Any], line: int, *arguments: Any) -> Any:
    try:
        return parse(*arguments)
    except ValueError as error:
        raise ValueError(f"This is not valid ARFF: on line {line}, {error}.") from None


def _statements(lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, start=1):
        if tokens := [token for token in _TOKEN.findall(line) if not token.startswith("%")]:
            yield number, tokens


def read_arff(lines: Iterator[str]) -> RawTable:
    statements, attributes = _statements(lines), []
    next(statements)  # @relation
    for number, tokens in statements:
        if tokens[0].lower() == "@data":
            break
        attributes.append(_parsed(_attribute, number, tokens))
    if not attributes:
        raise ValueError("This is not valid ARFF: it declares no attribute.")

    def chunks() -> Iterator[Chunk]:
        rows = ((line, *_parsed(_row, line, tokens, attributes)) for line, tokens in statements)
        while batch := list(itertools.islice(rows, rows_a_chunk(len(attributes)))):
            numbers, values, weights = zip(*batch, strict=True)
            columns = zip(attributes, zip(*values, strict=True), strict=True)
            typed: list[Any] = [attribute.column(cells) for attribute, cells in columns]
            yield Chunk(np.array(numbers), typed, np.array(weights))

    names = check_names([tidy(attribute.name) for attribute in attributes])
    nominal = {j for j, attribute in enumerate(attributes) if attribute.kind == "nominal"}
    return RawTable(names, chunks(), categorical=nominal)
