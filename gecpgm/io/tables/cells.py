"""Cells of text as numbers, dates or categories."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gecpgm._types import Bools, Floats, Ints
from gecpgm.io.tables.dates import is_date, parse_dates
from gecpgm.io.tables.locating import TEXT
from gecpgm.io.tables.names import narrow, tidy
from gecpgm.io.tables.options import ReadOptions, note

_MISSING = frozenset(
    "|?|na|n/a|n.a.|nan|null|(null)|<na>|nat|\\n|.|-|--|\u2013|\u2014|"  # noqa: SIM905
    "#n/a|#na|#null!|#value!|#div/0!|#ref!|#num!".split("|")
)
_MISSING_AMONG_NUMBERS = _MISSING | {"none", "nil", "missing", "unknown"}
_ORNAMENTS = re.compile(r"^'|[$\u20ac\u00a3\u00a5]|(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_FULL_STOP = re.compile(r"(?<=\w\w)\.$")
_DECIMAL = re.compile(r"[+-]?\d+[.,]\d+(e[+-]\d+)?")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}}|\d*)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}

_QUOTED = 60  # characters of a cell that a message shows
# Numbers among words are categories if they are few, and each word has this many rows and share.
_FEW_NUMBERS, _COMMON_ROWS, _COMMON_SHARE = 10, 3, 0.05


def to_number(text: str, mark: str) -> float:
    """The number that a cell spells with this decimal mark, or NaN."""
    text, factor = _ORNAMENTS.sub("", narrow(text).replace("\u2212", "-")).strip(), 1.0
    if text.startswith("(") and text.endswith(")"):
        text, factor = text[1:-1], -1.0
    if text.endswith("%"):
        text, factor = text[:-1].strip(), factor / 100
    if re.fullmatch(r"[+-]?inf(inity)?|[+-]?\d\.\d{17}e[+-]\d+", text, re.IGNORECASE):
        return float(text)
    if not _NUMBER[mark].fullmatch(text):
        return np.nan
    return factor * float(text.replace("," if mark == "." else ".", "").replace(",", "."))


def category_key(value: Any, keep_case: bool = False) -> str:
    """What two spellings of one category share: "Yes." and "yes", or "1.0" and "1"."""
    text = narrow(tidy(value))
    if _DECIMAL.fullmatch(text):
        return f"{float(text.replace(',', '.')):.15g}"
    return text if keep_case else _FULL_STOP.sub("", text.casefold())


@dataclass
class Cells:
    """One column, with the lines that its rows came from."""

    name: str
    raw: np.ndarray
    lines: Ints
    options: ReadOptions

    @cached_property
    def _factorized(self) -> tuple[Ints, list[str]]:
        codes, distinct = pd.factorize(self.raw.astype(object), use_na_sentinel=False)
        if self.raw.dtype != TEXT:
            distinct = ["" if v != v else f"{v:.15g}" for v in distinct]
        return codes, [tidy(text) for text in distinct]

    @cached_property
    def _counts(self) -> Ints:
        return np.bincount(self._factorized[0], minlength=len(self._factorized[1]))

    def _among(self, spellings: Iterable[str]) -> Bools:
        known = {*spellings, *(category_key(text) for text in self.options.missing)}
        fold = category_key if self.options.missing else str.casefold
        return np.array([fold(text) in known for text in self._factorized[1]], dtype=bool)

    def _where(self, flagged: Bools) -> str:
        codes, distinct = self._factorized
        row = int(flagged[codes].argmax())
        return f"{distinct[codes[row]][:_QUOTED]!r} on line {self.lines[row]}"

    @cached_property
    def _plain(self) -> Floats | None:
        """The numbers, if every cell is one that Python reads, or is empty."""
        if self.raw.dtype != TEXT:
            return None if self.options.missing else self.raw
        if self.options.missing or (np.strings.find(self.raw, "_") >= 0).any():
            return None
        try:
            return np.where(self.raw == "", "nan", self.raw).astype(float)
        except ValueError:
            return None

    @cached_property
    def _readings(self) -> dict[str, Floats]:
        """Each distinct cell's number under each decimal mark."""
        absent = self._among(_MISSING_AMONG_NUMBERS)
        texts = ["" if gone else t for t, gone in zip(self._factorized[1], absent, strict=True)]
        return {mark: np.array([to_number(text, mark) for text in texts]) for mark in ".,"}

    @cached_property
    def _words(self) -> Bools:
        neither = np.isnan(self._readings["."]) & np.isnan(self._readings[","])
        return neither & ~self._among(_MISSING_AMONG_NUMBERS)

    def is_numeric(self) -> bool:
        """Whether it is meant to hold numbers, stray words notwithstanding."""
        if self._plain is not None:
            return True
        spelled = ~self._words & ~self._among(_MISSING_AMONG_NUMBERS)
        n_numbers, words = self._counts[spelled].sum(), self._counts[self._words]
        if not n_numbers:
            return bool(self._among(_MISSING).all())
        # "2, 3, 4, 5more" is a set of categories: few values, and none of the words is rare.
        common = max(_COMMON_ROWS, _COMMON_SHARE * len(self.raw))
        levels = spelled.sum() <= _FEW_NUMBERS and len(words) and words.min() >= common
        return bool(n_numbers >= words.sum() and not levels)

    def decimal_marks(self) -> set[str]:
        """The marks that some cell can only be read with."""
        if self._plain is not None:
            if self.raw.dtype != TEXT:
                return set()
            dotted = self.raw[np.strings.find(self.raw, ".") >= 0]
            settled = any(np.isnan(to_number(str(text).strip(), ",")) for text in dotted)
            return {"."} if settled else set()
        point, comma = (np.isnan(self._readings[mark]) for mark in ".,")
        return {mark for mark, only in ((".", comma & ~point), (",", point & ~comma)) if only.any()}

    def numbers(self, file_marks: set[str], separator: str) -> Floats:
        """`file_marks` settles cells such as 1,234, which read differently either way."""
        given = self.options.decimal
        marks = {given} if given else self.decimal_marks() or file_marks
        if self._plain is not None and (
            marks == {"."} or self.raw.dtype != TEXT or (np.strings.find(self.raw, ".") < 0).all()
        ):
            values = self._plain
        else:
            values = self._spelled_numbers(marks, separator)[self._factorized[0]]
        if np.isinf(values).any():
            line = self.lines[np.isinf(values).argmax()]
            raise ValueError(f"Column {self.name!r} holds infinity on line {line}.")
        return values

    def _spelled_numbers(self, marks: set[str], separator: str) -> Floats:
        point, comma = self._readings["."], self._readings[","]
        if self._words.any():
            raise ValueError(
                f"Column {self.name!r} holds numbers, but also {self._where(self._words)}. Correct "
                "it, name it with --missing, or fit with the column as --categorical."
            )
        either = ~np.isnan(point) & ~np.isnan(comma) & (point != comma)
        if len(marks) == 1:
            chosen = self._readings[next(iter(marks))]
            if (unread := np.isnan(chosen) & ~(np.isnan(point) & np.isnan(comma))).any():
                raise ValueError(
                    f"Column {self.name!r} holds {self._where(unread)}, against --decimal."
                )
            return chosen
        only_points = not any("," in text for text in self._factorized[1])
        if either.any() and not (only_points and separator != ";" and not marks):
            raise ValueError(
                f"Column {self.name!r} holds {self._where(either)}, which could have a decimal "
                "mark or a thousands mark. Say which is the decimal mark with --decimal."
            )
        return np.where(np.isnan(point), comma, point)

    @cached_property
    def _dated(self) -> Bools:
        return np.array([is_date(text) for text in self._factorized[1]], dtype=bool)

    def is_dates(self) -> bool:
        """Whether it is meant to hold dates, stray words notwithstanding."""
        present = ~self._among(_MISSING_AMONG_NUMBERS)
        return bool(self._counts[self._dated].sum() > self._counts[present].sum() / 2)

    def dates(self) -> pd.Series:
        codes, distinct = self._factorized
        advice = "Write dates as 2024-12-31, or fit with --ignore or --categorical."
        if (stray := ~self._dated & ~self._among(_MISSING_AMONG_NUMBERS)).any():
            raise ValueError(
                f"Column {self.name!r} should hold dates, but holds {self._where(stray)}. {advice}"
            )
        if not self._dated.any():
            return pd.Series(pd.NaT, range(len(codes)))
        try:
            read = parse_dates(pd.Series(distinct, dtype=object).where(self._dated))
        except ValueError as fault:
            raise ValueError(
                f"The dates in column {self.name!r}, such as {self._where(self._dated)}, {fault}. "
                + advice
            ) from None
        return read.iloc[codes].reset_index(drop=True)

    def absent(self) -> Bools:
        """For each row, whether its cell is missing when read as a category."""
        return self._absent_levels()[self._factorized[0]]

    def _absent_levels(self) -> Bools:
        distinct = self._factorized[1]
        spellings = set(_MISSING)
        if "+" in distinct:
            spellings -= {"-", "--"}
        others = [text for text in distinct if text.casefold() not in _MISSING]
        if len(others) > 2 and all(re.fullmatch("[A-Z][A-Za-z]", text) for text in others):
            spellings.remove("na")  # Namibia, North America or sodium
        return self._among(spellings)

    def categories(self) -> np.ndarray:
        """Text or None; spellings of one category take the commonest form."""
        codes, distinct = self._factorized
        absent = self._absent_levels()
        genotypes = any(len(t) == 2 and t[0] != t[1] and t[0] == t[1].upper() for t in distinct)
        keys = [category_key(text, self.options.keep_case or genotypes) for text in distinct]
        usual: dict[str, str] = {}
        for i in np.argsort(-self._counts, kind="stable"):
            usual.setdefault(keys[i], keys[i] if _DECIMAL.fullmatch(distinct[i]) else distinct[i])
        levels = [None if gone else usual[k] for k, gone in zip(keys, absent, strict=True)]
        for text, level in zip(distinct, levels, strict=True):
            if (
                level
                and text != level
                and text.casefold().rstrip(".") == level.casefold().rstrip(".")
            ):
                note(
                    f"Column {self.name!r}: read {text!r} as {level!r}; "
                    "--keep-case keeps such spellings apart."
                )
                break
        return np.array(levels, dtype=object)[codes]

    def known_categories(self, levels: Sequence[Any]) -> np.ndarray:
        """A model's own categories, whatever their type; None for anything else."""
        exact = {category_key(level, keep_case=True): level for level in levels}
        loose = {} if self.options.keep_case else {category_key(v): v for v in reversed(levels)}
        found = [
            exact.get(category_key(text, keep_case=True), loose.get(category_key(text)))
            for text in self._factorized[1]
        ]
        return pd.Series(found, dtype=object).to_numpy()[self._factorized[0]]

    def first_unknown(self, known: pd.Series) -> str | None:
        """A value, with its line, that is not missing and that `known_categories` left as None."""
        unknown = ~self._among(_MISSING)
        unknown[self._factorized[0][known.notna()]] = False
        return self._where(unknown) if unknown.any() else None

    def text(self) -> np.ndarray:
        """The cells as they stand, for an ID."""
        if self.raw.dtype != TEXT:
            return np.array(self._factorized[1], dtype=object)[self._factorized[0]]
        return np.strings.strip(self.raw).astype(object)
