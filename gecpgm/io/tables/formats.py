"""Every kind of table file, told apart by its content, as a header and chunks of cells."""

from __future__ import annotations

import itertools
import re
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np
import pandas as pd

from gecpgm._messages import listing
from gecpgm.io.tables.delimited import Row, split_lines
from gecpgm.io.tables.locating import (
    CELLS_A_CHUNK,
    TEXT,
    Chunk,
    RawTable,
    check_names,
    chunked,
    find_table,
)
from gecpgm.io.tables.names import key, tidy
from gecpgm.io.tables.options import ReadOptions
from gecpgm.io.tables.streams import open_bytes, read_lines

_MAX_WORKBOOK_BYTES = 2**32
_ARFF_DATE = re.compile(r"""(@attribute +('[^']*'|"[^"]*"|\S+)) +date\b.*""", re.IGNORECASE)
_SHEET_HEAD = 200  # rows of each sheet that are searched for the table


@contextmanager
def open_table(source: Any, options: ReadOptions, expected: Collection[str]) -> Iterator[RawTable]:
    with open_bytes(source) as (head, stream), ExitStack() as stack:
        if head.startswith((b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            if not stream.seekable():
                spool = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, spool)
                spool.seek(0)
                stream = spool
            if head.startswith(b"PAR1"):
                yield _parquet(stream)
            else:
                yield _workbook(stream, head.startswith(b"PK"), options.sheet, expected)
            return
        lines = read_lines(head, stream, options.encoding)
        opening = []
        for line in lines:
            opening.append(line)
            if line.strip() and not line.lstrip().startswith("%"):
                break
        lines = itertools.chain(opening or ["\n"], lines)
        if opening and opening[-1].lstrip().lower().startswith("@relation"):
            yield _arff(lines)
        else:
            separator, rows = split_lines(lines, options.separator, expected)
            yield find_table(rows, expected, separator)


@contextmanager
def _damaged(kind: str) -> Iterator[None]:
    """The libraries below raise many types on a broken file; users need one message."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"This is not a readable {kind} file: {error}") from None


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        # An exponent marks the point as a decimal point, whatever the text cells use.
        return "" if cell != cell else str(int(cell)) if cell.is_integer() else f"{cell:.17e}"
    return "" if cell is None else str(cell).removesuffix(" 00:00:00")


def _parquet(stream: IO[bytes]) -> RawTable:
    try:
        import pyarrow.parquet
    except ImportError:
        raise ImportError("Reading Parquet needs pyarrow: install the 'parquet' extra.") from None
    with _damaged("Parquet"):
        file = pyarrow.parquet.ParquetFile(stream)
    fields = [f for f in file.schema_arrow if not f.name.startswith("__index_level_")]
    names = check_names([tidy(each.name) for each in fields])

    def column(array: Any) -> pd.Series:
        if pyarrow.types.is_decimal(array.type):
            array = array.cast(pyarrow.float64())
        return array.to_pandas(date_as_object=False, integer_object_nulls=False)

    def chunks() -> Iterator[Chunk]:
        start, size = 1, max(1, CELLS_A_CHUNK // max(len(names), 1))
        with _damaged("Parquet"):
            for batch in file.iter_batches(size, columns=[each.name for each in fields]):
                yield Chunk(start + np.arange(len(batch)), [column(a) for a in batch.columns])
                start += len(batch)

    coded = {j for j, each in enumerate(fields) if pyarrow.types.is_dictionary(each.type)}
    return RawTable(names, chunks(), categorical=coded)


def _workbook(
    stream: IO[bytes], zipped: bool, sheet: str | None, expected: Collection[str]
) -> RawTable:
    with _damaged("Excel"):
        sheets = _xlsx_sheets(stream) if zipped else _xls_sheets(stream)
    heads = {name: list(itertools.islice(rows, _SHEET_HEAD)) for name, rows in sheets.items()}
    if sheet is not None:
        chosen = [name for name in sheets if key(name) == key(sheet)]
        if not chosen:
            raise ValueError(f"There is no sheet {sheet!r}; there are {listing(sheets)}.")
    else:
        cells = {
            name: {key(c) for _, row in rows for c in row} - {""} for name, rows in heads.items()
        }
        chosen = [name for name in sheets if cells[name] & set(expected)]
        chosen = chosen or [name for name in sheets if cells[name]] or list(sheets)[:1]
    if len(chosen) != 1:
        raise ValueError(f"The sheets {listing(chosen)} all hold tables. Choose one with --sheet.")
    return find_table(itertools.chain(heads[chosen[0]], sheets[chosen[0]]), expected)


def _numbered(rows: Any) -> Iterator[Row]:
    """A sheet's rows, never shorter than an earlier one: it does not store trailing blanks."""
    width = 0
    with _damaged("Excel"):
        for number, row in enumerate(rows, start=1):
            width = max(width, len(row))
            yield number, [_text(cell) for cell in row] + [""] * (width - len(row))


def _xlsx_sheets(stream: IO[bytes]) -> dict[str, Iterator[Row]]:
    import openpyxl

    with zipfile.ZipFile(stream) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_WORKBOOK_BYTES:
            raise ValueError(f"it unpacks to over {_MAX_WORKBOOK_BYTES >> 30} GiB.")
    sheets = {}
    for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()
            sheets[sheet.title] = _numbered(sheet.iter_rows(values_only=True))
    return sheets


def _xls_sheets(stream: IO[bytes]) -> dict[str, Iterator[Row]]:
    frames = pd.read_excel(stream, None, header=None, dtype=object, na_filter=False, engine="xlrd")
    return {name: _numbered(frame.to_numpy().tolist()) for name, frame in frames.items()}


def _arff(lines: Iterator[str]) -> RawTable:
    import arff

    number = 0

    def counted() -> Iterator[str]:
        nonlocal number
        for line in lines:
            number += 1
            if line.lstrip().startswith("@"):  # liac-arff knows neither tabs here nor dates
                line = _ARFF_DATE.sub(r"\1 string", line.replace("\t", " "))
            yield line

    @contextmanager
    def with_line() -> Iterator[None]:
        try:
            yield
        except arff.ArffException as error:
            error.line = number
            raise ValueError(f"This is not valid ARFF: {error}") from None

    with with_line():
        content = arff.load(counted(), return_type=arff.DENSE_GEN)

    def rows() -> Iterator[Row]:
        with with_line():
            for row in content["data"]:
                yield number, [_text(cell) for cell in row]

    names = check_names([tidy(name) for name, _ in content["attributes"]])
    nominal = {j for j, (_, kind) in enumerate(content["attributes"]) if isinstance(kind, list)}
    return RawTable(names, chunked(rows(), len(names)), categorical=nominal)
