"""Splitting rows into labelled subgroups, without naming a value that only a few rows hold."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Schema
from gecpgm.data.columns import (
    as_numbers,
    factorize,
    holds_categories,
    holds_dates,
    in_order,
    read_columns,
)
from gecpgm.data.privacy import COMMON_ROWS, round_between, round_rising
from gecpgm.plot.grids import MISSING
from gecpgm.plot.models import column_values

_MOST_LEVELS = 20  # lines that a reader can still compare; smaller groups are pooled
_MOST_NUMBERS, _N_RANGES = 10, 5  # a column with more distinct numbers is cut into ranges


def subgroup_column(X: Any, by: Any) -> pd.Series:
    """Return the value of `by` for each row of X. It is a column of X, or the values themselves."""
    columns = read_columns(X)
    n_rows, width = columns.shape
    labels = columns.labels or tuple(range(width))
    if not pd.api.types.is_list_like(by) or (isinstance(by, tuple) and by in labels):
        schema = Schema(labels, (None,) * width, columns.labels is not None)
        j = schema.position(by, "by")
        return column_values(X, j).rename(schema.names[j])
    if getattr(by, "ndim", 1) != 1 or len(by) != n_rows:
        raise ValueError(
            f"by must be one column of X, or one value for each of its {n_rows:,} rows; "
            f"got shape {getattr(by, 'shape', (len(by),))}."
        )
    return pd.Series(by, name=getattr(by, "name", None) or "subgroup").reset_index(drop=True)


def split(column: pd.Series) -> list[tuple[str, Ints]]:
    """Return each subgroup's label and rows: by level, or by range for many numbers or dates.

    Rare levels, and all but the 20 commonest, form one subgroup. So do the missing values.
    """
    if holds_categories(column) or column.nunique() <= _MOST_NUMBERS:
        members = _by_level(column)
    else:
        members = _by_range(as_numbers(column, column.name), holds_dates(column))
    members.append((MISSING, np.flatnonzero(column.isna())))
    return [(label, rows) for label, rows in members if len(rows)]


def _by_level(column: pd.Series) -> list[tuple[str, Ints]]:
    codes, levels = factorize(column, column.name)
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    largest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    named = {levels[k]: k for k in largest if counts[k] >= COMMON_ROWS}
    is_ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered
    order = [v for v in column.cat.categories if v in named] if is_ordered else in_order(named)
    members = [(_label(level), np.flatnonzero(codes == named[level])) for level in order]
    pooled = (codes >= 0) & ~np.isin(codes, list(named.values()))
    return [*members, ("(other values)", np.flatnonzero(pooled))]


def _by_range(values: Floats, are_dates: bool) -> list[tuple[str, Ints]]:
    """Cut numbers at rounded quantiles. The outer ranges are open, so no extreme is shown."""
    finite = values[np.isfinite(values)]
    edges = round_rising(np.quantile(finite, np.linspace(0, 1, _N_RANGES + 1)))[1:-1]
    # An edge at the greatest value, which many rows may hold, would cut nothing off.
    under_greatest = round_between(*np.unique(finite)[-2:])
    edges = np.unique(np.where(edges < finite.max(), edges, under_greatest))
    texts = [_label(pd.Timestamp(round(e * 86_400), unit="s") if are_dates else e) for e in edges]
    inner = [f"over {texts[i - 1]}, up to {texts[i]}" for i in range(1, len(texts))]
    labels = [f"up to {texts[0]}", *inner, f"over {texts[-1]}"]
    places = np.where(np.isnan(values), -1, np.searchsorted(edges, values))
    return [(label, np.flatnonzero(places == k)) for k, label in enumerate(labels)]


def _label(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return f"{value:.12g}" if isinstance(value, float) else str(value)
