"""Two passes that count a table's classes, and draw the rows that its structure is learned on.

A row's chance depends on its class and weight, and its luck on its position in the table. So the
same rows are drawn however the table is cut into chunks. A short table is drawn whole.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gecpgm.common.messages import listing
from gecpgm.common.seeds import own_stream
from gecpgm.common.types import TINY, Floats, Ints, Seed
from gecpgm.data.chunks import Chunks
from gecpgm.data.columns import Columns, factorize, joined, read_columns
from gecpgm.data.sample import read_groups, read_labels, read_offset, read_weights, split_off
from gecpgm.data.schema import named_categories

_MOST_ROWS = 2**17  # a term that fails its test on so many gains under 0.0001 nats a row
_MOST_VALUES = 2**24  # which fewer rows of a wide table fill
_LEAST_ROWS, _LEAST_ROWS_A_CLASS = 2000, 20
_MOST_CLASSES = 2**14
_MOST_LEVELS = 2**18  # the commonest of a column that are counted; an ID would fill any memory


@dataclass(frozen=True)
class Raw:
    """The arguments of `fit` for some rows, checked but not yet encoded."""

    columns: Columns
    labels: np.ndarray
    weights: Floats
    groups: np.ndarray | None
    offset: Floats | None  # (rows, outputs)
    target_name: Any
    offset_column: str | None

    @classmethod
    def read(cls, arguments: dict[str, Any]) -> Raw:
        """Check a dict of X and y, and perhaps sample_weight, groups and offset."""
        y, groups, named = arguments["y"], arguments.get("groups"), arguments.get("offset")
        X, offset = split_off(arguments["X"], named)
        columns = read_columns(X)
        labels = read_labels(y, n_rows := columns.shape[0])
        return cls(
            columns,
            labels,
            read_weights(arguments.get("sample_weight"), n_rows),
            read_groups(groups, n_rows),
            None if offset is None else read_offset(offset, n_rows),
            name_of(y),
            named if isinstance(named, str) else None,
        )

    def take(self, rows: Ints) -> Raw:
        if len(rows) == len(self.labels):
            return self
        arrays: Any = {name: getattr(self, name)[rows] for name in self._arrays()}
        return replace(self, columns=self.columns.take(rows), **arrays)

    @staticmethod
    def join(parts: list[Raw]) -> Raw:
        names = parts[0]._arrays()
        arrays: Any = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in names
        }
        return replace(parts[0], columns=joined([part.columns for part in parts]), **arrays)

    def _arrays(self) -> list[str]:
        names = ("labels", "weights", "groups", "offset")
        return [name for name in names if getattr(self, name) is not None]

    def classes(self) -> tuple[Ints, list[Any]]:
        """Return each row's position among the labels that these rows hold, and those labels."""
        return factorize(pd.Series(self.labels), "y")


def name_of(y: Any) -> Any:
    """Return the name of the target `y` if it is a named series, or else None."""
    name = getattr(y, "name", None)
    return None if isinstance(name, str) and not name else name


class _Census(NamedTuple):
    sizes: dict[int, int]  # the rows of each chunk that has some
    class_rows: Counter[Any]
    class_weights: Counter[Any]
    headers: dict[tuple[Any, ...], int]  # the chunks' column labels, and where each first stands
    is_sparse: bool

    @classmethod
    def of(cls, raw: Raw, index: int) -> _Census:
        (codes, labels), columns = raw.classes(), raw.columns
        _refuse_many_classes(len(labels))
        rows, weights = (
            Counter(dict(zip(labels, np.bincount(codes, each).tolist(), strict=True)))
            for each in (None, raw.weights)
        )
        header = columns.labels or tuple(range(columns.shape[1]))
        return cls(
            {index: len(codes)}, rows, weights, {header: index}, sparse.issparse(columns.matrix)
        )

    @staticmethod
    def add(parts: list[_Census]) -> _Census:
        total = _Census({}, Counter(), Counter(), {}, parts[0].is_sparse)
        for part in parts:
            total.sizes.update(part.sizes)
            total.class_rows.update(part.class_rows)
            total.class_weights.update(part.class_weights)
            total.headers.update(part.headers | total.headers)
        _refuse_many_classes(len(total.class_rows))
        return total

    def quota(self) -> float:
        """Return the most rows to draw of a class. The rare ones stay whole, and leave more.

        So does a sparse table: it is small, and a draw would lose its rare columns.
        """
        most = max(min(_MOST_ROWS, _MOST_VALUES // len(next(iter(self.headers)))), _LEAST_ROWS)
        sizes = np.sort(list(self.class_rows.values()))
        if self.is_sparse or sizes.sum() <= most:
            return np.inf
        left = most - (np.cumsum(sizes) - sizes)
        return max(float((left / np.arange(len(sizes), 0, -1)).max()), _LEAST_ROWS_A_CLASS)


def _refuse_many_classes(n_classes: int) -> None:
    if n_classes > _MOST_CLASSES:
        raise ValueError(
            f"y has more than {_MOST_CLASSES:,} values, which is too large for memory. It looks "
            "continuous, or like an ID, and not like classes."
        )


class Drawn(NamedTuple):
    """Some rows of a table, in its order, and what else is needed to describe its columns."""

    raw: Raw
    positions: Ints  # in the whole table
    stands_for: Floats  # the rows of the table that each stands for: 1 over its chance
    level_counts: dict[int, Counter[Any]]  # by column, over all rows; none if all were drawn

    @staticmethod
    def add(parts: list[Drawn]) -> Drawn:
        raws, positions, stands_for, counted = zip(*parts, strict=True)
        counts: dict[int, Counter[Any]] = {}
        for j, each in (item for part in counted for item in part.items()):
            counts.setdefault(j, Counter()).update(each)
        return Drawn(
            Raw.join(list(raws)),
            np.concatenate(positions),
            np.concatenate(stands_for),
            {j: _commonest(each) for j, each in counts.items()},
        )


def draw(chunks: Chunks, categorical_features: Any, seed: Seed = 0) -> Drawn:
    """Count the classes of some chunks of `Raw` rows, and then draw from them."""
    indices = range(len(chunks.pieces))
    census = chunks.add_up("Counting rows", _Census.of, _Census.add, indices)
    if len(census.headers) > 1:
        (header, i), (other, k), *_ = census.headers.items()
        raise ValueError(
            f"{chunks.names[k]} has the columns {listing(other, 12)}, but "
            f"{chunks.names[i].lower()} has {listing(header, 12)}."
        )
    starts = np.cumsum([0, *(census.sizes.get(i, 0) for i in indices)])[:-1].tolist()
    named = partial(named_categories, categorical_features)
    measure = partial(_drawn, census._replace(sizes={}), named, own_stream(seed))
    return _calibrated(chunks.add_up("Drawing rows", measure, Drawn.add, starts), census)


def _calibrated(drawn: Drawn, census: _Census) -> Drawn:
    """Return the rows of each class standing for exactly its weight, whatever the draw's luck."""
    (codes, labels), weights, others = drawn.raw.classes(), drawn.raw.weights, drawn.stands_for - 1
    undrawn = [census.class_weights[label] for label in labels] - np.bincount(codes, weights)
    factors = undrawn.clip(0) / np.bincount(codes, weights * others).clip(TINY)
    return drawn._replace(stands_for=1 + others * factors[codes])


def _drawn(
    census: _Census,
    named: Callable[[Columns], set[int]],
    stream: np.random.Generator,
    raw: Raw,
    start: int,
) -> Drawn:
    quota, n_rows = census.quota(), len(raw.labels)
    if quota == np.inf:
        return Drawn(raw, start + np.arange(n_rows), np.ones(n_rows), {})
    codes, labels = raw.classes()
    class_rows = np.array([census.class_rows[label] for label in labels])[codes]
    class_weights = np.array([census.class_weights[label] or 1 for label in labels])[codes]
    # Half of a class's quota goes by weight and half evenly, so a few heavy rows cannot take all.
    chances = quota * (raw.weights / class_weights + 1 / class_rows) / 2
    chances = np.where(class_rows <= quota, 1, chances.clip(max=1))
    stream = deepcopy(stream)
    stream.bit_generator.advance(start)  # type: ignore[attr-defined]
    rows = np.flatnonzero(stream.random(n_rows) < chances)
    counts = _level_counts(raw.take(np.flatnonzero(raw.weights)).columns, named(raw.columns))
    return Drawn(raw.take(rows), start + rows, 1 / chances[rows], counts)


def _level_counts(columns: Columns, named: set[int]) -> dict[int, Counter[Any]]:
    """Count the values of each column that may hold categories."""
    counts = {}
    for j in range(columns.shape[1]):
        if j in named or (
            columns.frame is not None and columns.series(j).dtype.kind not in "fiumM"
        ):
            codes, distinct = factorize(columns.series(j), columns.series(j).name)
            totals = np.bincount(codes[codes >= 0]).tolist()
            counts[j] = _commonest(Counter(dict(zip(distinct, totals, strict=True))))
    return counts


def _commonest(counts: Counter[Any]) -> Counter[Any]:
    return (
        counts
        if len(counts) <= _MOST_LEVELS
        else Counter(dict(counts.most_common()[:_MOST_LEVELS]))
    )
