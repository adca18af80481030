"""Every kind of table file, told apart by its content, as a header and chunks of cells."""

from __future__ import annotations

import itertools
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from gecpgm.io.tables.arff import read_arff
from gecpgm.io.tables.delimited import split_lines
from gecpgm.io.tables.excel import read_workbook
from gecpgm.io.tables.locating import IsValue, RawTable, find_table
from gecpgm.io.tables.options import ReadOptions
from gecpgm.io.tables.parquet import read_parquet
from gecpgm.io.tables.streams import Source, open_bytes, open_lines

# The bytes that each binary format starts with.
_PARQUET, _XLSX, _XLS = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@contextmanager
def open_table(
    source: Source,
    options: ReadOptions,
    expected: Collection[str],
    every_row: IsValue | None = None,
) -> Iterator[RawTable]:
    """`every_row` is for prediction, where whatever might be a row must get an answer."""
    with open_bytes(source) as (head, stream), ExitStack() as stack:
        if head.startswith((_PARQUET, _XLSX, _XLS)):
            if not stream.seekable():
                spool = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, spool)
                spool.seek(0)
                stream = spool
            if head.startswith(_PARQUET):
                yield read_parquet(stream)
            else:
                zipped = head.startswith(_XLSX)
                yield read_workbook(stream, zipped, options.sheet, expected, every_row)
            return
        lines = stack.enter_context(open_lines(head, stream, options.encoding))
        opening = []  # up to the first line that is neither blank nor an ARFF comment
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
