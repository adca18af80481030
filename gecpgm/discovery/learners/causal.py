"""pgmpy's `causal_discovery` estimators as structure learners."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.base import clone

from gecpgm.common.messages import listing
from gecpgm.common.seeds import own_stream
from gecpgm.data import Sample, Schema
from gecpgm.data.table import NUMERIC
from gecpgm.discovery.measures.variables import counted_in_rows
from gecpgm.structure import as_graph

# pgmpy's scores and tests that take numbers only.
_GAUSSIAN = ("ll-g", "aic-g", "bic-g", "pearsonr", "pearsonr_equivalence", "fisher_z", "gcm")
_MIN_COMPLETE_ROWS = 50  # fewer are refused, unless they are at least half of the table
_MAX_ADDED_CELLS = 2**27  # 1 GiB of rows that are repeated to stand for their weights


def learn_with_pgmpy(estimator: Any, sample: Sample, schema: Schema, class_name: Any) -> nx.Graph:
    """Run a pgmpy search on features and class; return its moral graph without the class."""
    from gecpgm.discovery.learners.causal_names import Nodes, translate

    if sample.table.is_sparse:
        raise ValueError(f"pgmpy's {type(estimator).__name__} cannot take a sparse matrix.")
    sample = _repeated_by_weight(_complete_rows(sample, schema))
    target = class_name if class_name is not None and class_name not in schema.labels else "<class>"
    arguments = estimator.get_params(deep=False)
    method = arguments.get("scoring_method", arguments.get("ci_test"))
    method = method.lower() if isinstance(method, str) else method
    columns = _columns(sample, schema, target, method)
    if len(columns) < 2:
        return nx.empty_graph(schema.labels)
    names = dict(enumerate(columns))
    frame = pd.DataFrame(dict(enumerate(columns.values())))
    nodes = Nodes(names, frozenset((*schema.labels, target)), target)
    search = clone(estimator).set_params(**translate(arguments, frame, nodes)).fit(frame)
    _keep_results(estimator, search, names)
    return as_graph(estimator.causal_graph_, class_node=target)


def _complete_rows(sample: Sample, schema: Schema) -> Sample:
    """Return the rows that observe every column which is not empty or constant.

    pgmpy takes no missing values. To fill them would invent edges: where the middle of a chain
    is filled in, its two ends depend on each other.
    """
    frame = pd.DataFrame(sample.table.dense())
    missing = frame.loc[:, frame.nunique() > 1].isna()
    complete = ~missing.any(axis=1).to_numpy()
    if complete.sum() < min(_MIN_COMPLETE_ROWS, len(sample) / 2):
        gaps = missing.sum().sort_values(ascending=False, kind="stable")
        raise ValueError(
            f"pgmpy's searches need complete rows, and only {complete.sum()} of {len(sample):,} "
            f"are: {listing([schema.labels[j] for j in gaps.index[gaps > 0]])} have missing "
            "values. Drop the emptiest columns, or use NetworkSearch, which takes missing values."
        )
    return sample.take(complete)


def _repeated_by_weight(sample: Sample) -> Sample:
    """Return each row as often as its weight says, since pgmpy takes no weights.

    A fraction of a weight is the chance of one more copy.
    """
    weights = counted_in_rows(sample).weights
    if (weights.sum() - len(sample)) * sample.table.n_features > _MAX_ADDED_CELLS:
        raise ValueError(
            f"pgmpy's searches take weights as repeated rows, and {weights.sum():,.0f} rows are "
            "too many. Scale the weights down, or use NetworkSearch, which takes them as they are."
        )
    copies = np.floor(weights + own_stream().random(len(sample))).astype(int)
    rows = np.repeat(np.arange(len(sample)), copies)
    return replace(sample.take(rows), weights=np.ones(len(rows)))


def _columns(sample: Sample, schema: Schema, target: Hashable, method: Any) -> dict[Any, pd.Series]:
    """Return the features and the class as series for pgmpy, leaving out constant ones.

    pgmpy's scores fail on a constant column.
    """
    gaussian = isinstance(method, str) and method in _GAUSSIAN
    columns = {}
    for j, label in enumerate(schema.labels):
        column = pd.Series(sample.table.column(j), dtype=float)
        if (n_values := column.nunique()) < 2:
            continue
        numeric = gaussian if n_values == 2 else sample.table.n_levels[j] == NUMERIC
        if gaussian and not numeric:
            raise ValueError(
                f"pgmpy's {method!r} takes numbers, but column {label!r} holds categories. "
                "Leave the score or test at its default, which suits the columns."
            )
        columns[label] = column if numeric else column.astype(str).astype("category")
    y = pd.Series(sample.y)
    all_numeric = all(column.dtype == float for column in columns.values())
    if y.nunique() == 1:
        return columns
    if all_numeric and y.nunique() == 2:
        return {**columns, target: y.astype(float)}
    if all_numeric and (gaussian or method is None):
        # No one number stands for three classes, so the class becomes everyone's parent.
        return {label: x - x.groupby(y).transform("mean") for label, x in columns.items()}
    return {**columns, target: y.astype(str).astype("category")}


def _keep_results(estimator: Any, search: Any, names: dict[int, Hashable]) -> None:
    """Copy a fitted search's results to the user's estimator, with column names for nodes."""
    learned = search.causal_graph_

    def named(edges: Any) -> list[tuple[Hashable, Hashable]]:
        return [(names[u], names[v]) for u, v in sorted(edges)]

    if hasattr(learned, "undirected_edges"):
        graph = type(learned)(named(learned.directed_edges), named(learned.undirected_edges))
    else:
        graph = type(learned)(named(learned.edges()))
    graph.add_nodes_from(list(names.values()))
    estimator.causal_graph_, estimator.n_features_in_ = graph, len(names)
    estimator.adjacency_matrix_ = search.adjacency_matrix_.rename(index=names, columns=names)
    if hasattr(search, "skeleton_"):
        estimator.skeleton_ = nx.relabel_nodes(nx.Graph(search.skeleton_), names)
        estimator.separating_sets_ = {
            frozenset(map(names.get, pair)): tuple(map(names.get, given))
            for pair, given in search.separating_sets_.items()
        }
