"""Columns as bounded functions of their ranks, which no outlier can dominate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from gecpgm._types import Floats
from gecpgm.encoding import Sample
from gecpgm.encoding.table import NUMERIC, Table, quantiles

_BULK = np.array([0.05, 0.95])  # the quantiles between which values are taken on trust
_FENCE = 2.0  # in widths of the bulk: 8 deviations from a Gaussian's mean
MAX_SCORE = 3.5  # normal scores stop here, so that a few rows cannot outweigh the rest


def counted_in_rows(sample: Sample) -> Sample:
    """Weights count rows, but scaling them down does not make the rows fewer."""
    typical = float(np.average(sample.weights, weights=sample.weights))  # Kish's effective size
    return replace(sample, weights=sample.weights / min(typical, 1.0))


def without_outliers(column: Floats, weights: Floats) -> Floats:
    """A copy in which the values far outside the bulk are missing."""
    seen = ~np.isnan(column)
    if not seen.any():
        return column.copy()
    low, high = quantiles(column[seen], weights[seen], _BULK)
    reach = _FENCE * (high - low)
    is_outlier = (column < low - reach) | (column > high + reach)
    return np.where(is_outlier & (reach > 0), np.nan, column)


def rank_scores(column: Floats, weights: Floats, n_functions: int) -> Floats:
    """(rows, n_functions): normal scores, then cosines of the rank with 1, 2, ... turns.

    Missing values and outliers give NaN. Ties share their middle rank.
    """
    column = without_outliers(column, weights)
    seen = ~np.isnan(column)
    codes = np.unique(column[seen], return_inverse=True)[1]
    totals = np.bincount(codes, weights[seen])
    ranks = (np.cumsum(totals) - totals / 2) / totals.sum()
    cosines = np.cos(np.pi * np.outer(ranks, np.arange(2, n_functions + 1)))
    scores = np.full((len(column), n_functions), np.nan)
    scores[seen] = np.column_stack([ndtri(ranks).clip(-MAX_SCORE, MAX_SCORE), cosines])[codes]
    return scores


def ranked(sample: Sample) -> Sample:
    """Numbers as normal scores within each class. A sparse table keeps its zeros."""
    table = sample.table
    if table.is_sparse:
        values = table.values.astype(float).tocsc()
        for j in np.flatnonzero((table.n_levels == NUMERIC) & ~table.zero_or_one()):
            stored = values.data[values.indptr[j] : values.indptr[j + 1]]
            sizes = np.sort(np.abs(stored[np.nan_to_num(stored) != 0]))
            shares = np.searchsorted(sizes, np.abs(stored), side="right") / max(len(sizes), 1)
            stored[:] = np.sign(stored) * shares
        return replace(sample, table=Table(values.tocsr(), table.n_levels, table.has_missing))
    values = table.dense()
    for k in np.flatnonzero(sample.class_totals):
        rows = np.flatnonzero(sample.y == k)
        for j in np.flatnonzero(table.n_levels == NUMERIC):
            values[rows, j] = rank_scores(values[rows, j], sample.weights[rows], 1)[:, 0]
    return replace(sample, table=Table(values, table.n_levels, bool(np.isnan(values).any())))
