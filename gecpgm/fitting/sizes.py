"""How many rows the smooth model learns from at once, and the tables that are too large for it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gecpgm.data import Sample, Table
from gecpgm.data.table import NUMERIC
from gecpgm.fitting.smooth.basis import MAX_INDICATORS, N_COSINES
from gecpgm.fitting.smooth.laplace import MAX_FACTORED

DENSE_ROWS = 2**14  # for the fit of all pairs, whose cost for each row is their number
_LEARNING_VALUES = 2**24  # of basis functions, which fewer rows of a wide table fill
_SCORES_A_SECOND = 6000  # rows times classes that a time budget leaves room to learn from
_MAX_VALUES = 2**28  # of basis functions or scores at once, which with their copies take 8 GiB


def _count_functions(table: Table) -> int:
    """Return about how many basis functions a table holds in full; a sparse one holds none so."""
    sizes = np.where(table.n_levels == NUMERIC, 1 + N_COSINES, table.n_levels)
    return 0 if table.is_sparse else int(sizes.clip(1, MAX_INDICATORS).sum())


def learning_rows(sample: Sample, time_budget: float | None = None) -> float:
    """Return on how many of the drawn rows to learn the variances and make the tests.

    A sparse table keeps all its rows: it is small, and a draw would lose its rare columns.
    """
    if sample.table.is_sparse:
        return len(sample)
    in_memory = _LEARNING_VALUES // max(_count_functions(sample.table), 8 * sample.n_classes)
    in_time = (time_budget or math.inf) * _SCORES_A_SECOND / (sample.n_classes - 1)
    return min(max(min(in_memory, in_time), MAX_FACTORED), len(sample))


def refuse_if_too_large(sample: Sample) -> None:
    """Raise a ValueError if the basis functions or the scores would pass the limit."""
    n_functions, n_rows = _count_functions(sample.table), learning_rows(sample)
    held = {
        f"{sample.table.n_features:,} columns make {n_functions:,} basis functions, which on "
        f"{n_rows:,} rows": n_functions * n_rows,
        f"{sample.n_classes:,} classes on {len(sample):,} rows": sample.n_classes * len(sample),
    }
    for what, n_values in held.items():
        if n_values > _MAX_VALUES:
            raise ValueError(
                f"The table is too large for memory: {what} need {n_values:,.0f} values, and the "
                f"limit is {_MAX_VALUES:,}. Use fewer, or GECClassifier."
            )


@contextmanager
def within_memory(name: str) -> Iterator[None]:
    """Report a machine with less memory than the stated limits assume as too large a table."""
    try:
        yield
    except MemoryError as error:
        raise ValueError(
            f"The table is too large for {name} in the memory that this process may use ({error}). "
            "Use fewer rows or columns, or raise the limit."
        ) from None
