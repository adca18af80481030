"""One column of a table file: text whose type is inferred, or values of a declared type."""

from __future__ import annotations

import datetime
import re
from collections import ChainMap
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from gecpgm.common.types import Bools, Ints
from gecpgm.data.spelling import DECIMAL, MISSING, Convention, category_key, narrow
from gecpgm.data.text import Text, is_text, without_missing
from gecpgm.io.tables.options import ReadOptions, note


def cells_of(name: str, raw: np.ndarray | pd.Series, lines: Ints, options: ReadOptions) -> Column:
    given = Convention(options.decimal, None, options.keep_case, options.missing_in(name))
    if isinstance(raw, pd.Series):
        return Declared(name, raw.reset_index(drop=True), lines, given)
    return Cells(name, raw, lines, given)


class Spelling(NamedTuple):
    """How a column writes its categories, so that every chunk of it can be read alike."""

    missing: set[str]
    is_whole: bool  # all are whole numbers, to which pandas adds ".0" if one is missing
    keep_case: bool
    usual: dict[str, str]  # each category's commonest spelling, by its key


@dataclass
class Declared:
    """A column whose type the file declares, as Parquet, ARFF and Excel do."""

    name: str
    raw: pd.Series
    lines: Ints
    given: Convention

    def values(self) -> pd.Series:
        return without_missing(self.raw, self.given.missing)

    def spelling(self) -> None:
        """A declared value has no variants."""

    def categories(self, spelling: Spelling | None = None) -> np.ndarray:
        text = self.text()
        return np.where(self.values().isna().to_numpy() | (text == ""), np.array(None), text)

    def as_cells(self, rows: Bools | slice = slice(None)) -> Cells:
        """Return the column as text to be parsed, with the cells outside `rows` left empty."""
        texts = np.full(len(self.raw), "", np.dtypes.StringDType())
        texts[rows] = [
            v.decode(errors="replace") if isinstance(v, bytes) else str(v)
            for v in self.raw[rows].astype(object).where(self.raw[rows].notna(), "")
        ]
        return Cells(self.name, texts, self.lines, self.given)

    def decimal_marks(self) -> set[str]:
        return self.as_cells(is_text(self.raw)).decimal_marks()

    def numbers(self, marks: set[str], separator: str = "", learned: str | None = None) -> Any:
        return self._typed(False, lambda text: pd.Series(text.numbers(marks, separator, learned)))

    def dates(self, day_first: bool | None = None) -> tuple[pd.Series, bool | None]:
        return self._typed(True, lambda text: text.dates(day_first)[0]), day_first

    def _typed(self, dated: bool, parse: Callable[[Cells], pd.Series]) -> pd.Series:
        """Return the column as dates if `dated`, or else as numbers.

        A cell of another type is parsed as text, so that an error can name its line.
        """
        values = self.values()
        if values.dtype.kind != "O":
            return values
        values = values.astype(object)
        is_date = np.array([isinstance(v, datetime.date) for v in values], dtype=bool)
        odd = (is_text(values) | (is_date != dated)) & values.notna().to_numpy()
        return values.mask(odd, parse(self.as_cells(odd)).astype(object)).infer_objects()

    def text(self) -> np.ndarray:
        """Return the cells as strings for an ID or a label, with 1.0 written as 1."""
        codes, distinct = pd.factorize(self.raw)
        whole = (
            int(v) if isinstance(v, float) and v.is_integer() else v
            for v in distinct.astype(object)
        )
        return np.array([*map(str, whole), ""], dtype=object)[codes]


def _is_heterozygote(text: str) -> bool:
    return len(text) == 2 and text[0] != text[1] and text[0] == text[1].upper()


def _word(text: str) -> str:
    return text.casefold().rstrip(".")


def _without_zeros(text: str) -> str:
    """Return a whole number that is spelled like 1.0 as 1, and any other text as it is."""
    short = category_key(text, keep_case=True)
    return short if short.lstrip("+-").isdecimal() else text


class Cells(Text):
    """A column of text from a table file, to be parsed as numbers, dates or categories."""

    place = "on line"
    stray = (
        "holds numbers, but also {}. Correct it, name it with --missing, "
        "or fit with the column as --categorical."
    )
    mark_advice = "Say which is the decimal mark with --decimal."
    date_advice = "Write dates as 2024-12-31, or fit with --ignore or --categorical."

    def values(self) -> pd.Series:
        texts = pd.Series(self.text(), dtype=object)
        return without_missing(texts.where(texts != "", None), self.given.missing)

    def as_cells(self) -> Cells:
        return self

    def spelling(self) -> Spelling:
        """Return how these cells write their categories."""
        distinct, missing = self._factorized.texts, set(MISSING)
        if "+" in distinct:
            missing -= {"-", "--"}
        others = [text for text in distinct if text.casefold() not in MISSING]
        if len(others) > 2 and all(re.fullmatch("[A-Z][A-Za-z]", text) for text in others):
            missing.remove("na")  # Namibia, North America or sodium
        present = compress(distinct, ~self._among(missing))
        is_whole = all(_without_zeros(text).lstrip("+-").isdecimal() for text in present)
        keep_case = self.given.keep_case or any(map(_is_heterozygote, distinct))  # AA is not Aa
        spelling = Spelling(missing, is_whole, keep_case, {})
        self._usual(spelling, spelling.usual)
        return spelling

    def _usual(self, spelling: Spelling, usual: MutableMapping[str, str]) -> list[str]:
        """Return each distinct cell's usual spelling, and add new categories to `usual`."""
        texts = self._factorized.texts
        if spelling.is_whole:
            texts = [_without_zeros(text) for text in texts]
        # A code keeps its digits: 1.1 and 1.10 are two sections, or two versions.
        keys = [
            text if DECIMAL.fullmatch(text) else category_key(text, spelling.keep_case)
            for text in map(narrow, texts)
        ]
        for i in np.argsort(-self._counts, kind="stable"):
            usual.setdefault(keys[i], texts[i])
        return [usual[key] for key in keys]

    def categories(self, spelling: Spelling | None = None) -> np.ndarray:
        """Return each row's category, or None. Variant spellings become the commonest one."""
        (codes, distinct), spelling = self._factorized, spelling or self.spelling()
        usual = self._usual(spelling, ChainMap({}, spelling.usual))
        levels = np.where(self._among(spelling.missing), np.array(None), np.array(usual, object))
        for text, level in zip(distinct, levels, strict=True):
            if level and text != level and _word(text) == _word(level):
                note(
                    f"Column {self.name!r}: read {text!r} as {level!r}; "
                    "--keep-case keeps such spellings apart."
                )
                break
        return levels[codes]

    def text(self) -> np.ndarray:
        """Return the cells as strings, stripped but not parsed, as an ID column needs."""
        return np.strings.strip(self.raw).astype(object)


Column: TypeAlias = Cells | Declared


def spelled(cells: Column, **convention: Any) -> Any:
    """Return a column with some parts of its convention replaced."""
    return replace(cells, given=replace(cells.given, **convention))
