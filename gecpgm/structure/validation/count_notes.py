"""Notes for a validation report on how counting numbers differ from a junction tree's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import networkx as nx
import numpy as np
from scipy import sparse

from gecpgm.structure.factorization import BALANCE, Factorization
from gecpgm.structure.region import Region, holders_of_whole, incidence, show
from gecpgm.structure.regions.convexity import connected_parts, shortfall
from gecpgm.structure.validation.violations import Finding

Counted = list[tuple[Region, float]]


def count_notes(
    factorization: Factorization, graph: nx.Graph | None, factors: Sequence[Region]
) -> Iterator[Finding]:
    """Yield notes on a factorization's convexity, and on edges not counted exactly once.

    Without a graph, every pair of features that shares a region is an edge.
    """
    if not len(factorization):
        return
    if proof := shortfall(factorization):
        names = show(map(show, proof.regions), most=5)[1:-1]
        message = (
            f"The negative counts of {names} take back {proof.taken:.6g}, but the regions that "
            f"contain them add only {proof.added:.6g}, so shared evidence can change sign. "
            "convexify mends that."
        )
        yield Finding("not_convex", message, proof.regions)
    edges = _pair_totals(factorization) if graph is None else _totals(factorization, graph.edges)
    yield from _miscounted("edge", edges)
    yield from _miscounted("factor", _totals(factorization, [f for f in factors if len(f) > 2]))
    yield _sum_of_counts(factorization)


def _totals(factorization: Factorization, scopes: Sequence[Region]) -> Counted:
    """Return each set of features in `scopes` with the total count of regions containing it."""
    holding = holders_of_whole(factorization.regions, scopes)
    return [
        (scope, math.fsum(factorization.counting_numbers[i] for i in homes))
        for scope, homes in zip(scopes, holding, strict=True)
        if homes or len(scope) > 2  # an edge in no region is a violation already
    ]


def _pair_totals(factorization: Factorization) -> Counted:
    """Return the pairs of features that share a region and whose total count is not 1.

    Sparse products are used, since a wide region holds very many pairs.
    """
    holds, features = incidence(factorization.regions), factorization.features
    counted = holds @ sparse.diags_array(np.array(factorization.counting_numbers)) @ holds.T
    together = (holds @ holds.T).astype(bool)
    excess = sparse.triu(counted - together, 1, "csr").sorted_indices().tocoo()
    wrong = np.abs(excess.data) > BALANCE
    entries = zip(excess.row[wrong], excess.col[wrong], excess.data[wrong], strict=True)
    return [((features[u], features[v]), 1 + float(over)) for u, v, over in entries]


def _miscounted(word: str, totals: Counted) -> Iterator[Finding]:
    if wrong := [(scope, total) for scope, total in totals if abs(total - 1) > BALANCE]:
        wrong.sort(key=lambda pair: -abs(pair[1] - 1))
        scope, total = wrong[0]
        message = f"The {word} {show(scope)} is counted {total:.3g} times, not once."
        if len(wrong) > 1:
            message += f" It is the furthest of {len(wrong):,} that are not."
        yield Finding(f"{word}_count", message, tuple(wrong))


def _sum_of_counts(factorization: Factorization) -> Finding:
    """Return a note on the sum of all counting numbers, and what a junction tree's would be.

    If all features were copies of one, its evidence would be counted that many times.
    """
    n_parts = connected_parts(factorization.regions).shape[0]
    total = math.fsum(factorization.counting_numbers)
    exact = "1" if n_parts == 1 else f"{n_parts:,}, one for each connected part"
    message = f"The counts sum to {exact}, as a junction tree's do."
    if abs(total - n_parts) > BALANCE:
        shown = round(total, 6) + 0.0  # which turns -0 into 0
        message = (
            f"The counts sum to {shown:g}, and a junction tree's to {exact}: "
            f"evidence that all the features share is counted {shown:g} times."
        )
    return Finding("count_sum", message, total)
