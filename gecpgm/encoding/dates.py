"""Dates as people write them."""

from __future__ import annotations

import re

import pandas as pd

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_TIME = r"([T ]\d\d?:\d\d.*)?"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_IN_FULL = re.compile(
    rf"(\d{{4}}[-/]\d\d?[-/]\d\d?|{_YEAR_LAST}|({_DAY}[- ]{_MONTH}|{_MONTH} {_DAY}),?[- ]\d{{4}})"
    + _TIME,
    re.IGNORECASE,
)
_SHORT_YEAR = re.compile(rf"(\d\d?/\d\d?/\d\d|\d\d?[- ]{_MONTH}[- ]\d\d){_TIME}", re.IGNORECASE)


def is_date(text: str) -> bool:
    return bool(_IN_FULL.fullmatch(text) or _SHORT_YEAR.fullmatch(text))


def parse_dates(texts: pd.Series, day_first: bool | None = None) -> tuple[pd.Series, bool | None]:
    """The dates, and whether the day comes first; `day_first` settles what the texts leave open.

    Each text passes `is_date`, or is NaN. The error's message completes "The dates ...".
    """
    if any(map(_SHORT_YEAR.fullmatch, texts.dropna())):
        raise ValueError("leave out the century")
    readings = {}
    for order, year_first in ((False, r"\3-\1-\2"), (True, r"\3-\2-\1")):
        ordered = texts.str.replace(_YEAR_LAST, year_first, regex=True).str.replace("/", "-")
        day = ordered.str.extract(r"^(\d{4}-\d+-\d+)", expand=False)
        # The lenient parser would swap an impossible month with the day, so check that first.
        possible = pd.to_datetime(day, format="%Y-%m-%d", errors="coerce").notna() | day.isna()
        read = pd.to_datetime(ordered.where(possible), format="mixed", errors="coerce", utc=True)
        if not (read.isna() & texts.notna()).any():
            readings[order] = read.dt.tz_localize(None)
    if not readings:
        raise ValueError("are not all valid")
    if len(readings) == 1:
        (day_first,) = readings
    elif day_first is None and not readings[False].equals(readings[True]):
        raise ValueError("could be day-first or month-first")
    return readings[bool(day_first)], day_first
