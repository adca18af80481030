"""Matching the values given to `predict` to training's categories, numbers and dates."""

from __future__ import annotations

import datetime
import numbers
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data.columns import as_instant, as_numbers, factorize, holds_dates
from gecpgm.data.dates import is_date, parse_dates, serial_advice
from gecpgm.data.spelling import MISSING, Convention, category_key, narrow, tidy
from gecpgm.data.text import Text

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_TRUTH = {"true": 1, "false": 0}
_AMBIGUOUS = -1  # in place of the code, where two levels share a key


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
