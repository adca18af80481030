"""A small summary of each column in training, and warnings of rows that are unlike it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gecpgm.common.kernels import kernel
from gecpgm.common.messages import listing
from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data.privacy import are_few, round_between, round_rising
from gecpgm.data.sample import Sample
from gecpgm.data.schema import Schema, warn
from gecpgm.data.table import NUMERIC, Table, blocks
from gecpgm.data.text import match_levels

_N_QUANTILES = 21  # every twentieth: enough to draw a density by
_DRAWS = 1000  # rows that the inner quantiles are read from, to within about 0.015 in rank
_SCORED_ROWS = 2000  # chance adds about 0.005 to the index of the score
_SINGLE_PRECISION = float(np.finfo(np.float32).eps)
_MOST_SLACK = 1e-4  # of a column's range, so that large numbers close together stay apart
_IN_CACHE = 2**16  # entries

# A value is far if it lies so many training ranges beyond an end, for the shortest tail and for
# the longest. Between them the margin grows with the square of the tail's length.
_LEAST_MARGIN, _MOST_MARGIN = 2, 1000
_UNLIKELY = 1e-3  # that chance leaves a column empty
CHECKED = "gecpgm.checked"  # in `DataFrame.attrs`: its rows have had these warnings
_FEW_ROWS = 300  # the margin doubles at this many training rows, since few rows show little tail


class Tally(NamedTuple):
    """What drawn rows cannot tell of a long table: its extremes, rare gaps and rare levels."""

    n_rows: int
    weight: float
    ends: Floats  # (features, 2): the least and the greatest value
    missing: Floats  # (features,): weights
    levels: Floats  # (levels,): the weight of each, one categorical column after another

    @classmethod
    def of(cls, sample: Sample) -> Tally:
        table, weights = sample.table, sample.without_class_weights().weights
        if table.is_sparse:
            ends = [table.values.nanmin(0).toarray(), table.values.nanmax(0).toarray()]
        else:
            ends = [np.fmin.reduce(table.values), np.fmax.reduce(table.values)]
        levels: list[np.ndarray] = [np.empty(0)]
        for j in np.flatnonzero(table.n_levels > 0).tolist():
            codes = np.nan_to_num(table.column(j), nan=-1).astype(np.intp)
            levels.append(np.bincount(codes + 1, weights, table.n_levels[j] + 1)[1:])
        missing, both_ends = weights @ table.missing(), np.vstack(ends, dtype=float).T
        return cls(len(sample), weights.sum(), both_ends, missing, np.concatenate(levels))

    @staticmethod
    def add(parts: list[Tally]) -> Tally:
        n_rows, weight, ends, missing, levels = map(np.array, zip(*parts, strict=True))
        widest = np.column_stack([np.fmin.reduce(ends[..., 0]), np.fmax.reduce(ends[..., 1])])
        return Tally(int(n_rows.sum()), weight.sum(), widest, missing.sum(0), levels.sum(0))


@dataclass(frozen=True)
class Distributions:
    """Each column's quantiles or category shares in training, and its share of missing values.

    The arrays of levels hold every categorical column's, one column after another.
    """

    # (features, points), at even steps from the least value to the greatest; NaN for a
    # category. A sparse table has only those two.
    quantiles: Floats
    whole: Bools  # (features,): the values are whole numbers
    missing: Floats  # (features,): shares of the weight
    level_shares: Floats  # (levels,), by code
    level_ranks: Ints  # (levels,), by code: the place in an ordered categorical, or the code
    why_guessed: str = ""  # a sentence for the user, if these were not measured on rows
    # A model saved in format version 1 or 2 has neither of these.
    n_rows: int | None = None  # training rows of positive weight
    # (features, cuts): the share of the weight at or below each of `cuts`. The quantiles' own
    # levels cannot say that, since they are rounded, and since many rows may hold one value.
    cumulative: Floats | None = None  # 0 where it is unknown
    # (outputs, 2, cuts): cuts near the deciles of the model's score, and the share up to each.
    scores: Floats | None = None

    @classmethod
    def learn(
        cls, sample: Sample, schema: Schema, X: Any, tally: Tally | None = None
    ) -> Distributions:
        """Measure the distributions of a sample.

        `X` is the user's own table, from which the order of an ordered categorical is read.
        `tally` is that of a longer table, if the sample was drawn from one.
        """
        tally, sample = tally or Tally.of(sample), sample.without_class_weights()
        table, shares = sample.table, sample.weights / sample.weights.sum()
        quantiles = _quantiles(sample, tally.ends)
        quantiles[table.n_levels != NUMERIC] = np.nan
        ranks = [_ranks(schema, j, X) for j in np.flatnonzero(table.n_levels > 0).tolist()]
        cumulative = _cumulative(table, shares, _cuts(quantiles))
        cumulative[are_few(cumulative * len(sample), len(sample))] = 0
        return cls(
            quantiles,
            _are_whole(table),
            tally.missing / tally.weight,
            tally.levels / tally.weight,
            np.concatenate([np.empty(0, np.int64), *ranks]),
            n_rows=tally.n_rows,
            cumulative=cumulative,
        )

    @property
    def cuts(self) -> Floats:
        """Points just below and just above each of a column's quantiles; or 0, if sparse."""
        return _cuts(self.quantiles)

    @property
    def ranges(self) -> Floats:
        """Each column's least and greatest value, rounded outward, of shape (features, 2)."""
        return self.quantiles[:, [0, -1]] + _slack(self.quantiles)[:, [0, -1]] * [-1, 1]

    def share_up_to(self, j: int, values: Floats) -> Floats:
        """Estimate the share of the rows at or below some values of a number."""
        points, present = self.quantiles[j], 1 - self.missing[j]
        shares = np.linspace(0, present, len(points))
        if self.cumulative is not None and (known := self.cumulative[j] > 0).sum() > 1:
            points = np.append(self.ranges[j, 0], self.cuts[j, known])
            shares = np.append(0, self.cumulative[j, known])
            points, shares = points[order := np.argsort(points, kind="stable")], shares[order]
        slack = np.minimum(_SINGLE_PRECISION * np.abs(values), _MOST_SLACK * np.ptp(points))
        return np.interp(values + slack.clip(1e-300), points, shares, right=present)

    def share_at(self, j: int, value: float) -> float:
        """Return the share of the rows that hold a value, or 0 if it is no quantile."""
        if self.cumulative is None or self.cumulative.shape[1] == 1:
            return 0.0
        held = self.cumulative[j].reshape(-1, 2)[self.quantiles[j] == value]
        return float(np.diff(held).max(initial=0))

    def with_scores(self, score: Callable[[Table], Floats], sample: Sample) -> Distributions:
        """Return a copy that also describes a model's scores, on some of its raw training rows."""
        sample, deciles = sample.without_class_weights().thinned(_SCORED_ROWS), []
        for scores in score(sample.table):
            distinct, inverse = np.unique(scores.round(9), return_inverse=True)
            reached = np.cumsum(np.bincount(inverse, sample.weights)) / sample.weights.sum()
            last = np.searchsorted(reached, np.arange(1, 10) / 10)
            last = last.clip(max=max(len(distinct) - 2, 0))
            above = np.append(distinct, distinct[-1] + 1)[last + 1]
            deciles.append([round_between(distinct[last], above), reached[last]])
        return replace(self, scores=np.array(deciles))

    def rescaled(self, scale: float, shift: Floats) -> Distributions:
        """Return the distributions of a model whose scores are ``scale * these + shift``."""
        if self.scores is None:
            return self
        cuts = scale * self.scores[:, 0] + shift[:, None]
        return replace(self, scores=np.stack([cuts, self.scores[:, 1]], axis=1))

    def levels(self, schema: Schema, feature: int) -> tuple[Ints, Floats]:
        """Return a categorical feature's codes in display order, and the share of each."""
        first = schema.n_levels[:feature].clip(0).sum()
        span = slice(first, first + schema.n_levels[feature])
        codes = np.argsort(self.level_ranks[span], kind="stable")
        return codes, self.level_shares[span][codes]


def _slack(quantiles: Floats) -> Floats:
    """Return how far each quantile's value may move between single and double precision."""
    most = _MOST_SLACK * quantiles[:, -1:] - _MOST_SLACK * quantiles[:, :1]
    return np.minimum(_SINGLE_PRECISION * np.abs(quantiles), np.where(most > 0, most, np.inf))


def _cuts(quantiles: Floats) -> Floats:
    if quantiles.shape[1] < _N_QUANTILES:
        return np.zeros((len(quantiles), 1))
    slack = _slack(quantiles).clip(1e-300)
    return np.stack([quantiles - slack, quantiles + slack], axis=2).reshape(len(quantiles), -1)


def _cumulative(table: Table, shares: Floats, cuts: Floats) -> Floats:
    """Return the share of the weight at or below each cut."""
    if table.is_sparse:
        return (1 - shares @ (table.values > 0) - shares @ table.missing()).clip(0)[:, None]
    reached = np.zeros(cuts.shape)
    for rows in blocks(table.n_rows, 1, _DRAWS):
        for part in blocks(len(cuts), _DRAWS, _IN_CACHE):
            columns = np.array(table.values[rows, part].T, float, order="C")
            _add_weights(columns, shares[rows], cuts[part], reached[part])
    return reached


@kernel
def _add_weights(columns: Floats, weights: Floats, cuts: Floats, totals: Floats) -> None:
    """Add each column's weight at or below each of its cuts. They come in pairs, often repeated."""
    for j in range(len(cuts)):
        low = high = np.nan
        to_low = to_high = 0.0
        for q in range(0, cuts.shape[1], 2):
            if cuts[j, q] != low or cuts[j, q + 1] != high:
                low, high, to_low, to_high = cuts[j, q], cuts[j, q + 1], 0.0, 0.0
                for r in range(len(weights)):
                    value, weight = columns[j, r], weights[r]
                    to_low += weight if value <= low else 0.0
                    to_high += weight if value <= high else 0.0
            totals[j, q] += to_low
            totals[j, q + 1] += to_high


def _quantiles(sample: Sample, ends: Floats) -> Floats:
    """Return each column's quantiles, rounded unless many rows hold the very value."""
    values = sample.table.values
    if sample.table.is_sparse:
        return round_rising(ends)
    rows, weights = draw_rows(sample.weights, _DRAWS)
    reached = np.cumsum(weights)  # each of those rows is repeated in proportion to its weight
    repeats = np.searchsorted(reached, (np.arange(_DRAWS) + 0.5) / _DRAWS * reached[-1])
    points = np.empty((values.shape[1], _N_QUANTILES))
    points[:, [0, -1]] = ends
    held_by = np.ones(points.shape)
    for part in blocks(len(points), _DRAWS, _IN_CACHE):
        columns = np.ascontiguousarray(values[rows, part].T, float)
        drawn = columns.take(repeats, axis=1)
        drawn.sort(axis=1)
        _read_quantiles(drawn, columns, points[part], held_by[part])
    return np.sort(np.where(are_few(held_by, len(rows)), round_rising(points), points))


@kernel
def _read_quantiles(drawn: Floats, columns: Floats, points: Floats, held_by: Floats) -> None:
    """Fill in `points` between its ends from the sorted draws, and count the rows that hold each.

    Nothing is counted in a column without ties, where no two rows hold one value.
    """
    for j in range(len(points)):
        last, n_ties = int(not np.isnan(drawn[j, 0])) - 1, 0
        for r in range(1, drawn.shape[1]):
            last += not np.isnan(drawn[j, r])  # missing values sort to the end
            n_ties += drawn[j, r] == drawn[j, r - 1]
        for q in range(1, _N_QUANTILES - 1):  # a column may be missing in every row drawn
            place = int(np.rint(last * q / (_N_QUANTILES - 1)))
            points[j, q] = drawn[j, place] if last >= 0 else points[j, 0]
        point, count = np.nan, 0
        for q in range(_N_QUANTILES if n_ties else 0):
            if points[j, q] != point:
                point, count = points[j, q], 0
                for r in range(columns.shape[1]):
                    count += columns[j, r] == point
            held_by[j, q] = count


def _are_whole(table: Table) -> Bools:
    """Say which numeric columns hold only whole numbers in the first rows."""
    whole, first_rows = table.n_levels == NUMERIC, table.take(slice(_DRAWS)).values
    if table.is_sparse:
        whole[first_rows.indices[first_rows.data % 1 > 0]] = False
        return whole
    for part in blocks(len(first_rows), table.n_features, _IN_CACHE):
        whole &= ~(np.floor(first_rows[part]) < first_rows[part]).any(axis=0)
    return whole


def _ranks(schema: Schema, j: int, X: Any) -> Ints:
    levels = schema.levels[j] or ()
    ranks = np.arange(len(levels))
    dtype = X.iloc[:, j].dtype if isinstance(X, pd.DataFrame) else None
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        declared = pd.Series(dtype.categories, dtype=dtype)
        codes, _ = match_levels(declared, levels, schema.labels[j], schema.convention(j))
        ranks[codes[codes >= 0]] = np.arange((codes >= 0).sum())
    return ranks


def plausible_limits(seen: Distributions) -> Floats:
    """Return the limits (features, 2) that ordinary values of each column stay within.

    A tail's length is the distance from the median to the end of the range, over that to the
    outermost decile: 1.25 for a uniform column, about 2.5 for a normal one, and 10 or more for
    incomes. A category, and a number that never varied, have the limits NaN.
    """
    last = seen.quantiles.shape[1] - 1
    ends, deciles = seen.quantiles[:, [0, last]], seen.quantiles[:, [last // 10, last - last // 10]]
    median, span = seen.quantiles[:, [last // 2]], np.diff(ends)
    with np.errstate(all="ignore"):
        length = np.fmax((ends - median) / (deciles - median), 1)
        length[(deciles == median) & (ends != median) | (last == 1)] = np.inf  # no decile shows it
        margin = _LEAST_MARGIN * length**2 * (1 + _FEW_ROWS / (seen.n_rows or _FEW_ROWS))
        return np.where(span > 0, ends + margin.clip(max=_MOST_MARGIN) * span * [-1, 1], np.nan)


class Surprises:
    """Counts what training gives no ground for, over one table or the chunks of a file."""

    def __init__(self, schema: Schema, seen: Distributions | None, needed: Bools) -> None:
        self._schema, self._needed, self._n_rows, self._n_empty = schema, needed, 0, 0
        self._seen = None if seen is None or seen.why_guessed else seen
        self._n_far, self._n_gaps = np.zeros((2, len(needed)), np.intp)
        self._examples: dict[int, str] = {}

    def add(
        self, table: Table, lines: Ints | range, place: str, unseen: Mapping[int, Bools]
    ) -> None:
        """Look through some encoded rows. `unseen` levels have had a warning already."""
        self._n_rows += len(values := table.values)
        if table.has_missing and self._needed.any():
            absent = np.isnan(values) & self._needed
            for j, rows in unseen.items():
                absent[rows, j] = False
            self._n_gaps += absent.sum(axis=0)
            self._n_empty += int(absent[:, self._needed].all(axis=1).sum())
        if self._seen is not None and len(values):
            low, high = plausible_limits(self._seen).T
            is_far = (np.fmin.reduce(values) < low) | (np.fmax.reduce(values) > high)
            for j in np.flatnonzero(is_far & self._needed).tolist():
                far = np.flatnonzero((values[:, j] < low[j]) | (values[:, j] > high[j]))
                self._n_far[j] += len(far)
                example = f"{self._shown(j, values[far[0], j])} {place} {lines[far[0]]}"
                self._examples.setdefault(j, example)

    def warn(self) -> None:
        """Issue a `ColumnWarning` for each kind of surprise."""
        names, n_rows = self._schema.names, self._n_rows
        for j, example in sorted(self._examples.items()):
            assert self._seen is not None
            low, high = (self._shown(j, end) for end in self._seen.quantiles[j, [0, -1]])
            counted = "1 value lies" if self._n_far[j] == 1 else f"{self._n_far[j]:,} values lie"
            warn(
                f"Column {names[j]!r}: {counted} far outside the training range of about {low} to "
                f"{high}, such as {example}. Check for a change of units, or a code for missing "
                "values."
            )
        if self._n_empty and self._needed.sum() > 1:
            warn(f"{self._n_empty:,} of {n_rows:,} rows have no value that the model can use.")
        if not self._n_gaps.any():
            return
        shares = np.zeros(len(names)) if self._seen is None else self._seen.missing
        is_lost = (self._n_gaps == n_rows) & (shares**n_rows < _UNLIKELY) & (n_rows > 1)
        if is_lost.any():
            warn(
                f"Column {listing(self._schema.labels[j] for j in np.flatnonzero(is_lost))} has no "
                "value in any row, so the predictions rest on the other columns. If it is gone for "
                "good, fit again without it."
            )
        is_new = (
            (self._n_gaps > self._n_empty) & (shares == 0) & ~is_lost & (self._seen is not None)
        )
        if gaps := [f"{names[j]!r} in {self._n_gaps[j]:,}" for j in np.flatnonzero(is_new)]:
            warn(
                f"Values are missing where training had no gap: column {', '.join(gaps[:10])} of "
                f"{n_rows:,} rows. Those predictions rest on the other columns."
            )

    def _shown(self, j: int, value: Any) -> str:
        if j in self._schema.dates:
            return str(np.datetime64(int(np.floor(value)), "D"))
        return f"{value:.12g}"
