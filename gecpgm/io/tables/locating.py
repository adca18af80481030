"""Finding the table among a file's rows: past titles, blank rows and footnotes."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats, Ints
from gecpgm.data.spelling import tidy
from gecpgm.io.tables.delimited import Row
from gecpgm.io.tables.header import (
    NUMBER,
    are_units,
    leading,
    looks_like_data,
)
from gecpgm.io.tables.options import MAX_COLUMNS, name_key, note

_CELLS_A_CHUNK = 2**18  # bounds the memory that prediction takes
_TEXT = np.dtypes.StringDType()
_HEAD_ROWS, _HEAD_CELLS = 60, 2**18  # the most that are searched for the header
_MOST_LINES = 20  # that a note lists
_NAMED_SHARE = 0.75  # a header names this share of the columns; a title fills fewer
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal)\W*", re.IGNORECASE)
_REMARK = re.compile(r"[#*]+ |(source|note)s?: ", re.IGNORECASE)

# Given when no possible row may be skipped: whether a column, by name, could hold a cell.
IsValue = Callable[[str, str], bool]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table file, stored by column, with their line numbers."""

    lines: Ints
    # An array is text whose type must be inferred. A Series has the type that its file declares.
    columns: list[np.ndarray | pd.Series]
    weights: Floats | None = None  # the rows' own, in ARFF

    @staticmethod
    def join(chunks: list[Chunk]) -> Chunk:
        """Return the rows of several chunks, which are emptied to save memory."""
        if not chunks:
            raise ValueError("The file has a header but no rows.")
        columns: list[np.ndarray | pd.Series] = []
        while chunks[0].columns:
            parts: list[Any] = [chunk.columns.pop(0) for chunk in chunks]
            if any(isinstance(part, pd.Series) for part in parts):
                columns.append(pd.concat(map(pd.Series, parts), ignore_index=True))
            else:
                columns.append(np.concatenate(parts))
        weights = [np.ones(len(c.lines)) if c.weights is None else c.weights for c in chunks]
        return Chunk(np.concatenate([c.lines for c in chunks]), columns, np.concatenate(weights))

    def take(self, rows: Ints) -> Chunk:
        columns = [c.take(rows) if isinstance(c, pd.Series) else c[rows] for c in self.columns]
        weights = None if self.weights is None else self.weights[rows]
        return Chunk(self.lines[rows], columns, weights)


class Part(NamedTuple):
    """Some rows that any process can read, as often as it needs."""

    name: str  # of their file, for errors
    n_rows: int
    read: Callable[[], Chunk]


@dataclass(frozen=True)
class RawTable:
    """An opened table file: its column names, and its unparsed rows in chunks."""

    names: list[str]  # "" where the header is blank
    chunks: Iterator[Chunk]
    separator: str = ","
    categorical: set[int] = field(default_factory=set)  # declared so by the file
    index: set[int] = field(default_factory=set)  # the columns that the file says name its rows
    has_header: bool = True
    header: Sequence[str] = ()  # the names as the file spells them
    parts: Sequence[Part] = ()  # the same rows again, if the format can be read in any order


def _filled(row: list[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def rows_a_chunk(width: int) -> int:
    return max(1, _CELLS_A_CHUNK // max(width, 1))


def _chunked(rows: Iterator[Row], width: int) -> Iterator[Chunk]:
    while batch := list(itertools.islice(rows, rows_a_chunk(width))):
        lines, cells = zip(*batch, strict=True)
        yield Chunk(np.array(lines), [np.array(texts, _TEXT) for texts in zip(*cells, strict=True)])


def find_table(
    rows: Iterator[Row],
    expected: Collection[str],
    separator: str = ",",
    *,
    has_header: bool | None = None,
    every_row: IsValue | None = None,
    gather: Callable[[Iterator[Row], int], Iterator[Chunk]] = _chunked,
) -> RawTable:
    """Find the header among a file's rows, and return the table that starts there."""
    empty: list[int] = []
    rows = _with_content(rows, empty)
    head = leading(rows, _HEAD_ROWS, _HEAD_CELLS, lambda row: len(row[1]))
    if not head:
        raise ValueError("The file is empty.")
    if has_header is False:
        widths = Counter(len(cells) for _, cells in head)
        width = max(widths, key=lambda width: (widths[width], width))
        start, header, below = 0, [f"column {j + 1}" for j in range(width)], head
    else:
        start, header, below = _split_at_header(head, expected, is_certain=bool(has_header))
    names = check_names([tidy(cell) for cell in header])

    def body() -> Iterator[Row]:
        regular = _data_rows(itertools.chain(below, rows), header, every_row)
        yield from _without_totals(regular, every_row)
        if every_row and (skipped := [line for line in empty if line > start]):
            note(f"Skipped wholly empty lines: {listing(skipped, _MOST_LINES)}.")

    chunks = gather(body(), len(names))
    return RawTable(names, chunks, separator, has_header=has_header is not False, header=header)


def _split_at_header(
    head: list[Row], expected: Collection[str], is_certain: bool
) -> tuple[int, list[str], list[Row]]:
    """Return the header's line, its cells, and the rows of data below it."""
    at = _header_position([cells for _, cells in head], expected)
    (line, header), below = head[at], head[at + 1 :]
    rows = [cells for _, cells in below]
    if _start_with_row_names(rows, len(header)):
        header = ["", *header]
    if not is_certain and looks_like_data(header, rows, expected):
        raise ValueError(
            f"The file seems to have no header: line {line} holds {listing(header)}, which looks "
            "like a row of data. Pass --no-header (header=False in ReadOptions), and the columns "
            "are named 'column 1', 'column 2' and so on. If these are names, pass --header."
        )
    if at:
        note(f"Skipped {at} title row{'s' * (at > 1)} above the header on line {line}.")
    if rows and are_units(rows[0], rows[1:]):
        note(f"Skipped a row of units on line {below.pop(0)[0]}.")
    return line, header, below


def _with_content(rows: Iterator[Row], empty: list[int]) -> Iterator[Row]:
    """Yield the rows that are not blank, and append the line numbers of the others to `empty`."""
    for line, cells in rows:
        if "".join(cells).strip():
            yield line, cells
        else:
            empty.append(line)


def _start_with_row_names(rows: list[list[str]], n_names: int) -> bool:
    """Return whether each row starts with a row name that has no header field, as R writes."""
    are_wider = all(len(cells) == n_names + 1 for cells in rows)
    are_distinct = len({cells[0].strip() for cells in rows}) == len(rows)
    are_measured = any(re.fullmatch(r" *[+-]?\d*[.,]\d+ *", cells[0]) for cells in rows)
    end_filled = any(cells[-1].strip() for cells in rows)
    return are_wider and are_distinct and end_filled and not are_measured


def _lacks_only_row_names(row: list[str], below: list[str], expected: Collection[str]) -> bool:
    """Return whether `row` is a header that lacks only a name for the index, as pandas writes."""
    names = list(itertools.dropwhile(lambda cell: not cell.strip(), row))
    if _filled(names) < len(names) or any(name_key(cell) in expected for cell in below):
        return False
    if any(name_key(cell) in expected for cell in names):
        return len(below) - len(row) in (0, 1)
    return len(names) == len(below) - 1 and any(map(NUMBER.fullmatch, below))


def _header_position(head: list[list[str]], expected: Collection[str]) -> int:
    """Return the position of the header among a file's first rows.

    It is the first row that fills most columns; a row with a known column name is preferred.
    """
    use = Counter(j for cells in head for j, cell in enumerate(cells) if cell.strip())
    width = sum(1 for count in use.values() if count > len(head) / 2)
    full = [
        i
        for i, cells in enumerate(head)
        if _filled(cells) >= max(_NAMED_SHARE * width, min(width, 2))
        or (i + 1 < len(head) and _lacks_only_row_names(cells, head[i + 1], expected))
    ]
    full = [i for i in full if not head[i][0].startswith("# ") or len(head[i]) == len(head[-1])]
    named = [i for i in full if any(name_key(cell) in expected for cell in head[i])]
    if not named and full:
        # A title with a separator in it is still narrower than the header below it.
        named = [i for i in full if len(head[i]) >= min(len(cells) for cells in head[-3:]) - 1]
    return (named or full or [0])[0]


def check_names(names: list[str]) -> list[str]:
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"The file has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"The header names more than one column {listing(repeated)}. Rename them.")
    return names


def _data_rows(rows: Iterator[Row], header: list[str], every_row: IsValue | None) -> Iterator[Row]:
    """Yield rows padded to the header's width, skipping remarks and repeated headers."""
    width, short, skipped = len(header), [], []
    remarks: list[Row] = []  # a lone cell of words is a footnote, unless more rows follow
    for line, cells in rows:
        if cells == header and width > 1:
            skipped.append(line)
            continue
        if len(cells) > width and _filled(cells[width:]):
            raise ValueError(
                f"Line {line} has {len(cells)} fields, but the header has {width}. "
                "Is a separator inside a value that is not quoted?"
            )
        if width > 2 and _is_remark(cells, header[0], every_row):
            if cells[0].startswith("#"):
                skipped.append(line)
            else:
                remarks.append((line, cells))
            continue
        for number, kept in (*remarks, (line, cells)):
            if len(kept) < width:
                short.append(number)
            yield number, kept if len(kept) == width else (kept + [""] * width)[:width]
        remarks.clear()
    if skipped:
        note(f"Skipped a comment or a repeated header on line {listing(skipped, _MOST_LINES)}.")
    if remarks:
        note(f"Skipped a footnote on line {listing(line for line, _ in remarks)}.")
    if short:
        note(f"Lines with too few fields were filled out with missing values: {listing(short)}.")


def _is_remark(cells: list[str], first: str, every_row: IsValue | None) -> bool:
    lone = not "".join(cells[1:]).strip() and (len(cells) == 1 or " " in cells[0].strip())
    if not (lone and every_row):
        return lone
    # In prediction, skip only a line that is marked as a remark or that cannot be a row.
    return bool(len(cells) == 1 and _REMARK.match(cells[0])) or not every_row(first, cells[0])


def _without_totals(rows: Iterator[Row], every_row: IsValue | None) -> Iterator[Row]:
    """Yield the rows, dropping a last row of totals unless `every_row` is given.

    Such a row starts with a word like "Total", as no other row does, and then has only numbers.
    """
    held, n_headed = None, 0
    for row in rows:
        if held:
            yield held
        filled = (text for cell in row[1] if (text := cell.strip()))
        headed = bool(_TOTAL.fullmatch(next(filled)))
        n_headed += headed
        held = row if headed and n_headed == 1 and all(map(NUMBER.fullmatch, filled)) else None
        if not held:
            yield row
    if held and every_row:
        note(f"Line {held[0]} looks like a row of totals, and is read like any other.")
        yield held
    elif held:
        note(f"Skipped a row of totals on line {held[0]}.")
