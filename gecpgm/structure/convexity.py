"""Convex counting numbers: every negative count is paid for by regions that contain it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from gecpgm._types import Floats
from gecpgm.structure.factorization import BALANCE, Factorization, with_singletons
from gecpgm.structure.forms import StructureLike
from gecpgm.structure.junction import as_factorization
from gecpgm.structure.regions import Region, containments, incidence, supersets

MAX_CONVEXIFIED_REGIONS = 100_000
_FLOW_BITS = 30  # SciPy's flows are 32-bit integers
# Crossover would move the solution to a vertex, which drops most edges of a loopy graph. It runs
# only if the interior point is imprecise; presolve would also fix counts at their bounds.
_INTERIOR_POINT = {"run_crossover": "choose", "presolve": False, "ipm_optimality_tolerance": 1e-11}


class Shortfall(NamedTuple):
    """Regions that take back more than all the regions that contain them add."""

    regions: tuple[Region, ...]
    taken: float
    added: float


def shortfall(factorization: Factorization) -> Shortfall | None:
    """Proof that the counts are not convex, from a minimum cut; None if they are.

    A source feeds each negative region its count, which flows on to the positive regions that
    contain it, and from each of those, up to its own count, to a sink.
    """
    counts = np.array(factorization.counting_numbers)
    negative, positive = np.flatnonzero(counts < 0), np.flatnonzero(counts > 0)
    if not len(negative):
        return None
    above = supersets(factorization.regions)
    links = [(i, j) for i in negative.tolist() for j in above[i] if counts[j] > 0]
    source, sink = len(counts), len(counts) + 1
    arcs = np.array([*((source, i) for i in negative), *((j, sink) for j in positive), *links])
    # Rounding up leaves less to pay and more to pay with, so it never invents a shortfall.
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
    unpaid = tuple(factorization.regions[i] for i in cut if counts[i] < 0)
    return Shortfall(unpaid, float(taken), float(added))


def convexify(structure: StructureLike) -> Factorization:
    """The nearest counting numbers that are balanced and convex.

    Counts are convex if every negative one can be paid for out of the positive counts of the
    regions that contain its region, none being spent twice. Evidence that several features share
    is then never taken back more often than it was added, so it cannot change sign.

    Nearest means the least sum of absolute changes, over the given regions and a singleton for
    each feature: a sparse linear program. Many counts are often equally near. The result lies
    among them, not at an extreme, so it keeps every region that it can. It need not have the
    graph's symmetries.

    Parameters
    ----------
    structure : Factorization, or any structure
        At most 100,000 regions. Balanced convex counts, such as a junction tree's, come back
        unchanged; a graph stands for its junction tree, so pass ``bethe(graph)``.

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
    >>> round(abs(sum(convexify(counts).counting_numbers)), 6)
    0.0
    """
    given = as_factorization(structure)
    if len(given) > MAX_CONVEXIFIED_REGIONS:
        raise ValueError(
            f"convexify takes up to {MAX_CONVEXIFIED_REGIONS:,} regions, and this has "
            f"{len(given):,}. Use a sparser graph, or tree_reweighted, which is convex."
        )
    if given.is_balanced and shortfall(given) is None:
        return given
    regions, counts = with_singletons(given)
    mended = Factorization(zip(regions, counts + _least_change(regions, counts), strict=True))
    if not mended.is_balanced:
        raise _not_found(counts, "Rounding spoils them.")
    return mended


def _not_found(counts: Floats, reason: str) -> ValueError:
    largest = np.abs(counts).max()
    return ValueError(f"No convex counts were found for counts as large as {largest:g}. {reason}")


def _least_change(regions: Sequence[Region], counts: Floats) -> Floats:
    """The unknowns are each count's rise and fall, and a payment along each containment."""
    from scipy.optimize import OptimizeWarning, linprog  # slow to import

    links = np.array(containments(regions), dtype=int).reshape(-1, 2)
    n_regions, n_links = len(regions), len(links)
    spent = sparse.csr_array(
        (np.tile([1.0, -1.0], n_links), (links.ravel(), np.arange(n_links).repeat(2))),
        shape=(n_regions, n_links),
    )
    identity, holds = sparse.eye_array(n_regions), incidence(regions)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Unrecognized options", OptimizeWarning)  # HiGHS's own
        result = linprog(
            np.concatenate([np.ones(2 * n_regions), np.zeros(n_links)]),
            A_ub=sparse.hstack([-identity, identity, spent]),  # none pays on more than it has
            b_ub=counts,
            A_eq=sparse.hstack([holds, -holds, sparse.csr_array((holds.shape[0], n_links))]),
            b_eq=1 - holds @ counts,
            method="highs-ipm",
            options=_INTERIOR_POINT,
        )
    if not result.success:
        raise _not_found(counts, result.message)
    return result.x[:n_regions] - result.x[n_regions : 2 * n_regions]
