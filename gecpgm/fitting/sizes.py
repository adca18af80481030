"""How many rows the smooth model learns from at once, and the tables that are too large for it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gecpgm.data import Sample
from gecpgm.data.table import NUMERIC
from gecpgm.fitting.smooth.basis import MAX_INDICATORS, N_COSINES
from gecpgm.fitting.smooth.laplace import MAX_FACTORED

# A clique that fails its test on so many rows gains less than about 0.001 nats a row.
_LEARNING_ROWS = 2**14
_LEARNING_VALUES = 2**24  # of basis functions, which fewer rows of a wide table fill
_SCORES_A_SECOND = 6000  # rows times classes that a time budget leaves room to learn from
_MAX_VALUES = 2**28  # of basis functions or scores at once, which with their copies take 8 GiB


def learning_rows(sample: Sample, time_budget: float | None) -> float:
    """Return on how many rows to learn the variances and tests, or refuse too large a table.

    A sparse table keeps all its rows: it is small, and a draw would lose its rare columns.
    """
    table, most, n_functions = sample.table, math.inf, 0
    if not table.is_sparse:
        sizes = np.where(table.n_levels == NUMERIC, 1 + N_COSINES, table.n_levels)
        n_functions = int(sizes.clip(1, MAX_INDICATORS).sum())
        in_time = math.inf if time_budget is None else time_budget * _SCORES_A_SECOND
        most = min(
            _LEARNING_ROWS, _LEARNING_VALUES // n_functions, in_time / (sample.n_classes - 1)
        )
        most = max(most, MAX_FACTORED)
    held = {
        f"{table.n_features:,} columns make {n_functions:,} basis functions, which on "
        f"{min(most, len(sample)):,.0f} rows": n_functions * min(most, len(sample)),
        f"{sample.n_classes:,} classes on {len(sample):,} rows": sample.n_classes * len(sample),
    }
    for what, n_values in held.items():
        if n_values > _MAX_VALUES:
            raise ValueError(
                f"The table is too large for memory: {what} need {n_values:,.0f} values, and the "
                f"limit is {_MAX_VALUES:,}. Use fewer, or GECClassifier."
            )
    return most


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
