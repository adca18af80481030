"""One column of a table file: text whose type is inferred, or values of a declared type."""

from __future__ import annotations

import datetime
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gecpgm.common.types import Bools, Ints
from gecpgm.data.matching import is_text, without_missing
from gecpgm.data.spelling import DECIMAL, MISSING, Convention, category_key, narrow
from gecpgm.data.text import Text
from gecpgm.io.tables.options import ReadOptions, note


def cells_of(
    name: str, raw: np.ndarray | pd.Series, lines: Ints, options: ReadOptions
) -> Cells | Declared:
    given = Convention(options.decimal, None, options.keep_case, options.missing_in(name))
    if isinstance(raw, pd.Series):
        return Declared(name, raw.reset_index(drop=True), lines, given)
    return Cells(name, raw, lines, given)


@dataclass
class Declared:
    """A column whose type the file declares, as Parquet, ARFF and Excel do."""

    name: str
    raw: pd.Series
    lines: Ints
    given: Convention

    def take(self, rows: Bools) -> Declared:
        return replace(self, raw=self.raw[rows].reset_index(drop=True), lines=self.lines[rows])

    def values(self) -> pd.Series:
        return without_missing(self.raw, self.given.missing)

    def absent(self) -> Bools:
        return np.asarray(self.values().isna() | (self.text() == ""))

    def categories(self) -> np.ndarray:
        return np.where(self.absent(), np.array(None), self.text())

    def as_cells(self, rows: Bools) -> Cells:
        """Return the column as text to be parsed, with the cells outside `rows` left empty."""
        texts = np.full(len(rows), "", np.dtypes.StringDType())
        texts[rows] = [
            v.decode(errors="replace") if isinstance(v, bytes) else str(v)
            for v in self.raw[rows].astype(object).where(self.raw[rows].notna(), "")
        ]
        return Cells(self.name, texts, self.lines, self.given)

    def numbers_or_dates(self, dated: bool, learned: Convention, marks: set[str]) -> pd.Series:
        """Return the column as dates if `dated`, or else as numbers.

        A cell of another type is parsed as text, so that an error can name its line.
        """
        values = without_missing(self.values(), learned.missing)
        if values.dtype.kind != "O":
            return values
        values = values.astype(object)
        is_date = np.array([isinstance(v, datetime.date) for v in values], dtype=bool)
        odd = (is_text(values) | (is_date != dated)) & values.notna().to_numpy()
        text = self.as_cells(odd)
        if dated:
            parsed = text.dates(learned.day_first)[0].astype(object)
        else:
            parsed = pd.Series(text.numbers(marks, learned=learned.decimal), dtype=object)
        return values.mask(odd, parsed).infer_objects()

    def text(self) -> np.ndarray:
        """Return the cells as strings for an ID or a label, with 1.0 written as 1."""
        cells = self.raw.astype(object).where(self.raw.notna(), "")
        whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in cells)
        return np.array([str(v) for v in whole], dtype=object)


def _is_heterozygote(text: str) -> bool:
    return len(text) == 2 and text[0] != text[1] and text[0] == text[1].upper()


def _without_needless_zeros(texts: list[str], absent: Bools) -> list[str]:
    """Return the texts with "1.0" shortened to "1", if all of them are whole numbers.

    pandas writes integers with ".0" when their column has a missing value.
    """
    short = [category_key(text, keep_case=True) for text in texts]
    present = (text for text, gone in zip(short, absent, strict=True) if not gone)
    return short if all(text.lstrip("+-").isdecimal() for text in present) else texts


class Cells(Text):
    """A column of text from a table file, to be parsed as numbers, dates or categories."""

    place = "on line"
    stray = (
        "holds numbers, but also {}. Correct it, name it with --missing, "
        "or fit with the column as --categorical."
    )
    mark_advice = "Say which is the decimal mark with --decimal."
    date_advice = "Write dates as 2024-12-31, or fit with --ignore or --categorical."

    def take(self, rows: Bools) -> Cells:
        return replace(self, raw=self.raw[rows], lines=self.lines[rows])

    def values(self) -> pd.Series:
        texts = pd.Series(self.text(), dtype=object)
        return without_missing(texts.where(texts != "", None), self.given.missing)

    def keeps_case(self) -> bool:
        """Return whether letter case distinguishes categories, as in the genotypes AA and Aa."""
        distinct = self._factorized.texts
        return self.given.keep_case or any(map(_is_heterozygote, distinct))

    def absent(self) -> Bools:
        """Return a mask of the missing cells, when the column is read as categories."""
        return self._absent_levels()[self._factorized.codes]

    def _absent_levels(self) -> Bools:
        distinct = self._factorized.texts
        spellings = set(MISSING)
        if "+" in distinct:
            spellings -= {"-", "--"}
        others = [text for text in distinct if text.casefold() not in MISSING]
        if len(others) > 2 and all(re.fullmatch("[A-Z][A-Za-z]", text) for text in others):
            spellings.remove("na")  # Namibia, North America or sodium
        return self._among(spellings)

    def categories(self) -> np.ndarray:
        """Return each row's category, or None. Variant spellings become the commonest one."""
        codes, distinct = self._factorized
        absent = self._absent_levels()
        spellings = _without_needless_zeros(distinct, absent)
        keep_case = self.keeps_case()
        # A code keeps its digits: 1.1 and 1.10 are two sections, or two versions.
        keys = [
            text if DECIMAL.fullmatch(text) else category_key(text, keep_case)
            for text in map(narrow, spellings)
        ]
        usual: dict[str, str] = {}
        for i in np.argsort(-self._counts, kind="stable"):
            usual.setdefault(keys[i], spellings[i])
        levels = [None if gone else usual[k] for k, gone in zip(keys, absent, strict=True)]
        self._note_merged_words([(t, v) for t, v in zip(distinct, levels, strict=True) if v])
        return np.array(levels, dtype=object)[codes]

    def _note_merged_words(self, readings: list[tuple[str, str]]) -> None:
        for text, level in readings:
            if text != level and text.casefold().rstrip(".") == level.casefold().rstrip("."):
                note(
                    f"Column {self.name!r}: read {text!r} as {level!r}; "
                    "--keep-case keeps such spellings apart."
                )
                return

    def text(self) -> np.ndarray:
        """Return the cells as strings, stripped but not parsed, as an ID column needs."""
        return np.strings.strip(self.raw).astype(object)
