"""pgmpy's `causal_discovery` estimators as structure learners."""

from __future__ import annotations

import warnings
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from gecpgm.encoding import Sample, Schema
from gecpgm.encoding.table import NUMERIC
from gecpgm.structure import as_graph


def learn_with_pgmpy(estimator: Any, sample: Sample, schema: Schema, class_name: Any) -> nx.Graph:
    """Search over the features and the class together, then moralise and drop the class."""
    table = sample.table
    if table.is_sparse:
        raise ValueError(f"pgmpy's {type(estimator).__name__} cannot take a sparse matrix.")
    if np.ptp(sample.weights) > 0:
        warnings.warn(f"pgmpy's {type(estimator).__name__} ignores weights.", stacklevel=2)
    columns = {}
    for j, label in enumerate(schema.labels):
        column = pd.Series(table.column(j))
        if column.nunique() > 1:  # pgmpy's scores fail on constant columns and on NaN
            numeric = table.n_levels[j] == NUMERIC and column.nunique() > 2
            filled = column.fillna(column.mean() if numeric else column.mode()[0])
            columns[label] = filled if numeric else filled.astype(str).astype("category")
    target = class_name if class_name is not None and class_name not in schema.labels else "<class>"
    all_numeric = all(column.dtype == float for column in columns.values())
    y = pd.Series(sample.y)
    columns[target] = (
        y.astype(float) if all_numeric and y.max() == 1 else y.astype(str).astype("category")
    )
    # pgmpy iterates over sets of names, so it gets names that always hash alike, unless
    # the user's own are needed to read their expert knowledge.
    keep_names = getattr(estimator, "expert_knowledge", None) is not None
    names = {label: label if keep_names else _Name(j) for j, label in enumerate(columns)}
    frame = pd.DataFrame(dict(enumerate(columns.values())))
    frame.columns = pd.Index(list(names.values()), dtype=object)
    found = estimator.fit(frame).causal_graph_
    graph = as_graph(found, class_node=names[target])
    by_text = {str(name): label for label, name in names.items()}
    return nx.relabel_nodes(graph, {node: by_text[str(node)] for node in graph})


class _Name(str):
    """A column name whose hash does not depend on PYTHONHASHSEED."""

    __slots__ = ()

    def __new__(cls, position: int | str) -> _Name:
        return super().__new__(cls, f"v{position}" if isinstance(position, int) else position)

    def __hash__(self) -> int:
        return int(self[1:])
