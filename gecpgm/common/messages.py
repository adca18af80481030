"""Argument checks, shared wording of error messages, and `CollapseWarning`."""

from __future__ import annotations

import difflib
import numbers
from collections.abc import Collection, Iterable
from typing import Any

_ALIKE = 0.7  # of difflib's ratio: "lable" is like "label" (0.8), but "age" not "target" (0.67)


class CollapseWarning(UserWarning):
    """Warns that a model predicts worse than the class prior, or was shrunk down to it.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():  # in a study of counts that are meant to fail
    ...     warnings.simplefilter("ignore", CollapseWarning)
    """


def listing(items: Iterable[Any], most: int = 6) -> str:
    """Return the first `most` items, quoted for a message, and a count of the rest."""
    every = list(items)
    shown = ", ".join(repr(item) for item in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def did_you_mean(name: Any, known: Iterable[Any]) -> str:
    """Return " Did you mean ...?" with the known name nearest to `name`, or "" if none is near."""
    by_text = {str(option).casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(name).casefold(), list(by_text), n=1, cutoff=_ALIKE)
    return f" Did you mean {by_text[nearest[0]]!r}?" if nearest else ""


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {listing(choices, 12)}; got {value!r}.")


def check_integer(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}.")


def check_positive(name: str, value: Any, *, zero: bool = False) -> None:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (real and (value > 0 or (zero and value == 0))):
        wanted = "a number of at least 0" if zero else "a positive number"
        raise ValueError(f"{name} must be {wanted}; got {value!r}.")


def check_level(level: Any) -> None:
    """Raise a ValueError unless `level` can be the probability of an interval."""
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
