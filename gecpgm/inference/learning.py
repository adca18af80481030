"""From a table and a structure, given or learned, to a pgmpy Markov network."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from gecpgm.common.messages import check_positive
from gecpgm.common.types import TableLike
from gecpgm.data import Sample, Schema, encode_sample
from gecpgm.data.columns import read_columns
from gecpgm.inference.estimation import fitted_factors
from gecpgm.inference.exact import refuse_if_too_wide, smallest_tree
from gecpgm.structure import as_graph
from gecpgm.structure.fitted import structure_of
from gecpgm.structure.forms import StructureLike, plain_form
from gecpgm.structure.libraries.pgmpy_models import build_factored_network, is_pgmpy
from gecpgm.structure.regions.approximations import maximal_cliques

if TYPE_CHECKING:
    from gecpgm.structure.libraries.pgmpy_models import DiscreteMarkovNetwork

_MEASURED = 20  # a column of fractions with more values than this holds measurements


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
