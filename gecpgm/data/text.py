"""Parsing a column's values, and matching them to training's categories, numbers and dates."""

from __future__ import annotations

import datetime
import numbers
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data.columns import as_instant, as_numbers, factorize, holds_dates
from gecpgm.data.spelling import (
    MISSING,
    MISSING_AMONG_NUMBERS,
    TWO_NUMBERS,
    Convention,
    DateError,
    category_key,
    is_date,
    narrow,
    parse_dates,
    serial_advice,
    tidy,
    to_number,
)

_QUOTED = 60  # characters of a cell that a message shows
# A column of numbers and words holds categories if it has at most so many distinct numbers, and
# each word is in at least so many rows, and in such a share of them.
_FEW_NUMBERS, _COMMON_ROWS, _COMMON_SHARE = 10, 3, 0.05

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_TRUTH = {"true": 1, "false": 0}
_AMBIGUOUS = -1  # in place of the code, where two levels share a key


class _Factorized(NamedTuple):
    codes: Ints  # each row's position among the texts
    texts: list[str]  # the distinct cells, tidied


@dataclass
class Text:
    """A column of text cells, which can be parsed as numbers or as dates.

    `lines` holds each cell's row or line number, for errors. `given` is what the user has said
    about the column's spelling.
    """

    name: Any
    raw: np.ndarray
    lines: Ints
    given: Convention

    place: ClassVar[str] = "in row"
    stray: ClassVar[str] = (
        "should hold numbers, but holds {}. "
        "Correct it, or name the column in categorical_features when fitting."
    )
    mark_advice: ClassVar[str] = "Convert the column to numbers."
    date_advice: ClassVar[str] = "Write dates as 2024-12-31."

    @classmethod
    def of(
        cls, series: pd.Series, name: Any, missing: tuple[str, ...] = (), unit: str | None = None
    ) -> Text:
        """Make a text column from the strings of a series; its other cells are left empty."""
        texts = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in series.tolist()]
        raw = np.array([v if isinstance(v, str) else "" for v in texts], np.dtypes.StringDType())
        return cls(name, raw, np.arange(len(raw)), Convention(missing=missing, unit=unit))

    @cached_property
    def _factorized(self) -> _Factorized:
        codes, distinct = pd.factorize(self.raw.astype(object), use_na_sentinel=False)
        return _Factorized(codes, [tidy(text) for text in distinct])

    @cached_property
    def _counts(self) -> Ints:
        return np.bincount(self._factorized.codes, minlength=len(self._factorized.texts))

    def _contain(self, character: str) -> Bools:
        return np.strings.find(self.raw, character) >= 0

    def _among(self, spellings: Iterable[str]) -> Bools:
        known = {*spellings, *(category_key(text) for text in self.given.missing)}
        fold = category_key if self.given.missing else str.casefold
        return np.array([fold(text) in known for text in self._factorized.texts], dtype=bool)

    @cached_property
    def _blank(self) -> Bools:
        """Which distinct cells are missing, in a column of numbers or dates."""
        return self._among(MISSING_AMONG_NUMBERS)

    def _where(self, flagged: Bools) -> str:
        codes, distinct = self._factorized
        row = int(flagged[codes].argmax())
        return f"{distinct[codes[row]][:_QUOTED]!r} {self.place} {self.lines[row]}"

    @cached_property
    def _plain(self) -> Floats | None:
        """The cells as floats if `float` can read all that are not empty, or else None."""
        if self.given.missing or self._contain("_").any():  # Python reads 1_000
            return None
        try:
            return np.where(self.raw == "", "nan", self.raw).astype(float)
        except ValueError:
            return None

    @cached_property
    def _readings(self) -> dict[str, Floats]:
        """For each decimal mark, the number that each distinct cell spells with it, or NaN."""
        cells = zip(self._factorized.texts, self._blank, strict=True)
        texts = [
            "" if is_blank else text.removesuffix(f" {self.given.unit or ''}")
            for text, is_blank in cells
        ]
        return {mark: np.array([to_number(text, mark) for text in texts]) for mark in ".,"}

    @cached_property
    def _words(self) -> Bools:
        """Which distinct cells are neither numbers nor missing."""
        neither = np.isnan(self._readings["."]) & np.isnan(self._readings[","])
        return neither & ~self._blank

    def unit(self) -> str | None:
        """Return the one unit that follows a number in every cell, if those numbers are many."""
        if self._plain is not None:
            return None
        parts = [
            t.rpartition(" ")
            for t, blank in zip(self._factorized.texts, self._blank, strict=True)
            if not blank
        ]
        if (
            len(parts) <= _FEW_NUMBERS
            or len({unit for *_, unit in parts}) > 1
            or parts[0][2][0].isdigit()
        ):
            return None
        spelled = ([to_number(number, mark) for mark in ".,"] for number, *_ in parts)
        return None if any(np.isnan(each).all() for each in spelled) else parts[0][2]

    def has_strays(self, dated: bool) -> bool:
        """Return whether some cell is neither missing nor a number (a date, if `dated`)."""
        strays = ~self._dated & ~self._blank if dated else self._words
        return bool(strays.any())

    def is_numeric(self) -> bool:
        """Return whether the column is meant to hold numbers, even if a few cells are words."""
        if self._plain is not None:
            return True
        spelled = ~self._words & ~self._blank
        n_numbers, words = self._counts[spelled].sum(), self._counts[self._words]
        if not n_numbers:
            return bool(self._among(MISSING).all())
        # "2, 3, 4, 5more" is a set of categories: few values, and none of the words is rare.
        common = max(_COMMON_ROWS, _COMMON_SHARE * len(self.raw))
        levels = spelled.sum() <= _FEW_NUMBERS and len(words) and words.min() >= common
        return bool(n_numbers >= words.sum() and not levels)

    def decimal_marks(self) -> set[str]:
        """Return the decimal marks that the cells prove, as "1,5" proves a comma."""
        if self._plain is not None:
            dotted = self.raw[self._contain(".")]
            is_unambiguous = any(np.isnan(to_number(str(text).strip(), ",")) for text in dotted)
            return {"."} if is_unambiguous else set()
        point, comma = (np.isnan(self._readings[mark]) for mark in ".,")
        return {mark for mark, only in ((".", comma & ~point), (",", point & ~comma)) if only.any()}

    def marks(self, table_marks: set[str], learned: str | None = None) -> set[str]:
        """Return the decimal marks to read this column with; exactly one means that it is known.

        The user's choice comes first, then what the column proves, then what the rest of the table
        proves (`table_marks`), and last the mark that was `learned` in training.
        """
        if self.given.decimal:
            return {self.given.decimal}
        proved = self.decimal_marks() or table_marks
        return {learned} if learned and not self.decimal_marks() and len(proved) != 1 else proved

    def numbers(
        self, table_marks: set[str], separator: str = "", learned: str | None = None
    ) -> Floats:
        """Return the cells as floats. An ambiguous one, such as 1,234, is read as `marks` says."""
        marks = self.marks(table_marks, learned)
        if self._plain is not None and (marks == {"."} or not self._contain(".").any()):
            values = self._plain
        else:
            values = self._spelled_numbers(marks, separator)[self._factorized.codes]
        if np.isinf(values).any():
            line = self.lines[np.isinf(values).argmax()]
            raise ValueError(f"Column {self.name!r} holds infinity {self.place} {line}.")
        return values

    def _spelled_numbers(self, marks: set[str], separator: str) -> Floats:
        point, comma = self._readings["."], self._readings[","]
        if self._words.any():
            raise ValueError(f"Column {self.name!r} {self.stray.format(self._where(self._words))}")
        either = ~np.isnan(point) & ~np.isnan(comma) & (point != comma)
        if len(marks) == 1:
            chosen = self._readings[next(iter(marks))]
            if (unread := np.isnan(chosen) & ~(np.isnan(point) & np.isnan(comma))).any():
                raise ValueError(
                    f"Column {self.name!r} holds {self._where(unread)}, against --decimal."
                )
            return chosen
        only_points = not any("," in text for text in self._factorized.texts)
        if either.any() and not (only_points and separator != ";" and not marks):
            raise ValueError(
                f"Column {self.name!r} holds {self._where(either)}, which could have a decimal "
                f"mark or a thousands mark. {self.mark_advice}"
            )
        return np.where(np.isnan(point), comma, point)

    @cached_property
    def _dated(self) -> Bools:
        return np.array([is_date(text) for text in self._factorized.texts], dtype=bool)

    def is_dates(self) -> bool:
        """Return whether the column is meant to hold dates, even if a few cells are words."""
        present, texts = ~self._blank, self._factorized.texts
        if any(TWO_NUMBERS.fullmatch(texts[i]) for i in np.flatnonzero(~self._dated)):
            return False  # beside 2019-20, 2011-12 is a season or a code, and no month
        return bool(self._counts[self._dated].sum() > self._counts[present].sum() / 2)

    def dates(self, day_first: bool | None = None) -> tuple[pd.Series, bool | None]:
        """Return the cells as dates, and whether their day comes before their month.

        The argument `day_first` is used only if the cells do not show the order themselves.
        """
        codes, distinct = self._factorized
        advice = self.date_advice
        if (stray := ~self._dated & ~self._blank).any():
            advice += serial_advice(distinct[stray.argmax()])
            raise ValueError(
                f"Column {self.name!r} should hold dates, but holds {self._where(stray)}. {advice}"
            )
        read = np.full(len(distinct), "NaT", "datetime64[us]")
        try:
            texts = [distinct[i] for i in np.flatnonzero(self._dated)]
            read[self._dated], day_first = parse_dates(texts, day_first)
        except DateError as fault:
            where = self._where(np.array(distinct, dtype=object) == fault.text)
            raise ValueError(
                f"The dates in column {self.name!r}, such as {where}, {fault}. {advice}"
            ) from None
        return pd.Series(read[codes]), day_first


def _text(value: Any) -> str | None:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return narrow(tidy(value)) if isinstance(value, str) else None


def _meaning(value: Any, day_first: bool | None = None) -> Any:
    """Return the number or the timestamp that a value is or spells, or else its text."""
    if (text := _text(value)) is None:
        if isinstance(value, datetime.date):
            return as_instant(value)
        if isinstance(value, float):
            return Decimal(repr(value))
        return value if isinstance(value, numbers.Number) else str(value)
    if _NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))
    if is_date(text):
        with suppress(ValueError):  # an impossible or ambiguous date can still match as text
            return pd.Timestamp(parse_dates([text], day_first)[0][0])
    return _TRUTH.get(text.casefold(), text)


def _as_float32(value: Any) -> float | None:
    """Return a number that is not whole at float32 precision, and None for any other value."""
    number = _meaning(value)
    if isinstance(number, Decimal) and number != number.to_integral_value():
        return float(np.float32(number))
    return None


def _folded(value: Any) -> str | None:
    return None if (text := _text(value)) is None else category_key(text)


def match_levels(
    series: pd.Series, levels: Sequence[Any], label: Any, convention: Convention
) -> tuple[Ints, Bools]:
    """Return each row's position among `levels` (or -1), and which rows hold an unseen value.

    Values are compared exactly first, and then ever more loosely: as tidied text, as numbers or
    dates, and without case. A value that fits two levels equally well matches neither.
    """
    codes, distinct = factorize(without_missing(series, convention.missing), label)
    keys: list[Callable[[Any], Any]] = [
        lambda v: v,
        _text,
        lambda v: _meaning(v, convention.day_first),
        _as_float32,
    ]
    if not convention.keep_case:
        keys.append(_folded)
    positions = np.full(len(distinct) + 1, -1)
    left = list(range(len(distinct)))
    for key in keys:
        if not left:
            break
        known: dict[Any, int] = {}
        for code, level in enumerate(map(key, levels)):
            if level is not None:
                known[level] = _AMBIGUOUS if level in known else code
        positions[left] = [known.get(key(distinct[i]), -1) for i in left]
        left = [i for i in left if positions[i] < 0]
    unseen = np.zeros(len(positions), dtype=bool)
    unseen[left] = [
        _folded(distinct[i]) not in MISSING and _text(distinct[i]) not in MISSING for i in left
    ]
    return positions[codes], unseen[codes]


def without_missing(series: pd.Series, spellings: Sequence[str]) -> pd.Series:
    """Return the series with NaN wherever it holds one of the user's spellings of missing."""
    if not spellings:
        return series
    gone = {*map(_meaning, spellings), *map(_folded, spellings)}
    codes, distinct = factorize(series, series.name)
    flags = [_meaning(v) in gone or _folded(v) in gone for v in distinct]
    return series.mask(np.array([*flags, False])[codes])


def is_text(series: pd.Series) -> Bools:
    """Return which cells are strings or bytes."""
    if series.dtype.kind in "fiubmMc":
        return np.zeros(len(series), dtype=bool)
    return np.array([isinstance(v, str | bytes) for v in series.tolist()], dtype=bool)


def match_numbers(
    series: pd.Series, label: Any, convention: Convention, dated: bool, table_marks: set[str]
) -> Floats:
    """Return a numeric column as floats, or a date column as days, parsing any text in it."""
    series = without_missing(series, convention.missing)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub" and not dated:
        return np.asarray(series.values, dtype=float)
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    spelled = is_text(series)
    typed = series.astype(object).mask(spelled) if spelled.any() else series
    if typed.isna().all():
        values = np.full(len(series), np.nan)
    elif holds_dates(typed) != dated:
        raise ValueError(
            f"Column {label!r} held {'dates' if dated else 'numbers'} in "
            f"training, but now holds {typed.dropna().tolist()[0]!r}. Convert it."
            + serial_advice(str(typed.dropna().iloc[0]))
            * dated
        )
    else:
        values = as_numbers(typed, label)
    if not spelled.any():
        return values
    text = Text.of(series, label, unit=convention.unit)
    if dated:
        return np.where(spelled, as_numbers(text.dates(convention.day_first)[0], label), values)
    return np.where(spelled, text.numbers(table_marks, learned=convention.decimal), values)
