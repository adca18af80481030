"""Splitting delimited text, such as CSV, into rows of cells.

The standard library's reader does the splitting. Unlike pandas's it tells each row's line, and
leaves rows of unequal length for the caller to judge.
"""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from gecpgm.io.tables.header import (
    NUMBER,
    is_missing,
    leading,
)
from gecpgm.io.tables.options import MAX_COLUMNS, MAX_LINE, name_key

Row = tuple[int, list[Any]]  # a line number, and the cells

_SEPARATORS = "\t;|, "  # of two that fit equally well, the earlier is less likely to be chance
_HEAD_LINES, _HEAD_CHARACTERS = 200, 2**20  # the most from which the separator is told
_HEADER_ROWS = 50  # those searched for a known column name
# A separator scores the share of lines that it splits evenly. Except:
_ONE_COLUMN = 0.6  # the score of not splitting at all
_SPACE_DISCOUNT = 0.7  # spaces also occur within cells
# A line with more separators is refused. The factor allows for separators within quotes.
_MAX_SEPARATORS = 4 * MAX_COLUMNS


def split_lines(
    lines: Iterator[str], separator: str | None, expected: Collection[str]
) -> tuple[str, Iterator[Row]]:
    """Return a text file's separator, guessed if not given, and its rows of cells.

    `expected` holds the known column names, as `name_key` normalises them.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    head = leading(lines, _HEAD_LINES, _HEAD_CHARACTERS, len)
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*', head[0].strip("\r\n"), re.IGNORECASE):
        separator, head[0] = separator or declared[1], "\n"
    separator = separator or max(
        _SEPARATORS, key=lambda mark: _separator_score(head, mark, expected)
    )
    return separator, _rows(itertools.chain(head, lines), separator)


def _separator_score(
    head: list[str], separator: str, expected: Collection[str]
) -> tuple[bool, float]:
    """Score a candidate separator: whether it yields a known name, then how evenly it splits."""
    try:
        rows = [row for row in _reader(head, separator) if any(map(str.strip, row))]
    except csv.Error:
        return False, 0.0
    widths = Counter(map(len, rows))
    count, width = max(((n, width) for width, n in widths.items()), default=(0, 1))
    if width == 1:
        return False, _ONE_COLUMN * (separator == ",")
    count += len(rows[0]) == width - 1 > 1  # R's header has no field for the row names
    named = any(
        name_key(cell) in expected
        for row in rows[:_HEADER_ROWS]
        if len(row) >= width - 1
        for cell in row
    )
    return named, count / len(rows) * (_SPACE_DISCOUNT if separator == " " else 1)


def _reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _rows(lines: Iterator[str], separator: str) -> Iterator[Row]:
    ended, record = False, []  # the lines of the row that is being read

    def watched() -> Iterator[str]:
        nonlocal ended
        for line in lines:
            if len(line) > MAX_COLUMNS and line.count(separator) > _MAX_SEPARATORS:
                raise ValueError(f"The file has more than the limit of {MAX_COLUMNS:,} columns.")
            record.append(line)
            yield line
        ended = True

    reader, start, width = _reader(watched(), separator), 1, 0
    try:
        for row in reader:
            if ended:  # the reader looks past the last line only when it is inside quotes
                raise csv.Error
            if len(record) > 1 and _are_rows(record, separator, {width, len(row)}):
                raise ValueError(
                    f'Line {start} opens a quote (") that closes only on line {reader.line_num}, '
                    "though each of these lines looks like a row. Remove the quote, or write "
                    'such a cell as "12"" rod". If the lines are one cell, join them.'
                )
            if row and not width and separator != " " and '"' not in record[0]:
                # Other tools keep a header's spaces.
                row = record[0].rstrip("\r\n").split(separator)
            yield start, row
            start, width = reader.line_num + 1, len(row) or width
            record.clear()
    except csv.Error:
        raise ValueError(f"Line {start} opens a quote that is not closed.") from None


def _are_rows(lines: list[str], separator: str, widths: set[int]) -> bool:
    """Return whether a quoted cell of several lines is really rows joined by a stray quote.

    The first line, the last and most others have the table's width. Prose that happens to have
    it too differs from line to line in whether a space follows the separator.
    """
    mark = re.escape(separator)
    quoted = re.compile(rf'(?<![^{mark} ])"([^"]|"")*"(?![^{mark}\r\n])')
    split = [quoted.sub("?", line.strip("\r\n")).split(separator) for line in lines if line.strip()]
    width = len(split[0])
    rows = [cells for cells in split if len(cells) == width]
    if width == 1 or width not in widths or len(split[-1]) != width or len(rows) <= len(split) / 2:
        return False
    for column in zip(*rows, strict=True):
        cells = [cell for cell in column if not is_missing(cell)]
        if len({cell.startswith(" ") for cell in cells}) > 1:
            return False
        # One separator a line is often chance, so two columns must also agree on numbers.
        is_mixed = len({bool(NUMBER.fullmatch(cell)) for cell in cells}) > 1
        if width == 2 and is_mixed and '"' not in "".join(cells):
            return False
    return True
