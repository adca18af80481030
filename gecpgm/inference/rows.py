"""Many rows of evidence, answered on one junction tree."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import softmax

from gecpgm.inference.network import Network
from gecpgm.inference.queries import calibrated, tree_for
from gecpgm.inference.regions import factorization_of
from gecpgm.structure import CliqueTree
from gecpgm.structure.triangulation.junction import exact_tree


def infer_rows(
    model: nx.Graph,
    evidence: pd.DataFrame,
    variables: Sequence[Hashable],
    *,
    tree: CliqueTree | None = None,
) -> pd.DataFrame:
    """Return the exact probabilities of some variables, given each row of evidence.

    Parameters
    ----------
    model
        As in `infer`. Of a Bayesian network, only the ancestors of the query are used.
    evidence : pandas.DataFrame
        A column of states for each observed variable. A gap is unobserved.
    variables : list
    tree : CliqueTree, optional
        A junction tree of the model, to use in place of one that is found.

    Returns
    -------
    pandas.DataFrame
        The index of `evidence`, and a column for each (variable, state). A row whose evidence is
        impossible is NaN, with a warning.

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> model = DiscreteMarkovNetwork([("a", "b")])
    >>> model.add_factors(DiscreteFactor(["a", "b"], [2, 2], [4, 1, 1, 4]))
    >>> infer_rows(model, pd.DataFrame({"b": [0, None]}), ["a"])["a", 0].round(2).tolist()
    [0.8, 0.5]
    """
    network, frame = Network.of(model), pd.DataFrame(evidence)
    wanted, observed = network.positions_of(variables), network.positions_of(list(frame))
    if not wanted or len(observed) < frame.shape[1]:
        raise ValueError("Name one or more variables, and give each observed one a single column.")
    rows = np.empty(frame.shape, np.intp)
    for j, (name, column) in enumerate(frame.items()):
        codes, states = pd.factorize(column)
        rows[:, j] = np.array([*(network.state_code(name, state) for state in states), -1])[codes]
    if tree is not None and (tree := exact_tree(factorization_of(tree, model, network))) is None:
        raise ValueError("tree is no junction tree. validate says why.")
    if isinstance(model, nx.DiGraph):  # any other variable's table sums to 1
        asked = [network.variables[v] for v in (*wanted, *observed)]
        ancestors = set(asked).union(*(nx.ancestors(model, v) for v in asked))
        above = set(network.positions_of(ancestors))
        network = replace(network, log_factors=[f for f in network.log_factors if f[0][0] in above])
    solved = calibrated(network, tree_for(network, tree), advice="Give infer one row at a time.")
    pairs = [(network.variables[v], state) for v in wanted for state in network.states[v]]
    joints = [solved.log_probabilities(tuple(observed), rows, (v,)) for v in wanted]
    with np.errstate(invalid="ignore"):
        posteriors = np.hstack([softmax(joint, axis=1) for joint in joints])
    if (is_impossible := np.isnan(posteriors).any(axis=1)).any():
        warnings.warn(
            f"The evidence is impossible in {is_impossible.sum():,} of {len(rows):,} rows, first "
            f"in row {frame.index[is_impossible.argmax()]!r}. Their probabilities are NaN.",
            stacklevel=2,
        )
    columns = pd.MultiIndex.from_tuples(pairs, names=["variable", "state"])
    return pd.DataFrame(posteriors, frame.index, columns)
