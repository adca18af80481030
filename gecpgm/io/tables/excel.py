"""Reading Excel workbooks, keeping the type of each cell."""

from __future__ import annotations

import datetime
import io
import itertools
import zipfile
from collections.abc import Collection, Iterable, Iterator
from typing import IO, Any, NamedTuple
from xml.parsers import expat

import numpy as np
import pandas as pd

from gecpgm.common.messages import listing
from gecpgm.data.spelling import category_key
from gecpgm.data.text import Text
from gecpgm.io.tables.delimited import Row
from gecpgm.io.tables.header import is_missing
from gecpgm.io.tables.locating import Chunk, IsValue, RawTable, find_table
from gecpgm.io.tables.options import ReadOptions, damaged, name_key, note

_MAX_WORKBOOK_BYTES = 2**32
_SHEET_HEAD = 200  # rows of each sheet that are searched for the table


class _Merge(NamedTuple):
    """A block of merged cells. Positions count from 0, and `bottom` and `right` are exclusive."""

    top: int
    bottom: int
    left: int
    right: int


class _TypedCell(str):
    """A workbook's number or date as a string, for finding the table; `value` is the original."""

    value: Any


def _as_cell(value: Any) -> str:
    if value is None or value != value or isinstance(value, str):
        return value if isinstance(value, str) else ""
    whole = isinstance(value, float) and value.is_integer()
    cell = _TypedCell(str(int(value) if whole else value).removesuffix(" 00:00:00"))
    cell.value = pd.Timedelta(str(value)) if isinstance(value, datetime.time) else value
    return cell


def _value(cell: str) -> Any:
    return cell.value if isinstance(cell, _TypedCell) else cell.strip() or None


def _typed_chunk(rows: Iterator[Row], width: int) -> Iterator[Chunk]:
    """Yield a sheet's rows as one chunk, since a column's type depends on all of its cells."""
    numbered = [(line, list(map(_value, cells))) for line, cells in rows]
    if numbered:
        lines, values = zip(*numbered, strict=True)
        yield Chunk(np.array(lines), [_column(list(cells)) for cells in zip(*values, strict=True)])


def _column(values: list[Any]) -> np.ndarray | pd.Series:
    """Return a sheet's column as a typed Series, or as text if it spells out numbers or dates."""
    series = pd.Series(values, dtype=float if all(v is None for v in values) else None)
    if pd.api.types.infer_dtype(series) != "string":
        return series
    text = Text.of(series, None)
    has_words = text.has_strays(dated=False) and text.has_strays(dated=True)
    return series if has_words or _are_codes(set(series.dropna())) else text.raw


def _are_codes(texts: set[str]) -> bool:
    """Return whether digit strings are codes, not numbers: 007, or 1.1 with 1.10."""
    present = [text for text in texts if not is_missing(text)]
    are_padded = any(text.isdecimal() and text != "0" and text[0] == "0" for text in present)
    return are_padded or len(set(map(category_key, present))) < len(present)


def read_workbook(
    stream: IO[bytes],
    zipped: bool,
    options: ReadOptions,
    expected: Collection[str],
    every_row: IsValue | None,
) -> RawTable:
    """Return the table in a workbook: on the named sheet, or on the only one that fits."""
    with damaged("Excel"):
        sheets = _xlsx_sheets(stream) if zipped else _xls_sheets(stream)
    heads = {name: list(itertools.islice(rows, _SHEET_HEAD)) for name, rows in sheets.items()}
    if (sheet := options.sheet) is not None:
        chosen = [name for name in sheets if name_key(name) == name_key(sheet)]
        if not chosen:
            raise ValueError(f"There is no sheet {sheet!r}; there are {listing(sheets)}.")
    else:
        cells = {
            name: {name_key(c) for _, row in rows for c in row} - {""}
            for name, rows in heads.items()
        }
        chosen = [name for name in sheets if cells[name] & set(expected)]
        chosen = chosen or [name for name in sheets if cells[name]] or list(sheets)[:1]
    if len(chosen) != 1:
        raise ValueError(f"The sheets {listing(chosen)} all hold tables. Choose one with --sheet.")
    rows = itertools.chain(heads[chosen[0]], sheets[chosen[0]])
    return find_table(
        rows, expected, has_header=options.header, every_row=every_row, gather=_typed_chunk
    )


def _numbered(rows: Iterable[list[Any]], merges: list[_Merge]) -> Iterator[Row]:
    """Yield a sheet's rows with their numbers, padded with blanks and with merged cells filled."""
    width, waiting = 0, sorted(merges, reverse=True)
    covering: dict[_Merge, str] = {}  # the blocks that reach this row, with their first cells
    with damaged("Excel"):
        for i, row in enumerate(rows):
            width = max(width, len(row))
            cells = [_as_cell(cell) for cell in row] + [""] * (width - len(row))
            while waiting and waiting[-1].top <= i:
                if (merge := waiting.pop()).left < width:
                    covering[merge] = cells[merge.left]
            covering = {merge: first for merge, first in covering.items() if i < merge.bottom}
            if any(cells):  # otherwise the merges only make the row above taller
                for merge, first in covering.items():
                    _fill_merged(first, cells, merge)
            yield i + 1, cells


def _fill_merged(first: str, cells: list[str], merge: _Merge) -> None:
    """Copy a merged block's value to its cells in one row.

    The copies look blank, so that a title merged across the table is not taken for the header.
    """
    unseen = _TypedCell("")
    unseen.value = _value(first)
    cells[merge.left] = first
    for j in range(merge.left + 1, min(merge.right, len(cells))):
        cells[j] = unseen


def _xlsx_sheets(stream: IO[bytes]) -> dict[str, Iterator[Row]]:
    import openpyxl
    from openpyxl.reader.excel import ExcelReader

    with zipfile.ZipFile(stream) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_WORKBOOK_BYTES:
            raise ValueError(f"it unpacks to over {_MAX_WORKBOOK_BYTES >> 30} GiB.")
    stored = ExcelReader(stream, read_only=True, data_only=True)
    stored.read()
    written = openpyxl.load_workbook(stream, read_only=True)
    parts = {sheet.name: link.target for sheet, link in stored.parser.find_sheets()}
    return {
        sheet.title: _numbered(
            _stored_values(sheet, written[sheet.title]),
            _xlsx_merges(stored.archive, parts[sheet.title]),
        )
        for sheet in stored.wb.worksheets
        if sheet.sheet_state == "visible"
    }


def _xlsx_merges(archive: zipfile.ZipFile, part: str) -> list[_Merge]:
    """Return a sheet's merged blocks from its XML; openpyxl omits them in read-only mode."""
    from openpyxl.utils import range_boundaries

    merges = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        if tag.rpartition(":")[2] == "mergeCell":
            left, top, right, bottom = range_boundaries(attributes["ref"])
            merges.append(_Merge(top - 1, bottom, left - 1, right))

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    with archive.open(part) as xml:
        parser.ParseFile(xml)
    return merges


def _stored_values(sheet: Any, formulas: Any) -> Iterator[list[Any]]:
    """Yield a sheet's rows of stored values, and warn of formulas that were never computed.

    openpyxl shows either a sheet's values or its formulas, so the two are read in step.
    """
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
    import xlrd

    book = xlrd.open_workbook(
        file_contents=stream.read(), formatting_info=True, logfile=io.StringIO()
    )
    return {
        sheet.name: _numbered(
            ([_xls_value(cell, book.datemode) for cell in row] for row in sheet.get_rows()),
            [_Merge(*block) for block in sheet.merged_cells],
        )
        for sheet in book.sheets()
        if not sheet.visibility
    }


def _xls_value(cell: Any, datemode: int) -> Any:
    import xlrd

    if cell.ctype == xlrd.XL_CELL_DATE:
        moment = xlrd.xldate_as_datetime(cell.value, datemode)
        return moment.time() if cell.value < 1 else moment
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return bool(cell.value)
    if cell.ctype == xlrd.XL_CELL_NUMBER and cell.value.is_integer():
        return int(cell.value)
    return None if cell.ctype == xlrd.XL_CELL_ERROR else cell.value
