"""Transform numeric columns into bounded functions of their ranks, which resist outliers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from gecpgm.common.types import Floats
from gecpgm.data import Sample
from gecpgm.data.table import NUMERIC, Table, quantiles
from gecpgm.model.cosines import cosine_basis, mid_ranks

_BULK = np.array([0.05, 0.95])  # values between these quantiles are never outliers
_FENCE = 2.0  # outliers lie this many widths of that range beyond it: 8 sigma for a Gaussian
MAX_SCORE = 3.5  # normal scores stop here, so that a few rows cannot outweigh the rest


def counted_in_rows(sample: Sample) -> Sample:
    """Return the sample with its weights scaled up, if need be, to a typical size of 1.

    Weights are read as numbers of rows, so small ones would make the sample seem smaller than it
    is.
    """
    typical = float(np.average(sample.weights, weights=sample.weights))  # Kish's effective size
    return replace(sample, weights=sample.weights / min(typical, 1.0))


def without_outliers(column: Floats, weights: Floats) -> Floats:
    """Return a copy of a column with NaN for values far outside its central 90%."""
    seen = ~np.isnan(column)
    if not seen.any():
        return column.copy()
    low, high = quantiles(column[seen], weights[seen], _BULK)
    reach = _FENCE * (high - low)
    is_outlier = (column < low - reach) | (column > high + reach)
    return np.where(is_outlier & (reach > 0), np.nan, column)


def rank_scores(column: Floats, weights: Floats, n_functions: int) -> Floats:
    """Return a column's normal scores and cosines of its ranks, as (rows, n_functions).

    Missing values and outliers give NaN. Ties share their middle rank.
    """
    column = without_outliers(column, weights)
    seen = ~np.isnan(column)
    codes = np.unique(column[seen], return_inverse=True)[1]
    ranks = mid_ranks(np.bincount(codes, weights[seen]))
    cosines = cosine_basis(ranks, np.arange(2, n_functions + 1)).T
    scores = np.full((len(column), n_functions), np.nan)
    scores[seen] = np.column_stack([ndtri(ranks).clip(-MAX_SCORE, MAX_SCORE), cosines])[codes]
    return scores


def ranked(sample: Sample) -> Sample:
    """Return the sample with each number replaced by its normal score within its class.

    Scores are shifted so that 0 stays 0, which changes no correlation given the class and
    keeps a sparse table sparse.
    """
    table, columns = sample.table, []
    members = [np.flatnonzero(sample.y == k) for k in np.flatnonzero(sample.class_totals)]
    for j in range(table.n_features):
        column = table.column(j)
        for rows in members if table.n_levels[j] == NUMERIC else ():
            scores = rank_scores(column[rows], sample.weights[rows], 1)[:, 0]
            at_zero = scores[column[rows] == 0]
            column[rows] = scores - np.nan_to_num(at_zero[:1]).sum()
        columns.append(sparse.csr_array(column[None]) if table.is_sparse else column)
    values = sparse.vstack(columns).T.tocsr() if table.is_sparse else np.array(columns).T
    has_missing = np.isnan(values.data if table.is_sparse else values).any()
    return replace(sample, table=Table(values, table.n_levels, bool(has_missing)))
