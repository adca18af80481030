"""The spellings under which an exported model knows each level of a category.

The model matches text as it is, then without stray spaces, and then without case or a final full
stop. An export makes the same three tries. The model's own matching says what each key means.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.data.matching import match_levels
from gecpgm.data.spelling import tidy, to_number
from gecpgm.export.columns import Source

EXACT_INTEGERS = 2**53  # beyond this, two whole numbers can be the same double
_FLAGS = {"false": 0.0, "true": 1.0}


def _codes(source: Source, keys: Iterable[Any]) -> dict[Any, int]:
    values = pd.Series(list(dict.fromkeys(keys)), dtype=object)
    codes = match_levels(values, source.levels or (), "", source.convention)[0]
    return {key: code for key, code in zip(values, codes.tolist(), strict=True) if code >= 0}


def are_numbers(levels: Iterable[Any]) -> bool:
    """Return whether some levels are numbers that a double holds exactly."""
    return not any(isinstance(level, str) or abs(level) > EXACT_INTEGERS for level in levels)


def number_codes(source: Source) -> dict[float, int]:
    """Return the code of each level that is a number, in double and in single precision."""
    exact = np.array(source.levels, float)
    singles = exact.astype(np.float32)
    printed = singles.astype(str).astype(float)
    return _codes(source, np.concatenate([exact, singles, printed]).tolist())


def text_codes(source: Source) -> list[dict[str, int]]:
    """Return the code of each key: for the text as it is, for it tidied, and in lower case."""
    levels = list(map(str, source.levels or ()))
    tidied = _codes(source, (text for level in levels for text in _spellings(tidy(level))))
    # Some databases put only ASCII letters in lower case.
    cases = (case(key) for key in tidied for case in (str, str.lower, str.upper, str.title))
    lowered = _codes(source, (text.encode().lower().decode() for text in cases))
    raised = _codes(source, map(str.upper, lowered))
    lowered = {key: code for key, code in lowered.items() if raised.get(key.upper()) == code}
    tidied = {key: code for key, code in tidied.items() if key.lower() not in lowered}
    return [_codes(source, levels), tidied, lowered]


def _spellings(level: str) -> list[str]:
    """Return a level with and without a full stop, and as a database prints its number or flag."""
    texts = [level, level.removesuffix("."), level.removesuffix(".") + "."]
    numbers = _FLAGS.get(level.casefold(), np.nan), to_number(level, "."), to_number(level, ",")
    for number in filter(np.isfinite, numbers):
        texts += [f"{number:.15g}", repr(number), repr(float(np.float32(number)))]
        texts += [word for word, value in _FLAGS.items() if value == number]
    return texts
