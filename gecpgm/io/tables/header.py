"""Telling a header from data, and an exported index from a feature."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from gecpgm.data.spelling import MISSING_AMONG_NUMBERS, is_date, tidy
from gecpgm.io.tables.options import name_key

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
