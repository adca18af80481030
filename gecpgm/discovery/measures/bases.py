"""Expand each feature into basis functions that are orthonormal within each class.

The inner product of two such functions is their correlation in the class.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gecpgm.common.types import Bools, Floats, Ints, Matrix
from gecpgm.data import Sample
from gecpgm.data.table import NUMERIC
from gecpgm.discovery.measures.levels import common_levels
from gecpgm.discovery.measures.scores import MAX_SCORE, rank_scores
from gecpgm.model.cosines import cosine_basis

_N_FUNCTIONS = 5  # of a number's rank: enough to follow two periods of a sine
_N_GIVEN_COSINES = 10  # for a number conditioned on: what they miss would look like dependence
_FLAT = 1e-9  # a variance that is only rounding error


def bases(sample: Sample, feature: int, splits: Ints, given: bool = False) -> list[Floats]:
    """Return a feature's orthonormal basis: a (functions, rows) array for each class.

    The rows are sorted by class, and `splits` are where the classes begin. A value is multiplied
    by the root of its row's share of the weight. `given` adds functions, for conditioning on.
    """
    numeric = sample.table.n_levels[feature] == NUMERIC
    return _bases(sample.table.column(feature), sample.weights, splits, numeric, given)


def _bases(
    column: Floats, all_weights: Floats, splits: Ints, numeric: bool, given: bool = False
) -> list[Floats]:
    weights = np.split(all_weights, splits)
    if numeric:
        parts = zip(np.split(column, splits), weights, strict=True)
        blocks = [rank_scores(values, w, _N_FUNCTIONS) for values, w in parts]
        # Cosines level off in the tails, where a curve such as a square moves most.
        blocks = [np.hstack([b, b[:, :1] ** 2]) for b in blocks]
        if given:
            # Cosines of the normal score follow a curve into the tails, where ranks are crowded.
            frequencies = np.arange(1, _N_GIVEN_COSINES + 1)
            positions = [(b[:, 0] + MAX_SCORE) / (2 * MAX_SCORE) for b in blocks]
            blocks = [
                np.hstack([b, cosine_basis(u, frequencies).T])
                for b, u in zip(blocks, positions, strict=True)
            ]
    else:
        codes = common_levels(column, all_weights)[:, None]
        indicators = codes == np.arange(1, max(codes.max(), 1) + 1)
        blocks = np.split(np.where(codes < 0, np.nan, indicators), splits)
    return [_orthonormal(block, w).T for block, w in zip(blocks, weights, strict=True)]


def stacked_bases(sample: Sample, splits: Ints) -> tuple[list[Matrix], Floats, Ints]:
    """Return the basis functions of all features, except those constant in every class.

    The results are a (functions, rows) matrix for each class; a (classes, functions) array with 1
    where a function varies; and each feature's number of functions. A sparse table's functions
    are not centred, but shifted to be 0 where the table is, which keeps them sparse.
    """
    table, stacked, varies = sample.table, [], []
    for feature in range(table.n_features):
        functions, varying = (_sparse if table.is_sparse else _dense)(sample, feature, splits)
        useful = np.r_[True, varying[:, 1:].any(axis=0)]  # a constant column keeps one function
        stacked.append(functions[useful])
        varies.append(varying[:, useful])
    whole = sparse.vstack(stacked, format="csr") if table.is_sparse else np.vstack(stacked)
    ends = zip([0, *splits], [*splits, len(sample)], strict=True)
    sizes = np.array([own.shape[1] for own in varies])
    return [whole[:, start:stop] for start, stop in ends], np.hstack(varies).astype(float), sizes


def _dense(sample: Sample, feature: int, splits: Ints) -> tuple[Matrix, Bools]:
    """Return a dense column's basis functions, and which of them vary in each class."""
    by_class = bases(sample, feature, splits)
    return np.hstack(by_class), np.array([functions.any(axis=1) for functions in by_class])


def _sparse(sample: Sample, feature: int, splits: Ints) -> tuple[Matrix, Bools]:
    """Return a sparse column's basis functions, and which of them vary in each class.

    The zeros of a class are merged into one weighted row while the basis is computed.
    """
    column, starts = sample.table.column(feature), np.array([0, *splits])
    is_zero = column == 0
    zeros = np.flatnonzero(is_zero)
    # The first zero of each class that has one takes the weight of them all.
    _, first = np.unique(np.searchsorted(starts, zeros, side="right"), return_index=True)
    weights = np.where(is_zero, 0, sample.weights)
    weights[zeros[first]] = np.add.reduceat(sample.weights[zeros], first)
    rows = np.flatnonzero(weights)
    cuts, numeric = np.searchsorted(rows, splits), sample.table.n_levels[feature] == NUMERIC
    by_class = _bases(column[rows], weights[rows], cuts, numeric)
    parts = zip(by_class, np.split(is_zero[rows], cuts), np.split(weights[rows], cuts), strict=True)
    shifted = np.hstack([_shifted_to_zero(*part) for part in parts])
    function, position = np.nonzero(shifted)
    entries = shifted[function, position], (function, rows[position])
    varying = np.array([functions.any(axis=1) for functions in by_class])
    return sparse.csr_array(entries, shape=(len(shifted), len(sample))), varying


def _shifted_to_zero(functions: Floats, is_zero: Bools, weights: Floats) -> Floats:
    """Shift basis functions so that they are 0 in the row where the column is 0, if any."""
    at_zero = functions[:, is_zero] @ weights[is_zero] ** -0.5
    return (functions - np.outer(at_zero, np.sqrt(weights))) * ~is_zero


def _orthonormal(block: Floats, weights: Floats) -> Floats:
    """Return a matrix's columns centred and made orthonormal, by weighted Gram-Schmidt.

    Missing rows, and columns that depend linearly on earlier ones, become 0.
    """
    seen = ~np.isnan(block[:, 0])
    shares = weights[seen] / weights[seen].sum()
    basis = np.zeros(block.shape, order="F")
    basis[seen] = (block[seen] - shares @ block[seen]) * np.sqrt(shares)[:, None]
    for j, column in enumerate(basis.T):
        column -= basis[:, :j] @ (column @ basis[:, :j])
        variance = column @ column
        column *= variance**-0.5 if variance > _FLAT else 0
    return basis
