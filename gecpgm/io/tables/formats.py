"""Telling a table file's format from its content, and opening it with the right reader."""

from __future__ import annotations

import io
import itertools
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO, cast

from gecpgm.common.reading import WINDOWS, Source, as_text, open_bytes
from gecpgm.io.tables.arff import read_arff
from gecpgm.io.tables.delimited import split_lines
from gecpgm.io.tables.excel import read_workbook
from gecpgm.io.tables.locating import (
    IsValue,
    RawTable,
    find_table,
)
from gecpgm.io.tables.options import MAX_LINE, ReadOptions, note
from gecpgm.io.tables.parquet import read_folder, read_parquet

# The bytes that each binary format starts with.
_PARQUET, _XLSX, _XLS = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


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
