"""A file's column: text to be guessed, or values of a declared type."""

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
    given = Convention(options.decimal, None, options.keep_case, tuple(options.missing))
    if isinstance(raw, pd.Series):
        return Declared(name, raw.reset_index(drop=True), lines, given)
    return Cells(name, raw, lines, given)


@dataclass
class Declared:
    """A column whose file gives its type, which is believed."""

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
        """Some rows as text to be parsed; the others are left empty."""
        texts = np.full(len(rows), "", np.dtypes.StringDType())
        texts[rows] = [
            v.decode(errors="replace") if isinstance(v, bytes) else str(v)
            for v in self.raw[rows].astype(object).where(self.raw[rows].notna(), "")
        ]
        return Cells(self.name, texts, self.lines, self.given)

    def measured(self, dated: bool, learned: Convention, marks: set[str]) -> pd.Series:
        """Numbers or dates. A cell of another type is parsed, so that an error names its line."""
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
        """The cells as text, for an ID or a label."""
        cells = self.raw.astype(object).where(self.raw.notna(), "")
        whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in cells)
        return np.array([str(v) for v in whole], dtype=object)


def _is_heterozygote(text: str) -> bool:
    return len(text) == 2 and text[0] != text[1] and text[0] == text[1].upper()


def _without_needless_zeros(texts: list[str], absent: Bools) -> list[str]:
    """Write 1.0 as 1 if all are whole numbers, to which a gap in a column makes pandas add .0."""
    short = [category_key(text, keep_case=True) for text in texts]
    present = (text for text, gone in zip(short, absent, strict=True) if not gone)
    return short if all(text.lstrip("+-").isdecimal() for text in present) else texts


class Cells(Text):
    """A column of delimited text."""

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
        """Whether letter case tells categories apart, as it does genotypes such as Aa."""
        distinct = self._factorized.texts
        return self.given.keep_case or any(map(_is_heterozygote, distinct))

    def absent(self) -> Bools:
        """For each row, whether its cell is missing when read as a category."""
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
        """Text or None; spellings of one category take the commonest form."""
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
        """The cells as they stand, for an ID."""
        return np.strings.strip(self.raw).astype(object)
