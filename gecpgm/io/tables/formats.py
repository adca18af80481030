"""Opening a table file of any format, with the readers of ARFF and Parquet.

liac-arff truncates `integer` values, and refuses dates, weights, trailing comments and tabs,
all of which Weka allows. ARFF is small enough to tokenize here.
"""

from __future__ import annotations

import io
import itertools
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, NamedTuple, cast
from urllib.parse import unquote

import numpy as np
import pandas as pd

from gecpgm.common.messages import listing
from gecpgm.common.reading import WINDOWS, Source, as_text, open_bytes
from gecpgm.data.spelling import in_utc, tidy
from gecpgm.io.tables.excel import read_workbook
from gecpgm.io.tables.locating import (
    Chunk,
    IsValue,
    Part,
    RawTable,
    check_names,
    find_table,
    rows_a_chunk,
    split_lines,
)
from gecpgm.io.tables.options import MAX_LINE, ReadOptions, damaged, note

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

_EXACT_INTEGERS = 2**53  # floats round whole numbers from here on
_CELLS_A_PART = 2**22  # small row groups are read together, up to this many
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"

# The bytes that each binary format starts with.
_PARQUET, _XLSX, _XLS = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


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


class _File(NamedTuple):
    source: str | IO[bytes]
    name: str  # within its folder, if it is in one
    keys: dict[str, str]  # the values that its folders' names give, as in year=2024

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            import pyarrow.parquet
        except ImportError:
            raise ImportError(
                "Reading Parquet needs pyarrow: install the 'parquet' extra."
            ) from None
        with damaged("Parquet", self.name or "This"):
            yield pyarrow.parquet.ParquetFile(self.source, page_checksum_verification=True)

    def chunks(
        self, names: list[str], groups: Sequence[int], start: int, size: int
    ) -> Iterator[Chunk]:
        with self.opened() as file:
            for batch in file.iter_batches(size, groups):
                stored = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = [
                    _column(stored[name])
                    if name in stored
                    else np.full(len(batch), self.keys[name], np.dtypes.StringDType())
                    for name in names
                ]
                yield Chunk(start + np.arange(len(batch)), columns)
                start += len(batch)

    def chunk(self, names: list[str], groups: Sequence[int], start: int, size: int) -> Chunk:
        return Chunk.join(list(self.chunks(names, groups, start, size)))


def read_folder(folder: str) -> RawTable:
    """Read the Parquet files under a folder, but for markers and checksums, such as _SUCCESS."""
    files = []
    walked = os.walk(folder, onerror=_fail, followlinks=True)
    for path in sorted(Path(inner, name) for inner, _, names in walked for name in names):
        steps = path.relative_to(folder).parts
        if not any(s.startswith((".", "_")) and "=" not in s for s in steps):
            pairs = (map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step)
            keys = {name: "" if value == _NO_VALUE else value for name, value in pairs}
            files.append(_File(os.path.abspath(path), "/".join(steps), keys))
    if not files:
        raise ValueError("The folder holds no Parquet file.")
    return _table(files)


def _fail(error: OSError) -> None:
    raise error


def read_parquet(source: str | IO[bytes]) -> RawTable:
    return _table([_File(source, "", {})])


def _table(files: list[_File]) -> RawTable:
    kinds: dict[str, tuple[str, str]] = {}  # by column: its kind, and the first file to show it
    spans, start = [], 1
    for file in files:
        with file.opened() as opened:
            schema, metadata = opened.schema_arrow, opened.metadata
        # pandas writes an unnamed index to some of a folder's files, and not to others.
        stored = [name for name in schema.names if not (file.name and _INDEX.fullmatch(name))]
        names = [*stored, *(key for key in file.keys if key not in stored)]
        if file is files[0]:
            first, header = schema, names
        if odd := set(names).symmetric_difference(header):
            raise ValueError(
                f"The columns of {file.name} differ from those of {files[0].name}: "
                f"only one of them has {listing(sorted(odd))}."
            )
        _check_kinds(file, schema, metadata, kinds)
        sizes = np.array([metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)])
        part_of = (np.cumsum(sizes) - sizes) * len(header) // _CELLS_A_PART
        for part in np.unique(part_of[sizes > 0]):
            groups = np.flatnonzero(part_of == part)
            spans.append((file, groups.tolist(), start, n_rows := int(sizes[groups].sum())))
            start += n_rows
    size = rows_a_chunk(len(header))
    indexed = (first.pandas_metadata or {}).get("index_columns", [])
    coded = {field.name for field in first if str(field.type).startswith("dictionary")}
    return RawTable(
        check_names([tidy(name) for name in header]),
        (chunk for file, groups, at, _ in spans for chunk in file.chunks(header, groups, at, size)),
        categorical={j for j, name in enumerate(header) if name in coded},
        index={j for j, name in enumerate(header) if name in indexed},
        header=header,
        parts=[
            Part(file.name, n, partial(file.chunk, header, groups, at, n))
            for file, groups, at, n in spans
        ],
    )


def _check_kinds(
    file: _File, schema: Any, metadata: Any, kinds: dict[str, tuple[str, str]]
) -> None:
    """Refuse a file whose kinds of values differ from those of the files before."""
    for field in schema if file.name else ():
        known, where = kinds.get(field.name, (kind := _kind(field.type), file.name))
        if kind and (kind != known or where == file.name) and _has_values(metadata, field.name):
            kinds[field.name] = known, where
            if kind != known and not _INDEX.fullmatch(field.name):
                raise ValueError(
                    f"Column {field.name!r} holds {kind} in {file.name}, but {known} in {where}."
                )


def _has_values(metadata: Any, name: str) -> bool:
    """Return False if a file's statistics show a column to be empty, and its type a guess."""
    if metadata.num_columns != len(set(names := metadata.schema.names)) or name not in names:
        return bool(metadata.num_rows)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    j = names.index(name)
    return any(getattr(g.column(j).statistics, "null_count", 0) != g.num_rows for g in groups)


def _kind(of: Any) -> str:
    """Return a word that the types which can share a column have in common; none for nulls."""
    from pyarrow import types

    if types.is_dictionary(of):
        return _kind(of.value_type)
    if types.is_integer(of) or types.is_floating(of) or types.is_decimal(of):
        return "numbers"
    if types.is_timestamp(of) or types.is_date(of):
        return "dates in " + zone if (zone := getattr(of, "tz", None)) else "dates"
    return "" if types.is_null(of) else "text" if "string" in str(of) else str(of)


def _column(array: Any) -> pd.Series:
    from pyarrow import types

    if types.is_decimal(array.type):
        return pd.Series(array.to_pylist(), dtype=float)
    if types.is_time(array.type) or types.is_nested(array.type):
        texts = pd.Series([None if v is None else str(v) for v in array.to_pylist()], dtype=object)
        return pd.to_timedelta(texts) if types.is_time(array.type) else texts
    column = array.to_pandas(date_as_object=False).rename(None)
    if types.is_integer(array.type) and array.null_count and column.abs().max() >= _EXACT_INTEGERS:
        return pd.Series(array.to_pylist(), dtype=object)
    return column


@contextmanager
def open_table(
    source: Source,
    options: ReadOptions,
    expected: Collection[str],
    every_row: IsValue | None = None,
) -> Iterator[RawTable]:
    """Open a table file of any format, and yield its column names and chunks of cells.

    `expected` holds the known column names. Prediction passes `every_row`, so that a line which
    might be a row is kept and gets an answer.
    """
    is_path = isinstance(source, str | os.PathLike) and source != "-"
    path = os.path.abspath(cast(str, source)) if is_path else ""
    if os.path.isdir(path):
        yield read_folder(path)
        return
    with open_bytes(source) as stream:
        signature = stream.read(len(_PARQUET))
        stream.seek(0)
        if signature == _PARQUET:
            is_plain_file = isinstance(stream, io.BufferedReader) and os.path.isfile(path)
            yield read_parquet(path if is_plain_file else stream)
        elif signature in (_XLSX, _XLS):
            yield read_workbook(stream, signature == _XLSX, options, expected, every_row)
        else:
            with _open_text(stream, options.encoding) as text:
                yield _text_table(_lines(text), options, expected, every_row)


def _text_table(
    lines: Iterator[str], options: ReadOptions, expected: Collection[str], every_row: IsValue | None
) -> RawTable:
    opening = []  # up to the first line that is neither blank nor an ARFF comment
    for line in lines:
        opening.append(line)
        if line.strip() and not line.lstrip().startswith("%"):
            break
    lines = itertools.chain(opening or ["\n"], lines)
    if opening and opening[-1].lstrip().lower().startswith("@relation"):
        return read_arff(lines)
    separator, rows = split_lines(lines, options.separator, expected)
    return find_table(rows, expected, separator, has_header=options.header, every_row=every_row)


def _open_text(stream: IO[bytes], charset: str | None) -> IO[str]:
    try:
        text = as_text(stream, charset)
    except LookupError:
        raise ValueError(f"There is no encoding named {charset!r}.") from None
    except ValueError:
        raise ValueError(
            "This is not a CSV, TSV, ARFF, Parquet or Excel file. "
            "If it is text, name its encoding with --encoding."
        ) from None
    if charset is None and text.encoding == WINDOWS:
        note("The file is not UTF-8, so it was read as Windows-1252; --encoding names another.")
    return text


def _lines(text: IO[str]) -> Iterator[str]:
    number = 0
    try:
        while line := text.readline(MAX_LINE + 1):
            number += 1
            if len(line) > MAX_LINE:
                raise ValueError(
                    f"Line {number} is longer than the limit of {MAX_LINE:,} characters."
                )
            yield line
    except UnicodeDecodeError as error:
        raise ValueError(
            f"The text after line {number} is not valid {error.encoding}. "
            "Name its encoding with --encoding, or save it as UTF-8."
        ) from None
