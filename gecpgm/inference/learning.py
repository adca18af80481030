"""Fitting a Markov network to a table."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning

from gecpgm.common.messages import check_positive
from gecpgm.common.types import TINY, Floats, TableLike
from gecpgm.data import Sample, Schema, encode_sample
from gecpgm.data.columns import read_columns
from gecpgm.data.repeats import merge_equal_rows
from gecpgm.data.table import blocks
from gecpgm.inference.exact import CalibratedTree, mask, refuse_if_too_wide, smallest_tree
from gecpgm.structure import CliqueTree, as_graph
from gecpgm.structure.clique_tree import outwards
from gecpgm.structure.forms import StructureLike, plain_form, structure_of
from gecpgm.structure.libraries.pgmpy_models import build_factored_network, is_pgmpy
from gecpgm.structure.region import FactorTable, Region, count_entries
from gecpgm.structure.regions.approximations import maximal_cliques

_MAX_STEPS, _MAX_ROUNDS = 2000, 300  # of L-BFGS, and of EM
_TOLERANCE = 1e-6  # of the gap between a fitted probability and the table's, over its square root
_EM_TOLERANCE = 1e-5  # the change in any probability, in a round

if TYPE_CHECKING:
    from gecpgm.structure.libraries.pgmpy_models import DiscreteMarkovNetwork

_MEASURED = 20  # a column of fractions with more values than this holds measurements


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


def fit_network(
    X: TableLike,
    structure: StructureLike | BaseEstimator,
    *,
    sample_weight: ArrayLike | None = None,
    alpha: float = 1.0,
) -> DiscreteMarkovNetwork:
    """Fit a Markov network to a table of categories, so that it can be queried and sampled.

    It has a factor for each maximal clique of the structure, under which the clique's marginal
    equals the table's. A chordal structure has these in closed form. Any other is fitted by
    gradient steps, each of which calibrates its junction tree. There is no class: give it as one
    more column. Every value of every column becomes a state, and is kept in the network.

    Parameters
    ----------
    X : array or frame of shape (n_samples, n_features)
        Text, categories or whole numbers. Missing values are summed out, by the EM algorithm.
    structure : any structure, or a learner
        Over X's columns; one that it leaves out is independent. A learner that has not been fitted
        is run on X, with every column taken for categories.
    sample_weight : array of shape (n_samples,), optional
    alpha : float
        So many further rows are spread evenly over all states, so that none is impossible.

    Returns
    -------
    pgmpy.models.DiscreteMarkovNetwork
        The product of its factors sums to 1.

    Examples
    --------
    >>> import pandas as pd
    >>> from gecpgm.inference import infer
    >>> X = pd.DataFrame({"sky": ["sun", "sun", "sun", "rain"], "walk": ["yes", "yes", "no", "no"]})
    >>> network = fit_network(X, [["sky", "walk"]], alpha=0)
    >>> infer(network, evidence={"walk": "no"}).marginal("sky").round(2).to_dict()
    {'rain': 0.5, 'sun': 0.5}
    """
    check_positive("alpha", alpha, zero=True)
    every = np.ones(read_columns(X).shape[1], bool)
    schema, _, rows = encode_sample(BaseEstimator(), X, None, sample_weight, every, optional_y=True)
    states = _states(schema)
    if hasattr(structure, "get_params") and not isinstance(structure, nx.Graph):
        structure = _learned(structure, rows, schema)
    graph, given = nx.empty_graph(len(states)), as_graph(plain_form(structure, schema.positions))
    position = {node: schema.position(node, "the structure") for node in given}
    graph.add_edges_from((position[u], position[v]) for u, v in given.edges)

    cliques, n_states = maximal_cliques(graph), schema.n_levels.tolist()
    tree = smallest_tree(cliques, n_states)
    refuse_if_too_wide(tree, n_states, "Use a sparser structure, such as ThinJunctionTree's.")
    factors = fitted_factors(tree, cliques, rows, alpha)
    named = [(tuple(schema.labels[j] for j in scope), np.exp(logs)) for scope, logs in factors]
    return build_factored_network(named, states)


def _states(schema: Schema) -> dict[Any, list[Any]]:
    states = {}
    for label, levels in zip(schema.labels, schema.levels, strict=True):
        if not levels:
            raise ValueError(f"Column {label!r} is empty. Drop it.")
        if len(levels) > _MEASURED and any(isinstance(v, float) and v % 1 for v in levels):
            raise ValueError(
                f"Column {label!r} holds {len(levels):,} different measurements, and a discrete "
                "network needs categories. Bin it first, as pandas.qcut does."
            )
        states[label] = list(levels)
    return states


def _learned(learner: Any, rows: Sample, schema: Schema) -> Any:
    """Return a learner's structure, once it has been run on the rows if it was not yet."""
    if not is_pgmpy(learner):
        if hasattr(learner, "fit_sample") and not hasattr(learner, "structure_"):
            learner = clone(learner).fit_sample(rows, schema)
        return structure_of(learner, "structure_", "graph_")
    if hasattr(learner, "causal_graph_"):
        return learner.causal_graph_
    codes = pd.DataFrame(rows.table.values, columns=schema.names).dropna().astype(int)
    if len(codes) < len(rows) / 2:
        raise ValueError(
            f"pgmpy's {type(learner).__name__} needs complete rows, and only {len(codes):,} of "
            f"{len(rows):,} are. Use NetworkSearch."
        )
    graph = as_graph(clone(learner).fit(codes.astype("category")).causal_graph_)
    return nx.relabel_nodes(graph, dict(zip(schema.names, schema.labels, strict=True)))
