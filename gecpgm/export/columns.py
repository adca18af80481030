"""What every export needs of a column: its spellings and its segments.

The model matches text as it is, then without stray spaces, and then without case or a final full
stop. An export makes the same three tries. The model's own matching says what each key means.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.types import EXACT_INTEGERS, Floats, Ints
from gecpgm.data import Table
from gecpgm.data.spelling import Convention, tidy, to_number
from gecpgm.data.text import match_levels
from gecpgm.estimators.base import AdditiveClassifier
from gecpgm.estimators.decisions import Decision, with_decision
from gecpgm.inspection.grids import table_at
from gecpgm.model.polynomial import Lookup
from gecpgm.model.primitives import CODE, CYCLES
from gecpgm.model.terms import as_dense

_MAX_ENTRIES = 2**25  # of a matrix over the basis functions

_FLAGS = {"false": 0.0, "true": 1.0}


def exportable(model: Any, caller: str) -> tuple[Any, Decision]:
    """Return a classifier and its decision rule, or refuse by name what cannot be exported."""
    model, decision = with_decision(model)
    if not isinstance(model, AdditiveClassifier):
        raise TypeError(
            f"{caller} takes an AutoGECClassifier or a GECClassifier, not a {type(model).__name__}."
        )
    check_is_fitted(model)
    if (additive := model.additive_model_) is None:
        raise ValueError(f"{caller} cannot export your own estimator. Fit without estimator.")
    if getattr(model, "offset_sign_", 0):
        raise ValueError(
            f"{caller} cannot export a model that was fitted with an offset: its score is only "
            "what it adds to that. Give the existing score as a feature instead."
        )
    if additive.preprocessor is not None and additive.preprocessor.for_sparse:
        raise ValueError(f"{caller} cannot export an AutoGECClassifier fitted on a sparse matrix.")
    if len(additive.functions) * len(additive.functions.zero_or_one) > _MAX_ENTRIES:
        raise ValueError(
            f"{caller} cannot export {len(additive.functions):,} basis functions: times the number "
            f"of columns, the limit is {_MAX_ENTRIES:,}."
        )
    for name, levels in zip(model.schema_.names, model.schema_.levels, strict=True):
        kinds = (str, numbers.Real)
        if not any(all(isinstance(level, kind) for level in levels or ()) for kind in kinds):
            raise ValueError(
                f"{caller} cannot export column {name!r}, whose levels are not all text or all "
                "numbers. Convert it to text, and fit again."
            )
    return model, decision


class Source(NamedTuple):
    """One column of the user's table, as training saw it."""

    name: str
    levels: tuple[Any, ...] | None
    is_date: bool
    is_flag: bool  # its numbers are all 0 or 1, so a database may hold it as a truth value
    convention: Convention

    @classmethod
    def of(cls, classifier: Any, j: int) -> Source:
        schema = classifier.schema_
        levels, convention = schema.levels[j], schema.convention(j)
        is_flag = set(levels or classifier.distributions_.quantiles[j]) <= {0, 1}
        name = convention.header or schema.names[j]
        return cls(name, levels, j in schema.dates, is_flag, convention)

    @property
    def sentinels(self) -> list[float]:
        """The numbers that the user has said mean missing."""
        return list(pd.to_numeric(pd.Series(self.convention.missing), errors="coerce").dropna())


class Segments(NamedTuple):
    """Functions that are straight in each cell, which ends at its knot. The last is for missing."""

    knots: Floats
    starts: Floats  # (cells,): where each has its height
    heights: Floats  # (functions, cells)
    slopes: Floats


class SoftClip(NamedTuple):
    """``(x - centre) / width`` as it is up to `end` in size, with any excess put through tanh."""

    centre: float
    width: float
    end: float


class Column:
    """One feature of a fitted classifier, as functions of the values in its `source`."""

    def __init__(self, classifier: Any, j: int) -> None:
        self.source, self.j, self._schema = Source.of(classifier, j), j, classifier.schema_
        self._model = model = classifier.additive_model_
        self.functions = model.functions.select([j])
        self.lookups = [lookup for lookup in model.polynomial.lookups if lookup.feature == j]
        self.cycles = [(CYCLES[p.kind], np.r_[span]) for _, p, span in self.functions.cycles]
        self.is_trend = np.ones(len(self.functions), bool)
        for _, span in self.cycles:
            self.is_trend[span] = False
        # A model from before format 4 clips a number first, and has its knots in that scale.
        tamer, self.clipping = model.preprocessor, None
        if tamer and tamer.straight is not None and j not in tamer.codes:
            width, end = tamer.width[j] * tamer.clip, tamer.straight / tamer.clip
            self.clipping = SoftClip(tamer.centre[j], width, end)

    def at(self, points: Floats | Ints) -> Table:
        """Return a preprocessed table with a row for each point, and a last one for missing."""
        table = table_at(self._schema, [self.j], np.append(points, np.nan)[:, None])
        return table if self.clipping else self._model.preprocess(table)

    def values(self, table: Table) -> Floats:
        """Return the feature's basis functions, of shape (functions, rows)."""
        return as_dense(self.functions.transform(table.select([self.j])))

    def segments(self, function: Callable[[Table], Floats], lookups: Sequence[Lookup]) -> Segments:
        """Cut a number's range wherever its functions, or some of its lookups, bend or jump."""
        functions, tamer = self.functions, self._model.preprocessor
        knots = functions.splines[0].knots if functions.splines else functions.centre[:1]
        knots = tamer.centre[[self.j]] if tamer and self.j in tamer.codes else knots
        codes = [primitive for _, primitive, _ in functions.spans if primitive.kind == CODE]
        lows = [c.at - c.slack - max(2 * np.spacing(abs(c.at)), 1e-300) for c in codes]
        highs = [c.at + 1.001 * c.slack for c in codes]
        edges = (lookup.edges for lookup in lookups)
        knots = np.unique(np.concatenate([knots, functions.steps_of(0), lows, highs, *edges]))
        margin, starts = max(np.abs(knots).max(), 1), np.append(knots[0], knots)
        near = np.array([knots[0], *np.nextafter(knots, np.inf)])
        far = np.array([knots[0] - margin, *knots[1:], knots[-1] + margin])
        widths = np.append(far - starts, 1)
        for code, low, high in zip(codes, lows, highs, strict=True):
            is_code = (low < near) & (near <= high)
            near[is_code] = far[is_code] = code.at
        heights = function(self.at(near))
        slopes = (function(self.at(far)) - heights) / widths
        return Segments(knots, np.append(starts, 0), heights, slopes)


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
