"""Test counting numbers for convexity, and find the nearest convex ones.

Counts are convex if each negative one is offset by positive counts of regions that contain its
region, with no positive count used twice.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components, maximum_flow

from gecpgm.common.types import Floats
from gecpgm.structure.clique_tree import BALANCE, Factorization, with_singletons
from gecpgm.structure.forms import StructureLike
from gecpgm.structure.region import Region, containments, incidence, supersets
from gecpgm.structure.triangulation.junction import as_factorization

MAX_CONVEXIFIED_REGIONS = 100_000
_FLOW_BITS = 30  # SciPy's flows are 32-bit integers
# Crossover would move the solution to a vertex, which drops most edges of a loopy graph. It runs
# only if the interior point is imprecise; presolve would also fix counts at their bounds.
_INTERIOR_POINT = {"run_crossover": "choose", "presolve": False, "ipm_optimality_tolerance": 1e-11}


class Shortfall(NamedTuple):
    """Proof that counts are not convex: negative regions that their supersets cannot offset.

    `taken` is the size of their negative counts, and `added` the sum of the positive counts of the
    regions that contain them.
    """

    regions: tuple[Region, ...]
    taken: float
    added: float


def shortfall(factorization: Factorization) -> Shortfall | None:
    """Return regions that prove counting numbers not convex, or None if they are convex.

    They are found by a minimum cut. A source feeds each negative region its count, which flows on
    to the positive regions that contain it, and from each of those, up to its own count, to a sink.
    """
    counts = np.array(factorization.counting_numbers)
    negative, positive = np.flatnonzero(counts < 0), np.flatnonzero(counts > 0)
    if not len(negative):
        return None
    above = supersets(factorization.regions)
    links = [(i, j) for i in negative.tolist() for j in above[i] if counts[j] > 0]
    source, sink = len(counts), len(counts) + 1
    arcs = np.array([*((source, i) for i in negative), *((j, sink) for j in positive), *links])
    # Rounding up shrinks negative counts and grows positive ones, so it never invents a shortfall.
    whole = np.abs(np.ceil(np.ldexp(counts, _FLOW_BITS - math.frexp(np.abs(counts).max())[1])))
    unlimited = np.full(len(links), 2**_FLOW_BITS + 1)
    capacities = np.concatenate([whole[negative], whole[positive], unlimited])
    network = sparse.csr_array(
        (capacities, tuple(arcs.T.astype(np.int32))), shape=(sink + 1, sink + 1), dtype=np.int32
    )
    spare = (network - maximum_flow(network, source, sink).flow) > 0
    cut = np.sort(breadth_first_order(spare, source, return_predecessors=False)[1:])
    taken, added = -counts[cut].clip(max=0).sum(), counts[cut].clip(min=0).sum()
    if taken - added <= BALANCE:
        return None
    uncovered = tuple(factorization.regions[i] for i in cut if counts[i] < 0)
    return Shortfall(uncovered, float(taken), float(added))


def convexify(structure: StructureLike) -> Factorization:
    """Return the nearest counting numbers that are balanced, convex and sum to 1.

    Counts are convex if every negative one can be offset by the positive counts of the
    regions that contain its region, none being used twice. Evidence that several features share
    is then never taken back more often than it was added, so it cannot change sign.

    Evidence that all the features share is counted as often as the counts sum to, so they are
    made to sum to 1 in each connected part, as a junction tree's do. Regions that lack their
    intersections may allow no sum so low, and then get the least that they allow.

    Nearest means the least sum of absolute changes, over the given regions and a singleton for
    each feature: a sparse linear program. Many counts are often equally near. The result lies
    among them, not at an extreme, so it keeps every region that it can. It need not have the
    graph's symmetries.

    Parameters
    ----------
    structure : Factorization, or any structure
        At most 100,000 regions. Counts that need no change, such as a junction tree's, come back
        as they are; a graph stands for its junction tree, so pass ``bethe(graph)``.

    Returns
    -------
    Factorization

    References
    ----------
    Pakzad and Anantharam (2005), Estimation and marginalization using the Kikuchi
    approximation methods.

    Meshi, Jaimovich, Globerson and Friedman (2009), Convexifying the Bethe free energy.

    Examples
    --------
    >>> import networkx as nx
    >>> from gecpgm.structure import bethe
    >>> counts = bethe(nx.complete_graph("abcde"))
    >>> sum(counts.counting_numbers)
    -5.0
    >>> round(sum(convexify(counts).counting_numbers), 6)
    1.0
    """
    given = as_factorization(structure)
    if len(given) > MAX_CONVEXIFIED_REGIONS:
        raise ValueError(
            f"convexify takes up to {MAX_CONVEXIFIED_REGIONS:,} regions, and this has "
            f"{len(given):,}. Use a sparser graph, or tree_reweighted, which is convex."
        )
    regions, counts = with_singletons(given)
    if not regions:
        return given
    parts = connected_parts(regions)
    is_convex = given.is_balanced and shortfall(given) is None
    if is_convex and np.abs(parts @ counts - 1).max() <= BALANCE:
        return given
    change = _least_change(regions, counts, parts)
    if is_convex and np.abs(change).max() <= BALANCE:
        return given
    mended = Factorization(zip(regions, counts + change, strict=True))
    if not mended.is_balanced:
        raise _not_found(counts, "Rounding spoils them.")
    return mended


def connected_parts(regions: Sequence[Region]) -> sparse.csr_array:
    """Return a (parts, regions) matrix with a 1 where a region lies in a connected part."""
    holds = incidence(regions)
    features_and_regions = sparse.block_array([[None, holds], [holds.T, None]])
    part = connected_components(features_and_regions, directed=False)[1][holds.shape[0] :]
    return sparse.csr_array((np.ones(len(part)), (part, np.arange(len(part)))))


def _not_found(counts: Floats, reason: str) -> ValueError:
    largest = np.abs(counts).max()
    return ValueError(f"No convex counts were found for counts as large as {largest:g}. {reason}")


def _least_change(regions: Sequence[Region], counts: Floats, parts: sparse.csr_array) -> Floats:
    """Return the least change to counting numbers that makes them balanced and convex.

    One linear program finds the sum nearest to 1 that each connected part allows, and a second the
    least change that reaches it. Its unknowns are each count's rise, each count's fall, and the
    count that each region transfers to each region directly inside it.
    """
    from scipy.optimize import OptimizeWarning, linprog  # slow to import

    links = np.array(containments(regions), dtype=int).reshape(-1, 2)
    n_regions, n_links = len(regions), len(links)
    transfers = sparse.csr_array(
        (np.tile([1.0, -1.0], n_links), (links.ravel(), np.arange(n_links).repeat(2))),
        shape=(n_regions, n_links),
    )
    identity, holds = sparse.eye_array(n_regions), incidence(regions)
    change = sparse.hstack([identity, -identity, sparse.csr_array(transfers.shape)], format="csr")
    deficit = sparse.hstack([-identity, identity, transfers])  # no region gives more than it has

    def solve(cost: Floats, **constraints: Any) -> Floats:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Unrecognized options", OptimizeWarning)  # HiGHS's
            result = linprog(cost, **constraints, method="highs-ipm", options=_INTERIOR_POINT)
        if not result.success:
            raise _not_found(counts, result.message)
        return result.x

    # Convex counts are what each region keeps, plus what it gives, less what it gets. Transfers
    # cancel in a sum, and naive Bayes sums to at least 1, so only the least sum is in doubt.
    kept_and_given = sparse.hstack([identity, transfers], format="csr")
    least = kept_and_given @ solve(
        np.concatenate([np.ones(n_regions), np.zeros(n_links)]),
        A_eq=holds @ kept_and_given,
        b_eq=np.ones(holds.shape[0]),
    )
    totals = sparse.vstack([holds, parts])
    wanted = np.concatenate([np.ones(holds.shape[0]), np.maximum(parts @ least, 1)])
    return change @ solve(
        np.concatenate([np.ones(2 * n_regions), np.zeros(n_links)]),
        A_ub=deficit,
        b_ub=counts,
        A_eq=totals @ change,
        b_eq=wanted - totals @ counts,
    )
