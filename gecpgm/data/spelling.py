"""How numbers, categories and missing values are spelled."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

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
