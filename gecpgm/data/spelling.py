"""How numbers, dates, categories and missing values are spelled."""

from __future__ import annotations

import re
import unicodedata
import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY = r"(?P<day>\d\d?)(st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4})"
_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
_TIME = r"((T|,? )(?P<time>\d\d?:\d\d.*))?"
# A month alone is told from a code such as 4711-03 by the range of its numbers.
_LIKELY_YEAR, _MONTH = r"(?P<year>(1[6-9]|2[01])\d\d)", r"(?P<month>0[1-9]|1[0-2])"
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_YEAR}[-/](?P<month>\d\d?)[-/](?P<day>\d\d?){_TIME}",
        rf"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.]{_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_DAY}[- ]{_NAME},?[- ]{_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_NAME} {_DAY},?[- ]{_YEAR}{_TIME}",
        rf"{_LIKELY_YEAR}\.{_MONTH}\.(?P<day>\d\d){_TIME}",
        rf"{_LIKELY_YEAR}[-/]{_MONTH}",
        rf"{_MONTH}[-/]{_LIKELY_YEAR}",
        rf"{_NAME},?[- ]{_LIKELY_YEAR}",
    )
]
_SHORT_YEAR = re.compile(rf"(\d\d?/\d\d?/\d\d|\d\d?[- ]{_NAME}[- ]\d\d){_TIME}", re.IGNORECASE)
TWO_NUMBERS = re.compile(r"\d{4}[-/]\d\d|\d\d[-/]\d{4}")  # a month, or a season such as 2019-20

_CLOCK = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(:(?P<second>([0-5]\d|60)([.,]\d+)?))?"
    r"( ?(?P<half>[ap])\.?m\b\.?)? ?(?P<zone>.*)",
    re.IGNORECASE,
)
# An offset may be followed by the zone's name, as Java, JavaScript and Go write it.
_OFFSET = re.compile(
    r"(UTC|GMT)? ?(?P<sign>[-+\u2212])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?( ?[(\[A-Z].*)?",
    re.IGNORECASE,
)
# Hours east of UTC. The American names are RFC 5322's; IST is left out, as three zones share it.
_ZONES = {
    **{"": 0, "Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1},
    **{"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "SAST": 2, "HKT": 8, "SGT": 8},
    **{"JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11},
    **{"NZST": 12, "NZDT": 13, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6},
    **{"PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10},
}

CONVENTIONS = "gecpgm.conventions"  # in `DataFrame.attrs`: a Convention's fields for each label
CATEGORICAL = "gecpgm.categorical"  # in attrs too: the columns that the user named as categories
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # to printable ASCII
MISSING = frozenset(
    "|?|na|n/a|n.a.|nan|null|(null)|<na>|nat|\\n|.|-|--|\u2013|\u2014|"  # noqa: SIM905
    "#n/a|#na|#null!|#value!|#div/0!|#ref!|#num!".split("|")
)
MISSING_AMONG_NUMBERS = MISSING | {"none", "nil", "missing", "unknown"}
# Excel's leading apostrophe, currency signs, and spaces or apostrophes between thousands.
_ORNAMENTS = re.compile(r"^'|[$\u20ac\u00a3\u00a5]|(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_FULL_STOP = re.compile(r"(?<=\w\w)\.$")
DECIMAL = re.compile(r"[+-]?\d+[.,]\d+(e[+-]\d+)?")
# By decimal mark; the other mark groups digits, in threes or as in 12,34,567.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}}|\d*)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


class DateError(ValueError):
    """A date that cannot be read. Its message completes a sentence that begins "The dates"."""

    def __init__(self, fault: str, text: str) -> None:
        super().__init__(fault)
        self.text = text


def _fields(text: str) -> dict[str, str] | None:
    return next((match.groupdict() for form in _FORMS if (match := form.fullmatch(text))), None)


def is_date(text: str) -> bool:
    return bool(_fields(text) or _SHORT_YEAR.fullmatch(text))


def parse_dates(
    texts: Sequence[str], day_first: bool | None = None
) -> tuple[np.ndarray, bool | None]:
    """Return the instants in UTC, and whether the day comes first.

    Each text passes `is_date`. `day_first` gives the order if the texts do not show it.
    """
    fields = {}
    for text in texts:
        if (parts := _fields(text)) is None:
            raise DateError("leave out the century", text)
        fields[text] = parts
    day_first = _order(fields, day_first)
    instants = [_instant(text, fields[text], bool(day_first)) for text in texts]
    return np.array(instants, "datetime64[us]"), day_first


def _order(fields: dict[str, dict[str, str]], day_first: bool | None) -> bool | None:
    """Return whether the day comes first in dates like 01/02/2024, as a number above 12 shows."""
    pairs = {
        text: (int(f["first"]), int(f["second"])) for text, f in fields.items() if "first" in f
    }
    for first, second in pairs.values():
        if max(first, second) > len(_MONTHS):
            return first > second
    for text, (first, second) in pairs.items():
        if day_first is None and first != second:
            raise DateError("could be day-first or month-first", text)
    return day_first


def _instant(text: str, fields: dict[str, str], day_first: bool) -> np.datetime64:
    if "first" in fields:
        month, day = (fields["first"], fields["second"])[:: -1 if day_first else 1]
    else:
        month = fields.get("month") or str(_MONTHS.index(fields["name"].lower()) + 1)
        day = fields.get("day", "1")
    try:
        time, zone = _clock(fields["time"]) if fields.get("time") else (timedelta(), "")
        local = datetime(int(fields["year"]), int(month), int(day)) + time
    except (ValueError, OverflowError):
        raise DateError("are not all valid", text) from None
    try:
        return in_utc(local, zone)
    except ValueError:
        raise DateError("name a time zone that is unknown or ambiguous", text) from None


def _clock(text: str) -> tuple[timedelta, str]:
    """Return the time since midnight, and the text after it, which names the zone."""
    clock = _CLOCK.fullmatch(text)
    if clock is None or (hour := int(clock["hour"])) > 24:
        raise ValueError(f"{text!r} is not a time of day.")
    if clock["half"] and hour <= 12:
        hour = hour % 12 + 12 * (clock["half"].lower() == "p")
    seconds = float((clock["second"] or "0")[: len("59.999999")].replace(",", "."))
    return timedelta(hours=hour, minutes=int(clock["minute"]), seconds=seconds), clock["zone"]


def in_utc(local: datetime, zone: str) -> np.datetime64:
    """Return the instant at which a zone's clocks show this time.

    The zone is an offset (UTC+02:00 is east, unlike in POSIX), CET or the like, or Europe/Paris.
    """
    name = zone.strip("[]() ")
    if match := _OFFSET.fullmatch(zone):
        offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
        offset *= 1 if match["sign"] == "+" else -1
    elif name.upper() in _ZONES:
        offset = timedelta(hours=_ZONES[name.upper()])
    else:
        try:
            offset = zoneinfo.ZoneInfo(name).utcoffset(local) or timedelta()
        except (KeyError, OSError):
            raise ValueError(f"There is no time zone {zone!r}.") from None
    # NumPy's microseconds pass the end of the year 9999, which datetime does not.
    return np.datetime64(local, "us") - np.timedelta64(offset)


def serial_advice(text: str) -> str:
    """Return a sentence for an error, if a cell looks like a spreadsheet's count of days."""
    advice = " It looks like one of Excel's serial dates: format the column as dates, and save it."
    return advice if re.fullmatch(r"[1-7]\d{4}([.,]\d+)?", text) else ""


@dataclass(frozen=True)
class Convention:
    """How one column was written in training; None where training did not show it."""

    decimal: str | None = None
    day_first: bool | None = None
    keep_case: bool = False
    missing: tuple[str, ...] = ()
    unit: str | None = None  # that follows each number
    header: str | None = None  # the name as the file spelled it, if that had stray spaces

    def __post_init__(self) -> None:
        object.__setattr__(self, "missing", tuple(self.missing))  # JSON hands back a list


def tidy(cell: Any) -> str:
    """Return a cell as text, with its spacing and accents normalised."""
    text = "" if cell is None else str(cell)
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text))
    return " ".join(text.split())


def narrow(text: str) -> str:
    """Return the text with its full-width digits and letters turned into ASCII.

    Unicode's NFKC form is not used, since it would also turn 5 squared into 52.
    """
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def to_number(text: str, mark: str) -> float:
    """Return the number that a cell spells with this decimal mark, or NaN."""
    text, factor = _ORNAMENTS.sub("", narrow(text).replace("\u2212", "-")).strip(), 1.0
    if text.startswith("(") and text.endswith(")"):
        text, factor = text[1:-1], -1.0
    elif text.endswith("-") and not text.startswith(("+", "-")):  # as ledgers write it
        text, factor = text[:-1].strip(), -1.0
    if text.endswith("%"):
        text, factor = text[:-1].strip(), factor / 100
    if re.fullmatch(r"[+-]?inf(inity)?|[+-]?\d\.\d{17}e[+-]\d+", text, re.IGNORECASE):
        return float(text)
    if not _NUMBER[mark].fullmatch(text):
        return np.nan
    return factor * float(text.replace("," if mark == "." else ".", "").replace(",", "."))


def category_key(value: Any, keep_case: bool = False) -> str:
    """Return a key under which two spellings of a category, such as "Yes." and "yes", agree."""
    text = narrow(tidy(value))
    if DECIMAL.fullmatch(text):
        return f"{float(text.replace(',', '.')):.15g}"
    return text if keep_case else _FULL_STOP.sub("", text.casefold())
