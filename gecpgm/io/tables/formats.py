"""Every kind of table file, told apart by its content, as a header and chunks of cells."""

from __future__ import annotations

import itertools
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gecpgm.io.tables.arff import read_arff
from gecpgm.io.tables.delimited import split_lines
from gecpgm.io.tables.excel import read_workbook
from gecpgm.io.tables.locating import IsValue, RawTable, find_table
from gecpgm.io.tables.options import ReadOptions
from gecpgm.io.tables.parquet import read_parquet
from gecpgm.io.tables.streams import open_bytes, read_lines


@contextmanager
def open_table(
    source: Any, options: ReadOptions, expected: Collection[str], every_row: IsValue | None = None
) -> Iterator[RawTable]:
    """`every_row` is for prediction, where whatever might be a row must get an answer."""
    with open_bytes(source) as (head, stream), ExitStack() as stack:
        if head.startswith((b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            if not stream.seekable():
                spool = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, spool)
                spool.seek(0)
                stream = spool
            if head.startswith(b"PAR1"):
                yield read_parquet(stream)
            else:
                yield read_workbook(
                    stream, head.startswith(b"PK"), options.sheet, expected, every_row
                )
            return
        lines = read_lines(head, stream, options.encoding)
        opening = []
        for line in lines:
            opening.append(line)
            if line.strip() and not line.lstrip().startswith("%"):
                break
        lines = itertools.chain(opening or ["\n"], lines)
        if opening and opening[-1].lstrip().lower().startswith("@relation"):
            yield read_arff(lines)
        else:
            separator, rows = split_lines(lines, options.separator, expected)
            yield find_table(rows, expected, separator, every_row=every_row)
