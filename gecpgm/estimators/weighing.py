"""The rows that a classifier learns on: their weights, and their folds."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gecpgm.common.messages import listing
from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import Bools, Floats, Seed
from gecpgm.data import Sample, Schema, Table, encode_sample
from gecpgm.data.chunks import Chunks
from gecpgm.data.columns import class_positions
from gecpgm.data.distributions import Distributions, Tally
from gecpgm.data.drawing import Raw, draw
from gecpgm.data.preprocessing import Preprocessor
from gecpgm.data.repeats import (
    Repeats,
    counts_of,
    design_effect,
    effective_weights,
    row_numbers,
    split_counts,
)
from gecpgm.data.schema import warn
from gecpgm.estimators.offsets import offset_scores, with_centred_offset
from gecpgm.fitting.folds import Folds, Given, merge_copies
from gecpgm.fitting.sizes import refuse_if_too_large
from gecpgm.fitting.smooth.laplace import MAX_FACTORED
from gecpgm.fitting.smooth.nested import Rows

_N_FOLDS = 5
_HELD_OUT_ROWS = 2000  # enough to choose by, so larger tables use fewer of their folds


def tuning_folds(cv: Any, sample: Sample, given: Given, seed: Seed) -> Folds:
    """Return the folds on which a `GECClassifier` tunes its C, pooling and refinement."""
    copies = None
    if isinstance(cv, numbers.Integral):
        counts = counts_of(sample)
        repeats = Repeats.find(sample, counts)
        if repeats.by_nature and counts is not None:
            sample = split_counts(sample, counts)
        copies = repeats.copies
    return Folds.make(cv, sample, given, seed, copies)


class Training:
    """An `AutoGECClassifier`'s training rows, from which it draws as many as a step can afford."""

    def __init__(
        self,
        whole: Sample,
        repeats: Repeats,
        folds_for: Callable[[Sample, Repeats], list[Folds]],
        most: float,
        level_totals: dict[int, Floats],
    ) -> None:
        self._whole, self._repeats, self._most = whole, repeats, most
        self._folds_for = folds_for
        self._first = self._folds(most)
        # Every level must be seen, and a row that was copied counts once.
        seen = whole if most < len(whole) else self._first[1].sample
        self.preprocessor = Preprocessor.learn(seen, level_totals)
        self._drawn: dict[float, Rows] = {}

    def _folds(self, n_rows: float) -> list[Folds]:
        drawn, repeats = drawn_for_learning(self._whole, n_rows), self._repeats
        if drawn is not self._whole:
            repeats = Repeats.find(drawn)._replace(by_nature=repeats.by_nature)
        return self._folds_for(drawn, repeats)

    def at_most(self, n_rows: float) -> Rows:
        """Return up to so many preprocessed rows, with their folds. A sparse table stays whole."""
        n_rows = len(self._whole) if self._whole.table.is_sparse else min(n_rows, self._most)
        if n_rows not in self._drawn:
            partition, folds = self._first if n_rows == self._most else self._folds(n_rows)
            weights = folds.sample.weights / design_effect(folds.sample, folds.copies)
            table = self.preprocessor.apply(folds.sample.table)
            sample = replace(folds.sample, table=table, weights=weights)
            self._drawn[n_rows] = Rows(replace(folds, sample=sample), partition)
        return self._drawn[n_rows]

    def is_drawn(self, sample: Sample) -> bool:
        """Return whether a sample from `at_most` lacks some of the rows."""
        every = self._drawn.get(len(self._whole))
        return every is None or sample is not every.scoring.sample


def is_automatic(cv: Any) -> bool:
    return cv is None or (isinstance(cv, str) and cv == "auto")


def folds_for(cv: Any, sample: Sample, repeats: Repeats, given: Given, seed: Seed) -> list[Folds]:
    """Return an `AutoGECClassifier`'s folds for its prior mean, and those that score its fits.

    The first hold out every row once.

    In their sample, copies of a row are merged.
    """
    make = partial(Folds.make, sample=sample, given=given, random_state=seed)
    asked = _N_FOLDS if is_automatic(cv) else cv
    partition = scoring = make(asked, copies=repeats.copies)
    if not scoring.splits:  # perhaps no class has a second distinct row
        partition = scoring = make(asked)
    if not scoring.splits:
        raise ValueError(
            "No row can be held out: every fold's training rows lack its classes. "
            "Add rows, or use GECClassifier, which needs no folds. In a long table, your own test "
            "sets must also be large enough for some of their rows to be drawn."
        )
    if not is_automatic(cv):
        if not np.array_equal(np.sort(scoring.rows), np.arange(len(sample))):
            partition = make(_N_FOLDS, copies=scoring.copies)
    elif sample.groups is None and len(sample) <= MAX_FACTORED:
        scoring = Folds.leave_one_out(sample, scoring.copies)
    else:
        held_out = np.cumsum([len(test) for _, test in scoring.splits])
        enough = 1 + np.searchsorted(held_out, _HELD_OUT_ROWS)
        scoring = replace(scoring, splits=scoring.splits[:enough])
    return [partition, scoring] if repeats.by_nature else merge_copies(partition, scoring)


def drawn_for_learning(sample: Sample, most: float) -> Sample:
    """Return at most so many rows, weighted to hold what information they have and no more.

    They are drawn from the common classes first, so that the rare ones stay whole.
    """
    if len(sample) <= most:
        return sample
    rows, raised = draw_rows(sample.weights / sample.class_totals[sample.y], most)
    drawn = sample.take(rows)
    weights = raised * sample.class_totals[drawn.y] / np.bincount(drawn.y, raised)[drawn.y]
    return as_informative(replace(drawn, stands_for=weights / drawn.weights))


def as_informative(drawn: Sample) -> Sample:
    """Weigh drawn rows to stand for their table, but with no more information than they have.

    Information is the squared curvature of the log likelihood at the prior, over the variance of
    its slope (Kish, 1965). So the rows of a rare class count most, and weighting them up adds none.
    """
    if drawn.stands_for is None:
        return drawn
    whole = drawn.as_whole()
    errors = (1 - whole.class_shares[whole.y]) * whole.weights / whole.weights.sum()
    return replace(
        whole, weights=whole.weights * (errors**2 @ (1 / drawn.stands_for)) / (errors @ errors)
    )


@dataclass(frozen=True)
class _Encoding:
    """How any chunk of raw rows becomes a sample like the drawn one."""

    schema: Schema
    classes: np.ndarray
    class_weights: Floats
    needed: Bools
    factor: float = 1.0  # on the weights
    heaviest: float = np.inf
    shift: Floats | float = 0.0  # of the offset

    def __call__(self, raw: Raw) -> Sample | None:
        codes, labels = raw.classes()
        y = class_positions(labels, self.classes)[codes]
        weights = raw.weights * self.class_weights[y]
        if not len(rows := np.flatnonzero(weights)):
            return None
        raw, weights = raw.take(rows), np.minimum(self.factor * weights[rows], self.heaviest)
        table = self.schema.encode(raw.columns, report=False, needed=self.needed)
        offset = None if raw.offset is None else (raw.offset + self.shift).T
        return Sample(table, y[rows], weights, len(self.classes), rows, self.class_weights, offset)


class Weighed:
    """A training table: its drawn rows, weighted by how many independent ones it is worth.

    `sample` holds the drawn rows, which are all the rows of a short table. `counts` says how many
    observations each is, in a table of counts. `shift` has been added to the offset.
    """

    def __init__(self, estimator: Any, chunks: Chunks, seed: Seed = 0) -> None:
        self._chunks = chunks.then(Raw.read)
        self.raw, positions, stands_for, level_counts = draw(
            self._chunks, estimator.categorical_features, seed
        )
        self.is_long = bool((stands_for[self.raw.weights > 0] > 1).any())
        raw = self.raw
        self.schema, self.classes, given = encode_sample(
            estimator,
            replace(raw.columns, rows=positions),
            raw.labels,
            raw.weights,
            estimator.categorical_features,
            estimator.class_weight,
            stands_for=stands_for if self.is_long else None,
            level_counts=level_counts,
        )
        refuse_if_too_large(given)
        if raw.offset is not None:
            scores = offset_scores(raw.offset.squeeze(), len(raw.labels), len(self.classes))
            given = replace(given, offset=scores[:, given.rows])
        groups = None if raw.groups is None else raw.groups[given.rows]
        self.given = given = replace(given, groups=groups, rows=positions[given.rows])
        self.counts = counts_of(given)
        if numbering := row_numbers(given, self.counts):
            given = self._without(numbering, given)
        self.repeats = Repeats.find(given, self.counts)
        weights = effective_weights(given, self.repeats, self.counts)
        self.sample, self.shift = with_centred_offset(replace(given, weights=weights))

    def _without(self, columns: list[int], sample: Sample) -> Sample:
        """Mark some columns as unused, in the schema and in the rows."""
        schema, values = self.schema, sample.table.dense()
        warn(
            f"The model does not use column {listing(schema.labels[j] for j in columns)}: "
            "it only numbers the rows of a table of counts."
        )
        levels = tuple(() if j in columns else each for j, each in enumerate(schema.levels))
        dates = tuple(j for j in schema.dates if j not in columns)
        self.schema, values[:, columns] = replace(schema, levels=levels, dates=dates), np.nan
        return replace(sample, table=Table(values, self.schema.n_levels, has_missing=True))

    def _encoding(self, needed: Bools, **weighing: Any) -> _Encoding:
        assert self.sample.class_weights is not None
        return _Encoding(self.schema, self.classes, self.sample.class_weights, needed, **weighing)

    def distributions(self) -> Distributions:
        """Describe the columns. A long table takes a pass, which also checks every row."""
        tally = None
        if self.is_long:
            encoded = self._chunks.then(self._encoding(self.schema.n_levels != 0))
            tally = encoded.add_up("Describing columns", Tally.of, Tally.add)
        return Distributions.learn(
            self.sample.as_whole(), self.schema, self.raw.columns.frame, tally
        )

    def level_totals(self, described: Distributions) -> dict[int, Floats]:
        """Return the weight of each category's levels and gaps, if some rows were not drawn."""
        total, n_levels = self.sample.as_whole().weights.sum(), self.schema.n_levels
        shares = np.split(described.level_shares, np.cumsum(n_levels.clip(0))[:-1])
        categories = np.flatnonzero((n_levels > 0) & self.is_long).tolist()
        return {j: total * np.append(shares[j], described.missing[j]) for j in categories}

    @cached_property
    def total_weight(self) -> float:
        """How many independent rows the whole table is worth."""
        return float(self.sample.as_whole().weights.sum() / design_effect(self.sample))

    def all_rows(self, features: list[int]) -> Chunks:
        """Return every chunk as a sample with some features, weighted as the drawn rows are."""
        factor = (self.sample.weights / self.given.weights).max() / design_effect(self.sample)
        needed = np.isin(np.arange(len(self.schema.labels)), features)
        weighing = {"factor": factor, "heaviest": self.total_weight, "shift": self.shift}
        return self._chunks.then(self._encoding(needed, **weighing))
