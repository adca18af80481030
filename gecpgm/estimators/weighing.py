"""From the chunks of a table to the rows that `AutoGECClassifier` learns on, and their weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gecpgm.common.messages import listing
from gecpgm.common.types import Bools, Floats
from gecpgm.data import Sample, Schema, Table, encode_sample
from gecpgm.data.chunks import Chunks
from gecpgm.data.distributions import Distributions, Tally
from gecpgm.data.drawing import Raw, draw
from gecpgm.data.kinds import warn
from gecpgm.data.labels import class_positions
from gecpgm.data.repeats import Repeats, counts_of, design_effect, effective_weights, row_numbers
from gecpgm.estimators.offsets import offset_scores, with_centred_offset
from gecpgm.fitting.sizes import refuse_if_too_large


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

    def __init__(self, estimator: Any, chunks: Chunks) -> None:
        self._chunks = chunks.then(Raw.read)
        self.raw, positions, stands_for, level_counts = draw(
            self._chunks, estimator.categorical_features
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
