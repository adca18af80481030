"""Maximum likelihood for a discrete Markov network's factors, with missing values summed out."""

from __future__ import annotations

import warnings

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from gecpgm.common.types import TINY, Floats
from gecpgm.data import Sample
from gecpgm.data.repeats import merge_equal_rows
from gecpgm.data.table import blocks
from gecpgm.inference.exact import CalibratedTree, mask
from gecpgm.structure import CliqueTree
from gecpgm.structure.clique_tree import outwards
from gecpgm.structure.region import FactorTable, Region, count_entries

_MAX_STEPS, _MAX_ROUNDS = 2000, 300  # of L-BFGS, and of EM
_TOLERANCE = 1e-6  # of the gap between a fitted probability and the table's, over its square root
_EM_TOLERANCE = 1e-5  # the change in any probability, in a round


def fitted_factors(
    tree: CliqueTree, cliques: list[Region], rows: Sample, alpha: float
) -> list[FactorTable]:
    """Return normalised log factors over some cliques, of which `tree` is a junction tree."""
    n_states, rows = rows.table.n_levels.tolist(), merge_equal_rows(rows)[0]
    if is_chordal := set(map(frozenset, tree.cliques)) == set(map(frozenset, cliques)):
        cliques = outwards(tree)
    has_gap, total = np.isnan(rows.table.values).any(axis=1), rows.weights.sum() + alpha
    counted = [_counts(clique, rows.take(~has_gap), alpha) for clique in cliques]
    factors = [(clique, 0 * counts) for clique, counts in zip(cliques, counted, strict=True)]
    earlier: Floats | float = np.inf
    for _ in range(_MAX_ROUNDS):
        expected = _expected_counts(tree, factors, rows.take(has_gap))
        tables = [(counts + more) / total for counts, more in zip(counted, expected, strict=True)]
        if is_chordal:
            factors = _conditionals(cliques, tables)
        else:
            factors = _matching(tree, factors, tables, n_states)
        flat = np.concatenate([table.ravel() for table in tables])
        if not has_gap.any() or np.abs(flat - earlier).max() < _EM_TOLERANCE:
            return factors
        earlier = flat
    _warn_unconverged()
    return factors


def _warn_unconverged() -> None:
    warnings.warn("The factors did not converge. Raise alpha.", ConvergenceWarning, stacklevel=4)


def _counts(clique: Region, complete: Sample, alpha: float) -> Floats:
    shape = tuple(complete.table.n_levels[list(clique)])
    cells = np.ravel_multi_index(tuple(complete.table.dense(list(clique)).T.astype(np.intp)), shape)
    size = int(np.prod(shape))
    return (np.bincount(cells, complete.weights, size) + alpha / size).reshape(shape)


def _expected_counts(tree: CliqueTree, factors: list[FactorTable], rows: Sample) -> list[Floats]:
    """Return each factor's counts in some incomplete rows, shared out by their posteriors.

    Many rows are calibrated at once, as the states of one more variable that is in every clique.
    """
    n_states = rows.table.n_levels.tolist()
    expected: list[Floats] = [np.zeros(logs.shape) for _, logs in factors]
    row, entries = len(n_states), sum(count_entries(clique, n_states) for clique in tree.cliques)
    wider = CliqueTree.from_cliques((row, *clique) for clique in tree.cliques)
    for part in map(rows.take, blocks(len(rows), entries, 2**22)):
        codes = np.nan_to_num(part.table.values, nan=-1).astype(np.intp)
        masks = [mask(j, codes[:, j], size, row) for j, size in enumerate(n_states)]
        calibrated = CalibratedTree(wider, [*n_states, len(part)], [*factors, *masks])
        for counts, (clique, _) in zip(expected, factors, strict=True):
            joint = calibrated.marginal((*clique, row))
            counts += joint @ (part.weights / joint.reshape(-1, len(part)).sum(axis=0).clip(TINY))
    return expected


def _conditionals(cliques: list[Region], tables: list[Floats]) -> list[FactorTable]:
    """Return, as logs, each clique's distribution given what the cliques before it hold."""
    earlier, factors = set[int](), []
    for clique, table in zip(cliques, tables, strict=True):
        new = tuple(axis for axis, v in enumerate(clique) if v not in earlier)
        table = table + (table.sum(axis=new, keepdims=True) == 0)
        with np.errstate(divide="ignore"):
            factors.append((clique, np.log(table / table.sum(axis=new, keepdims=True))))
        earlier.update(clique)
    return factors


def _matching(
    tree: CliqueTree, start: list[FactorTable], tables: list[Floats], n_states: list[int]
) -> list[FactorTable]:
    """Return log factors, over the cliques of `start`, under which their marginals are `tables`."""
    wanted = np.concatenate([table.ravel() for table in tables])
    unit = 1 / np.sqrt(wanted.clip(TINY))  # the curvature in an entry is about its probability
    ends = np.cumsum([table.size for table in tables])[:-1]

    def factors_at(point: Floats) -> list[FactorTable]:
        pieces = np.split(np.where(wanted > 0, point * unit, -np.inf), ends)
        return [
            (c, piece.reshape(old.shape)) for (c, old), piece in zip(start, pieces, strict=True)
        ]

    def loss(point: Floats) -> tuple[float, Floats]:
        fitted = CalibratedTree(tree, n_states, factors_at(point))
        return fitted.log_z - wanted @ (point * unit), (fitted.factor_marginals() - wanted) * unit

    first = np.nan_to_num(np.concatenate([logs.ravel() for _, logs in start]), neginf=0) / unit
    options = {"maxiter": _MAX_STEPS, "gtol": _TOLERANCE, "ftol": 0, "maxcor": 30}
    result = minimize(loss, first, jac=True, method="L-BFGS-B", options=options)
    if np.abs(result.jac / unit).max() > _TOLERANCE**0.5:
        _warn_unconverged()
    factors = factors_at(result.x)
    share = CalibratedTree(tree, n_states, factors).log_z / len(factors)
    return [(clique, logs - share) for clique, logs in factors]
