"""Finding equal rows, and deciding whether they are copies or separate observations.

A copy says nothing new, so it must not vouch for its original across folds. But in a small
table of cells, equal rows are separate observations, and each fold needs some of every cell.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gecpgm.common.types import EXACT_INTEGERS, Floats, Ints
from gecpgm.data.sample import Sample
from gecpgm.data.table import Table, blocks, is_table_of_counts

# Equal rows are separate observations if they differ in class at least this share as often as any
# two rows do; or if independent columns would explain this share of the equal pairs.
_DISAGREEMENT, _BY_CHANCE = 0.1, 0.1
_MAX_SPLIT_ROWS = 20_000  # about the most rows that counts are expanded to
_HEAVIEST = 0.99  # the quantile past which a few heavy rows do not lower the effective size


class Repeats(NamedTuple):
    """Which rows of a sample are equal, and whether that is natural or due to copying.

    `by_nature` is True if equal rows are separate observations, as among a few categorical columns.
    """

    cells: Ints  # equal rows have equal numbers, in order of first occurrence
    by_nature: bool

    @classmethod
    def find(cls, sample: Sample, counts: Floats | None = None) -> Repeats:
        """Find the equal rows of a sample, in which row i stands for ``counts[i]`` observations."""
        cells = pd.factorize(_hashes(sample))[0]
        counts = np.ones(len(sample)) if counts is None else counts
        totals = np.bincount(cells, counts)
        if (coincidences := totals @ (totals - 1)) <= 0:
            return cls(cells, False)
        by_class = np.bincount(pd.factorize(cells * sample.n_classes + sample.y)[0], counts)
        shares = np.bincount(sample.y, counts) / counts.sum()
        disagreements = totals @ totals - by_class @ by_class  # pairs of equal rows
        if disagreements > _DISAGREEMENT * (1 - shares @ shares) * coincidences:
            return cls(cells, True)
        distinct = sample.table.take(np.unique(cells, return_index=True)[1])
        least = _BY_CHANCE * coincidences / counts.sum() ** 2
        return cls(cells, _often_coincide(distinct, least))

    @property
    def copies(self) -> Ints | None:
        """A number for each row that its copies share, or None if no row is a copy."""
        return None if self.by_nature or self.cells.max() + 1 == len(self.cells) else self.cells


def _hashes(sample: Sample) -> np.ndarray:
    """Return a hash of what is known of each row: its columns, and any offset."""
    hashes = _table_hashes(sample.table)
    if sample.offset is None:
        return hashes
    return hashes + 3 * pd.util.hash_pandas_object(pd.DataFrame(sample.offset.T), False).to_numpy()


def _table_hashes(table: Table) -> np.ndarray:
    """Return a hash of each row. A sparse row's is the sum of its entries' hashes."""
    if not table.is_sparse:
        # Adding 0 turns -0.0 into 0.0.
        parts = (table.take(rows).dense() + 0.0 for rows in blocks(table.n_rows, table.n_features))
        return np.concatenate(
            [pd.util.hash_pandas_object(pd.DataFrame(part), index=False) for part in parts]
        )
    entries = pd.DataFrame({"at": table.values.indices, "value": table.values.data})
    hashes = pd.util.hash_pandas_object(entries, index=False).to_numpy()
    sums = np.cumsum(hashes * (table.values.data != 0))
    return np.diff(np.append(np.uint64(0), sums)[table.values.indptr])


def _often_coincide(distinct: Table, least: float) -> bool:
    """Return whether independent columns would make two rows equal with a chance of `least`."""
    chance = 1.0
    for j in range(distinct.n_features):
        values, counts = np.unique(distinct.column(j), return_counts=True)
        is_measured = bool((np.nan_to_num(values) % 1).any())  # so no value is bound to recur
        chance *= float(counts @ (counts - is_measured)) / distinct.n_rows**2
        if chance < least:
            return False
    return True


def counts_of(sample: Sample) -> Floats | None:
    """Return how many observations each row of a table of counts stands for, or else None."""
    weights = sample.without_class_weights().weights
    if not 1 < weights.mean() < EXACT_INTEGERS or np.allclose(weights, 1):
        return None
    return weights if is_table_of_counts(pd.factorize(_hashes(sample))[0], sample.y) else None


def row_numbers(sample: Sample, counts: Floats | None) -> list[int]:
    """Return the columns that only number the rows of a table of counts.

    Such a table has a row for each cell and class. A column that numbers its rows would tell the
    class of every counted observation, so it must not be a feature.
    """
    table = sample.table
    if counts is None or table.is_sparse:
        return []
    is_whole = (table.values % 1 == 0).all(axis=0)
    numbering = [
        j for j in np.flatnonzero(is_whole).tolist() if pd.Index(table.column(j)).is_unique
    ]
    if len(numbering) in (0, table.n_features):
        return []
    others = table.select(np.setdiff1d(np.arange(table.n_features), numbering))
    cells = pd.factorize(_table_hashes(others))[0]
    is_one_a_class = pd.Index(cells * sample.n_classes + sample.y).is_unique
    return numbering if is_one_a_class and np.median(np.bincount(cells)) > 1 else []


def merge_equal_rows(sample: Sample, *tags: np.ndarray) -> tuple[Sample, Ints]:
    """Merge the rows that agree in their values, their class and some tags, summing the weights.

    Also return where each row went. The new order depends only on what the rows hold, so a row
    of weight 2 and the same row twice give the same sample.
    """
    keys = np.array([_hashes(sample), sample.y, *tags], np.uint64)
    order = np.lexsort(keys[::-1])
    is_first = np.append(True, (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0))
    places = (np.cumsum(is_first) - 1)[np.argsort(order)]
    weights = np.bincount(places, sample.weights).astype(float)
    return replace(sample.take(order[is_first]), weights=weights), places


def split_counts(sample: Sample, counts: Floats) -> Sample:
    """Expand a table of counts into about a row an observation, so that folds can split a count.

    Past `_MAX_SPLIT_ROWS` observations, each new row stands for several.
    """
    pieces = np.ceil(counts * min(_MAX_SPLIT_ROWS / counts.sum(), 1)).astype(np.intp)
    shared = replace(sample, weights=sample.weights / pieces)
    return shared.take(np.repeat(np.arange(len(sample)), pieces))


def effective_weights(sample: Sample, repeats: Repeats, counts: Floats | None) -> Floats:
    """Return the weights, scaled to sum to the effective sample size (Kish, 1965)."""
    weights = sample.weights / sample.weights.max()
    many = np.ones(len(sample)) if sample.stands_for is None else sample.stands_for
    if repeats.by_nature:
        each = weights if counts is None else weights / counts
        return weights * (many @ weights / (many * weights @ each))
    totals = np.bincount(repeats.cells, weights)
    ceilings = np.full(len(totals), np.quantile(totals, _HEAVIEST, method="lower"))
    for in_class in (
        sample.y == k for k in np.unique(sample.y)
    ):  # a class weighted up is no outlier
        cells, typical = repeats.cells[in_class], np.median(weights[in_class])
        ceilings[cells] = ceilings[cells].clip(typical)
    usual = weights * np.minimum(ceilings / totals, 1)[repeats.cells]
    # A row that outweighs all the others together is fitted as closely as any weight could ask.
    weights = weights * np.minimum(many @ usual / totals, 1)[repeats.cells]
    return weights * (many @ usual / _squared_totals(repeats.cells, usual, sample.stands_for))


def _squared_totals(units: Ints, values: Floats, stands_for: Floats | None) -> float:
    """Return the sum of each unit's squared total, in the table that the rows were drawn from.

    It is the estimate of Horvitz and Thompson (1952), over the pairs of rows in a unit.
    """
    many = 1.0 if stands_for is None else stands_for
    totals = np.bincount(units, many * values)
    return float(totals @ totals - np.sum(many * (many - 1) * values**2))


def independent(sample: Sample) -> Sample:
    """Return the sample with its `effective_weights`."""
    counts = counts_of(sample)
    return replace(sample, weights=effective_weights(sample, Repeats.find(sample, counts), counts))


def design_effect(sample: Sample, copies: Ints | None = None) -> float:
    """Return the design effect of a sample's groups: how many rows are worth an independent one.

    It grows as the rows of a group agree in class (Kish, 1965).
    """
    if sample.groups is None:
        return 1.0
    errors = (sample.y == np.arange(sample.n_classes)[:, None]) - sample.as_whole().class_shares[
        :, None
    ]
    together, alone = (
        sum(_squared_totals(units, each * sample.weights, sample.stands_for) for each in errors)
        for units in (
            pd.factorize(sample.groups.astype(str))[0],
            np.arange(len(sample)) if copies is None else copies,
        )
    )
    return max(together / alone, 1.0)
