"""Each feature as orthonormal functions within each class, whose products are correlations."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gecpgm.common.types import Bools, Floats, Ints, Matrix
from gecpgm.data import Sample
from gecpgm.data.table import NUMERIC
from gecpgm.discovery.measures.levels import common_levels
from gecpgm.discovery.measures.scores import MAX_SCORE, rank_scores

_N_FUNCTIONS = 5  # of a number's rank: enough to follow two periods of a sine
_N_GIVEN_COSINES = 10  # more for a given number: what they miss would read as dependence
_FLAT = 1e-9  # a variance that is only rounding error


def bases(sample: Sample, feature: int, splits: Ints, given: bool = False) -> list[Floats]:
    """Return a feature's functions in each class, of shape (functions, rows).

    The rows are sorted by class, and `splits` are where the classes begin. A value is multiplied
    by the root of its row's share of the weight. A feature that is `given` gets more functions.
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
            turns = np.arange(1, _N_GIVEN_COSINES + 1) * np.pi / (2 * MAX_SCORE)
            blocks = [np.hstack([b, np.cos((b[:, :1] + MAX_SCORE) * turns)]) for b in blocks]
    else:
        codes = common_levels(column, all_weights)[:, None]
        indicators = codes == np.arange(1, max(codes.max(), 1) + 1)
        blocks = np.split(np.where(codes < 0, np.nan, indicators), splits)
    return [_orthonormal(block, w).T for block, w in zip(blocks, weights, strict=True)]


def stacked_bases(sample: Sample, splits: Ints) -> tuple[list[Matrix], Floats, Ints]:
    """Return the functions of all features, less those that vary in no class.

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
    """Return a feature's functions over all rows, and which of them vary in each class."""
    by_class = bases(sample, feature, splits)
    return np.hstack(by_class), np.array([functions.any(axis=1) for functions in by_class])


def _sparse(sample: Sample, feature: int, splits: Ints) -> tuple[Matrix, Bools]:
    """Return the same for a sparse column, whose zeros in a class are merged into one row."""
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
    """Subtract from each function its value at 0, which at most one row holds."""
    at_zero = functions[:, is_zero] @ weights[is_zero] ** -0.5
    return (functions - np.outer(at_zero, np.sqrt(weights))) * ~is_zero


def _orthonormal(block: Floats, weights: Floats) -> Floats:
    """Gram-Schmidt after centring. Missing rows, and columns that add nothing, become 0."""
    seen = ~np.isnan(block[:, 0])
    shares = weights[seen] / weights[seen].sum()
    basis = np.zeros(block.shape, order="F")
    basis[seen] = (block[seen] - shares @ block[seen]) * np.sqrt(shares)[:, None]
    for j, column in enumerate(basis.T):
        column -= basis[:, :j] @ (column @ basis[:, :j])
        variance = column @ column
        column *= variance**-0.5 if variance > _FLAT else 0
    return basis
