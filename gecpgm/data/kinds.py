"""Deciding whether a training column holds numbers, dates or categories, or is unusable."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gecpgm.common.types import Floats
from gecpgm.data.columns import factorize, holds_categories, holds_dates, in_order
from gecpgm.data.matching import is_text, match_numbers
from gecpgm.data.privacy import are_few, storable_levels
from gecpgm.data.spelling import Convention
from gecpgm.data.text import Text

FEW_LEVELS = 20  # a column with no more values than this is not taken for measurements
_ID_SHARE = 0.8  # a column is taken for an ID if this share of its rows hold rare values
_MEASURED_SHARE = 0.25  # with more distinct values a row, digits are numbers and not codes


class ColumnWarning(UserWarning):
    """A column is unused, was converted, or holds values that training never saw.

    Examples
    --------
    >>> import pandas as pd
    >>> from gecpgm import GECClassifier
    >>> X = pd.DataFrame({"age": [30, 41], "notes": None})
    >>> with warnings.catch_warnings(action="ignore", category=ColumnWarning):
    ...     model = GECClassifier().fit(X, [0, 1])
    """


def warn(message: str) -> None:
    warnings.warn(message, ColumnWarning, stacklevel=3)


@contextmanager
def new_column_warnings(said: set[str]) -> Iterator[None]:
    """Let through only the column warnings that are not in `said`, and add them to it."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for each in caught:
        if each.category is not ColumnWarning or str(each.message) not in said:
            said.add(str(each.message))
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


class Kind(NamedTuple):
    """What a training column holds: its categories, or numbers, or dates, and their spelling."""

    levels: tuple[Any, ...] | None  # None for numbers and dates, and empty if unused
    dated: bool
    convention: Convention


UNUSED = Kind((), False, Convention())


def has_measurements(frame: pd.DataFrame) -> bool:
    """Return whether some numeric column has many values, which rules out a table of counts."""
    return any(
        not holds_categories(series) and series.nunique() > FEW_LEVELS
        for _, series in frame.items()
    )


def learn_kind(
    series: pd.Series,
    label: Any,
    convention: Convention | None,
    counts: Floats | None,
    in_table: Counter[Any],
    is_alone: bool,
) -> Kind:
    """Decide what a training column is, and which of its levels may be stored.

    A column that comes with a convention has been read already, and is not guessed again.
    In a table of counts, `counts` says how many observations each row stands for. If the
    rows were drawn from a longer table, `in_table` counts its values.
    """
    may_guess = convention is None and not isinstance(series.dtype, pd.CategoricalDtype)
    convention = convention or Convention()
    n_filled = len(series) - pd.isna(series.array).sum()
    if not holds_categories(series) or not n_filled:
        is_blank = are_few(n_filled, len(series))
        return UNUSED if is_blank else Kind(None, holds_dates(series), convention)
    codes, distinct = factorize(series, label)
    if may_guess and (kind := _spelled_kind(series, label, len(distinct))):
        return kind
    filled, n_rows = codes >= 0, len(series) if counts is None else counts.sum()
    # Beside other columns, values that mostly have one row are IDs or notes, whatever it weighs.
    if counts is None or (not is_alone and np.median(np.bincount(codes[filled])) == 1):
        counts = np.ones(len(series))
    totals = np.bincount(codes[filled], counts[filled]).astype(float)
    if in_table:
        distinct, totals = list(in_table), np.fromiter(in_table.values(), float)
    storable = storable_levels(totals, n_rows)
    if totals[~storable].sum() >= _ID_SHARE * totals.sum():
        return UNUSED
    return Kind(tuple(in_order(compress(distinct, storable))), False, convention)


def _spelled_kind(series: pd.Series, label: Any, n_distinct: int) -> Kind | None:
    """Return the kind of a text column that spells numbers or dates, and otherwise None."""
    spelled = is_text(series)
    if n_distinct <= FEW_LEVELS or not spelled.any():
        return None
    text, typed = Text.of(series, label), series[~spelled].dropna()
    mostly_typed = len(typed) > spelled.sum() and not holds_categories(typed)
    dated = holds_dates(typed) if mostly_typed else text.is_dates()
    leading_zero = np.strings.startswith(text.raw, "0") & (text.raw != "0")
    padded = leading_zero & np.strings.isdecimal(text.raw)  # 007 is a code
    if not (mostly_typed or dated or (text.is_numeric() and not padded.any())):
        return None
    noun = "dates" if dated else "numbers"
    marks = set() if dated else text.decimal_marks()
    if mostly_typed or marks or n_distinct > _MEASURED_SHARE * len(series):
        with suppress(ValueError):  # a stray word leaves it as text, which is reported below
            convention = Convention(decimal=min(marks) if len(marks) == 1 else None)
            if dated:
                convention = replace(convention, day_first=text.dates()[1])
            match_numbers(series, label, convention, dated, set())
            warn(
                f"Column {label!r} holds text, which is read as {noun}. "
                "If it holds categories, name it in categorical_features."
            )
            return Kind(None, dated, convention)
    warn(
        f"Column {label!r} looks like {noun}, but is taken for {n_distinct:,} categories. "
        "Convert it, or name it in categorical_features."
    )
    return None
