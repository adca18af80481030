"""The spellings under which an exported model knows each level of a category."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.data.matching import match_levels
from gecpgm.data.spelling import Convention, tidy, to_number

_FLAGS = {"false": 0.0, "true": 1.0}


def level_codes(levels: Sequence[Any], convention: Convention) -> dict[Any, int]:
    """Return the position among `levels` of each value that an export recognises.

    The model matches text loosely, which SQL and ONNX cannot. So this lists each level's likely
    spellings, and asks the model's own matching what they mean.
    """
    if not isinstance(levels[0], str):
        return {level: code for code, level in enumerate(levels)}
    spellings = list(dict.fromkeys(each for level in levels for each in _spellings(level)))
    codes = match_levels(pd.Series(spellings, dtype=object), levels, "", convention)[0]
    return {text: code for text, code in zip(spellings, codes.tolist(), strict=True) if code >= 0}


def _spellings(level: str) -> list[str]:
    """Return a level in the usual cases, and as a database prints the number or flag it spells."""
    text = tidy(level)
    found = [text]
    numbers = _FLAGS.get(text.casefold(), np.nan), to_number(text, "."), to_number(text, ",")
    for number in filter(np.isfinite, numbers):
        found += [f"{number:.15g}", repr(number)]
        found += [word for word, value in _FLAGS.items() if value == number]
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    return [level, *(case(each) for each in found for case in cases)]
