"""Each feature as orthonormal functions within each class, whose products are correlations."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gecpgm._types import Bools, Floats, Ints, Matrix
from gecpgm.discovery.levels import common_levels
from gecpgm.discovery.scores import MAX_SCORE, rank_scores
from gecpgm.encoding import Sample
from gecpgm.encoding.table import NUMERIC

_N_FUNCTIONS = 5  # of a number's rank: enough to follow two periods of a sine
_N_GIVEN_COSINES = 10  # more for a given number: what they miss would read as dependence
_FLAT = 1e-9  # a variance that is only rounding error


def bases(sample: Sample, feature: int, splits: Ints, given: bool = False) -> list[Floats]:
    """Return a feature's functions in each class, of shape (functions, rows).

    The rows are sorted by class, and `splits` are where the classes begin. A value is multiplied
    by the root of its row's share of the weight. A feature that is `given` gets more functions.
    """
    column, weights = sample.table.column(feature), np.split(sample.weights, splits)
    if sample.table.n_levels[feature] == NUMERIC:
        parts = zip(np.split(column, splits), weights, strict=True)
        blocks = [rank_scores(values, w, _N_FUNCTIONS) for values, w in parts]
        # Cosines level off in the tails, where a curve such as a square moves most.
        blocks = [np.hstack([b, b[:, :1] ** 2]) for b in blocks]
        if given:
            # Cosines of the normal score follow a curve into the tails, where ranks are crowded.
            turns = np.arange(1, _N_GIVEN_COSINES + 1) * np.pi / (2 * MAX_SCORE)
            blocks = [np.hstack([b, np.cos((b[:, :1] + MAX_SCORE) * turns)]) for b in blocks]
    else:
        codes = common_levels(column, sample.weights)[:, None]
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
        by_class = bases(sample, feature, splits)
        varying = np.array([functions.any(axis=1) for functions in by_class])
        useful = varying.any(axis=0)
        useful[0] = True
        by_class = [functions[useful] for functions in by_class]
        if table.is_sparse:
            zeros, weights = (
                np.split(a, splits) for a in (table.column(feature) == 0, sample.weights)
            )
            shifted = map(_shifted_to_zero, by_class, zeros, weights)
            stacked.append(sparse.csr_array(np.hstack(list(shifted))))
        else:
            stacked.append(np.hstack(by_class))
        varies.append(varying[:, useful])
    whole = sparse.vstack(stacked, format="csr") if table.is_sparse else np.vstack(stacked)
    ends = zip([0, *splits], [*splits, len(sample)], strict=True)
    sizes = np.array([own.shape[1] for own in varies])
    return [whole[:, start:stop] for start, stop in ends], np.hstack(varies).astype(float), sizes


def _shifted_to_zero(functions: Floats, is_zero: Bools, weights: Floats) -> Floats:
    """Subtract from each function its value at 0."""
    if not is_zero.any():
        return functions
    row = is_zero.argmax()
    return (functions - np.outer(functions[:, row], np.sqrt(weights / weights[row]))) * ~is_zero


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
