"""Choose a measure of dependence between columns, and find its maximum spanning forest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

import numpy as np

from gecpgm.common.messages import check_choice
from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data import Sample
from gecpgm.data.table import blocks
from gecpgm.discovery.constraints import Constraints
from gecpgm.discovery.measures.corrected import CorrectedInformation
from gecpgm.discovery.measures.correlation import Correlation
from gecpgm.discovery.measures.information import Information
from gecpgm.discovery.measures.scores import counted_in_rows
from gecpgm.discovery.measures.smooth_dependence import SmoothDependence

MAX_MATRIX_FEATURES = 5000  # a matrix of all pairs then takes 200 MB
DECIMALS = 10  # strengths are rounded, so that ties break by position and not by rounding error
_BLOCK_ENTRIES = 2**18  # pairs measured at a time, which bounds the temporary arrays
_AHEAD = 16  # rows of strengths computed at once, for a table too wide for the whole matrix
_KEPT = 256  # such rows that are cached

Measure: TypeAlias = Literal["auto", "correlation", "mutual_information"]


class Dependence(Protocol):
    """A measure of mutual information between features given the class, in nats per row."""

    n_features: int

    def pairs(self, features: Ints, upper: bool = False) -> Floats:
        """Return the information between each of the sorted `features` and every feature.

        With `upper`, the caller reads only the pairs (u, v) with u < v, so others may be skipped.
        """

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        """Return the information between u and v given other features, and an edge's size.

        The size is the number of parameters that an edge between u and v would add to the model.
        """


def measure_dependence(sample: Sample, measure: Measure = "auto") -> Dependence:
    """Return the measure of dependence that `measure` names, prepared for this sample."""
    check_choice("measure", measure, ("auto", "correlation", "mutual_information"))
    if measure == "auto":
        return _corrected(counted_in_rows(sample))
    if measure == "correlation":
        return Correlation(sample)
    return Information(sample)


def _corrected(sample: Sample) -> Dependence:
    is_discrete = sample.table.zero_or_one() | (sample.table.n_levels >= 0)
    return CorrectedInformation(sample) if is_discrete.all() else SmoothDependence(sample)


def dependence_matrix(dependence: Dependence) -> Floats:
    """Return the symmetric matrix of the dependence between every two features."""
    n = dependence.n_features
    if n > MAX_MATRIX_FEATURES:
        raise ValueError(
            f"This needs every pair of {n:,} features in memory; the limit is "
            f"{MAX_MATRIX_FEATURES:,}. ChowLiu, ThinJunctionTree, ChordalSearch and "
            "RandomPartitions have none."
        )
    parts = (np.arange(n)[part] for part in blocks(n, n, _BLOCK_ENTRIES))
    upper = np.triu(np.vstack([dependence.pairs(part, upper=True) for part in parts]), 1)
    upper = upper.round(DECIMALS).clip(min=0)
    return upper + upper.T


def spanning_forest(
    dependence: Dependence, constraints: Constraints
) -> dict[tuple[int, int], float]:
    """Return the edges and strengths of the maximum spanning forest, by Prim's algorithm.

    Independent features are not joined. For a wide table, rows of the matrix of strengths are
    computed as they are needed, in linear memory.
    """
    n = dependence.n_features
    matrix = dependence_matrix(dependence) if n <= MAX_MATRIX_FEATURES else None
    fetched: dict[int, Floats] = {}
    best, source, strength = np.zeros(n), np.full(n, -1), np.zeros(n)
    outside = np.ones(n, dtype=bool)
    edges = {}
    for remaining in range(n, 0, -1):
        v = int(best.argmax())
        if source[v] >= 0:
            edges[min(int(source[v]), v), max(int(source[v]), v)] = float(strength[v])
        if matrix is None and v not in fetched:
            # The nodes nearest the tree are likely to come next.
            soon = (
                np.argpartition(-best, _AHEAD)[:_AHEAD]
                if remaining > _AHEAD
                else np.flatnonzero(outside)
            )
            fetched = dict(list(fetched.items())[-_KEPT:])
            ahead = np.array(sorted({v, *soon.tolist()} - fetched.keys()))
            fetched.update(
                zip(ahead.tolist(), dependence.pairs(ahead).round(DECIMALS), strict=True)
            )
        row = fetched.pop(v) if matrix is None else matrix[v]
        outside[v], best[v] = False, -1
        priority = constraints.prioritise(v, row)
        closer = np.flatnonzero((priority > best) & outside)
        best[closer], source[closer], strength[closer] = priority[closer], v, row[closer]
    return dict(sorted(edges.items()))


def strong_forest(dependence: Dependence, discrete: Bools) -> dict[tuple[int, int], float]:
    """Return a spanning forest in which no path between discrete features passes a number.

    It is found by Kruskal's algorithm on the strengths of dependence. Such a forest is a strong
    junction tree as it stands (Edwards, de Abreu and Labouriau, 2010).
    """
    matrix = dependence_matrix(dependence)
    us, vs = np.nonzero(np.triu(matrix))
    order = np.argsort(-matrix[us, vs], kind="stable")
    tree, numeric_part = np.arange(len(matrix)), np.arange(len(matrix))
    attached = np.zeros(len(matrix), dtype=bool)  # numbers joined to a discrete feature
    edges = {}
    for u, v in zip(us[order].tolist(), vs[order].tolist(), strict=True):
        reach = [discrete[w] or attached[w] for w in (u, v)]
        if tree[u] == tree[v] or (all(reach) and not (discrete[u] and discrete[v])):
            continue
        edges[u, v] = float(matrix[u, v])
        tree[tree == tree[v]] = tree[u]
        attached[np.isin(numeric_part, numeric_part[[u, v]])] = any(reach)
        if not (discrete[u] or discrete[v]):
            numeric_part[numeric_part == numeric_part[v]] = numeric_part[u]
    return edges
