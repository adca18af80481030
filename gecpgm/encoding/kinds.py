"""What a training column is: numbers, dates, categories, or of no use."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from gecpgm._types import Floats
from gecpgm.encoding.columns import factorize, holds_categories, holds_dates, in_order
from gecpgm.encoding.matching import is_text, match_numbers
from gecpgm.encoding.spelling import Convention
from gecpgm.encoding.text import Text

FEW_LEVELS = 20  # with no more than this, a column is categories, however rare each is
_ID_SHARE = 0.8  # of rows with a value of their own; an ID may have some duplicated rows
_MEASURED_SHARE = 0.25  # distinct values a row, past which digits are not recurring codes

# Of a wide column: keep every level, drop IDs, or also drop each level that occurs once.
Rare = Literal["keep", "drop ids", "drop"]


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
    """Lets through the column warnings that are not yet in `said`, and adds them to it."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for each in caught:
        if each.category is not ColumnWarning or str(each.message) not in said:
            said.add(str(each.message))
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


class Kind(NamedTuple):
    levels: tuple[Any, ...] | None  # None for numbers and dates, and empty if unused
    dated: bool
    convention: Convention


def has_measurements(frame: pd.DataFrame) -> bool:
    """Whether a numeric column has many values.

    If so the rows are individuals, whose weights do not make their IDs recur.
    """
    return any(
        not holds_categories(series) and series.nunique() > FEW_LEVELS
        for _, series in frame.items()
    )


def learn_kind(
    series: pd.Series, label: Any, convention: Convention | None, rare: Rare, repeats: Floats | None
) -> Kind:
    """A column that comes with a convention has been read already, and is not guessed again.

    `repeats` says how many observations each row stands for.
    """
    may_guess = convention is None and not isinstance(series.dtype, pd.CategoricalDtype)
    convention = convention or Convention()
    if pd.isna(series.array).all():
        return Kind((), False, Convention())
    if not holds_categories(series):
        return Kind(None, holds_dates(series), convention)
    codes, distinct = factorize(series, label)
    counts = np.bincount(codes[codes >= 0], None if repeats is None else repeats[codes >= 0])
    if rare != "keep":
        if may_guess and (kind := _spelled_kind(series, label, len(distinct))):
            return kind
        if len(distinct) > FEW_LEVELS:
            if (counts == 1).sum() >= _ID_SHARE * counts.sum():
                return Kind((), False, Convention())
            if rare == "drop":
                distinct = [v for v, count in zip(distinct, counts, strict=True) if count > 1]
    return Kind(tuple(in_order(distinct)), False, convention)


def _spelled_kind(series: pd.Series, label: Any, n_distinct: int) -> Kind | None:
    """Numbers or dates, if that is what a column with text in it holds."""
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
