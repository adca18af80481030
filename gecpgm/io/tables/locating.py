"""Splitting text into rows, and finding the table among them.

The standard library's reader does the splitting. Unlike pandas's it tells each row's line, and
leaves rows of unequal length for the caller to judge.
"""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats, Ints
from gecpgm.data.spelling import MISSING_AMONG_NUMBERS, is_date, tidy
from gecpgm.io.tables.options import MAX_COLUMNS, MAX_LINE, name_key, note

NUMBER = re.compile(r"\W*\d[\d\W]*(e[+-]?\d+)?", re.IGNORECASE)  # loosely: also 12% and 10:30
_PLAIN = re.compile(r"[+-]?\d+(\.\d+)?")
_NAME = re.compile(r"[a-z_]+")
_UNIT = re.compile(r"\[\D*\]|\(\D*\)")
_SERIES = 3  # this many numbers in equal steps are names, such as years

# What pandas and readr call a column that came without a name.
_UNNAMED = re.compile(r"|Unnamed: ?\d+(\.\d+)*|\.\.\.\d+")
_ROW_NAMES = re.compile(r"row[._ ]?names?|__index_level_\d+__|__null_dask_index__", re.IGNORECASE)
# Exporters use these names too, but so might a feature, so the cells are checked as well.
_ROW_NUMBERS = re.compile(r"index|level_0|row[._ ]?(id|nr|num|number)", re.IGNORECASE)
_FIRST_UNNAMED = re.compile(r"X(\.\d+)?|X1|V1|_c0|row")  # by R and Spark, whatever it holds

Row = tuple[int, list[Any]]  # a line number, and the cells

_SEPARATORS = "\t;|, "  # of two that fit equally well, the earlier is less likely to be chance
_HEAD_LINES, _HEAD_CHARACTERS = 200, 2**20  # the most from which the separator is told
_HEADER_ROWS = 50  # those searched for a known column name
# A separator scores the share of lines that it splits evenly. Except:
_ONE_COLUMN = 0.6  # the score of not splitting at all
_SPACE_DISCOUNT = 0.7  # spaces also occur within cells
# A line with more separators is refused. The factor allows for separators within quotes.
_MAX_SEPARATORS = 4 * MAX_COLUMNS

_CELLS_A_CHUNK = 2**18  # bounds the memory that prediction takes
_TEXT = np.dtypes.StringDType()
_HEAD_ROWS, _HEAD_CELLS = 60, 2**18  # the most that are searched for the header
_MOST_LINES = 20  # that a note lists
_NAMED_SHARE = 0.75  # a header names this share of the columns; a title fills fewer
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal)\W*", re.IGNORECASE)
_REMARK = re.compile(r"[#*]+ |(source|note)s?: ", re.IGNORECASE)

# Given when no possible row may be skipped: whether a column, by name, could hold a cell.
IsValue = Callable[[str, str], bool]


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in MISSING_AMONG_NUMBERS


def _is_number_or_date(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or is_date(cell)


def looks_like_data(first: list[str], below: list[list[str]], expected: Collection[str]) -> bool:
    """Return whether a table's first row looks like the data below it, and not like a header.

    A word above numbers, or a known name, makes it a header. Otherwise each cell votes by whether
    it is typical of its column, and numbers in equal steps, such as years, abstain.
    """
    if len(expected) > 1 and set(expected) <= set(map(name_key, first)):
        return False
    others, number_votes, word_votes = [row for row in below if row != first], 0, 0
    for j, cell in enumerate(map(tidy, first)):
        column = [tidy(row[j]) for row in others if j < len(row) and not is_missing(row[j])]
        holds_numbers = sum(map(_is_number_or_date, column)) > len(column) / 2
        if is_missing(cell):
            continue
        if _is_number_or_date(cell) and (holds_numbers or not others):
            number_votes += 2 * _is_typical_number(cell, column)
        elif cell in column:
            word_votes += name_key(cell) not in expected
        elif holds_numbers or name_key(cell) in expected:
            return False
        elif column:
            is_only_name = _NAME.fullmatch(cell) and not any(map(_NAME.fullmatch, column))
            word_votes -= bool(is_only_name) or len(set(column)) <= len(column) / 2
    return word_votes + (0 if _is_series(first) else number_votes) > 0


def _is_typical_number(cell: str, column: list[str]) -> bool:
    """Return whether a number or a date matches its column's format and lies near its values."""
    if column and _form(cell) not in set(map(_form, column)):
        return False
    numbers = [float(text) for text in column if _PLAIN.fullmatch(text)]
    if not (numbers and _PLAIN.fullmatch(cell)):
        return True
    margin = max(2 * np.ptp(numbers), abs(np.median(numbers)) / 2, 1)
    return bool(min(numbers) - margin <= float(cell) <= max(numbers) + margin)


def _form(cell: str) -> str:
    """Return the punctuation pattern of a number or a date, such as "9:9" for "10:30"."""
    return re.sub(r"[\w.,]+", "9", cell.lstrip("+-"))


def _is_series(row: list[str]) -> bool:
    numbers = [float(cell) for cell in row if re.fullmatch(r" *\d+(\.\d+)? *", cell)]
    steps = np.diff(numbers)
    is_even = len(numbers) >= _SERIES and steps[0] > 0 and np.allclose(steps, steps[0])
    return bool(is_even) or numbers == [0, 1]  # pandas numbers unnamed columns from 0


def are_units(row: list[str], below: list[list[str]]) -> bool:
    """Return whether a row holds only units in brackets, such as "[kg]", unlike the rows below."""
    units = {j: cell.strip() for j, cell in enumerate(row) if not is_missing(cell)}
    later = (cells[j].strip() for cells in below for j in units if j < len(cells))
    are_bracketed = bool(units) and all(map(_UNIT.fullmatch, units.values()))
    return are_bracketed and not any(map(_UNIT.fullmatch, later))


def may_be_index(name: str) -> bool:
    """Return whether pandas, R or Spark might give this column name to an exported index."""
    patterns = _UNNAMED, _ROW_NAMES, _ROW_NUMBERS, _FIRST_UNNAMED
    return any(pattern.fullmatch(name) for pattern in patterns)


def is_index(names: Sequence[str], j: int, cells: Sequence[str], n_rows: int) -> bool:
    """Return whether column j, whose name passes `may_be_index`, is an exported index.

    `cells` are some or all of its `n_rows`.
    """
    name, is_leading = names[j], all(map(may_be_index, names[:j]))
    if _ROW_NAMES.fullmatch(name) or (is_leading and _UNNAMED.fullmatch(name)):
        return True
    if not all(cell.isdecimal() for cell in cells):
        return False
    numbers = sorted(map(int, cells))
    counts_rows = is_leading and numbers[-1] < n_rows + min(numbers[0], 1)
    if _FIRST_UNNAMED.fullmatch(name) and not counts_rows:
        return False
    return len(set(numbers)) == len(numbers)


def leading(items: Iterator[Any], most: int, budget: int, size: Callable[[Any], int]) -> list[Any]:
    """Take up to `most` items, but stop once their sizes add up to more than `budget`."""
    head = []
    for item in itertools.islice(items, most):
        head.append(item)
        budget -= size(item)
        if budget < 0:
            break
    return head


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
