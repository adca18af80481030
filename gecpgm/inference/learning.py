"""Fitting a discrete Markov network's factors to a table, by maximum likelihood."""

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
from gecpgm.inference.exact import CalibratedTree, refuse_if_too_wide, smallest_tree
from gecpgm.structure import CliqueTree, as_graph
from gecpgm.structure.forms import StructureLike, plain_form
from gecpgm.structure.libraries.pgmpy_models import FactorTable, build_factored_network, is_pgmpy
from gecpgm.structure.regions.approximations import maximal_cliques

if TYPE_CHECKING:
    from gecpgm.structure.libraries.pgmpy_models import DiscreteMarkovNetwork

_MEASURED = 20  # a column of fractions with more values than this holds measurements
_MAX_STEPS = 2000
_TOLERANCE = 1e-6  # of the gap between a fitted probability and the table's, over its square root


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
        Text, categories or whole numbers. Each table is counted on the rows that observe it.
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
    factors = _conditionals(tree, rows, alpha)
    if set(map(frozenset, tree.cliques)) != set(map(frozenset, cliques)):
        factors = _projected(tree, factors, cliques, n_states)
    named = [(tuple(schema.labels[j] for j in scope), np.exp(logs)) for scope, logs in factors]
    return build_factored_network(named, states)


def _states(schema: Schema) -> dict[Any, list[Any]]:
    states = {
        label: list(own or ()) for label, own in zip(schema.labels, schema.levels, strict=True)
    }
    for label, own in states.items():
        if not own:
            raise ValueError(f"Column {label!r} is empty. Drop it.")
        if len(own) > _MEASURED and any(isinstance(value, float) and value % 1 for value in own):
            raise ValueError(
                f"Column {label!r} holds {len(own):,} different measurements, and a discrete "
                "network needs categories. Bin it first, as pandas.qcut does."
            )
    return states


def _learned(learner: Any, rows: Sample, schema: Schema) -> Any:
    """Return a learner's structure, once it has been run on the rows if it was not yet."""
    if not is_pgmpy(learner):
        is_fitted = hasattr(learner, "structure_")
        return (learner if is_fitted else clone(learner).fit_sample(rows, schema)).structure_
    if not hasattr(learner, "causal_graph_"):
        codes = pd.DataFrame(rows.table.values, columns=schema.labels).dropna().astype(int)
        learner = clone(learner).fit(codes.astype("category"))
    return learner.causal_graph_


def _conditionals(tree: CliqueTree, rows: Sample, alpha: float) -> list[FactorTable]:
    """Return, as logs, each clique's distribution given what the cliques before it hold."""
    links, earlier, found = nx.empty_graph(len(tree.cliques)), set[int](), []
    links.add_edges_from(tree.edges)
    for clique in (tree.cliques[i] for i in nx.dfs_preorder_nodes(links)):
        codes, shape = rows.table.dense(list(clique)), rows.table.n_levels[list(clique)]
        seen = ~np.isnan(codes).any(axis=1)
        cells = np.ravel_multi_index(tuple(codes[seen].T.astype(np.intp)), tuple(shape))
        counts = np.bincount(cells, rows.weights[seen], shape.prod()) + alpha / shape.prod()
        new = tuple(axis for axis, v in enumerate(clique) if v not in earlier)
        table = counts.reshape(shape)
        table = table + (table.sum(axis=new, keepdims=True) == 0)
        with np.errstate(divide="ignore"):
            found.append((clique, np.log(table / table.sum(axis=new, keepdims=True))))
        earlier.update(clique)
    return found


def _projected(
    tree: CliqueTree, source: list[FactorTable], cliques: list[Any], n_states: list[int]
) -> list[FactorTable]:
    """Return the log factors over some cliques that give them the marginals of `source`."""
    wider = CalibratedTree(tree, n_states, source)
    tables = [wider.marginal(clique) for clique in cliques]
    wanted = np.concatenate([table.ravel() for table in tables])
    unit = 1 / np.sqrt(wanted.clip(TINY))  # the curvature in an entry is about its probability

    def factors_at(point: Floats) -> list[FactorTable]:
        logs = np.where(wanted > 0, point * unit, -np.inf)
        pieces = np.split(logs, np.cumsum([table.size for table in tables])[:-1])
        return [
            (c, own.reshape(t.shape)) for c, own, t in zip(cliques, pieces, tables, strict=True)
        ]

    def loss(point: Floats) -> tuple[float, Floats]:
        fitted = CalibratedTree(tree, n_states, factors_at(point))
        return fitted.log_z - wanted @ (point * unit), (fitted.factor_marginals() - wanted) * unit

    options = {"maxiter": _MAX_STEPS, "gtol": _TOLERANCE, "ftol": 0, "maxcor": 30}
    found = minimize(loss, np.zeros(len(wanted)), jac=True, method="L-BFGS-B", options=options)
    if np.abs(found.jac / unit).max() > _TOLERANCE**0.5:
        warnings.warn(
            "The factors did not converge. Raise alpha.", ConvergenceWarning, stacklevel=3
        )
    factors = factors_at(found.x)
    share = CalibratedTree(tree, n_states, factors).log_z / len(factors)
    return [(clique, logs - share) for clique, logs in factors]
