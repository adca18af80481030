"""The probability density that a structure learner fits, so that it can score new rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import logsumexp

from gecpgm.common.messages import listing
from gecpgm.common.types import Floats, Ints
from gecpgm.data import Sample, Schema, Table
from gecpgm.data.table import NUMERIC
from gecpgm.densities.estimation import Smoothing, count_entries, estimate, huge_columns, states_of
from gecpgm.densities.inference import dense_blocks, log_density
from gecpgm.densities.network import Network, steps_of, strong_tree
from gecpgm.structure import CliqueTree, Factorization, as_graph, junction_tree
from gecpgm.structure.forms import Structure

# Every `fit` of a learner also fits the density, so these keep it cheap in time and on disk.
MAX_COLUMNS = 1000
MAX_ENTRIES = 2**22
_SMOOTHING = Smoothing(alpha=1.0, tied=False, shrinkage=None)  # CliqueBayesClassifier's defaults


@dataclass(frozen=True)
class Density:
    """A fitted distribution of features and class, behind `StructureLearner.score`.

    log P(x | class) is the sum of each network's log density times its counting number.
    """

    schema: Schema
    classes: np.ndarray | None  # None if it was fitted without a class
    prior: Floats
    n_states: Ints
    networks: tuple[Network, ...]
    counts: Floats

    def log_likelihoods(self, table: Table, y: Any) -> Floats:
        """Return log P(x, y) for each row, or log P(x) if there are no classes."""
        with np.errstate(divide="ignore"):
            joint = np.tile(np.log(self.prior), (table.n_rows, 1))
        for rows, values in dense_blocks(table, self.n_states):
            for network, count in zip(self.networks, self.counts, strict=True):
                joint[rows] += count * log_density(network, values)
        if y is None or self.classes is None:
            return logsumexp(joint, axis=1)
        labels = pd.Series(np.ravel(y) if getattr(y, "ndim", 1) > 1 else y).tolist()
        if len(labels) != table.n_rows:
            raise ValueError(f"X has {table.n_rows} rows, but y has {len(labels)}.")
        code = {label: k for k, label in enumerate(self.classes.tolist())}
        if unseen := [label for label in dict.fromkeys(labels) if label not in code]:
            raise ValueError(
                f"y holds {listing(unseen)}, which fit never saw. Drop those rows, or omit y."
            )
        return joint[np.arange(table.n_rows), [code[label] for label in labels]]


def fit_density(
    structure: Structure, sample: Sample, schema: Schema, classes: np.ndarray | None
) -> Density | None:
    """Fit probability tables and Gaussians on a structure; return None if they are too large."""
    table = sample.table
    if table.n_features > MAX_COLUMNS or len(huge_columns(table)):
        return None
    n_states = states_of(table)
    discrete = set(np.flatnonzero(n_states != NUMERIC).tolist())
    trees, counts = _trees(structure, schema)
    plans = [steps_of(strong_tree(tree, discrete), discrete) for tree in trees]
    if sum(sum(count_entries(plan, sample.n_classes, n_states)) for plan in plans) > MAX_ENTRIES:
        return None
    networks = tuple(estimate(plan, sample, n_states, _SMOOTHING) for plan in plans)
    return Density(schema, classes, sample.class_shares, n_states, networks, np.array(counts))


def _trees(structure: Structure, schema: Schema) -> tuple[list[CliqueTree], list[float]]:
    """Return a structure as clique trees over column positions, and a count for each tree.

    A column that the structure leaves out is independent of the others.
    """
    graph = column_graph(structure, schema)
    if not isinstance(structure, Factorization):
        return [junction_tree(graph)], [1.0]
    regions = [
        (positions, count)
        for region, count in structure
        if (positions := tuple(j for j in map(schema.find, region) if j is not None))
    ]
    covered = {j for positions, _ in regions for j in positions}
    regions += [((j,), 1.0) for j in graph if j not in covered]
    return [CliqueTree([region]) for region, _ in regions], [float(c) for _, c in regions]


def column_graph(structure: Structure, schema: Schema) -> nx.Graph:
    """Return a structure's Markov network, with a node for every column's position."""
    graph = nx.empty_graph(len(schema.labels))
    pairs = ((schema.find(u), schema.find(v)) for u, v in as_graph(structure).edges)
    graph.add_edges_from(pair for pair in pairs if None not in pair)
    return graph
