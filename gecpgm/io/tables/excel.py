"""Excel workbooks, with the type that each cell has."""

from __future__ import annotations

import datetime
import itertools
import zipfile
from collections.abc import Collection, Iterator
from typing import IO, Any

import numpy as np
import pandas as pd

from gecpgm._messages import listing
from gecpgm.io.tables.delimited import Row
from gecpgm.io.tables.locating import Chunk, IsValue, RawTable, find_table
from gecpgm.io.tables.names import key
from gecpgm.io.tables.options import damaged, note

_MAX_WORKBOOK_BYTES = 2**32
_SHEET_HEAD = 200  # rows of each sheet that are searched for the table


class _Shown(str):
    """A cell that is not text. Its look serves to find the table; its value is the data."""

    value: Any


def _shown(value: Any) -> str:
    if value is None or value != value or isinstance(value, str):
        return value if isinstance(value, str) else ""
    whole = isinstance(value, float) and value.is_integer()
    cell = _Shown(str(int(value) if whole else value).removesuffix(" 00:00:00"))
    cell.value = pd.Timedelta(str(value)) if isinstance(value, datetime.time) else value
    return cell


def _typed(rows: Iterator[Row], width: int) -> Iterator[Chunk]:
    """One chunk, since a column's type depends on all of its cells."""
    lines: list[int] = []
    columns: list[list[Any]] = [[] for _ in range(width)]
    for line, cells in rows:
        lines.append(line)
        for column, cell in zip(columns, cells, strict=True):
            column.append(cell.value if isinstance(cell, _Shown) else cell.strip() or None)
    if lines:
        yield Chunk(np.array(lines), [_column(values) for values in columns])


def _column(values: list[Any]) -> pd.Series:
    return pd.Series(values, dtype=float if all(v is None for v in values) else None)


def read_workbook(
    stream: IO[bytes],
    zipped: bool,
    sheet: str | None,
    expected: Collection[str],
    every_row: IsValue | None,
) -> RawTable:
    with damaged("Excel"):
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
    rows = itertools.chain(heads[chosen[0]], sheets[chosen[0]])
    return find_table(rows, expected, every_row=every_row, gather=_typed)


def _numbered(rows: Any) -> Iterator[Row]:
    """A sheet's rows, never shorter than an earlier one: it does not store trailing blanks."""
    width = 0
    with damaged("Excel"):
        for number, row in enumerate(rows, start=1):
            width = max(width, len(row))
            yield number, [_shown(cell) for cell in row] + [""] * (width - len(row))


def _xlsx_sheets(stream: IO[bytes]) -> dict[str, Iterator[Row]]:
    import openpyxl

    with zipfile.ZipFile(stream) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_WORKBOOK_BYTES:
            raise ValueError(f"it unpacks to over {_MAX_WORKBOOK_BYTES >> 30} GiB.")
    stored = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    written = openpyxl.load_workbook(stream, read_only=True)
    return {
        sheet.title: _numbered(_stored_values(sheet, written[sheet.title]))
        for sheet in stored.worksheets
        if sheet.sheet_state == "visible"
    }


def _stored_values(sheet: Any, formulas: Any) -> Iterator[list[Any]]:
    """openpyxl shows either a sheet's values or its formulas, so the two are read in step."""
    sheet.reset_dimensions()
    formulas.reset_dimensions()
    uncomputed = []
    for row, written in zip(sheet.iter_rows(), formulas.iter_rows(), strict=True):
        uncomputed += [
            source.coordinate
            for cell, source in zip(row, written, strict=True)
            if source.data_type == "f" and cell.value is None and cell.data_type == "n"
        ]
        yield [None if cell.data_type == "e" else cell.value for cell in row]
    if uncomputed:
        note(
            f"Sheet {sheet.title!r}: the formulas in {listing(uncomputed)} have no stored values, "
            "and count as missing. Open the workbook in a spreadsheet and save it."
        )


def _xls_sheets(stream: IO[bytes]) -> dict[str, Iterator[Row]]:
    frames = pd.read_excel(stream, None, header=None, dtype=object, na_filter=False, engine="xlrd")
    return {name: _numbered(frame.to_numpy().tolist()) for name, frame in frames.items()}
