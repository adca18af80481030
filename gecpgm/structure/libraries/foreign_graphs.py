"""Recognise graphs of unsupported libraries, so that they are not misread as lists of groups."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

# A class with one of these is a graph: igraph, pyAgrum, rustworkx, graph-tool, causal-learn...
_GRAPH_METHODS = (
    *("nodes", "edges", "arcs", "vertices", "get_edgelist", "edge_list"),
    *("get_nodes", "get_edges", "edge", "iterEdges"),
)
_MIN_MATRIX = 3  # a 2 by 2 matrix of an edge means the same when it is read as groups
_FROM_MATRIX = "networkx.from_numpy_array(matrix, create_using=..., nodelist=columns)"
_FROM_EDGES = "networkx.Graph(edges) or networkx.DiGraph(arcs), over the names of its nodes"
_FROM_LIBRARY = {
    "igraph": "graph.to_networkx(vertex_attr_hashable='name')",
    "pyagrum": f"{_FROM_EDGES}; read_structure also opens what pyagrum.saveBN writes",
}


def refuse_foreign_graph(value: Any) -> None:
    """Raise a TypeError that says how to convert, if the value is a graph but not networkx's."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    name = f"{library}.{kind.__name__}".removeprefix("builtins.")
    if not isinstance(value, tuple) and any(hasattr(kind, m) for m in _GRAPH_METHODS):
        remedy = _FROM_LIBRARY.get(library.lower(), _FROM_EDGES)
    elif hasattr(kind, "columns"):
        remedy = "networkx.from_pandas_edgelist or networkx.from_pandas_adjacency"
    elif hasattr(kind, "nnz"):
        remedy = "networkx.from_scipy_sparse_array"
    elif _is_adjacency_matrix(value):
        name, remedy = f"{name}, an adjacency matrix,", _FROM_MATRIX
    elif _is_adjacency_mapping(value):
        name, remedy = f"{name}, a mapping of neighbours,", "networkx.from_dict_of_dicts"
    else:
        return
    raise TypeError(f"This {name} is not read as a structure. Convert it with {remedy}.")


def _is_adjacency_matrix(value: Any) -> bool:
    """Return whether a value looks like an adjacency matrix, and not like groups of columns."""
    shape: Any = getattr(value, "shape", ())
    is_square = len(shape) == 2 and shape[0] == shape[1]
    rows = np.asarray(value if hasattr(value, "__array__") else list(value)) if is_square else value
    if not isinstance(rows, list | tuple | np.ndarray):
        return False
    size = len(rows)
    if size < 2 or not all(
        isinstance(row, list | tuple | np.ndarray)
        and len(row) == size
        and all(isinstance(cell, Real | np.bool_) for cell in row)
        for row in rows
    ):
        return False
    matrix = np.array(rows, dtype=float)
    if (matrix != matrix.round()).any():
        return True
    repeats = any(len(set(row)) < size for row in matrix.tolist())
    hollow = not matrix.diagonal().any()
    symmetric = np.array_equal(matrix, matrix.T)
    marks_only = np.abs(matrix).max() <= 1
    return size >= _MIN_MATRIX and bool(
        (hollow and symmetric) or (repeats and (hollow or symmetric or marks_only))
    )


def _is_adjacency_mapping(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and len(value) > 0
        and all(
            isinstance(near, Mapping) and near.keys() <= value.keys() for near in value.values()
        )
    )
