"""Choose a measure of dependence between columns, and find its maximum spanning forest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

import numpy as np

from gecpgm.common.messages import check_choice
from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data import Sample
from gecpgm.discovery.constraints import Constraints
from gecpgm.discovery.measures.correlation import Correlation
from gecpgm.discovery.measures.information import CorrectedInformation, Information
from gecpgm.discovery.measures.smooth_dependence import SmoothDependence
from gecpgm.discovery.measures.variables import counted_in_rows
from gecpgm.structure.spanning import maximum_spanning_forest

MAX_MATRIX_FEATURES = 5000  # a matrix of all pairs then takes 200 MB
DECIMALS = 10  # strengths are rounded, so that ties break by position and not by rounding error

Measure: TypeAlias = Literal["auto", "correlation", "mutual_information"]


class Dependence(Protocol):
    """A measure of mutual information between features given the class, in nats per row."""

    n_features: int
    batch: int  # how many features to measure against all the others at a time

    def pairs(self, left: Ints, right: Ints) -> Floats:
        """Return the information between each feature of `left` and each of `right`."""

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        """Return the information between u and v given other features, and an edge's size.

        The size is the number of parameters that an edge between u and v would add to the model.
        """


def measure_dependence(sample: Sample, measure: Measure = "auto") -> Dependence:
    """Return the measure of dependence that `measure` names, prepared for this sample."""
    check_choice("measure", measure, ("auto", "correlation", "mutual_information"))
    if measure != "auto":
        return Correlation(sample) if measure == "correlation" else Information(sample)
    kind = CorrectedInformation if is_discrete(sample) else SmoothDependence
    return kind(counted_in_rows(sample))


def is_discrete(sample: Sample) -> bool:
    """Return whether every column is a category, or holds only 0 and 1."""
    return bool((sample.table.zero_or_one() | (sample.table.n_levels >= 0)).all())


def dependence_matrix(dependence: Dependence) -> Floats:
    """Return the symmetric matrix of the dependence between every two features."""
    n = dependence.n_features
    if n > MAX_MATRIX_FEATURES:
        raise ValueError(
            f"This needs every pair of {n:,} features in memory; the limit is "
            f"{MAX_MATRIX_FEATURES:,}. ChowLiu, ThinJunctionTree, ChordalSearch and "
            "RandomPartitions have none."
        )
    upper = np.zeros((n, n))
    for start in range(0, n, dependence.batch):
        later, stop = np.arange(start, n), start + dependence.batch
        upper[start:stop, start:] = dependence.pairs(later[: dependence.batch], later)
    upper = np.triu(upper, 1).round(DECIMALS).clip(min=0)
    return upper + upper.T


def spanning_forest(
    dependence: Dependence, constraints: Constraints
) -> dict[tuple[int, int], float]:
    """Return the edges and strengths of the Chow-Liu forest, which joins no independent pair."""

    def strengths(left: Ints, right: Ints) -> Floats:
        nats = dependence.pairs(left, right)
        return nats.round(DECIMALS, out=nats)

    required, forbidden = constraints.required.edges, constraints.forbidden.edges
    n, batch = dependence.n_features, dependence.batch
    edges = maximum_spanning_forest(strengths, n, batch, required, forbidden)
    for u, v in edges.keys() & constraints.required_pairs:
        edges[u, v] = max(strengths(np.array([u]), np.array([v])).item(), 0.0)
    return edges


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
